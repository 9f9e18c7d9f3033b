"""The prior P₀: the distribution of the oracle's output on the dummy sample (Definition 8).

The reduction draws its experts from P₀, and `pooled` draws its pool from it.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp

from prl_jax.core import arguments
from prl_jax.core.arrays import pack_bits
from prl_jax.core.domains import Domain, get_domain
from prl_jax.core.randomness import key_from_words, sample_index, to_threefry_key
from prl_jax.core.trees import (
    check_static_fields,
    count_bytes,
    get_batch_size,
    pytree,
    reject_factory,
    static,
    to_label,
    validate_component,
)
from prl_jax.core.types import Array, Hypothesis, Instance, Key, Label, Oracle
from prl_jax.core.xla import with_full_precision

DUMMY_SAMPLES = ("balanced", "one_label")
"""The built-in labellings of the dummy sample."""

UNPROVED_SAMPLE_SIZE = 64
"""The size of the dummy sample for an oracle whose m₀ is unknown."""

_MAX_BATCH_EXAMPLES = 2**18
"""The limit on (concurrent calls of `fit`) × (sample size). A call's memory may grow with both."""


class UnreachableError(ValueError):
    """Raised by an oracle's `sample_complexity` if no sample size reaches (α, β).

    `plan` treats m(α, β) as unknown, and reports no bound that would depend on it.
    """


class TracedSizeError(ValueError):
    """Raised if m₀ depends on a traced setting. It is an array dimension, so it must be static."""


def get_weak_sample_size(
    oracle: Oracle, dummy: str = "balanced", alpha: float = 0.25
) -> int | None:
    """Returns m₀ = m(α, ½), rounded up to even for a balanced sample, or None if it is unknown.

    m(α, β) is the oracle's `sample_complexity` for the error α and the failure probability β.

    Raises:
        TracedSizeError: If `sample_complexity` reads a traced value.
    """
    try:
        size = oracle.sample_complexity(alpha, 0.5)
    except (UnreachableError, NotImplementedError):
        return None
    except jax.errors.ConcretizationTypeError as error:
        raise TracedSizeError(
            "the dummy sample's size depends on a traced setting, such as epsilon; give dummy_size"
        ) from error
    if size is None or size == math.inf:
        return None
    size = arguments.validate_int(f"sample_complexity({alpha:g}, 0.5)", size, high=2**63)
    return size + size % 2 if dummy == "balanced" else size


def validate_dummy(oracle: Oracle, dummy: Any, size: int | None) -> tuple[str, int | None, Any]:
    """Validates the `dummy` and `dummy_size` arguments of `prior`.

    Returns:
        (kind, size, examples). For a built-in labelling these are its name, `size` and None. For
        a user's sample they are "own", its length and (xs, ys).
    """
    size = arguments.validate_optional_int("dummy_size", size, 2**63)
    if isinstance(dummy, str):
        is_balanced = arguments.validate_choice("dummy", dummy, DUMMY_SAMPLES) == "balanced"
        if is_balanced and size and size % 2:
            raise ValueError(f"a balanced dummy sample needs an even dummy_size, got {size}")
        return dummy, size, None
    if not isinstance(dummy, tuple | list) or len(dummy) != 2:
        raise ValueError(f"dummy must be 'balanced', 'one_label' or (xs, ys), got {dummy!r}")
    xs, ys = jax.tree.map(jnp.asarray, get_domain(oracle).validate_sample(*dummy))
    if size not in (None, len(ys)):
        raise ValueError(f"dummy_size is {size}, but the dummy sample has {len(ys)} examples")
    return "own", len(ys), (xs, ys)


def get_dummy_sample_size(
    oracle: Oracle, dummy: str, size: int | None, closed_form: bool = True
) -> int | None:
    """Returns the number of examples in each call of `fit`, or None if P₀'s closed form applies."""
    has_closed_form = hasattr(oracle, "from_words") or hasattr(oracle, "support_size")
    if closed_form and has_closed_form and dummy == "balanced" and size is None:
        return None
    return size or get_weak_sample_size(oracle, dummy) or UNPROVED_SAMPLE_SIZE


