"""Runs one case of the section `multiclass`, in a process that imports only what the case needs.

The arguments are a key of `INTERFACES`, a model's name, and a CSV file whose last column is the
class index. The output is a `peers.PassResult` as JSON, whose time excludes imports and reading.
"""

import json
import math
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from experiments import peers

BATCH_SIZE = 256

type Pass = Callable[[], float]
"""Learns and predicts every row. Returns the mistakes, or NaN if a row is learned first."""


def _prepare_play(name: str, xs: np.ndarray, ys: np.ndarray) -> Pass:
    import jax

    import prl_jax as prl
    from prl_jax.interop.registry import make_table_learner

    def run_pass() -> float:
        num_classes = int(ys.max()) + 1
        learner = make_table_learner(name, prl.oracles.tabular(xs), num_classes=num_classes)
        stream = prl.adversaries.stream(xs, ys, num_classes=num_classes)
        return int(prl.play(jax.random.key(0), learner, stream).total)

    return run_pass


def _prepare_fit(name: str, xs: np.ndarray, ys: np.ndarray) -> Pass:
    from prl_jax.interop.sklearn import Classifier

    def run_pass() -> float:
        Classifier(name).fit(xs, ys).predict(xs)
        return math.nan

    return run_pass


def _prepare_partial_fit(name: str, xs: np.ndarray, ys: np.ndarray) -> Pass:
    from prl_jax.interop.sklearn import Classifier

    def run_pass() -> float:
        model, classes, num_mistakes = Classifier(name), np.unique(ys), 0
        for start in range(0, len(ys), BATCH_SIZE):
            batch = slice(start, start + BATCH_SIZE)
            predictions = model.predict(xs[batch]) if start else classes[0]
            num_mistakes += int((predictions != ys[batch]).sum())
            model.partial_fit(xs[batch], ys[batch], classes)
        return num_mistakes

    return run_pass


def _prepare_row_loop(model: Any, xs: np.ndarray, ys: np.ndarray) -> Pass:
    rows = [{f"c{index}": value for index, value in enumerate(row)} for row in xs.tolist()]
    return lambda: peers.play_river(model, rows, ys)


def _prepare_river_adapter(name: str, xs: np.ndarray, ys: np.ndarray) -> Pass:
    from prl_jax.interop.river import Classifier

    return _prepare_row_loop(Classifier(name), xs, ys)


def _prepare_river_baseline(name: str, xs: np.ndarray, ys: np.ndarray) -> Pass:
    return _prepare_row_loop(peers.make_river_models(0, is_multiclass=True)[name], xs, ys)


INTERFACES: dict[str, Callable[[str, np.ndarray, np.ndarray], Pass]] = {
    "play": _prepare_play,
    "fit": _prepare_fit,
    "partial_fit": _prepare_partial_fit,
    "learn_one": _prepare_river_adapter,
    "baseline": _prepare_river_baseline,
}
"""Maps each interface to a function that imports its library and returns the pass to time."""


def main() -> None:
    """Runs the case that the command line names, and prints its result."""
    interface, name, path = sys.argv[1:]
    table = np.loadtxt(path, np.float32, delimiter=",", skiprows=1)
    run_pass = INTERFACES[interface](name, table[:, :-1], table[:, -1].astype(np.int32))
    start_time = time.perf_counter()
    print(json.dumps(peers.PassResult(run_pass(), time.perf_counter() - start_time)._asdict()))


if __name__ == "__main__":
    main()
