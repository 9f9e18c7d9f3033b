"""Sets of hypotheses as bitsets, and uniform sampling from them.

A bitset is a row of W uint32 words, where W is a power of 2. Hypothesis k is bit k % 32 of word
k // 32.
"""

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core import xla
from prl_jax.core.arrays import gather_flat
from prl_jax.core.randomness import HashSeed, sample_index
from prl_jax.core.trees import select
from prl_jax.core.types import Array


def get_word_count(num_hypotheses: int) -> int:
    """Returns W, for sets of hypotheses below `num_hypotheses`."""
    return 1 << ((num_hypotheses - 1) // 32).bit_length()


def has_members(sets: Array, members: Array) -> Array:
    """Returns, for each i, whether set i contains `members[i]`."""
    rows = jnp.arange(len(members), dtype=jnp.int32)
    words = gather_flat(sets, rows * sets.shape[1] + (members >> 5))
    return ((words >> (members & 31).astype(jnp.uint32)) & 1) == 1


def unpack_set(words: Array) -> Array:
    """Returns one bitset as 32·W values, each 0 or 1."""
    return ((words[:, None] >> np.arange(32, dtype=np.uint32)[None]) & 1).ravel()


def build_count_trees(sets: Array) -> Array:
    """Builds, for each of [n, W] sets, a binary tree of W population counts.

    Entry 0 is the set's size. For a power of two s > i, entry s + i counts the members in the
    words i, i + 2s, i + 4s, and so on.
    """
    counts, levels = jax.lax.population_count(sets), []
    while counts.shape[1] > 1:
        halves = counts.reshape(len(sets), 2, -1)
        levels.append(halves[:, 0])
        counts = halves.sum(1, dtype=jnp.uint32)
    return jnp.concatenate([counts, *levels[::-1]], 1)


def _select_bit(words: Array, rank: Array) -> Array:
    """Returns the index of the set bit that has `rank` set bits below it, by binary search."""
    bit = jnp.zeros_like(rank)
    for step in (16, 8, 4, 2, 1):
        lower_count = jax.lax.population_count(words << (32 - step - bit))
        bit = jnp.where(lower_count <= rank, bit + step, bit)
    return bit.astype(jnp.int32)


def sample_members(sets: Array, trees: Array, rows: Array, seeds: HashSeed) -> Array:
    """Samples a uniform member of each set in `rows`, none of which may be empty.

    It samples a rank, descends the count tree to the word that holds it, and selects the bit.

    Args:
        sets: shape [n, W].
        trees: `build_count_trees(sets)`.
        rows: [L] indices into `sets`.
        seeds: L seeds, whose two words give the rank.
    """

    def descend(level: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        index, rank = carry
        left_count = gather_flat(trees, index + (1 << level))
        return select(rank < left_count, carry, (index + (1 << level), rank - left_count))

    row_starts = rows * sets.shape[1]
    words, sizes = xla.materialize_value((jnp.stack(seeds), gather_flat(trees, row_starts)))
    root = row_starts, sample_index(words, sizes).astype(jnp.uint32)
    depth = np.int32(sets.shape[1].bit_length() - 1)
    index, rank = xla.select_by_device(
        cpu=lambda: jax.lax.fori_loop(np.int32(0), depth, descend, root),
        accelerator=lambda: jax.lax.fori_loop(np.int32(0), depth, descend, root, unroll=True),
    )()
    bit = _select_bit(gather_flat(sets, index), rank)
    return xla.materialize_value(32 * (index - row_starts) + bit)
