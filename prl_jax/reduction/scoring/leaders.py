"""Scoring by leaders: the limit of a table of K hypotheses for large N and η.

A weak learner's *leaders* are the hypotheses with the fewest mistakes on its examples. If N is far
above K, the experts include leaders, and if exp(η) is far above K, no other expert outweighs them.
The sampled expert is then uniform among the leaders, so no expert needs to be drawn.

A hypothesis's *gap* is its number of mistakes, less that of the leaders. Gaps have shape [32, W],
so that entry (i, j) belongs to bit i of word j of a bitset.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core import xla
from prl_jax.core.arrays import (
    count_preceding,
    find_nonzero,
    for_each_block,
    map_in_blocks,
    pack_bits,
    update_slice,
)
from prl_jax.core.prior import Prior
from prl_jax.core.randomness import HashSeed
from prl_jax.core.trees import take
from prl_jax.core.types import Array, Instance, Label
from prl_jax.reduction.sampling import Sampler
from prl_jax.reduction.scoring import bitsets
from prl_jax.reduction.scoring.protocol import Scoring, ScoringWindow
from prl_jax.reduction.scoring.table import (
    UPDATES_PER_BLOCK,
    ByTable,
    get_reported_votes,
    get_support_size,
)

_ONE_PER_BYTE = np.uint32(0x01010101)
_BIT_INDICES = np.arange(32, dtype=np.uint32)[:, None]


def leaders_always_win(support_size: int, num_experts: int, step_size: float) -> bool:
    """Returns whether exp(−N/K) + 2K·exp(−η), which bounds P[a non-leader is sampled], is < 10⁻⁹.

    A race in float32 cannot resolve a smaller probability.
    """
    no_leader_drawn = math.exp(-min(num_experts, 2**62) / support_size)
    return no_leader_drawn + 2 * support_size * math.exp(-step_size) < 1e-9


class LeaderTable(NamedTuple):
    """The [B, 32, W] gaps of all weak learners, and the [B, W] bitsets of their leaders."""

    gaps: Array
    leaders: Array


def _make_table(gaps: Array) -> LeaderTable:
    """Pairs one weak learner's gaps with its leaders."""
    return LeaderTable(gaps, pack_bits(gaps == 0)[0])


def _get_padding_mask(prior: Prior) -> np.ndarray:
    """Returns the [32, W] mask of indices ≥ K. They err on every example, so they never lead."""
    size = get_support_size(prior)
    return (np.arange(32 * bitsets.get_word_count(size)) >= size).reshape(-1, 32).T


def _compute_error_sets(prior: Prior, xs: Instance, ys: Label) -> Array:
    """Returns, for each example, the bitset of the hypotheses that err on it."""
    positives, padding = prior.positive_sets(xs), pack_bits(_get_padding_mask(prior))
    positives = jnp.pad(positives, [(0, 0), (0, padding.shape[1] - positives.shape[1])])
    return jnp.where(ys[:, None] > 0, ~positives, positives) | padding


def _update_gaps(gaps: Array, leaders: Array, error_set: Array, unit: np.uint32) -> Array:
    """Increments the gaps in `error_set`, and decrements all gaps if every leader errs.

    `unit` is 1, or `_ONE_PER_BYTE` if each word of `gaps` packs four gaps.
    """
    increments = (error_set[None] >> _BIT_INDICES[: len(gaps)]) & unit
    all_leaders_err = (leaders & ~error_set).max() == 0
    return gaps + increments - jnp.where(all_leaders_err, unit, np.uint32(0))


@dataclasses.dataclass(frozen=True)
class ByLeaders(Scoring):
    """Samples uniformly among the hypotheses with the fewest mistakes.

    That is the distribution of multiplicative weights only for very large N and η, and
    `fresh_experts` rejects it otherwise. It needs an oracle with a `support_size`.
    """

    def empty(
        self, prior: Prior, size: int, dtype: Any, capacity: int, memory: int | None
    ) -> LeaderTable:
        gaps = _get_padding_mask(prior).astype(np.uint32)
        return jax.vmap(_make_table)(jnp.broadcast_to(gaps, (size, *gaps.shape)))

    def add(self, prior: Prior, record: LeaderTable, x: Instance, amounts: Array) -> LeaderTable:
        def update_row(row: LeaderTable, label: Array, shared: tuple[Array, Array]) -> LeaderTable:
            negatives, padding = shared
            error_set = jnp.where(label > 0, negatives, ~negatives | padding)
            return _make_table(_update_gaps(row.gaps, row.leaders, error_set, np.uint32(1)))

        xs = jax.tree.map(lambda leaf: leaf[None], x)
        (negatives,) = _compute_error_sets(prior, xs, jnp.ones(1))
        (padding,) = pack_bits(_get_padding_mask(prior))
        return xla.update_rows(update_row, record, amounts, (negatives, padding))

    def clear(self, prior: Prior, record: LeaderTable, mask: Array) -> LeaderTable:
        empty_row = _make_table(jnp.asarray(_get_padding_mask(prior), jnp.uint32))
        return xla.update_rows(lambda row, flag, empty_row: empty_row, record, mask, empty_row)

    def draw(
        self, sampler: Sampler, record: LeaderTable, seeds: HashSeed, wanted: Array
    ) -> tuple[Array, Array]:
        rows = jnp.arange(len(wanted), dtype=jnp.int32)
        trees = bitsets.build_count_trees(record.leaders)
        return bitsets.sample_members(record.leaders, trees, rows, seeds), jnp.bool_(False)

    def for_fractions(self) -> Scoring:
        return ByTable()

    def max_window(self, sampler: Sampler) -> int:
        return 1024 if get_support_size(sampler.prior) <= 2**15 else 0

    def window(
        self, sampler: Sampler, record: LeaderTable, xs: Instance, ys: Label, count: Array
    ) -> ScoringWindow:
        compute = lambda examples: _compute_error_sets(sampler.prior, *examples)
        error_sets = map_in_blocks(compute, (xs, ys), count)
        return _LeadersWindow(sampler.prior, record.gaps, error_sets, xs, ys, count)


