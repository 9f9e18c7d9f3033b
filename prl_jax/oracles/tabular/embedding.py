"""Embeds a row as four groups of features, each suited to a different kind of split.

The groups are the two encodings of `Encoder`, whitened random projections of the standardized one,
and RBF kernel features of the ranked one.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core.trees import pytree
from prl_jax.core.types import Array
from prl_jax.core.xla import dot
from prl_jax.oracles.tabular.encoding import Encoder

MAX_FIT_ROWS = 512
"""The maximum number of rows to which an embedding is fitted."""

_NUM_DIRECTIONS = 128
_NUM_PROTOTYPES = 128

_COLUMNS_PER_BLOCK = 4096
"""The number of features that are converted to float64 at a time, which bounds peak memory."""


def list_column_blocks(matrix: np.ndarray) -> list[slice]:
    """Lists slices that cover the columns of `matrix` in blocks of `_COLUMNS_PER_BLOCK`."""
    starts = range(0, matrix.shape[1], _COLUMNS_PER_BLOCK)
    return [slice(start, start + _COLUMNS_PER_BLOCK) for start in starts]


def _fit_whitening(
    values: np.ndarray, power: float, ridge: float, projection: np.ndarray
) -> np.ndarray:
    """Computes V·diag((s + ridge)^−power)·Vᵀ·projection, scaled to outputs of unit variance.

    V holds the principal axes of `values`, and s their fractions of the total variance.

    Args:
        values: the data, of shape [rows, features].
        power: ½ for full whitening, and less for partial whitening.
        ridge: limits the amplification of axes with little variance.
        projection: a matrix of shape [features, outputs], applied after the whitening.

    Returns:
        A float64 matrix of shape [features, outputs].
    """
    mean = values.mean(0, dtype=float)
    # The smaller Gram matrix gives the principal axes several times faster than an SVD.
    is_wide = values.shape[0] < values.shape[1]
    blocks = list_column_blocks(values) if is_wide else [slice(None)]

    def centre_block(block: slice) -> np.ndarray:
        return values[:, block] - mean[block]

    gram: Any = sum(
        part @ part.T if is_wide else part.T @ part for part in map(centre_block, blocks)
    )
    variances, eigenvectors = np.linalg.eigh(gram)
    fractions = variances / max(variances.sum(), 1e-12)
    is_kept = fractions > 1e-9
    variances, eigenvectors = variances[is_kept], eigenvectors[..., is_kept]
    gains = (fractions[is_kept] + ridge) ** -power

    def compute_axes(block: slice) -> np.ndarray:
        """Computes the rows `block` of V. All of V would be as large as `values` in float64."""
        return centre_block(block).T @ eigenvectors / variances**0.5 if is_wide else eigenvectors

    projected_axes = sum(compute_axes(block).T @ projection[block] for block in blocks)
    matrix = np.vstack([compute_axes(block) * gains @ projected_axes for block in blocks])
    matrix /= max(np.std(sum(centre_block(block) @ matrix[block] for block in blocks)), 1e-3)
    return matrix


def _compute_distances(rows: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the [rows, indices] squared distances to `rows[indices]`, and their squared norms."""
    squared_norms, products = np.zeros(len(rows)), np.zeros((len(rows), len(indices)))
    for block in list_column_blocks(rows):
        columns = rows[:, block].astype(float)
        squared_norms += (columns**2).sum(1)
        products += columns @ columns[indices].T
    return squared_norms[:, None] - 2 * products + squared_norms[indices], squared_norms[indices]


@pytree
class Embedding:
    """Maps a row to its standardized, ranked, whitened and kernel features.

    Attributes:
        encoder: computes the standardized and the ranked encoding.
        directions: whitens and randomly projects the standardized encoding. Shape [features, 128].
        prototypes: the ranked encodings of reference rows, of shape [128, features].
        squared_norms: the squared norms of `prototypes`, of shape [128].
        bandwidth: a kernel value is exp(−squared distance to a prototype / bandwidth).
        kernel_mean: the mean kernel values of the reference rows, of shape [128].
        kernel_mix: partially whitens and rotates the centred kernel values. Shape [128, 128].
    """

    encoder: Encoder
    directions: Array
    prototypes: Array
    squared_norms: Array
    bandwidth: Array
    kernel_mean: Array
    kernel_mix: Array

    @property
    def num_features(self) -> int:
        """The length of an embedded row."""
        return 2 * self.encoder.num_features + self.directions.shape[1] + self.kernel_mix.shape[1]

    @classmethod
    def fit(
        cls, encoder: Encoder, rows: np.ndarray, rng: np.random.Generator
    ) -> tuple[Self, list[np.ndarray]]:
        """Fits an embedding to at most `MAX_FIT_ROWS` unlabelled `rows`, on the host.

        Returns:
            The embedding, and the four feature groups of `rows`, each of shape [rows, features].
        """
        padded_rows = np.resize(rows, (MAX_FIT_ROWS, rows.shape[1]))  # One shape compiles once.
        encodings = _encode_rows(encoder, padded_rows)
        standardized, ranked = (np.asarray(encoding)[: len(rows)] for encoding in encodings)
        shape = (encoder.num_features, _NUM_DIRECTIONS)
        directions = _fit_whitening(
            standardized, power=0.5, ridge=1e-3, projection=rng.normal(size=shape)
        )
        whitened: Any = sum(
            standardized[:, block].astype(float) @ directions[block]
            for block in list_column_blocks(standardized)
        )

        prototype_indices = np.arange(_NUM_PROTOTYPES) % len(rows)
        squared_distances, squared_norms = _compute_distances(ranked, prototype_indices)
        bandwidth = max(squared_distances.mean() / 3, 1e-3)
        kernel = np.exp(-squared_distances / bandwidth)
        rotation = np.linalg.qr(rng.normal(size=(_NUM_PROTOTYPES, _NUM_PROTOTYPES))).Q
        kernel_mix = _fit_whitening(kernel, power=0.25, ridge=1e-4, projection=rotation)

        to_float32: Any = np.float32
        embedding = cls(
            encoder=encoder,
            directions=to_float32(directions),
            prototypes=to_float32(ranked[prototype_indices]),
            squared_norms=to_float32(squared_norms),
            bandwidth=to_float32(bandwidth),
            kernel_mean=to_float32(kernel.mean(0)),
            kernel_mix=to_float32(kernel_mix),
        )
        return embedding, [standardized, ranked, whitened, (kernel - kernel.mean(0)) @ kernel_mix]

    def __call__(self, x: Array) -> Array:
        """Embeds a row of shape [columns], as the concatenation of the four feature groups."""
        standardized, ranked = self.encoder(x)
        distances = (ranked**2).sum() - 2 * dot(self.prototypes, ranked) + self.squared_norms
        kernel = jnp.exp(-distances / self.bandwidth)
        kernel = dot(kernel - self.kernel_mean, self.kernel_mix)
        return jnp.concatenate([standardized, ranked, dot(standardized, self.directions), kernel])


_encode_rows = jax.jit(jax.vmap(Encoder.__call__, (None, 0)))
