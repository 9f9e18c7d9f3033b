"""Runs the benchmark: `python -m experiments.benchmark [SECTION ...] [OPTION ...]`."""

import argparse
import functools
import importlib.metadata
import os
import platform
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import pandas as pd

from experiments.benchmark import (
    accelerator,
    baselines,
    halfspaces,
    interfaces,
    latency,
    multiclass,
    private,
    scaling,
    variants,
)
from experiments.benchmark.timing import Row, run_in_subprocess
from experiments.tables import format_markdown

SECTIONS: dict[str, Callable[..., Iterator[Row]]] = {
    "latency": latency.measure_latency,
    "large-file": latency.measure_large_file,
    "core": baselines.measure_core,
    "halfspaces": halfspaces.measure_halfspaces,
    "private": private.measure_private,
    "accelerator": accelerator.measure_accelerator,
    "variants": variants.measure_variants,
    "linear": baselines.measure_linear,
    "tables": baselines.measure_tables,
    "multiclass": multiclass.measure_multiclass,
    "library": interfaces.measure_library,
    "adapters": interfaces.measure_adapters,
    "command": interfaces.measure_command,
    "growth": scaling.measure_growth,
    "large": scaling.measure_large_sweeps,
    "overheads": scaling.measure_overheads,
}
"""Each section's function, which yields the rows of its table."""

DATA_SECTIONS = ("linear", "tables")
"""The sections whose function takes the directory given as `--data`."""


def main() -> int:
    """Prints each section's table, and returns 1 if a section could not be run, else 0."""
    parser = argparse.ArgumentParser("python -m experiments.benchmark", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--data", type=Path, metavar="DIR", help="a9a.libsvm and the CSV files")
    parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR")
    options = parser.parse_args()
    if unknown_names := set(options.sections) - set(SECTIONS):
        parser.error(f"SECTION must be one of {', '.join(SECTIONS)}, got {unknown_names.pop()!r}")
    options.out.mkdir(parents=True, exist_ok=True)
    # Only subprocesses initialise a back end, so each case has exclusive use of the accelerator.
    backend, version = run_in_subprocess(jax.default_backend), importlib.metadata.version("jax")
    print(f"JAX {version} on {backend}, {os.cpu_count()} cores, {platform.machine()}\n")

    successes = [
        _run_section(name, options.data, options.out) for name in options.sections or SECTIONS
    ]
    return 0 if all(successes) else 1


def _run_section(name: str, data_directory: Path | None, output_directory: Path) -> bool:
    """Prints the section's table and saves it as CSV. Returns whether the section ran."""
    measure, title = SECTIONS[name], SECTIONS[name].__doc__
    try:
        if name in DATA_SECTIONS:
            if data_directory is None:
                raise ValueError("it requires --data DIR")
            measure = functools.partial(measure, data_directory)
        frame = pd.DataFrame(measure())
    except (ValueError, ImportError, OSError) as error:
        print(f"section {name!r} was not run: {error}\n", file=sys.stderr)
        return False
    frame.to_csv(output_directory / f"benchmark-{name}.csv", index=False)
    print(f"{title}\n\n{format_markdown(frame.set_index(frame.columns[0]))}", flush=True)
    return True


if __name__ == "__main__":
    sys.exit(main())
