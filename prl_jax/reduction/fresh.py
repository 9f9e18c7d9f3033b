"""Algorithms 1 and 2 in one learner, without the T copies.

Algorithm 2 answers round t with copy t of Algorithm 1. That copy is needed in round t only, so its
N experts are drawn then, and a `Scoring` computes their losses on the examples so far.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp

from prl_jax.core import arguments
from prl_jax.core.domains import Domain
from prl_jax.core.faults import Fault, fault_if, get_first_fault
from prl_jax.core.learner import get_padded_size, get_state_shape
from prl_jax.core.prior import Prior, prior
from prl_jax.core.randomness import HashSeed, derive_seed, to_hash_seed
from prl_jax.core.trees import count_bytes, is_traced, pytree, static, take, to_scalar, tuning
from prl_jax.core.types import Array, ArrayLike, Hypothesis, Instance, Key, Label, Oracle, PyTree
from prl_jax.online.replayed import DEFAULT_CAPACITY
from prl_jax.online.restart import count_example
from prl_jax.online.teams import SharedStorage, Team, Window
from prl_jax.reduction.race import Race
from prl_jax.reduction.sampling import ExpertCount, Sampler, Softmax, generate_expert_per_lane
from prl_jax.reduction.scoring.leaders import ByLeaders, leaders_always_win
from prl_jax.reduction.scoring.protocol import Scoring, ScoringWindow
from prl_jax.reduction.scoring.replay import ByReplay
from prl_jax.reduction.scoring.span import BySpan, is_gaussian_halfspace
from prl_jax.reduction.scoring.table import ByTable

MAX_TABLE_ENTRIES = 2**26
DEFAULT_MAX_DRAWS = 2**26

MAX_AT_ONCE = 512
"""The largest N for which a table scores all experts. Replay does so up to an eighth of it."""

_MIN_SPAN_DIMENSION = 33
"""In fewer dimensions, a weak learner's examples soon span the whole space."""

_RACE_CAPACITY = 2**31
"""The padded N of a race, whose array shapes do not depend on N."""

_PADDABLE_SCORINGS = (ByReplay, ByTable, ByLeaders)


@pytree
class FreshExpertsState:
    """The state of B weak learners with fresh experts.

    Attributes:
        key: the source of every round's experts.
        round: the number of completed rounds.
        rules: each weak learner's hypothesis for this round, stacked.
        record: the passed examples or their losses, as the `Scoring` stores them.
        num_passed: with a `memory`, each weak learner's number of examples since its last restart.
        fault: a `Fault` code.
    """

    key: Key
    round: Array
    rules: Hypothesis
    record: PyTree
    num_passed: Array | None
    fault: Array


@pytree
class FreshExperts(SharedStorage):
    """In each round, draws N experts from P₀, and samples one by multiplicative weights."""

    prior: Prior
    step_size: ArrayLike
    num_experts: int = static()
    memory: int | None = static()
    scoring: Scoring = static()
    capacity: int = tuning()
    max_draws: int = tuning()

    @property
    def domain(self) -> Domain:
        return self.prior.domain

    @property
    def advice_when_slow(self) -> str | None:
        if self.prior.sample_size:
            return (
                "every round calls fit for its fresh experts; for a stream that is fixed in "
                "advance, plan(..., adaptive=False) calls it only at the start"
            )
        if isinstance(self.scoring, ByReplay) and not self.memory:
            return (
                f"in each round, every weak learner draws up to {self.num_experts:,} experts and "
                "scores them on all of its examples; lower num_experts or num_boosters, bound the "
                "examples with plan(..., memory=m), or use plan(..., adaptive=False) for a stream "
                "that is fixed in advance"
            )
        return None

    def team(self, size: int, whole_weights: bool) -> Team:
        scoring = self.scoring if whole_weights else self.scoring.for_fractions()
        return FreshTeam(self, scoring, size, jnp.int16 if whole_weights else jnp.float32)

    def padded(self) -> "FreshExperts":
        # A user's subclass or scoring may depend on `num_experts` in any way.
        if type(self) is not FreshExperts or type(self.scoring) not in _PADDABLE_SCORINGS:
            return self
        uses_race = self.should_use_race(self.scoring)
        capacity = _RACE_CAPACITY if uses_race else get_padded_size(self.num_experts)
        enlarged = dataclasses.replace(self, num_experts=capacity)
        return PaddedExperts(**vars(enlarged), in_use=self.expert_count)

    @property
    def expert_count(self) -> ExpertCount:
        """N, in the form that a `Sampler` takes."""
        return ExpertCount.from_int(self.num_experts)

    def should_use_race(self, scoring: Scoring) -> bool:
        """Returns whether the experts are too many or too expensive to score all of them."""
        limit = MAX_AT_ONCE // 8 if isinstance(scoring, ByReplay) else MAX_AT_ONCE
        return not self.prior.is_cheap or self.num_experts > limit


