"""The mutable, thread-safe and picklable model behind the River and scikit-learn classifiers.

It buffers examples in a `History`, and trains a `DriftRetraining(TableModel)` on them lazily.
"""

import dataclasses
import threading
from typing import Any

import jax
import numpy as np

from prl_jax.core import arguments
from prl_jax.interop.drift import DriftRetraining, Probability
from prl_jax.interop.history import CAPACITY, Examples, History, check_column_count
from prl_jax.interop.legacy import FORMAT, upgrade_model_state
from prl_jax.interop.model import BATCH_SIZE, ModelConfig, TableModel, init_model
from prl_jax.interop.ranges import Ranges
from prl_jax.interop.registry import check_learner_settings

_SNAPSHOT_INTERVAL = 512
"""The history must hold this many examples, two pending batches and a challenger's 2,048."""


class StreamingModel:
    """Learns a stream of rows whose number of columns may grow. Pickles contain this class's name.

    Examples are buffered until a prediction needs them or a batch is full.

    The history and a host snapshot of the model determine the result, and each is updated by one
    assignment. The active model on the device is only a cache: `flush` removes it while it learns,
    and stores it again when it is consistent. After an interrupt, the next call therefore replays
    the history from the snapshot, and no example is lost.

    Attributes:
        config: the learner's name, its number of boosters, the seed and the declared classes.
        history: the most recent examples.
        lock: serialises all calls.
    """

    def __init__(
        self, name: str, num_boosters: int | None, seed: int, num_classes: int = 2
    ) -> None:
        check_learner_settings(name, num_boosters)
        seed = arguments.validate_int("seed", seed, low=0, high=2**32 - 1)
        self.config = ModelConfig(name, num_boosters, seed, num_classes)
        self.history = History()
        self.lock = threading.RLock()
        self._snapshot: DriftRetraining[TableModel] | None = None
        self._active: DriftRetraining[TableModel] | None = None

    def learn(self, examples: Examples) -> None:
        """Appends examples to the stream, and drops those with weight 0."""
        check_column_count(examples.rows.shape[1])
        if not examples.weights.all():
            examples = examples.select(examples.weights > 0)
        with self.lock:
            for first in range(0, len(examples.ys), BATCH_SIZE):
                latest = self._active or self._snapshot
                if self.history.count - (latest.model.position if latest else 0) >= BATCH_SIZE:
                    self.flush()
                self.history.append(examples.select(slice(first, first + BATCH_SIZE)))

    def predict_one(self, row: np.ndarray) -> Probability:
        """Returns `TableModel.predict_one` of a [1, columns] row, or ½ before the first example."""
        with self.lock:
            if (probability := self.flush(next_row=row)) is not None:
                return probability
            return self._active.model.predict_one(row) if self._active else 0.5

    def predict_many(self, rows: np.ndarray) -> np.ndarray:
        """Returns `TableModel.predict_many` of [n, columns] rows, or ½ before the first example."""
        with self.lock:
            self.flush()
            if self._active is None:
                num_classes = self.config.num_classes
                return np.full((len(rows), num_classes) if num_classes > 2 else len(rows), 0.5)
            return self._active.model.predict_many(rows)

    def flush(self, next_row: np.ndarray | None = None) -> Probability | None:
        """Learns all pending examples.

        Returns:
            The prediction for `next_row` if the last update also computed it, and otherwise None.
        """
        with self.lock:
            history, snapshot, probability = self.history, self._snapshot, None
            if not history.count:
                return None
            active, self._active = self._active, None
            active = active or self._restore_snapshot()
            while not active.model.is_up_to_date(history):
                active, probability = active.learn_batch(history, next_row)
            if (
                snapshot is None
                or snapshot.model.oracle is not active.model.oracle
                or history.count - snapshot.model.position >= _SNAPSHOT_INTERVAL
            ):
                self._snapshot = dataclasses.replace(active, model=active.model.to_host())
            self._active = active
            return probability

    def _restore_snapshot(self) -> DriftRetraining[TableModel]:
        """Copies the snapshot to the device. If there is none, returns an untrained model."""
        if self._snapshot is not None:
            return dataclasses.replace(self._snapshot, model=self._snapshot.model.to_device())
        oldest_index = max(0, self.history.count - CAPACITY)
        num_copies = self.config.count_copies()
        return DriftRetraining(init_model(self.config, self.history, oldest_index, num_copies))

    def __getstate__(self) -> dict[str, Any]:
        """Returns settings, NumPy arrays and the oracle. The learner is rebuilt from its name."""
        with self.lock:
            latest, stored_model = self._active or self._snapshot, None
            if latest:
                model = latest.model.to_host()
                stored_model = {
                    "oracle": jax.device_get(model.oracle),
                    "ranges": model.ranges._asdict(),
                    "state": model.state,
                    "num_copies": model.num_copies,
                    "start": model.start,
                    "num_reference_rows": model.num_reference_rows,
                    "position": model.position,
                    "mistakes": latest.mistakes,
                }
            return {
                "format": FORMAT,
                **self.config._asdict(),
                "categorical": sorted(self.history.categorical),
                "count": self.history.count,
                "buffer": jax.tree.map(np.array, self.history.buffer._asdict()),
                "model": stored_model,
            }

    def __setstate__(self, stored: dict[str, Any]) -> None:
        stored = upgrade_model_state(stored)
        StreamingModel.__init__(self, stored["name"], stored["num_boosters"], stored["seed"])
        self.config = ModelConfig(*(stored[field] for field in ModelConfig._fields))
        self.history.categorical = frozenset(stored["categorical"])
        self.history.count = stored["count"]
        # The arrays are copied because joblib can load them as read-only memory maps.
        self.history.buffer = Examples(**jax.tree.map(np.array, stored["buffer"]))
        if stored_model := stored["model"]:
            oracle = jax.device_put(stored_model["oracle"])
            model = TableModel(
                config=self.config,
                learner=self.config.make_learner(oracle, stored_model["num_copies"]),
                oracle=oracle,
                ranges=Ranges(**stored_model["ranges"]),
                state=stored_model["state"],
                start=stored_model["start"],
                num_reference_rows=stored_model["num_reference_rows"],
                position=stored_model["position"],
            )
            self._snapshot = DriftRetraining(model, stored_model["mistakes"])
