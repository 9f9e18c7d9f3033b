"""Guarantees of the weak learner: the expert loss ℓ(N) of Lemma 9, and the edge of Lemma 10.

N is the number of experts, η the step size, γ the edge and P₀ the oracle's output distribution on
the dummy sample.
"""

import dataclasses
import decimal
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from prl_jax.core import arguments
from prl_jax.core.prior import DUMMY_SAMPLES, get_weak_sample_size
from prl_jax.core.trees import get_class_name, is_traced, reject_factory
from prl_jax.core.types import Oracle

MAX_LOG_EXPERTS = 1e5
"""The largest ln N of a plan. N is a Python int, so it may exceed the range of a float."""

AGNOSTIC_ALPHAS = [0.5 * 2 ** (-step / 4) for step in range(1, 41)]
"""The error levels α at which an agnostic plan applies Lemma 9, instead of ¼."""

_MAX_EXPONENT = 700
"""exp(±700) is within the normal range of float64."""


@dataclasses.dataclass(frozen=True)
class ExpertLoss:
    """ℓ(N), an upper bound on the expected error of the best of N draws from P₀.

    Attributes:
        evaluate: maps N to ℓ(N).
        min_log_experts: the ln N at which a search over N starts. No smaller N has an edge.
    """

    evaluate: Callable[[int], float]
    min_log_experts: float


def compute_log_hit_probability(
    oracle: Oracle, dummy: str, dummy_size: int | None = None, alpha: float = 0.25
) -> float | None:
    """Computes ln p, where p = ½·exp(−ε·m) ≤ P[a draw from P₀ has error at most α] (Lemma 9).

    Args:
        oracle: the private learner.
        dummy: the kind of dummy sample.
        dummy_size: m, the size of the dummy sample. By default m(α, ½), which is the oracle's
            `sample_complexity(α, ½)`.
        alpha: α.

    Returns:
        ln p, or None if ε is traced, δ > 0, m(α, ½) is unknown, or m < m(α, ½). Lemma 4 compares
        the m dummy examples with m real examples, which must suffice for error α.
    """
    if is_traced(oracle.epsilon) or getattr(oracle, "delta", 0) > 0:
        return None
    # An explicit size is compared with m(α, ½) itself, which "one_label" does not round up to even.
    required_size = get_weak_sample_size(oracle, "one_label" if dummy_size else dummy, alpha)
    sample_size = dummy_size or required_size
    if required_size is None or sample_size is None or sample_size < required_size:
        return None
    epsilon = arguments.validate_float("epsilon", oracle.epsilon, 0, closed="[")
    return -math.log(2) - epsilon * sample_size


def compute_num_experts(log_num_experts: float) -> int:
    """Computes ⌈exp(log_num_experts)⌉ as a Python int, which may exceed the range of a float."""
    if log_num_experts > MAX_LOG_EXPERTS:
        raise ValueError(
            f"num_experts would be exp({log_num_experts:.4g}), above the limit of "
            f"exp({MAX_LOG_EXPERTS:g})"
        )
    return math.ceil(decimal.Context().exp(decimal.Decimal(log_num_experts)))


def lemma9_num_experts(
    oracle: Oracle, dummy: str = "balanced", *, dummy_size: int | None = None
) -> int:
    """Computes the number of experts of Lemma 9, N = ⌈2·ln 16·exp(ε·m₀)⌉.

    With probability at least 15/16, one of N draws from P₀ has error at most ¼.

    Args:
        oracle: an ε-DP learner with a known sample complexity m₀ = m(¼, ½).
        dummy: the kind of dummy sample, "balanced" or "one_label".
        dummy_size: the size of the dummy sample, at least m₀. It replaces m₀ in the formula.

    Returns:
        N, as a Python int.

    Raises:
        ValueError: if δ > 0, m₀ is unknown, or `dummy_size` is below m₀.

    >>> f"{prl.lemma9_num_experts(prl.oracles.thresholds(16)):.1e}"
    '2.2e+13'
    """
    reject_factory("oracle", oracle)
    dummy = arguments.validate_choice("dummy", dummy, DUMMY_SAMPLES)
    dummy_size = arguments.validate_optional_int("dummy_size", dummy_size, 2**63)
    log_probability = compute_log_hit_probability(oracle, dummy, dummy_size)
    if log_probability is None:
        raise ValueError(
            "Lemma 9's num_experts requires pure privacy and a known sample_complexity(0.25, 0.5) "
            f"of at most dummy_size, which {get_class_name(oracle)} lacks; "
            "pass an integer num_experts"
        )
    return compute_num_experts(math.log(math.log(16)) - log_probability)


