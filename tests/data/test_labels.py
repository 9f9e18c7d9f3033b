"""Label columns with more than two values, and Polars frames."""

import warnings

import numpy as np
import pandas as pd
import pytest

from prl_jax import data


def read_labels(labels, **options):
    with warnings.catch_warnings(action="ignore"):
        return data.read({"x": np.arange(len(labels)) % 3 / 2, "y": labels}, **options)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        (["virginica", "setosa", "Setosa", "t", "n", "a"], None, [4, 2, 2, 3, 1, 0]),
        (["10", "-1", "2", "2.0"], ("-1", "2", "10"), [2, 0, 1, 1]),
        (list(range(1, 129)), tuple(map(str, range(1, 129))), list(range(128))),
    ],
)
def test_read_encodes_classes_as_sorted_indices(labels, classes, expected):
    dataset = read_labels(labels * 3)
    assert dataset.ys.tolist() == expected * 3
    assert dataset.classes == (classes or ("a", "n", "setosa", "t", "virginica"))
    assert (dataset.num_classes, dataset.notes) == (max(expected) + 1, ())


def test_read_with_positive_returns_binary_labels():
    dataset = read_labels(list("abc") * 3, positive="b")
    assert (dataset.ys.tolist(), dataset.num_classes) == ([-1, 1, -1] * 3, None)


def test_read_encodes_libsvm_classes(read_content):
    pytest.importorskip("sklearn")
    assert read_content("3 1:1\n1 2:1\n2 1:2\n" * 2, "file").ys.tolist() == [2, 0, 1] * 2


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        ([0.5, 1.5, 2.5] * 9, "look continuous"),
        (list(range(18, 60)) * 9, "look continuous"),
        (list("abcdefghij") + list("ab"), "in only 12 rows"),
        ([f"class {index}" for index in range(129)] * 3, "limit is 128"),
    ],
)
def test_read_rejects_values_that_are_not_classes(labels, reason):
    with pytest.raises(data.DataError, match=f"{reason}.*--label COLUMN.*--positive"):
        read_labels(labels)


def test_read_accepts_numeric_labels_named_as_categorical():
    assert read_labels([0.5, 1.5, 2.5] * 9, categorical="y").classes == ("0.5", "1.5", "2.5")


def test_read_reports_class_with_one_row():
    (note,) = read_labels(["yes", "no"] * 9 + ["yse"]).notes
    assert "'yse' occurs only in row 19" in note


@pytest.mark.parametrize(
    ("labels", "classes", "note"),
    [
        (["AA", "Aa", "aa"] * 5, ("AA", "Aa", "aa"), "separate classes"),
        (["A", "a", "B", "c"] * 5, ("A", "a", "B", "c"), "separate classes"),
        (["Yes", "yes", "no"] * 5, ("no", "Yes"), "were merged"),
        (["a", "b", "c"] * 99 + ["A"] * 5, ("a", "b", "c"), "were merged"),
    ],
)
def test_read_reports_frequent_spellings_that_differ_in_case(labels, classes, note):
    dataset = read_labels(labels)
    assert dataset.classes == classes
    assert note in dataset.notes[0]
    assert set(read_labels(labels, categorical="y").classes) == set(labels)


def test_read_polars_frame_matches_pandas_frame():
    pl = pytest.importorskip("polars")
    columns = {
        "size": [1.5, None, 3.0] * 2,
        "count": [7, 2, None] * 2,
        "flag": [True, None, False] * 2,
        "colour": ["red", "Red", None] * 2,
        "zone": ["NA", "na", None] * 2,
        "y": [2, 0, 1] * 2,
    }
    actual = data.read(pl.DataFrame(columns, schema_overrides={"zone": pl.Categorical}))
    expected = data.read(pd.DataFrame(columns).astype({"zone": "category"}))
    np.testing.assert_equal(vars(actual), vars(expected))
    assert (actual.categorical, actual.classes) == ((2, 3, 4), ("0", "1", "2"))


def test_read_accepts_missing_value_text_as_class_only_if_categorical():
    continents = ["EU", "NA", "SA"] * 3
    with pytest.raises(ValueError, match=r"row 2: .* missing value, 'NA'; .* --categorical"):
        read_labels(continents)
    assert read_labels(continents, categorical="y").classes == ("EU", "NA", "SA")
    for labels in (["EU", "", "SA"], [1, np.nan, 2]):
        with pytest.raises(ValueError, match=r"row 2: .* missing value$"):
            read_labels(labels, categorical="y")


def test_dataset_prints_shapes():
    text = repr(read_labels(list("abc") * 50))
    assert "xs=float32[150, 1]" in text
    assert "classes=('a', 'b', 'c')" in text
    assert len(text.splitlines()) <= 6
