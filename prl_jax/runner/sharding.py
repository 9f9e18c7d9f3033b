"""Distributes a batch of seeds over the devices of a mesh, or over the cores of one CPU.

A batch is divided into *shards*. A shard is a pytree of blocked arrays (see `programs`) with shape
[blocks_per_shard, block_size, ...], and is the input of one compiled call on one worker thread.
"""

import dataclasses
import functools
import math
from collections.abc import Hashable
from concurrent.futures import Executor
from typing import Any, Self

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding, make_single_device_sharding

from prl_jax.core.host import concatenate_trees, slice_tree, to_host, unwrap_keys
from prl_jax.core.trees import get_batch_size
from prl_jax.core.types import PyTree
from prl_jax.runner.caching import get_or_compute
from prl_jax.runner.programs import (
    Program,
    SeedFn,
    count_cores,
    map_seeds,
    merge_blocks,
    split_blocks,
)

SEED_AXIS = "seeds"
_BLOCKED_SPEC = PartitionSpec(None, SEED_AXIS)

_MAX_SHARD_BYTES = 2**22
_MAX_BLOCKS_PER_THREAD = 64
_MAX_SEPARATE_BLOCKS = 4
"""Up to this many blocks per thread get one call each: without the loop, compiling is faster."""


def allgather_ints(mesh: Mesh, *values: int) -> np.ndarray:
    """Returns every process's `values`, with shape [processes, len(values)].

    All processes must make the same calls, so a decision that depends on a clock or on a signal
    has to be exchanged first.
    """
    row = np.array([values], np.int32)
    return multihost_utils.process_allgather(row, tiled=True) if mesh.is_multi_process else row


def is_primary_process(mesh: Mesh) -> bool:
    """Whether this process writes checkpoints and reports progress."""
    return not mesh.is_multi_process or jax.process_index() == 0


