"""The one-vs-rest reduction from multiclass to binary online learning."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core import arguments
from prl_jax.core.classes import (
    NO_CLASS,
    Multiclass,
    is_class,
    validate_binary_learner,
    validate_num_classes,
)
from prl_jax.core.domains import Domain, get_domain
from prl_jax.core.faults import Fault, get_fault, get_first_fault
from prl_jax.core.learner import (
    Learner,
    get_max_window,
    get_state_shape,
    is_overridden,
    validate_state_argument,
)
from prl_jax.core.state import validate_state
from prl_jax.core.trees import count_bytes, pytree, static, to_label
from prl_jax.core.types import Array, Instance, Key, Label, OnlineLearner, State
from prl_jax.online.pipeline import Pipeline, Transformer


@pytree
class OneVsRestState:
    """The state of `OneVsRest`.

    Attributes:
        copies: The states of the binary learners, stacked on a first axis of size `num_classes`.
        fault: A `Fault` code.
        transformer: The state of the shared transformer, or None.
    """

    copies: State
    fault: Array
    transformer: State = None


@pytree
class OneVsRest(Learner, Multiclass):
    """Copy k of a binary learner separates class k from the other classes. See `one_vs_rest`.

    Attributes:
        learner: The binary learner.
        num_classes: K.
        transformer: Maps each instance to the input of all copies, or is None for the identity.
    """

    learner: OnlineLearner
    num_classes: int = static()
    transformer: Transformer | None = None

    @property
    def domain(self) -> Domain:
        return get_domain(self.transformer or self.learner)

    @property
    def advice_when_slow(self) -> str | None:
        return self.learner.advice_when_slow if isinstance(self.learner, Learner) else None

    @property
    def max_window(self) -> int:
        learner = self.learner
        if self.transformer or not hasattr(learner, "score_window"):
            return 0
        is_customised = is_overridden(learner, ("class_score", "play_window"), "score_window")
        return 0 if is_customised else get_max_window(learner)

    def play_window(
        self, state: OneVsRestState, xs: Instance, ys: Label, count: Array
    ) -> tuple[OneVsRestState, Label]:
        learner: Any = self.learner
        # An invalid class becomes the invalid label 0, at which every copy stops.
        labels = jnp.where(is_class(ys, self.num_classes), jax.vmap(self._to_labels)(ys).T, 0)
        play_copy = lambda copy, labels: learner.score_window(copy, xs, labels, count)
        copies, votes, scores = jax.vmap(play_copy)(state.copies, labels)
        fault = jnp.max(get_fault(copies))
        fault = jnp.where(fault == Fault.BAD_LABEL, np.int32(Fault.BAD_CLASS), fault)
        predictions = jax.vmap(_select_class, 1)(votes, scores)
        next_state = OneVsRestState(copies, get_first_fault(state.fault, fault))
        return next_state, jnp.where(state.fault == 0, predictions, NO_CLASS)

    @validate_state_argument
    def scores(self, state: OneVsRestState, x: Instance) -> Array:
        """Returns each copy's score in [0, 1], with shape [num_classes], not normalised.

        It is the learner's `class_score` if it has that method, or else its `probability`, or else
        its prediction as 0 or 1.
        """
        x = self._transform(state, self.domain.cast(self.domain.validate_instance(x)))
        for name in ("class_score", "probability"):
            if hasattr(self.learner, name):
                return self._map_copies(getattr(self.learner, name), state, x)
        return (self._map_copies(self.learner.predict, state, x) > 0).astype(jnp.float32)

    def _map_copies(self, method: Any, state: OneVsRestState, x: Instance) -> Array:
        # `x` is not mapped, so whatever depends only on it is computed once for all classes.
        return jax.vmap(lambda copy: jnp.asarray(method(copy, x)))(state.copies)

    def _transform(self, state: OneVsRestState, x: Instance) -> Instance:
        """Validates `state`, and returns the instance that the copies receive."""
        validate_state(self, state)
        return self.transformer.transform(state.transformer, x) if self.transformer else x

    def _to_labels(self, y: Label) -> Label:
        return to_label(jnp.arange(self.num_classes) == y)

    def _init(self, key: Key) -> OneVsRestState:
        copies = jax.vmap(self.learner.init)(jax.random.split(key, self.num_classes))
        transformer_state = self.transformer and self.transformer.init()
        return OneVsRestState(copies, jnp.max(get_fault(copies)), transformer_state)

    def _predict(self, state: OneVsRestState, x: Instance) -> Label:
        votes = self._map_copies(self.learner.predict, state, self._transform(state, x))
        return _select_class(votes, self.scores(state, x))

    def _update(
        self, state: OneVsRestState, x: Instance, y: Label, weight: Array
    ) -> OneVsRestState:
        features, transformer = self._transform(state, x), self.transformer
        update_copy = lambda copy, label: self.learner.update(copy, features, label, weight)
        copies = jax.vmap(update_copy)(state.copies, self._to_labels(y))
        transformer_state = transformer and transformer.update(state.transformer, x, weight)
        return OneVsRestState(copies, jnp.max(get_fault(copies)), transformer_state)


def _select_class(votes: Label, scores: Array) -> Label:
    """Returns the class with the highest score among those with the highest vote."""
    best_class = jnp.argmax(jnp.where(votes == votes.max(), scores, -jnp.inf))
    return jnp.where(arguments.is_label(votes).all(), best_class.astype(jnp.int32), NO_CLASS)


def one_vs_rest(learner: OnlineLearner, num_classes: int) -> OneVsRest:
    """Builds a learner of the labels 0 to K − 1 from K copies of a binary learner.

    Copy k learns class k against the rest. The prediction is the class with the highest score
    among the copies that predict +1, or among all copies if none does. `OneVsRest.scores` defines
    the score, and a tie gives the lowest index. The copies run under `vmap`, so an example's
    features are computed once.

    A prediction is wrong only if some copy's is. If each class against the rest is realizable, the
    mistake bound is therefore K times that of `learner`. An example updates every copy, so K copies
    of an ε-DP learner are only Kε-DP.

    Args:
        learner: Any binary online learner.
        num_classes: K, from 2 to 128.

    >>> learner = prl.one_vs_rest(prl.linear(dim=2), num_classes=3)
    >>> state = learner.update(learner.init(jax.random.key(0)), [1.0, 0.0], 2)
    >>> int(learner.predict(state, [1.0, 0.0]))
    2
    """
    learner, num_classes = validate_binary_learner(learner), validate_num_classes(num_classes)
    transformer = None
    if isinstance(learner, Pipeline):
        learner, transformer = learner.learner, learner.transformer
    num_bytes = num_classes * count_bytes(get_state_shape(learner))
    advice = "lower num_classes or the learner's size"
    arguments.check_memory_limit(f"{num_classes} copies of the learner", num_bytes, advice)
    return OneVsRest(learner, num_classes, transformer)
