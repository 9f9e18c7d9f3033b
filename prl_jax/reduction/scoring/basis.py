"""An orthonormal basis of each weak learner's examples, by incremental Cholesky factorisation.

Let the rows of X be a weak learner's k examples, scaled to unit norm, and let X·Xᵀ = L·Lᵀ. The rows
of Q = L⁻¹·X are an orthonormal basis of their span. Only L and L⁻¹ are stored, so the memory does
not depend on the dimension d.

The matrices are stored as square blocks, and every loop runs over whole blocks. A block past the
end of a list adds exactly 0, so one weak learner's result does not depend on the others' sizes.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core import xla
from prl_jax.core.arrays import find_nonzero, update_slice
from prl_jax.core.trees import pytree, take
from prl_jax.core.types import Array
from prl_jax.online.buffer import ReplayBuffer

BLOCK_SIZE = 16

_MAX_AMPLIFICATION = 32.0
"""The limit on the norm of a row of L⁻¹. Rounding errors in Q·Qᵀ = I grow with its square."""


def _get_block_index(row: Any, column: Any) -> Any:
    """Returns the index of block (`row`, `column`) in a packed lower triangular matrix."""
    return row * (row + 1) // 2 + column


def _get_positions(block: Any) -> Array:
    """Returns the list positions that a block covers, along a new last axis."""
    return jnp.expand_dims(block, -1) * BLOCK_SIZE + jax.lax.broadcasted_iota(
        jnp.int32, (*[1] * jnp.ndim(block), BLOCK_SIZE), jnp.ndim(block)
    )


def _for_each[T](count: Array, step: Callable[[Array, T], T], carry: T) -> T:
    return jax.lax.fori_loop(jnp.int32(0), count, step, carry)


@pytree
class SpanBuffer(ReplayBuffer):
    """A replay buffer with the Cholesky factor of each list.

    The added fields are a cache. All zeros is a valid value, from which `factor_new_examples`
    rebuilds it.

    Attributes:
        factor: [B, blocks, 16, 16], the lower triangle of L. Each block is transposed.
        inverse_factor: the same for L⁻¹.
        scales: [B, max_rank], the inverse norm of each example.
        num_factored: [B], the number of examples that the factors cover.
        is_direct: [B], whether the list has an example that could not be factored.
    """

    factor: Array
    inverse_factor: Array
    scales: Array
    num_factored: Array
    is_direct: Array


def add_empty_factors(buffer: ReplayBuffer, max_rank: int) -> SpanBuffer:
    """Allocates factors for `max_rank` examples in each list, rounded up to whole blocks."""
    num_blocks, num_lists = -(-max_rank // BLOCK_SIZE), len(buffer.sizes)
    factor_shape = num_lists, _get_block_index(num_blocks, 0), BLOCK_SIZE, BLOCK_SIZE
    return SpanBuffer(
        **vars(buffer),
        factor=jnp.zeros(factor_shape, jnp.float32),
        inverse_factor=jnp.zeros(factor_shape, jnp.float32),
        scales=jnp.zeros((num_lists, num_blocks * BLOCK_SIZE), jnp.float32),
        num_factored=jnp.zeros(num_lists, jnp.int32),
        is_direct=jnp.zeros(num_lists, bool),
    )


@dataclasses.dataclass(frozen=True)
class Bases:
    """The bases Q of n lists, as linear operators. Coordinates have shape [blocks, n, 16].

    Attributes:
        buffer: the examples and their factors.
        lists: [n], indices of lists in `buffer`.
        ranks: [n], the number of basis vectors to use from each.
    """

    buffer: SpanBuffer
    lists: Array
    ranks: Array

    @property
    def max_blocks(self) -> int:
        """The number of blocks that are allocated."""
        return self.buffer.scales.shape[1] // BLOCK_SIZE

    def for_each_block[T](self, step: Callable[[Array, T], T], carry: T) -> T:
        """Applies `step(block, carry)` to each block that some list's rank reaches."""
        return _for_each((xla.unvmap_max(self.ranks) + BLOCK_SIZE - 1) // BLOCK_SIZE, step, carry)

    def get_slots(self, block: Array) -> tuple[Array, Array]:
        """Returns one block of examples: [n, 16] indices into the store, and signed weights."""
        return self.buffer.get_slots(_get_positions(block[None]), self.lists[:, None])

    def multiply_factor(self, row: Array, coordinates: Array) -> Array:
        """Returns block `row` of L·z as [n, count, 16], for z of shape [blocks, 16·n·count]."""
        num_lists = len(self.lists)
        count = coordinates.shape[1] // (BLOCK_SIZE * num_lists)

        def add_product(column: Array, total: Array) -> Array:
            block = xla.materialize_value(self._get_block(self.buffer.factor, row, column))
            unflattened = coordinates.reshape(-1, BLOCK_SIZE, num_lists, count)
            for j in range(BLOCK_SIZE):  # Unrolled, the product is one element-wise kernel.
                total += block[:, None, j] * unflattened[column, j][:, :, None]
            return total

        zeros = jnp.zeros((num_lists, count, BLOCK_SIZE), jnp.float32)
        return _for_each(row + 1, add_product, zeros)

    def project(self, vectors: Array) -> Array:
        """Returns the coordinates Q·v of [n, d] vectors."""

        def multiply_block(block: Array, products: Array) -> Array:
            slots = xla.materialize_value(self.get_slots(block)[0])
            terms = take(self.buffer.store, slots) * vectors[:, None]
            return update_slice(products, block, xla.sum_last_axis(terms))

        products = self.for_each_block(multiply_block, self._make_zeros())
        return self.apply_inverse(products * self._get_scales(), transpose=False)

    def add_combination(self, vectors: Array, coordinates: Array) -> Array:
        """Returns v + Qᵀ·z, for [n, d] vectors v."""
        coefficients = self._mask(self.apply_inverse(coordinates, True) * self._get_scales())

        def add_block(block: Array, vectors: Array) -> Array:
            slots, _ = self.get_slots(block)
            slots, weights = xla.materialize_value((slots, coefficients[block]))
            for j in range(BLOCK_SIZE):  # Unrolled, it reads the store without copying instances.
                vectors += weights[:, j, None] * take(self.buffer.store, slots[:, j])
            return vectors

        return self.for_each_block(add_block, vectors)

    def apply_inverse(self, coordinates: Array, transpose: bool) -> Array:
        """Returns L⁻¹·z, or L⁻ᵀ·z with `transpose`."""
        coordinates = self._mask(coordinates)

        def add_block(row: Array, column: Array, result: Array) -> Array:
            block = self._get_block(self.buffer.inverse_factor, row, column)
            source, target = (row, column) if transpose else (column, row)
            product = ((block.mT if transpose else block) * coordinates[source][:, :, None]).sum(1)
            return update_slice(result, target, result[target] + product)

        add_row = lambda row, result: _for_each(row + 1, functools.partial(add_block, row), result)
        return self._mask(self.for_each_block(add_row, self._make_zeros()))

    def _make_zeros(self) -> Array:
        return jnp.zeros((self.max_blocks, len(self.lists), BLOCK_SIZE), jnp.float32)

    def _mask(self, coordinates: Array) -> Array:
        """Sets the coordinates past each list's rank to 0."""
        positions = _get_positions(np.arange(self.max_blocks, dtype=np.int32)[:, None])
        return jnp.where(positions < self.ranks[None, :, None], coordinates, 0)

    def _get_scales(self) -> Array:
        scales = take(self.buffer.scales, self.lists)
        return scales.reshape(len(self.lists), -1, BLOCK_SIZE).swapaxes(0, 1)

    def _get_block(self, matrix: Array, row: Array, column: Array) -> Array:
        flat_index = self.lists * matrix.shape[1] + _get_block_index(row, column)
        return take(jax.lax.collapse(matrix, 0, 2), flat_index)


def _extend_factors(buffer: SpanBuffer, lists: Array) -> SpanBuffer:
    """Factors the next example of each of `lists`, or marks that list as direct.

    For a unit vector x with l = Q·x and ρ² = 1 − ‖l‖², the new row of L is (l, ρ), and that of
    L⁻¹ is (−L⁻ᵀ·l, 1)/ρ. An index in `lists` that is out of bounds is ignored.
    """
    ranks = take(buffer.num_factored, lists)
    bases, (x, _) = Bases(buffer, lists, ranks), buffer.get_entry(ranks, lists)
    scale = 1 / jnp.linalg.norm(x, axis=1)
    coordinates = bases.project(x * scale[:, None])
    residual_norm = jnp.sqrt(1 - (coordinates**2).sum((0, 2)))[None, :, None]
    blocks = np.arange(bases.max_blocks, dtype=np.int32)[:, None]
    is_diagonal = _get_positions(blocks) == ranks[None, :, None]
    row = jnp.where(is_diagonal, residual_norm, coordinates)
    inverse_row = jnp.where(is_diagonal, 1, -bases.apply_inverse(coordinates, True)) / residual_norm

    # A zero or dependent example gives NaN or infinity, and so fails these comparisons.
    is_factored = (inverse_row**2).sum((0, 2)) <= _MAX_AMPLIFICATION**2
    is_factored &= (scale > 0) & (scale < jnp.inf) & (ranks < buffer.scales.shape[1])
    out_of_bounds = len(buffer.sizes)
    written_lists = jnp.where(is_factored, lists, out_of_bounds)
    row_block, offset = jnp.divmod(ranks[None], BLOCK_SIZE)
    block_lists = jnp.where(blocks <= row_block, written_lists[None], out_of_bounds)
    index = block_lists, _get_block_index(row_block, blocks), slice(None), offset
    return dataclasses.replace(
        buffer,
        factor=buffer.factor.at[index].set(row, mode="drop"),
        inverse_factor=buffer.inverse_factor.at[index].set(inverse_row, mode="drop"),
        scales=buffer.scales.at[written_lists, ranks].set(scale, mode="drop"),
        num_factored=buffer.num_factored.at[written_lists].add(1, mode="drop"),
        is_direct=buffer.is_direct.at[lists].set(~is_factored, mode="drop"),
    )


def factor_new_examples(buffer: SpanBuffer, batch_size: int) -> SpanBuffer:
    """Extends the factors, `batch_size` lists at a time, until they cover every example."""
    is_pending = lambda buffer: (buffer.num_factored < buffer.sizes) & ~buffer.is_direct
    has_pending = lambda buffer: xla.unvmap_max(is_pending(buffer))
    extend = lambda buffer: _extend_factors(
        buffer, find_nonzero(is_pending(buffer))[0][:batch_size]
    )
    return jax.lax.while_loop(has_pending, extend, buffer)
