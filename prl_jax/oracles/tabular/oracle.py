"""`tabular`: the exponential mechanism over a fixed pool of random splits and depth-2 trees."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core import arguments, xla
from prl_jax.core.arrays import pack_bits
from prl_jax.core.domains import Vectors
from prl_jax.core.trees import pytree, to_label
from prl_jax.core.types import Array, ArrayLike, Label
from prl_jax.oracles.private_learner import DEFAULT_EPSILON, IndexedLearner
from prl_jax.oracles.tabular.embedding import MAX_FIT_ROWS, Embedding, list_column_blocks
from prl_jax.oracles.tabular.encoding import Encoder
from prl_jax.oracles.tabular.splits import NUM_SPLITS, Splits, sample_splits

MAX_COLUMNS = 10_000

_MAX_REFERENCE_ROWS = 20_000
_NUM_SYNTHETIC_ROWS = 4096

_NUM_TREES = 2048
_NUM_FEATURE_SPLITS = 1024
"""The number of splits whose outcomes `Tabular.features` includes."""

_MAX_BATCH_ENTRIES = 2**24
"""The maximum number of embedded values that `positive_sets` stores at once."""

_BYTES_PER_FEATURE = 24 * MAX_FIT_ROWS
"""The peak memory of `tabular` for each encoded feature: six float32 copies of the rows."""


def _gather_rotated(words: Array, bit_indices: Array) -> Array:
    """Gathers the word that contains each bit, rotated right so that this bit becomes bit 0.

    Args:
        words: uint32 bitsets, of shape [words, rows].
        bit_indices: indices into the bitsets, of any shape S.

    Returns:
        uint32 words, of shape [*S, rows].
    """
    gathered = words[bit_indices // 32]
    shift = (bit_indices % 32)[..., None]
    return (gathered >> shift) | (gathered << ((32 - shift) % 32))


def _test_bit(words: Array, bit_index: Array) -> Array:
    """Returns whether bit `bit_index % 32` of each word is set."""
    return ((words >> (bit_index % 32)) & 1) == 1


@pytree
class Tabular(IndexedLearner):
    """8,192 hypotheses: 2,048 splits, 2,048 trees of three splits, and the negations of both.

    Attributes:
        embedding: maps a row to the features that the splits read.
        splits: the binary splits.
        node_offsets: split indices of shape [3, 64], for the root and the two children of each
            group of 32 trees. The group's trees use the 32 splits in the same word as that index,
            in cyclic order from it.
        feature_mean: the offset that `features` subtracts, of shape [num_features].
        feature_scale: the divisor of `features`, of shape [num_features].
        dummy_instance: x̄, a row of zeros.
        epsilon: ε.
    """

    embedding: Embedding
    splits: Splits
    node_offsets: Array
    feature_mean: Array
    feature_scale: Array
    dummy_instance: Array
    epsilon: float

    @property
    def domain(self) -> Vectors:
        return Vectors(len(self.dummy_instance), missing=True)

    @property
    def support_size(self) -> int:
        return 2 * (NUM_SPLITS + _NUM_TREES)

    @property
    def suggested_plan(self) -> dict[str, float]:
        """The default settings of `plan`, which has no bound to minimize for a fixed pool.

        With this N and η, a weak learner always follows a hypothesis with its fewest mistakes,
        which `scoring.ByLeaders` samples directly.
        """
        return {"num_experts": 2**18, "step_size": 32.0, "edge": 0.12, "num_boosters": 79}

    @property
    def num_features(self) -> int:
        """The length of the result of `features`."""
        return len(self.feature_mean)

    def features(self, x: Array) -> Array:
        """Maps a row of shape [columns] to normalized features for `linear`, [num_features].

        They are the row's embedding, followed by the outcomes of the first 1,024 splits.
        """
        embedded = self.embedding(x)
        splits = jax.tree.map(lambda leaf: leaf[..., :_NUM_FEATURE_SPLITS], self.splits)
        outcomes = splits(embedded[:, None])[:, 0].astype(jnp.float32)
        return (jnp.concatenate([embedded, outcomes]) - self.feature_mean) / self.feature_scale

    def positive_sets(self, xs: Array) -> Array:
        """Maps [rows, columns] instances to [rows, 256] uint32 bitsets of the +1 hypotheses."""
        batch_size = max(1, _MAX_BATCH_ENTRIES // self.num_features)
        if len(xs) <= batch_size:
            return self._compute_bitsets(xs)
        return jax.lax.map(lambda x: self._compute_bitsets(x[None])[0], xs, batch_size=batch_size)

    def _compute_bitsets(self, xs: Array) -> Array:
        embedded = jax.vmap(self.embedding, out_axes=1)(xs)
        outcomes = self.splits(embedded)
        # Otherwise XLA fuses a batch's splits into the reduction of `pack_bits`.
        splits = pack_bits(xla.materialize_value(outcomes) if len(xs) > 1 else outcomes)
        # The root of a tree selects one of its children. One word evaluates 32 trees.
        root, true_child, false_child = _gather_rotated(splits, self.node_offsets)
        trees = (root & true_child) | (~root & false_child)
        return jnp.concatenate([splits, trees, ~splits, ~trees]).T

    def evaluate_all(self, x: Array) -> Label:
        """Returns every hypothesis's label of one row, with shape [support_size]."""
        words = self.positive_sets(x[None])[0]
        is_positive = _test_bit(words[:, None], jnp.arange(32, dtype=jnp.uint32)[None])
        return to_label(is_positive.ravel())

    def _says_yes(self, hypothesis: Array, x: Array) -> Array:
        words = self.positive_sets(x[None])[0]
        bit_index = jnp.asarray(hypothesis).astype(jnp.uint32)
        return _test_bit(words[bit_index // 32], bit_index)

    def _errors(self, xs: Array, ys: Array) -> Array:
        def add_example(errors: Array, example: tuple[Array, Array]) -> tuple[Array, None]:
            x, y = example
            is_mistake = self.evaluate_all(x) != to_label(y > 0)
            return errors + is_mistake.astype(jnp.int32), None

        return jax.lax.scan(add_example, jnp.zeros(self.support_size, jnp.int32), (xs, ys))[0]


def tabular(
    rows: ArrayLike | None = None,
    categorical: Iterable[int] = (),
    *,
    ranges: Sequence[tuple[float, float] | int] | None = None,
    seed: int = 0,
    epsilon: float = DEFAULT_EPSILON,
) -> Tabular:
    """Returns an ε-DP learner for rows of numeric, categorical and missing values.

    It is the exponential mechanism over 8,192 hypotheses: decision stumps, hyperplanes, balls
    around reference rows, thresholds on kernel features, and depth-2 trees of those. They are
    sampled without labels, and are invariant to each column's scale. An instance is a float32
    vector of shape [columns], with a numeric code for a category and NaN for a missing value.

    Args:
        rows: unlabelled reference rows, of shape [rows, columns], to which the hypotheses are
            adapted. **They are treated as public**: privacy covers only the sample given to `fit`.
        categorical: the indices of the columns of `rows` that contain category codes.
        ranges: an alternative to `rows`, with one entry for each column: (low, high) if it is
            numeric, and the number of categories otherwise.
        seed: the random seed of the hypotheses.
        epsilon: ε.

    Returns:
        The oracle. Its `features(x)`, of length `num_features`, can also be the input of `linear`.

    >>> oracle = prl.oracles.tabular(ranges=[(0, 120), 3, (-10, 1)])
    >>> learner = prl.private_to_online(oracle, prl.plan(oracle, horizon=1000))
    >>> state = learner.update(learner.init(jax.random.key(0)), [35, 2, float("nan")], 1)
    """
    rng = np.random.default_rng(arguments.validate_int("seed", seed, low=0, high=2**64))
    epsilon = arguments.validate_epsilon(epsilon)
    if (rows is None) == (ranges is None):
        given = "neither" if rows is None else "both"
        raise ValueError(f"give either rows or ranges, got {given}")
    if ranges is not None:
        rows, categorical = _sample_rows(ranges, rng)
    rows, is_categorical = _prepare_reference_rows(rows, categorical, rng)
    encoder = Encoder.fit(rows, is_categorical)
    arguments.check_memory_limit(
        f"a table that is encoded as {encoder.num_features:,} features, one for each category,",
        encoder.num_features * _BYTES_PER_FEATURE,
        "drop some categorical columns or merge their categories",
    )
    row_indices = rng.permutation(len(rows))[:MAX_FIT_ROWS]
    embedding, groups = Embedding.fit(encoder, rows[row_indices], rng)
    splits, outcomes = sample_splits(groups, rng)
    feature_mean, feature_scale = _fit_normalization(groups, outcomes[:, :_NUM_FEATURE_SPLITS])
    node_offsets = rng.integers(NUM_SPLITS, size=(3, _NUM_TREES // 32), dtype=np.uint32)
    return Tabular(
        embedding=jax.device_put(embedding),
        splits=jax.device_put(splits),
        node_offsets=jax.device_put(node_offsets),
        feature_mean=jax.device_put(feature_mean),
        feature_scale=jax.device_put(feature_scale),
        dummy_instance=jax.device_put(np.zeros(rows.shape[1], np.float32)),
        epsilon=epsilon,
    )


def _fit_normalization(groups: list[np.ndarray], outcomes: np.ndarray) -> tuple[Any, Any]:
    """Computes each feature's mean, and scales that limit a group's total variance to 1.

    The two encodings count as one group, and the splits' `outcomes` as another.
    """
    means = [matrix.mean(0, dtype=float) for matrix in (*groups, outcomes)]
    scales = []
    for matrices in groups[:2], groups[2:3], groups[3:], [outcomes]:
        blocks = (matrix[:, block] for matrix in matrices for block in list_column_blocks(matrix))
        variances = np.concatenate([block.var(0, dtype=float) for block in blocks])
        scales.append(np.full(len(variances), max(variances.sum(), 1) ** 0.5))
    return np.concatenate(means, dtype=np.float32), np.concatenate(scales, dtype=np.float32)


def _prepare_reference_rows(
    rows: Any, categorical: Iterable[int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the validated rows, subsampled if there are many, and a categorical column mask."""
    rows = np.asarray(rows)
    if rows.ndim != 2 or not rows.size or rows.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"rows must be a matrix with at least one row and 1 to {MAX_COLUMNS:,} columns, "
            f"got shape {rows.shape}"
        )
    num_columns = rows.shape[1]
    rows = Vectors(num_columns, missing=True).validate_instance(rows, batch_axes=1)
    categorical = [
        arguments.validate_int("categorical", column, low=0, high=num_columns - 1)
        for column in categorical
    ]
    if len(rows) > _MAX_REFERENCE_ROWS:
        rows = rows[rng.choice(len(rows), _MAX_REFERENCE_ROWS, replace=False)]
    return rows, np.isin(np.arange(num_columns), categorical)


def _sample_rows(ranges: Sequence[Any], rng: np.random.Generator) -> tuple[np.ndarray, list[int]]:
    """Samples uniform rows within `ranges`. Also returns the indices of the categorical columns."""
    if not 1 <= len(ranges) <= MAX_COLUMNS:
        raise ValueError(f"ranges must describe 1 to {MAX_COLUMNS:,} columns, got {len(ranges):,}")
    columns, categorical = [], []
    for index, entry in enumerate(ranges):
        if np.ndim(entry) == 0:
            num_categories = arguments.validate_int(f"ranges[{index}]", entry)
            columns.append(rng.integers(num_categories, size=_NUM_SYNTHETIC_ROWS).astype(float))
            categorical.append(index)
        else:
            columns.append(rng.uniform(*arguments.validate_bounds(entry, 1), _NUM_SYNTHETIC_ROWS))
    return np.transpose(columns), categorical
