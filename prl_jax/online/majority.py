"""Boosting algorithms that predict by majority vote, and their fast path for known examples.

A *window* is a run of consecutive rounds whose examples are known in advance. Which examples weak
learner i is passed depends only on the votes of the weak learners before it. So the loops over
rounds and weak learners can be interchanged: each weak learner in sequence processes the whole
window. Its hypotheses are then sampled in parallel, and none is sampled for a round whose majority
is already decided. Every random draw has the same bits as in `update`.
"""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from prl_jax.core import arguments, xla
from prl_jax.core.arrays import gather_flat, update_slice
from prl_jax.core.faults import Fault, fault_if, get_first_fault
from prl_jax.core.learner import get_input_fault, is_overridden, validate_state_argument
from prl_jax.core.randomness import sample_bernoulli
from prl_jax.core.retracing import retraceable_jit
from prl_jax.core.trees import take, to_label
from prl_jax.core.types import Array, Instance, Label, PyTree
from prl_jax.online.booster import Booster, BoostingState

_METHODS_BYPASSED_BY_WINDOWS = ("shares", "combine", "labels", "reweigh", "votes")

_MAX_WINDOW_BOOSTERS = 4096
"""A window tabulates O(B²) pass probabilities, so a larger B is played round by round."""


def majority(total: Array) -> Label:
    """Returns the label of a sum of ±1 votes. A tie gives +1."""
    return to_label(total >= 0)


class MajorityBooster(Booster):
    """A `Booster` that predicts by unweighted majority vote. A subclass implements `share`."""

    @abc.abstractmethod
    def share(self, index: Array, lead: Array) -> Array:
        """Returns the importance weight, in [0, 1], of the example for one weak learner.

        The arguments broadcast. Once the remaining votes cannot change the majority, the weight is
        0, whatever this returns.

        Args:
            index: the weak learner's index, from 0.
            lead: the margin, y times the sum of the votes before `index`.
        """

    @property
    def num_voters(self) -> Any:
        """The number of weak learners that vote: B, or fewer if the booster is `padded`."""
        return self.num_boosters

    def _is_undecided(self, index: Array, margin: Array) -> Array:
        """Returns whether the votes from `index` on can still change the majority."""
        return (index < self.num_voters) & (abs(margin) <= self.num_voters - index)

    def shares(self, state: Any, votes: Label, y: Label) -> Array:
        indices, signed_votes = jnp.arange(self.num_boosters, dtype=jnp.int32), votes * y
        margins = jnp.cumsum(signed_votes) - signed_votes
        return jnp.where(self._is_undecided(indices, margins), self.share(indices, margins), 0)

    def combine(self, state: Any, votes: Label) -> Label:
        return majority(votes.sum(where=jnp.arange(self.num_boosters) < self.num_voters))

    @validate_state_argument
    def class_score(self, state: Any, x: Instance) -> Array:
        """Returns the score by which `one_vs_rest` compares classes. It is above ½ if +1 wins.

        It increases with Σ (B − i)·vᵢ, over the votes vᵢ up to the one that decides the majority.
        Later weak learners are passed only the hard examples, so on most instances their votes are
        noisier, and this ranks classes better than the fraction of the votes does.
        """
        indices, votes = jnp.arange(self.num_boosters, dtype=jnp.int32), self.votes(state, x)
        votes = jnp.where(self._is_undecided(indices, jnp.cumsum(votes) - votes), votes, 0)
        return self._to_class_score(votes.sum(), (votes * (self.num_voters - indices)).sum())

    def _to_class_score(self, vote_sum: Array, weighted_vote_sum: Array) -> Array:
        """Maps the weighted sum into (½, 1) if the majority is +1, and otherwise into (0, ½)."""
        offset = jnp.where(majority(vote_sum) > 0, jnp.float32(0.75), jnp.float32(0.25))
        scale = 2 * jnp.float32(self.num_voters + 1) ** 2
        return offset + weighted_vote_sum.astype(jnp.float32) / scale

    @property
    def max_window(self) -> int:
        is_customised = is_overridden(self, _METHODS_BYPASSED_BY_WINDOWS, "play_window")
        if self.importance_weights or is_customised or self.num_boosters > _MAX_WINDOW_BOOSTERS:
            return 0
        return self.team.max_window

    def play_window(
        self, state: BoostingState, xs: Instance, ys: Label, count: Array
    ) -> tuple[BoostingState, Label]:
        return self.score_window(state, xs, ys, count)[:2]

    def score_window(
        self, state: BoostingState, xs: Instance, ys: Label, count: Array
    ) -> tuple[BoostingState, Label, Array]:
        """Returns the results of `play_window`, and each round's `class_score`."""
        return xla.map_seeds_sequentially(_play_window)(self, state, xs, ys, count)


