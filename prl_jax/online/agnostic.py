"""Online agnostic boosting: Algorithm 1 of Brukhim, Chen, Hazan and Moran (2020)."""

import jax
import jax.numpy as jnp

from prl_jax.core import arguments
from prl_jax.core.learner import validate_state_argument
from prl_jax.core.trees import pytree, to_label, to_scalar
from prl_jax.core.types import Array, ArrayLike, Instance, Key, Label, OnlineLearner
from prl_jax.online.booster import Booster, BoostingState, build_booster


@pytree
class AgnosticBoost(Booster):
    """Passes every example to every weak learner, with a randomly flipped label.

    Attributes:
        edge: γ, the weak learner's correlation with the labels relative to the best concept's.
    """

    edge: ArrayLike

    def shares(self, state: BoostingState, votes: Label, y: Label) -> Array:
        """Returns 1 for each weak learner."""
        return jnp.ones(self.num_boosters, jnp.float32)

    def labels(self, key: Key, state: BoostingState, votes: Label, y: Label) -> Label:
        """Samples B labels. Label i is `y` with probability (1 + p_i)/2, and otherwise −`y`.

        Projected gradient descent along the weak learners gives p: for the votes h, p_1 = 0 and
        p_{i+1} = clip(p_i − (γ/√i)·(y·h_i/γ − 1), −1, 1).
        """

        def step(correlation: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            step_size, gradient = inputs
            return jnp.clip(correlation - step_size * gradient, -1, 1), correlation

        gradients = (votes * y).astype(jnp.float32) / self.edge - 1
        step_sizes = jnp.arange(1, self.num_boosters + 1, dtype=jnp.float32) ** -0.5 * self.edge
        _, correlations = jax.lax.scan(step, jnp.float32(0), (step_sizes, gradients))
        return y * to_label(jax.random.bernoulli(key, (1 + correlations) / 2))

    def combine(self, state: BoostingState, votes: Label) -> Label:
        """Samples a label whose expectation is clip(mean(votes)/γ, −1, 1)."""
        # No round has the number 2³² − 1, so this key differs from those that `update` derives.
        key = jax.random.fold_in(jax.random.fold_in(state.key, 2**32 - 1), state.round)
        return to_label(jax.random.bernoulli(key, self._compute_positive_probability(votes)))

    @validate_state_argument
    def probability(self, state: BoostingState, x: Instance) -> Array:
        """Returns the probability of predicting +1 for `x`, given the weak learners' votes."""
        return self._compute_positive_probability(self.votes(state, x))

    def _compute_positive_probability(self, votes: Label) -> Array:
        scaled_mean = votes.mean(dtype=jnp.float32) / self.edge
        return (1 + jnp.clip(scaled_mean, -1, 1)) / 2


def agnostic_boost(learner: OnlineLearner, num_boosters: int, edge: float) -> AgnosticBoost:
    """Builds online agnostic boosting (Brukhim, Chen, Hazan and Moran, 2020), for any labels.

    Suppose that on every sequence the weak learner's Σ y·prediction is at least γ times the best
    concept's, minus R. Then on any fixed stream of T rounds, the booster's expected regret is at
    most R/(2γ) + 3T/(γ·√B).

    Args:
        learner: The weak learner.
        num_boosters: B, the number of copies of the weak learner.
        edge: γ, in (0, 1]. Unlike the edge of `online_bbm`, it is a ratio of two correlations.

    >>> weak = prl.fresh_experts(prl.oracles.thresholds(16), num_experts=8, step_size=0.5)
    >>> learner = prl.agnostic_boost(weak, num_boosters=20, edge=0.5)
    >>> learner.votes(learner.init(jax.random.key(0)), 7).shape
    (20,)
    """
    edge = arguments.validate_float("edge", edge, 0, 1, closed="]")
    return build_booster(AgnosticBoost, learner, num_boosters, edge=to_scalar(edge))
