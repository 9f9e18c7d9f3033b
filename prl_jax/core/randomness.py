"""PRNG keys, and a counter-based hash that generates the random bits of the experts.

A *word* is a uniform uint32. A `HashSeed` defines an unbounded table of words, indexed by row and
column, through a keyed integer hash in the style of SplitMix. It is several times as fast as
JAX's generators on a CPU. Any word can be computed alone, so the order of the work never changes
a result.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core import xla
from prl_jax.core.types import Array, ArrayLike, Key

type HashSeed = tuple[Array, Array]
"""Two uint32 arrays of one shape: the 64 bits that select a table of words."""

_ROW_INCREMENT = np.uint32(0x9E3779B9)
_COLUMN_INCREMENT = np.uint32(0x6A09E667)


def is_key(leaf: Any) -> bool:
    """Returns whether `leaf` is an array of typed PRNG keys."""
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def validate_keys(name: str, keys: Any, batch_axes: int = 0) -> Key:
    """Returns typed or raw uint32 keys as typed keys, which must have `batch_axes` axes."""
    if not is_key(keys) and getattr(keys, "dtype", None) == np.uint32 and keys.ndim:
        keys = jax.random.wrap_key_data(keys)
    if not is_key(keys) or keys.ndim != batch_axes:
        expected = (
            "an array of keys, such as jax.random.split(jax.random.key(0), 8)"
            if batch_axes
            else "one key, such as jax.random.key(0)"
        )
        actual = f"an array of shape {keys.shape}" if hasattr(keys, "shape") else repr(keys)
        raise ValueError(f"{name} must be {expected}, got {actual}")
    return keys


def key_from_words(words: Any) -> Key:
    """Returns the threefry key whose data is the uint32[2] array `words`."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def to_threefry_key(key: Any) -> Key:
    """Converts one key of any implementation to threefry, whose draws `vmap` does not change."""
    data = jax.random.key_data(validate_keys("key", key))
    key = key_from_words(jnp.resize(data, (2,)))
    for word in data[2:]:
        key = jax.random.fold_in(key, word)
    return key


def fold_in(key: Key, data: ArrayLike) -> Key:
    """Returns `jax.random.fold_in(key, data)` for a threefry key, computed in one kernel."""
    return key_from_words(xla.materialize_value(jnp.stack(xla.fold_in_unrolled(key, data))))


def sample_words(key: Key, count: int) -> list[Array]:
    """Returns the entries of `jax.random.bits(key, (count,))` for a threefry key, without a loop.

    Under `vmap` each word is vectorised over the keys, so it suits a small `count`.
    """
    key = to_threefry_key(key)
    words = [jnp.bitwise_xor(*xla.fold_in_unrolled(key, index)) for index in range(count)]
    return xla.materialize_value(words)


def to_hash_seed(key: Key) -> HashSeed:
    """Returns the 64 bits of a threefry key as a `HashSeed`."""
    data = jax.random.key_data(key)
    return data[..., 0], data[..., 1]


def _mix_bits(x: Array) -> Array:
    """A bijection on 32 bits with full avalanche. Its constants are from Hash Prospector."""
    x = (x ^ (x >> 16)) * np.uint32(0x21F0AAAD)
    x = (x ^ (x >> 15)) * np.uint32(0x735A2D97)
    return x ^ (x >> 15)


def _hash_row(seed: HashSeed, row: ArrayLike) -> Array:
    return _mix_bits(seed[0] + jnp.asarray(row).astype(jnp.uint32) * _ROW_INCREMENT)


def _hash_column(row_hash: Array, seed_word: Array, column: ArrayLike) -> Array:
    offset = jnp.asarray(column).astype(jnp.uint32) * _COLUMN_INCREMENT
    return _mix_bits(row_hash ^ (seed_word + offset))


@jax.jit
def hash_word(seed: HashSeed, row: ArrayLike, column: ArrayLike) -> Array:
    """Returns the word at (`row`, `column`) of the seed's table. All arguments broadcast."""
    first, second, row, column = jnp.broadcast_arrays(*seed, row, column)
    return _hash_column(_hash_row((first, second), row), second, column)


