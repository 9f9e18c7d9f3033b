"""Formats the command's reports, as text or as JSON."""

import json
from decimal import Decimal
from typing import Any

import numpy as np

from prl_jax.cli.baselines import GameConditions
from prl_jax.cli.problems import PrivacySummary, Problem
from prl_jax.core.statistics import mean_interval
from prl_jax.interop.registry import LEARNERS
from prl_jax.reduction.plans import Plan

_MAX_LISTED_SEEDS = 16
_BOUND_ROW_NAMES = ("mistake bound", "regret bound", "it covers")
"""The rows of `str(plan)` that describe its bound."""


def format_plan_report(
    title: str,
    plan: Plan,
    conditions: GameConditions,
    dimension_range: tuple[int, int] | None,
    as_json: bool,
) -> str:
    """Returns the report of `prl-jax plan`.

    Args:
        title: the oracle's description.
        plan: the plan to report.
        conditions: the flips, noise and switches for which to give the bound.
        dimension_range: lower and upper bounds on the Littlestone dimension, if known.
        as_json: whether to return one JSON object instead of text.
    """
    if as_json:
        fields = {"oracle": title, "rounds": plan.horizon, "optimum": dimension_range}
        return json.dumps(fields | _compute_bounds(plan, conditions) | _serialize_plan(plan))
    lines = [f"Oracle: {title}", str(plan)]
    if dimension_range:
        low, high = dimension_range
        dimension = str(low) if low == high else f"{low} to {high}"
        lines.append(_format_row("optimum", f"{dimension} (the Littlestone dimension)"))
    if corruption := conditions.describe_corruption():
        verb = "there is" if conditions.compute_mistake_bound(plan) is None else "the bound is"
        lines.append(f"With {corruption} {verb} {_format_bound(plan, conditions)}.")
    return "\n".join(lines)


def format_private_plan_report(
    title: str, privacy: PrivacySummary, num_rounds: int, as_json: bool
) -> str:
    """Returns the report of `prl-jax plan --private`, for the oracle that `title` describes."""
    if as_json:
        bound = privacy.compute_bound(num_rounds)
        return json.dumps({"oracle": title, "rounds": num_rounds, "bound": bound} | privacy.fields)
    lines = [f"Oracle: {title}", privacy.description]
    if privacy.missing_bound_reason:
        lines.append(f"In this game no bound is proved: {privacy.missing_bound_reason}.")
    return "\n".join(lines)


def _list_privacy_warnings(num_seeds: int, is_seeded: bool) -> list[str]:
    """Returns what the guarantee of a private learner does not cover in this run."""
    messages = ["The mistake counts, the labels and any checkpoint are not private."]
    if num_seeds > 1:
        messages.append(f"The guarantee is for one game, not for the {num_seeds:,} together.")
    if is_seeded:
        messages.append("This run is NOT PRIVATE: anyone who guesses --seed can remove the noise.")
    return messages


