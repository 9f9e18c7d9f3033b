"""L2-regularized logistic regression, made ε-DP by output perturbation.

The method is that of Chaudhuri, Monteleoni and Sarwate (2011). The sensitivity also covers the
optimizer's truncation and rounding errors. λ is the regularization and m the sample size.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core import arguments
from prl_jax.core.domains import Vectors
from prl_jax.core.randomness import normal_from_bits
from prl_jax.core.trees import pytree, static, to_label
from prl_jax.core.types import Array, ArrayLike, Key, Label
from prl_jax.core.xla import dot
from prl_jax.oracles.private_learner import DEFAULT_EPSILON, PrivateLearner

_TOLERANCE = 1e-6
"""Gradient descent ends within `_TOLERANCE` / λ of the optimum."""

_UNIT_ROUNDOFF = 2.0**-24
"""u, the largest relative error of one float32 operation."""


def _sum_pairwise(terms: Array, axis: int) -> Array:
    """Sums n terms along `axis` by pairwise summation, with error at most ⌈log₂ n⌉·u·Σ|term|.

    `jnp.sum` and `jnp.dot` guarantee no order of summation, so their bound is n·u·Σ|term|.
    """
    terms = jnp.moveaxis(terms, axis, 0)
    while len(terms) > 1:
        if len(terms) % 2:
            terms = jnp.concatenate([terms, jnp.zeros_like(terms[:1])])
        terms = terms[0::2] + terms[1::2]
    return terms[0]


def _normalize(vector: Array) -> Array:
    """Scales a vector to unit norm, dividing by its largest entry first to avoid overflow."""
    vector = vector / jnp.maximum(abs(vector).max(), 1e-30)
    return vector / jnp.maximum(jnp.linalg.norm(vector), 1e-30)


@pytree
class Logistic(PrivateLearner):
    """A hypothesis is a unit vector w of shape [dim + 1], and is +1 iff w·features(x) ≥ 0.

    Attributes:
        centre: the midpoint of each feature's bounds, of shape [dim].
        radius: half the width of each feature's bounds, of shape [dim].
        epsilon: ε.
        regularization: λ.
    """

    centre: Array
    radius: Array
    epsilon: float
    regularization: float = static()

    @property
    def domain(self) -> Vectors:
        return Vectors(len(self.centre))

    @property
    def dummy_instance(self) -> Array:
        """x̄, the centre of the bounds."""
        return self.centre

    @property
    def num_words(self) -> int:
        """dim + 1: the length of a hypothesis, and the random words that one draw consumes."""
        return len(self.centre) + 1

    def from_words(self, words: Array) -> Array:
        """Maps words to a uniform direction, which is P₀: the balanced sample's optimum is 0."""
        return _normalize(normal_from_bits(words))

    def features(self, x: Array) -> Array:
        """Clips `x` to the bounds, appends an intercept, and scales it into the unit ball."""
        scaled = jnp.clip(jnp.nan_to_num((x - self.centre) / self.radius), -1, 1)
        return jnp.append(scaled, jnp.float32(1)) / math.sqrt(self.num_words)

    def compute_sensitivity(self, num_examples: int) -> float:
        """Bounds the L2 change in the result of `minimize_loss` when one example is replaced.

        The exact optimum moves by at most 2 / (m·λ), and each of the two runs adds its truncation
        and rounding errors.
        """
        optimizer_error = _TOLERANCE + self._compute_rounding_bound(num_examples)
        return 2 * (1 / num_examples + optimizer_error) / self.regularization

    def _compute_rounding_bound(self, num_examples: int) -> float:
        """Bounds the rounding error e of one descent step, as an error in its gradient.

        The steps are contractions, so the final weights are within e / λ of the exact ones.
        """
        # At the optimum λ‖w‖² is a mean of t·sigmoid(−t) < 0.28. No iterate has twice that norm.
        max_norm = 2 * math.sqrt(0.28 / self.regularization)
        # The errors below are in units of u.
        margin_error = (math.ceil(math.log2(self.num_words)) + 1) * max_norm
        sigmoid_error = margin_error / 4 + 8  # Its slope is at most ¼, and it is accurate to 8u.
        mean_error = math.ceil(math.log2(num_examples)) + 3
        update_error = (1 + 6 * self.regularization) * max_norm + 4
        feature_error = 4  # The norm of the features may exceed 1 by this much.
        return (sigmoid_error + mean_error + update_error + feature_error) * _UNIT_ROUNDOFF

    def minimize_loss(self, xs: Array, ys: Array) -> Array:
        """Minimizes mean(ln(1 + exp(−y·w·features(x)))) + λ‖w‖²/2. The result is not private.

        Args:
            xs: instances, of shape [m, dim].
            ys: labels, of shape [m].

        Returns:
            The weights w, of shape [dim + 1].
        """
        import optax

        signed = jax.vmap(self.features)(xs) * to_label(ys > 0).astype(jnp.float32)[:, None]

        def compute_gradient(w: Array) -> Array:
            # `jax.grad` would sum in an unspecified order, which voids the rounding bound.
            margins = _sum_pairwise(signed * w[None], axis=1)
            negative_gradients = jax.nn.sigmoid(-margins)[:, None] * signed
            return self.regularization * w - _sum_pairwise(negative_gradients, axis=0) / len(ys)

        # The objective is λ-strongly convex and (¼ + λ)-smooth, and its optimum has norm at most
        # 1 / λ. So a number of steps that is independent of the data reaches the tolerance.
        curvature = 0.25 + 2 * self.regularization
        num_steps = math.ceil(math.log(_TOLERANCE) / math.log(0.25 / curvature))
        optimizer = optax.sgd(2 / curvature)

        def apply_step(_: int, w: Array) -> Array:
            update, _ = optimizer.update(compute_gradient(w), optimizer.init(w))
            return w + update

        return jax.lax.fori_loop(0, num_steps, apply_step, jnp.zeros(self.num_words, jnp.float32))

    def _fit(self, key: Key, xs: Array, ys: Array) -> Array:
        direction_key, norm_key = jax.random.split(key)
        # Noise of density exp(−ε·‖b‖ / sensitivity) has a uniform direction and a Gamma norm.
        direction = _normalize(jax.random.normal(direction_key, (self.num_words,), jnp.float32))
        norm = jax.random.exponential(norm_key, (self.num_words,), jnp.float32).sum()
        scale = self.compute_sensitivity(len(ys)) / jnp.float32(self.epsilon)
        return _normalize(self.minimize_loss(xs, ys) + scale * norm * direction)

    def _says_yes(self, hypothesis: Array, x: Array) -> Array:
        return dot(hypothesis, self.features(x)) >= 0

    def _sample_complexity(self, alpha: float, beta: float) -> None:
        return None

    def random_concept(self, key: Key) -> Array:
        """Samples a uniform hyperplane through the centre of the bounds."""
        return _normalize(jax.random.normal(key, (self.num_words,), jnp.float32).at[-1].set(0))

    def random_instance(self, key: Key, concept: Array) -> Array:
        """Samples a uniform point within the bounds, independent of `concept`."""
        offset = jax.random.uniform(key, self.centre.shape, jnp.float32, -1, 1)
        return self.centre + self.radius * offset

    def label(self, concept: Array, x: Array) -> Label:
        """Returns the label, −1 or +1, that `concept` assigns to the instance `x`."""
        return self.evaluate(concept, x)


