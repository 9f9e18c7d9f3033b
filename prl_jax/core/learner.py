"""The base class of the online learners: input validation, compiled steps and error codes."""

import abc
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core import arguments
from prl_jax.core.classes import (
    get_error_label,
    get_num_classes,
    is_valid_label,
    validate_class,
)
from prl_jax.core.domains import Domain
from prl_jax.core.faults import (
    Fault,
    FaultError,
    check,
    fault_if,
    get_first_fault,
    get_setting_fault,
    grow_buffers,
    has_full_buffer,
)
from prl_jax.core.randomness import to_threefry_key, validate_keys
from prl_jax.core.retracing import retraceable_jit
from prl_jax.core.trees import check_static_fields
from prl_jax.core.types import Array, ArrayLike, Instance, Key, Label, OnlineLearner, State

STEP_METHODS = ("init", "predict", "update", "_init", "_predict", "_update")
"""The methods that define a learner's behaviour. Overriding one disables inherited fast paths."""


def validate_state_argument[**P, T](method: Callable[P, T]) -> Callable[P, T]:
    """Decorates a learner's public `method(self, state, ...)` with errors for common misuse.

    Python would report an omitted `state` as a missing last argument, and a batch of states could
    broadcast to a wrong result. A failure is also checked for a field that lacks `static()`.
    """
    _, *parameters = inspect.signature(method).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    signature = f"{method.__name__}({', '.join(names)})"

    @functools.wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        learner: Any = args[0]
        state = args[1] if len(args) > 1 else kwargs.get("state")
        if not hasattr(state, "fault"):
            raise _make_state_error(state, signature)
        _check_unbatched(state)
        try:
            return method(*args, **kwargs)
        except Exception as error:
            check_static_fields(learner, error)
            is_missing_field = isinstance(error, AttributeError) and type(error.obj) is type(state)
            if is_missing_field and type(state) is not type(get_state_shape(learner)):
                raise _make_state_error(state, signature) from None
            raise

    return call


def _make_state_error(value: Any, signature: str) -> TypeError:
    actual = "an array" if isinstance(value, np.ndarray | jax.Array) else type(value).__name__
    return TypeError(
        f"the first argument of `{signature}` must be the state that `init(key)` or the last "
        f"`update` returned, got {actual}"
    )


def _check_unbatched(state: Any) -> None:
    if batch_shape := np.shape(state.fault):
        raise ValueError(
            f"`state` must be one state, got a batch of shape {batch_shape}; select one seed of a "
            "sweep with `trace[i].state`, or map the method over the batch with `jax.vmap`"
        )