@dataclasses.dataclass(frozen=True)
class BatchLayout:
    """Moves batches to the devices and back, and runs programs on them.

    With several processes, all of them must call the same methods in the same order.

    Attributes:
        mesh: the devices, along `SEED_AXIS`.
        pool: the worker threads.
        thread_count: the number of shards that run concurrently. It is 1 unless the mesh is one
            CPU, which JAX exposes as a single device whatever its number of cores.
        block_size: the number of seeds in a block, summed over the devices.
        max_blocks_per_thread: limits the size of a batch, unless the user gives `batch_size`.
        blocks_per_shard: the capacity of a shard.
    """

    mesh: Mesh
    pool: Executor
    thread_count: int
    block_size: int
    max_blocks_per_thread: int
    blocks_per_shard: int

    @classmethod
    def choose(
        cls,
        mesh: Mesh,
        pool: Executor,
        *,
        num_seeds: int,
        block_width: int,
        seed_bytes: int,
    ) -> Self:
        """Returns a layout whose shards are just large enough to amortise the cost of a call.

        Args:
            mesh: the devices.
            pool: the worker threads.
            num_seeds: the maximum number of seeds in a batch.
            block_width: the number of seeds under one `vmap` on each device.
            seed_bytes: the size of one seed's state and of its results for one chunk.
        """
        block_size = mesh.size * block_width
        num_blocks = math.ceil(num_seeds / block_size)
        is_single_cpu = mesh.size == 1 and mesh.devices.flat[0].platform == "cpu"
        thread_count = min(count_cores(), num_blocks) if is_single_cpu else 1
        # Rounding up to a power of two lets similar numbers of seeds share a program.
        required_blocks = 1 << (math.ceil(num_blocks / thread_count) - 1).bit_length()
        blocks_in_budget = _MAX_SHARD_BYTES // (block_width * seed_bytes)
        max_blocks = max(1, min(required_blocks, _MAX_BLOCKS_PER_THREAD, blocks_in_budget))
        return cls(
            mesh=mesh,
            pool=pool,
            thread_count=thread_count,
            block_size=block_size,
            max_blocks_per_thread=max_blocks,
            blocks_per_shard=max_blocks if max_blocks > _MAX_SEPARATE_BLOCKS else 1,
        )

    def count_blocks_per_thread(self, num_seeds: int) -> int:
        """Returns the number of blocks that each thread runs in a batch of `num_seeds`."""
        return math.ceil(num_seeds / (self.block_size * self.thread_count))

    def replicate_tree(self, tree: PyTree) -> PyTree:
        """Copies `tree` to every device, with raw PRNG keys."""
        return self._put_on_devices(unwrap_keys(tree), PartitionSpec())

    def shard_batch(self, batch: PyTree) -> list[PyTree]:
        """Divides NumPy arrays with a leading axis of seeds into shards on the devices."""
        shards, start = [], 0
        for size in self._get_shard_sizes(get_batch_size(batch)):
            seeds, start = slice_tree(batch, start, start + size), start + size
            blocks = split_blocks(seeds, self.blocks_per_shard, self.block_size)
            shards.append(self._put_on_devices(blocks, _BLOCKED_SPEC))
        return shards

    def gather_batch(self, shards: list[PyTree], num_seeds: int) -> PyTree:
        """The inverse of `shard_batch`. Every process receives all `num_seeds` seeds."""
        pairs = zip(shards, self._get_shard_sizes(num_seeds), strict=True)
        return concatenate_trees([merge_blocks(to_host(shard), size) for shard, size in pairs])

    def get_program(
        self, function: SeedFn, key: Hashable, shared: PyTree, seed_shapes: PyTree
    ) -> Program:
        """Returns the cached program that maps `function` over a shard, or starts compiling it.

        Args:
            function: the function of one seed.
            key: identifies what `function` computes.
            shared: its replicated argument.
            seed_shapes: the shapes of its argument for one seed.
        """
        shard_shape = self.blocks_per_shard, self.block_size
        key = key, self.mesh, shard_shape
        program = get_or_compute(Program, key, (shared, seed_shapes))
        if program.executable.cancelled():
            sharding = self._make_sharding(_BLOCKED_SPEC)
            add_shard_axes = lambda leaf: jax.ShapeDtypeStruct(
                (*shard_shape, *leaf.shape), leaf.dtype, sharding=sharding
            )
            program.start_compiling(
                self.pool,
                functools.partial(map_seeds, function, self.mesh),
                (shared, jax.tree.map(add_shard_axes, seed_shapes), np.int32(1)),
                self.mesh.devices.flat[0],
            )
        return program

    def run_program(
        self, program: Program, shared: PyTree, shards: list[PyTree], num_seeds: int
    ) -> list[PyTree]:
        """Runs `program` on the shards of a batch of `num_seeds`, and returns sharded results."""
        calls = [
            (shared, shard, np.int32(math.ceil(size / self.block_size)))
            for shard, size in zip(shards, self._get_shard_sizes(num_seeds), strict=True)
        ]
        return program.run(self.pool, calls)

    def _get_shard_sizes(self, num_seeds: int) -> list[int]:
        """Returns the number of seeds in each shard of a batch, not counting padding."""
        size = self.block_size * min(self.blocks_per_shard, self.count_blocks_per_thread(num_seeds))
        return [min(size, num_seeds - start) for start in range(0, num_seeds, size)]

    def _make_sharding(self, spec: PartitionSpec) -> Sharding:
        if self.mesh.size == 1:
            return make_single_device_sharding(self.mesh.devices.flat[0])
        return NamedSharding(self.mesh, spec)

    def _put_on_devices(self, tree: PyTree, spec: PartitionSpec) -> PyTree:
        sharding = self._make_sharding(spec)
        if self.mesh.is_multi_process:  # `device_put` would compare the arrays of all processes.
            return jax.tree.map(
                lambda leaf: jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__),
                to_host(tree),
            )

        def put_leaf(leaf: Any) -> Any:
            if isinstance(leaf, jax.Array):
                return leaf if leaf.sharding == sharding else jax.device_put(leaf, sharding)
            # A compiled call transfers a small NumPy array faster than `device_put` does.
            is_small = self.mesh.size == 1 and np.size(leaf) <= 1024
            return leaf if is_small else jax.device_put(leaf, sharding)

        return jax.tree.map(put_leaf, tree)
