"""`one_vs_rest` and multiclass adversaries, against a NumPy reference and in every driver."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import prl_jax as prl
from tests.helpers import assert_identical, make_keys

XS = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
YS = XS.argmax(1)
STREAM = prl.adversaries.stream(XS, YS, num_classes=3)
LEARNER = prl.one_vs_rest(prl.linear(3), 3)


def compute_reference_predictions():
    """Plays three logistic regressions with Optax's AdaGrad defaults."""
    weights, squares, predictions = np.zeros((3, 4)), np.full((3, 4), 0.1), []
    for x, y in zip(np.c_[XS, np.ones(len(XS))], YS, strict=True):
        predictions.append((weights @ x).argmax())
        gradients = np.outer(1 / (1 + np.exp(-weights @ x)) - (np.arange(3) == y), x)
        squares += gradients**2
        weights -= 0.1 * gradients / np.sqrt(squares)
    return np.array(predictions)


def test_play_scan_and_batches_match_reference(key):
    expected = compute_reference_predictions()
    trace = prl.play(key, LEARNER, STREAM)
    np.testing.assert_array_equal(trace.predictions, expected)
    np.testing.assert_array_equal(trace.mistakes, expected != YS)

    def step(state, example):
        return LEARNER.update(state, *example), LEARNER.predict(state, example[0])

    np.testing.assert_array_equal(jax.lax.scan(step, LEARNER.init(key), (XS, YS))[1], expected)
    batches = prl.adversaries.batches([(XS[:7], YS[:7]), (XS[7:], YS[7:])])
    np.testing.assert_array_equal(prl.play(key, LEARNER, batches).predictions, expected)


@prl.pytree
class FixedOutput:
    """Its state is its (vote, score)."""

    def init(self, key):
        return jnp.int32(1), jnp.float32(0)

    def predict(self, state, x):
        return state[0]

    def probability(self, state, x):
        return state[1]

    def update(self, state, x, y, weight=1.0):
        return state


@pytest.mark.quick
def test_predict_prefers_positive_votes_then_scores(key):
    learner = prl.one_vs_rest(FixedOutput(), 3)
    state = learner.init(key)

    def predict(*votes):
        copies = np.int32(votes), np.float32([0.2, 0.9, 0.4])
        return learner.predict(type(state)(copies, state.fault), 0)

    assert [predict(1, -1, -1), predict(1, -1, 1), predict(-1, -1, -1)] == [0, 2, 1]
    with pytest.raises(prl.FaultError, match="prediction"):
        predict(1, 0, -1)


def test_update_computes_features_once_for_all_classes(key):
    learner = prl.one_vs_rest(prl.linear(3, features=jnp.arctan), 5)
    program = str(jax.make_jaxpr(learner.update)(learner.init(key), XS[0], 1))
    assert "f32[3] = atan" in program
    assert "f32[5,3] = atan" not in program


def test_sweep_resumes_checkpoint_and_rejects_other_labels(tmp_path):
    keys, path = make_keys(1), tmp_path / "sweep.npz"
    prl.sweep(keys, LEARNER, STREAM, num_rounds=20, checkpoint=path)
    trace = prl.sweep(keys, LEARNER, STREAM, checkpoint=path)
    np.testing.assert_array_equal(trace.predictions[0], compute_reference_predictions())
    np.testing.assert_array_equal(prl.load_results(path).predictions, trace.predictions)
    with pytest.raises(prl.CheckpointError):
        prl.sweep(keys, LEARNER, prl.adversaries.stream(XS, 2 - YS, 3), checkpoint=path)
    prl.save(tmp_path / "state.npz", LEARNER, trace.state)
    assert_identical(prl.load(tmp_path / "state.npz", LEARNER), trace.state)
    with pytest.raises(prl.CheckpointError, match="num_classes"):
        prl.load(tmp_path / "state.npz", prl.one_vs_rest(prl.linear(3), 4))


def test_update_grows_full_buffers(key):
    weak = prl.replayed(prl.perceptron(3), capacity=2)
    learner = prl.one_vs_rest(weak, 3)
    initial = state = learner.init(key)
    for y in range(3):
        state = learner.update(state, XS[y], y)
    sizes = [sum(leaf.size for leaf in jax.tree.leaves(tree)) for tree in (initial, state)]
    assert sizes[0] < sizes[1]
    assert state.fault == 0


