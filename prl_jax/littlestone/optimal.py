"""The Standard Optimal Algorithm (Littlestone, 1988)."""

import math

import jax.numpy as jnp

from prl_jax.core import arguments
from prl_jax.core.domains import Domain, get_domain
from prl_jax.core.faults import Fault, FaultError, fault_if
from prl_jax.core.learner import Learner, validate_state_argument
from prl_jax.core.randomness import sample_bernoulli
from prl_jax.core.trees import pytree, select
from prl_jax.core.types import Array, Instance, Key, Label, Oracle, PyTree
from prl_jax.littlestone.classes import make_concept_class
from prl_jax.littlestone.version_spaces import VersionSpaces


@pytree
class StandardOptimalState:
    """The state of `StandardOptimal`.

    Attributes:
        key: the key that decides whether an example of weight below 1 is learned.
        round: the number of updates so far.
        space: the version space, which is the set of concepts consistent with the examples.
        fault: a `Fault` code.
    """

    key: Key
    round: Array
    space: PyTree
    fault: Array


@pytree
class StandardOptimal(Learner):
    """Predicts argmax_y L(V_y), where V_y is the version space restricted to the label y.

    Each mistake therefore reduces the Littlestone dimension L of the version space by at least 1.

    Attributes:
        spaces: the concept class's representation of version spaces.
    """

    spaces: VersionSpaces

    @property
    def domain(self) -> Domain:
        return get_domain(self.spaces.oracle)

    @validate_state_argument
    def predict(self, state: StandardOptimalState, x: Instance) -> Label:
        """Returns the label of `x`, −1 or +1. Under a JAX transformation, 0 indicates a fault."""
        try:
            return super().predict(state, x)
        except FaultError as error:
            if error.fault != Fault.BAD_PREDICTION:
                raise
            # `_predict` returns 0 only when its search exceeds `max_work`.
            raise FaultError(Fault.SEARCH_TOO_LONG) from None

    def _init(self, key: Key) -> StandardOptimalState:
        zero = jnp.int32(0)
        return StandardOptimalState(key=key, round=zero, space=self.spaces.init(), fault=zero)

    def _predict(self, state: StandardOptimalState, x: Instance) -> Label:
        return self.spaces.choose_label(state.space, x)

    def _update(
        self, state: StandardOptimalState, x: Instance, y: Label, weight: Array
    ) -> StandardOptimalState:
        is_learned = sample_bernoulli(state.key, state.round, weight)
        restricted = self.spaces.restrict(state.space, x, y)
        return StandardOptimalState(
            key=state.key,
            round=state.round + 1,
            space=select(is_learned, restricted, state.space),
            # `predict` returns no state, so its fault is recomputed here in order to record it.
            fault=fault_if(self._predict(state, x) == 0, Fault.SEARCH_TOO_LONG),
        )


def standard_optimal(oracle: Oracle, *, max_work: int = 10**9) -> StandardOptimal:
    """Returns the Standard Optimal Algorithm, whose mistake bound is `littlestone_dimension`.

    It predicts the label whose version space has the larger Littlestone dimension, and −1 in a tie.
    An example that would empty the version space is ignored, so the learner accepts noisy labels,
    but has no bound on them. It never calls the oracle's `fit`.

    Args:
        oracle: defines the concept class, as for `littlestone_dimension`.
        max_work: the search budget of one prediction, in the units of `littlestone_dimension`. The
            default takes a few seconds. A prediction that exceeds it causes a fault.

    >>> learner = prl.standard_optimal(prl.oracles.thresholds(16))
    >>> state = learner.update(learner.init(jax.random.key(0)), 8, 1)
    >>> int(learner.predict(state, 2)), int(learner.predict(state, 6))
    (-1, 1)
    """
    max_work = arguments.validate_int("max_work", max_work, high=math.inf)
    return StandardOptimal(make_concept_class(oracle).make_version_spaces(max_work))
