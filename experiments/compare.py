"""Compares the table learners with River, VW and MOA: `python -m experiments.compare`."""

import argparse
import functools
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import prl_jax as prl
from experiments import peers
from experiments.peers import PassResult
from experiments.tables import format_markdown
from prl_jax.interop.registry import LEARNERS, make_table_learner

_VW_OPTIONS = {"VW linear": "", "VW BBM": "--boosting 50"}


def _time_pass(count_mistakes: Callable[[], int]) -> PassResult:
    start_time = time.perf_counter()
    return PassResult(count_mistakes(), time.perf_counter() - start_time)


def _count_mistakes(learner_name: str, dataset: prl.data.Dataset, seed: int) -> int:
    """Builds a table learner and plays one pass. `seed` also draws the oracle's pool."""
    oracle = prl.oracles.tabular(dataset.xs, dataset.categorical, seed=seed)
    stream = prl.adversaries.stream(dataset.xs, dataset.ys, num_classes=dataset.num_classes)
    learner = make_table_learner(learner_name, oracle, num_classes=dataset.num_classes)
    return int(prl.play(jax.random.key(seed), learner, stream).total)


def measure_learner(name: str, dataset: prl.data.Dataset, num_seeds: int) -> PassResult:
    """Returns a table learner's mean mistakes, and its fastest pass, which excludes compilation."""
    runs = [functools.partial(_count_mistakes, name, dataset, seed) for seed in range(num_seeds)]
    mistakes, seconds = zip(*map(_time_pass, runs), strict=True)
    return PassResult(np.mean(mistakes), min(seconds))


def _run_peers(
    dataset: prl.data.Dataset, is_one_hot: bool, moa_pass_count: int
) -> Iterator[tuple[str, PassResult]]:
    """Yields the name and result of each peer that accepts the encoding."""
    rows, ys = (peers.encode_one_hot if is_one_hot else peers.encode_nominal)(dataset), dataset.ys
    nominal_features = None if is_one_hot else [f"c{index}" for index in dataset.categorical]
    river_models = peers.make_river_models(0, bool(dataset.num_classes), nominal_features)
    for name, model in river_models.items():
        yield name, _time_pass(functools.partial(peers.play_river, model, rows, ys))
    with tempfile.TemporaryDirectory() as directory:
        if is_one_hot:
            for name, options in _VW_OPTIONS.items():
                run_pass = peers.prepare_vowpal_wabbit(rows, ys, options, Path(directory))
                yield name, _time_pass(run_pass)
        peers.write_arff(arff_path := Path(directory, "rows.arff"), rows, ys)
        for name in peers.MOA_FORESTS:
            yield name, peers.run_moa(name, arff_path, moa_pass_count)


def measure_baselines(dataset: prl.data.Dataset, moa_pass_count: int = 2) -> dict[str, PassResult]:
    """Returns the results of the best constant and of each peer.

    Neither one-hot nor nominal features suit the tree models on every file. They run on both, and
    the result has the fewer mistakes and the fewer seconds of the two runs.

    Args:
        dataset: The file's examples.
        moa_pass_count: MOA's number of passes. With 2, its time excludes most JIT compilation.
    """
    majority_count = np.unique_counts(dataset.ys).counts.max()
    results = {"constant": PassResult(len(dataset.ys) - majority_count, np.nan)}
    results.update(_run_peers(dataset, True, moa_pass_count))
    if dataset.categorical:
        for name, result in _run_peers(dataset, False, moa_pass_count):
            results[name] = PassResult(*map(min, results[name], result))
    return results


def compare_on_file(path: Path, num_seeds: int) -> dict[str, PassResult]:
    """Returns the result of each table learner and each baseline."""
    dataset = prl.data.read(path, sparse=False)
    baseline_results = measure_baselines(dataset)
    return {name: measure_learner(name, dataset, num_seeds) for name in LEARNERS} | baseline_results


def compute_mistake_ratios(mistakes: pd.DataFrame) -> pd.DataFrame:
    """Returns each table learner's mistakes over each baseline's, as geometric means over files."""
    log_mistakes = np.log(mistakes.clip(lower=1))
    learners, baselines = log_mistakes[list(LEARNERS)], log_mistakes.drop(columns=list(LEARNERS))
    baselines["best peer on each file"] = baselines.drop(columns="constant").min(axis=1)
    log_ratios = {name: learners.mean() - mean for name, mean in baselines.mean().items()}
    return np.exp(pd.DataFrame(log_ratios)).rename_axis("prl-jax")


