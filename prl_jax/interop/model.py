"""A named learner that fits its table oracle to the past rows of a stream.

The table oracle is built from unlabelled reference rows, and a stream offers only past rows. The
model therefore refits the oracle after 1, 8, 32, 128, 512 and 2,048 examples, and each time
replays all of its examples to a new learner. It knows nothing of drift: see `drift.py`.

With more than two classes, the learner is one-vs-rest. Unless the classes are declared, it has at
least one unused copy. That copy has received only the label −1, which is exactly the state that a
new class needs. A binary learner has no such copy, so at a third class it is replaced, and its last
2,048 examples are replayed.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from prl_jax.core.classes import MAX_CLASSES, get_num_classes
from prl_jax.core.faults import FaultError
from prl_jax.interop import steps
from prl_jax.interop.drift import BatchResult, Probability
from prl_jax.interop.history import Examples, History
from prl_jax.interop.legacy_mixture import make_legacy_mixture
from prl_jax.interop.ranges import Ranges, compute_ranges
from prl_jax.interop.registry import make_table_learner
from prl_jax.oracles.tabular.oracle import Tabular, tabular

BATCH_SIZE = 512
"""The maximum number of examples that one `learn_batch` call learns."""

_EARLY_REFITS = (1, 8, 32, 128, 512)
"""Example counts at which the oracle is refitted. One that is already exceeded is skipped."""

_FINAL_REFIT = 2048
"""The last refit. It waits until the previous learner has predicted all of these examples."""

_BLOCK_SIZE = 256
"""The number of rows in one call of a compiled program. Shorter blocks are padded."""

_MAX_SINGLE_STEPS = 32
"""Up to this many examples are learned one call at a time, which avoids compiling for blocks."""

_COPIES_MULTIPLE = 4
"""The number of copies is a multiple of this, so that few new classes cause a compilation."""


class ModelConfig(NamedTuple):
    """The settings of a model.

    Attributes:
        name: the learner's name in `registry.LEARNERS`.
        num_boosters: B, or None for the learner's default.
        seed: the random seed.
        num_classes: the number of classes that are known before the first example, at least 2.
            If it is more than 2, no other class can occur.
        is_legacy_mixture: whether the model continues a mixture that release 0.2 pickled.
    """

    name: str
    num_boosters: int | None
    seed: int
    num_classes: int = 2
    is_legacy_mixture: bool = False

    def make_learner(self, oracle: Tabular, num_copies: int | None = None) -> Any:
        """Builds the learner. Unless it is the reduction, it takes `oracle.features` of a row.

        It is binary if `num_copies` is None, and otherwise one-vs-rest.
        """
        if self.is_legacy_mixture and num_copies is None:
            return make_legacy_mixture(oracle, precomputed=True)
        return make_table_learner(
            self.name, oracle, self.num_boosters, num_classes=num_copies, precomputed=True
        )

    def count_copies(self, class_count: int = 0) -> int | None:
        """Returns the number of one-vs-rest copies after `class_count` classes, or None for 2."""
        if self.num_classes > 2:
            return self.num_classes
        if class_count <= 2:
            return None
        return min((class_count // _COPIES_MULTIPLE + 1) * _COPIES_MULTIPLE, MAX_CLASSES)


def to_distributions(probabilities: np.ndarray, num_classes: int) -> np.ndarray:
    """Converts the result of `predict_many` to [n, num_classes] rows that sum to 1.

    A class for which the model has no copy yet has the score 0.
    """
    is_binary = probabilities.ndim == 1
    scores = np.column_stack([1 - probabilities, probabilities]) if is_binary else probabilities
    if is_binary and num_classes == 2:
        return scores
    scores = np.pad(scores, [(0, 0), (0, num_classes)])[:, :num_classes].astype(float)
    scores[~scores.any(1)] = 1
    return scores / scores.sum(1, keepdims=True)


@dataclasses.dataclass(frozen=True)
class TableModel:
    """A learner with its oracle and state. It implements `drift.Model`.

    Learning returns a new model and donates the `state` of this one, which must not be used again.

    Attributes:
        config: the settings from which `learner` is built.
        learner: the online learner.
        oracle: the table oracle.
        ranges: the conversion of float64 rows to the oracle's instances.
        state: the leaves of the learner's state.
        start: the stream index of the model's first example.
        num_reference_rows: the number of rows, from `start`, that fitted `ranges` and `oracle`.
        position: the stream index of the next example to learn.
    """

    config: ModelConfig
    learner: Any
    oracle: Tabular
    ranges: Ranges
    state: steps.StateLeaves
    start: int
    num_reference_rows: int
    position: int

    @property
    def num_copies(self) -> int | None:
        """The number of one-vs-rest copies, or None if the learner is binary."""
        return get_num_classes(self.learner)

    def to_host(self) -> "TableModel":
        """Returns a copy whose state is in NumPy arrays, which later learning does not donate."""
        return dataclasses.replace(self, state=[np.array(leaf) for leaf in self.state])

    def to_device(self) -> "TableModel":
        """Returns a copy whose state is in new device arrays, which learning may donate."""
        return dataclasses.replace(self, state=jax.device_put(self.to_host().state))

    def predict_one(self, row: np.ndarray) -> Probability:
        """Returns P[y = +1], or the copies' scores, for a [1, columns] row."""
        (probability,) = self._predict_block(self.ranges.to_float32(row), 1)
        return probability if probability.ndim else probability.item()

    def predict_many(self, rows: np.ndarray) -> np.ndarray:
        """Applies `predict_one` to [n, columns] rows. No result depends on the other rows."""
        probabilities = np.empty((len(rows), self.num_copies) if self.num_copies else len(rows))
        for first in range(0, len(rows), _BLOCK_SIZE):
            block = self.ranges.to_float32(rows[first : first + _BLOCK_SIZE])
            stop = first + len(block)
            probabilities[first:stop] = self._predict_block(_pad_block(block), len(block))
        return probabilities

    def is_up_to_date(self, history: History) -> bool:
        """Returns whether every example of `history` is learned and no refit is due."""
        return self.position == history.count and not self._is_refit_due(history)

    def is_out_of_range(self, rows: np.ndarray) -> bool:
        """Returns whether many of `rows` are outside the range of the reference rows."""
        return self.ranges.is_exceeded_by(rows)

    def learn_batch(
        self, history: History, next_row: np.ndarray | None
    ) -> tuple["TableModel", BatchResult]:
        """Refits the oracle if that is due, and then learns up to `BATCH_SIZE` examples."""
        model = self
        if self._is_refit_due(history):
            is_final = self.num_reference_rows == _EARLY_REFITS[-1]
            row_count = _FINAL_REFIT if is_final else None
            model = init_model(self.config, history, self.start, self.num_copies, row_count)
        stop = min(history.count, model.position + BATCH_SIZE)
        if model.num_reference_rows < _FINAL_REFIT:
            stop = min(stop, model.start + _FINAL_REFIT)
        examples = history.get_examples(model.position, stop)
        if model.num_copies is None and examples.ys.max(initial=1) > 1:
            # The replacement happens exactly at the third class, whatever the batch sizes are.
            if binary_count := int(np.argmax(examples.ys > 1)):
                return model._learn(examples.select(slice(binary_count)), None)
            start = max(model.start, model.position - _FINAL_REFIT)
            model = init_model(self.config, history, start, self.config.count_copies(3))
            return model.learn_batch(history, next_row)
        return model._learn(examples, next_row)

    def retrain(self, history: History, start: int, stop: int) -> tuple["TableModel", BatchResult]:
        """Trains a new model with the same settings on the stream indices [start, stop)."""
        model = init_model(self.config, history, start, self.num_copies, stop - start)
        return model._learn(history.get_examples(start, stop), None)

    @property
    def _encoder(self) -> Tabular | None:
        return None if self.config.name == "reduction" else self.oracle

    def _is_refit_due(self, history: History) -> bool:
        if self.num_reference_rows >= _EARLY_REFITS[-1]:
            return self.num_reference_rows < _FINAL_REFIT <= self.position - self.start
        next_refit = _EARLY_REFITS[_EARLY_REFITS.index(self.num_reference_rows) + 1]
        return history.count - self.start >= next_refit

    def _predict_block(self, rows: np.ndarray, count: int) -> np.ndarray:
        result = steps.predict_block(self.learner, self._encoder, self.state, rows, np.int32(count))
        probabilities = np.asarray(result)[:count]
        _check_fault(probabilities.item(0))
        return probabilities

    def _learn(
        self, examples: Examples, next_row: np.ndarray | None
    ) -> tuple["TableModel", BatchResult]:
        """Learns the examples that begin at `position`.

        An example of weight w is learned in ⌈w⌉ updates of equal weight. The prediction before the
        first of them decides whether the example counts as a mistake.
        """
        if self.num_copies:
            examples = examples._replace(ys=np.maximum(examples.ys, 0))
            num_copies = self.config.count_copies(int(examples.ys.max(initial=0)) + 1) or 0
            if num_copies > self.num_copies:
                learner = dataclasses.replace(self.learner, num_classes=num_copies)
                state = steps.pad_copies(learner, self.state)
                model = dataclasses.replace(self, learner=learner, state=state)
                return model._learn(examples, next_row)
        probability = None
        if len(examples.ys) > _MAX_SINGLE_STEPS and (examples.weights % 1 == 0).all():
            state, predictions = self._learn_blocks(examples)
        elif next_row is None:
            state, predictions, _ = self._learn_steps(examples, examples.rows[:1])
        else:
            state, predictions, probability = self._learn_steps(examples, next_row)
        result = BatchResult(self.position, (predictions != examples.ys).tobytes(), probability)
        position = self.position + len(examples.ys)
        return dataclasses.replace(self, state=state, position=position), result

    def _learn_blocks(self, examples: Examples) -> tuple[steps.StateLeaves, np.ndarray]:
        """Learns examples with integer weights. Returns the state and the predicted labels."""
        rows, ys = self.ranges.to_float32(examples.rows), examples.ys
        update_counts = examples.weights.astype(int)
        example_indices = np.repeat(np.arange(len(ys)), update_counts)
        state, predictions = self.state, []
        # A window has a fixed cost for each weak learner of each class, so it is made longer.
        block_size = BATCH_SIZE if self.num_copies and self.learner.max_window else _BLOCK_SIZE
        for first in range(0, len(example_indices), block_size):
            indices = example_indices[first : first + block_size]
            padded, count = _pad_block(indices, block_size), np.int32(len(indices))
            state, block_predictions = steps.learn_block(
                self.learner, self._encoder, state, rows[padded], ys[padded], count
            )
            predictions.append(block_predictions)
        first_updates = np.cumsum(update_counts) - update_counts
        return state, np.concatenate(predictions)[first_updates]

    def _learn_steps(
        self, examples: Examples, next_row: np.ndarray
    ) -> tuple[steps.StateLeaves, np.ndarray, Probability]:
        """Returns the state, the predicted labels, and the final probability for `next_row`."""
        rows = self.ranges.to_float32(examples.rows, next_row)
        state, predictions, scores = self.state, [], [0.0]
        for row, y, weight in zip(rows[:-1], examples.ys, examples.weights.tolist(), strict=True):
            update_count = math.ceil(weight)
            packed = np.concatenate([row, rows[-1], (y, weight / update_count)], dtype=np.float32)
            for update_index in range(update_count):
                state, outputs = steps.learn_and_predict(self.learner, self._encoder, state, packed)
                prediction, *scores = np.asarray(outputs).tolist()
                if update_index == 0:
                    predictions.append(prediction)
        _check_fault(scores[0])
        return state, np.array(predictions), np.array(scores) if self.num_copies else scores[0]