class Learner(abc.ABC):
    """A base class for online learners, which validates input and compiles each step.

    A subclass is a `pytree` class. It implements `_init(key)`, `_predict(state, x)` and
    `_update(state, x, y, weight)` for valid input, and its state is a `pytree` class with an int32
    `fault` field. Eager calls then raise on invalid input, and traced calls set `fault`. A scalar
    leaf of the learner that is NaN sets `Fault.BAD_SETTING`. If the subclass is also `Multiclass`,
    its labels and predictions are class indices instead of −1 and +1.
    """

    @property
    def domain(self) -> Domain:
        """The instances that the learner accepts."""
        return Domain()

    @property
    def max_window(self) -> int:
        """The maximum number of rounds in one call of `play_window`, or 0 to disable windows."""
        return 0

    @property
    def seeds_per_block(self) -> int:
        """The maximum number of seeds that a CPU core vectorises in a round-by-round game."""
        return 1

    @property
    def advice_when_slow(self) -> str | None:
        """A performance hint that is shown during a slow game, or None."""
        return None

    def padded(self) -> "Learner":
        """Returns an equivalent learner in which sizes such as N and B are leaves.

        Learners of similar sizes then share one compiled program. The result must make the same
        predictions, and its state must equal this learner's with padding at the end of some axes.
        `online_bbm` then also appends unused copies, which must not affect the others. The default
        returns `self`, which disables padding.
        """
        return self

    def play_window(
        self, state: State, xs: Instance, ys: Label, count: Array
    ) -> tuple[State, Label]:
        """Plays a window: consecutive rounds whose examples are known in advance.

        Args:
            state: The state before the first round.
            xs: Instances, stacked on a first axis of size W.
            ys: Their labels, with shape [W].
            count: The number of rounds to play, at most W. Later examples are padding.

        Returns:
            The state after `count` rounds, and the predictions, with shape [W].
        """
        raise NotImplementedError(f"{type(self).__name__} does not implement play_window")

    def init(self, key: Key) -> State:
        """Returns the initial state. `key` determines all of the learner's later randomness."""
        try:
            return _init(self, validate_keys("key", key))
        except Exception as error:
            check_static_fields(self, error)
            raise

    @validate_state_argument
    def predict(self, state: State, x: Instance) -> Label:
        """Applies the current round's hypothesis h_t to one instance.

        Returns:
            An int32 label. Under a JAX transformation, an error gives 0, or −1 if the learner is
            `Multiclass`.

        Raises:
            TypeError: If `state` is omitted, or is not a state.
            ValueError: If `x` is outside the domain, or `state` is a batch of states.
            FaultError: If `state` has an error code, or `_predict` does not return a label.
        """
        prediction = _predict(self, state, self._preserve_dtype(x))
        is_tracer = isinstance(prediction, jax.core.Tracer)
        if is_tracer or np.asarray(prediction) != get_error_label(self):
            return prediction
        self.domain.validate_instance(x)  # Its message is more specific than an error code's.
        check(state)
        raise FaultError(Fault.BAD_PREDICTION)

    @validate_state_argument
    def update(self, state: State, x: Instance, y: ArrayLike, weight: ArrayLike = 1.0) -> State:
        """Learns one example, and samples the next round's hypothesis.

        Args:
            state: The current state, which is not modified.
            x: The instance.
            y: Its label: −1 or +1, or a class index if the learner is `Multiclass`.
            weight: The example's importance weight, in [0, 1]. The update may apply it in
                expectation, by learning the example with this probability.

        Returns:
            The next state. Under a JAX transformation, an error sets its `fault` field.

        Raises:
            TypeError: If `state` is omitted, or is not a state.
            ValueError: If `x`, `y` or `weight` is invalid, or `state` is a batch of states.
            FaultError: If `state` has an error code, or the update sets one.
        """
        x, num_classes = self._preserve_dtype(x), get_num_classes(self)
        y = validate_class(y, num_classes) if num_classes else arguments.validate_label(y)
        if not isinstance(weight, jax.core.Tracer):
            weight = arguments.validate_float("weight", weight, 0, 1, closed="[]")
        # Transferring a host scalar costs as much as a small step, so weight 1 is passed as None.
        step_weight = None if type(weight) is float and weight == 1 else weight
        while True:
            next_state = _update(self, state, x, y, step_weight)
            if isinstance(next_state.fault, jax.core.Tracer) or not np.asarray(next_state.fault):
                return next_state
            self.domain.validate_instance(x)
            if not has_full_buffer(next_state.fault):
                check(next_state)
            state = grow_buffers(check(state))

    def _preserve_dtype(self, x: Any) -> Instance:
        """Returns `x` in a form whose value `jit` preserves. It would wrap a 64-bit integer.

        Validation on the host costs more than a step, so an array that `jit` accepts without loss
        is validated only in the compiled step.
        """
        if isinstance(x, np.generic):
            x = np.asarray(x)  # `jit` dispatches on an array in half the time of a NumPy scalar.
        is_array = isinstance(x, (np.ndarray, jax.Array))
        if is_array and (x.dtype.kind == "f" or (x.dtype.kind in "iu" and x.dtype.itemsize <= 4)):
            return x
        return self.domain.validate_instance(x)

    @abc.abstractmethod
    def _init(self, key: Key) -> State:
        """Returns the initial state for a typed Threefry key."""

    @abc.abstractmethod
    def _predict(self, state: Any, x: Instance) -> Label:
        """Returns the label of an instance that has been cast to the domain's dtype."""

    @abc.abstractmethod
    def _update(self, state: Any, x: Instance, y: Label, weight: Array) -> State:
        """Returns the next state for an int32 label and a float32 weight, 0 after an error."""


