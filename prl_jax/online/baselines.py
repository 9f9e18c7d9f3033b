"""Classical baselines: Halving, the Perceptron, and the most frequent label."""

import dataclasses

import jax
import jax.numpy as jnp

from prl_jax.core import arguments
from prl_jax.core.domains import Domain, Vectors
from prl_jax.core.faults import Fault, fault_if
from prl_jax.core.learner import Learner, validate_state_argument
from prl_jax.core.randomness import bernoulli_from_bits
from prl_jax.core.trees import pytree, static, to_label
from prl_jax.core.types import Array, Instance, Key, Label, PyTree
from prl_jax.online.experts import Evaluate, Experts, validate_experts


@pytree
class HalvingState:
    """The state of `Halving`.

    Attributes:
        key: The key that samples whether an example with a fractional weight is learned.
        round: The number of updates so far.
        losses: Each expert's mistake count, with shape [N]. The minimisers are the version space.
        fault: A `Fault` code.
    """

    key: Key
    round: Array
    losses: Array
    fault: Array


@pytree
class Halving(Learner):
    """Predicts the majority label of the experts with the fewest mistakes. A tie gives +1."""

    experts: Experts

    @property
    def domain(self) -> Domain:
        return self.experts.domain

    def _init(self, key: Key) -> HalvingState:
        losses = jnp.zeros(len(self.experts), jnp.int32)
        return HalvingState(key=key, round=jnp.int32(0), losses=losses, fault=jnp.int32(0))

    def _predict(self, state: HalvingState, x: Instance) -> Label:
        advice, in_version_space = self.experts.predict_all(x), state.losses == state.losses.min()
        prediction = to_label(advice.sum(where=in_version_space, dtype=jnp.int32) >= 0)
        # The sign of a sum would convert invalid advice, such as booleans, to a valid label.
        return jnp.where(arguments.is_label(advice).all(), prediction, 0)

    def _update(self, state: HalvingState, x: Instance, y: Label, weight: Array) -> HalvingState:
        high, low = jax.random.bits(jax.random.fold_in(state.key, state.round), (2,), jnp.uint32)
        is_mistake = bernoulli_from_bits(high, low, weight) & (self.experts.predict_all(x) != y)
        losses = state.losses + is_mistake.astype(jnp.int32)
        return dataclasses.replace(state, round=state.round + 1, losses=losses)


def halving(experts: PyTree, evaluate: Evaluate | None = None) -> Halving:
    """Builds Halving, which predicts the majority label of the experts with the fewest mistakes.

    It makes at most log₂ N mistakes if one of the N experts makes none.

    Args:
        experts: N hypotheses, stacked on the first axis.
        evaluate: Maps (hypothesis, x) to −1 or +1. If it is None, `experts` is a ±1 table with
            shape [N, number of instances], and an instance is a column index.

    >>> learner = prl.halving(jnp.arange(17), prl.oracles.thresholds(16).evaluate)
    >>> int(learner.predict(learner.update(learner.init(jax.random.key(0)), 3, 1), 4))
    1
    """
    return Halving(validate_experts(experts, evaluate))


@pytree
class PerceptronState:
    """The state of `Perceptron`.

    Attributes:
        weights: w, the sum of y·x/‖x‖ over the misclassified examples, with shape [dim].
        fault: A `Fault` code.
    """

    weights: Array
    fault: Array


@pytree
class Perceptron(Learner):
    """Predicts sign(w·x), and adds y·x/‖x‖ to w after a mistake."""

    dim: int = static()

    @property
    def domain(self) -> Vectors:
        return Vectors(self.dim)

    def _init(self, key: Key) -> PerceptronState:
        return PerceptronState(jnp.zeros(self.dim, jnp.float32), jnp.int32(0))

    def _predict(self, state: PerceptronState, x: Array) -> Label:
        return to_label((state.weights * x).sum() >= 0)

    def _update(self, state: PerceptronState, x: Array, y: Label, weight: Array) -> PerceptronState:
        # Dividing by the largest entry first prevents overflow in the Euclidean norm.
        x = x / jnp.maximum(abs(x).max(), 1e-30)
        step = jnp.where(self._predict(state, x) != y, weight * y.astype(jnp.float32), 0)
        weights = state.weights + step * x / jnp.maximum(jnp.linalg.norm(x), 1)
        return PerceptronState(weights, fault_if(~jnp.isfinite(weights).all(), Fault.NOT_FINITE))


def perceptron(dim: int) -> Perceptron:
    """Builds the Perceptron, which predicts sign(w·x) and sets w ← w + y·x/‖x‖ after a mistake.

    It has no intercept. On examples that a halfspace separates with margin θ after normalisation,
    it makes at most 1/θ² mistakes.

    Args:
        dim: The length of an instance.

    >>> learner = prl.perceptron(dim=2)
    >>> learner.update(learner.init(jax.random.key(0)), [0.0, 1.0], -1).weights
    Array([ 0., -1.], dtype=float32)
    """
    return Perceptron(arguments.validate_int("dim", dim, high=2**28))


@pytree
class LabelFrequencyState:
    """The state of `MostFrequentLabel` and `LabelFrequency`.

    Attributes:
        frequency: The estimate of P[y = +1].
        total_weight: The sum of the examples' weights, plus 1 for the prior.
        fault: A `Fault` code.
    """

    frequency: Array
    total_weight: Array
    fault: Array


@pytree
class MostFrequentLabel(Learner):
    """Ignores the instance, and predicts the most frequent label so far. A tie gives +1."""

    def _init(self, key: Key) -> LabelFrequencyState:
        return LabelFrequencyState(jnp.float32(0.5), jnp.float32(1), jnp.int32(0))

    def _predict(self, state: LabelFrequencyState, x: Instance) -> Label:
        return to_label(state.frequency >= 0.5)

    def _update(
        self, state: LabelFrequencyState, x: Instance, y: Label, weight: Array
    ) -> LabelFrequencyState:
        # A running mean stays valid after `total_weight` has saturated at 2²⁴, unlike two counts.
        total_weight, error = state.total_weight + weight, jnp.float32(y > 0) - state.frequency
        frequency = state.frequency + weight / total_weight * error
        return LabelFrequencyState(frequency, total_weight, state.fault)


@pytree
class LabelFrequency(MostFrequentLabel):
    """`MostFrequentLabel` with a `probability`, which a mixture averages instead of its label."""

    @validate_state_argument
    def probability(self, state: LabelFrequencyState, x: Instance) -> Array:
        """Returns the Krichevsky–Trofimov estimate, (weight of +1 + ½) / (total weight + 1)."""
        return state.frequency
