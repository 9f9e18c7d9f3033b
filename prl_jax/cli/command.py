"""Executes `prl-jax run` and `prl-jax plan`."""

import argparse
import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence

import jax
import numpy as np

from prl_jax.checkpoint.errors import CheckpointError
from prl_jax.cli import baselines, files, outputs, private, problems, reports, runtime, synthetic
from prl_jax.cli.options import build_parser
from prl_jax.cli.predictions import write_predictions
from prl_jax.core import arguments
from prl_jax.core.randomness import key_from_words
from prl_jax.core.types import Key
from prl_jax.game.results import Trace
from prl_jax.private.noise import generate_secret_key
from prl_jax.runner.sweeps import sweep

_MAX_SEEDS = 10**7
_MAX_FULL_TRACE_ROUNDS = 2**22
"""Up to this many rounds, summed over seeds, every round is recorded.

The labels can then be recovered from the trace, which saves a game for the constant baseline.
"""


def execute_command(argv: Sequence[str] | None) -> None:
    """Parses `argv`, and executes the subcommand that it names."""
    options = build_parser().parse_args(argv)
    if options.private is not None:
        private.validate_options(options)
    with runtime.use_compilation_cache():
        _SUBCOMMANDS[options.command](options)


def _execute_plan(options: argparse.Namespace) -> None:
    default_oracle = "points" if options.private is None else private.DEFAULT_ORACLE
    _, title, oracle = synthetic.parse_oracle(options.oracle or default_oracle)
    num_rounds = problems.get_num_rounds(options)
    conditions = synthetic.get_conditions(options, num_rounds)
    if options.private is not None:
        _, summary = private.build_plan(options, oracle, num_rounds, conditions)
        print(reports.format_private_plan_report(title, summary, num_rounds, options.json))
        return
    plan = problems.build_plan(options, oracle, num_rounds)
    dimension_range = baselines.compute_dimension_range(oracle)
    print(reports.format_plan_report(title, plan, conditions, dimension_range, options.json))


def build_problem(options: argparse.Namespace) -> problems.Problem:
    """Returns the game that the options of `prl-jax run` specify.

    Raises:
        ValueError: if an option is invalid, or does not apply to the learner or the input.
    """
    if options.private is not None:
        return private.build_problem(options)
    problems.check_learner_options(options)
    if options.file is None:
        return synthetic.build_synthetic_problem(options)
    return files.build_file_problem(options)


def _execute_run(options: argparse.Namespace) -> None:
    if options.seed is not None:
        options.seed = arguments.validate_int("--seed", options.seed, low=0, high=2**32 - 1)
    is_private = options.private is not None
    file_seeds = 1 if is_private else 4  # Each further game on a file would spend ε again.
    num_seeds = (file_seeds if options.file else 8) if options.seeds is None else options.seeds
    num_seeds = arguments.validate_int("--seeds", num_seeds, high=_MAX_SEEDS)
    output_paths = {name: getattr(options, name) for name in ("plot", "predictions", "checkpoint")}
    outputs.check_paths(options.file, **output_paths)
    if options.distributed is not None:
        runtime.initialize_distributed(options.distributed)
    problem = build_problem(options)
    # A checkpoint keeps the usual number of seeds, which an existing file may already hold.
    if problem.is_deterministic and options.seeds is None and not options.checkpoint:
        num_seeds = 1

    plot_rounds = _select_plot_rounds(problem.num_rounds)
    keys = _make_keys(options, num_seeds)
    is_small = num_seeds * problem.num_rounds <= _MAX_FULL_TRACE_ROUNDS and not options.checkpoint
    is_distributed = jax.process_count() > 1
    with (
        runtime.redirect_native_stdout() if is_distributed else contextlib.nullcontext(),
        warnings.catch_warnings(),
    ):
        # The report states when the plan's bound does not cover the adversary.
        warnings.filterwarnings("ignore", ".*does not cover", UserWarning)
        play = functools.partial(
            sweep,
            keys,
            adversary=problem.adversary,
            at=None if options.predictions or is_small else plot_rounds.tolist(),
            keep_state=False,
            checkpoint=options.checkpoint,
        )
        problem, trace = _play_current_or_legacy_learner(problem, play)
        constant_mistakes = baselines.count_constant_mistakes(
            keys, problem.adversary, problem.num_rounds, trace
        )
    if jax.process_index():
        return
    totals = np.asarray(trace.total)
    print(
        reports.format_run_report(
            options.learner,
            problem,
            totals,
            constant_mistakes,
            options.json,
            is_seeded=options.seed is not None,
        )
    )
    if options.predictions and problem.dataset:
        predictions = np.asarray(trace.predictions)
        write_predictions(options.predictions, problem.dataset, predictions)
    if options.plot:
        _plot_trace(options, problem, trace, plot_rounds)


_SUBCOMMANDS = {"plan": _execute_plan, "run": _execute_run}


def _play_current_or_legacy_learner(
    problem: problems.Problem, play: Callable[..., Trace]
) -> tuple[problems.Problem, Trace]:
    """Calls `play(learner)`, with the legacy learner if the checkpoint belongs to that one."""
    try:
        return problem, play(problem.learner)
    except CheckpointError:
        if problem.legacy_learner is not None:
            with contextlib.suppress(CheckpointError):
                model = "the checkpoint's, a weighted mean of 6 logistic regressions"
                return dataclasses.replace(problem, model=model), play(problem.legacy_learner)
        raise


def _make_keys(options: argparse.Namespace, num_seeds: int) -> Key:
    """Returns one key for each game. A private learner's keys are secret unless --seed is given."""
    if options.private is not None and options.seed is None:
        return jax.random.split(generate_secret_key(), num_seeds)
    key_words = np.column_stack([np.full(num_seeds, options.seed or 0), np.arange(num_seeds)])
    return key_from_words(key_words.astype(np.uint32))


def _select_plot_rounds(num_rounds: int) -> np.ndarray:
    """Returns up to 200 rounds from 1 to `num_rounds`, for a linear or a logarithmic axis."""
    rounds = np.r_[np.geomspace(1, num_rounds, 100), np.linspace(1, num_rounds, 100)]
    return np.unique(rounds.round().astype(int))


def _plot_trace(
    options: argparse.Namespace, problem: problems.Problem, trace: Trace, rounds: np.ndarray
) -> None:
    """Plots the cumulative mistakes at `rounds`, with the mistake bound if one applies."""
    mistakes = np.asarray(trace.cumulative)[:, np.searchsorted(trace.rounds, rounds)]
    plan, conditions, bounds = problem.plan, problem.conditions, None
    if plan and conditions and conditions.compute_mistake_bound(plan):
        bounds = np.array([conditions.compute_mistake_bound(plan, t) for t in rounds.tolist()])
    if problem.privacy and problem.privacy.compute_bound(problem.num_rounds):
        bounds = np.array([problem.privacy.compute_bound(t) for t in rounds.tolist()])
    learner_name = problem.privacy.learner_name if problem.privacy else options.learner
    title = f"{learner_name} on {problem.title}"
    outputs.write_plot(options.plot, title, rounds, mistakes, bounds)
