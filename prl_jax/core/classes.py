"""Label spaces. Binary labels are −1 and +1, and multiclass labels are 0 to `num_classes` − 1."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from prl_jax.core import arguments
from prl_jax.core.trees import PytreeAdapter, get_class_name, is_traced, validate_component

MAX_CLASSES = 128
"""The largest number of classes. A trace stores its predictions as int8."""

NO_CLASS = -1
"""The prediction of a multiclass learner after a fault."""


class Multiclass:
    """A mixin for a learner or an adversary whose labels are 0 to `num_classes` − 1.

    Any other component is binary. The two players of a game must have the same label space.

    Attributes:
        num_classes: The number of classes, from 2 to 128. It must be static.
    """

    num_classes: int


def get_num_classes(component: Any) -> int | None:
    """Returns `component.num_classes` for a `Multiclass` component, and None for a binary one."""
    if isinstance(component, PytreeAdapter):
        component = component.wrapped
    return (
        validate_num_classes(component.num_classes) if isinstance(component, Multiclass) else None
    )


def validate_num_classes(num_classes: Any) -> int:
    """Returns `num_classes` as an int from 2 to `MAX_CLASSES`."""
    return arguments.validate_int("num_classes", num_classes, low=2, high=MAX_CLASSES)


def is_class(y: Any, num_classes: int) -> Any:
    """Returns whether each entry of a concrete or traced array is a class index. True is not."""
    return (y >= 0) & (y <= num_classes - 1) & (y % 1 == 0) & (y.dtype != bool)


def is_valid_label(y: Any, num_classes: int | None) -> Any:
    """Returns whether each entry is a class index or, without `num_classes`, is −1 or +1."""
    return is_class(y, num_classes) if num_classes else arguments.is_label(y)


def get_error_label(learner: Any) -> int:
    """Returns the prediction that stands for an error, which is outside the label space."""
    return NO_CLASS if get_num_classes(learner) else 0


def validate_classes(ys: Any, num_classes: int) -> Any:
    """Returns concrete class indices as int32, and traced ones unchanged and unchecked.

    Raises:
        ValueError: If a concrete entry is not an integer from 0 to `num_classes` − 1.
    """
    if is_traced(ys):
        return jnp.asarray(ys)
    ys = np.asarray(ys)
    with np.errstate(invalid="ignore"):  # The remainder of infinity is NaN.
        is_valid = is_class(ys, num_classes) if ys.dtype.kind in "iuf" else np.zeros(ys.shape, bool)
    if not is_valid.all():
        index = int(np.argmin(is_valid))
        location = f" at index {index}" if ys.ndim else ""
        raise ValueError(
            f"with num_classes={num_classes}, labels must be integers from 0 to {num_classes - 1}, "
            f"got {ys.item(index)!r}{location}"
        )
    return ys.astype(np.int32)


def validate_class(y: Any, num_classes: int) -> Any:
    """Applies `validate_classes` to the label of one `update`, which must be a scalar."""
    return arguments.validate_scalar_label(validate_classes(y, num_classes))


def validate_binary_learner(learner: Any) -> Any:
    """Applies `validate_component`, and raises `ValueError` if `learner` is `Multiclass`."""
    learner = validate_component("learner", learner)
    if num_classes := get_num_classes(learner):
        raise ValueError(
            f"`learner` must be binary, got a {get_class_name(learner)} with "
            f"num_classes={num_classes}; apply one_vs_rest last, to the complete binary learner"
        )
    return learner


def check_label_spaces(learner: Any, adversary: Any) -> None:
    """Raises `ValueError` unless both players are binary, or have the same `num_classes`."""
    learner_classes, adversary_classes = get_num_classes(learner), get_num_classes(adversary)
    if learner_classes == adversary_classes:
        return
    advice = f"use prl.one_vs_rest(binary_learner, {adversary_classes})"
    if adversary_classes is None:
        advice = (
            f"use adversaries.stream(xs, ys, num_classes={learner_classes}), or an adversary that "
            "subclasses prl.Multiclass"
        )
    raise ValueError(
        f"the learner {get_class_name(learner)} has {_describe_labels(learner_classes)}, but the "
        f"adversary {get_class_name(adversary)} has {_describe_labels(adversary_classes)}; {advice}"
    )


def _describe_labels(num_classes: int | None) -> str:
    return f"the labels 0 to {num_classes - 1}" if num_classes else "the labels -1 and +1"