def format_run_report(
    learner_name: str,
    problem: Problem,
    totals: np.ndarray,
    constant_mistakes: np.ndarray,
    as_json: bool,
    is_seeded: bool = False,
) -> str:
    """Returns the report of `prl-jax run`.

    Args:
        learner_name: the value of --learner.
        problem: the game that was played.
        totals: [seeds] mistakes of the learner.
        constant_mistakes: [seeds] mistakes of the best constant predictor.
        as_json: whether to return one JSON object instead of text.
        is_seeded: whether --seed was given, so that the keys are not secret.
    """
    plan, bounds = problem.plan, _compute_bounds(problem.plan, problem.conditions)
    bound_text, privacy = _format_bound(plan, problem.conditions), problem.privacy
    privacy_warnings = _list_privacy_warnings(len(totals), is_seeded) if privacy else []
    if privacy:
        learner_name = privacy.learner_name
        bounds["bound"] = privacy.compute_bound(problem.num_rounds)
        bound_text = _describe_bound(bounds["bound"], privacy.missing_bound_reason)
    mean, low, high = map(float, mean_interval(totals))
    if as_json:
        report = {
            "learner": learner_name,
            "problem": problem.title,
            "model": problem.model,
            "rounds": problem.num_rounds,
            "mistakes": totals.tolist(),
            "mean_mistakes": mean,
            "constant_mistakes": float(constant_mistakes.mean()),
            **bounds,
            "plan": privacy.fields if privacy else plan and _serialize_plan(plan),
            "notes": [*(problem.dataset.notes if problem.dataset else ()), *privacy_warnings],
        }
        return json.dumps(report)
    lines = [f"Problem: {problem.title}"]
    if privacy:
        lines += [f"Learner: {learner_name}", privacy.description, *privacy_warnings]
    else:
        lines.append(f"Learner: {learner_name}, {LEARNERS[learner_name]}")
    if problem.model:
        lines.append(f"Model: {problem.model}")
    if plan:
        # `str(plan)` has the bound for the default conditions. Omit it unless it is this game's.
        bound_key = "regret_bound" if plan.agnostic else "bound"
        is_same_bound = bounds[bound_key] == _compute_bounds(plan, GameConditions())[bound_key]
        omitted_names = () if is_same_bound and bounds[bound_key] else _BOUND_ROW_NAMES
        lines += [
            row for row in str(plan).splitlines() if not row.strip().startswith(omitted_names)
        ]
    listing = " ".join(map(str, totals[:_MAX_LISTED_SEEDS]))
    listing += " ..." if len(totals) > _MAX_LISTED_SEEDS else ""
    interval = f" (95% interval {max(low, 0):,.1f} to {high:,.1f})" if len(totals) > 1 else ""
    learner_rows = [_format_row("by seed", listing), _format_row("mean", f"{mean:,.1f}{interval}")]
    if problem.is_deterministic:
        learner_rows = [_format_row("the learner", f"{totals[0]:,} (it is deterministic)")]
    lines += [
        f"Mistakes in {problem.num_rounds:,} rounds",
        *learner_rows,
        _format_row("a constant", f"{constant_mistakes.mean():,.1f}"),
        _format_row("bound", bound_text),
    ]
    return "\n".join(lines)


def _format_row(name: str, value: str) -> str:
    """Returns a line that is aligned with the rows of `str(plan)`."""
    return f"  {name:<16}{value}"


def _serialize_count(count: int) -> int | str:
    """Returns `count`, or a string if it could overflow a double, as Lemma 9's N can."""
    return count if count < 10**300 else f"{Decimal(count):.6e}"


def _serialize_plan(plan: Plan) -> dict[str, Any]:
    return {
        "num_experts": _serialize_count(plan.num_experts),
        "step_size": plan.step_size,
        "edge": plan.edge,
        "num_boosters": plan.num_boosters,
        "dummy": plan.dummy,
        "work_per_round": _serialize_count(plan.work_per_round),
        "adaptive": plan.adaptive,
        "memory": plan.memory,
        "agnostic": plan.agnostic,
    }


def _compute_bounds(
    plan: Plan | None, conditions: GameConditions | None
) -> dict[str, float | None]:
    """Returns the JSON fields `bound` and `regret_bound`, which are None where none is proved."""
    if plan is None or conditions is None:
        return {"bound": None, "regret_bound": None}
    return {
        "bound": conditions.compute_mistake_bound(plan),
        "regret_bound": conditions.compute_regret_bound(plan),
    }


def _format_bound(plan: Plan | None, conditions: GameConditions | None) -> str:
    reason = conditions.explain_missing_bound(plan) if plan and conditions else None
    return _describe_bound(_compute_bounds(plan, conditions)["bound"], reason)


def _describe_bound(bound: float | None, reason: str | None) -> str:
    """Formats `bound`, or if it is None, the `reason` for which none is proved."""
    if bound is not None:
        return f"{bound:,.1f}"
    return f"none proved: {reason}" if reason else "none proved"
