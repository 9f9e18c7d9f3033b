"""The mistake bound across margins, label noise, and all pairs of an adversary and an oracle."""

import math

import numpy as np

import prl_jax as prl
from experiments.claims.config import ExperimentConfig
from experiments.figures import Curve, Panel, Result, make_reference_curve, make_sample_curve


def run_margins(config: ExperimentConfig) -> Result:
    """For halfspaces with a margin θ, the bound depends on θ and not on the dimension."""
    horizon, num_seeds = config.select(1000, 200), config.select(8, 2)
    margins = config.select([0.2, 0.25, 0.3, 0.4, 0.55, 0.7], [0.55])
    dims = config.select([3, 10, 30, 100, 300, 1000], [10, 100])
    fixed_margin = config.select(0.3, 0.55)
    by_margin = [prl.oracles.halfspaces(10, margin) for margin in margins]
    by_dim = [prl.oracles.halfspaces(dim, fixed_margin) for dim in dims]
    panels, is_bounded = [], []
    for title, xlabel, xs, oracles, log_axes in [
        ("10 dimensions", "margin θ", margins, by_margin, "y"),
        (f"Margin {fixed_margin}", "dimension", dims, by_dim, "xy"),
    ]:
        reduction_totals, perceptron_totals, mistake_bounds = [], [], []
        for oracle in oracles:
            plan, stream = prl.plan(oracle, horizon), prl.adversaries.realizable(oracle)
            perceptron = prl.perceptron(oracle.dim)
            reduction_totals.append(config.run_plan(num_seeds, plan, stream))
            perceptron_totals.append(config.count_mistakes(32, perceptron, stream, horizon))
            mistake_bounds.append(plan.mistake_bound())
        curves = [
            make_sample_curve("Algorithm 3", xs, reduction_totals),
            make_sample_curve("Perceptron", xs, perceptron_totals),
        ]
        bounds = [
            make_reference_curve("Algorithm 3's bound", xs, mistake_bounds),
            make_reference_curve("Perceptron's bound 1/θ²", xs, [o.margin**-2 for o in oracles]),
        ]
        is_bounded += map(Curve.is_bounded_by, curves, bounds)
        panels.append(
            Panel(f"{title}, T = {horizon:,}", xlabel, "mistakes", curves + bounds, log_axes)
        )
    bound_by_dim = panels[1].curves[2]
    return Result(
        panels,
        {
            "both stay under their bounds": all(is_bounded),
            "the bound is independent of the dimension": np.ptp(bound_by_dim.mean) == 0,
        },
    )


def run_label_noise(config: ExperimentConfig) -> Result:
    """Each flipped label adds at most c·Σ W_i to the bound, as `Plan.mistake_bound` computes."""
    horizon, num_seeds = config.select(4096, 1000), config.select(16, 4)
    points, flip_counts = prl.oracles.points(), config.select([1, 2, 5, 10, 20, 50, 100], [1, 20])
    plan, stream = prl.plan(points, horizon), prl.adversaries.realizable(points, horizon)
    adversaries = [prl.adversaries.flip_labels(stream, count) for count in flip_counts]
    totals = [config.run_plan(num_seeds, plan, adversary) for adversary in adversaries]
    flip_curve = make_sample_curve("Algorithm 3", flip_counts, totals)
    bounds = [plan.mistake_bound(num_flips=count) for count in flip_counts]
    flip_bound = make_reference_curve("proved bound", flip_counts, bounds)
    target_curve = make_reference_curve("the target's mistakes", flip_counts, flip_counts)

    thresholds = prl.oracles.thresholds(64)
    rates = config.select([0, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3], [0, 0.1])
    stream = prl.adversaries.realizable(thresholds, horizon)
    adversaries = [prl.adversaries.noisy_labels(stream, rate) for rate in rates]
    rate_curves, rate_bounds = [], []
    for name, plan in [
        ("default plan", prl.plan(thresholds, horizon)),
        ("η = 0.25", prl.plan(thresholds, horizon, step_size=0.25)),
    ]:
        totals = [config.run_plan(num_seeds, plan, adversary) for adversary in adversaries]
        rate_curves.append(make_sample_curve(name, rates, np.array(totals) / horizon))
        # The bound is linear in the number of flips, so it holds at their expected number.
        bounds = [plan.mistake_bound(num_flips=math.ceil(rate * horizon)) for rate in rates]
        rate_bounds.append(
            make_reference_curve(f"bound, {name}", rates, np.array(bounds) / horizon)
        )
    by_flips, by_rate = [flip_curve, flip_bound, target_curve], rate_curves + rate_bounds
    return Result(
        [
            Panel(f"Points, T = {horizon:,}", "flipped labels k", "mistakes", by_flips, "xy"),
            Panel("Thresholds on 64 points", "label noise rate", "error rate", by_rate),
        ],
        {
            "k flips stay under their bound": flip_curve.is_bounded_by(flip_bound),
            "random noise stays under the bound for its expected flips": all(
                map(Curve.is_bounded_by, rate_curves, rate_bounds)
            ),
        },
    )


def run_adversary_grid(config: ExperimentConfig) -> Result:
    """For every oracle and every adversary that applies to it, mean mistakes meet the bound."""
    horizon, num_seeds = 500, config.select(32, 2)
    table = np.random.default_rng(config.seed).choice([-1, 1], (50, 100))
    oracles = {
        "points": prl.oracles.points(),
        "thresholds": prl.oracles.thresholds(1024),
        "finite": prl.oracles.finite(table),
        "intervals": prl.oracles.intervals(32),
        "conjunctions": prl.oracles.conjunctions(6),
        "stumps": prl.oracles.stumps(5),
        "point unions": prl.oracles.point_unions(2),
        "halfspaces": prl.oracles.halfspaces(10, 0.3),
    }
    names = config.select(list(oracles), ["points"])
    plans = {name: prl.plan(oracles[name], horizon) for name in names}
    factories = {
        "random": prl.adversaries.realizable,
        "repeat mistakes": prl.adversaries.repeat_mistakes,
        "search": prl.adversaries.search,
    }
    grid = {
        label: {name: make_adversary(oracles[name]) for name in names}
        for label, make_adversary in factories.items()
    }
    specific = {"points": prl.adversaries.probe(), "thresholds": prl.adversaries.bisection(1024)}
    grid["probe, bisection"] = {name: specific[name] for name in names if name in specific}
    curves = []
    for label, adversaries in grid.items():
        ratios = [
            config.run_plan(num_seeds, plans[name], adversary) / plans[name].mistake_bound()
            for name, adversary in adversaries.items()
        ]
        curves.append(make_sample_curve(label, list(adversaries), ratios))
    bound = make_reference_curve("proved bound", names, np.ones(len(names)))
    return Result(
        [Panel(f"Default plans, T = {horizon}", "oracle", "mistakes ÷ bound", [*curves, bound])],
        {"every mean is under its bound": all((curve.mean <= 1).all() for curve in curves)},
    )
