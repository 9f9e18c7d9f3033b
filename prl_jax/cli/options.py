"""Defines the command's arguments."""

import argparse
from typing import Any, NoReturn

import prl_jax
from prl_jax.cli.synthetic import ADVERSARIES, ORACLES
from prl_jax.interop.registry import LEARNERS


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Raises instead of exiting, so that `main` reports the error on one line."""
        raise ValueError(f"{message} (see {self.prog} --help)")


def _parse_number(text: str) -> Any:
    """Parses a number such as 1000, 1e6 or 0.5, or "paper". The range is validated later."""
    if text == "paper":
        return text
    try:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number") from None


def _add_plan_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rounds", type=_parse_number, metavar="T", help="default: 10,000, or the file's rows")
    add(
        "--oracle",
        metavar="NAME[:KEY=VALUE,...]",
        help=f"one of {', '.join(ORACLES)}, such as thresholds:size=64 (default: points)",
    )
    add("--flips", type=_parse_number, metavar="K", help="flip K labels")
    add("--noise", type=_parse_number, metavar="RATE", help="flip each label with this probability")
    add("--switches", type=_parse_number, metavar="S", help="draw a new target S times")
    add("--private", type=_parse_number, metavar="EPSILON", help="use an ε-DP online learner")
    add("--json", action="store_true", help="print one JSON object")
    add = parser.add_argument_group("the plan (omitted values are optimized)").add_argument
    add("--fixed-stream", action="store_true", help="adaptive=False: constant time per round")
    add("--memory", type=_parse_number, metavar="M", help="restart a weak learner every M examples")
    add("--agnostic", action="store_true", help="plan for regret, on any labels")
    add("--num-experts", type=_parse_number, metavar="N", help="a number, or 'paper'")
    add("--step-size", type=_parse_number, metavar="ETA", help="a number, or 'paper'")
    add("--num-boosters", type=_parse_number, metavar="B", help="the number of weak learners")
    add("--edge", type=_parse_number, metavar="GAMMA", help="a number, or 'paper'")
    add("--paper", action="store_true", help="use the paper's parameters unchanged")


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="CSV, TSV, ARFF or LIBSVM, compressed or not")
    add("--learner", choices=LEARNERS, default="reduction", help="default: reduction")
    add("--adversary", choices=ADVERSARIES, help="without a file (default: random)")
    add(
        "--seeds",
        type=_parse_number,
        metavar="S",
        help="number of seeds (default: 8; for a file 4, or 1 if deterministic or --private)",
    )
    add(
        "--seed",
        type=_parse_number,
        help="the source of all randomness (default: 0, or a secret key with --private)",
    )
    add("--delta", type=_parse_number, help="with --private, use the linear learner DP-FTRL")
    add("--plot", metavar="FILE", help="plot mistakes against rounds (.png, .svg, .pdf)")
    add("--checkpoint", metavar="PATH", help="save every few seconds, and resume from PATH")
    add(
        "--distributed",
        nargs="?",
        const="",
        metavar="HOST:PORT,COUNT,INDEX",
        help="run on several processes; with no value, JAX detects Slurm or a TPU pod",
    )
    add = parser.add_argument_group("files (a column is a name or a 1-based index)").add_argument
    add("--label", metavar="COLUMN", help="default: the last")
    add("--positive", metavar="VALUE", help="learn this class against all others")
    for name, description in [
        ("--drop", "exclude a column"),
        ("--keep", "include a column although it looks like an ID"),
        ("--categorical", "read a column's numbers as categories"),
    ]:
        add(name, action="append", default=[], metavar="COLUMN", help=f"{description} (repeatable)")
    add("--separator", metavar="MARK", help="such as ';', 'tab' or 'space' (default: inferred)")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ',' (default: inferred)")
    add(
        "--encoding",
        metavar="NAME",
        help="such as cp1251 or shift_jis (default: detect UTF-8, UTF-16 or Windows-1252)",
    )
    add(
        "--bounds",
        action="append",
        default=[],
        metavar="LOW:HIGH",
        help="with --private, the public range of all features, or of each (repeatable)",
    )
    add("--shuffle", action="store_true", help="shuffle the rows")
    add("--predictions", metavar="FILE", help="write each row's predictions as CSV")


def build_parser() -> argparse.ArgumentParser:
    """Returns the parser of `prl-jax run` and `prl-jax plan`."""
    parser = _Parser(prog="prl-jax", description="Turn a private learner into an online learner.")
    parser.add_argument("--version", action="version", version=f"prl-jax {prl_jax.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    run_parser = commands.add_parser("run", help="play a built-in problem, or the rows of a file")
    _add_run_options(run_parser)
    _add_plan_options(run_parser)
    _add_plan_options(commands.add_parser("plan", help="print a plan without running it"))
    return parser
