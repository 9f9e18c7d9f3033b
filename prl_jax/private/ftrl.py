"""DP-FTRL: online logistic regression on gradient sums that are released by tree aggregation."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core import arguments
from prl_jax.core.domains import Vectors
from prl_jax.core.faults import Fault, fault_if, get_first_fault
from prl_jax.core.learner import Learner
from prl_jax.core.trees import pytree, static, to_label, to_scalar
from prl_jax.core.types import Array, ArrayLike, Instance, Key, Label
from prl_jax.core.xla import dot
from prl_jax.private.mechanisms import TreeAggregation, TreeAggregationState, tree_aggregation

_MAX_FEATURE = 1e9
"""Features are clipped to this magnitude, so that no example can cause an overflow."""

_MAX_LEARNING_RATE = 1e6


@pytree
class PrivateFtrlState:
    """The weights, of shape [dim + 1] with the intercept last, and the non-private tree."""

    weights: Array
    tree: TreeAggregationState
    fault: Array


@pytree
class PrivateFtrl(Learner):
    """The (ε, δ)-DP online learner that `private_ftrl` returns. It predicts sign(w·x + b).

    Attributes:
        mechanism: the tree that releases the running sums of the gradients.
        learning_rate: the inverse of the strength of the L2 regulariser.
        bounds: the lower and upper limit of each feature, as [2, dim], or None.
        dim: the number of features.
    """

    mechanism: TreeAggregation
    learning_rate: Array
    bounds: Array | None
    dim: int = static()

    @property
    def domain(self) -> Vectors:
        return Vectors(self.dim)

    @property
    def epsilon(self) -> Array:
        """ε."""
        return self.mechanism.epsilon

    @property
    def delta(self) -> Array:
        """δ."""
        return self.mechanism.delta

    def get_hypothesis(self, state: PrivateFtrlState) -> Array:
        """Returns the weights, with the intercept last. The sequence of these is (ε, δ)-DP."""
        return state.weights

    def _compute_features(self, x: Instance) -> Array:
        if self.bounds is not None:
            low, high = self.bounds
            x = (jnp.clip(x, low, high) - low) / (high - low) * 2 - 1
        return jnp.append(jnp.clip(x, -_MAX_FEATURE, _MAX_FEATURE), np.float32(1))

    def _init(self, key: Key) -> PrivateFtrlState:
        tree = self.mechanism.init(key)
        learning_rate = jnp.asarray(self.learning_rate)
        is_valid = (learning_rate > 0) & (learning_rate <= _MAX_LEARNING_RATE)
        fault = get_first_fault(tree.fault, fault_if(~is_valid, Fault.BAD_SETTING))
        return PrivateFtrlState(jnp.zeros(self.dim + 1, jnp.float32), tree, fault)

    def _predict(self, state: PrivateFtrlState, x: Instance) -> Label:
        return to_label(dot(self._compute_features(x), state.weights) >= 0)

    def _update(
        self, state: PrivateFtrlState, x: Instance, y: Label, weight: Array
    ) -> PrivateFtrlState:
        features, label = self._compute_features(x), y.astype(jnp.float32)
        slope = -label * jax.nn.sigmoid(-label * dot(features, state.weights))
        # The weight is applied after clipping, which would otherwise cancel it.
        gradient = weight * self.mechanism.clip_value(slope * features)
        tree, gradient_sum = self.mechanism.update(state.tree, gradient)
        return PrivateFtrlState(-self.learning_rate * gradient_sum, tree, tree.fault)


def private_ftrl(
    dim: int,
    horizon: int,
    epsilon: float,
    delta: float,
    *,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    clip_norm: float = 1.0,
    learning_rate: float | None = None,
) -> PrivateFtrl:
    """Returns online logistic regression whose sequence of weights is (ε, δ)-DP (DP-FTRL).

    After t examples, w = −learning_rate · (the noisy sum of the t clipped gradients). This is
    follow-the-regularised-leader with an L2 regulariser. The noise is the least that is private.

    Args:
        dim: the number of features. The learner adds an intercept.
        horizon: T. Privacy depends on it, so update T + 1 is a `Fault.PAST_HORIZON`.
        epsilon: ε, which may be traced.
        delta: δ, in (0, 1).
        bounds: (low, high), each a number or one per feature. Features are clipped to them and
            mapped to [−1, 1]. Without them, features should be of order 1. Neither the bounds nor
            any scaling may be computed from the stream.
        clip_norm: C, the L2 norm to which each gradient is clipped.
        learning_rate: by default 2/√((dim + 1)·(T·C²/64 + h·σ²)), for h levels with noise σ, which
            limits the standard deviation that the noise adds to a score.

    >>> learner = prl.private_ftrl(dim=2, horizon=1000, epsilon=1.0, delta=1e-6)
    >>> round(float(learner.mechanism.noise_scale), 1)
    26.7
    """
    dim = arguments.validate_int("dim", dim, high=2**24)
    delta = arguments.validate_float("delta", delta, 0, 1)
    tree = tree_aggregation(dim + 1, horizon, epsilon, delta, clip_norm=clip_norm)
    if learning_rate is None:
        variance = tree.horizon / 64 * tree.clip_norm**2 + tree.num_levels * tree.noise_scale**2
        rate = jnp.minimum(2 / math.sqrt(dim + 1) / jnp.sqrt(variance), _MAX_LEARNING_RATE)
    else:
        rate = arguments.validate_float(
            "learning_rate", learning_rate, 0, _MAX_LEARNING_RATE, closed="]"
        )
    limits = None
    if bounds is not None:
        limits = np.asarray(arguments.validate_bounds(bounds, dim), np.float32)
        if (limits[0] >= limits[1]).any():
            raise ValueError(f"bounds must have low < high in float32, got {bounds!r}")
    return PrivateFtrl(tree, to_scalar(rate), jax.device_put(limits), dim)
