"""The mistake bounds of Halving and the Perceptron, and the label frequency."""

import numpy as np

import prl_jax as prl
from prl_jax.online.baselines import LabelFrequency
from tests.helpers import make_keys, sample_examples


def test_perceptron_satisfies_margin_bound():
    adversary = prl.adversaries.search(prl.oracles.halfspaces(20, margin=0.2), 500)
    assert 3 < np.max(prl.sweep(make_keys(8), prl.perceptron(20), adversary).total) <= 1 / 0.2**2


def test_halving_satisfies_logarithmic_bound():
    learner = prl.halving(np.arange(256), prl.oracles.thresholds(255).evaluate)
    assert (
        4 <= np.max(prl.sweep(make_keys(8), learner, prl.adversaries.bisection(255, 50)).total) <= 8
    )


def test_regret_equals_mistakes_when_one_expert_is_perfect(key):
    oracle = prl.oracles.thresholds(255)
    xs, ys = sample_examples(oracle, 50, key)
    regret = prl.regret(np.ones(50, bool), xs, ys, np.arange(256), oracle.evaluate)
    np.testing.assert_array_equal(regret, np.arange(1, 51))


def test_label_frequency_equals_weighted_krichevsky_trofimov_estimate(key):
    learner = LabelFrequency()
    state = learner.init(key)
    for y, weight in [(1, 0.5), (-1, 1.0), (1, 0.0), (-1, 0.25)]:
        state = learner.update(state, 0, y, weight)
    np.testing.assert_allclose(learner.probability(state, 0), (0.5 + 0.5) / (1.75 + 1), rtol=1e-6)
    assert learner.predict(state, 0) == -1