def _process_block(gaps: Array, error_sets: Array) -> tuple[Array, Array]:
    """Applies a block of examples. Returns the final gaps, and the leaders before each example."""
    errors = (error_sets[:, None] >> _BIT_INDICES[None]) & 1
    losses = gaps[None] + jnp.cumsum(errors, axis=0)
    find_leaders = lambda losses: pack_bits(losses == losses.min())[0]
    return losses[-1] - losses[-1].min(), jax.vmap(find_leaders)(losses - errors)


def _process_block_packed(gaps: Array, error_sets: Array) -> tuple[Array, Array]:
    """Computes `_process_block` one example at a time, with four gaps packed in each word.

    A gap changes by at most 1 for each example. So one that is clipped to twice the block's size
    cannot reach 0 within the block, and every clipped gap stays within a byte.
    """

    def process_example(packed: Array, error_set: Array) -> tuple[Array, Array]:
        # Adding 127 sets the top bit of each byte that is not 0.
        top_bits = (packed + 127 * _ONE_PER_BYTE) & (128 * _ONE_PER_BYTE)
        leaders = ~(top_bits >> (7 - _BIT_INDICES[:8])).sum(0, dtype=jnp.uint32)
        return _update_gaps(packed, leaders, error_set, _ONE_PER_BYTE), leaders

    clipped, byte_shifts = jnp.minimum(gaps, 2 * UPDATES_PER_BLOCK), _BIT_INDICES[::8, None]
    packed = (clipped.reshape(4, 8, -1) << byte_shifts).sum(0, dtype=jnp.uint32)
    packed, leaders = jax.lax.scan(process_example, packed, error_sets)
    unpacked = ((packed[None] >> byte_shifts) & 255).reshape(gaps.shape)
    return gaps - clipped + unpacked, leaders


class _WindowCarry(NamedTuple):
    """The carry of the loop over the weak learners.

    Attributes:
        gaps: [B, 32, W].
        hypotheses: [B], each weak learner's sample for the first round after the window.
        leaders: scratch space. Row j holds one weak learner's leaders after j of its examples.
        count_trees: the count tree of each row of `leaders`.
    """

    gaps: Array
    hypotheses: Array
    leaders: Array
    count_trees: Array


@dataclasses.dataclass(frozen=True)
class _LeadersWindow(ScoringWindow):
    """A window over the initial `gaps`. `error_sets` has one bitset for each round."""

    prior: Prior
    gaps: Array
    error_sets: Array
    xs: Instance
    ys: Label
    count: Array

    def start(self) -> _WindowCarry:
        num_rounds, num_words = self.error_sets.shape
        scratch = jnp.zeros((num_rounds + UPDATES_PER_BLOCK, num_words), jnp.uint32)
        return _WindowCarry(self.gaps, jnp.zeros(len(self.gaps), jnp.int32), scratch, scratch)

    def play(
        self, carry: Any, booster: Array, passed: Array, seeds: HashSeed, wanted: Array, rule: Array
    ) -> tuple[_WindowCarry, Label, Array]:
        passed_rounds, num_passed = find_nonzero(passed)
        process = xla.select_by_device(cpu=_process_block_packed, accelerator=_process_block)

        def add_block(positions: Array, state: tuple[Array, Array, Array]) -> Any:
            (gaps, leaders, trees), rounds = state, take(passed_rounds, positions)
            # The last block is padded with examples on which no hypothesis errs.
            error_sets = jnp.where(rounds[:, None] < len(passed), take(self.error_sets, rounds), 0)
            gaps, block_leaders = process(gaps, error_sets)
            trees = update_slice(trees, positions[0], bitsets.build_count_trees(block_leaders))
            return gaps, update_slice(leaders, positions[0], block_leaders), trees

        initial = carry.gaps[booster], carry.leaders, carry.count_trees
        num_rows = xla.unvmap_max(num_passed) + 1
        gaps, leaders, trees = for_each_block(0, num_rows, UPDATES_PER_BLOCK, add_block, initial)
        sampled = bitsets.sample_members(leaders, trees, count_preceding(passed), seeds)
        hypotheses = sampled.at[0].set(rule)
        votes = jnp.where(bitsets.has_members(self.error_sets, hypotheses), -self.ys, self.ys)
        votes = get_reported_votes(self.prior, votes, hypotheses, self.xs)
        carry = _WindowCarry(
            gaps=update_slice(carry.gaps, booster, gaps),
            hypotheses=update_slice(carry.hypotheses, booster, hypotheses[self.count]),
            leaders=leaders,
            count_trees=trees,
        )
        return carry, votes, jnp.bool_(False)

    def close(self, carry: _WindowCarry, passed: Array) -> tuple[LeaderTable, Array, Array]:
        return jax.vmap(_make_table)(carry.gaps), carry.hypotheses, jnp.zeros(len(self.ys), bool)
