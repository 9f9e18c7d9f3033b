"""How the prior P₀ depends on the dummy sample, on ε, and on pure versus approximate privacy."""

import functools
from typing import Any

import jax
import numpy as np

import prl_jax as prl
from experiments.claims.config import ExperimentConfig
from experiments.figures import (
    Curve,
    Panel,
    Result,
    make_exact_curve,
    make_reference_curve,
    make_sample_curve,
)

_NUM_TEST_EXAMPLES = 1000


def run_dummy_samples(config: ExperimentConfig) -> Result:
    """The expected draws for an accurate expert grow with ε·m only for a one-label dummy sample."""
    oracle, key = prl.oracles.thresholds(16), config.make_keys(1)[0]
    weak_size = oracle.sample_complexity(0.25, 0.5)
    # The x axis is ε·m. The exact curves vary m at a fixed ε, and the sampled ones ε at a fixed m.
    sizes = np.array(config.select([20, 60, 100, 140, 200, weak_size, 400], [20, weak_size]))
    exact_xs, sampled_xs = oracle.epsilon * sizes, np.array(config.select([1, 4, 7, 10], [1, 6]))
    sampled_size, num_draws = 50, config.select(400_000, 40_000)

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def compute_expected_draws(size: int, dummy: str) -> jax.Array:
        """Returns 1/p for the hardest target: the only hypothesis that labels x̄ with +1."""
        return 1 / oracle.probabilities(*prl.dummy_sample(oracle, size, dummy))[0]

    curves, exact_draws, matches_formula = [], {}, []
    for dummy in ("balanced", "one_label"):
        name = dummy.replace("_", "-")
        exact_draws[dummy] = np.array([compute_expected_draws(int(m), dummy) for m in sizes])
        options: Any = {"dummy": dummy, "dummy_size": sampled_size, "num_draws": num_draws}
        estimates = [
            prl.estimate_hit_probability(
                key, prl.oracles.thresholds(16, epsilon=x / sampled_size), [0], [1], **options
            )
            for x in sampled_xs
        ]
        intervals = [(estimate.probability, estimate.high, estimate.low) for estimate in estimates]
        mean, low, high = 1 / np.transpose(intervals)
        curves += [
            make_exact_curve(f"{name}, exact, ε = 0.1", exact_xs, exact_draws[dummy]),
            Curve(f"{name}, sampled, m = {sampled_size}", sampled_xs, mean, (low, high)),
        ]
        expected = 17 if dummy == "balanced" else 1 + 16 * np.exp(sampled_xs / 2)
        matches_formula.append((abs(mean - expected) < high - low).all())

    bound = make_reference_curve("exp(ε·m)", exact_xs, np.exp(exact_xs))
    marker = make_reference_curve(
        "m = m₀ at ε = 0.1", [oracle.epsilon * weak_size] * 2, [1, bound.mean[-1]]
    )
    one_label, balanced = exact_draws["one_label"], exact_draws["balanced"]
    title, ylabel = (
        "Thresholds on 16 points, hardest target",
        "expected draws for an accurate expert",
    )
    return Result(
        [Panel(title, "ε·m, for m dummy examples", ylabel, [*curves, bound, marker], "y")],
        {
            "a balanced sample needs 17 draws at any size": np.allclose(balanced, 17),
            "one label needs 1 + 16·exp(ε·m/2)": np.allclose(
                one_label, 1 + 16 * np.exp(exact_xs / 2), rtol=1e-3
            ),
            "draws by fit match both formulas as ε varies": all(matches_formula),
            "for m ≥ m₀, both need fewer than exp(ε·m)": bool(
                (np.maximum(one_label, balanced) < bound.mean)[sizes >= weak_size].all()
            ),
        },
    )


