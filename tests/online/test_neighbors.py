"""Nearest neighbours in a `Pipeline`, alone and under `one_vs_rest`, against a NumPy reference."""

import jax
import numpy as np
import pytest

import prl_jax as prl
from prl_jax.core.domains import Vectors
from prl_jax.interop import steps
from prl_jax.online.neighbors import NeighborSearch, NeighborVote
from prl_jax.online.pipeline import Pipeline

WINDOW_SIZE, NUM_NEIGHBORS, POWER = 12, 4, 2

RNG = np.random.default_rng(0)
XS, CLASSES = RNG.normal(size=(50, 3)).astype(np.float32), RNG.integers(3, size=50)
WEIGHTS = RNG.choice(np.float32([0, 0.5, 1]), 50)


def make_learner(dim=3):
    """Distances ignore feature 0."""
    search = NeighborSearch(None, Vectors(dim), 1, dim, WINDOW_SIZE, NUM_NEIGHBORS)
    return Pipeline(search, NeighborVote(POWER, WINDOW_SIZE))


def compute_reference_scores():
    """Returns each class's score before each round, with shape [rounds, 3]."""
    window, scores = [], []
    for index, x in enumerate(XS):
        distances = {i: ((XS[i] - x)[1:] ** 2).sum() + 1e-4 for i in window[-WINDOW_SIZE:]}
        nearest, votes = sorted(distances, key=distances.get)[:NUM_NEIGHBORS], np.zeros(3)
        for i in nearest:
            votes[CLASSES[i]] += WEIGHTS[i] * (distances[nearest[0]] / distances[i]) ** POWER
        scores.append((votes + 0.05) / (votes.sum() + 0.1))
        if WEIGHTS[index]:
            window.append(index)
    return np.array(scores)


@pytest.mark.parametrize("is_binary", [True, False])
def test_scores_match_reference(key, is_binary):
    learner, ys, expected = make_learner(), CLASSES, compute_reference_scores()
    if is_binary:
        score, ys, expected = learner.probability, np.where(ys == 0, 1, -1), expected[:, 0]
    else:
        learner = prl.one_vs_rest(learner, 3)
        score = learner.scores

    def step(state, example):
        return learner.update(state, *example), score(state, example[0])

    _, actual = jax.lax.scan(step, learner.init(key), (XS, ys, WEIGHTS))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_classes_share_one_window_of_bounded_width(key):
    state = jax.eval_shape(prl.one_vs_rest(make_learner(dim=5000), 7).init, key)
    assert state.transformer.points.shape == (WINDOW_SIZE, 128)
    assert state.copies.signed_weights.shape == (7, WINDOW_SIZE)


def test_adapter_adds_copies_and_keeps_window():
    small, large = (prl.one_vs_rest(make_learner(), count) for count in (3, 5))
    leaves = steps.init_state(small, np.uint32(0))
    leaves, _ = steps.learn_block(small, None, leaves, XS, CLASSES % 2, len(XS))
    expected = np.asarray(steps.predict_block(small, None, leaves, XS[:1], 1))[:, [0, 1, 2, 2, 2]]
    actual = steps.predict_block(large, None, steps.pad_copies(large, leaves), XS[:1], 1)
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert expected[0, :2].sum() > 0.9


def test_search_distinguishes_wide_instances_by_last_feature(key):
    learner, xs = make_learner(dim=300), np.outer([1, -1, 0.5, -0.5], np.eye(300)[-1])
    state = learner.update(learner.update(learner.init(key), xs[0], 1), xs[1], -1)
    assert [learner.predict(state, x) for x in xs[2:]] == [1, -1]
