"""Stacking (Wolpert, 1992) inside a mixture: one member learns from the others' advice."""

import dataclasses

import jax.numpy as jnp

from prl_jax.core.domains import Domain
from prl_jax.core.trees import pytree
from prl_jax.core.types import Instance, OnlineLearner
from prl_jax.online.mixture import Mixture, MixtureState

_SMOOTHING = 0.01
"""It is added to both terms of the odds, so that advice of 0 or 1 has finite log-odds."""


@pytree
class StackedMixture(Mixture):
    """A `Mixture` whose last member's instance is the log-odds of the other members' advice.

    Unlike a weighted mean, that member can be more confident than all of the others, and can
    discount those that are correlated. `regret_bound` holds for any advice, so it still applies.
    """

    @property
    def domain(self) -> Domain:
        return dataclasses.replace(Mixture(**vars(self)), members=self.members[:-1]).domain

    def _list_instances(self, state: MixtureState, x: Instance) -> list[Instance]:
        pairs = zip(self.members[:-1], state.members[:-1], strict=True)
        advice = jnp.stack([self._query_member(*pair, x) for pair in pairs])
        log_odds = jnp.log((advice + _SMOOTHING) / (1 - advice + _SMOOTHING))
        return [*[x] * len(advice), log_odds]


def add_stacking(mixture: Mixture, combiner: OnlineLearner) -> StackedMixture:
    """Adds `combiner`, a learner of vectors with one entry for each member, to `mixture`."""
    return dataclasses.replace(
        StackedMixture(**vars(mixture)), members=(*mixture.members, combiner)
    )
