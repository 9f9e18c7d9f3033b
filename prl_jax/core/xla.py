"""Workarounds for XLA, apart from the mathematics. The speed guide gives the gain of each."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap, sequential_vmap

from prl_jax.core.arrays import find_nonzero, update_slice
from prl_jax.core.compilation import target_platform
from prl_jax.core.trees import select, take
from prl_jax.core.types import Array, ArrayLike, Key, PyTree

_THREEFRY_PARITY = np.uint32(0x1BD11BDA)
_THREEFRY_ROTATIONS = 2 * [(13, 15, 26, 6), (17, 29, 16, 24)] + [(13, 15, 26, 6)]
"""The constants of Threefry-2x32 (Salmon, Moraes, Dror and Shaw, 2011)."""

_EXP2_COEFFICIENTS = (
    np.polynomial.Chebyshev.interpolate(lambda x: 0.5**x, deg=5, domain=(0, 1))
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
    .astype(np.float32)
)
"""A polynomial that approximates 2⁻ˣ on [0, 1]."""

_SINE_COEFFICIENTS = np.array([39.710873, -76.574959, 81.602238, -41.341675, 6.2831853], np.float32)
"""A polynomial in x² that approximates sin(2πx)/x for |x| ≤ ¼."""

_MAX_DENSE_UPDATE_SIZE = 4096
"""Up to this many elements, `update_rows` computes every row and masks the result."""


def dispatch_on_device[T](function: Callable[[bool], T]) -> T:
    """Returns `function(on_cpu)`, where `on_cpu` describes the device that is compiled for."""
    if target_platform.value:
        return function(target_platform.value == "cpu")
    return jax.lax.platform_dependent(cpu=lambda: function(True), default=lambda: function(False))


def select_by_device[T](
    *, cpu: Callable[..., T], accelerator: Callable[..., T]
) -> Callable[..., T]:
    """Combines two implementations of one function, each of which is faster on its device."""
    return lambda *args: dispatch_on_device(lambda on_cpu: (cpu if on_cpu else accelerator)(*args))


def with_full_precision[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Wraps `function` so that its matrix products do not round their operands.

    By default an accelerator keeps as few as 8 bits, so the sign of w·x would depend on the batch
    that it is computed in. A CPU never rounds them, and asking it for the highest precision selects
    a slow matrix-vector product.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        def call_on_device(on_cpu: bool) -> T:
            with contextlib.nullcontext() if on_cpu else jax.default_matmul_precision("highest"):
                return function(*args, **kwargs)

        return dispatch_on_device(call_on_device)

    return call


@with_full_precision
def dot(w: ArrayLike, x: ArrayLike) -> Array:
    """Returns `jnp.dot(w, x)`, at full precision on every device."""
    return jnp.dot(w, x)


def materialize_value[T](value: T) -> T:
    """Returns `value`. A CPU computes it once, instead of inside each kernel that reads it.

    An accelerator's compiler weighs that choice itself. The one for NVIDIA GPUs also fails on a
    barrier between a loop's counter and an index.
    """
    return select_by_device(cpu=jax.lax.optimization_barrier, accelerator=lambda x: x)(value)


@jax.jit
def fold_in_unrolled(key: Key, data: ArrayLike) -> tuple[Array, Array]:
    """Returns the two uint32 words of `jax.random.fold_in(key, data)`, for a threefry key.

    On a CPU, JAX compiles Threefry's 20 rounds as a loop of small kernels. Unrolled, they fuse
    into the one kernel that consumes the words.
    """
    first, second = jax.random.key_data(key)
    schedule = first, second, first ^ second ^ _THREEFRY_PARITY
    left, right = first, second + jnp.asarray(data).astype(jnp.uint32)
    for step, rotations in enumerate(_THREEFRY_ROTATIONS, start=1):
        for rotation in rotations:
            left += right
            right = left ^ ((right << rotation) | (right >> (32 - rotation)))
        left += schedule[step % 3]
        right += schedule[(step + 1) % 3] + np.uint32(step)
    return left, right


def _evaluate_polynomial(coefficients: np.ndarray, x: Array) -> Array:
    """Horner's rule, from the highest power. Unlike `jnp.polyval`, it traces to no loop."""
    value = jnp.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        value = value * x + coefficient
    return value


def exp_negative(x: Array) -> Array:
    """Returns exp(−x) for float32 x ≥ 0, without the special cases of `jnp.exp`.

    The relative error is 3·10⁻⁷ + 10⁻⁷·x. A result below 2⁻¹²⁵ is rounded up to about that.
    """
    exponent = jnp.minimum(x * np.float32(np.log2(np.e)), 125)
    integer_part = exponent.astype(jnp.int32)
    mantissa = _evaluate_polynomial(_EXP2_COEFFICIENTS, exponent - integer_part.astype(jnp.float32))
    # The exponent field of a float32 begins at bit 23.
    bits = jax.lax.bitcast_convert_type(mantissa, jnp.int32) - (integer_part << 23)
    return jax.lax.bitcast_convert_type(bits, jnp.float32)


