"""Private learners for point functions, with a sample complexity independent of the domain size.

Both are improper: a hypothesis is a random hash function that is +1 on a fraction q of the domain.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core import arguments
from prl_jax.core.domains import Integers
from prl_jax.core.randomness import sample_index, sample_words
from prl_jax.core.trees import pytree, static, to_label
from prl_jax.core.types import Array, Key, Label
from prl_jax.oracles.private_learner import DEFAULT_EPSILON, FreshPoolLearner

_NUM_HASH_VALUES = 2**16
"""Only the top 16 bits of a hash are pairwise independent, so q is a multiple of 2⁻¹⁶."""


def _hash_instance(a: Array, b: Array, c: Array, x: Array) -> Array:
    """Computes the multiply-shift hash a·x_low + b·x_high + c modulo 2³², on 16-bit halves of x.

    For uniform uint32 a, b and c, its top 16 bits are pairwise independent. Those of a·x + c,
    on the undivided x, are not.
    """
    low_half, high_half = x & 0xFFFF, x >> 16
    return a * low_half + b * high_half + c


class UnsignedInstances:
    """A mixin for oracles whose instances are the uint32 integers below 2^bits."""

    bits: int

    @property
    def domain(self) -> Integers:
        """The uint32 integers below 2^bits."""
        return Integers(2**self.bits, "uint32")

    @property
    def dummy_instance(self) -> np.uint32:
        """x̄ = 0."""
        return np.uint32(0)

    def _truncate_words(self, words: Array) -> Array:
        """Maps uniform uint32 words to uniform instances, by keeping their top `bits` bits."""
        return words >> (32 - self.bits)


class OnePoint(UnsignedInstances):
    """A mixin for the class of point functions. Concept c labels x with +1 iff x = c."""

    def random_concept(self, key: Key) -> Array:
        """Samples a uniform target point."""
        return self._truncate_words(jax.random.bits(key, (), jnp.uint32))

    def random_instance(self, key: Key, concept: Array) -> Array:
        """Samples the point `concept` with probability ½, and else a uniform point."""
        choice_word, point_word = sample_words(key, 2)
        return jnp.where(choice_word & 1, concept, self._truncate_words(point_word))

    def label(self, concept: Array, x: Array) -> Label:
        """Returns +1 if `x` is the point `concept`, and else −1."""
        return to_label(x == concept)


@pytree
class Points(OnePoint, FreshPoolLearner):
    """A hypothesis is the coefficients (a, b, c) of a hash, and is +1 iff hash(x) < q·2³²."""

    epsilon: float
    bits: int = static()
    q: float = static()
    pool_size: int = static()

    @property
    def num_words(self) -> int:
        return 3

    def from_words(self, words: Array) -> tuple[Array, Array, Array]:
        return words[0], words[1], words[2]

    def _says_yes(self, hypothesis: tuple[Array, Array, Array], x: Array) -> Array:
        return _hash_instance(*hypothesis, x) < np.uint32(self.q * 2**32)

    def hit_probability(self, error: float) -> float:
        """Computes q·(1 − q/error): +1 on the target, then Markov's inequality on the rest."""
        return self.q * (1 - self.q / error)

    def expert_loss(self, num_experts: int) -> float:
        """Computes ℓ(N) = max(q, (1 − q)^N)."""
        return max(self.q, math.exp(num_experts * math.log1p(-self.q)))


def points(
    bits: int = 32,
    *,
    q: float = 1 / 8,
    pool_size: int | None = None,
    epsilon: float = DEFAULT_EPSILON,
) -> Points:
    """Returns an ε-DP learner for point functions, which are +1 on one of 2^bits points.

    Args:
        bits: instances are uint32 scalars below 2^bits. At most 32.
        q: the probability that a random hypothesis labels a point +1, in [2⁻¹⁶, ½]. It is rounded
            to a multiple of 2⁻¹⁶. Errors below q are unreachable.
        pool_size: K, the number of hypotheses among which one `fit` chooses. By default, enough
            for error ¼ with probability ½.
        epsilon: ε.

    >>> prl.oracles.points().sample_complexity(0.25, 0.5)
    1905
    """
    bits = arguments.validate_int("bits", bits, high=32)
    q = arguments.validate_float("q", q, 1 / _NUM_HASH_VALUES, 0.5, closed="[]")
    q = round(q * _NUM_HASH_VALUES) / _NUM_HASH_VALUES
    return Points(arguments.validate_epsilon(epsilon), bits, q, pool_size=1).with_pool(pool_size)