@pytree
class PaddedExperts(FreshExperts):
    """`FreshExperts` whose N is the leaf `in_use`, so that one program serves N ≤ `num_experts`."""

    in_use: ExpertCount

    @property
    def expert_count(self) -> ExpertCount:
        return self.in_use


@dataclasses.dataclass(frozen=True)
class FreshTeam(Team):
    """`size` copies of a `FreshExperts` learner, which share one record of the examples."""

    learner: FreshExperts
    scoring: Scoring
    size: int
    weight_dtype: Any

    @property
    def sampler(self) -> Sampler:
        """The sampler of each copy's hypothesis."""
        learner = self.learner
        settings = learner.prior, learner.step_size, learner.expert_count, learner.num_experts
        if learner.should_use_race(self.scoring):
            return Race(*settings, learner.max_draws)
        return Softmax(*settings)

    def init(self, key: Key) -> FreshExpertsState:
        learner, zeros = self.learner, jnp.zeros(self.size, jnp.int32)
        # While every loss is 0, the sampled expert is distributed as one draw from P₀.
        seeds = derive_lane_seeds(key, jnp.int32(0), jnp.arange(self.size))
        return FreshExpertsState(
            key=key,
            round=jnp.int32(0),
            rules=generate_expert_per_lane(learner.prior, seeds, zeros),
            record=self.scoring.empty(
                learner.prior, self.size, self.weight_dtype, learner.capacity, learner.memory
            ),
            num_passed=zeros if learner.memory else None,
            fault=jnp.int32(0),
        )

    def votes(self, state: FreshExpertsState, x: Instance) -> Label:
        return jax.vmap(self.learner.prior.evaluate, (0, None))(state.rules, x)

    def update(
        self, state: FreshExpertsState, x: Instance, labels: Label, weights: Array
    ) -> FreshExpertsState:
        learner, num_passed = self.learner, state.num_passed
        signed_weights = (labels.astype(jnp.float32) * weights).astype(self.weight_dtype)
        record = self.scoring.add(learner.prior, state.record, x, signed_weights)
        if learner.memory and num_passed is not None:
            num_passed, restart_mask = count_example(
                num_passed, signed_weights != 0, learner.memory
            )
            record = self.scoring.clear(learner.prior, record, restart_mask)
        is_full = self.scoring.is_full(record)
        fault = get_first_fault(state.fault, fault_if(is_full, Fault.BUFFER_FULL))

        seeds = derive_lane_seeds(state.key, state.round + 1, jnp.arange(self.size))
        active_mask = jnp.full(self.size, fault == 0)
        hypotheses, hit_draw_limit = self.scoring.draw(self.sampler, record, seeds, active_mask)
        return FreshExpertsState(
            key=state.key,
            round=state.round + 1,
            rules=hypotheses,
            record=record,
            num_passed=num_passed,
            fault=get_first_fault(fault, fault_if(hit_draw_limit, Fault.RACE_TOO_LONG)),
        )

    @property
    def max_window(self) -> int:
        return 0 if self.learner.memory else self.scoring.max_window(self.sampler)

    def window(self, state: FreshExpertsState, xs: Instance, ys: Label, count: Array) -> Window:
        scoring_window = self.scoring.window(self.sampler, state.record, xs, ys, count)
        return _FreshWindow(state, scoring_window, count)


def derive_lane_seeds(key: Key, round: Array, learner_index: Array) -> HashSeed:
    """Returns the seed of one weak learner's experts in one round. The arguments broadcast."""
    return derive_seed(to_hash_seed(key), round, learner_index)


