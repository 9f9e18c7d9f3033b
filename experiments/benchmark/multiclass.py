"""Ten classes through each interface, against River's and MOA's forests, from a cold start."""

import functools
import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import prl_jax as prl
from experiments import peers
from experiments.benchmark import multiclass_case
from experiments.benchmark.timing import Row, time_call, time_command

_LEARNER_NAMES = ("mixture", "reduction")
_REPEAT_COUNT = 3
_BUDGET_SECONDS = 10.0
"""A case is not repeated once its processes total this many seconds."""

type Cases = dict[tuple[str, str], Callable[[], peers.PassResult]]
"""Maps a model and an interface to a function that runs them in a new process."""


def _write_table(directory: Path) -> tuple[Path, Path]:
    """Writes 20,000 rows of 20 features and 10 classes. Returns the CSV and the ARFF path."""
    from sklearn.datasets import make_classification

    xs, ys = make_classification(20_000, 20, n_informative=10, n_classes=10, random_state=0)
    csv_path, arff_path = directory / "table.csv", directory / "table.arff"
    header = ",".join([*(f"x{index}" for index in range(xs.shape[1])), "label"])
    np.savetxt(csv_path, np.column_stack([xs, ys]), "%.6g", ",", header=header, comments="")
    peers.write_arff(arff_path, peers.encode_nominal(prl.data.read(csv_path)), ys)
    return csv_path, arff_path


def _run_case(interface: str, name: str, csv_path: Path) -> peers.PassResult:
    command = [sys.executable, "-m", multiclass_case.__name__, interface, name, str(csv_path)]
    return peers.run_pass_process(command, os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"})


def _run_command(name: str, csv_path: Path) -> peers.PassResult:
    with tempfile.TemporaryDirectory() as cache_directory:
        time_command([str(csv_path), "--learner", name, "--seeds", "1"], cache_directory)
    return peers.PassResult(math.nan, math.nan)


def _make_cases(csv_path: Path, arff_path: Path) -> Cases:
    cases: Cases = {}
    for name in peers.MOA_FORESTS:
        cases[name, "prequential_evaluation"] = functools.partial(peers.run_moa, name, arff_path)
    for name in ("River forest", "River Mondrian"):
        cases[name, "learn_one"] = functools.partial(_run_case, "baseline", name, csv_path)
    for name in _LEARNER_NAMES:
        cases[name, "prl-jax run"] = functools.partial(_run_command, name, csv_path)
        for interface in ("play", "fit", "partial_fit", "learn_one"):
            cases[name, interface] = functools.partial(_run_case, interface, name, csv_path)
    return cases


def _time_cases(cases: Cases) -> pd.DataFrame:
    """Runs the cases round-robin. Returns each one's medians, indexed by model and interface."""
    records, total_seconds = [], dict.fromkeys(cases, 0.0)
    for _ in range(_REPEAT_COUNT):
        for key, run_case in cases.items():
            if total_seconds[key] < _BUDGET_SECONDS:
                result, process_seconds = time_call(run_case)
                total_seconds[key] += process_seconds
                records.append((*key, result.mistakes, result.seconds, process_seconds))
    frame = pd.DataFrame(
        records, columns=["model", "interface", "mistakes", "pass (s)", "process (s)"]
    )
    return frame.groupby(["model", "interface"], sort=False).median()


def measure_multiclass() -> Iterator[Row]:
    """Ten classes and 20,000 rows, with compilation. A speed-up is over the fastest forest."""
    peers.get_moa_python()  # Fails before anything is timed.
    with tempfile.TemporaryDirectory() as directory:
        frame = _time_cases(_make_cases(*_write_table(Path(directory))))
    fastest_forest = frame.drop(index=list(_LEARNER_NAMES), level="model").min()
    for scope in ("pass", "process"):
        frame[f"{scope} speed-up"] = fastest_forest[f"{scope} (s)"] / frame[f"{scope} (s)"]
    yield from frame.reset_index().to_dict("records")
