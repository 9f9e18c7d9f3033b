"""The reduction on real data: one handwritten digit against another, as a halfspace."""

import math
from typing import Any

import jax
import numpy as np
from scipy import optimize

import prl_jax as prl
from experiments.claims.config import ExperimentConfig
from experiments.figures import Panel, Result, make_reference_curve, make_sample_curve


def load_digit_pair(positive: int, negative: int) -> tuple[np.ndarray, np.ndarray]:
    """Loads scikit-learn's 8 × 8 images of two digits, about 180 of each.

    Returns:
        (xs, ys), with shapes [n, 64] and [n]. The images are centred on their common mean, which
        uses no label, and scaled to unit length.
    """
    from sklearn.datasets import load_digits

    images, digits = load_digits(return_X_y=True)
    is_selected = np.isin(digits, [positive, negative])
    xs = images[is_selected] - images[is_selected].mean(0)
    ys = np.where(digits[is_selected] == positive, 1, -1)
    return xs / np.linalg.norm(xs, axis=1, keepdims=True), ys


def compute_margin(xs: np.ndarray, ys: np.ndarray) -> float:
    """Computes θ = max over unit vectors w of min y·(w·x), for linearly separable examples.

    The optimal w points to the nearest point of the convex hull of the vectors y·x. Up to scale,
    that point is Σ u·y·x for the u ≥ 0 that minimises ‖Σ u·y·x‖² + (Σ u − 1)². The result is the
    margin that this w attains, so an inexact solution cannot overstate θ.
    """
    signed_xs = xs * ys[:, None]
    matrix = np.vstack([signed_xs.T, np.ones(len(ys))])
    coefficients, _ = optimize.nnls(matrix, np.r_[np.zeros(xs.shape[1]), 1])
    direction = coefficients @ signed_xs
    return float((signed_xs @ direction).min() / np.linalg.norm(direction))


def _count_mistakes(
    config: ExperimentConfig,
    learner: prl.OnlineLearner,
    sample: tuple[np.ndarray, np.ndarray],
    rounds: np.ndarray,
) -> np.ndarray:
    """Returns the cumulative mistakes at `rounds`, with shape [len(rounds), seeds].

    Each seed plays its own sequence of shuffled passes over the sample, the same for any learner.
    """
    (xs, ys), horizon = sample, rounds[-1]
    rng, counts = np.random.default_rng(config.seed), []
    for key in config.make_keys(config.select(8, 2)):
        passes = [rng.permutation(len(ys)) for _ in range(horizon // len(ys) + 1)]
        indices = np.concatenate(passes)[:horizon]
        trace = prl.play(key, learner, prl.adversaries.stream(xs[indices], ys[indices]))
        counts.append(np.cumsum(jax.device_get(trace.mistakes))[rounds - 1])
    return np.transpose(counts)


def _make_panel(title: str, xlabel: str, x: Any, samples: Any, bounds: Any, log: str) -> Panel:
    """Plots both learners. In `samples` and `bounds`, Algorithm 3 precedes the Perceptron."""
    curves = [
        make_sample_curve("Algorithm 3", x, samples[0]),
        make_sample_curve("Perceptron", x, samples[1]),
        make_reference_curve("Algorithm 3's bound", x, bounds[0]),
        make_reference_curve("Perceptron's bound 1/θ²", x, bounds[1]),
    ]
    return Panel(title, xlabel, "mistakes", curves, log)


def run_digit_pairs(config: ExperimentConfig) -> Result:
    """Algorithm 3 and the Perceptron meet their bounds at the margin measured from the images."""
    pairs = config.select([(4, 9), (5, 6), (2, 7), (6, 7)], [(6, 7)])  # By increasing margin.
    horizon = config.select(2048, 512)
    rounds = 2 ** np.arange(4, horizon.bit_length())
    margins, counts, bounds = [], [], []
    for pair in pairs:
        xs, ys = load_digit_pair(*pair)
        # Rounding down keeps the margin valid after the instances are cast to float32.
        margin = math.floor(compute_margin(xs, ys) * 1000) / 1000
        oracle = prl.oracles.halfspaces(xs.shape[1], margin)
        plan = prl.plan(oracle, horizon)
        learners = prl.private_to_online(oracle, plan), prl.perceptron(xs.shape[1])
        margins.append(margin)
        counts.append([_count_mistakes(config, learner, (xs, ys), rounds) for learner in learners])
        bounds.append([[*map(plan.mistake_bound, rounds)], [margin**-2] * len(rounds)])
    # The axes are [learner, pair, round, seed], and `bounds` has no seed axis.
    counts, bounds = np.swapaxes(counts, 0, 1), np.swapaxes(bounds, 0, 1)

    names = [f"{positive}–{negative}" for positive, negative in pairs]
    by_margin = _make_panel(
        f"Digits {', '.join(names)}, T = {horizon:,}",
        "measured margin θ",
        margins,
        counts[:, :, -1],
        bounds[:, :, -1],
        "y",
    )
    title = f"Digits {names[-1]}, θ = {margins[-1]}"
    by_round = _make_panel(title, "rounds T", rounds, counts[:, -1], bounds[:, -1], "xy")
    return Result(
        [by_margin, by_round],
        {
            "Algorithm 3's bound is below T/2": (bounds[0, :, -1] < horizon / 2).all(),
            "Algorithm 3 stays under its bound": (counts[0].mean(-1) <= bounds[0]).all(),
            "the Perceptron never exceeds 1/θ²": (counts[1].max(-1) <= bounds[1]).all(),
        },
    )