@pytree
class PointUnions(UnsignedInstances, FreshPoolLearner):
    """A learner for concepts that are +1 on at most k = `num_points` points.

    A hypothesis is (a, b, c, bucket_labels): the coefficients of a hash into R buckets, and a
    bitset of R/32 words in which each bucket is +1 with probability q.
    """

    epsilon: float
    num_points: int = static()
    bits: int = static()
    q: float = static()
    pool_size: int = static()

    @property
    def num_buckets(self) -> int:
        """R, a power of two. A point collides with a target with probability k/R ≤ q/4."""
        return max(32, 1 << math.ceil(math.log2(4 * self.num_points / self.q)))

    @property
    def num_words(self) -> int:
        return 3 + self.num_buckets // 32 * round(-math.log2(self.q))

    def from_words(self, words: Array) -> tuple[Array, Array, Array, Array]:
        # The AND of j uniform bits is set with probability q = 2^−j.
        bitsets = words[3:].reshape(-1, self.num_buckets // 32)
        bucket_labels = functools.reduce(jnp.bitwise_and, bitsets)
        return words[0], words[1], words[2], bucket_labels

    def _says_yes(self, hypothesis: tuple[Array, Array, Array, Array], x: Array) -> Array:
        a, b, c, bucket_labels = hypothesis
        bucket_bits = self.num_buckets.bit_length() - 1
        bucket = _hash_instance(a, b, c, x) >> (32 - bucket_bits)
        word, bit_index = bucket_labels[bucket >> 5], bucket & 31
        return ((word >> bit_index) & 1) == 1

    @property
    def _false_positive_rate(self) -> float:
        """f = q + (1 − q)·k/R bounds P[+1 on another point, given +1 on all k targets]."""
        return self.q + (1 - self.q) * self.num_points / self.num_buckets

    def hit_probability(self, error: float) -> float:
        """Computes q^k·(1 − f/error), where f is the false positive rate."""
        return self.q**self.num_points * (1 - self._false_positive_rate / error)

    def expert_loss(self, num_experts: int) -> float:
        """Computes ℓ(N) = max(q + (1 − q)·k/R, (1 − q^k)^N)."""
        miss_probability = math.exp(num_experts * math.log1p(-(self.q**self.num_points)))
        return max(self._false_positive_rate, miss_probability)

    def random_concept(self, key: Key) -> Array:
        """Samples uniform target points, with shape [num_points]."""
        return self._truncate_words(jax.random.bits(key, (self.num_points,), jnp.uint32))

    def random_instance(self, key: Key, concept: Array) -> Array:
        """Samples one of the points `concept` with probability ½, and else a uniform point."""
        choice_word, point_word = sample_words(key, 2)
        target = concept[sample_index(choice_word[None], self.num_points)]
        return jnp.where(choice_word & 1, target, self._truncate_words(point_word))

    def label(self, concept: Array, x: Array) -> Label:
        """Returns +1 if `x` is one of the points `concept`, and else −1."""
        return to_label((x == concept).any())


def point_unions(
    num_points: int,
    bits: int = 32,
    *,
    q: float = 1 / 8,
    pool_size: int | None = None,
    epsilon: float = DEFAULT_EPSILON,
) -> PointUnions:
    """Returns an ε-DP learner for the functions that are +1 on at most k of 2^bits points.

    Args:
        num_points: k, at most 6, because the reduction's work per round grows as q^−k.
        bits: instances are uint32 scalars below 2^bits. At most 32.
        q: the probability that a random hypothesis labels a point +1: a power of ½, at least 2⁻⁸.
        pool_size: K, the number of hypotheses among which one `fit` chooses. The default is that
            of `FreshPoolLearner.with_pool`.
        epsilon: ε.

    >>> prl.plan(prl.oracles.point_unions(2), horizon=1000).mistake_bound() < 100
    True
    """
    num_points = arguments.validate_int("num_points", num_points, high=6)
    bits = arguments.validate_int("bits", bits, high=32)
    q = arguments.validate_float("q", q, 2**-8, 1, closed="[")
    if not math.log2(q).is_integer():
        raise ValueError(f"q must be a power of 1/2, got {q!r}")
    oracle = PointUnions(arguments.validate_epsilon(epsilon), num_points, bits, q, pool_size=1)
    return oracle.with_pool(pool_size)
