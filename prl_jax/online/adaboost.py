"""AdaBoost.OL, the adaptive online boosting of Beygelzimer, Kale and Luo (2015).

Weak learner i has the vote h_i, the voting weight α_i and the partial sum s_i = Σ_{j ≤ i} α_j·h_j.
Online gradient descent on the logistic loss ln(1 + exp(−y·s_i)) learns α_i, and multiplicative
weights over the B classifiers sign(s_i) selects the one that predicts.
"""

import dataclasses

import jax
import jax.numpy as jnp

from prl_jax.core.learner import validate_state_argument
from prl_jax.core.randomness import to_hash_seed, uniform_from_bits
from prl_jax.core.trees import pytree, static, to_label
from prl_jax.core.types import Array, Instance, Key, Label, OnlineLearner
from prl_jax.online.booster import Booster, BoostingState, build_booster
from prl_jax.online.experts import mw_step


@pytree
class AdaBoostState(BoostingState):
    """A `BoostingState` with the parameters of AdaBoost.OL.

    Attributes:
        voting_weights: α, in [−2, 2], with shape [B].
        log_weights: The log weight of each classifier sign(s_i), with shape [B].
        seen: t, the total importance weight of the examples so far. The step size is 4/√t.
        chosen: The index i of the classifier that predicts in this round.
    """

    voting_weights: Array
    log_weights: Array
    seen: Array
    chosen: Array


@pytree
class AdaBoostOL(Booster):
    """Predicts sign(s_i) for a random index i. See `adaboost_ol`."""

    importance_weights: bool = static(default=True, kw_only=True)

    def shares(self, state: AdaBoostState, votes: Label, y: Label) -> Array:
        """Returns σ(−y·s_{i−1}) for each weak learner i, where s_0 = 0, with shape [B]."""
        slopes = _compute_loss_slopes(_compute_partial_sums(state, votes), y)
        return jnp.concatenate([jnp.full(1, 0.5, jnp.float32), slopes[:-1]])

    def combine(self, state: AdaBoostState, votes: Label) -> Label:
        """Returns sign(s_i) for this round's index i."""
        return to_label(_compute_partial_sums(state, votes)[state.chosen] >= 0)

    @validate_state_argument
    def probability(self, state: AdaBoostState, x: Instance) -> Array:
        """Returns σ(s_i), the logistic model's probability that the label of `x` is +1."""
        return jax.nn.sigmoid(_compute_partial_sums(state, self.votes(state, x))[state.chosen])

    def reweigh(
        self, key: Key, state: AdaBoostState, votes: Label, y: Label, weight: Array
    ) -> AdaBoostState:
        """Updates α and the classifiers' weights, and samples the next round's index."""
        partial_sums, total_weight = _compute_partial_sums(state, votes), state.seen + weight
        step_size = 4 / jnp.sqrt(jnp.maximum(total_weight, 1))
        descent = weight * _compute_loss_slopes(partial_sums, y) * (votes * y).astype(jnp.float32)
        log_weights = mw_step(state.log_weights, to_label(partial_sums >= 0) != y, weight)
        # Inverse transform sampling. `key` has no other use, so its bits serve as the uniform draw.
        cumulative_weights = jnp.cumsum(jnp.exp(log_weights))
        threshold = uniform_from_bits(to_hash_seed(key)[0]) * cumulative_weights[-1]
        return dataclasses.replace(
            state,
            voting_weights=jnp.clip(state.voting_weights + step_size * descent, -2, 2),
            log_weights=log_weights,
            seen=total_weight,
            chosen=(cumulative_weights < threshold).sum(dtype=jnp.int32),
        )

    def _init(self, key: Key) -> AdaBoostState:
        zeros = jnp.zeros(self.num_boosters, jnp.float32)
        return AdaBoostState(
            **vars(super()._init(key)),
            voting_weights=zeros,
            log_weights=zeros,
            seen=jnp.float32(0),
            chosen=jnp.int32(0),  # Every s_i is initially 0, so the index does not matter.
        )


def _compute_partial_sums(state: AdaBoostState, votes: Label) -> Array:
    """Returns s, with shape [B]."""
    return jnp.cumsum(state.voting_weights * votes.astype(jnp.float32))


def _compute_loss_slopes(partial_sums: Array, y: Label) -> Array:
    """Returns σ(−y·s), the magnitude of the logistic loss's derivative at each partial sum."""
    return jax.nn.sigmoid(-partial_sums * y.astype(jnp.float32))


def adaboost_ol(
    learner: OnlineLearner, num_boosters: int, *, importance_weights: bool = True
) -> AdaBoostOL:
    """Builds AdaBoost.OL (Beygelzimer, Kale and Luo, 2015), which needs no edge parameter.

    With votes h, voting weights α and partial sums s_i = Σ_{j ≤ i} α_j·h_j, weak learner i receives
    each example with the weight σ(−y·s_{i−1}). Online gradient descent on the logistic loss learns
    α. The prediction is sign(s_i), for an index i that multiplicative weights selects.

    Every weak learner receives a constant fraction of the examples. Over `fresh_experts` or
    `replayed`, the runtime is therefore linear in the number of rounds only if the weak learner
    has a `memory`, or its oracle has a `support_size`.

    Args:
        learner: The weak learner.
        num_boosters: B, the number of copies of the weak learner.
        importance_weights: Whether σ(−y·s_{i−1}) is passed as an importance weight. If False, it
            is the probability that the example is passed with weight 1.

    >>> learner = prl.adaboost_ol(prl.linear(dim=2), num_boosters=10)
    >>> state = learner.update(learner.init(jax.random.key(0)), [1.0, 0.0], 1)
    >>> float(state.voting_weights[0])
    2.0
    """
    return build_booster(
        AdaBoostOL, learner, num_boosters, importance_weights=bool(importance_weights)
    )