def cos_2pi(fraction: Array) -> Array:
    """Returns cos(2π·`fraction`) to within 10⁻⁶, without the slow range reduction of `jnp.cos`."""
    x = 0.25 - abs(fraction - jnp.round(fraction))
    return x * _evaluate_polynomial(_SINE_COEFFICIENTS, x * x)


def sum_last_axis(terms: Array) -> Array:
    """Returns `terms.sum(-1)`, by first adding up eight slices element-wise.

    A CPU writes the input of a reduction to memory. This one's input is an eighth of the size.
    """
    width = terms.shape[-1] // 8
    folded = sum(terms[..., index * width : (index + 1) * width] for index in range(8))
    return jnp.sum(materialize_value(folded), -1) + terms[..., 8 * width :].sum(-1)


@custom_vmap
def unvmap_max(values: Array) -> Array:
    """Returns the maximum of `values`. Under `vmap` it is the maximum over the whole batch.

    Use it for the trip count of a loop whose extra iterations change nothing. With a trip count
    for each batch element, `vmap` would copy the loop's whole carry through a mask in every
    iteration.
    """
    return values.max()


@unvmap_max.def_vmap
def _batch_unvmap_max(batch_size: int, is_batched: Any, values: Array) -> tuple[Array, bool]:
    return unvmap_max(values), False


def update_rows(
    update: Callable[..., PyTree], rows: PyTree, weights: Array, shared: PyTree
) -> PyTree:
    """Replaces row i by `update(row, weights[i], shared)` wherever `weights[i]` is not 0.

    On a CPU, a large table is updated in place, and only those rows are visited.

    Args:
        update: computes one new row.
        rows: a pytree whose leaves have a first axis of B rows.
        weights: shape [B].
        shared: an argument that is the same for every row.
    """

    def update_dense(rows: PyTree) -> PyTree:
        update_row = lambda row, weight: select(weight != 0, update(row, weight, shared), row)
        return jax.vmap(update_row)(rows, weights)

    @custom_vmap
    def update_tables(rows: PyTree, weights: Array, shared: PyTree) -> PyTree:
        """Each argument has a first axis of tables. `vmap` extends it, so no row is copied."""
        indices, count = find_nonzero(weights.ravel() != 0)

        def update_row(iteration: Array, rows: PyTree) -> PyTree:
            index = indices[iteration]
            table_index = index // weights.shape[1]
            new_row = update(take(rows, index), weights.ravel()[index], take(shared, table_index))
            # Otherwise one leaf's write reads another leaf, which XLA then copies whole.
            new_row = materialize_value(new_row)
            return jax.tree.map(lambda leaf, row: update_slice(leaf, index, row), rows, new_row)

        flat_rows = jax.tree.map(_merge_first_axes, rows)
        flat_rows = jax.lax.fori_loop(jnp.int32(0), count, update_row, flat_rows)
        return jax.tree.map(lambda new, old: new.reshape(old.shape), flat_rows, rows)

    @update_tables.def_vmap
    def batch_update_tables(batch_size: int, is_batched: Any, *args: Any) -> tuple[PyTree, Any]:
        def flatten_batch(leaf: Array, has_batch_axis: bool) -> Array:
            batched = leaf if has_batch_axis else jnp.broadcast_to(leaf, (batch_size, *leaf.shape))
            return _merge_first_axes(batched)

        rows = update_tables(*jax.tree.map(flatten_batch, args, tuple(is_batched)))
        rows = jax.tree.map(lambda leaf: leaf.reshape(batch_size, -1, *leaf.shape[1:]), rows)
        return rows, jax.tree.map(lambda _: True, rows)

    def update_sparse(rows: PyTree) -> PyTree:
        one_table = jax.tree.map(lambda leaf: leaf[None], (rows, weights, shared))
        return jax.tree.map(lambda leaf: leaf[0], update_tables(*one_table))

    size = sum(leaf.size for leaf in jax.tree.leaves(rows))
    if len(weights) == 1 or size <= _MAX_DENSE_UPDATE_SIZE:
        return update_dense(rows)
    return select_by_device(cpu=update_sparse, accelerator=update_dense)(rows)


def _merge_first_axes(leaf: Array) -> Array:
    return jax.lax.collapse(leaf, 0, 2)


def map_seeds_sequentially[T](function: Callable[..., T]) -> Callable[..., T]:
    """Wraps `function` so that, under `vmap`, a CPU calls it for one batch element at a time.

    It suits a function that saturates a core by itself and has data-dependent trip counts, which
    `vmap` would raise to the maximum of the batch.
    """
    wrapped = custom_vmap(function)

    @wrapped.def_vmap
    def batch_function(batch_size: int, is_batched: Any, *args: Any) -> tuple[T, Any]:
        in_axes = tuple(jax.tree.map(lambda flag: 0 if flag else None, is_batched))
        results = select_by_device(
            cpu=jax.vmap(sequential_vmap(function), in_axes),
            accelerator=jax.vmap(function, in_axes),
        )(*args)
        return results, jax.tree.map(lambda _: True, results)

    return wrapped