def has_declared_expert_loss(oracle: Oracle, dummy: str, dummy_size: int | None) -> bool:
    """Returns whether `oracle.expert_loss` exists and applies: only to the default dummy sample."""
    return dummy == "balanced" and dummy_size is None and hasattr(oracle, "expert_loss")


def get_expert_loss(
    oracle: Any, dummy: str, dummy_size: int | None, alpha: float = 0.25
) -> ExpertLoss | None:
    """Returns the oracle's declared ℓ(N), or else that of Lemma 9, α + (1 − α)(1 − p)^N.

    The arguments and p are those of `compute_log_hit_probability`. The result is None if no ℓ(N)
    is proved.
    """

    def evaluate_declared(num_experts: int) -> float:
        # ℓ is non-increasing, so capping N to the range of a float keeps the bound valid.
        loss = float(oracle.expert_loss(min(num_experts, 10**300)))
        return arguments.validate_float("the result of expert_loss", loss, 0, closed="[]")

    if has_declared_expert_loss(oracle, dummy, dummy_size):
        return ExpertLoss(evaluate_declared, 0.0)
    log_probability = compute_log_hit_probability(oracle, dummy, dummy_size, alpha)
    if log_probability is None:
        return None
    # (1 − p)^N = exp(−N·rate) with rate = −ln(1 − p), which equals p where p underflows.
    log_rate = log_probability
    if log_probability > -_MAX_EXPONENT:
        log_rate = math.log(-math.log1p(-math.exp(log_probability)))

    def evaluate_lemma9(num_experts: int) -> float:
        miss_probability = math.exp(-math.exp(min(math.log(num_experts) + log_rate, _MAX_EXPONENT)))
        return alpha + (1 - alpha) * miss_probability

    return ExpertLoss(evaluate_lemma9, -log_probability)


def _compute_one_minus_exp(step_size: Any) -> Any:
    """Computes 1 − e^−η, in float64 unless `step_size` is traced."""
    return -(jnp if is_traced(step_size) else np).expm1(-step_size)


def compute_loss_factor(step_size: Any) -> Any:
    """Computes c = η / (1 − e^−η).

    Multiplicative weights makes at most c·L + T₀ expected mistakes if its best expert makes L.
    """
    return step_size / _compute_one_minus_exp(step_size)


def compute_excess_loss(log_num_experts: Any, step_size: Any) -> Any:
    """Computes the excess loss of Definition 6, T₀ = ln N / (1 − e^−η). The arguments broadcast."""
    return log_num_experts / _compute_one_minus_exp(step_size)


def compute_edge(expert_loss: Any, log_num_experts: Any, step_size: Any, memory: int | None) -> Any:
    """Computes the edge γ = ½ − c·ℓ(N) − T₀/m. The first three arguments broadcast.

    Args:
        expert_loss: ℓ(N).
        log_num_experts: ln N.
        step_size: η.
        memory: m, the number of examples between restarts, each of which costs T₀. With None,
            the last term is 0.

    Returns:
        γ, capped at the largest float32 below ½. A value of at most 0 guarantees nothing.
    """
    restart_loss = compute_excess_loss(log_num_experts, step_size) / memory if memory else 0
    edge = 0.5 - compute_loss_factor(step_size) * expert_loss - restart_loss
    return edge.clip(max=0.5 - 2.0**-25)


def compute_regret_bound(
    log_num_experts: Any, step_size: Any, num_rounds: Any, memory: int | None
) -> Any:
    """Computes ⌈T/m⌉·ln N / η + η·T / 8, the regret bound of multiplicative weights.

    T is `num_rounds`, which may be an array. The weights restart every m = `memory` rounds, or
    never if it is None.
    """
    num_blocks = -(-num_rounds // memory) if memory else 1
    return num_blocks * log_num_experts / step_size + step_size * num_rounds / 8
