"""Builds the problem whose examples are the rows of FILE."""

import argparse
import dataclasses
import sys
import warnings
from typing import Any

import jax
import numpy as np

from prl_jax import adversaries, data, oracles
from prl_jax.cli.problems import READ_OPTIONS, Problem, build_plan, get_num_rounds, reject_options
from prl_jax.core.domains import Sparse
from prl_jax.interop.legacy_mixture import make_legacy_mixture
from prl_jax.interop.registry import DETERMINISTIC, make_boosted_learner, make_table_learner
from prl_jax.online.linear import linear
from prl_jax.online.multiclass import one_vs_rest
from prl_jax.online.pipeline import Pipeline
from prl_jax.reduction.build import private_to_online

_MAX_UNUSED_COLUMNS = 2**16


def build_file_game(options: argparse.Namespace) -> tuple[data.Dataset, Problem]:
    """Returns the examples of FILE, and the problem without its learner and its adversary."""
    reject_options(
        options,
        ("adversary", "flips", "noise", "switches"),
        "applies to the built-in problems, not to a FILE",
    )
    if options.oracle not in (None, "tabular"):
        raise ValueError(f"with a FILE, --oracle must be 'tabular', got {options.oracle!r}")
    dataset = _read_dataset(options)
    row_count, column_count = len(dataset.ys), len(dataset.columns)
    num_rounds = get_num_rounds(options, row_count)
    if num_rounds > row_count:
        raise ValueError(f"--rounds is {num_rounds:,}, but the file has {row_count:,} rows")
    labels = f"{dataset.classes[1]!r} is positive"
    if dataset.num_classes:
        labels = f"{dataset.num_classes} classes"
    title = f"{options.file!r} ({column_count:,} features; {labels})"
    return dataset, Problem(title, None, None, num_rounds, None, dataset=dataset)


def build_file_problem(options: argparse.Namespace) -> Problem:
    """Returns the game of the non-private --learner on the rows of FILE."""
    dataset, game = build_file_game(options)
    num_rounds, column_count = game.num_rounds, len(dataset.columns)
    xs, ys = jax.tree.map(lambda leaf: leaf[:num_rounds], (dataset.xs, dataset.ys))
    plan = legacy_learner = None
    if isinstance(xs, Sparse):
        if options.learner == "reduction":
            raise ValueError(
                f"{column_count:,} features are too many for the reduction; try --learner mixture"
            )
        xs, dim = _compact_columns(xs, column_count)
        weak_learner = linear(dim, sparse=True)
        learner = make_boosted_learner(options.learner, weak_learner, options.num_boosters)
        model = f"{_describe_linear_models(options.learner, learner)} on {dim:,} sparse features"
    else:
        oracle = oracles.tabular(xs, dataset.categorical, seed=options.seed or 0)
        if options.learner == "reduction":
            plan = build_plan(options, oracle, num_rounds, dataset.num_classes)
            learner = private_to_online(oracle, plan)
            model = (
                f"a vote of {plan.num_boosters:,} hypotheses, from {oracle.support_size:,} splits "
                "and depth-2 trees"
            )
        else:
            learner = make_table_learner(options.learner, oracle, options.num_boosters)
            models = _describe_linear_models(options.learner, learner)
            model = f"{models} on {oracle.num_features:,} features"
            if options.learner == "mixture" and options.checkpoint and not dataset.num_classes:
                legacy_learner = make_legacy_mixture(oracle)
        model += (
            f" derived from {column_count:,} columns ({len(dataset.categorical):,} categorical)"
        )
    if dataset.num_classes:
        learner = one_vs_rest(learner, dataset.num_classes)
        model = f"for each of {dataset.num_classes} classes against the rest, {model}"
    return dataclasses.replace(
        game,
        learner=learner,
        adversary=adversaries.stream(xs, ys, dataset.num_classes),
        plan=plan,
        model=model,
        is_deterministic=options.learner in DETERMINISTIC,
        legacy_learner=legacy_learner,
    )


def _describe_linear_models(name: str, learner: Any) -> str:
    """Describes the binary `learner` that the registry builds for `name`, except the reduction."""
    if name == "linear":
        return "logistic regression"
    if name == "mixture":
        if isinstance(learner, Pipeline):
            return "a weighted mean of logistic regressions, nearest neighbours and a constant,"
        return f"a weighted mean of {len(learner.members)} logistic regressions"
    return f"a vote of {learner.num_boosters:,} boosted logistic regressions"


def _read_dataset(options: argparse.Namespace) -> data.Dataset:
    """Reads FILE, and prints its notes on standard error instead of issuing warnings."""
    read_options = {name: getattr(options, name) for name in READ_OPTIONS}
    shuffle_seed = (options.seed or 0) if options.shuffle else None
    with warnings.catch_warnings(action="ignore"):
        dataset = data.read(options.file, **read_options, shuffle=shuffle_seed)
    for note in dataset.notes:
        print(f"prl-jax: note: {note}", file=sys.stderr)
    return dataset


def _compact_columns(xs: Sparse, dim: int) -> tuple[Sparse, int]:
    """Renumbers the columns that occur in `xs`, so that unused columns need no weights.

    Returns:
        The rows and their dimension, which are unchanged if at most `_MAX_UNUSED_COLUMNS` of the
        `dim` columns are unused.
    """
    is_used = np.zeros(dim + 1, bool)  # The last entry is for the padding index, −1.
    is_used[xs.indices] = True
    used_count = int(is_used[:dim].sum())
    if dim - used_count <= _MAX_UNUSED_COLUMNS:
        return xs, dim
    new_indices = np.cumsum(is_used, dtype=np.int32) - 1
    new_indices[-1] = -1
    return Sparse(new_indices[xs.indices], xs.values), max(used_count, 1)
