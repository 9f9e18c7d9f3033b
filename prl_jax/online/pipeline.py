"""A learner behind a stateful feature map that reads no labels, as in River's pipelines."""

from typing import Any, Protocol

import jax.numpy as jnp

from prl_jax.core.domains import Domain
from prl_jax.core.faults import get_fault
from prl_jax.core.learner import Learner, validate_state_argument
from prl_jax.core.trees import pytree
from prl_jax.core.types import Array, Instance, Key, Label, State


class Transformer(Protocol):
    """A pytree that maps an instance to features, which may depend on the earlier instances."""

    @property
    def domain(self) -> Domain:
        """The instances that it accepts."""

    def init(self) -> State:
        """Returns the initial state."""

    def transform(self, state: State, x: Instance) -> Instance:
        """Returns the features of `x`."""

    def update(self, state: State, x: Instance, weight: Array) -> State:
        """Returns the state after the instance `x`. If `weight` is 0, it is `state`."""


@pytree
class PipelineState:
    """The state of `Pipeline`.

    Attributes:
        learner: The state of the learner.
        transformer: The state of the transformer.
        fault: A `Fault` code.
    """

    learner: State
    transformer: State
    fault: Array


@pytree
class Pipeline(Learner):
    """Passes each instance through `transformer` to `learner`, which has a `probability` method.

    The transformer reads no labels, so `one_vs_rest` shares it between all classes.
    """

    transformer: Transformer
    learner: Any

    @property
    def domain(self) -> Domain:
        return self.transformer.domain

    @validate_state_argument
    def probability(self, state: PipelineState, x: Instance) -> Array:
        """Returns the learner's probability that the label of `x` is +1."""
        x = self.domain.cast(self.domain.validate_instance(x))
        features = self.transformer.transform(state.transformer, x)
        return self.learner.probability(state.learner, features)

    def _init(self, key: Key) -> PipelineState:
        learner_state = self.learner.init(key)
        fault = jnp.asarray(get_fault(learner_state))
        return PipelineState(learner_state, self.transformer.init(), fault)

    def _predict(self, state: PipelineState, x: Instance) -> Label:
        return self.learner.predict(state.learner, self.transformer.transform(state.transformer, x))

    def _update(self, state: PipelineState, x: Instance, y: Label, weight: Array) -> PipelineState:
        features = self.transformer.transform(state.transformer, x)
        learner_state = self.learner.update(state.learner, features, y, weight)
        transformer_state = self.transformer.update(state.transformer, x, weight)
        return PipelineState(learner_state, transformer_state, get_fault(learner_state))
