"""The accuracy of the table mixture on the kinds of data for which it has special members."""

import numpy as np
import pytest

import prl_jax as prl
from prl_jax.interop.registry import make_table_learner

pytestmark = pytest.mark.long_game

ROW_COUNT = 2500
"""Streams of equal length share a compiled program, also with tests/oracles/test_tabular.py."""


def play_mixture(key, xs, is_positive):
    """Returns the mistake indicators of the rows."""
    learner = make_table_learner("mixture", prl.oracles.tabular(xs))
    ys = np.resize(np.where(is_positive, 1, -1), ROW_COUNT)
    stream = prl.adversaries.stream(np.resize(xs, (ROW_COUNT, 3)), ys)
    return np.asarray(prl.play(key, learner, stream).mistakes)[: len(xs)]


@pytest.mark.parametrize("positive_rate", [0.15, 0.3])
def test_mixture_is_within_5_percent_of_constant_on_noise(key, positive_rate):
    rng, mistake_count, positive_count = np.random.default_rng(0), 0, 0
    for _ in range(5):
        xs, is_positive = rng.normal(size=(400, 3)), rng.random(400) < positive_rate
        mistake_count += play_mixture(key, xs, is_positive).sum()
        positive_count += is_positive.sum()
    assert mistake_count <= 1.05 * positive_count


def test_mixture_learns_labels_of_many_small_clusters(key):
    rng = np.random.default_rng(0)
    centres, is_positive = rng.normal(size=(400, 3)), rng.random(400) < 0.5
    clusters = rng.integers(400, size=ROW_COUNT)
    xs = centres[clusters] + 0.01 * rng.normal(size=(ROW_COUNT, 3))
    assert play_mixture(key, xs, is_positive[clusters])[-500:].mean() < 0.04
