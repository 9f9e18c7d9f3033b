"""Runs one of MOA's forests on an ARFF file: `python -I moa.py FOREST FILE PASS_COUNT`.

CapyMOA requires pandas 2 and prl-jax requires pandas 3, so `peers.run_moa` runs this script with
another interpreter. It prints the mistakes of one pass and the fastest pass's seconds, as JSON.
"""

import json
import sys
import time

from capymoa import classifier
from capymoa.evaluation import prequential_evaluation
from capymoa.stream import ARFFStream


def run_pass(class_name: str, path: str) -> tuple[float, int]:
    """Returns the seconds and the mistakes of a new forest of 10 trees, in MOA's own Java loop."""
    start_time = time.perf_counter()
    stream = ARFFStream(path)
    forest = getattr(classifier, class_name)(stream.get_schema(), ensemble_size=10)
    evaluator = prequential_evaluation(stream, forest, optimise=True).cumulative
    num_mistakes = evaluator.metrics_dict()["instances"] * (1 - evaluator.accuracy() / 100)
    return time.perf_counter() - start_time, round(num_mistakes)


if __name__ == "__main__":
    class_name, path, pass_count = sys.argv[1:]
    seconds, mistakes = min(run_pass(class_name, path) for _ in range(int(pass_count)))
    print(json.dumps({"mistakes": mistakes, "seconds": seconds}))
