"""`prl-jax run` and `prl-jax plan`, called in this process through `main`."""

import contextlib
import csv
import json
import re
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
import pytest

import prl_jax as prl
from prl_jax.cli import command, files, main, reports, runtime
from prl_jax.cli.options import build_parser
from prl_jax.interop import registry
from prl_jax.interop.legacy_mixture import make_legacy_mixture
from tests.helpers import assert_identical, build_reduction, make_keys, make_mixed_table


class CommandResult(NamedTuple):
    exit_status: int
    stdout: str
    stderr: str


@pytest.fixture(autouse=True)
def disable_compilation_cache(monkeypatch):
    """Prevents the command from changing JAX's configuration for later tests."""
    monkeypatch.setattr(runtime, "use_compilation_cache", contextlib.nullcontext)


@pytest.fixture
def run_command(capsys):
    return lambda *argv: CommandResult(main(list(map(str, argv))), *capsys.readouterr())


@pytest.fixture
def run_json(run_command):
    def run_and_parse(*argv):
        result = run_command(*argv, "--json")
        assert result.exit_status == 0, result.stderr
        return json.loads(result.stdout)

    return run_and_parse


def build_problem(*argv):
    return command.build_problem(build_parser().parse_args(["run", *map(str, argv)]))


def write_table(path, negative="no", positive="yes"):
    xs, ys = make_mixed_table(200)
    rows = [
        f"{a:.3f},{b:.3f},kind {c},{positive if y > 0 else negative}\n"
        for (a, b, c), y in zip(xs, ys, strict=True)
    ]
    path.write_text("a,b,c,label\n" + "".join(rows))
    return path


def test_run_without_file_matches_sweep_on_points(run_command, run_json, tmp_path):
    oracle = prl.oracles.points()
    report = run_json("run", "--rounds", 200)
    trace = prl.sweep(
        jax.vmap(jax.random.key)(np.arange(8)),
        build_reduction(oracle, 200),
        prl.adversaries.realizable(oracle, 200),
        keep_state=False,
    )
    assert (report["rounds"], report["mistakes"]) == (200, trace.total.tolist())
    assert report["bound"] == prl.plan(oracle, 200).mistake_bound()

    result = run_command("run", "--rounds", 200, "--plot", tmp_path / "plot.svg")
    assert result.exit_status == 0
    assert not re.search("error|note|Warning", result.stderr)
    assert str(prl.plan(oracle, 200)) in result.stdout
    assert "proved bound" in (tmp_path / "plot.svg").read_text()


@pytest.mark.parametrize(
    "argv",
    ["--adversary bisection --flips 3", "--oracle stumps:dim=2,levels=4 --adversary search"],
)
def test_run_plays_selected_oracle_and_adversary(run_json, argv):
    report = run_json("run", "--rounds", 60, "--seeds", 1, *argv.split())
    assert 0 < report["mean_mistakes"] < report["bound"]


@pytest.mark.quick
def test_plan_prints_given_and_paper_parameters(run_command, run_json):
    result = run_command("plan", "--rounds", 4096, "--num-experts", 32, "--step-size", 1.5)
    assert "48.2" in result.stdout
    assert run_json("plan", "--oracle", "thresholds:size=16", "--paper")["num_experts"] > 2e13


@pytest.mark.parametrize(
    ("argv", "plan_options", "bound_options"),
    [
        ("--fixed-stream --flips 3", {"adaptive": False}, {"num_flips": 3}),
        ("--memory 64 --switches 5", {"memory": 64}, {"num_switches": 5}),
        ("--agnostic --noise 0.25 --flips 1", {"agnostic": True}, {"num_flips": 251}),
    ],
)
def test_plan_reports_library_bounds(run_json, argv, plan_options, bound_options):
    report = run_json("plan", "--rounds", 1000, *argv.split())
    plan = prl.plan(prl.oracles.points(), 1000, **plan_options)
    assert report["bound"] == plan.mistake_bound(**bound_options) > 0
    assert report["regret_bound"] == plan.regret_bound()
    assert plan_options.items() <= report.items()


@pytest.mark.parametrize(
    ("argv", "is_covered"),
    [
        ("--fixed-stream --noise 0.1", True),
        ("--fixed-stream --oracle lines:prime=3 --adversary shattering", True),
        ("--fixed-stream --adversary probe", False),
        ("--fixed-stream --agnostic --adversary repeat-mistakes --flips 1", False),
        ("--adversary probe", True),
        ("--switches 2 --memory 64", True),
        ("--switches 2", False),
        ("--switches 2 --agnostic", False),
    ],
)
def test_format_run_report_shows_bound_only_for_covered_game(argv, is_covered):
    problem = build_problem("--rounds", 1000, *argv.split())
    text, json_text = (
        reports.format_run_report("reduction", problem, np.ones(2), np.ones(2), as_json)
        for as_json in (False, True)
    )
    assert bool(re.search(r"bound +\d", text)) == is_covered
    assert any(json.loads(json_text)[name] for name in ("bound", "regret_bound")) == is_covered
    assert is_covered or not re.search("covers  +", text)  # A row of `str(plan)`.


