"""The base class of online boosting: B weak learners that vote, and learn weighted examples."""

import abc
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core import arguments
from prl_jax.core.classes import validate_binary_learner
from prl_jax.core.domains import Domain, get_domain
from prl_jax.core.faults import Fault, fault_if, get_fault, get_first_fault
from prl_jax.core.learner import Learner, get_state_shape, validate_state_argument
from prl_jax.core.randomness import fold_in, sample_bernoulli
from prl_jax.core.trees import count_bytes, pytree, static
from prl_jax.core.types import Array, Instance, Key, Label, OnlineLearner, State
from prl_jax.online.teams import Team, make_team


@pytree
class BoostingState:
    """The state of a `Booster`.

    Attributes:
        key: the source of every round's random draws.
        round: the number of completed rounds.
        boosters: the state of the B weak learners.
        passed: [B], each weak learner's weight for the last example, or whether it was passed it.
        fault: a `Fault` code.
    """

    key: Key
    round: Array
    boosters: State
    passed: Array
    fault: Array


@pytree
class Booster(Learner):
    """A base class for online boosting algorithms, which runs B copies of any weak learner.

    A subclass is a `pytree` class that implements `shares` and `combine`. It may also override
    `labels` to relabel examples, and `reweigh` to update fields that it adds to the state.

    Attributes:
        learner: the weak learner.
        num_boosters: B.
        importance_weights: whether a share is given to `update` as its `weight`. Otherwise it is
            the probability that the example is passed, with weight 1.
    """

    learner: OnlineLearner
    num_boosters: int = static()
    importance_weights: bool = static(default=False, kw_only=True)

    @abc.abstractmethod
    def shares(self, state: Any, votes: Label, y: Label) -> Array:
        """Returns the [B] importance weights of the example, each in [0, 1].

        Weight i may depend on the label `y` and on `votes[:i]`, but not on later votes.
        """

    @abc.abstractmethod
    def combine(self, state: Any, votes: Label) -> Label:
        """Returns the ensemble's prediction, −1 or +1, from the [B] votes."""

    def labels(self, key: Key, state: Any, votes: Label, y: Label) -> Label:
        """Returns the [B] labels that the weak learners receive. The default is `y` for all."""
        return jnp.full(self.num_boosters, y)

    def reweigh(self, key: Key, state: Any, votes: Label, y: Label, weight: Array) -> Any:
        """Updates the fields that a subclass adds to `BoostingState`, such as voting weights."""
        return state

    @validate_state_argument
    def votes(self, state: Any, x: Instance) -> Label:
        """Returns each weak learner's prediction on `x`, with shape [B]."""
        x = self.domain.cast(self.domain.validate_instance(x))
        return self.team.votes(state.boosters, x).astype(jnp.int32)

    @validate_state_argument
    def probability(self, state: Any, x: Instance) -> Array:
        """Returns a score in [0, 1] for the label +1. The default is its fraction of the votes."""
        return (self.votes(state, x) > 0).mean(dtype=jnp.float32)

    @property
    def team(self) -> Team:
        """The ensemble of the B weak learners."""
        return make_team(self.learner, self.num_boosters, whole_weights=not self.importance_weights)

    @property
    def domain(self) -> Domain:
        return get_domain(self.learner)

    @property
    def seeds_per_block(self) -> int:
        return self.team.seeds_per_block

    @property
    def advice_when_slow(self) -> str | None:
        return self.learner.advice_when_slow if isinstance(self.learner, Learner) else None

    def _init(self, key: Key) -> BoostingState:
        key, team_key = jax.random.split(key)
        return BoostingState(
            key=key,
            round=jnp.int32(0),
            boosters=self.team.init(team_key),
            passed=jnp.zeros(self.num_boosters, jnp.float32 if self.importance_weights else bool),
            fault=jnp.int32(0),
        )

    def _predict(self, state: Any, x: Instance) -> Label:
        return self.combine(state, self.votes(state, x))

    def _update(self, state: Any, x: Instance, y: Label, weight: Array) -> Any:
        votes = self.votes(state, x)
        round_key = fold_in(state.key, state.round)
        passed = weight * self.shares(state, votes, y)
        if not self.importance_weights:
            indices = jnp.arange(self.num_boosters)
            passed = jax.vmap(sample_bernoulli, (None, 0, 0))(round_key, indices, passed)

        labels = self.labels(jax.random.fold_in(round_key, self.num_boosters), state, votes, y)
        boosters = self.team.update(state.boosters, x, labels, passed.astype(jnp.float32))
        # Rounds stay below 2³¹, so this key differs from every `round_key`.
        reweigh_key = jax.random.fold_in(
            state.key, state.round.astype(jnp.uint32) + np.uint32(2**31)
        )
        state = self.reweigh(reweigh_key, state, votes, y, weight)

        vote_fault = fault_if(~arguments.is_label(votes).all(), Fault.BAD_PREDICTION)
        fault = get_first_fault(jnp.max(get_fault(boosters)), vote_fault)
        return dataclasses.replace(
            state, round=state.round + 1, boosters=boosters, passed=passed, fault=fault
        )


def build_booster(booster_class: type, learner: Any, num_boosters: int, **settings: Any) -> Any:
    """Validates the common arguments and the memory use, and builds a `booster_class`."""
    learner = validate_binary_learner(learner)
    num_boosters = arguments.validate_int("num_boosters", num_boosters, high=arguments.MAX_BOOSTERS)
    booster = booster_class(learner, num_boosters, **settings)
    advice = "lower num_boosters, or the weak learner's size or capacity"
    arguments.check_memory_limit(
        f"{num_boosters:,} boosters", count_bytes(get_state_shape(booster)), advice
    )
    return booster
