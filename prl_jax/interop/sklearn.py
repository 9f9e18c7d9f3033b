"""A scikit-learn classifier. It requires the `sklearn` extra."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from prl_jax.core import arguments
from prl_jax.core.classes import MAX_CLASSES
from prl_jax.data.dataset import quote_values
from prl_jax.interop.history import Examples, check_column_count, validate_weights
from prl_jax.interop.model import to_distributions
from prl_jax.interop.streaming import StreamingModel

_VALIDATION_OPTIONS = {"dtype": [np.float64, np.float32], "ensure_all_finite": "allow-nan"}

_ROWS_PER_CHUNK = 2**16
"""`fit` copies this many rows at a time, because weights may repeat each row 1,000 times."""


class Classifier(ClassifierMixin, BaseEstimator):
    """A classifier for scikit-learn that learns in one pass.

    It takes up to 128 classes, and learns more than two with `prl.one_vs_rest`.

    NaN is a missing value. A string that spells a number is converted, and any other string raises
    a `ValueError`: encode categories as integers, and list their columns in `categorical`.

    Args:
        learner: "reduction", "mixture", "adaboost-ol", "bbm" or "linear".
        num_boosters: the number of weak learners B, or None for a boosted learner's default.
        categorical: the columns that hold category codes, as indices or as a data frame's names.
        shuffle: whether `fit` shuffles the rows. `partial_fit` never does.
        random_state: a seed, a `numpy.random.RandomState`, or None.

    >>> from prl_jax.interop.sklearn import Classifier
    >>> model = Classifier("linear").fit([[0.0], [1.0]] * 10, ["no", "yes"] * 10)
    >>> model.predict([[0.9]]).tolist()
    ['yes']
    """

    def __init__(
        self,
        learner: str = "reduction",
        *,
        num_boosters: int | None = None,
        categorical: Sequence[int | str] = (),
        shuffle: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.learner = learner
        self.num_boosters = num_boosters
        self.categorical = categorical
        self.shuffle = shuffle
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Trains a new model in one pass. If it raises, the previous fit is unchanged.

        Args:
            X: [n, features] rows.
            y: [n] labels of at least two classes.
            sample_weight: [n] weights from 0 to 1,000. A row of weight w is repeated ⌈w⌉ times
                before the rows are shuffled, each time with the weight w/⌈w⌉.
        """
        updated = copy.copy(self)
        X, y = validate_data(updated, X, y, **_VALIDATION_OPTIONS)
        rng = updated._init_model(y)
        weights = validate_weights(
            "sample_weight", 1.0 if sample_weight is None else sample_weight, len(y)
        )
        if len(np.unique(y[weights > 0])) < 2:
            raise ValueError("sample_weight must be above zero for rows of at least two classes")
        repeat_counts, order = np.ceil(weights).astype(int), np.arange(len(y))
        if self.shuffle and len(updated.classes_) > 2:
            # Sorting makes the model independent of the order of the rows. Two classes are not
            # sorted, so that a `random_state` gives the same binary model in every release.
            order = np.lexsort([weights, np.searchsorted(updated.classes_, y), *X.T])
        order = np.repeat(order, repeat_counts[order])
        if self.shuffle:
            order = order[rng.permutation(len(order))]
        for indices in np.split(order, range(_ROWS_PER_CHUNK, len(order), _ROWS_PER_CHUNK)):
            updated._learn(X[indices], y[indices], weights[indices] / repeat_counts[indices])
        self.__dict__ = updated.__dict__
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Continues training on more rows, in order.

        Args:
            X: [n, features] rows.
            y: [n] labels.
            classes: all classes. The first call requires them unless `y` contains every class.
            sample_weight: [n] weights from 0 to 1,000. A weight of 2 repeats a row, and 0 skips it.
        """
        updated, is_first_call = copy.copy(self), not hasattr(self, "model_")
        X, y = validate_data(updated, X, y, reset=is_first_call, **_VALIDATION_OPTIONS)
        if is_first_call:
            updated._init_model(y if classes is None else np.asarray(classes))
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes={classes!r} differs from the first call's {self.classes_!r}")
        updated._learn(X, y, 1.0 if sample_weight is None else sample_weight)
        self.__dict__ = updated.__dict__
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns [n, classes] probabilities. For the reduction, they are derived from votes."""
        check_is_fitted(self, "model_")
        rows = validate_data(self, X, reset=False, **_VALIDATION_OPTIONS)
        return to_distributions(self.model_.predict_many(rows), len(self.classes_))

    def predict(self, X: Any) -> np.ndarray:
        """Returns the most probable class of each row of `X`."""
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]

    def _init_model(self, labels: np.ndarray) -> np.random.RandomState:
        """Sets `classes_` and an untrained `model_`. Returns the generator that seeded it."""
        check_classification_targets(labels)
        if len(classes := np.unique(labels)) < 2:
            raise ValueError(
                "y has one class, and needs at least two; pass classes= to partial_fit"
            )
        if len(classes) > MAX_CLASSES:
            raise ValueError(f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES}")
        check_column_count(self.n_features_in_)
        rng = check_random_state(self.random_state)
        seed = int(rng.randint(2**31 - 1))
        model = StreamingModel(self.learner, self.num_boosters, seed, len(classes))
        columns = [self.categorical] if isinstance(self.categorical, str) else self.categorical
        model.history.categorical = set(map(self._find_column, columns))
        self.classes_, self.model_ = classes, model
        return rng

    def _find_column(self, column: int | str) -> int:
        """Returns the index of an entry of `categorical`."""
        if not isinstance(column, str):
            return arguments.validate_int("categorical", column, 0, self.n_features_in_ - 1)
        names = list(getattr(self, "feature_names_in_", ()))
        if column not in names:
            available = f"the columns {quote_values(*names)}" if names else "no column names"
            raise ValueError(f"categorical includes {column!r}, but X has {available}")
        return names.index(column)

    def _learn(self, X: np.ndarray, y: np.ndarray, weights: Any) -> None:
        if len(unknown_labels := np.setdiff1d(y, self.classes_)):
            raise ValueError(
                f"y contains {unknown_labels.item(0)!r}, which is not in classes {self.classes_}"
            )
        class_indices = np.searchsorted(self.classes_, y)
        codes = np.where(class_indices > 0, class_indices, -1)
        self.model_.learn(Examples(X, codes, validate_weights("sample_weight", weights, len(y))))
        self.model_.flush()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
