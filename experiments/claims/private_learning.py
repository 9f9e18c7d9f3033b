"""The private online learners: mistakes against ε and T, and DP-FTRL's error against ε."""

import jax
import numpy as np

import prl_jax as prl
from experiments.claims.config import ExperimentConfig
from experiments.figures import Panel, Result, make_reference_curve, make_sample_curve


@prl.pytree
class _AscendingStream(prl.adversaries.Oblivious):
    """Negative examples in ascending order, on which the thresholds fail one after another."""

    rounds_per_instance: jax.Array

    def setup(self, key: jax.Array) -> None:
        return None

    def example(self, setup: None, round: jax.Array) -> tuple[jax.Array, jax.Array]:
        return round // self.rounds_per_instance, np.int32(-1)


def _measure_panel(
    config: ExperimentConfig,
    title: str,
    axis_label: str,
    axis_values: list,
    plans: list[prl.PrivatePlan],
) -> tuple[Panel, dict[str, bool]]:
    """Plays each plan on both streams, beside its bound and the non-private reduction."""
    oracle = plans[0].oracle
    seed_count, random_stream = config.select(128, 8), prl.adversaries.realizable(oracle)
    random_totals, ascending_totals = [], []
    for plan in plans:
        learner, horizon = prl.private_online(oracle, plan), plan.horizon
        ascending_stream = _AscendingStream(np.int32(horizon // oracle.size))
        random_totals.append(config.count_mistakes(seed_count, learner, random_stream, horizon))
        ascending_totals.append(
            config.count_mistakes(seed_count, learner, ascending_stream, horizon)
        )

    horizons = [plan.horizon for plan in plans]
    # These settings select the leaders' fast path, which makes a million rounds affordable.
    reduction_plan = prl.plan(oracle, max(horizons), num_experts=30 * oracle.size, step_size=30.0)
    reduction = prl.private_to_online(oracle, reduction_plan)
    reduction_totals = {
        horizon: config.count_mistakes(4, reduction, random_stream, horizon)
        for horizon in set(horizons)
    }
    random = make_sample_curve("private, random stream", axis_values, random_totals)
    ascending = make_sample_curve("private, ascending stream", axis_values, ascending_totals)
    baseline = make_sample_curve("not private", axis_values, [*map(reduction_totals.get, horizons)])
    bound = make_reference_curve("the bound", axis_values, [plan.mistake_bound() for plan in plans])
    claims = {
        f"{title}: both means are below the bound": random.is_bounded_by(bound)
        and ascending.is_bounded_by(bound),
        f"{title}: the non-private learner makes fewer mistakes": baseline.is_bounded_by(random),
    }
    return Panel(title, axis_label, "mistakes", [random, ascending, baseline, bound], "xy"), claims


def run_private_experts(config: ExperimentConfig) -> Result:
    """Mistakes of `private_online` on thresholds fall about as 1/ε, and grow slowly with T."""
    oracle = prl.oracles.thresholds(config.select(1000, 50))
    name = f"{oracle.support_size:,} thresholds"
    horizon = config.select(100_000, 10_000)
    epsilons = config.select([0.1, 0.3, 1.0, 3.0, 10.0], [0.5, 10.0])
    horizons = config.select([10**3, 10**4, 10**5, 10**6], [2500, 10_000])
    epsilon_plans = [prl.plan_private_online(oracle, horizon, epsilon) for epsilon in epsilons]
    horizon_plans = [prl.plan_private_online(oracle, length, 1.0) for length in horizons]
    epsilon_panel, epsilon_claims = _measure_panel(
        config, f"{name}, T = {horizon:,}", "ε", epsilons, epsilon_plans
    )
    horizon_panel, horizon_claims = _measure_panel(
        config, f"{name}, ε = 1", "rounds T", horizons, horizon_plans
    )
    epsilon_exponent = epsilon_panel.curves[0].exponent
    horizon_exponent = horizon_panel.curves[0].exponent
    trend_claims = {
        f"the exponent of ε, {epsilon_exponent:.2f}, is near −1": abs(epsilon_exponent + 1) < 0.4,
        f"the exponent of T, {horizon_exponent:.2f}, is below ½": horizon_exponent < 0.5,
    }
    return Result([epsilon_panel, horizon_panel], epsilon_claims | horizon_claims | trend_claims)


def run_private_ftrl(config: ExperimentConfig) -> Result:
    """The online error of `private_ftrl` on scikit-learn's digits falls as ε grows."""
    from sklearn.datasets import load_digits

    pixels, digits = load_digits(return_X_y=True)
    order = np.random.default_rng(config.seed).permutation(len(digits))
    # The range of a pixel, 0 to 16, is part of the format, so this scaling uses no data.
    stream = prl.adversaries.stream(pixels[order] / 8 - 1, np.where(digits[order] % 2, 1, -1))
    row_count, dim = pixels.shape
    epsilons = config.select([0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0], [0.1, 10.0, 100.0])

    def measure_errors(learner: prl.OnlineLearner, seed_count: int) -> np.ndarray:
        return config.count_mistakes(seed_count, learner, stream, row_count) / row_count

    learners = [prl.private_ftrl(dim, row_count, epsilon, 1e-5) for epsilon in epsilons]
    errors = [measure_errors(learner, config.select(32, 4)) for learner in learners]
    private = make_sample_curve("private_ftrl, δ = 10⁻⁵", epsilons, errors)
    baseline_error = measure_errors(prl.linear(dim), 1)[0]
    baseline = make_reference_curve(
        "linear, not private", epsilons, [baseline_error] * len(epsilons)
    )
    title = f"Digits, odd against even, {row_count:,} rows"
    return Result(
        [Panel(title, "ε", "online error rate", [private, baseline], "x")],
        {
            "the error falls as ε grows": bool((np.diff(private.mean) < 0).all()),
            "at ε = 100 it is within 0.06 of the non-private error": bool(
                private.mean[-1] < baseline_error + 0.06
            ),
        },
    )
