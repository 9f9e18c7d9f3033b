import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import prl_jax as prl
from prl_jax.reduction.scoring import bitsets
from tests.helpers import (
    SIGNIFICANCE_LEVEL,
    assert_identical,
    build_reduction,
    compute_chi2_pvalue,
    make_mixed_table,
)

TABLE = np.random.default_rng(0).choice([-1, 1], (70, 40))
TABLE[1] = -TABLE[0]
SETTINGS = {"num_experts": 10**6, "step_size": 30.0, "num_boosters": 5, "edge": 0.1}
LEARNER = build_reduction(prl.oracles.finite(TABLE), 1, **SETTINGS)


def uses_leaders(learner):
    return learner.learner.scoring == prl.scoring.ByLeaders()


def sample_from_set(members, size, count):
    flags = np.isin(np.arange(32 * bitsets.get_word_count(size)), list(members))
    sets = jnp.asarray(np.packbits(flags, bitorder="little").view("<u4")[None])
    seed = tuple(jax.random.bits(jax.random.key(2), (2, count), jnp.uint32))
    return _sample_members(sets, jnp.zeros(count, jnp.int32), seed)


@jax.jit
def _sample_members(sets, rows, seed):
    return bitsets.sample_members(sets, bitsets.build_count_trees(sets), rows, seed)


@pytest.mark.quick
@given(st.sets(st.integers(0, 299), min_size=1, max_size=40))
def test_sample_members_covers_exactly_the_set(members):
    assert set(sample_from_set(members, 300, 2000).tolist()) == members


def test_sample_members_is_uniform_on_an_irregular_set():
    members = np.r_[0:50, 95, 1000, 4097:4200:3, 8191]
    drawn = np.searchsorted(members, sample_from_set(members, 8192, 100_000))
    assert compute_chi2_pvalue(drawn, np.ones(len(members))) > SIGNIFICANCE_LEVEL
    assert compute_chi2_pvalue(drawn, np.linspace(1, 1.1, len(members))) < SIGNIFICANCE_LEVEL


@pytest.mark.optimised
def test_by_leaders_gaps_stay_exact_beyond_one_byte(key):
    xs = np.random.default_rng(1).integers(40, size=3000)
    ys = TABLE[(np.arange(3000) >= 700).astype(int), xs]
    stream = prl.adversaries.stream(xs, ys)
    trace = prl.play(key, LEARNER, stream, record=lambda r: (r.passed, r.after.boosters.rules))
    passed, rules = map(np.asarray, trace.records)
    mistakes = np.cumsum(passed[:, :, None] & (TABLE[:, xs] != ys).T[:, None], axis=0)
    gaps = mistakes - mistakes.min(2, keepdims=True)
    assert gaps[:, 0, 1].max() > 256
    assert gaps[-1, 0, 1] == 0
    assert not np.take_along_axis(gaps, rules[:, :, None], 2).any()
    stored_gaps = np.swapaxes(trace.state.boosters.record.gaps, 1, 2).reshape(5, -1)
    np.testing.assert_array_equal(stored_gaps[:, :70], gaps[-1])
    assert_identical(prl.play(key, LEARNER, stream), dataclasses.replace(trace, records=None))


@pytest.mark.optimised
def test_tabular_plays_identically_in_windows_and_by_rounds(key):
    xs, ys = make_mixed_table(300)
    players = build_reduction(prl.oracles.tabular(xs, [2]), 300), prl.adversaries.stream(xs, ys)
    assert uses_leaders(players[0])
    by_rounds = prl.play(key, *players, record=lambda r: r.passed)
    assert_identical(prl.play(key, *players), dataclasses.replace(by_rounds, records=None))


def test_plan_caps_suggested_experts_for_an_explicit_step_size():
    oracle = prl.oracles.tabular(ranges=[3])
    assert prl.plan(oracle, 10, step_size=3.0).num_experts == 512
    assert prl.plan(oracle, 10, step_size=3.0, num_experts=999).num_experts == 999


