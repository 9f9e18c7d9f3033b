"""Fixed Share (Herbster and Warmuth, 1998): multiplicative weights over online learners."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp

from prl_jax.core import arguments
from prl_jax.core.classes import validate_binary_learner
from prl_jax.core.domains import Domain, get_domain
from prl_jax.core.faults import Fault, fault_if, get_fault, get_first_fault
from prl_jax.core.learner import Learner, validate_state_argument
from prl_jax.core.trees import pytree, static, to_label, to_scalar
from prl_jax.core.types import Array, Instance, Key, Label, OnlineLearner, State

_INITIAL_STEP_SIZE = 6.0
"""η₁ of the default schedule η_t = η₁/√t."""

_INITIAL_SHARE = 0.5
"""α₁ of the default schedule α_t = 2·α₁/(t + 1)."""


@dataclasses.dataclass(frozen=True)
class Intersection(Domain):
    """The instances that belong to every one of `domains`."""

    domains: tuple[Domain, ...]

    def __str__(self) -> str:
        return ", and ".join(map(str, self.domains))

    def contains(self, x: Instance, batch_axes: int = 0) -> Any:
        return math.prod(domain.contains(x, batch_axes) for domain in self.domains) == 1

    def to_arrays(self, x: Any) -> Instance:
        for domain in self.domains:
            x = domain.to_arrays(x)
        return x


@pytree
class MixtureState:
    """The state of `Mixture`.

    Attributes:
        key: The key that, folded with `round`, samples the round's prediction.
        round: The number of updates so far.
        members: The states of the K members.
        weights: The members' weights, with shape [K] and a sum of 1.
        num_examples: The number of updates with a positive weight, which drives the schedules.
        fault: A `Fault` code.
    """

    key: Key
    round: Array
    members: tuple[State, ...]
    weights: Array
    num_examples: Array
    fault: Array


@pytree
class Mixture(Learner):
    """Updates every member, and weights each by its recent losses. See `mixture`.

    Attributes:
        members: The K online learners.
        step_size: η₁, the step size in round 1.
        share: α₁, the fraction of the weight that is redistributed uniformly in round 1.
        decays_step_size: Whether η_t = η₁/√t. If False, η is constant.
        decays_share: Whether α_t = 2·α₁/(t + 1). If False, α is constant.
        average: Whether to threshold the members' mean probability, or to sample a member.
    """

    members: tuple[OnlineLearner, ...]
    step_size: Array
    share: Array
    decays_step_size: bool = static()
    decays_share: bool = static()
    average: bool = static()

    @property
    def domain(self) -> Domain:
        domains = tuple(dict.fromkeys(map(get_domain, self.members)))
        return domains[0] if len(domains) == 1 else Intersection(domains)

    @validate_state_argument
    def probability(self, state: MixtureState, x: Instance) -> Array:
        """Returns the members' weighted mean advice. Without `average`, it is P[predict = +1]."""
        advice = self._compute_advice(state, self.domain.cast(self.domain.validate_instance(x)))
        return jnp.minimum((state.weights * advice).sum(), 1)

    def regret_bound(self, num_rounds: int, num_switches: int = 0) -> float:
        """Bounds the expected regret on any examples of weight 1.

        The loss is the number of mistakes, or with `average` the squared error of `probability`.

        Args:
            num_rounds: T.
            num_switches: How many times the comparator may switch from one member to another.

        Returns:
            −ln(π)/η_{T+1} + Σ η_t/8, or an upper bound on it, where π is the prior probability of
            the comparator's sequence of members.
        """
        num_rounds = arguments.validate_int("num_rounds", num_rounds, high=arguments.MAX_ROUNDS)
        num_switches = arguments.validate_int("num_switches", num_switches, low=0)
        num_members, final_share = len(self.members), float(self._get_share(float(num_rounds)))
        final_step_size = float(self._get_step_size(num_rounds + 1.0))
        # −ln π has one term each for the first member, the rounds without a switch, and switches.
        if self.decays_share:
            stay_cost = math.log(num_rounds + 1)
        else:
            stay_cost = -num_rounds * math.log1p(-final_share)
        switch_cost = num_switches * math.log(num_members / final_share)
        # Hoeffding's lemma adds η_t/8 in each round, and Σ 1/√t is at most 2√T.
        schedule_sum = 2 * math.sqrt(num_rounds) if self.decays_step_size else num_rounds
        hoeffding_term = float(self.step_size) * schedule_sum / 8
        return (math.log(num_members) + stay_cost + switch_cost) / final_step_size + hoeffding_term

    def _get_step_size(self, t: Any) -> Array:
        return self.step_size / t**0.5 if self.decays_step_size else self.step_size

    def _get_share(self, t: Any) -> Array:
        return self.share * 2 / (t + 1) if self.decays_share else self.share

    def _list_instances(self, state: MixtureState, x: Instance) -> list[Instance]:
        """Returns the instance that each member receives."""
        return [x] * len(self.members)

    def _compute_advice(self, state: MixtureState, x: Instance) -> Array:
        """Returns each member's advice, with shape [K]."""
        instances = self._list_instances(state, x)
        return jnp.stack(list(map(self._query_member, self.members, state.members, instances)))

    def _query_member(self, member: Any, member_state: State, x: Instance) -> Array:
        """Returns a member's advice in [0, 1], or NaN for an invalid label.

        The advice is the prediction as 0 or 1, or with `average` the member's `probability`.
        """
        if self.average and hasattr(member, "probability"):
            return jnp.asarray(member.probability(member_state, x), jnp.float32)
        vote = jnp.asarray(member.predict(member_state, x))
        return jnp.where(arguments.is_label(vote), (vote > 0).astype(jnp.float32), jnp.nan)

    def _init(self, key: Key) -> MixtureState:
        key, *member_keys = jax.random.split(key, len(self.members) + 1)
        pairs = zip(self.members, member_keys, strict=True)
        return MixtureState(
            key=key,
            round=jnp.int32(0),
            members=tuple(member.init(member_key) for member, member_key in pairs),
            weights=jnp.full(len(self.members), 1 / len(self.members), jnp.float32),
            num_examples=jnp.int32(0),
            fault=jnp.int32(0),
        )

    def _predict(self, state: MixtureState, x: Instance) -> Label:
        probability = self.probability(state, x)
        if self.average:
            is_positive = probability >= 0.5
        else:
            key = jax.random.fold_in(state.key, state.round)
            is_positive = jax.random.uniform(key, dtype=jnp.float32) < probability
        return jnp.where(jnp.isnan(probability), 0, to_label(is_positive))

    def _update(self, state: MixtureState, x: Instance, y: Label, weight: Array) -> MixtureState:
        advice, t = self._compute_advice(state, x), (state.num_examples + 1).astype(jnp.float32)
        losses = weight * (advice - (y > 0).astype(jnp.float32)) ** 2
        # The weights are exp(−η_t·L) for cumulative losses L, so η_{t+1} rescales L as well.
        past_scores = jnp.log(state.weights) / self._get_step_size(t)
        weights = jax.nn.softmax(self._get_step_size(t + 1) * (past_scores - losses))
        share = weight * self._get_share(t)
        weights = (1 - share) * weights + share / len(weights)

        calls = zip(self.members, state.members, self._list_instances(state, x), strict=True)
        members = tuple(member.update(old, instance, y, weight) for member, old, instance in calls)
        advice_fault = fault_if(~((advice >= 0) & (advice <= 1)).all(), Fault.BAD_PREDICTION)
        return MixtureState(
            key=state.key,
            round=state.round + 1,
            members=members,
            weights=jnp.where(weight > 0, weights, state.weights),
            num_examples=state.num_examples + (weight > 0).astype(jnp.int32),
            fault=get_first_fault(*map(get_fault, members), advice_fault),
        )