def test_build_problem_applies_switches_flips_and_noise():
    problem = build_problem("--rounds", 90, "--switches", 2, "--noise", 0.25, "--flips", 3)
    clean = prl.adversaries.switching(prl.oracles.points(), 90, 2)
    expected = prl.adversaries.noisy_labels(prl.adversaries.flip_labels(clean, 3), 0.25)
    assert_identical(problem.adversary, expected)


def test_build_problem_decodes_file_with_given_encoding(tmp_path):
    (tmp_path / "t.csv").write_text("цена,y\n1,да\n2,нет\n", encoding="cp1251")
    dataset = build_problem(tmp_path / "t.csv", "--encoding", "cp1251").dataset
    assert (dataset.columns, dataset.classes) == (("цена",), ("да", "нет"))


@pytest.mark.parametrize(
    ("oracle", "optimum"),
    [
        ("thresholds:size=15", [4, 4]),
        ("lines", [2, 2]),
        ("stable-points", [1, 1]),
        ("halfspaces", None),
    ],
)
def test_plan_reports_dimension_of_enumerable_class(run_command, run_json, oracle, optimum):
    argv = ("plan", "--rounds", 1000, "--oracle", oracle)
    assert run_json(*argv)["optimum"] == optimum
    assert ("Littlestone" in run_command(*argv).stdout) == bool(optimum)


@pytest.mark.parametrize("learner", ["reduction", "adaboost-ol"])
def test_run_is_independent_of_class_names(run_json, tmp_path, learner):
    first, second, third = (
        run_json("run", write_table(tmp_path / "t.csv", *names), "--learner", learner)
        for names in [("no", "yes"), ("0", "1"), ("-1", "+1")]
    )
    assert first["mistakes"] == second["mistakes"] == third["mistakes"]
    assert (first["learner"], first["bound"]) == (learner, None)
    assert max(first["mistakes"]) < 70
    assert first["constant_mistakes"] == min(np.unique_counts(make_mixed_table(200)[1]).counts)


def test_run_plays_file_of_two_rows(run_json, tmp_path):
    (tmp_path / "t.csv").write_text("a,b,c,label\n0.5,1.5,red,no\n2.5,0.5,blue,yes\n")
    assert run_json("run", tmp_path / "t.csv")["rounds"] == 2


def test_run_writes_predictions_with_row_indices_and_escaped_formulas(run_json, tmp_path):
    input_path = write_table(tmp_path / "$x^{$.csv", "-1", "=SUM(A1)")
    predictions_path, plot_path = output_paths = tmp_path / "out.csv", tmp_path / "plot.png"
    for path in output_paths:
        path.touch(mode=0o600)
    report = run_json(
        *("run", input_path, "--learner", "adaboost-ol", "--shuffle", "--positive", "=sum(a1)"),
        *("--predictions", predictions_path, "--plot", plot_path),
    )
    assert {path.stat().st_mode & 0o777 for path in output_paths} == {0o600}
    rows = list(csv.DictReader(predictions_path.read_text().splitlines()))
    assert sum(row["label"] != row["prediction"] for row in rows) == report["mistakes"][0]
    labels = [row["label"] for row in sorted(rows, key=lambda row: int(row["row"]))]
    assert labels == ["'=SUM(A1)" if y > 0 else "-1" for y in make_mixed_table(200)[1]]


def test_run_allocates_no_weights_for_unused_sparse_columns(run_json, tmp_path, monkeypatch):
    monkeypatch.setenv("PRL_JAX_MAX_GIB", "1")

    def count_mistakes(*indices):
        rows = (
            f"{i % 2} {indices[i % 2]}:1{f' {indices[2]}:1' * (i % 3 > 0)}\n" for i in range(30)
        )
        (tmp_path / "wide").write_text("".join(rows))
        return run_json("run", tmp_path / "wide", "--learner", "bbm")["mistakes"]

    expected = count_mistakes(0, 1, 2**17)
    assert count_mistakes(5, 70_000, 16_777_000) == expected
    assert 0 < max(expected) < 5


def test_run_resumes_checkpoint_and_rejects_other_seed(run_command, tmp_path):
    argv = ("run", "--rounds", 200, "--checkpoint", tmp_path / "run.npz")
    # The constant baseline plays a game with a checkpoint, and uses the trace without one.
    first, resumed, without_checkpoint = (run_command(*args) for args in (argv, argv, argv[:3]))
    assert first[:2] == resumed[:2] == without_checkpoint[:2] == (0, mock.ANY)
    mismatch = run_command(*argv, "--seed", 1)
    assert (mismatch.exit_status, mismatch.stdout) == (1, "")
    assert "another configuration" in mismatch.stderr


