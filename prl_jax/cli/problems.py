"""The description of the command's game, and the options that all kinds of game share."""

import argparse
import dataclasses
from collections.abc import Callable
from typing import Any

from prl_jax import data
from prl_jax.cli.baselines import GameConditions
from prl_jax.core import arguments
from prl_jax.interop.registry import BOOSTED, MULTICLASS_PLAN
from prl_jax.reduction import planning
from prl_jax.reduction.plans import Plan

READ_OPTIONS = (
    "label",
    "positive",
    "drop",
    "keep",
    "categorical",
    "separator",
    "decimal",
    "encoding",
)
_PLAN_OPTIONS = ("num_experts", "step_size", "edge", "memory")
_PLAN_FLAGS = ("fixed_stream", "agnostic", "paper")


@dataclasses.dataclass(frozen=True)
class PrivacySummary:
    """What a report says about a private learner.

    Attributes:
        learner_name: the name of the learner's factory.
        description: the guarantee and the settings, as text.
        fields: the same, for JSON.
        compute_bound: maps a number of rounds to this game's mistake bound, or to None.
        missing_bound_reason: why the plan's bound does not apply to this game, or None.
    """

    learner_name: str
    description: str
    fields: dict[str, Any]
    compute_bound: Callable[[int], float | None]
    missing_bound_reason: str | None = None


@dataclasses.dataclass(frozen=True)
class Problem:
    """A game to play, with the information that its report needs.

    Attributes:
        title: a one-line description.
        learner: the learner.
        adversary: the adversary.
        num_rounds: the length of the game.
        plan: the learner's plan, if it is the reduction.
        conditions: the conditions that determine the plan's bound, or None if no bound is proved.
        dataset: the examples, if they were read from a file.
        privacy: the learner's guarantee, if it is private.
        model: a one-line description of the model that is fitted to a file.
        is_deterministic: whether every seed plays the same game.
        legacy_learner: the learner that release 0.2 built for these options, if it differs. That
            release's checkpoints continue with it.
    """

    title: str
    learner: Any
    adversary: Any
    num_rounds: int
    plan: Plan | None
    conditions: GameConditions | None = None
    dataset: data.Dataset | None = None
    privacy: PrivacySummary | None = None
    model: str | None = None
    is_deterministic: bool = False
    legacy_learner: Any = None


def build_plan(
    options: argparse.Namespace, oracle: Any, num_rounds: int, num_classes: int | None = None
) -> Plan:
    """Returns the plan with the given options. The planner chooses those that were omitted.

    With `num_classes` and no option of the plan, the settings are `MULTICLASS_PLAN`.
    """
    values = {name: getattr(options, name) for name in (*_PLAN_OPTIONS, "num_boosters")}
    parameters = {name: value for name, value in values.items() if value is not None}
    if options.fixed_stream:
        parameters["adaptive"] = False
    if options.agnostic:
        parameters["agnostic"] = True
    if num_classes and not (parameters or options.paper):
        parameters = MULTICLASS_PLAN
    planner = planning.paper_plan if options.paper else planning.plan
    return planner(oracle, num_rounds, **parameters)


def get_num_rounds(options: argparse.Namespace, default: int = 10_000) -> int:
    """Returns the validated value of --rounds."""
    num_rounds = default if options.rounds is None else options.rounds
    return arguments.validate_int("--rounds", num_rounds, high=arguments.MAX_ROUNDS)


def check_learner_options(options: argparse.Namespace) -> None:
    """Raises a `ValueError` if an option does not apply to the non-private --learner."""
    reject_options(options, ("delta", "bounds"), "requires --private")
    if options.learner != "reduction":
        reject_options(options, (*_PLAN_OPTIONS, *_PLAN_FLAGS), "requires --learner reduction")
    if options.learner not in BOOSTED:
        reject_options(options, ("num_boosters",), "requires a boosted learner")
    if options.num_boosters is not None:
        arguments.validate_int("--num-boosters", options.num_boosters, high=arguments.MAX_BOOSTERS)


def reject_options(options: argparse.Namespace, names: tuple[str, ...], reason: str) -> None:
    """Raises a `ValueError` that ends with `reason` if any option in `names` was given."""
    for name in names:
        value = getattr(options, name)
        if value is not None and value is not False and value != []:
            raise ValueError(f"--{name.replace('_', '-')} {reason}")
