"""Each workaround for XLA equals the operation that it replaces."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from prl_jax.core import xla
from prl_jax.core.randomness import fold_in, sample_words

pytestmark = pytest.mark.quick


def test_exp_negative_matches_numpy():
    exponents = np.r_[0, np.geomspace(1e-9, 80, 5000)].astype(np.float32)
    errors = abs(jax.jit(xla.exp_negative)(exponents) / np.exp(-exponents.astype(float)) - 1)
    assert (errors < 3e-7 + 1e-7 * exponents).all()
    assert 0 < jax.jit(xla.exp_negative)(np.float32(1e30)) < 1e-37


def test_cos_2pi_matches_numpy():
    fractions = np.linspace(-1, 1, 5001, dtype=np.float32)
    expected = np.cos(2 * np.pi * fractions.astype(float))
    np.testing.assert_allclose(jax.jit(xla.cos_2pi)(fractions), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("size", [3, 43])
def test_sum_last_axis_matches_numpy(size):
    terms = np.random.default_rng(size).integers(100, size=(2, size), dtype=np.int32)
    np.testing.assert_array_equal(jax.jit(xla.sum_last_axis)(terms), terms.sum(1))


def test_unvmap_max_reduces_over_nested_batches():
    values = np.arange(24).reshape(2, 3, 4)
    mapped = jax.vmap(jax.vmap(xla.unvmap_max, out_axes=None), out_axes=None)
    assert jax.jit(mapped)(values) == 23


def test_update_rows_changes_only_rows_with_nonzero_weight():
    rows, weights = np.ones((2, 5, 1000), np.float32), np.array([[0, 2, 0, -1, 0], [0] * 5], "f")
    add = lambda row, weight, shared: row + weight + shared
    update = jax.vmap(lambda rows, weights: xla.update_rows(add, rows, weights, jnp.float32(10)))
    expected = np.where(weights != 0, weights + 11, 1)[..., None] * rows
    np.testing.assert_array_equal(jax.jit(update)(rows, weights), expected)


def test_sample_words_matches_jax(key):
    np.testing.assert_array_equal(sample_words(key, 3), jax.random.bits(key, (3,), np.uint32))


def test_fold_in_unrolled_matches_jax():
    keys, numbers = jax.random.split(jax.random.key(3), 4), np.uint32([0, 1, 2**31, 2**32 - 1])
    expected = jax.random.key_data(jax.vmap(jax.random.fold_in)(keys, numbers))
    np.testing.assert_array_equal(jax.random.key_data(jax.vmap(fold_in)(keys, numbers)), expected)
