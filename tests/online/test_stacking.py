"""`add_stacking` learns combinations of the members' advice that no weighted mean can express."""

import numpy as np

import prl_jax as prl
from prl_jax.online.stacking import add_stacking
from tests.online.test_mixture import ColumnLearner


def test_stacking_learns_to_negate_wrong_member(key):
    xs = np.random.default_rng(0).choice([-1, 1], (100, 3))
    stream = prl.adversaries.stream(xs, -xs[:, 1])
    mixture = prl.mixture([ColumnLearner(0), ColumnLearner(1)], average=True)
    assert prl.play(key, add_stacking(mixture, prl.linear(2)), stream).total < 10
