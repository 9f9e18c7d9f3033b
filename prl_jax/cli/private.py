"""Builds the games of `--private`, whose learners receive nothing that is fitted to the rows."""

import argparse
import dataclasses
import functools
from typing import Any

import numpy as np
from scipy import stats

from prl_jax import adversaries, data, oracles
from prl_jax.cli import files, problems, synthetic
from prl_jax.cli.baselines import GameConditions
from prl_jax.cli.problems import PrivacySummary, Problem
from prl_jax.core import arguments
from prl_jax.core.domains import Vectors
from prl_jax.private.calibration import MAX_EPSILON, MIN_EPSILON
from prl_jax.private.ftrl import private_ftrl
from prl_jax.private.plans import PrivatePlan, plan_private_online, private_online

DEFAULT_ORACLE = "thresholds"

_REDUCTION_OPTIONS = (
    *("step_size", "edge", "memory", "num_boosters"),
    *("fixed_stream", "agnostic", "paper"),
)

_LAYOUT_NOTES = ("found no header",)
"""The reader's notes that describe only the layout of a file, which counts as public."""


def validate_options(options: argparse.Namespace) -> None:
    """Raises a `ValueError` if an option is invalid or incompatible with `--private`."""
    arguments.validate_float("--private", options.private, MIN_EPSILON, MAX_EPSILON, closed="[]")
    problems.reject_options(options, _REDUCTION_OPTIONS, "does not apply to --private")
    if options.command == "plan":
        return
    if options.learner != "reduction":
        raise ValueError(f"--learner {options.learner} is not private, so it excludes --private")
    if options.delta is not None:
        arguments.validate_float("--delta", options.delta, 0, 1)
        problems.reject_options(options, ("num_experts",), "does not apply to --delta")
    if options.seed is None:
        problems.reject_options(
            options,
            ("checkpoint", "distributed"),
            "requires --seed with --private, because every process and restart needs the same keys",
        )


def _count_likely_flips(conditions: GameConditions, num_rounds: int) -> int:
    """Returns a number of flipped labels that is exceeded with probability at most 1/T."""
    noise_flips = stats.binom.isf(1 / max(num_rounds, 2), num_rounds, conditions.noise_rate)
    return min(num_rounds, conditions.num_flips + int(noise_flips))


def _explain_missing_bound(conditions: GameConditions) -> str | None:
    if conditions.is_adaptive:
        return "the private bound does not cover an adaptive adversary"
    if conditions.num_switches:
        return "the private bound does not cover a target that switches"
    return None


def _compute_bound(plan: PrivatePlan, conditions: GameConditions, num_rounds: int) -> float | None:
    if _explain_missing_bound(conditions):
        return None
    bound = plan.mistake_bound(num_rounds, _count_likely_flips(conditions, num_rounds))
    # The bound is not linear in the flips. More flips than the likely count add at most T·(1/T).
    return None if bound is None else bound + (conditions.noise_rate > 0)


def build_plan(
    options: argparse.Namespace, oracle: Any, num_rounds: int, conditions: GameConditions
) -> tuple[PrivatePlan, PrivacySummary]:
    """Returns the plan for `--private`, tuned for the flips of `conditions`, and its summary."""
    plan = plan_private_online(
        oracle,
        num_rounds,
        options.private,
        num_experts=options.num_experts,
        num_flips=_count_likely_flips(conditions, num_rounds),
    )
    fields = {
        "epsilon": options.private,
        "delta": 0,
        "num_experts": plan.num_experts,
        **{name: value.item() for name, value in plan.settings._asdict().items()},
    }
    compute_bound = functools.partial(_compute_bound, plan, conditions)
    return plan, PrivacySummary(
        "private_online", str(plan), fields, compute_bound, _explain_missing_bound(conditions)
    )