def dummy_sample(oracle: Oracle, size: int, dummy: str = "balanced") -> tuple[Instance, Array]:
    """Builds the dummy sample S₀: `size` copies of the oracle's dummy instance x̄.

    Args:
        oracle: The private learner.
        size: The number of examples.
        dummy: "balanced" alternates the labels −1 and +1. "one_label" labels every copy −1.

    Returns:
        (xs, ys), each with a first axis of length `size`.

    >>> prl.dummy_sample(prl.oracles.thresholds(16), 4)[1]
    Array([-1,  1, -1,  1], dtype=int32)
    """
    reject_factory("oracle", oracle)
    size = arguments.validate_int("size", size)
    is_balanced = arguments.validate_choice("dummy", dummy, DUMMY_SAMPLES) == "balanced"
    xs = jax.tree.map(lambda x: jnp.broadcast_to(x, (size, *x.shape)), get_dummy_instance(oracle))
    return xs, to_label((jnp.arange(size) % 2 == 1) & is_balanced)


def get_dummy_instance(oracle: Oracle) -> Instance:
    """Returns the oracle's x̄, validated and cast to the dtype of its domain."""
    return jax.tree.map(jnp.asarray, get_domain(oracle).validate_instance(oracle.dummy_instance))


@pytree
class Prior:
    """The distribution P₀. A draw is a deterministic function of `num_words` random words.

    Attributes:
        oracle: The private learner.
        dummy: The kind of dummy sample: "balanced", "one_label", or "own" for a user's.
        sample_size: Its size, or None if the oracle's closed form replaces `fit`.
        examples: The user's dummy sample (xs, ys), or None.
    """

    oracle: Any
    dummy: str = static()
    sample_size: int | None = static()
    examples: Any = None

    @property
    def is_cheap(self) -> bool:
        """Whether a draw has a closed form that takes at most 8 random words."""
        return self.sample_size is None and self.num_words <= 8

    @property
    def domain(self) -> Domain:
        """The oracle's instance space."""
        return get_domain(self.oracle)

    @property
    def support_size(self) -> int | None:
        """K if P₀ is known to be uniform on the hypotheses 0, ..., K − 1, and otherwise None."""
        return None if self.sample_size else getattr(self.oracle, "support_size", None)

    @property
    def num_words(self) -> int:
        """The number of uniform `uint32` words that one draw consumes."""
        if self.support_size:  # With one word, the probabilities have a relative bias of K / 2³².
            return 1 if self.support_size <= 2**14 else 2
        return 2 if self.sample_size else self.oracle.num_words

    def from_words(self, words: Array) -> Hypothesis:
        """Maps uniform `uint32` words, with shape [num_words], to a draw from P₀."""
        if self.sample_size:
            xs, ys = self.examples or dummy_sample(self.oracle, self.sample_size, self.dummy)
            return self.oracle.fit(key_from_words(words), xs, ys)
        if self.support_size:
            return sample_index(words, self.support_size)
        return self.oracle.from_words(words)

    def sample(self, key: Key, count: int | None = None) -> Hypothesis:
        """Draws one hypothesis, or `count` hypotheses stacked on a new first axis."""
        key = to_threefry_key(key)
        if count is None:
            return self.from_words(jax.random.bits(key, (self.num_words,), jnp.uint32))
        words = jax.random.bits(key, (count, self.num_words), jnp.uint32)
        batch_size = max(1, _MAX_BATCH_EXAMPLES // self.sample_size) if self.sample_size else count
        return jax.lax.map(self.from_words, words, batch_size=min(batch_size, count))

    @with_full_precision
    def evaluate(self, hypothesis: Hypothesis, x: Instance) -> Label:
        """Returns the oracle's `evaluate(hypothesis, x)` as an int32 scalar."""
        return jnp.asarray(self.oracle.evaluate(hypothesis, x)).astype(jnp.int32)

    @with_full_precision
    def evaluate_all(self, x: Instance) -> Label:
        """Returns the labels that all K hypotheses of a finite support give `x`, with shape [K]."""
        if hasattr(self.oracle, "evaluate_all"):
            labels = jnp.asarray(self.oracle.evaluate_all(x))
            if labels.dtype == bool or labels.shape != (self.oracle.support_size,):
                raise TypeError(
                    f"evaluate_all must return {self.oracle.support_size} labels, each -1 or +1, "
                    f"got dtype {labels.dtype} and shape {labels.shape}"
                )
            return labels
        support = jnp.arange(self.oracle.support_size, dtype=jnp.int32)
        return jax.vmap(self.evaluate, (0, None))(support, x)

    @with_full_precision
    def positive_sets(self, xs: Instance) -> Array:
        """Returns, for each of n instances, the bitset of the hypotheses that predict +1.

        The result is `uint32` with shape [n, ⌈K/32⌉]. Hypothesis k is bit k % 32 of word k // 32.
        """
        if hasattr(self.oracle, "positive_sets"):
            bitsets = jnp.asarray(self.oracle.positive_sets(xs))
            expected_shape = (get_batch_size(xs), math.ceil(self.oracle.support_size / 32))
            if bitsets.dtype != jnp.uint32 or bitsets.shape != expected_shape:
                raise TypeError(
                    f"positive_sets must return dtype uint32 and shape {expected_shape}, "
                    f"got dtype {bitsets.dtype} and shape {bitsets.shape}"
                )
            return bitsets

        def compute_bitset(x: Instance) -> Array:
            is_positive = self.evaluate_all(x) > 0
            return pack_bits(jnp.pad(is_positive, (0, -len(is_positive) % 32)))

        return jax.vmap(compute_bitset)(xs)

    def count_hypothesis_bytes(self) -> int:
        """Returns the size of one hypothesis in bytes."""
        words = jax.ShapeDtypeStruct((self.num_words,), jnp.uint32)
        try:
            return count_bytes(jax.eval_shape(Prior.from_words, self, words))
        except Exception as error:
            check_static_fields(self, error)
            raise


def prior(
    oracle: Oracle,
    dummy: Any = "balanced",
    *,
    dummy_size: int | None = None,
    closed_form: bool = True,
) -> Prior:
    """Builds P₀, the distribution of `oracle.fit` on the dummy sample (Definition 8).

    Args:
        oracle: The private learner.
        dummy: "balanced" labels x̄ with −1 and +1 equally often. "one_label", as in the paper,
            labels it −1. A pair (xs, ys) is used as the dummy sample itself.
        dummy_size: The dummy sample's size. The default is m₀ = m(¼, ½), or 64 if that is unknown.
        closed_form: Whether to use the oracle's closed form, if it has one, instead of `fit`. It
            applies only to the balanced sample of the default size.

    Returns:
        A pytree whose `sample(key, count=None)` draws one hypothesis, or `count` stacked ones.

    >>> prl.prior(prl.oracles.thresholds(16)).sample(jax.random.key(0), 5).shape
    (5,)
    """
    oracle = validate_component("oracle", oracle)
    dummy, dummy_size, examples = validate_dummy(oracle, dummy, dummy_size)
    size = get_dummy_sample_size(oracle, dummy, dummy_size, closed_form)
    if size:
        num_bytes = size * (4 + count_bytes(jax.eval_shape(get_dummy_instance, oracle)))
        advice = "raise epsilon, lower dummy_size"
        arguments.check_memory_limit(f"a dummy sample of {size:,} examples", num_bytes, advice)
    elif (support_size := getattr(oracle, "support_size", None)) is not None:
        arguments.validate_int("support_size", support_size)  # A hypothesis is an int32 index.
    return Prior(oracle, dummy, size, examples)
