"""Builds the built-in problems, from --oracle and --adversary."""

import argparse
import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from prl_jax import adversaries, oracles
from prl_jax.adversaries.oblivious import get_concept_class
from prl_jax.cli.baselines import GameConditions
from prl_jax.cli.problems import READ_OPTIONS, Problem, build_plan, get_num_rounds, reject_options
from prl_jax.core import arguments
from prl_jax.core.domains import Vectors
from prl_jax.interop.registry import make_boosted_learner
from prl_jax.littlestone.listing import NotListableError
from prl_jax.online.linear import linear
from prl_jax.reduction.build import private_to_online

ORACLES: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
    "points": (oracles.points, {}),
    "stable-points": (oracles.stable_points, {}),
    "point-unions": (oracles.point_unions, {"num_points": 2}),
    "thresholds": (oracles.thresholds, {"size": 1024}),
    "intervals": (oracles.intervals, {"size": 64}),
    "conjunctions": (oracles.conjunctions, {"dim": 8}),
    "lines": (oracles.lines, {"prime": 31}),
    "stumps": (oracles.stumps, {"dim": 10}),
    "halfspaces": (oracles.halfspaces, {"dim": 10, "margin": 0.3}),
    "logistic-regression": (oracles.logistic_regression, {"dim": 5}),
}
"""Maps each value of --oracle to its factory, and to defaults for the required arguments."""

ADVERSARIES = ("random", "repeat-mistakes", "search", "bisection", "probe", "shattering")
_POOL_SIZE = 4096


def parse_oracle(spec: str) -> tuple[str, str, Any]:
    """Parses NAME[:KEY=VALUE,...], and returns the name, a description and the oracle."""
    name, _, assignments = spec.partition(":")
    name = arguments.validate_choice("--oracle", name.replace("_", "-"), ORACLES)
    factory, parameters = ORACLES[name][0], dict(ORACLES[name][1])
    allowed_keys = [key for key in inspect.signature(factory).parameters if key != "bounds"]
    for assignment in filter(None, assignments.split(",")):
        key, _, value = assignment.partition("=")
        key = key.strip().replace("-", "_")
        arguments.validate_choice(f"a parameter of {name}", key, allowed_keys)
        try:
            parameters[key] = int(value) if value.isdecimal() else float(value)
        except ValueError:
            raise ValueError(f"--oracle {name}: {key} must be a number, got {value!r}") from None
    oracle = factory(**parameters)
    if not hasattr(oracle, "expert_loss"):
        # This oracle has no proved bound for a pool to invalidate, and a pool keeps time linear.
        oracle, parameters = oracles.pooled(oracle, _POOL_SIZE), parameters | {"pool": _POOL_SIZE}
    if hasattr(oracle, "bits"):
        parameters = {"bits": oracle.bits} | parameters
    listing = ", ".join(f"{key}={value:.10g}" for key, value in parameters.items())
    return name, f"{name} ({listing})", oracle


def get_conditions(options: argparse.Namespace, num_rounds: int) -> GameConditions:
    """Returns the validated values of --flips, --noise and --switches."""
    flips, noise, switches = options.flips or 0, options.noise or 0, options.switches or 0
    return GameConditions(
        num_flips=arguments.validate_int("--flips", flips, low=0, high=num_rounds),
        noise_rate=float(arguments.validate_float("--noise", noise, 0, 1, closed="[]")),
        num_switches=arguments.validate_int("--switches", switches, low=0, high=num_rounds - 1),
    )


def build_synthetic_game(options: argparse.Namespace, default_oracle: str) -> tuple[Any, Problem]:
    """Returns the oracle of a built-in problem, and the problem without its learner."""
    reject_options(options, (*READ_OPTIONS, "shuffle", "predictions"), "requires a FILE")
    num_rounds, adversary_name = get_num_rounds(options), options.adversary or "random"
    oracle_name, title, oracle = parse_oracle(options.oracle or default_oracle)
    conditions = get_conditions(options, num_rounds)
    adversary = _build_adversary(
        adversary_name, oracle_name, oracle, num_rounds, conditions.num_switches
    )
    is_adaptive = not isinstance(adversary, adversaries.Oblivious)
    conditions = dataclasses.replace(conditions, is_adaptive=is_adaptive)
    if conditions.num_flips:
        adversary = adversaries.flip_labels(adversary, conditions.num_flips)
    if conditions.noise_rate:
        adversary = adversaries.noisy_labels(adversary, conditions.noise_rate)
    title += f" against the {adversary_name} adversary"
    if corruption := conditions.describe_corruption():
        title += f", with {corruption}"
    return oracle, Problem(title, None, adversary, num_rounds, None, conditions)


def build_synthetic_problem(options: argparse.Namespace) -> Problem:
    """Returns the game of the non-private --learner on a built-in problem."""
    is_reduction = options.learner == "reduction"
    default_oracle = "thresholds" if options.adversary == "bisection" else "points"
    oracle, game = build_synthetic_game(options, default_oracle if is_reduction else "halfspaces")
    if is_reduction:
        plan = build_plan(options, oracle, game.num_rounds)
        return dataclasses.replace(game, learner=private_to_online(oracle, plan), plan=plan)
    if not isinstance(oracle.domain, Vectors):
        raise ValueError(
            f"--learner {options.learner} requires vectors, but the instances of "
            f"--oracle {options.oracle} are integers"
        )
    learner = make_boosted_learner(options.learner, linear(oracle.domain.dim), options.num_boosters)
    return dataclasses.replace(game, learner=learner, conditions=None)


def _build_adversary(
    name: str, oracle_name: str, oracle: Any, num_rounds: int, num_switches: int
) -> Any:
    """Returns the adversary that --adversary names, before any labels are flipped."""
    if num_switches and name != "random":
        raise ValueError(f"--switches requires --adversary random, got {name}")
    if num_switches:
        return adversaries.switching(oracle, num_rounds, num_switches)
    required_oracle = {"bisection": "thresholds", "probe": "points"}.get(name, oracle_name)
    if oracle_name != required_oracle:
        raise ValueError(
            f"--adversary {name} requires --oracle {required_oracle}, got {oracle_name}"
        )
    if name == "bisection":
        return adversaries.bisection(oracle.size, num_rounds)
    if name == "probe":
        return adversaries.probe(oracle.bits, num_rounds)
    if name == "shattering":
        try:
            return adversaries.shattering(get_concept_class(oracle), num_rounds)
        except NotListableError:
            raise ValueError(
                f"--adversary {name} requires a finite class, got --oracle {oracle_name}"
            ) from None
    if name == "search":
        return adversaries.search(oracle, num_rounds)
    factory = adversaries.realizable if name == "random" else adversaries.repeat_mistakes
    return factory(oracle, num_rounds)