def hash_word_table(seeds: HashSeed, rows: Array, columns: Array, axis: int) -> Array:
    """Computes `hash_word` for many seeds, hashing each row only once.

    Args:
        seeds: L seeds.
        rows: shape [R].
        columns: shape [C, L] or [C, 1].
        axis: 0 for a result of shape [R, C, L], or −1 for [C, L, R].
    """
    # `vmap` would compute the rows on the first axis, and then transpose the whole table.
    first, second = (jnp.expand_dims(word[None], axis) for word in seeds)
    row_hashes = _hash_row((first, second), jnp.moveaxis(rows[:, None, None], 0, axis))
    row_hashes, second = xla.materialize_value((row_hashes, second))
    return _hash_column(row_hashes, second, jnp.expand_dims(columns, axis))


def derive_seed(seed: HashSeed, row: ArrayLike, column: ArrayLike) -> HashSeed:
    """Returns an independent seed for each (`row`, `column`), with `row` below 2³¹.

    The two words come from different rows of the table. A row has only 32 bits of state, so two
    seeds that each took both words from one row would be equal with probability about 2⁻³².
    """
    even_row = 2 * jnp.asarray(row).astype(jnp.uint32)
    return hash_word(seed, even_row, column), hash_word(seed, even_row + 1, column)


def uniform_from_bits(words: Array) -> Array:
    """Converts words to float32 values that are uniform in (0, 1), and never 0 or 1."""
    return ((words >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23


def normal_from_bits(words: Array) -> Array:
    """Converts words to standard normal float32 values, by the inverse distribution function."""
    return jax.lax.erf_inv(2 * uniform_from_bits(words) - 1) * np.float32(np.sqrt(2))


def sample_normals(seeds: HashSeed, row: ArrayLike, count: int) -> Array:
    """Returns [count, L] standard normal values from one row of each of L seeds' tables.

    It uses the Box–Muller transform: √(−2 ln u) times cos 2πv and sin 2πv are two independent
    normal values. `count` must be even.
    """
    row_hashes = xla.materialize_value(_hash_row(seeds, row))[None]
    columns = np.arange(count).reshape(2, -1, 1)
    u, v = (uniform_from_bits(_hash_column(row_hashes, seeds[1][None], c)) for c in columns)
    radius = xla.materialize_value(jnp.sqrt(-2 * jnp.log(u)))
    phases = np.float32([0, 0.25])[:, None, None]
    return jax.lax.collapse(radius[None] * xla.cos_2pi(v[None] - phases), 0, 2)


def sample_index(words: Array, size: ArrayLike) -> Array:
    """Converts one or two words to an int32 that is uniform in [0, `size`).

    It is ⌊u·size⌋, where the words are the binary digits of the fraction u.
    """
    bound = jnp.asarray(size).astype(jnp.uint32)
    multiply_high = lambda word: jax.lax.mulhi(*jnp.broadcast_arrays(word, bound))
    index = multiply_high(words[0])
    if len(words) > 1:
        remainder = words[0] * bound
        index += (remainder + multiply_high(words[1]) < remainder).astype(jnp.uint32)
    return index.astype(jnp.int32)


def sample_bernoulli(key: Key, index: ArrayLike, probability: Array) -> Array:
    """Returns True with `probability`, from the bits of `fold_in(key, index)` of a threefry key."""
    high, low = xla.fold_in_unrolled(key, index)
    return bernoulli_from_bits(high, low, probability)


def bernoulli_from_bits(high: Array, low: Array, probability: Array) -> Array:
    """Returns True with `probability`, from two words.

    It uses 55 bits, so it resolves probabilities far below the 10⁻⁷ of a float32 uniform.
    """
    scaled = probability * 2.0**32
    integer_part = jnp.floor(scaled)
    threshold = integer_part.astype(jnp.uint32)
    wins_tie = uniform_from_bits(low) < scaled - integer_part
    return (probability >= 1) | (high < threshold) | ((high == threshold) & wins_tie)