def mixture(
    learners: Iterable[OnlineLearner],
    *,
    step_size: float | None = None,
    share: float | None = None,
    average: bool = False,
) -> Mixture:
    """Builds Fixed Share, which has low regret against the best of K learners of any types.

    The prediction is that of a member sampled by weight. An update multiplies each weight by
    exp(−η·loss), normalises, and sets w ← (1 − α)·w + α/K, so that a member's weight can recover.
    With the defaults, `regret_bound` is O(√T·ln KT), against adaptive adversaries too.

    Args:
        learners: The members. Each is updated with every example.
        step_size: A constant η. The default is 6/√t in round t.
        share: A constant α, in (0, 1). The default is 1/(t + 1) in round t.
        average: Whether the loss is the squared error of each member's `probability` (or of its
            prediction, if it has none), and the prediction thresholds their weighted mean at ½.
            This is deterministic and makes fewer mistakes on most data, but `regret_bound` then
            applies to the squared error.

    >>> learner = prl.mixture([prl.linear(dim=2), prl.perceptron(dim=2)])
    >>> state = learner.update(learner.init(jax.random.key(0)), [1.0, 0.0], -1)
    >>> int(learner.predict(state, [1.0, 0.0])), round(learner.regret_bound(10_000))
    (-1, 315)
    """
    members = list(learners) if isinstance(learners, Iterable) else []
    if not members:
        raise ValueError(
            f"learners must be a list of at least one online learner, got {learners!r}"
        )
    if step_size is not None:
        step_size = arguments.validate_step_size(step_size)
    if share is not None:
        share = arguments.validate_float("share", share, 1e-30, 1, closed="[")
    return Mixture(
        members=tuple(map(validate_binary_learner, members)),
        step_size=to_scalar(_INITIAL_STEP_SIZE if step_size is None else step_size),
        share=to_scalar(_INITIAL_SHARE if share is None else share),
        decays_step_size=step_size is None,
        decays_share=share is None,
        average=bool(average),
    )
