"""The three plans that extend the paper: `adaptive=False`, `memory=m` and `agnostic=True`."""

import warnings

import numpy as np

import prl_jax as prl
from experiments.claims.config import ExperimentConfig
from experiments.figures import Panel, Result, make_reference_curve, make_sample_curve

POINTS = prl.oracles.points()


def run_oblivious_plan(config: ExperimentConfig) -> Result:
    """The bound of `adaptive=False` holds on fixed streams, and the probe can exceed it."""
    horizon, num_seeds = 1024, config.select(16, 4)
    default_plan = prl.plan(POINTS, horizon)
    booster_counts = config.select([1, 3, 9, default_plan.num_boosters], [1])
    settings = {"num_experts": default_plan.num_experts, "step_size": default_plan.step_size}
    plans = [
        prl.plan(POINTS, horizon, adaptive=False, num_boosters=num_boosters, **settings)
        for num_boosters in booster_counts
    ]
    stream, probe = prl.adversaries.realizable(POINTS), prl.adversaries.probe()
    stream_totals = [config.run_plan(num_seeds, plan, stream) for plan in plans]
    with warnings.catch_warnings():  # This game is outside the bound's scope on purpose.
        warnings.filterwarnings("ignore", ".*does not cover")
        probe_totals = [config.run_plan(num_seeds, plan, probe) for plan in plans]
    oblivious = make_sample_curve("fixed stream", booster_counts, stream_totals)
    adaptive = make_sample_curve("probe adversary", booster_counts, probe_totals)
    bounds = [plan.mistake_bound() for plan in plans]
    bound = make_reference_curve("proved bound", booster_counts, bounds)
    oblivious_bound = prl.plan(POINTS, horizon, adaptive=False).mistake_bound()
    title = f"Points, adaptive=False, T = {horizon:,}"
    return Result(
        [Panel(title, "weak learners B", "mistakes", [oblivious, adaptive, bound], "xy")],
        {
            "the bound equals the default plan's": oblivious_bound == default_plan.mistake_bound(),
            "a fixed stream stays under it": oblivious.is_bounded_by(bound),
            "the probe exceeds it with B = 1": adaptive.mean[0] > bound.mean[0],
        },
    )


def run_bounded_memory(config: ExperimentConfig) -> Result:
    """Weak learners that restart after m examples track a target concept that switches."""
    horizon, num_switches = config.select((20_000, 19), (2400, 11))
    num_seeds, memories = config.select(8, 2), config.select([24, 32, 48, 64, 128, 256], [32])
    adversary = prl.adversaries.switching(POINTS, horizon, num_switches)
    plans = [prl.plan(POINTS, horizon, memory=memory) for memory in memories]
    totals = [config.run_plan(num_seeds, plan, adversary) for plan in plans]
    bounded = make_sample_curve("memory=m", memories, totals)
    bounds = [plan.mistake_bound(num_switches=num_switches) for plan in plans]
    bound = make_reference_curve("proved bound", memories, bounds)
    unbounded_mistakes = config.run_plan(2, prl.plan(POINTS, horizon), adversary).mean()
    unbounded = make_reference_curve("unbounded", memories, [unbounded_mistakes] * len(memories))
    title, min_mistakes = f"Points, T = {horizon:,}, {num_switches} switches", bounded.mean.min()
    return Result(
        [Panel(title, "memory m", "mistakes", [bounded, bound, unbounded], "xy")],
        {
            "every memory stays under its bound": bounded.is_bounded_by(bound),
            "the best makes under 55 mistakes per target": min_mistakes < 55 * (num_switches + 1),
            "unbounded memory makes over twice as many": unbounded_mistakes > 2 * min_mistakes,
        },
    )


def run_agnostic_plan(config: ExperimentConfig) -> Result:
    """On noisy points with q = 1/√T, the regret against the best concept grows about as √T."""
    horizons = config.select([10**3, 10**4, 10**5, 10**6], [300, 10_000])
    regrets, bounds = [], []
    for horizon in horizons:
        oracle = prl.oracles.points(q=horizon**-0.5)
        plan = prl.plan(oracle, horizon, agnostic=True, adaptive=False)
        noisy = prl.adversaries.noisy_labels(prl.adversaries.realizable(oracle, horizon), 0.1)
        keys = config.make_keys(2 if horizon >= 10**6 else 8)
        trace = prl.sweep(keys, prl.private_to_online(oracle, plan), noisy, record=_get_example)
        regrets.append(np.asarray(prl.regret(trace.mistakes, *trace.records, oracle))[:, -1])
        bounds.append(plan.regret_bound())
    regret = make_sample_curve("regret", horizons, regrets)
    bound = make_reference_curve("proved bound", horizons, bounds)
    return Result(
        [Panel("Points with 10% noise, q = 1/√T", "rounds T", "regret", [regret, bound], "xy")],
        {
            "the regret stays under its bound": regret.is_bounded_by(bound),
            f"its exponent, {regret.exponent:.2f}, is at most 0.6": regret.exponent <= 0.6,
        },
    )


def _get_example(round: prl.Round) -> tuple:
    return round.x, round.y
