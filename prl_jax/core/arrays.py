"""Array operations that several layers share."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core.trees import get_batch_size, take
from prl_jax.core.types import Array, PyTree


def update_slice(array: Array, index: Array, values: Array) -> Array:
    """Writes `values` at `index` of the first axis: one entry, or several consecutive ones."""
    return jax.lax.dynamic_update_index_in_dim(
        array, values, index, 0, allow_negative_indices=False
    )


def gather_flat(array: Array, indices: Array) -> Array:
    """Returns `array.ravel()[indices]`. Every index must be in bounds."""
    return array.ravel().at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def count_preceding(mask: Array) -> Array:
    """Returns, for each index of a boolean vector, the number of true entries before it."""
    return jnp.cumsum(mask, dtype=jnp.int32) - mask.astype(jnp.int32)


def find_nonzero(mask: Array) -> tuple[Array, Array]:
    """Finds the true entries of a boolean vector of length n.

    Returns:
        Their indices in ascending order, padded with n to shape [n + 1], and their count.
    """
    size = len(mask)
    ranks = jnp.where(mask, count_preceding(mask), size + 1)
    padding, indices = jnp.full(size + 1, size, jnp.int32), jnp.arange(size, dtype=jnp.int32)
    indices = padding.at[ranks].set(indices, mode="drop", wrap_negative_indices=False)
    return indices, mask.sum(dtype=jnp.int32)


def for_each_block[T](
    start: Any, stop: Any, block_size: int, step: Callable[[Array, T], T], carry: T
) -> T:
    """Applies `step(indices, carry)` to consecutive blocks of indices that cover [start, stop).

    `indices` has shape [block_size], so the last block may extend past `stop`.
    """

    def process_block(loop: tuple[Array, T]) -> tuple[Array, T]:
        first, carry = loop
        return first + block_size, step(first + np.arange(block_size, dtype=np.int32), carry)

    is_unfinished = lambda loop: loop[0] < stop
    return jax.lax.while_loop(is_unfinished, process_block, (jnp.int32(start), carry))[1]


def map_in_blocks(
    function: Callable[[PyTree], PyTree], rows: PyTree, count: Array, block_size: int = 128
) -> PyTree:
    """Applies a batched `function` to the first `count` of `rows`, `block_size` rows at a time.

    A fixed block size keeps the work in the cache, and makes the rounding of a sum independent of
    the number of rows. The result has one entry for each of `rows`, and the entries from `count`
    on are arbitrary.
    """
    num_rows, process = get_batch_size(rows), jax.jit(lambda indices: function(take(rows, indices)))

    def write_block(indices: Array, results: PyTree) -> PyTree:
        write = lambda leaf, block: update_slice(leaf, indices[0], block)
        return jax.tree.map(write, results, process(indices))

    padded_size = num_rows + -num_rows % block_size
    allocate = lambda block: jnp.zeros((padded_size, *block.shape[1:]), block.dtype)
    results = jax.tree.map(allocate, process.eval_shape(jnp.arange(block_size, dtype=jnp.int32)))
    results = for_each_block(0, count, block_size, write_block, results)
    return jax.tree.map(lambda leaf: leaf[:num_rows], results)


def map_active_indices(function: Callable[[Array], Array], mask: Array, batch_size: int) -> Array:
    """Computes one int32 for each index at which `mask` is true, `batch_size` indices at a time.

    Args:
        function: maps a vector of indices to one result each. Some indices may be out of bounds.
        mask: bool[n]. If n is at most four batches, all indices are computed in one call.
        batch_size: the number of indices in each call.

    Returns:
        int32[n], with arbitrary values where `mask` is false.
    """
    size = len(mask)
    if size <= 4 * batch_size:
        # A CPU's vector registers hold 8 entries, and it computes a remainder one at a time.
        padded_size = size + (-size % 8 if size > 4 else 0)
        return function(jnp.arange(padded_size, dtype=jnp.int32))[:size]
    queue, count = find_nonzero(mask)

    def process_batch(positions: Array, results: Array) -> Array:
        indices = take(queue, positions)
        return results.at[indices].set(function(indices), mode="drop")

    return for_each_block(0, count, batch_size, process_batch, jnp.zeros(size, jnp.int32))


def pack_bits(flags: Any) -> Array:
    """Packs the first axis into uint32 words. Flag k is bit k % 32 of word k // 32."""
    groups = jnp.asarray(flags, jnp.uint32).reshape(-1, 32, *flags.shape[1:])
    shifts = np.arange(32, dtype=np.uint32).reshape(1, 32, *[1] * (flags.ndim - 1))
    return (groups << shifts).sum(1, dtype=jnp.uint32)
