"""`check_oracle`: a conformance test of the `Oracle` protocol."""

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core import arguments
from prl_jax.core.conformance import (
    assert_label,
    assert_trees_close,
    check_requirement,
    copy_to_host,
)
from prl_jax.core.domains import get_domain
from prl_jax.core.prior import dummy_sample, get_weak_sample_size
from prl_jax.core.trees import take, validate_component
from prl_jax.core.types import Array, ArrayLike, Hypothesis, Instance, Oracle
from prl_jax.core.xla import with_full_precision
from prl_jax.oracles import optional_members
from prl_jax.oracles.gaussian_conformance import check_gaussian_halfspace


@with_full_precision
def check_oracle(
    oracle: Oracle, xs: Instance = None, ys: ArrayLike | None = None, *, num_draws: int = 500
) -> None:
    """Tests that an oracle is pure, returns valid shapes, and works under `jit` and `vmap`.

    Each optional member of `Oracle` is then tested against `fit` and `evaluate`. Privacy is not
    tested: see `audit_privacy`.

    Args:
        oracle: the private learner.
        xs: instances to fit on, stacked on the first axis. By default, those of
            `oracle.random_instance` if it exists, and else a dummy sample, which covers only one
            instance.
        ys: the labels of `xs`, −1 or +1.
        num_draws: the number of fits with which a closed form of P₀, the distribution of `fit` on
            the dummy sample, is compared.

    Raises:
        ProtocolError: with the first requirement that the oracle violates.

    >>> prl.check_oracle(prl.oracles.thresholds(16))
    """
    num_draws = arguments.validate_int("num_draws", num_draws, high=10**6)
    if (xs is None) != (ys is None):
        raise ValueError(
            f"xs and ys must be given together, got only {'ys' if xs is None else 'xs'}"
        )
    with check_requirement("an oracle must be an immutable pytree with five members"):
        oracle = validate_component("oracle", oracle)
    with check_requirement("epsilon must be a positive number"):
        arguments.validate_epsilon(oracle.epsilon)
    with check_requirement("sample_complexity(0.25, 0.5) must be a positive integer or None"):
        get_weak_sample_size(oracle)
    optional_members.check_settings(oracle)
    with check_requirement("dummy_instance must be an instance of the domain"):
        sample = dummy_sample(oracle, 64)
    realizable_sample = optional_members.generate_realizable_sample(oracle)
    if xs is not None:
        with check_requirement("xs must have the shapes and dtypes of dummy_instance"):
            sample = get_domain(oracle).validate_sample(xs, ys)
    elif realizable_sample:
        sample = realizable_sample
    xs, ys = jax.tree.map(jnp.asarray, sample)

    fitted = _check_fit_and_evaluate(oracle, xs, ys)
    optional_members.check_support(oracle, fitted, xs)
    optional_members.check_error_counts(oracle, xs, ys)
    check_gaussian_halfspace(oracle, fitted, xs)
    optional_members.check_closed_form(oracle, fitted, xs, num_draws)
    optional_members.check_expert_loss(oracle, realizable_sample)


def _check_fit_and_evaluate(oracle: Oracle, xs: Instance, ys: Array) -> Hypothesis:
    """Tests the two required methods, and returns 8 fitted hypotheses, stacked on axis 0."""
    keys, x = [jax.random.key(seed) for seed in range(8)], take(xs, 0)
    with check_requirement("fit(key, xs, ys) must return a pytree of arrays of fixed shapes"):
        fitted = [copy_to_host(oracle.fit(key, xs, ys)) for key in keys]
        stacked = jax.tree.map(lambda *leaves: jnp.asarray(np.stack(leaves)), *fitted)
    with check_requirement("fit must be pure: equal keys and samples must give equal hypotheses"):
        assert_trees_close([oracle.fit(key, xs, ys) for key in keys], fitted)
    with check_requirement("evaluate(hypothesis, x) must return one label, -1 or +1"):
        labels = [oracle.evaluate(jax.device_put(hypothesis), x) for hypothesis in fitted]
        for label in labels:
            assert_label(label)
    with check_requirement("fit and evaluate must give the same results under jit"):
        fit = jax.jit(lambda oracle, *args: oracle.fit(*args))
        evaluate = jax.jit(lambda oracle, *args: oracle.evaluate(*args))
        assert_trees_close([fit(oracle, key, xs, ys) for key in keys], fitted)
        assert_trees_close([evaluate(oracle, hypothesis, x) for hypothesis in fitted], labels)
    with check_requirement("fit and evaluate must give the same results under vmap"):
        assert_trees_close(jax.vmap(oracle.fit, (0, None, None))(jnp.stack(keys), xs, ys), stacked)
        predictions = optional_members.predict_all(oracle, stacked, xs)
        assert_trees_close(np.asarray(predictions)[:, 0], np.array(labels))
    return stacked