@dataclasses.dataclass(frozen=True)
class _FreshWindow(Window):
    """Supplies a `ScoringWindow` with each weak learner's seeds and current hypothesis."""

    state: FreshExpertsState
    scoring_window: ScoringWindow
    count: Array

    def start(self) -> PyTree:
        return self.scoring_window.start()

    def play(
        self, carry: PyTree, index: Array, passed: Array, wanted: Array
    ) -> tuple[PyTree, Label, Array]:
        rounds = jnp.arange(len(passed), dtype=jnp.int32)
        seeds = derive_lane_seeds(self.state.key, self.state.round + rounds, index)
        active_mask = wanted | (rounds == self.count)  # The final state needs the next hypothesis.
        carry, votes, hit_draw_limit = self.scoring_window.play(
            carry, index, passed, seeds, active_mask, take(self.state.rules, index)
        )
        return carry, votes, jnp.full(len(rounds), fault_if(hit_draw_limit, Fault.RACE_TOO_LONG))

    def close(self, carry: PyTree, passed: Array) -> tuple[FreshExpertsState, Array]:
        record, hypotheses, is_full = self.scoring_window.close(carry, passed)
        round = self.state.round + self.count
        state = dataclasses.replace(self.state, round=round, rules=hypotheses, record=record)
        return state, fault_if(is_full, Fault.BUFFER_FULL)


def select_scoring(source: Prior, num_experts: int, step_size: Any, num_boosters: int) -> Scoring:
    """Returns the fastest scoring that has the distribution of multiplicative weights."""
    if is_gaussian_halfspace(source) and source.num_words >= _MIN_SPAN_DIMENSION:
        return BySpan()
    support_size = source.support_size
    if support_size is None or support_size * num_boosters > MAX_TABLE_ENTRIES:
        return ByReplay()
    if not is_traced(step_size) and leaders_always_win(support_size, num_experts, step_size):
        return ByLeaders()
    return ByTable()


def fresh_experts(
    oracle: Oracle,
    num_experts: int,
    step_size: float,
    *,
    dummy: Any = "balanced",
    dummy_size: int | None = None,
    memory: int | None = None,
    capacity: int | None = None,
    max_draws: int | None = None,
    scoring: Scoring | None = None,
) -> FreshExperts:
    """Returns Algorithms 1 and 2 together: a weak learner against adaptive adversaries.

    In each round it draws N new experts h₁, …, h_N from P₀, and predicts with h_k with probability
    proportional to exp(−η·L(h_k)), where L is the weighted loss on the examples so far. That is
    the distribution of `fresh_copies(sampled_experts(...))`, and it needs no horizon.

    Args:
        oracle: the private learner.
        num_experts: N.
        step_size: η.
        dummy: the dummy sample, as for `prior`.
        dummy_size: its size, as for `prior`.
        memory: m. The learner discards its examples after every m of them.
        capacity: the initial size of the buffer of examples. Eager calls enlarge it as needed,
            and `memory` replaces it.
        max_draws: the number of experts after which one race is reported as an error.
        scoring: one of `prl.scoring`. By default, the fastest that gives this distribution.

    >>> weak = prl.fresh_experts(prl.oracles.points(), num_experts=64, step_size=20.0)
    >>> int(weak.predict(weak.update(weak.init(jax.random.key(0)), 7, 1), 7))
    1
    """
    source = prior(oracle, dummy, dummy_size=dummy_size)
    num_experts = arguments.validate_int("num_experts", num_experts, high=math.inf)
    step_size = arguments.validate_step_size(step_size)
    if scoring is None:  # B is not known here, so a typical value decides whether a table fits.
        scoring = select_scoring(source, num_experts, step_size, num_boosters=64)
    elif not isinstance(scoring, Scoring):
        raise TypeError(f"scoring must be a Scoring, such as prl.scoring.ByReplay(), got {scoring}")
    elif isinstance(scoring, ByLeaders) and scoring != select_scoring(
        source, num_experts, step_size, num_boosters=1
    ):
        raise ValueError("ByLeaders needs a support_size K, an N far above K, and e^η far above K")
    capacity = arguments.validate_optional_int("capacity", capacity, arguments.MAX_CAPACITY)
    max_draws = arguments.validate_optional_int("max_draws", max_draws, 2**30)
    learner = FreshExperts(
        source,
        to_scalar(step_size),
        num_experts,
        memory=arguments.validate_optional_int("memory", memory, arguments.MAX_CAPACITY),
        scoring=scoring,
        capacity=capacity or DEFAULT_CAPACITY,
        max_draws=max_draws or DEFAULT_MAX_DRAWS,
    )
    state_bytes = count_bytes(get_state_shape(learner))
    arguments.check_memory_limit("the learner's state", state_bytes, "lower memory or capacity")
    return learner
