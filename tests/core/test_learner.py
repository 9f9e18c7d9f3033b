"""The guarantees of the `Learner` base class, for each built-in learner and transformation."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import prl_jax as prl
from tests.helpers import (
    assert_identical,
    build_reduction,
    make_keys,
    record_compilations,
    sample_examples,
)

NUM_ROUNDS = 24
POINTS = prl.oracles.points()
THRESHOLDS = prl.oracles.thresholds(16)
HALFSPACES = prl.oracles.halfspaces(3, 0.5)


def make_reduction(oracle, step_size, num_experts=40):
    return build_reduction(
        oracle, NUM_ROUNDS, num_experts=num_experts, step_size=step_size, num_boosters=3
    )


def make_literal_reduction(step_size):
    weak = prl.sampled_experts(POINTS, num_experts=8, step_size=step_size)
    return prl.online_bbm(prl.fresh_copies(weak, NUM_ROUNDS), num_boosters=3, edge=0.2)


# Each case is the oracle that generates the examples, and a factory that takes a step size.
LEARNERS = {
    "weights": (
        THRESHOLDS,
        lambda step: prl.multiplicative_weights(np.arange(17), THRESHOLDS.evaluate, step_size=step),
    ),
    "literal": (POINTS, make_literal_reduction),
    "replay": (POINTS, lambda step: make_reduction(POINTS, step)),
    "table": (THRESHOLDS, lambda step: make_reduction(THRESHOLDS, step)),
    "leaders": (THRESHOLDS, lambda step: make_reduction(THRESHOLDS, 99 * step, num_experts=999)),
    "halving": (THRESHOLDS, lambda _: prl.halving(np.arange(17), THRESHOLDS.evaluate)),
    "perceptron": (HALFSPACES, lambda _: prl.perceptron(3)),
    "adaboost": (HALFSPACES, lambda step: prl.adaboost_ol(prl.linear(3, learning_rate=step), 3)),
    "weighted bbm": (
        HALFSPACES,
        lambda step: prl.online_bbm(
            prl.linear(3, learning_rate=step), 3, 0.1, importance_weights=True
        ),
    ),
}


@pytest.fixture(params=LEARNERS)
def case(request, key):
    """Yields (make_learner, xs, ys) under strict dtype promotion.

    The promotion mode is part of `jit`'s cache key, so one mode lets the tests share traces.
    """
    oracle, make_learner = LEARNERS[request.param]
    xs, ys = jax.device_get(sample_examples(oracle, NUM_ROUNDS, key))
    with jax.numpy_dtype_promotion("strict"):
        yield make_learner, xs, ys


def test_check_learner_accepts_built_in_learner(case):
    make_learner, xs, ys = case
    prl.check_learner(make_learner(0.5), xs, ys)


def test_play_under_jit_and_vmap_matches_eager_play_and_compiles_once(case):
    make_learner, xs, ys = case
    keys, stream = make_keys(2), prl.adversaries.stream(xs, ys)
    play_batch = jax.jit(jax.vmap(prl.play, (0, None, None)))
    traces = prl.check(play_batch(keys, make_learner(0.5), stream))
    expected = prl.play(keys[1], make_learner(0.5), stream)
    assert_identical(expected.predictions, np.asarray(traces.predictions)[1])

    other_learner, other_stream = make_learner(0.7), prl.adversaries.stream(xs[::-1], ys[::-1])
    other_keys, first_key = make_keys(2, seed=1), keys[0]
    with record_compilations() as compilations:
        play_batch(other_keys, other_learner, other_stream)
        prl.play(first_key, other_learner, other_stream)
    assert not compilations


def test_play_is_invariant_to_legacy_keys_and_x64(case):
    make_learner, xs, ys = case
    expected = prl.play(jax.random.key(3), make_learner(0.5), prl.adversaries.stream(xs, ys))
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        xs = xs.astype(np.float64 if xs.dtype == np.float32 else np.int64)
        stream = prl.adversaries.stream(xs, ys.astype(np.int64))
        actual = prl.play(jax.random.PRNGKey(3), make_learner(0.5), stream)
    assert_identical(expected.predictions, actual.predictions)
    get_dtypes = lambda trace: [leaf.dtype for leaf in jax.tree.leaves(trace.state)]
    assert get_dtypes(actual) == get_dtypes(expected)


def test_play_maps_over_stacked_learners(key):
    learners = [make_reduction(POINTS, step_size) for step_size in (0.3, 2.0)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *learners)
    stream = prl.adversaries.stream(*sample_examples(POINTS, NUM_ROUNDS, key))
    traces = jax.jit(jax.vmap(prl.play, (None, 0, None)))(key, stacked, stream)
    assert_identical(traces.predictions[1], prl.play(key, learners[1], stream).predictions)


def test_counting_compilations_records_a_compilation():
    with record_compilations() as compilations:
        jax.jit(lambda x: x * 3 + 1)(np.ones(3))
    assert compilations


class TestFaults(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_update_rejects_invalid_label(self):
        learner = make_reduction(POINTS, 0.5)
        update = self.variant(lambda learner, state, y: learner.update(state, 5, y))
        with pytest.raises(ValueError, match=r"2 \* y - 1"):
            prl.check(update(learner, learner.init(jax.random.key(0)), 0))


@pytest.mark.parametrize(
    ("oracle", "x", "y", "weight", "message"),
    [
        (POINTS, 2**32 + 5, 1, 1.0, "outside the domain"),
        (POINTS, -1, 1, 1.0, "outside the domain"),
        (POINTS, 2.5, 1, 1.0, "dtype"),
        (POINTS, float("nan"), 1, 1.0, "NaN"),
        (POINTS, [1, 2], 1, 1.0, "shape"),
        (THRESHOLDS, 16, 1, 1.0, "from 0 to 15"),
        (THRESHOLDS, 1, True, 1.0, "labels must be"),
        (THRESHOLDS, 1, [1, 1], 1.0, "one label"),
        (THRESHOLDS, 1, 1, 1.5, "weight"),
        (THRESHOLDS, 1, 1, float("nan"), "weight"),
        (HALFSPACES, [1.0, 1.0, 0.0], 1, 1.0, "norm 1.41"),
        (HALFSPACES, [float("inf"), 0.0, 0.0], 1, 1.0, "infinity"),
    ],
)
def test_eager_update_names_invalid_input(oracle, x, y, weight, message, key):
    learner = prl.sampled_experts(oracle, num_experts=4, step_size=1.0)
    with pytest.raises(ValueError, match=message):
        learner.update(learner.init(key), x, y, weight)


jit_update = jax.jit(prl.Learner.update)
jit_predict = jax.jit(prl.Learner.predict)


@pytest.mark.parametrize(
    ("x", "y", "weight", "fault"),
    [(16, 1, 1.0, "BAD_INSTANCE"), (1, 0, 1.0, "BAD_LABEL"), (1, 1, -0.1, "BAD_WEIGHT")],
)
def test_traced_fault_persists_and_predicts_zero(x, y, weight, fault, key):
    learner = make_reduction(THRESHOLDS, 0.5)
    state = jit_update(learner, learner.init(key), x, y, weight)
    state = jit_update(learner, state, 1, 1, 1.0)
    assert state.fault == prl.Fault[fault]
    assert jit_predict(learner, state, 1) == 0
    with pytest.raises(prl.FaultError) as error:
        learner.predict(state, 1)
    assert error.value.fault == prl.Fault[fault]


@prl.pytree
class EmptyState:
    fault: jax.Array


@prl.pytree
class ConstantLearner(prl.Learner):
    prediction: jax.Array

    def _init(self, key):
        return EmptyState(jnp.int32(0))

    def _predict(self, state, x):
        return self.prediction

    def _update(self, state, x, y, weight):
        return state


@pytest.mark.quick
@pytest.mark.parametrize("prediction", [0, 2, True, 1.5, float("nan")])
def test_predict_rejects_non_label(prediction, key):
    learner = ConstantLearner(prediction)
    state = learner.init(key)
    assert jit_predict(learner, state, 1) == 0
    with pytest.raises(prl.FaultError):
        learner.predict(state, 1)
    assert ConstantLearner(-1.0).predict(EmptyState(np.int32(0)), 1) == -1


@pytest.mark.parametrize(
    "make_learner",
    [prl.halving, lambda *experts: prl.multiplicative_weights(*experts, step_size=1.0)],
    ids=["halving", "weights"],
)
def test_predict_rejects_boolean_evaluate(make_learner, key):
    learner = make_learner(np.arange(4), lambda threshold, x: x >= threshold)
    with pytest.raises(prl.FaultError, match="prediction was not -1 or"):
        learner.predict(learner.init(key), 5)


@prl.pytree
class LastLabelState:
    label: jax.Array
    fault: jax.Array


@prl.pytree
class LastLabel(prl.Learner, prl.Multiclass):
    """Predicts the last label plus the instance."""

    num_classes: int = prl.static()

    def _init(self, key):
        return LastLabelState(jnp.int32(0), jnp.int32(0))

    def _predict(self, state, x):
        return state.label + x

    def _update(self, state, x, y, weight):
        return LastLabelState(y, state.fault)


def test_multiclass_subclass_validates_class_indices(key):
    learner = LastLabel(3)
    state = learner.init(key)
    assert [learner.predict(learner.update(state, 0, y), 0) for y in range(3)] == [0, 1, 2]
    with pytest.raises(ValueError, match="from 0 to 2, got -1"):
        learner.update(state, 0, -1)
    with pytest.raises(ValueError, match="one label"):
        learner.update(state, 0, [1, 2])
    with pytest.raises(prl.FaultError, match="not a class"):
        learner.predict(state, 3)
    faulted = jax.jit(learner.update)(state, 0, 3)
    assert faulted.fault == prl.Fault.BAD_CLASS
    assert jax.jit(learner.predict)(faulted, 0) == -1
