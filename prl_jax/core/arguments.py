"""Validation of arguments. Each error names the argument, its value and the allowed values."""

import math
import numbers
import os
from collections.abc import Collection
from decimal import Decimal
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core.trees import is_traced

MAX_ROUNDS = 2**31 - 2**16
"""The longest game. The int32 round counter must not overflow in a chunk that passes the end."""

MAX_BOOSTERS = 2**17
"""The largest number B of weak learners in a booster."""

MAX_CAPACITY = 2**28
"""The largest number of examples in one weak learner's replay buffer."""


def _is_numeric(array: Any) -> bool:
    """Returns whether the dtype is an integer or a real floating-point type."""
    return array.dtype.kind in "iuf" or array.dtype == jax.dtypes.bfloat16


def validate_int(name: str, value: Any, low: int = 1, high: float = 2**31 - 1) -> int:
    """Returns `value` as an int in [low, high]. An integral float, such as 1e6, is accepted.

    Raises:
        ValueError: If `value` is traced, is not integral, or is outside the range.
    """
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0 and not is_traced(value):
        value = value.item()
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and value != math.inf and value == int(value)):
        allowed = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise ValueError(f"{name} must be an integer {allowed}, got {value!r}")
    return int(value)


def validate_optional_int(name: str, value: Any, high: float) -> int | None:
    """Returns None for None, and otherwise `value` as an int in [1, high]."""
    return None if value is None else validate_int(name, value, high=high)


def validate_float(
    name: str, value: Any, low: float, high: float = math.inf, *, closed: str = ""
) -> Any:
    """Checks that `value` is a real scalar in the interval from `low` to `high`.

    Args:
        name: The argument's name, for the error message.
        value: A concrete or traced scalar.
        low: The lower endpoint, which is excluded unless `closed` contains "[".
        high: The upper endpoint, which is excluded unless `closed` contains "]".
        closed: "", "[", "]" or "[]".

    Returns:
        A Python float for a concrete value. A traced value cannot raise, so the result is then a
        traced float that is NaN outside the interval, which `get_setting_fault` detects.

    Raises:
        ValueError: If `value` is not a real scalar, or is concrete and outside the interval.
    """
    number: Any
    if type(value) is float:
        number = value
    elif isinstance(value, jax.core.Tracer):
        number = _to_traced_float(value)
    else:
        array = np.asarray(None if is_traced(value) else value)
        number = float(array) if array.ndim == 0 and _is_numeric(array) else math.nan
    is_above = number >= low if "[" in closed else number > low
    is_below = number <= high if "]" in closed else number < high
    if isinstance(number, jax.core.Tracer):
        return jnp.where(is_above & is_below, number, math.nan)
    if not (is_above and is_below):
        left, right = "[" if "[" in closed else "(", "]" if "]" in closed else ")"
        raise ValueError(
            f"{name} must be a number in {left}{low:g}, {high:g}{right}, got {value!r}"
        )
    return number


def _to_traced_float(tracer: Any) -> Any:
    """Casts a traced real scalar to a float of at least 32 bits. Any other tracer gives NaN."""
    if tracer.ndim or not _is_numeric(tracer):
        return math.nan
    is_wide_float = tracer.dtype.kind == "f" and tracer.dtype.itemsize >= 4
    return tracer if is_wide_float else tracer.astype(np.float32)


def validate_step_size(value: Any) -> Any:
    """Validates η in (0, 10⁶]. A larger η times a cumulative loss could overflow float32."""
    return validate_float("step_size", value, 0, 1e6, closed="]")


def validate_epsilon(value: Any) -> Any:
    """Validates ε in (0, 10²⁰]. A larger ε times an error count could overflow float32."""
    return validate_float("epsilon", value, 0, 1e20, closed="]")


def validate_choice(name: str, value: Any, allowed: Collection[str]) -> str:
    """Returns `value` if it is one of the `allowed` strings, and otherwise raises `ValueError`."""
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, got {value!r}")
    return value


def validate_bounds(value: Any, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """Broadcasts the feature bounds `value = (low, high)` to two vectors of shape [dim].

    Raises:
        ValueError: Unless low < high elementwise and both are in the range of float32.
    """
    try:
        low, high = (np.broadcast_to(np.asarray(endpoint, float), dim) for endpoint in value)
    except (TypeError, ValueError):
        low = high = np.zeros(1)
    if not ((low > -1e38) & (low < high) & (high < 1e38)).all():
        raise ValueError(
            "bounds must be (low, high), finite, with low < high and each a scalar or a vector of "
            f"length {dim}, got {value!r}"
        )
    return low, high


def is_label(y: Any) -> Any:
    """Returns whether each entry of a concrete or traced array is −1 or +1. True is no label."""
    return (abs(y) == 1) & (y.dtype != bool)


def validate_labels(ys: Any) -> Any:
    """Returns concrete labels as int32, and traced labels unchanged and unchecked.

    Raises:
        ValueError: If a concrete entry is not −1 or +1.
    """
    if is_traced(ys):
        return ys
    ys = np.asarray(ys)
    is_valid = is_label(ys) if _is_numeric(ys) else np.zeros(ys.shape, bool)
    if not is_valid.all():
        index = int(np.argmin(is_valid))
        location = f" at index {index}" if ys.ndim else ""
        raise ValueError(
            f"labels must be -1 or +1, got {ys.item(index)!r}{location}; "
            "for 0/1 labels, pass 2 * y - 1; for more classes, use prl.one_vs_rest and "
            "adversaries.stream(xs, ys, num_classes=K)"
        )
    return ys.astype(np.int32)


def validate_label(y: Any) -> Any:
    """Applies `validate_labels` to the label of one `update`, which must be a scalar."""
    if isinstance(y, int | np.integer) and not isinstance(y, bool) and y in (-1, 1):
        return int(y)
    return validate_scalar_label(validate_labels(y))


def validate_scalar_label(y: Any) -> Any:
    """Returns `y` if it has no axis, as the label of one `update` must."""
    if np.ndim(y):
        raise ValueError(f"update takes one label, got shape {np.shape(y)}; use play for many")
    return y


def validate_sample(xs: Any, ys: Any) -> None:
    """Raises `ValueError` unless `ys` has shape [n], n ≥ 1, and each leaf of `xs` has n rows."""
    if np.ndim(ys) != 1:
        raise ValueError(f"ys must have one axis, got shape {np.shape(ys)}")
    if len(ys) == 0:
        raise ValueError("xs and ys are empty; there must be at least one example")
    for leaf in jax.tree.leaves(xs):
        if leaf.shape[:1] != (len(ys),):
            raise ValueError(
                f"xs and ys must have the same length, got shape {leaf.shape} and {len(ys)} labels"
            )


def check_memory_limit(description: str, num_bytes: int, advice: str) -> None:
    """Raises `ValueError` before an allocation that exceeds `PRL_JAX_MAX_GIB` (by default 4).

    Args:
        description: What would be allocated, as the subject of the error message.
        num_bytes: The size of the allocation.
        advice: How the caller can reduce the size.
    """
    limit_gib = float(os.environ.get("PRL_JAX_MAX_GIB", "4"))
    if num_bytes > limit_gib * 2**30:
        raise ValueError(
            f"{description} would need {Decimal(num_bytes) / 2**30:.3g} GiB of memory, over the "
            f"limit of {limit_gib:g} GiB; {advice}, or raise PRL_JAX_MAX_GIB"
        )
