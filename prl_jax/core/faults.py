"""Result codes for errors in compiled code, where no exception can be raised.

A state stores the code of its first error in its `fault` field and keeps it in all later rounds.
The host converts a non-zero code to a `FaultError`.
"""

import abc
import enum
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core.types import Array, ArrayLike, PyTree


class Fault(enum.IntEnum):
    """The error codes in the `fault` field of a state or a trace.

    Under a JAX transformation, a learner whose state has a non-zero code predicts 0, or −1 if it
    is multiclass.

    Attributes:
        NONE: No error.
        BAD_LABEL: A label was not −1 or +1.
        BAD_INSTANCE: An instance was outside the learner's domain.
        BAD_WEIGHT: An example's weight was outside [0, 1].
        OUT_OF_COPIES: `fresh_copies` was updated more than `horizon` times.
        BUFFER_FULL: A replay buffer reached its capacity under a JAX transformation.
        RACE_TOO_LONG: Sampling one expert took more than `max_draws` draws.
        OUT_OF_EXAMPLES: A game had more rounds than its stream has examples.
        BAD_PREDICTION: A learner or a hypothesis predicted a value other than −1 or +1.
        NOT_FINITE: A learner's weights became NaN or infinite.
        SEARCH_TOO_LONG: `standard_optimal` exceeded `max_work`.
        BAD_SETTING: A scalar hyperparameter was NaN, or was traced and outside its range.
        PAST_HORIZON: A private learner was updated more often than its privacy proof allows.
        BAD_CLASS: A multiclass label was not an integer from 0 to `num_classes` − 1.
    """

    NONE = 0
    BAD_LABEL = 1
    BAD_INSTANCE = 2
    BAD_WEIGHT = 3
    OUT_OF_COPIES = 4
    BUFFER_FULL = 5
    RACE_TOO_LONG = 6
    OUT_OF_EXAMPLES = 7
    BAD_PREDICTION = 8
    NOT_FINITE = 9
    SEARCH_TOO_LONG = 10
    BAD_SETTING = 11
    PAST_HORIZON = 12
    BAD_CLASS = 13


_MESSAGES = {
    Fault.BAD_LABEL: "a label was not -1 or +1; for 0/1 labels, pass 2 * y - 1",
    Fault.BAD_INSTANCE: (
        "an instance was NaN, infinite, outside the learner's domain, or unlike the earlier ones "
        "in shape or dtype"
    ),
    Fault.BAD_WEIGHT: "a weight was not in [0, 1]",
    Fault.OUT_OF_COPIES: (
        "fresh_copies was played past its horizon and ran out of copies; raise the horizon"
    ),
    Fault.BUFFER_FULL: (
        "the buffer of passed examples is full, and cannot grow under jit, vmap or scan; "
        "raise the plan's capacity, set its memory, or call play or sweep outside them"
    ),
    Fault.RACE_TOO_LONG: (
        "the race drew max_draws experts and none fit the passed examples, as happens "
        "with noisy labels or a one-label dummy sample; lower num_experts, use "
        "pooled(oracle, size), or raise the plan's max_draws"
    ),
    Fault.OUT_OF_EXAMPLES: "the stream ran out of examples; lower num_rounds",
    Fault.BAD_PREDICTION: (
        "a prediction was not -1 or +1, or not a class of a multiclass learner; check `predict` or "
        "`evaluate`"
    ),
    Fault.NOT_FINITE: (
        "the weights became NaN or infinite; scale the features or lower learning_rate"
    ),
    Fault.SEARCH_TOO_LONG: (
        "standard_optimal exceeded max_work while comparing two Littlestone dimensions; "
        "raise max_work, or use halving"
    ),
    Fault.BAD_SETTING: (
        "a scalar setting, such as step_size, edge, epsilon, share, learning_rate or rate, was "
        "NaN or outside its range; pass the value to the factory outside jit and vmap to see the "
        "argument's name and range"
    ),
    Fault.PAST_HORIZON: (
        "a private learner was played past the horizon on which its privacy guarantee depends; "
        "build it with a horizon of at least the number of rounds"
    ),
    Fault.BAD_CLASS: "a label was not an integer from 0 to num_classes - 1",
}


