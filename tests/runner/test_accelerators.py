"""The programs for GPUs and TPUs: lowered for those platforms, and executed on the CPU."""

import re

import jax
import numpy as np
import pytest
from jax import export

import prl_jax as prl
from prl_jax import adversaries
from prl_jax.core.compilation import target_platform
from prl_jax.runner import programs, sizing
from prl_jax.runner.tuning import ChunkSizeTuner
from tests.helpers import assert_identical, build_reduction, make_keys
from tests.runner.fakes import before_each_chunk

POINTS, THRESHOLDS = prl.oracles.points(), prl.oracles.thresholds(16)
HALFSPACES = prl.oracles.halfspaces(20, 0.4)

simulated_gpu = jax.make_user_context(False)
"""Separates the simulated GPU's programs from the CPU's in every cache."""


@prl.pytree
class DefaultPrecisionHalfspaces(type(HALFSPACES)):
    def _says_yes(self, w, x):
        return w @ x >= 0


def make_games():
    table = prl.oracles.tabular(ranges=[(0, 1), 3])
    learner, rows = build_reduction(POINTS, 10), adversaries.stream(np.ones((10, 2)), np.ones(10))
    linear = prl.linear(table.num_features, features=table.features)
    return {
        "points": (learner, adversaries.noisy_labels(adversaries.realizable(POINTS, 10), 0.05)),
        "probe": (learner, adversaries.probe(num_rounds=10)),
        "thresholds": (build_reduction(THRESHOLDS, 10), adversaries.bisection(16, 10)),
        "halfspaces": (build_reduction(HALFSPACES, 10), adversaries.search(HALFSPACES, 10)),
        "table": (build_reduction(table, 10), rows),
        "adaboost": (prl.adaboost_ol(linear, 3), rows),
    }


def lower_game(key, learner, adversary, platform):
    traced = jax.jit(lambda key: prl.play(key, learner, adversary).mistakes).trace(key)
    return traced.lower(lowering_platforms=(platform,)).as_text()


def test_sweep_lowers_without_callback_float64_or_reduced_precision(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    products, keys = [], make_keys(2)
    for name, players in make_games().items():
        sweep = jax.jit(lambda *args: prl.sweep(*args).mistakes)
        with target_platform("gpu"):  # This omits the CPU's branches, which lowering would discard.
            text = export.export(sweep, platforms=["cuda", "tpu"])(keys, *players).mlir_module()
        # A game with a floating-point reduction has a constant width, unless its state is large.
        assert ("1024x" if name in ("halfspaces", "adaboost") else "64x") in text
        assert not re.search(r"custom_call @\w*callback", text)
        assert "f64>" not in text
        products += [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


@pytest.mark.parametrize("wrap", [lambda oracle: oracle, lambda oracle: prl.pooled(oracle, 64)])
def test_products_of_a_users_oracle_have_full_precision(wrap, key):
    oracle = wrap(DefaultPrecisionHalfspaces(**vars(HALFSPACES)))
    learner = prl.online_bbm(prl.fresh_experts(oracle, 8, 1.0), 3, 0.1)
    stream = adversaries.stream(np.eye(10, 20), np.ones(10))
    text = lower_game(key, learner, stream, "cuda")
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert "HIGHEST" not in lower_game(key, learner, stream, "cpu")


def test_round_by_round_game_has_no_barrier_on_a_gpu(key):
    # XLA's compiler for NVIDIA GPUs fails on a barrier between a loop's counter and an index.
    players = make_games()["probe"]
    assert "optimization_barrier" in lower_game(key, *players, "cpu")
    assert "optimization_barrier" not in lower_game(key, *players, "cuda")


def test_accelerator_program_matches_cpu_program_in_any_chunks(monkeypatch):
    pool, keys, rng = prl.pooled(POINTS, 64), make_keys(3), np.random.default_rng(0)
    xs = np.where(rng.random(60) < 0.5, 7, rng.integers(2**31, size=60))
    stream = adversaries.stream(xs, np.where(xs == 7, 1, -1))
    learners = {
        "replay": build_reduction(POINTS, 60, num_boosters=9),
        "table": build_reduction(pool, 60, num_boosters=9),
        "leaders": build_reduction(pool, 60, num_boosters=9, num_experts=9999, step_size=40),
    }
    expected = prl.sweep(keys, learners, stream, batch_size=1, chunk_size=64)

    platforms, block_sizes, counts = [], set(), set()

    def target_gpu(platform):
        platforms.append(platform)
        return target_platform("gpu")

    def observe_chunk(job, batch, count):
        block_sizes.add(job._layout.block_size)
        counts.add(count)

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(programs, "target_platform", target_gpu)
    monkeypatch.setattr(sizing, "_MIN_BLOCK_WIDTH", 4)
    monkeypatch.setattr(ChunkSizeTuner, "update", lambda tuner, *_: setattr(tuner, "work", 7))
    with simulated_gpu(True), before_each_chunk(observe_chunk):
        whole = prl.sweep(keys, learners, stream, chunk_size=64)
        chunked = prl.sweep(keys, learners, stream)
    assert_identical(whole, expected)
    assert_identical(chunked, expected)
    assert block_sizes == {4}
    assert counts == {60, 7, 4}
    assert platforms