def init_model(
    config: ModelConfig,
    history: History,
    start: int,
    num_copies: int | None,
    row_count: int | None = None,
) -> TableModel:
    """Fits an oracle, and returns an untrained model whose first example has the index `start`.

    Args:
        config: the model's settings.
        history: the stream.
        start: the stream index of the first reference row.
        num_copies: the number of one-vs-rest copies, or None for a binary learner.
        row_count: the number of reference rows, which is rounded down to the refit schedule. By
            default, all rows from `start`, up to the last early refit.
    """
    row_count = row_count or min(history.count - start, _EARLY_REFITS[-1])
    row_count = max(count for count in (*_EARLY_REFITS, _FINAL_REFIT) if count <= row_count)
    rows = history.get_examples(start, start + row_count).rows
    ranges = compute_ranges(rows, history.categorical)
    categorical = [column for column in history.categorical if column < len(ranges.origin)]
    oracle = tabular(ranges.to_float32(rows), categorical, seed=config.seed)
    learner = config.make_learner(oracle, num_copies)
    state = steps.init_state(learner, np.uint32(config.seed))
    return TableModel(config, learner, oracle, ranges, state, start, row_count, position=start)


def _pad_block(block: np.ndarray, size: int = _BLOCK_SIZE) -> np.ndarray:
    """Repeats the entries of `block` cyclically until there are `size` of them."""
    return np.resize(block, (size, *block.shape[1:]))


def _check_fault(probability: float) -> None:
    """Raises `FaultError` if `probability` is negative, which encodes a fault code."""
    if probability < 0:
        raise FaultError(int(-probability))
