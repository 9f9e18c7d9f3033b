"""Lemmas 4 and 9: the consequences of pure privacy for the oracle's output distribution."""

import itertools

import jax
import numpy as np

import prl_jax as prl
from experiments.claims.config import ExperimentConfig
from experiments.figures import (
    Panel,
    Result,
    make_exact_curve,
    make_reference_curve,
    make_sample_curve,
)


def run_group_privacy(config: ExperimentConfig) -> Result:
    """Lemma 4: the privacy loss between samples that differ in q examples is at most qε."""
    epsilon, sample_size = 0.5, config.select(16, 8)
    oracle = prl.oracles.thresholds(2, epsilon=epsilon)
    # An example is the code 2·x + (y + 1)/2. The oracle ignores order, so multisets suffice.
    samples = np.array(list(itertools.combinations_with_replacement(range(4), sample_size)))
    get_log_pmf = lambda codes: oracle.probabilities(codes // 2, codes % 2 * 2 - 1, log=True)
    log_pmfs = np.asarray(jax.vmap(get_log_pmf)(samples), float)
    histograms = (samples[:, :, None] == np.arange(4)).sum(1)
    distances = abs(histograms[:, None] - histograms).sum(-1) // 2
    privacy_losses = abs(log_pmfs[:, None] - log_pmfs).max(-1)

    group_sizes, rng = np.arange(1, sample_size + 1), np.random.default_rng(config.seed)
    group_losses = [privacy_losses[distances == q] for q in group_sizes]
    worst = make_exact_curve("worst of all q-neighbours", group_sizes, [*map(max, group_losses)])
    random_losses = [rng.choice(losses, 100) for losses in group_losses]
    typical = make_sample_curve("random q-neighbours", group_sizes, random_losses)
    bounds = [prl.group_privacy(epsilon, q) for q in group_sizes]
    bound = make_reference_curve("Lemma 4: qε", group_sizes, bounds)
    title = f"Exponential mechanism, ε = {epsilon}, {sample_size} examples"
    return Result(
        [Panel(title, "examples that differ, q", "privacy loss", [worst, typical, bound])],
        {"no privacy loss exceeds qε": bool((worst.mean <= bound.mean + 1e-5).all())},
    )


def _compute_hit_probability(draw_probability: float, num_experts: np.ndarray) -> np.ndarray:
    """Returns 1 − (1 − p)^N, the probability that at least one of N draws succeeds."""
    return -np.expm1(num_experts * np.log1p(-draw_probability))


def run_hit_probability(config: ExperimentConfig) -> Result:
    """Lemma 9: with probability 15/16, N draws from P₀ contain an expert of error at most ¼."""
    oracle = prl.oracles.thresholds(16)
    lemma_count, sample_size = prl.lemma9_num_experts(oracle), oracle.sample_complexity(0.25, 0.5)
    counts = np.r_[np.geomspace(1, lemma_count, 90), np.geomspace(1.4, 10, 6) * lemma_count]
    lower_bounds = _compute_hit_probability(np.exp(-oracle.epsilon * sample_size) / 2, counts)
    bound = make_reference_curve("Lemma 9: 1 − (1 − p)^N", counts, lower_bounds)
    marker = make_reference_curve(
        f"Lemma 9's N = {lemma_count:.1e}", [float(lemma_count)] * 2, [0, 1]
    )

    # In the worst case the dummy instance is the only instance, and its label is +1. Only
    # hypothesis 0 is then accurate.
    sampled_counts, num_trials = 2 ** np.arange(8), config.select(1000, 200)
    curves, claims = [], {}
    for dummy in ("balanced", "one_label"):
        name = dummy.replace("_", "-")
        log_pmf = oracle.probabilities(*prl.dummy_sample(oracle, sample_size, dummy), log=True)
        probability = np.exp(float(log_pmf[0]))
        exact = make_exact_curve(
            f"{name}, exact", counts, _compute_hit_probability(probability, counts)
        )
        prior = prl.prior(oracle, dummy, closed_form=False)
        draws = prior.sample(config.make_keys(1)[0], num_trials * 128)
        is_accurate = np.asarray(draws).reshape(num_trials, 128) == 0
        hits = [is_accurate[:, :count].any(1) for count in sampled_counts]
        sampled = make_sample_curve(f"{name}, sampled", sampled_counts, hits)
        curves += [exact, sampled]
        error = abs(sampled.mean - _compute_hit_probability(probability, sampled_counts)).max()
        claims[f"{name}: the draws match the exact probability"] = error < 2.5 / num_trials**0.5
        claims[f"{name}: the probability is at least Lemma 9's"] = bound.is_bounded_by(exact)
    claims["Lemma 9's N reaches 15/16"] = bool(bound.mean[89] >= 15 / 16 - 1e-9)
    title, ylabel = (
        "Thresholds on 16 points, hardest distribution",
        "probability of an accurate expert",
    )
    return Result([Panel(title, "experts N", ylabel, [*curves, bound, marker], "x")], claims)