def _sample_point_examples(rng: np.random.Generator, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """Samples (xs, ys). Each row has one target point, and an instance is it with probability ½."""
    targets = rng.integers(2**32, size=(*shape[:-1], 1), dtype=np.uint32)
    uniform_points = rng.integers(2**32, size=shape, dtype=np.uint32)
    xs = np.where(rng.random(shape) < 0.5, targets, uniform_points)
    return xs, np.where(xs == targets, 1, -1)


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0, 0, 0))
def _compute_test_error(oracle: Any, key: jax.Array, xs: jax.Array, ys: jax.Array) -> jax.Array:
    """Returns the error on the first `_NUM_TEST_EXAMPLES` examples of a fit to the others."""
    hypothesis = oracle.fit(key, xs[_NUM_TEST_EXAMPLES:], ys[_NUM_TEST_EXAMPLES:])
    predictions = jax.vmap(oracle.evaluate, (None, 0))(hypothesis, xs[:_NUM_TEST_EXAMPLES])
    return (predictions != ys[:_NUM_TEST_EXAMPLES]).mean()


def run_approximate_privacy(config: ExperimentConfig) -> Result:
    """A pure and an approximate oracle both learn points, but only the pure one has a useful P₀."""
    pure = prl.oracles.points()
    oracles = {"pure, ε = 0.1": pure, "ε = 0.1, δ = 10⁻⁶": prl.oracles.stable_points()}
    weak_size = max(oracle.sample_complexity(0.25, 0.5) for oracle in oracles.values())
    sizes = config.select([30, 100, 300, 500, 700, weak_size], [weak_size])
    keys, rng = config.make_keys(config.select(64, 8)), np.random.default_rng(config.seed)
    samples = [_sample_point_examples(rng, (len(keys), _NUM_TEST_EXAMPLES + m)) for m in sizes]
    batch_curves = []
    for name, oracle in oracles.items():
        errors = [_compute_test_error(oracle, keys, *sample) for sample in samples]
        batch_curves.append(make_sample_curve(name, sizes, errors))

    horizon = config.select(2048, 1024)
    xs, ys = _sample_point_examples(rng, (horizon,))
    rounds, plan = 2 ** np.arange(4, horizon.bit_length()), prl.plan(pure, horizon)
    settings = {name: getattr(plan, name) for name in ("num_experts", "step_size", "edge")}
    settings["adaptive"] = config.select(True, False)  # Both bounds cover a fixed stream.
    online_curves = []
    for name, oracle in oracles.items():
        learner = prl.private_to_online(oracle, prl.plan(oracle, horizon, **settings))
        mistakes = np.asarray(prl.sweep(keys, learner, prl.adversaries.stream(xs, ys)).mistakes)
        online_curves.append(make_sample_curve(name, rounds, mistakes.cumsum(1).T[rounds - 1]))
    pure_curve, approximate_curve = online_curves
    bounds = [plan.mistake_bound(num_rounds) for num_rounds in rounds]
    bound = make_reference_curve("the pure plan's bound", rounds, bounds)
    online_curves += [bound, make_reference_curve("half of the rounds", rounds, rounds / 2)]

    pure_estimate, approximate_estimate = (
        prl.estimate_hit_probability(keys[0], oracle, xs, ys, num_draws=1024)
        for oracle in oracles.values()
    )
    return Result(
        [
            Panel("Points, batch learning", "examples", "test error", batch_curves, "x"),
            Panel("Points, online with the reduction", "rounds", "mistakes", online_curves, "xy"),
        ],
        {
            "both have error under ¼ after m₀ examples": all(
                curve.mean[-1] < 0.25 for curve in batch_curves
            ),
            "the approximate oracle's P₀ is one inaccurate hypothesis": (
                approximate_estimate.collapsed_onto == 1 and approximate_estimate.probability == 0
            ),
            "the pure oracle's P₀ has not collapsed": pure_estimate.collapsed_onto is None,
            "the pure reduction stays under its bound": pure_curve.is_bounded_by(bound),
            "the approximate reduction misclassifies every positive example": bool(
                approximate_curve.mean[-1] == (ys > 0).sum()
            ),
        },
    )
