"""The table mixture of release 0.2, which its pickled classifiers and checkpoints continue with."""

import dataclasses
from typing import Any

from prl_jax.core.domains import Domain
from prl_jax.core.learner import Learner, validate_state_argument
from prl_jax.core.trees import pytree
from prl_jax.core.types import Array, Key, Label, State
from prl_jax.interop.registry import MIXTURE_SETTINGS, make_adagrad_learner
from prl_jax.online.mixture import Mixture, mixture
from prl_jax.oracles.tabular.oracle import Tabular


@dataclasses.dataclass(frozen=True)
class FeatureSlice:
    """Selects `features[start:stop]`."""

    start: int
    stop: int

    def __call__(self, features: Array) -> Array:
        return features[self.start : self.stop]


def make_legacy_mixture(oracle: Tabular, *, precomputed: bool = False) -> Any:
    """Builds the mixture of six linear learners. The arguments are as for `make_table_learner`."""
    num_embedded = oracle.embedding.num_features
    member_settings = [  # (start, stop, learning rate, initial accumulator)
        (0, 2 * oracle.embedding.encoder.num_features, 0.15, 0.02),
        (0, num_embedded, 1.5, 0.3),
        (num_embedded, oracle.num_features, 0.3, 0.02),
        (0, oracle.num_features, 0.15, 0.02),
        (0, oracle.num_features, 0.5, 0.02),
        (0, oracle.num_features, 5.0, 0.3),
    ]
    members = [
        make_adagrad_learner(stop - start, FeatureSlice(start, stop), learning_rate, accumulator)
        for start, stop, learning_rate, accumulator in member_settings
    ]
    learner = mixture(members, **MIXTURE_SETTINGS)
    return learner if precomputed else OnFeatures(oracle, learner)


@pytree
class OnFeatures(Learner):
    """Applies `oracle.features` to each row once, for all members of the mixture `learner`."""

    oracle: Tabular
    learner: Mixture

    @property
    def domain(self) -> Domain:
        return self.oracle.domain

    @validate_state_argument
    def probability(self, state: State, x: Array) -> Array:
        """Returns the probability that the label of the row `x` is +1."""
        x = self.domain.cast(self.domain.validate_instance(x))
        return self.learner.probability(state, self.oracle.features(x))

    def _init(self, key: Key) -> State:
        return self.learner.init(key)

    def _predict(self, state: State, x: Array) -> Label:
        return self.learner.predict(state, self.oracle.features(x))

    def _update(self, state: State, x: Array, y: Label, weight: Array) -> State:
        return self.learner.update(state, self.oracle.features(x), y, weight)
