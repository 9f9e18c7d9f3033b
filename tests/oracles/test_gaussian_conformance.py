"""`check_oracle` tests the declaration `is_gaussian_halfspace = True`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import prl_jax as prl
from prl_jax.core.randomness import normal_from_bits
from prl_jax.core.xla import dot
from prl_jax.oracles.gaussian_conformance import check_gaussian_halfspace

DIM = 4
FITTED = np.ones((8, DIM), np.float32)
# The origin has the same label under every halfspace, so the check must supply other instances.
XS = np.zeros((64, DIM), np.float32)


@prl.pytree
class GaussianHalfspaces(prl.oracles.PrivateLearner):
    """Ignores its sample, and returns a draw from its prior."""

    epsilon: float = 0.1
    is_gaussian_halfspace, num_words = True, DIM
    domain, dummy_instance = prl.domains.Vectors(DIM), XS[0]

    def from_words(self, words):
        return normal_from_bits(words)

    def _fit(self, key, xs, ys):
        return self.from_words(jax.random.bits(key, (DIM,)))

    def _says_yes(self, w, x):
        return dot(w, x) >= 0

    def _sample_complexity(self, alpha, beta):
        return None


def override(**members):
    return prl.pytree(type("Variant", (GaussianHalfspaces,), members))()


def transform_prior(transform):
    return override(from_words=lambda self, words: transform(normal_from_bits(words)))


def replace_predicate(predicate):
    return override(_says_yes=lambda self, w, x: predicate(w, x))


@pytest.mark.parametrize("dim", [1, DIM, 2000])
def test_check_gaussian_halfspace_accepts_halfspaces(dim):
    halfspaces = prl.oracles.halfspaces(dim, margin=0.5)
    declared = prl.pytree(type("Declared", (type(halfspaces),), {"is_gaussian_halfspace": True}))
    xs = np.eye(2, dim, dtype=np.float32)[:1]
    assert check_gaussian_halfspace(declared(**vars(halfspaces)), xs, xs) is None


def test_check_oracle_rejects_bias_only_if_declared():
    biased = {"_says_yes": lambda self, w, x: dot(w, x) + 0.1 >= 0}
    assert prl.check_oracle(override(**biased, is_gaussian_halfspace=False)) is None
    with pytest.raises(prl.ProtocolError, match=r"is_gaussian_halfspace requires evaluate"):
        prl.check_oracle(override(**biased))


VIOLATIONS = {
    "shifted prior": (transform_prior(lambda w: w + 0.04), "means"),
    "scaled coordinate": (transform_prior(lambda w: w.at[2].mul(1.25)), "coordinates"),
    "unit norm": (transform_prior(lambda w: w / jnp.linalg.norm(w)), "coordinates"),
    "equal coordinates": (transform_prior(lambda w: jnp.full_like(w, w[0])), "norms"),
    "correlation": (
        transform_prior(lambda w: w.at[1].set(0.995 * w[1] + w[0] / 10)),
        "correlations",
    ),
    "small bias": (replace_predicate(lambda w, x: dot(w, x) >= -1e-4), r"label 1 at w·x = -"),
    "strict sign": (replace_predicate(lambda w, x: dot(w, x) > 0), "label -1 at w·x = 0"),
    "clipped input": (replace_predicate(lambda w, x: dot(w, x.clip(-1, 1)) >= 0), "iff w·x"),
    "intercept": (transform_prior(lambda w: jnp.append(w, w[0])), r"from_words gives float32\[5\]"),
    "pytree": (transform_prior(lambda w: {"w": w}), "from_words gives a dict"),
    "float16": (transform_prior(jnp.float16), "from_words gives float16"),
    "not boolean": (override(is_gaussian_halfspace="no"), "True or False"),
}


@pytest.mark.parametrize("name", VIOLATIONS)
def test_check_gaussian_halfspace_rejects_false_declaration(name):
    oracle, message = VIOLATIONS[name]
    with pytest.raises(prl.ProtocolError, match=message):
        check_gaussian_halfspace(oracle, FITTED, XS)


@pytest.mark.parametrize(
    "wrap",
    [
        prl.oracles.black_box,
        lambda oracle: prl.oracles.pooled(oracle, 4),
        lambda oracle: prl.oracles.subsampled(oracle, 0.05),
    ],
    ids=["black_box", "pooled", "subsampled"],
)
def test_wrapper_does_not_forward_is_gaussian_halfspace(wrap):
    assert not hasattr(wrap(GaussianHalfspaces()), "is_gaussian_halfspace")