def test_windows_match_rounds_and_reference_scores(key):
    oracle, xs = prl.oracles.intervals(12), np.random.default_rng(0).integers(12, size=60)
    binary = prl.online_bbm(prl.fresh_experts(oracle, 2**18, 32.0), num_boosters=7, edge=0.1)
    learner, ys = prl.one_vs_rest(binary, 3), np.where(YS == 0, YS[::-1], xs // 4)
    initial, play_window = learner.init(key), jax.jit(type(learner).play_window)

    def step(state, example):
        votes = jax.vmap(binary.votes, (0, None))(state.copies, example[0])
        outputs = learner.predict(state, example[0]), learner.scores(state, example[0]), votes
        return learner.update(state, *example), outputs

    state, (predictions, scores, votes) = jax.lax.scan(step, initial, (xs, ys))
    assert learner.max_window >= 60
    assert_identical(play_window(learner, initial, xs, ys, 60), (state, predictions))
    votes = np.asarray(votes)
    is_undecided = np.maximum((votes > 0).cumsum(-1), (votes < 0).cumsum(-1)) < 4
    is_counted = np.arange(7) <= is_undecided.sum(-1, keepdims=True)
    expected = 0.5 + np.sign(votes.sum(-1)) / 4 + (votes * is_counted) @ np.arange(7, 0, -1) / 128
    np.testing.assert_allclose(scores, expected, atol=1e-6)
    np.testing.assert_array_equal(predictions, expected.argmax(1))

    state, faulted = play_window(learner, initial, xs, np.where(np.arange(60) == 9, 3, ys), 60)
    assert state.fault == prl.Fault.BAD_CLASS
    np.testing.assert_array_equal(faulted, np.r_[predictions[:9], [-1] * 51])


def test_halving_meets_summed_bound_on_interval_partition():
    oracle = prl.oracles.intervals(12)
    binary = prl.halving(jnp.arange(oracle.support_size), oracle.evaluate)
    adversary = prl.adversaries.interval_partition(12, 4, 200)
    record = lambda round: (round.x, round.y, round.target)
    trace = prl.sweep(make_keys(4), prl.one_vs_rest(binary, 4), adversary, record=record)
    assert trace.total.max() <= 4 * np.log2(oracle.support_size)
    for xs, ys, boundaries in zip(*trace.records, strict=True):
        np.testing.assert_array_equal(ys, np.searchsorted(boundaries[0], xs, side="right"))
        assert set(ys.tolist()) == {0, 1, 2, 3}


@pytest.mark.parametrize("label", [-1, 3, 0.5, np.nan, True])
def test_invalid_label_raises_eagerly_and_faults_under_jit(key, label):
    with pytest.raises(ValueError, match="from 0 to 2"):
        prl.adversaries.stream(XS[:1], [label], num_classes=3)
    with pytest.raises(ValueError, match="from 0 to 2"):
        LEARNER.update(LEARNER.init(key), XS[0], label)
    state = jax.jit(type(LEARNER).update)(LEARNER, LEARNER.init(key), XS[0], label)
    assert state.fault == prl.Fault.BAD_CLASS
    assert not state.copies.weights.any()
    assert jax.jit(type(LEARNER).predict)(LEARNER, state, XS[0]) == -1


def test_mismatched_label_spaces_raise(key):
    binary, binary_stream = prl.linear(3), prl.adversaries.stream(XS[:2], [1, 1])
    for call, message in [
        (lambda: prl.play(key, binary, STREAM), r"-1 and \+1.*0 to 2.*one_vs_rest"),
        (lambda: prl.play(key, LEARNER, binary_stream), "0 to 2.*num_classes=3"),
        (lambda: prl.play(key, prl.one_vs_rest(binary, 4), STREAM), "0 to 3.*0 to 2"),
        (lambda: prl.adversaries.stream(XS, YS), "num_classes="),
        (lambda: prl.adversaries.noisy_labels(STREAM, 0.1), "binary labels"),
        (lambda: prl.mixture([LEARNER]), "must be binary"),
        (lambda: prl.fresh_copies(LEARNER, 4), "must be binary"),
        (lambda: prl.one_vs_rest(LEARNER, 3), "must be binary"),
        (lambda: prl.one_vs_rest(binary, 129), "from 2 to 128"),
        (lambda: LEARNER.predict(binary.init(key), XS[0]), "does not belong"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_one_vs_rest_rejects_factory_that_was_not_called():
    with pytest.raises(TypeError, match=r"call it: `linear\(...\)`"):
        prl.one_vs_rest(prl.linear, 3)