def measure_test_errors(paths: list[Path], num_splits: int) -> pd.DataFrame:
    """Returns the linear learners' test errors after one pass over 80% of the LIBSVM rows."""
    datasets = [prl.data.read(path, sparse=True) for path in paths]
    samples = [(dataset.xs, dataset.ys) for dataset in datasets]
    examples = jax.tree.map(lambda *leaves: np.concatenate(leaves), *samples)
    weak = prl.linear(max(len(dataset.columns) for dataset in datasets), sparse=True)
    learners = {
        "linear": weak,
        "bbm, B = 100": prl.online_bbm(weak, 100, edge=0.01, importance_weights=True),
        "adaboost-ol, B = 100": prl.adaboost_ol(weak, 100),
    }
    errors = pd.DataFrame(columns=list(learners), dtype=float).rename_axis("split")
    for seed in range(num_splits):
        permutation = np.random.default_rng(seed).permutation(len(examples[1]))
        train, (test_xs, test_ys) = (
            jax.tree.map(lambda leaf, indices=indices: leaf[indices], examples)
            for indices in np.split(permutation, [len(permutation) * 4 // 5])
        )
        for name, learner in learners.items():
            state = prl.play(jax.random.key(seed), learner, prl.adversaries.stream(*train)).state
            predictions = jax.vmap(learner.predict, (None, 0))(state, test_xs)
            errors.loc[seed, name] = np.mean(predictions != test_ys)
    errors.loc["mean"] = errors.mean()
    return errors


def _record_mistakes(model: Any, xs: np.ndarray, ys: np.ndarray, start: int) -> np.ndarray:
    """Trains a River model on every row. Returns its mistake indicators from row `start` on."""
    mistakes = []
    for index, (row, y) in enumerate(zip(xs.tolist(), ys.tolist(), strict=True)):
        x = dict(enumerate(row))
        if index >= start:
            mistakes.append(model.predict_one(x) != y)
        model.learn_one(x, y)
    return np.array(mistakes)


def measure_drift_recovery(num_seeds: int) -> pd.DataFrame:
    """Compares the River adapter with River's forest after a covariate shift and a label flip."""
    from prl_jax.interop.river import Classifier

    factories = {
        "prl-jax": lambda seed: Classifier(seed=seed),
        "River forest": lambda seed: peers.make_river_models(seed)["River forest"],
    }
    records = []
    for seed, (name, make_model) in itertools.product(range(num_seeds), factories.items()):
        xs, indices = np.random.default_rng(seed).normal(size=(30_500, 5)), np.arange(30_500)
        ys = xs[:, 0] + xs[:, 1] / 2 > 0
        shifted_xs = xs + np.outer(indices >= 4000, [5, 0, 0, 0, 0])
        shift_error = _record_mistakes(make_model(seed), shifted_xs[:8000], ys[:8000], 4000).mean()
        flip_mistakes = _record_mistakes(make_model(seed), xs, ys ^ (indices >= 30_000), 30_000)
        has_recovered = np.convolve(flip_mistakes, np.ones(50), "valid") <= 10
        records.append((name, shift_error, np.argmax(np.append(has_recovered, True))))
    columns = [
        "model",
        "error in the 4,000 rows after z₀ moves by 5, at row 4,000",
        "rows until the next 50 have at most 10 mistakes, after the labels invert at row 30,000",
    ]
    return pd.DataFrame(records, columns=columns).groupby("model", sort=False).mean()


def main() -> None:
    """Prints Markdown tables of mistakes, their ratios and runtimes."""
    parser = argparse.ArgumentParser("python -m experiments.compare", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE")
    parser.add_argument("--seeds", type=int, default=8, help="at least 2 (default: 8)")
    parser.add_argument("--held-out", action="store_true", help="80/20 splits of LIBSVM files")
    parser.add_argument("--drift", action="store_true", help="synthetic drift, with no FILE")
    options = parser.parse_args()
    if options.drift == bool(options.files):
        parser.error("pass either FILEs or --drift")
    if options.seeds < 2:
        parser.error(f"--seeds must be at least 2, as the first run compiles; got {options.seeds}")
    try:
        if options.drift:
            print(format_markdown(measure_drift_recovery(options.seeds)))
            return
        if options.held_out:
            print(format_markdown(measure_test_errors(options.files, options.seeds), "{:.4f}"))
            return
        peers.get_moa_python()  # Fails before the first pass.
        results = {path.stem: compare_on_file(path, options.seeds) for path in options.files}
    except (ValueError, ImportError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    frame = pd.DataFrame(results).T.rename_axis("file")
    mistakes = frame.map(lambda result: float(result.mistakes))
    seconds = frame.map(lambda result: result.seconds)
    ratios = compute_mistake_ratios(mistakes)
    print("Mistakes in one pass\n", format_markdown(mistakes, "{:,.0f}"), sep="\n")
    print(
        "Mistakes ÷ the baseline's, geometric mean\n", format_markdown(ratios, "{:.2f}"), sep="\n"
    )
    print(
        "Seconds for one pass\n",
        format_markdown(seconds.drop(columns="constant"), "{:.2f}"),
        sep="\n",
    )


if __name__ == "__main__":
    main()