def test_run_opens_checkpoint_of_legacy_mixture(run_command, run_json, tmp_path):
    argv = ("run", write_table(tmp_path / "t.csv"), "--learner", "mixture", "--seeds", 1)
    argv += ("--checkpoint", tmp_path / "run.npz")
    build_legacy_learner = lambda _, oracle, *args, **kwargs: make_legacy_mixture(oracle)
    with mock.patch.multiple(
        files, make_table_learner=build_legacy_learner, _describe_linear_models=lambda *_: ""
    ):
        expected = run_json(*argv)["mistakes"]
    report = run_json(*argv)
    assert report["mistakes"] == expected
    assert "6 logistic regressions" in report["model"]
    assert "another configuration" in run_command(*argv, "--shuffle").stderr


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ("absent.csv", "No such file"),
        ("t.csv --label kind", "no column 'kind'"),
        ("t.csv --label a", "--positive"),
        ("t.csv --rounds 999", "has 200 rows"),
        ("t.csv --predictions ./t.csv", "same file"),
        ("t.csv --adversary probe", "built-in"),
        ("t.csv --noise 0.1", "built-in"),
        ("t.csv --separator ;", "one column"),
        ("t.csv --encoding ansi-9", "got 'ansi-9'"),
        ("--encoding cp1251", "requires a FILE"),
        ("--label a", "requires a FILE"),
        ("--plot absent/p.png", "writable directory"),
        ("--plot p.txt", ".png"),
        ("--seeds 0", "--seeds"),
        ("--rounds many", "not a number"),
        ("--step-size -1", "step_size"),
        ("--oracle circles", "must be one of"),
        ("--oracle points:size=3", "'bits'"),
        ("--oracle stumps --adversary probe", "--oracle points"),
        ("--oracle points --learner bbm", "requires vectors"),
        ("--oracle halfspaces --adversary shattering", "finite class"),
        ("--noise 2", "--noise"),
        ("--switches 2 --adversary probe", "--adversary random"),
        ("--learner mixture --memory 8", "--learner reduction"),
        ("--learner mixture --num-boosters 8", "boosted"),
        ("--distributed here", "HOST:PORT"),
        ("--distributed 127.0.0.1,1,0", "HOST:PORT"),
        ("--distributed 127.0.0.1:9,2,2", "INDEX below COUNT"),
    ],
)
def test_run_reports_invalid_input_on_one_line(run_command, tmp_path, monkeypatch, argv, cause):
    monkeypatch.chdir(write_table(tmp_path / "t.csv").parent)
    monkeypatch.setattr(jax.distributed, "initialize", mock.Mock(side_effect=AssertionError))
    result = run_command("run", *argv.split())
    assert (result.exit_status, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert cause in result.stderr


def write_multiclass_table(path):
    xs, _ = make_mixed_table(200)
    names = np.array(["low", "middle", "high"])[
        np.digitize(xs[:, 0], np.quantile(xs[:, 0], [0.3, 0.6]))
    ]
    rows = [f"{a:.3f},{b:.3f},kind {c},{name}\n" for (a, b, c), name in zip(xs, names, strict=True)]
    path.write_text("a,b,c,label\n" + "".join(rows))
    return path, names


def test_run_plays_multiclass_file_and_writes_class_names(run_json, tmp_path):
    input_path, names = write_multiclass_table(tmp_path / "t.csv")
    report = run_json("run", input_path, "--seeds", 1, "--predictions", tmp_path / "out.csv")
    assert "3 classes" in report["problem"]
    assert report["model"].startswith("for each of 3 classes against the rest, a vote of 199")
    assert report["mistakes"][0] < report["constant_mistakes"] / 2 == 60
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["label"] for row in rows] == names.tolist()
    assert sum(row["label"] != row["prediction"] for row in rows) == report["mistakes"][0]


def test_run_plays_deterministic_learner_once(run_command, run_json, tmp_path):
    argv = ("run", write_table(tmp_path / "t.csv"), "--learner", "linear")
    (total,), stdout = run_json(*argv)["mistakes"], run_command(*argv).stdout
    assert re.search(f"the learner +{total} ", stdout)
    assert re.search(
        r"Model: logistic regression on [\d,]+ features derived from 3 columns", stdout
    )
    assert "interval" not in stdout


@pytest.mark.parametrize("name", registry.DETERMINISTIC)
def test_deterministic_learner_ignores_key(name):
    xs = np.random.default_rng(0).normal(size=(100, 2))
    stream = prl.adversaries.stream(xs, np.where(xs.prod(1) > 0, 1, -1))
    learner = registry.make_boosted_learner(name, prl.linear(2))
    predictions = prl.sweep(make_keys(2), learner, stream, keep_state=False).predictions
    np.testing.assert_array_equal(*predictions)