def logistic_regression(
    dim: int,
    bounds: tuple[ArrayLike, ArrayLike] = (-1.0, 1.0),
    *,
    regularization: float = 0.01,
    epsilon: float = DEFAULT_EPSILON,
) -> Logistic:
    """Returns ε-DP logistic regression with an intercept, by output perturbation.

    `fit` adds noise of density ∝ exp(−ε·‖b‖ / Δ) to the regularized optimum, where Δ ≈ 2 / (m·λ)
    for m examples. No sample complexity is known, so a plan for this oracle has no bound.

    Args:
        dim: the number of features. An instance has shape [dim].
        bounds: public (low, high), each a scalar or of shape [dim]. Features are clipped to them,
            so privacy also holds for data outside them.
        regularization: λ, in [10⁻⁴, 10⁴]. A smaller value fits more closely, with more noise.
        epsilon: ε.

    >>> oracle = prl.oracles.logistic_regression(dim=1, bounds=(-10, 1), epsilon=1.0)
    >>> xs = jnp.linspace(-10, 1, 5000)[:, None]
    >>> w = oracle.fit(jax.random.key(0), xs, jnp.where(xs[:, 0] > -4.5, 1, -1))
    >>> int(oracle.evaluate(w, [-9.0])), int(oracle.evaluate(w, [0.0]))
    (-1, 1)
    """
    low, high = arguments.validate_bounds(bounds, arguments.validate_int("dim", dim, high=2**20))
    return Logistic(
        centre=jnp.asarray((high + low) / 2, np.float32),
        radius=jnp.asarray((high - low) / 2, np.float32),
        epsilon=arguments.validate_epsilon(epsilon),
        regularization=arguments.validate_float(
            "regularization", regularization, 1e-4, 1e4, closed="[]"
        ),
    )
