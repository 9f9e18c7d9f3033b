"""Scoring by table: if P₀ has K hypotheses, each weak learner stores the loss of every one."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from prl_jax.core import xla
from prl_jax.core.arrays import (
    count_preceding,
    find_nonzero,
    for_each_block,
    gather_flat,
    map_in_blocks,
    update_slice,
)
from prl_jax.core.prior import Prior
from prl_jax.core.randomness import HashSeed
from prl_jax.core.trees import take, to_label
from prl_jax.core.types import Array, Hypothesis, Instance, Label
from prl_jax.reduction import tiling
from prl_jax.reduction.sampling import LossFn, Sampler, Softmax
from prl_jax.reduction.scoring import bitsets
from prl_jax.reduction.scoring.protocol import Scoring, ScoringWindow
from prl_jax.reduction.scoring.replay import compute_weighted_loss, get_loss_dtype

UPDATES_PER_BLOCK = 32
"""The number of a weak learner's examples that one iteration of a window processes."""


def _make_lookup(gaps: Array, rows: Array) -> LossFn:
    """Returns the loss function whose lane i reads row `rows[i]` of a table of gaps."""

    def look_up_losses(lanes: Array, experts: Hypothesis, on_cpu: bool) -> Array:
        # Outside the gather, the hashing of the experts is vectorised.
        flat_indices = take(rows, lanes)[None] * gaps.shape[1] + experts
        return gather_flat(gaps, xla.materialize_value(flat_indices))

    return look_up_losses


def _update_gaps(gaps: Array, signed_weight: Array, predictions: Label) -> Array:
    """Adds one example's losses to a weak learner's K gaps, and subtracts their minimum."""
    losses = gaps + compute_weighted_loss(predictions > 0, signed_weight)
    return losses - losses.min()


@dataclasses.dataclass(frozen=True)
class ByTable(Scoring):
    """Stores [B, K] gaps: each hypothesis's loss, less the least loss of its weak learner.

    It needs an oracle with a `support_size` K. A round's cost does not depend on earlier rounds.
    """

    def empty(
        self, prior: Prior, size: int, dtype: Any, capacity: int, memory: int | None
    ) -> Array:
        return jnp.zeros((size, get_support_size(prior)), get_loss_dtype(dtype))

    def add(self, prior: Prior, record: Array, x: Instance, amounts: Array) -> Array:
        return xla.update_rows(_update_gaps, record, amounts, prior.evaluate_all(x))

    def clear(self, prior: Prior, record: Array, mask: Array) -> Array:
        return xla.update_rows(lambda gaps, *_: jnp.zeros_like(gaps), record, mask, None)

    def draw(
        self, sampler: Sampler, record: Array, seeds: HashSeed, wanted: Array
    ) -> tuple[Hypothesis, Array]:
        return sampler.draw(_make_lookup(record, jnp.arange(len(record))), seeds, wanted)

    def max_window(self, sampler: Sampler) -> int:
        # Only a pool of vectors gains enough, from evaluating it by one matrix product. A race
        # loses more than that, since a block of passed examples can leave most of its lanes idle.
        support_size = get_support_size(sampler.prior)
        is_faster = isinstance(sampler, Softmax) and tiling.is_vector_pool(
            sampler.prior, support_size
        )
        return 1024 if is_faster and support_size <= 2**15 else 0

    def window(
        self, sampler: Sampler, record: Array, xs: Instance, ys: Label, count: Array
    ) -> ScoringWindow:
        positive_sets = map_in_blocks(sampler.prior.positive_sets, xs, count)
        return _TableWindow(sampler, record, positive_sets, xs, ys, count)


@dataclasses.dataclass(frozen=True)
class _TableWindow(ScoringWindow):
    """A window over the initial `gaps`. The carry is the gaps and the next B hypotheses.

    `positive_sets` has, for each round, the bitset of the hypotheses that predict +1.
    """

    sampler: Sampler
    gaps: Array
    positive_sets: Array
    xs: Instance
    ys: Label
    count: Array

    def start(self) -> tuple[Array, Array]:
        return self.gaps, jnp.zeros(len(self.gaps), jnp.int32)

    def play(
        self, carry: Any, booster: Array, passed: Array, seeds: HashSeed, wanted: Array, rule: Array
    ) -> tuple[tuple[Array, Array], Label, Array]:
        passed_rounds, num_passed = find_nonzero(passed)
        blocks, rows = jnp.divmod(count_preceding(passed), UPDATES_PER_BLOCK)

        def learn_example(gaps: Array, round: Array) -> tuple[Array, Array]:
            # The last block is padded with the padding round, in which nothing is passed.
            positive_set, y, is_passed = take((self.positive_sets, self.ys, passed), round)
            predictions = bitsets.unpack_set(positive_set)[: len(gaps)]
            return _update_gaps(gaps, jnp.where(is_passed, y, 0), predictions), gaps

        def sample_block(positions: Array, state: tuple[Array, Array, Array]) -> Any:
            """Samples the rounds that precede one of these passed examples, or follow the last."""
            gaps, hypotheses, hit_draw_limit = state
            gaps, history = jax.lax.scan(learn_example, gaps, take(passed_rounds, positions))
            active_mask = wanted & (blocks == positions[0] // UPDATES_PER_BLOCK)
            sampled, hit_limit = self.sampler.draw(_make_lookup(history, rows), seeds, active_mask)
            return gaps, jnp.where(active_mask, sampled, hypotheses), hit_draw_limit | hit_limit

        all_gaps, next_hypotheses = carry
        initial = all_gaps[booster], jnp.zeros_like(rows), jnp.bool_(False)
        gaps, hypotheses, hit_draw_limit = for_each_block(
            0, xla.unvmap_max(num_passed) + 1, UPDATES_PER_BLOCK, sample_block, initial
        )
        hypotheses = hypotheses.at[0].set(rule)
        votes = to_label(bitsets.has_members(self.positive_sets, hypotheses))
        votes = get_reported_votes(self.sampler.prior, votes, hypotheses, self.xs)
        next_hypotheses = update_slice(next_hypotheses, booster, hypotheses[self.count])
        return (update_slice(all_gaps, booster, gaps), next_hypotheses), votes, hit_draw_limit

    def close(self, carry: tuple[Array, Array], passed: Array) -> tuple[Array, Array, Array]:
        return *carry, jnp.zeros(len(self.ys), bool)


def get_reported_votes(prior: Prior, votes: Label, hypotheses: Array, xs: Instance) -> Label:
    """Returns the [W] `votes` that were read from bitsets, or else `evaluate`'s own results.

    A bitset that is built from `evaluate` stores an invalid label, such as 0, as −1. The caller
    must see that label in order to report it.
    """
    if hasattr(prior.oracle, "positive_sets"):
        return votes
    return jax.vmap(prior.evaluate)(hypotheses, xs)


def get_support_size(prior: Prior) -> int:
    """Returns K, or raises a `ValueError` if the hypotheses of P₀ cannot be enumerated."""
    if prior.support_size is None:
        raise ValueError(
            "this scoring needs an oracle with a support_size and the balanced dummy sample; "
            "use ByReplay()"
        )
    return prior.support_size
