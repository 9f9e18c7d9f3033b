"""With XLA's optimisations, a seed's result is bitwise independent of batches and chunks."""

import jax
import numpy as np
import pytest

import prl_jax as prl
from prl_jax import adversaries
from prl_jax.core.host import to_host
from prl_jax.core.trees import count_bytes
from prl_jax.game.loop import GameInputs
from prl_jax.runner import sharding, sizing
from prl_jax.runner.options import SweepOptions
from prl_jax.runner.tasks import make_task
from tests.helpers import assert_identical, build_reduction, make_keys
from tests.runner.fakes import STREAM, RandomThreshold

pytestmark = pytest.mark.optimised

POINTS, KEYS = prl.oracles.points(), make_keys(5)
LEARNER = build_reduction(POINTS, 200, num_boosters=9)
NOISY = adversaries.noisy_labels(adversaries.realizable(POINTS, 200), 0.05)


@pytest.fixture(scope="module")
def reference():
    return prl.sweep(KEYS, LEARNER, NOISY, batch_size=1)


def test_sweep_is_independent_of_batch_and_chunk_size(reference, monkeypatch):
    monkeypatch.setattr(sharding, "_MAX_SEPARATE_BLOCKS", 1)  # One call loops over several seeds.
    assert_identical(prl.sweep(KEYS, LEARNER, NOISY, batch_size=3, chunk_size=37), reference)


def test_seed_is_independent_of_other_seeds(reference):
    predictions = np.asarray(reference.predictions)
    assert_identical(prl.play(KEYS[3], LEARNER, NOISY).predictions, predictions[3])
    assert len(np.unique(predictions, axis=0)) == 5


def test_buffer_growth_is_independent_of_batch_size():
    learner = RandomThreshold(capacity=4)
    trace = prl.sweep(KEYS, learner, STREAM, num_rounds=30)
    assert count_bytes(trace.state.buffer) > len(KEYS) * 4 * learner.capacity
    assert_identical(prl.sweep(KEYS, learner, STREAM, num_rounds=30, batch_size=1), trace)


def test_play_resumes_from_trace(reference):
    first = prl.play(KEYS[0], LEARNER, NOISY, num_rounds=70)
    states = {"state": first.state, "adversary_state": first.adversary_state}
    second = prl.play(KEYS[0], LEARNER, NOISY, num_rounds=130, **states)
    expected = np.asarray(reference.predictions)[0]
    assert_identical(np.r_[first.predictions, second.predictions], expected)


def test_wide_block_matches_single_seeds(monkeypatch):
    def choose_width(keys, learner, adversary):
        task = make_task(GameInputs(to_host(keys)), learner, adversary, SweepOptions())
        return sizing.choose_block_width(task, SweepOptions())

    monkeypatch.setattr(sizing, "count_cores", lambda: 2)
    monkeypatch.setattr(sizing, "get_seeds_per_block", lambda learner: 16)
    keys, players = make_keys(32), (LEARNER, adversaries.repeat_mistakes(POINTS, 200))
    assert [choose_width(keys, *players), choose_width(keys[-3:], *players)] == [16, 1]
    wide, single = (to_host(prl.sweep(keys[-count:], *players)) for count in (32, 3))
    assert_identical(jax.tree.map(lambda leaf: leaf[-3:], wide), single)

    halfspaces = prl.oracles.halfspaces(4, margin=0.6)
    learner = build_reduction(halfspaces, 9, num_experts=16, num_boosters=3)
    assert choose_width(keys, learner, adversaries.search(halfspaces, 9)) == 1
