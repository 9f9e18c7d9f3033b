"""A River classifier. It requires the `river` extra."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from river import base
from river.utils import dataframe

from prl_jax.core.classes import MAX_CLASSES
from prl_jax.interop.columns import Columns, Features, is_missing
from prl_jax.interop.history import Examples, validate_weights
from prl_jax.interop.legacy import FORMAT, upgrade_river_state
from prl_jax.interop.model import to_distributions
from prl_jax.interop.streaming import StreamingModel


class Classifier(base.Classifier):
    """A classifier for River, for numeric, categorical and missing features of any scale.

    A prediction depends only on earlier examples. Features may appear, disappear and drift, and the
    labels may be up to 128 hashable values. A new class may appear at any time. More than two
    classes are learned with `prl.one_vs_rest`.

    A string that spells a number, as `river.stream.iter_csv` yields by default, is that number.
    None, NaN and strings such as "", "?" and "NA" are missing values. Dates, including ISO 8601
    strings, and durations are converted to seconds. Any other hashable value is a category.

    Args:
        learner: "reduction", "mixture", "adaboost-ol", "bbm" or "linear".
        num_boosters: the number of weak learners B, or None for a boosted learner's default.
        seed: the random seed, or None to draw a new one.

    >>> from prl_jax.interop.river import Classifier
    >>> model = Classifier("linear")
    >>> for _ in range(10):
    ...     model.learn_one({"size": 3.0, "colour": "red"}, True)
    ...     model.learn_one({"size": 1.0, "colour": "green"}, False)
    >>> model.predict_one({"size": 2.9, "colour": "red"})
    True
    """

    def __init__(
        self, learner: str = "reduction", num_boosters: int | None = None, seed: int | None = 0
    ) -> None:
        self.learner, self.num_boosters, self.seed = learner, num_boosters, seed
        model_seed = int(np.random.default_rng().integers(2**32)) if seed is None else seed
        self._model = StreamingModel(learner, num_boosters, model_seed)
        self._columns = Columns({}, {})
        self._labels: dict[int, Any] = {}  # Maps the codes −1, 1, 2, ... to the user's labels.

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: Features, y: Any, w: float = 1.0) -> None:
        """Learns one example. An invalid example raises an error and leaves the model unchanged.

        Args:
            x: a dictionary of features.
            y: the label.
            w: the weight, from 0 to 1,000. A weight of 2 repeats the example, and 0 skips it.
        """
        with self._model.lock:
            self._learn(*self._columns.extend_and_encode([x]), [y], w)

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        """Learns rows in order, as `learn_one` would. One invalid row rejects the whole batch.

        Args:
            X: a data frame of n rows.
            y: a series of n labels.
            w: one weight, or n of them.
        """
        frame, labels = dataframe.into_frame(X), dataframe.into_series(y).to_list()
        if len(labels) != len(frame):
            raise ValueError(f"X has {len(frame):,} rows, and y has {len(labels):,}")
        with self._model.lock:
            columns = self._columns
            if (rows := _encode_numeric_frame(columns, frame)) is None:
                columns, rows = columns.extend_and_encode(frame.iter_rows(named=True))
            self._learn(columns, rows, labels, w)

    def predict_proba_one(self, x: Features, **kwargs: Any) -> dict[Any, float]:
        """Returns each label's probability. For the reduction, it is derived from the votes."""
        probability = self._model.predict_one(self._columns.encode_rows([x]))
        if len(self._labels) <= 2:
            return self._to_distribution(probability)
        distributions = self._to_distribution(np.array([probability]))
        return {label: column.item() for label, column in distributions.items()}

    def predict_proba_many(self, X: Any) -> Any:
        """Returns a data frame with one column of probabilities for each label."""
        frame = dataframe.into_frame(X)
        distribution = self._to_distribution(self._predict_frame(frame))
        return dataframe.to_native_frame(distribution, like=frame)

    def predict_one(self, x: Features, **kwargs: Any) -> Any:
        """Returns the most probable of the labels seen so far, or None before the first example."""
        return self._to_label(self._model.predict_one(self._columns.encode_rows([x])))

    def predict_many(self, X: Any) -> Any:
        """Returns a series with the most probable label of each row of the data frame `X`."""
        frame = dataframe.into_frame(X)
        labels = list(map(self._to_label, self._predict_frame(frame).tolist()))
        return dataframe.to_native_series(labels, name=None, like=frame)

    def __getstate__(self) -> dict[str, Any]:
        attributes = dict(vars(self))
        columns = attributes.pop("_columns")
        return {
            "format": FORMAT,
            "model": attributes.pop("_model"),
            "labels": attributes.pop("_labels"),
            "numeric": columns.numeric,
            "categorical": columns.categorical,
            "attributes": attributes,
        }

    def __setstate__(self, stored: dict[str, Any]) -> None:
        stored = upgrade_river_state(stored)
        self.__dict__.update(stored["attributes"])
        self._model, self._labels = stored["model"], stored["labels"]
        self._columns = Columns(stored["numeric"], stored["categorical"])

    def _learn(self, columns: Columns, rows: np.ndarray, ys: list[Any], w: Any) -> None:
        labels, codes = _encode_labels(self._labels, ys)
        examples = Examples(rows, codes, validate_weights("w", w, len(ys)))
        # Validation is complete. The rows are stored last, so that an interrupt cannot leave a row
        # whose columns or label are not registered.
        self._columns = columns
        history = self._model.history
        if len(history.categorical) < len(columns.categorical):
            history.categorical = {column for column, _ in columns.categorical.values()}
        self._labels = labels
        self._model.learn(examples)

    def _predict_frame(self, frame: Any) -> np.ndarray:
        """Returns the model's prediction for each row of a narwhals data frame."""
        columns = self._columns
        if (rows := _encode_numeric_frame(columns, frame)) is None:
            rows = columns.encode_rows(frame.iter_rows(named=True))
        return self._model.predict_many(rows)

    def _to_distribution(self, probability: Any) -> dict[Any, Any]:
        """Converts P[y = +1], a scalar or an array, to a mapping from labels to probabilities.

        With more than two labels, `probability` must be the predictions for a batch of rows.
        """
        labels = self._labels
        if len(labels) > 2:
            columns = to_distributions(probability, len(labels)).T
            return {labels[code]: columns[max(code, 0)] for code in sorted(labels)}
        if len(labels) == 2:
            return {labels[1]: probability, labels[-1]: 1 - probability}
        if all(label in (False, True) for label in labels.values()):
            return {True: probability, False: 1 - probability}
        return dict.fromkeys(labels.values(), 0 * probability + 1)  # Only one label is known.

    def _to_label(self, probability: Any) -> Any:
        """Converts the model's prediction for one row to the most probable known label."""
        labels = self._labels
        if len(labels) > 2:
            class_index = int(to_distributions(np.array([probability]), len(labels)).argmax())
            return labels[class_index or -1]
        if len(labels) < 2:
            return next(iter(labels.values()), None)
        return labels[1 if probability >= 0.5 else -1]


