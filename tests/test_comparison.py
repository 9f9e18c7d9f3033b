"""The comparison's inputs to the other libraries, and its arithmetic."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import arff

import prl_jax as prl
from experiments import compare, peers
from prl_jax.interop.registry import LEARNERS


@pytest.fixture
def dataset():
    text = "size,colour,label\n" + "1.5,red,a\n,green,b\n-2.25,,c\n" * 4
    return prl.data.read(pd.read_csv(io.StringIO(text)))


class PreviousLabel:
    """A River model that predicts the previous label, and abstains on the first row."""

    label = None

    def predict_one(self, x):
        return self.label

    def learn_one(self, x, y):
        self.label = y


def test_write_arff_keeps_categories_and_missing_values(dataset, tmp_path):
    peers.write_arff(tmp_path / "rows.arff", peers.encode_nominal(dataset), dataset.ys)
    records, metadata = arff.loadarff(tmp_path / "rows.arff")
    assert metadata.types() == ["numeric", "nominal", "nominal"]
    np.testing.assert_array_equal(records["c0"], [1.5, np.nan, -2.25] * 4)
    red, green, missing = records["c1"][:3]
    assert missing == b"?" and len({red, green, missing}) == 3
    assert records["label"].tolist() == [b"y0", b"y1", b"y2"] * 4


@pytest.mark.parametrize(
    ("ys", "expected"), [([-1, -1, 1, 1, -1], 2), ([1, 1, -1], 2), ([0, 1, 2, 2, 1], 3)]
)
def test_play_river_predicts_before_learning(ys, expected):
    assert peers.play_river(PreviousLabel(), [{}] * len(ys), np.array(ys)) == expected


def test_compute_mistake_ratios_takes_best_peer_on_each_file():
    baselines = {"constant": [1, 1], "first": [10, 320], "second": [40, 80]}
    mistakes = pd.DataFrame(dict.fromkeys(LEARNERS, (5, 10)) | baselines)
    ratios = compare.compute_mistake_ratios(mistakes).loc["mixture"]
    assert ratios["first"] == pytest.approx(1 / 8)
    assert ratios["best peer on each file"] == pytest.approx(1 / 4)


def test_get_moa_python_names_missing_variable(monkeypatch):
    monkeypatch.delenv("CAPYMOA_PYTHON", raising=False)
    with pytest.raises(ValueError, match=r"CAPYMOA_PYTHON must be .*, got ''"):
        peers.get_moa_python()


def test_baseline_process_does_not_import_jax():
    program = "import sys, experiments.benchmark.multiclass_case; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[1], check=True)