@pytest.mark.parametrize("size", [100, 1400, 1500, 10**30])
@pytest.mark.parametrize("step_size", [3.0, 24.0, 27.0])
def test_select_scoring_uses_leaders_only_if_they_always_win(size, step_size):
    settings = SETTINGS | {"num_experts": size, "step_size": step_size}
    # The worst case has one leader, with all the others one mistake behind.
    drawn = np.arange(200)
    others = (min(size, 5000) - drawn) * np.exp(-step_size)
    non_leader_probability = stats.binom.pmf(drawn, min(size, 5000), 1 / 70) @ (
        others / (others + drawn)
    )
    assert uses_leaders(build_reduction(prl.oracles.finite(TABLE), 1, **settings)) == (
        non_leader_probability < 1e-9
    )


@pytest.mark.parametrize("scoring", [prl.scoring.ByLeaders(), prl.scoring.ByTable()])
def test_team_uses_per_learner_labels_and_restarts_after_m_examples(scoring, key):
    weak = prl.fresh_experts(prl.oracles.finite(TABLE), 10**6, 30.0, memory=7, scoring=scoring)
    team, random = weak.team(64, whole_weights=True), np.random.default_rng(2)
    xs, labels = random.integers(40, size=30), random.choice([-1, 1], (30, 64))
    weights = (random.random((30, 64)) < 0.5).astype(np.float32)
    learn = lambda state, example: (team.update(state, *example), None)
    state = jax.jit(lambda: jax.lax.scan(learn, team.init(key), (xs, labels, weights))[0])()
    for booster, hypothesis in enumerate(np.asarray(state.rules)):
        rounds = np.flatnonzero(weights[:, booster])
        rounds = rounds[len(rounds) // 7 * 7 :]
        mistakes = (TABLE[:, xs[rounds]] != labels[rounds, booster]).sum(1)
        assert mistakes[hypothesis] == mistakes.min()


def test_fresh_experts_rejects_a_scoring_with_another_distribution():
    with pytest.raises(ValueError, match="far above K"):
        prl.fresh_experts(prl.oracles.finite(TABLE), 10, 1.0, scoring=prl.scoring.ByLeaders())
    with pytest.raises(ValueError, match="support_size"):
        prl.fresh_experts(prl.oracles.points(), 10, 1.0, scoring=prl.scoring.ByTable())


@prl.pytree
class ZeroOnePool:
    """Hypothesis k is the halfspace `vectors[k]`, and wrongly returns 0 instead of −1."""

    vectors: jax.Array
    epsilon, num_words, support_size = 0.1, 1, 8
    dummy_instance = np.zeros(32, np.float32)

    def fit(self, key, xs, ys):
        return jax.random.randint(key, (), 0, 8)

    def sample_complexity(self, alpha, beta):
        return None

    def from_words(self, words):
        return (words[0] % 8).astype(jnp.int32)

    def evaluate(self, hypothesis, x):
        return (self.vectors[hypothesis] @ x > 0).astype(jnp.int32)


@pytest.mark.parametrize("num_experts, step_size", [(8, 1.0), (10**6, 30.0)])
def test_window_reports_invalid_label_of_evaluate(num_experts, step_size, key):
    random = np.random.default_rng(0)
    oracle = ZeroOnePool(random.standard_normal((8, 32), np.float32))
    learner = prl.online_bbm(prl.fresh_experts(oracle, num_experts, step_size), 3, 0.1)
    assert learner.max_window and uses_leaders(learner) == (num_experts > 8)
    xs, ys = random.standard_normal((8, 32), np.float32), np.ones(8, np.int32)
    state, _ = jax.jit(type(learner).play_window)(learner, learner.init(key), xs, ys, 8)
    assert state.fault == prl.Fault.BAD_PREDICTION