def _encode_numeric_frame(columns: Columns, frame: Any) -> np.ndarray | None:
    """Encodes a narwhals data frame as one array, or returns None if it must be read row by row."""
    if not all(dtype.is_numeric() or dtype.is_boolean() for dtype in frame.schema.values()):
        return None
    return columns.encode_array(frame.columns, dataframe.to_numpy(frame))


def _encode_labels(labels: dict[int, Any], ys: Iterable[Any]) -> tuple[dict[int, Any], np.ndarray]:
    """Encodes `ys` as the codes of `Examples.ys`.

    Args:
        labels: maps the codes to the labels seen so far.
        ys: the labels to encode.

    Returns:
        A copy of `labels` with any new label added, and the codes as a float32 array.
    """
    code_by_label, codes = {label: code for code, label in labels.items()}, []
    for y in ys:
        if y.__hash__ is None:
            raise TypeError(f"the label must be hashable, got {y!r}")
        if y not in code_by_label:
            code_by_label[y] = _assign_code(code_by_label, y)
        codes.append(code_by_label[y])
    return {code: label for label, code in code_by_label.items()}, np.array(codes, np.float32)


def _assign_code(code_by_label: dict[Any, int], y: Any) -> int:
    """Returns the code for the new label `y`. A first label is −1 if it equals 0 or −1."""
    if is_missing(y):
        raise ValueError(f"the label is missing: got {y!r}")
    if len(code_by_label) == MAX_CLASSES:
        raise ValueError(f"the label {y!r} is a new class, and the limit is {MAX_CLASSES} classes")
    if len(code_by_label) >= 2:
        return len(code_by_label)
    if code_by_label:
        return -next(iter(code_by_label.values()))
    return -1 if y in (0, -1) else 1
