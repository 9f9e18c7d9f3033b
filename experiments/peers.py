"""Runs the baseline libraries River, Vowpal Wabbit (VW) and MOA, with their default settings.

This module does not import JAX, so that a timed process of a baseline does not pay for it.
"""

import json
import math
import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from prl_jax.data import Dataset

type Rows = list[dict[str, Any]]
"""Instances as dicts from feature name to value. A string is a category."""

MOA_FORESTS = {
    "MOA forest": "AdaptiveRandomForestClassifier",
    "MOA patches": "StreamingRandomPatches",
}
"""Maps each of MOA's baselines to its class in `capymoa.classifier`."""


class PassResult(NamedTuple):
    """The number of mistakes in one pass over a file, and the pass's duration."""

    mistakes: float
    seconds: float


def encode_one_hot(dataset: "Dataset") -> Rows:
    """Converts each row to a dict of numbers.

    A categorical column is one-hot encoded, with a missing value as one more category. A missing
    numeric value becomes 0.
    """
    columns = {}
    for index, values in enumerate(dataset.xs.T):
        if index in dataset.categorical:
            codes = np.nan_to_num(values, nan=-1).astype(int)
            columns |= {f"c{index}_{code}": codes == code for code in np.unique(codes)}
        else:
            columns[f"c{index}"] = np.nan_to_num(values)
    table = np.transpose(list(columns.values())).astype(float)
    return [dict(zip(columns, row, strict=True)) for row in table.tolist()]


def encode_nominal(dataset: "Dataset") -> Rows:
    """Converts each row to a dict that has strings for categories, and omits missing values."""
    return [
        {
            f"c{index}": f"v{value:.0f}" if index in dataset.categorical else value
            for index, value in enumerate(row)
            if not math.isnan(value)
        }
        for row in dataset.xs.tolist()
    ]


def make_river_models(
    seed: int, is_multiclass: bool = False, nominal_features: list[str] | None = None
) -> dict[str, Any]:
    """Builds River's linear classifier, and its AdaBoost and two forests with 10 trees each.

    Args:
        seed: The ensembles' seed.
        is_multiclass: Whether the linear classifier is softmax regression, rather than logistic.
        nominal_features: The features whose values are strings. If there are any, the models that
            accept only numbers are omitted.
    """
    from river import ensemble, forest, linear_model, preprocessing, tree

    base_tree = tree.HoeffdingTreeClassifier(nominal_attributes=nominal_features)
    models = {
        "River AdaBoost": ensemble.AdaBoostClassifier(base_tree, 10, seed),
        "River forest": forest.ARFClassifier(10, nominal_attributes=nominal_features, seed=seed),
    }
    if nominal_features:
        return models
    linear = linear_model.SoftmaxRegression if is_multiclass else linear_model.LogisticRegression
    return {
        "River linear": preprocessing.StandardScaler() | linear(),
        **models,
        "River Mondrian": forest.AMFClassifier(n_estimators=10, seed=seed),
    }


def play_river(model: Any, rows: Rows, ys: np.ndarray) -> int:
    """Returns a River model's number of mistakes when it predicts and then learns each row.

    Args:
        model: The model. If it abstains, its prediction counts as the first class.
        rows: The instances.
        ys: Their labels: −1 and +1, which the model receives as Booleans, or class indices.
    """
    num_mistakes = 0
    for row, label in zip(rows, (ys if ys.max() > 1 else ys > 0).tolist(), strict=True):
        num_mistakes += (model.predict_one(row) or 0) != label
        model.learn_one(row, label)
    return num_mistakes


def prepare_vowpal_wabbit(
    rows: Rows, ys: np.ndarray, options: str, cache_directory: Path
) -> Callable[[], int]:
    """Writes the examples in VW's binary cache format, so that a timed pass parses no text.

    Args:
        rows: The instances, from `encode_one_hot`.
        ys: Their labels: −1 and +1, or class indices, which VW learns one against all.
        options: Extra command-line options of VW.
        cache_directory: An existing directory for the text and cache files.

    Returns:
        A function that runs one pass over the cache, and returns the number of mistakes.
    """
    from vowpalwabbit import Workspace

    labels, task = (ys + 1, f"--oaa={ys.max() + 1}") if ys.max() > 1 else (ys, "--binary")
    text_path = cache_directory / "rows.vw"
    with text_path.open("w") as file:
        for row, y in zip(rows, labels, strict=True):
            print(y, "|", *(f"{name}:{value:g}" for name, value in row.items() if value), file=file)
    cache_options = ["--quiet", task, "--cache_file", str(cache_directory / "rows.cache")]
    Workspace(arg_list=[*cache_options, "--kill_cache", "-d", str(text_path)]).finish()

    def run_pass() -> int:
        workspace = Workspace(arg_list=[*cache_options, *options.split()])
        workspace.run_parser()
        if workspace.get_weighted_examples() != len(ys):
            raise RuntimeError(f"VW read {workspace.get_weighted_examples()} of {len(ys)} rows")
        num_mistakes = round(workspace.get_sum_loss())
        workspace.finish()
        return num_mistakes

    return run_pass


def write_arff(path: Path, rows: Rows, ys: np.ndarray) -> None:
    """Writes an ARFF file whose last attribute is the label. An absent feature is missing."""
    rows = [row | {"label": f"y{y}"} for row, y in zip(rows, ys, strict=True)]
    names = [*dict.fromkeys(name for row in rows for name in row if name != "label"), "label"]
    lines = ["@relation rows"]
    for name in names:
        categories = sorted({row[name] for row in rows if isinstance(row.get(name), str)})
        attribute_type = "{" + ",".join(categories) + "}" if categories else "numeric"
        lines.append(f"@attribute {name} {attribute_type}")
    lines += ["@data", *(",".join(str(row.get(name, "?")) for name in names) for row in rows)]
    path.write_text("\n".join(lines) + "\n")


def get_moa_python() -> str:
    """Returns the path of the interpreter that has CapyMOA, from `CAPYMOA_PYTHON`."""
    path = os.environ.get("CAPYMOA_PYTHON", "")
    if not Path(path).is_file():
        raise ValueError(
            f"CAPYMOA_PYTHON must be the path of a Python interpreter with capymoa, got {path!r}"
        )
    return path


def run_moa(name: str, arff_path: Path, pass_count: int = 1) -> PassResult:
    """Runs the baseline `name` of `MOA_FORESTS` in a new process.

    Args:
        name: The forest.
        arff_path: A file from `write_arff`.
        pass_count: The number of identical passes, of which the fastest is returned. The first
            includes Java's just-in-time compilation, and none includes the JVM's start.
    """
    script = Path(__file__).with_name("moa.py")
    arguments = [str(script), MOA_FORESTS[name], str(arff_path), str(pass_count)]
    return run_pass_process([get_moa_python(), "-I", *arguments])


def run_pass_process(
    command: Sequence[str], environment: Mapping[str, str] | None = None
) -> PassResult:
    """Runs `command`, whose last line of output is a `PassResult` as a JSON object."""
    process = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return PassResult(**json.loads(process.stdout.splitlines()[-1]))
