"""A private learner for halfspaces with a margin, whose bounds ignore the dimension."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from prl_jax.core import arguments
from prl_jax.core.domains import UnitVectors
from prl_jax.core.randomness import normal_from_bits
from prl_jax.core.trees import pytree, static, to_label
from prl_jax.core.types import Array, Key, Label
from prl_jax.core.xla import dot
from prl_jax.oracles.private_learner import DEFAULT_EPSILON, FreshPoolLearner


class MarginClass:
    """The concepts sign(w·x), on unit vectors x with |w·x| ≥ margin."""

    dim: int
    margin: float

    @property
    def domain(self) -> UnitVectors:
        """The unit vectors of length `dim`."""
        return UnitVectors(self.dim)

    @property
    def dummy_instance(self) -> np.ndarray:
        """x̄, the first basis vector."""
        return np.eye(1, self.dim, dtype=np.float32)[0]

    def random_concept(self, key: Key) -> Array:
        """Samples a target w uniformly from the unit sphere."""
        w = jax.random.normal(key, (self.dim,), jnp.float32)
        return w / jnp.linalg.norm(w)

    def random_instance(self, key: Key, concept: Array) -> Array:
        """Samples a uniform unit vector x, and rotates it to |w·x| = margin if it is below that."""
        x = self.random_concept(key)
        if self.dim == 1:
            return x
        parallel = dot(concept, x)
        orthogonal = x - parallel * concept
        parallel = jnp.copysign(jnp.clip(abs(parallel), self.margin, 1), parallel)
        scale = jnp.sqrt(1 - parallel**2) / jnp.maximum(jnp.linalg.norm(orthogonal), 1e-30)
        return parallel * concept + scale * orthogonal

    def label(self, concept: Array, x: Array) -> Label:
        """Returns sign(concept·x)."""
        return to_label(self._says_yes(concept, x))

    def _says_yes(self, hypothesis: Array, x: Array) -> Array:
        return dot(hypothesis, x) >= 0


@functools.cache
def _get_legendre_rule() -> tuple[np.ndarray, np.ndarray]:
    return np.polynomial.legendre.leggauss(96)


def _get_quadrature(low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns Gauss–Legendre nodes in [low, high], with weights for the standard normal density."""
    nodes, weights = _get_legendre_rule()
    g = low + (nodes + 1) * (high - low) / 2
    return g, weights * (high - low) / 2 * np.exp(-(g**2) / 2) / math.sqrt(2 * math.pi)


@pytree
class Halfspaces(MarginClass, FreshPoolLearner):
    """A hypothesis is a vector w ~ N(0, I), which predicts sign(w·x)."""

    epsilon: float
    dim: int = static()
    margin: float = static()
    pool_size: int = static()

    is_gaussian_halfspace = True

    @property
    def num_words(self) -> int:
        return self.dim

    def from_words(self, words: Array) -> Array:
        return normal_from_bits(words)

    @property
    def _slope(self) -> float:
        """θ/√(1 − θ²). A w whose component along the target is g > 0 has error ≤ Φ(−g·slope)."""
        return self.margin / math.sqrt(max(1 - self.margin**2, 1e-12))

    def hit_probability(self, error: float) -> float:
        """Bounds P[one draw has at most `error`] from below, by Markov's inequality given g."""
        start = max(0, -special.ndtri(error) / self._slope)
        g, weights = _get_quadrature(start, start + 8)
        markov_bound = 1 - special.ndtr(-g * self._slope) / error
        return float((weights * np.maximum(markov_bound, 0)).sum())

    def expert_loss(self, num_experts: int) -> float:
        """ℓ(N) = E[Φ(−gθ/√(1−θ²)) if g > 0, else 1], for g the largest of N standard normals."""
        size = float(num_experts)
        low, high = -special.ndtri(-np.expm1(np.log([1e-12, 1 - 1e-12]) / size))
        low = max(low, 0)
        g, weights = _get_quadrature(low, high)
        density = weights * size * np.exp((size - 1) * special.log_ndtr(g))
        tail_mass = math.exp(size * special.log_ndtr(low)) + 1e-12
        return float(tail_mass + (density * special.ndtr(-g * self._slope)).sum())


def halfspaces(
    dim: int, margin: float, *, pool_size: int | None = None, epsilon: float = DEFAULT_EPSILON
) -> Halfspaces:
    """Returns a private learner for sign(w·x), on unit vectors with `|w·x| ≥ margin`.

    Args:
        dim: the length of an instance.
        margin: θ.
        pool_size: K, the Gaussian directions that one `fit` chooses among. By default, enough for
            m₀ if that is at most 2¹⁸, which needs a margin of about 0.23.
        epsilon: ε.

    >>> small, large = (prl.oracles.halfspaces(dim, margin=0.3) for dim in (10, 1000))
    >>> prl.plan(small, 1000).mistake_bound() == prl.plan(large, 1000).mistake_bound()
    True
    """
    dim = arguments.validate_int("dim", dim, high=2**20)
    margin = arguments.validate_float("margin", margin, 0, 1, closed="]")
    return Halfspaces(arguments.validate_epsilon(epsilon), dim, margin, 1).with_pool(pool_size)
