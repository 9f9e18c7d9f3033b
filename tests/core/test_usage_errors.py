"""The messages for a batched or omitted state, a missing `static()` and an uncalled factory."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import prl_jax as prl
from tests.helpers import UserThresholds

LEARNER = prl.perceptron(2)
X = np.ones(2, np.float32)
STREAM = prl.adversaries.stream(np.arange(4), np.ones(4, np.int32))
ORACLE = prl.oracles.thresholds(4)
LEARNERS = {
    "linear": prl.linear(2),
    "mixture": prl.mixture([LEARNER]),
    "one_vs_rest": prl.one_vs_rest(LEARNER, 3),
    "perceptron": LEARNER,
    "standard_optimal": prl.standard_optimal(ORACLE),
    "online_bbm": prl.online_bbm(LEARNER, 3, 0.1),
    "agnostic_boost": prl.agnostic_boost(LEARNER, 3, 0.1),
}
STATE_METHODS = [
    (name, method)
    for name, learner in LEARNERS.items()
    for method in ("predict", "update", "probability", "votes", "scores")
    if hasattr(learner, method)
]


def make_state_shapes(learner, batch_shape=()):
    """Returns a state with no values, so that nothing is compiled."""
    shapes = jax.eval_shape(learner.init, jax.random.key(0))
    return jax.tree.map(lambda leaf: leaf.update(shape=(*batch_shape, *leaf.shape)), shapes)


@prl.pytree
class CounterState:
    counts: jax.Array
    fault: jax.Array


@prl.pytree
class Counter(prl.Learner):
    """Calls `use_size(size)` in the step named `step`. `size` lacks `static()`."""

    size: int
    use_size: object = prl.static()
    step: str = prl.static()

    def _init(self, key):
        self._run_step("init")
        return CounterState(jnp.zeros(2), jnp.int32(0))

    def _predict(self, state, x):
        self._run_step("predict")
        return 1

    def _update(self, state, x, y, weight):
        self._run_step("update")
        return state

    def _run_step(self, step):
        if step == self.step:
            self.use_size(self.size)


@prl.pytree
class SizedOracle:
    size: object
    epsilon, dummy_instance = 0.1, 0
    fit, evaluate = UserThresholds.fit, UserThresholds.evaluate

    def sample_complexity(self, alpha, beta):
        return None


@pytest.mark.parametrize(("name", "method"), STATE_METHODS)
def test_methods_reject_batched_state(name, method):
    learner, example = LEARNERS[name], (X, 1) if method == "update" else (X,)
    message = r"one state, got a batch of shape \(2,\).*trace\[i\]\.state"
    with pytest.raises(ValueError, match=message):
        getattr(learner, method)(make_state_shapes(learner, (2,)), *example)


def test_predict_maps_over_batched_state():
    predict_each = jax.vmap(LEARNER.predict, (0, None))
    assert jax.eval_shape(predict_each, make_state_shapes(LEARNER, (2,)), X).shape == (2,)


@pytest.mark.parametrize(("name", "method"), STATE_METHODS)
def test_methods_reject_omitted_state(name, method):
    example = (X, 1) if method == "update" else (X,)
    for arguments in [example, (None, *example), (*example, 0.5)]:
        with pytest.raises(TypeError, match=rf"first argument of `{method}\(state, x.*must be"):
            getattr(LEARNERS[name], method)(*arguments)


def test_predict_rejects_state_of_other_learner(key):
    state = LEARNERS["standard_optimal"].init(key)
    with pytest.raises(TypeError, match=r"first argument of .* got StandardOptimalState"):
        LEARNER.predict(state, X)


def test_steps_name_omitted_example():
    state = make_state_shapes(LEARNER)
    with pytest.raises(TypeError, match=r"missing .* 'x'"):
        LEARNER.predict(state=state)
    with pytest.raises(TypeError, match=r"missing .* 'y'"):
        LEARNER.update(state, X)


@pytest.mark.parametrize("step", ["init", "predict", "update"])
@pytest.mark.parametrize(
    "use_size", [jnp.zeros, jnp.arange, range, bool, lambda size: jnp.ones(4)[:size]]
)
def test_steps_name_integer_field_without_static(step, use_size, key):
    learner, state = Counter(3, use_size, step), CounterState(np.zeros(2), np.int32(0))
    arguments = {"init": [key], "predict": [state, 0], "update": [state, 0, 1]}[step]
    with pytest.raises(TypeError, match=r"`Counter.size`.*prl.static\(\)") as error_info:
        getattr(learner, step)(*arguments)
    assert error_info.value.__cause__ is not None


def test_play_names_integer_field_without_static(key):
    with pytest.raises(TypeError, match=r"`Counter.size`.*prl.static\(\)"):
        prl.play(key, Counter(3, jnp.zeros, "init"), STREAM)
    with pytest.raises(TypeError, match=r"`SizedOracle.size`.*prl.static\(\)"):
        prl.play(key, prl.fresh_experts(SizedOracle(16), 4, 1.0), STREAM)


def test_init_preserves_unrelated_error(key):
    with pytest.raises(TypeError, match=r"^unsupported operand"):
        Counter(3, lambda _: None + 1, "init").init(key)


@pytest.mark.parametrize("value", ["large", len, lambda: 16])
def test_plan_names_untraceable_field_without_static(value):
    with pytest.raises(TypeError, match=r"`SizedOracle.size` is a .*prl.static\(\)"):
        prl.plan(SizedOracle(value), 10)


def test_uncalled_factory_is_named(key):
    with pytest.raises(TypeError, match=r"`oracle`.*function `points`.*`points\(...\)`"):
        prl.plan(prl.oracles.points, 10)
    with pytest.raises(TypeError, match=r"`oracle`.*class `UserThresholds`"):
        prl.plan(UserThresholds, 10)
    with pytest.raises(TypeError, match=r"`learner`.*function `perceptron`"):
        prl.play(key, functools.partial(prl.perceptron, 2), STREAM)
    with pytest.raises(TypeError, match=r"`adversary`.*function `probe`"):
        prl.play(key, LEARNER, prl.adversaries.probe)


@pytest.mark.parametrize(
    "call",
    [
        prl.lemma9_num_experts,
        prl.adversaries.realizable,
        prl.adversaries.repeat_mistakes,
        prl.adversaries.search,
        prl.adversaries.shattering,
        lambda factory: prl.adversaries.switching(factory, 10, 1),
        lambda factory: prl.adversaries.flip_labels(factory, 1),
        lambda factory: prl.adversaries.noisy_labels(factory, 0.1),
        lambda factory: prl.dummy_sample(factory, 4),
        lambda factory: prl.audit_learner(jax.random.key(0), LEARNER, factory, epsilon=1.0),
    ],
)
def test_functions_of_components_name_uncalled_factory(call):
    with pytest.raises(TypeError, match="function `points` itself"):
        call(prl.oracles.points)


@prl.pytree
class UnmarkedSizeAdversary:
    size: int

    def init(self, key):
        return jax.random.normal(key, (self.size,))

    def choose(self, state):
        return state, 1

    def observe(self, state, x, y, prediction, rule):
        return state


def test_play_names_an_adversary_field_that_lacks_static(key):
    with pytest.raises(TypeError, match=r"size.*prl\.static"):
        prl.play(key, prl.perceptron(3), UnmarkedSizeAdversary(3), num_rounds=2)


@pytest.mark.parametrize("name", ["xs", "ys"])
def test_check_oracle_rejects_half_of_sample(name):
    with pytest.raises(ValueError, match=f"must be given together, got only {name}"):
        prl.check_oracle(ORACLE, **{name: [1, 1]})