class _WindowTotals(NamedTuple):
    """The results of the weak learners processed so far, for a window of W rounds.

    Attributes:
        vote_sums: [W], the sum of their votes.
        weighted_vote_sums: [W], the sum of their votes with the weights of `class_score`.
        faults: [W], each round's first fault code.
        passed: [B, W], the examples that each was passed.
        carry: the carry of the team's `Window`.
    """

    vote_sums: Array
    weighted_vote_sums: Array
    faults: Array
    passed: Array
    carry: PyTree


@retraceable_jit
def _play_window(
    booster: MajorityBooster, state: BoostingState, xs: Instance, ys: Label, count: Array
) -> tuple[BoostingState, Label, Array]:
    # In the padding round at the end, the team samples its hypotheses for after the window.
    xs, ys = jax.tree.map(lambda leaf: jnp.concatenate([leaf, leaf[-1:]]), (xs, ys))
    rounds = jnp.arange(len(ys), dtype=jnp.int32)
    faults = get_first_fault(state.fault, get_input_fault(booster.domain, xs, ys, batch_axes=1))
    faults = jnp.where(rounds < count, faults, 0)
    is_played = rounds < jax.lax.argmax((faults != 0) | (rounds == count), 0, jnp.int32)
    xs, ys = booster.domain.cast(xs), ys.astype(jnp.int32)
    round_keys = jax.vmap(jax.random.fold_in, (None, 0))(state.key, state.round + rounds)
    window = booster.team.window(state.boosters, xs, ys, count)
    margins = jnp.arange(-booster.num_boosters, booster.num_boosters + 1, dtype=jnp.int32)

    def run_weak_learner(index: Array, totals: _WindowTotals) -> _WindowTotals:
        is_undecided = is_played & booster._is_undecided(index, totals.vote_sums)
        # There are far fewer possible margins than rounds, so the probabilities are tabulated.
        table = jnp.broadcast_to(booster.share(index, margins), margins.shape)
        table = xla.materialize_value(table)
        probabilities = gather_flat(table, totals.vote_sums * ys + booster.num_boosters)
        sample_passes = jax.vmap(sample_bernoulli, (0, None, 0))
        passed = is_undecided & sample_passes(round_keys, index, probabilities)
        active_mask = is_undecided & (totals.faults == 0)
        carry, votes, faults = window.play(totals.carry, index, passed, active_mask)

        vote_faults = fault_if(active_mask & ~arguments.is_label(votes), Fault.BAD_PREDICTION)
        votes = jnp.where(active_mask, votes, 0)
        return _WindowTotals(
            vote_sums=totals.vote_sums + votes,
            weighted_vote_sums=totals.weighted_vote_sums + votes * (booster.num_voters - index),
            faults=get_first_fault(totals.faults, faults, vote_faults),
            passed=update_slice(totals.passed, index, passed),
            carry=carry,
        )

    none_passed = jnp.zeros((booster.num_boosters, len(rounds)), bool)
    zeros = jnp.zeros_like(rounds)
    totals = _WindowTotals(zeros, zeros, faults, none_passed, window.start())
    totals = jax.lax.fori_loop(
        jnp.int32(0), jnp.int32(booster.num_voters), run_weak_learner, totals
    )
    boosters, team_faults = window.close(totals.carry, totals.passed)

    faults = get_first_fault(totals.faults, team_faults)
    first_faulted_round = jax.lax.argmax((faults != 0) | (rounds == rounds[-1]), 0, jnp.int32)
    final_state = BoostingState(
        key=state.key,
        round=state.round + count,
        boosters=boosters,
        passed=totals.passed[:, count - 1],
        fault=take(faults, first_faulted_round),
    )
    predictions = jnp.where(rounds < first_faulted_round, majority(totals.vote_sums), 0)
    scores = booster._to_class_score(totals.vote_sums, totals.weighted_vote_sums)
    return final_state, predictions[:-1], scores[:-1]
