"""Maps a function of one seed over blocks of seeds, and compiles and runs it on worker threads.

A *block* is the seeds that run together: under one `vmap` on each device of the mesh. Blocked
arrays have shape [blocks, seeds per block, ...], and the blocks run one after another.
"""

import os
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from prl_jax.core.compilation import get_compiler_options, target_platform
from prl_jax.core.host import pad_tree, unwrap_keys, wrap_keys
from prl_jax.core.trees import get_batch_size
from prl_jax.core.types import Array, ArrayLike, PyTree
from prl_jax.game.scans import index_tree, scan_dynamic
from prl_jax.runner.caching import is_jit_disabled
from prl_jax.runner.tuning import ChunkSizeTuner

SeedFn = Callable[[PyTree, PyTree], PyTree]
"""Maps (the arrays that all seeds share, one seed's arrays) to that seed's results."""


def split_blocks(seeds: PyTree, num_blocks: int, block_size: int) -> PyTree:
    """Pads the leading axis of every leaf, and reshapes it to [num_blocks, block_size]."""
    split = lambda leaf: leaf.reshape(num_blocks, block_size, *leaf.shape[1:])
    return jax.tree.map(split, pad_tree(seeds, num_blocks * block_size))


def merge_blocks(blocks: PyTree, num_seeds: int) -> PyTree:
    """The inverse of `split_blocks`, for `num_seeds` seeds before padding."""
    merge = lambda leaf: leaf.reshape(leaf.shape[0] * leaf.shape[1], *leaf.shape[2:])[:num_seeds]
    return jax.tree.map(merge, blocks)


def map_seeds(
    function: SeedFn, mesh: Mesh | None, shared: PyTree, blocks: PyTree, num_blocks: ArrayLike
) -> PyTree:
    """Computes `function(shared, seed)` for every seed in the first `num_blocks` of `blocks`.

    Args:
        function: the function of one seed. It takes and returns typed PRNG keys.
        mesh: the devices over which the seeds of each block are sharded, or None.
        shared: arrays that are replicated on all devices.
        blocks: blocked arrays, with raw PRNG keys.
        num_blocks: the number of blocks to compute. It may be traced.

    Returns:
        The blocked results, with raw PRNG keys.
    """

    def map_on_device(shared: PyTree, blocks: PyTree, num_blocks: ArrayLike) -> PyTree:
        def run_seed(seed: PyTree) -> PyTree:
            return unwrap_keys(function(wrap_keys(shared), wrap_keys(seed)))

        def run_block(block: PyTree) -> PyTree:
            if get_batch_size(block) == 1:  # Under `vmap`, a `cond` would run both branches.
                return _map_singleton(run_seed, block)
            return jax.vmap(run_seed)(block)

        def run_block_at(_: None, index: Array) -> tuple[None, PyTree]:
            return None, run_block(index_tree(blocks, index))

        if get_batch_size(blocks) == 1:
            return _map_singleton(run_block, blocks)
        return scan_dynamic(run_block_at, None, num_blocks, get_batch_size(blocks))[1]

    if mesh is None or mesh.size == 1:
        return map_on_device(shared, blocks, num_blocks)
    replicated, sharded = PartitionSpec(), PartitionSpec(None, mesh.axis_names)
    in_specs = replicated, sharded, replicated
    return jax.shard_map(
        map_on_device, mesh=mesh, in_specs=in_specs, out_specs=sharded, check_vma=False
    )(shared, blocks, num_blocks)


def _map_singleton(function: Callable[[PyTree], PyTree], batch: PyTree) -> PyTree:
    """Computes `vmap(function)(batch)` without `vmap`, for a batch of size 1."""
    result = function(jax.tree.map(lambda leaf: jax.lax.squeeze(leaf, [0]), batch))
    return jax.tree.map(lambda leaf: jax.lax.expand_dims(jnp.asarray(leaf), [0]), result)


def count_cores() -> int:
    """Returns the number of CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Program:
    """A function that is compiled and run on worker threads, so that Ctrl-C can stop the caller.

    Attributes:
        executable: the future compiled function. It is cancelled until compilation has started.
        tuner: the program's measured speed, which later calls of `sweep` reuse.
    """

    def __init__(self) -> None:
        self.executable: Future[Any] = Future()
        self.executable.cancel()
        self.tuner = ChunkSizeTuner()

    def start_compiling(
        self,
        pool: Executor,
        function: Callable[..., PyTree],
        args: tuple[Any, ...],
        device: Any,
    ) -> None:
        """Traces `function` on this thread, under its JAX configuration, and compiles in `pool`.

        Args:
            pool: the worker threads.
            function: the function to compile.
            args: its arguments, or their shapes.
            device: one of the devices to compile for.
        """
        if is_jit_disabled():
            self.executable = pool.submit(lambda: function)
            return
        with target_platform(device.platform):
            traced = jax.jit(function).trace(*args)
            compiler_options = get_compiler_options(traced.jaxpr.jaxpr, device)
            self.executable = _submit(pool, traced.lower().compile, compiler_options)

    def run(self, pool: Executor, calls: list[tuple[Any, ...]]) -> list[PyTree]:
        """Calls the function concurrently on each tuple of arguments, and waits for the results."""
        executable = self.executable.result()
        if is_jit_disabled():  # A debugger needs the calls on the caller's thread.
            return [executable(*jax.device_put(args)) for args in calls]
        run_blocking = lambda args: jax.block_until_ready(executable(*args))
        futures = [_submit(pool, run_blocking, args) for args in calls]
        return [future.result() for future in futures]


def _submit(pool: Executor, function: Callable[..., Any], *args: Any) -> Future[Any]:
    """Submits `function(*args)` with the caller's `jax.enable_x64` mode, which is thread-local."""
    is_x64_enabled = jax.config.read("jax_enable_x64")

    def call() -> Any:
        with jax.enable_x64(is_x64_enabled):
            return function(*args)

    return pool.submit(call)
