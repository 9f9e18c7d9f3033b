"""The result and the error type of `read`, and the limits on a dataset's size."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from prl_jax.core.formatting import format_dataclass

MAX_CELLS = 2**28
MAX_TABLE_COLUMNS = 2**17


class DataError(ValueError):
    """A file cannot be read as examples. The message gives the cause, and its line if any."""


def quote_values(*values: object) -> str:
    """Formats up to 12 values for a message, truncated and with control characters escaped."""
    texts = [text if len(text) <= 40 else text[:37] + "..." for text in map(str, values[:12])]
    return ", ".join(map(repr, texts)) + (", ..." if len(values) > 12 else "")


def check_size(row_count: int, column_count: int) -> None:
    """Raises a `DataError` if a table exceeds `MAX_TABLE_COLUMNS` or `MAX_CELLS`."""
    if column_count > MAX_TABLE_COLUMNS:
        raise DataError(f"a row has {column_count:,} cells, and the limit is {MAX_TABLE_COLUMNS:,}")
    if row_count * column_count > MAX_CELLS:
        raise DataError(
            f"the table has more than {MAX_CELLS:,} cells; stream it with adversaries.batches"
        )


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Labelled examples, in the form that `adversaries.stream` and `oracles.tabular` take.

    Attributes:
        xs: float32[rows, columns], with codes for categories and NaN for missing values; or, for
            a LIBSVM file that is read as sparse, `Sparse` rows.
        ys: int32[rows] labels: −1 or +1 for two classes, and 0 to K − 1 for K > 2 classes.
        rows: each example's 1-based index among the file's examples, which shuffling permutes.
        columns: the names of the features.
        categorical: the indices of the columns of `xs` that contain category codes.
        classes: the file's names for the labels, in increasing order of label.
        notes: messages about what was inferred or dropped, such as an ID column.
    """

    xs: Any
    ys: np.ndarray
    rows: np.ndarray
    columns: Sequence[str]
    categorical: tuple[int, ...]
    classes: tuple[str, ...]
    notes: tuple[str, ...]

    __repr__ = format_dataclass

    @property
    def num_classes(self) -> int | None:
        """The `num_classes` argument of `adversaries.stream`: K, or None for binary labels."""
        return len(self.classes) if len(self.classes) > 2 else None