def get_padded_size(size: int) -> int:
    """Rounds `size` up to 16, 64 or 256, with at most 75% padding. Other sizes are unchanged."""
    return next((padded for padded in (64, 16, 256) if padded // 4 <= size <= padded), size)


def is_overridden(component: Any, methods: Iterable[str], fast_path: str) -> bool:
    """Returns whether a subclass overrides one of `methods` but inherits the method `fast_path`.

    The inherited fast path would then bypass the override, so the caller must not use it.
    """
    for cls in type(component).__mro__:
        if fast_path in vars(cls):
            return False
        if any(method in vars(cls) for method in methods):
            return True
    return False


def get_max_window(learner: OnlineLearner) -> int:
    """Returns `learner.max_window`, or 0 unless `play_window` may replace the learner's steps."""
    if not isinstance(learner, Learner) or is_overridden(learner, STEP_METHODS, "play_window"):
        return 0
    return learner.max_window


def get_seeds_per_block(learner: OnlineLearner) -> int:
    """Returns `learner.seeds_per_block`, or 1 for a learner that is not a `Learner`."""
    return learner.seeds_per_block if isinstance(learner, Learner) else 1


def get_input_fault(
    domain: Domain, x: Instance, y: Array, batch_axes: int = 0, num_classes: int | None = None
) -> Array:
    """Returns `BAD_LABEL`, `BAD_CLASS`, `BAD_INSTANCE` or 0 for each entry of `y`."""
    label_fault = Fault.BAD_CLASS if num_classes else Fault.BAD_LABEL
    return get_first_fault(
        fault_if(~is_valid_label(y, num_classes), label_fault),
        fault_if(~domain.contains(x, batch_axes), Fault.BAD_INSTANCE),
    )


def get_state_shape(learner: OnlineLearner) -> State:
    """Returns the shapes and dtypes of the learner's initial state, without allocating it."""
    return _init_with_fixed_key.eval_shape(learner)


@jax.jit
def _init_with_fixed_key(learner: OnlineLearner) -> State:
    return learner.init(jax.random.key(0))


@retraceable_jit
def _init(learner: Learner, key: Key) -> State:
    state = learner._init(to_threefry_key(key))
    if not hasattr(state, "fault"):  # A `Team` may have such a state.
        return state
    fault = get_first_fault(get_setting_fault(learner), state.fault)
    return dataclasses.replace(state, fault=fault)


@retraceable_jit
def _predict(learner: Learner, state: State, x: Instance) -> Label:
    x = jax.tree.map(jnp.asarray, x)
    is_valid = learner.domain.contains(x) & (state.fault == 0)
    prediction = jnp.asarray(learner._predict(state, learner.domain.cast(x)))
    # The test precedes the cast, which would convert True or 1.5 to a label.
    is_valid &= is_valid_label(prediction, get_num_classes(learner))
    return jnp.where(is_valid, prediction.astype(jnp.int32), get_error_label(learner))


@retraceable_jit
def _update(learner: Learner, state: State, x: Instance, y: Array, weight: Any) -> State:
    x, y = jax.tree.map(jnp.asarray, (x, y))
    weight = jnp.asarray(1 if weight is None else weight, jnp.float32)
    fault = get_first_fault(
        state.fault,
        get_setting_fault(learner),  # `state` may come from a learner with other settings.
        get_input_fault(learner.domain, x, y, num_classes=get_num_classes(learner)),
        fault_if(~((weight >= 0) & (weight <= 1)), Fault.BAD_WEIGHT),
    )
    next_state = learner._update(
        dataclasses.replace(state, fault=fault),
        learner.domain.cast(x),
        y.astype(jnp.int32),
        jnp.where(fault == 0, weight, 0),
    )
    return dataclasses.replace(next_state, fault=get_first_fault(fault, next_state.fault))