def _build_ftrl(
    options: argparse.Namespace, dim: int, num_rounds: int, bounds: Any = None
) -> tuple[Any, PrivacySummary]:
    learner = private_ftrl(dim, num_rounds, options.private, options.delta, bounds=bounds)
    noise_scale = np.asarray(learner.mechanism.noise_scale).item()
    description = (
        f"The sequence of weights is DP with ε = {options.private:g} and δ = {options.delta:g}, "
        f"when one example is replaced (noise σ = {noise_scale:.4g})."
    )
    fields = {"epsilon": options.private, "delta": options.delta, "noise_scale": noise_scale}
    return learner, PrivacySummary("private_ftrl", description, fields, lambda _: None)


def build_problem(options: argparse.Namespace) -> Problem:
    """Returns the game that the options of `prl-jax run --private` specify."""
    if options.file is not None:
        return _build_file_problem(options)
    problems.reject_options(options, ("bounds",), "requires a FILE")
    default_oracle = DEFAULT_ORACLE if options.delta is None else "halfspaces"
    oracle, game = synthetic.build_synthetic_game(
        options, "points" if options.adversary == "probe" else default_oracle
    )
    if options.delta is None:
        conditions = game.conditions or GameConditions()
        plan, summary = build_plan(options, oracle, game.num_rounds, conditions)
        learner = private_online(oracle, plan)
    elif isinstance(oracle.domain, Vectors):
        learner, summary = _build_ftrl(options, oracle.domain.dim, game.num_rounds)
    else:
        raise ValueError(f"--delta requires vectors, but the instances are {oracle.domain}")
    return dataclasses.replace(game, learner=learner, privacy=summary)


def _build_file_problem(options: argparse.Namespace) -> Problem:
    required = {
        "--bounds": options.bounds,
        "--label": options.label,
        "--positive": options.positive,
    }
    if missing := [name for name, value in required.items() if not value]:
        raise ValueError(
            f"--private with a FILE requires {', '.join(missing)}: a default would be derived from "
            "the rows, which is not private. LIBSVM files are not supported, since their "
            "dimension is derived from the rows"
        )
    options.decimal = options.decimal or "."
    dataset, game = files.build_file_game(options)
    _reject_inferences(dataset)
    low, high = _parse_bounds(options.bounds, len(dataset.columns))
    xs, ys = dataset.xs[: game.num_rounds], dataset.ys[: game.num_rounds]
    if options.delta is None:
        # The pool's seed is a constant, because the hypotheses reveal it.
        oracle = oracles.tabular(ranges=list(zip(low, high, strict=True)), seed=0)
        plan, summary = build_plan(options, oracle, game.num_rounds, GameConditions())
        learner = private_online(oracle, plan)
    else:
        learner, summary = _build_ftrl(options, len(low), game.num_rounds, (low, high))
        xs = np.where(np.isnan(xs), (low + high) / 2, xs)
    stream = adversaries.stream(np.clip(xs, low, high), ys)
    return dataclasses.replace(game, learner=learner, adversary=stream, privacy=summary)


def _reject_inferences(dataset: data.Dataset) -> None:
    """Raises a `ValueError` if the reader encoded any row with information from the other rows."""
    if dataset.categorical:
        names = ", ".join(repr(dataset.columns[index]) for index in dataset.categorical[:8])
        raise ValueError(
            f"--private requires numeric columns, because category codes are derived from the "
            f"rows; got the categorical column(s) {names}. Encode them as numbers, or use --drop"
        )
    for note in dataset.notes:
        if not note.startswith(_LAYOUT_NOTES):
            raise ValueError(
                f"--private allows no inference from the rows, but the reader reported: {note}"
            )


def _parse_bounds(texts: list[str], column_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Parses the values of `--bounds` into the lower and upper limit of each feature."""
    if len(texts) not in (1, column_count):
        raise ValueError(
            f"--bounds must be given once, or once for each of the {column_count} features, "
            f"got {len(texts)} values"
        )
    limits = []
    for text in texts:
        try:
            low, high = map(float, text.split(":"))
            arguments.validate_bounds((low, high), 1)
        except ValueError:
            raise ValueError(
                f"--bounds must be LOW:HIGH, finite and with LOW < HIGH, got {text!r}"
            ) from None
        limits.append((low, high))
    return arguments.validate_bounds(np.transpose(limits), column_count)