class FaultError(ValueError):
    """Raised for a state or a trace with a non-zero error code.

    Attributes:
        fault: The `Fault` code.
    """

    def __init__(self, fault: int) -> None:
        super().__init__(fault)
        self.fault = Fault(fault)

    def __str__(self) -> str:
        return _MESSAGES[self.fault]


def check[T](trace_or_state: T) -> T:
    """Converts the error code of a trace or a state to an exception.

    Eager calls do this automatically. Call it on the result of a `jit`, `vmap` or `scan`.

    Args:
        trace_or_state: A trace, a state, or a pytree of them, with or without batch axes.

    Returns:
        The argument, unchanged.

    Raises:
        FaultError: If any `fault` entry is non-zero.

    >>> learner = prl.sampled_experts(prl.oracles.thresholds(8), num_experts=4, step_size=1.0)
    >>> state = jax.jit(learner.update)(learner.init(jax.random.key(0)), 3, 0)
    >>> prl.check(state)
    Traceback (most recent call last):
    prl_jax.core.faults.FaultError: a label was not -1 or +1; for 0/1 labels, pass 2 * y - 1
    """
    for node in jax.tree.leaves(trace_or_state, is_leaf=lambda node: hasattr(node, "fault")):
        codes = np.asarray(get_fault(node))
        if codes.any():
            raise FaultError(codes[codes != 0][0])
    return trace_or_state


def get_fault(state: Any) -> Any:
    """Returns `state.fault`, or `Fault.NONE` for a state without that field."""
    return getattr(state, "fault", np.int32(Fault.NONE))


def fault_if(condition: ArrayLike, fault: Fault) -> Array:
    """Returns an int32 array that is `fault` where `condition` is true and 0 elsewhere."""
    return jnp.where(condition, np.int32(fault), np.int32(Fault.NONE))


def get_first_fault(*codes: ArrayLike) -> Array:
    """Returns the first non-zero code elementwise, so that a later error never hides its cause."""
    first = jnp.asarray(codes[-1], jnp.int32)
    for code in codes[-2::-1]:
        first = jnp.where(code != 0, code, first)
    return first


def get_setting_fault(component: PyTree) -> Array:
    """Returns `Fault.BAD_SETTING` if a scalar leaf of `component` is NaN, and otherwise 0.

    `validate_float` replaces a traced setting that is outside its range with NaN. This one check
    therefore covers every range of every nested learner, oracle and adversary.
    """
    has_nan: Any = np.False_
    for leaf in jax.tree.leaves(component):
        if jnp.ndim(leaf) == 0 and jnp.issubdtype(jnp.result_type(leaf), jnp.floating):
            has_nan |= jnp.isnan(leaf)
    return fault_if(has_nan, Fault.BAD_SETTING)


class Growable(abc.ABC):
    """A buffer in a state, which an eager call enlarges instead of raising `BUFFER_FULL`."""

    @abc.abstractmethod
    def double_capacity(self) -> Self:
        """Returns the same contents with twice the capacity. Leading batch axes are preserved."""


def has_full_buffer(codes: Any) -> bool:
    """Returns whether any of the concrete `codes` is `Fault.BUFFER_FULL`."""
    return bool((np.asarray(codes) == Fault.BUFFER_FULL).any())


def grow_buffers[T](state: T) -> T:
    """Doubles the capacity of every `Growable` in `state`.

    Raises:
        FaultError: If `state` contains none, so that a retry would fail again.
    """

    def is_buffer(node: Any) -> bool:
        return isinstance(node, Growable)

    if not any(map(is_buffer, jax.tree.leaves(state, is_leaf=is_buffer))):
        raise FaultError(Fault.BUFFER_FULL)
    return jax.tree.map(
        lambda node: node.double_capacity() if is_buffer(node) else node, state, is_leaf=is_buffer
    )
