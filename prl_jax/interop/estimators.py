"""Converts private learners with scikit-learn's interface, such as diffprivlib's, to oracles."""

import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core import arguments
from prl_jax.core.domains import Vectors
from prl_jax.core.prior import UNPROVED_SAMPLE_SIZE
from prl_jax.core.trees import pytree, to_label, to_partial
from prl_jax.core.types import Array, ArrayLike, Hypothesis, Label
from prl_jax.core.xla import dot
from prl_jax.oracles.private_learner import DEFAULT_EPSILON
from prl_jax.oracles.wrappers import Pooled

Convert = Callable[[Any], Hypothesis]
Evaluate = Callable[[Hypothesis, Array], Label]

_NUM_TEST_INSTANCES = 64
_MAX_MISMATCH_RATE = 0.002
"""Float32 rounding may change this fraction of the estimators' labels on the test instances."""


def _convert_linear(estimator: Any) -> Hypothesis:
    return np.ravel(estimator.coef_), np.ravel(estimator.intercept_)[0]


def evaluate_linear(hypothesis: Hypothesis, x: Array) -> Label:
    """Returns +1 if w·x + b > 0, for the hypothesis (w, b)."""
    weights, intercept = hypothesis
    return to_label(dot(weights, x) + intercept > 0)


def _convert_naive_bayes(estimator: Any) -> Hypothesis:
    variances = np.asarray(estimator.var_)
    with np.errstate(divide="ignore"):
        offsets = np.log(estimator.class_prior_) - np.log(variances).sum(1) / 2
    return estimator.theta_, np.sqrt(2 * variances), offsets


def evaluate_naive_bayes(hypothesis: Hypothesis, x: Array) -> Label:
    """Returns the class c with the larger log-posterior, offset_c − ‖(x − mean_c) / scale_c‖²."""
    means, scales, offsets = hypothesis
    scores = offsets - (((x - means) / scales) ** 2).sum(1)
    return to_label(scores[1] > scores[0])


def _convert_tree(estimator: Any) -> Hypothesis:
    tree = estimator.tree_
    # Rounding each threshold down to float32 preserves `x <= threshold` for every float32 x.
    nearest = tree.threshold.astype(np.float32)
    previous = np.nextafter(nearest, np.float32(-np.inf))
    thresholds = np.where(nearest > tree.threshold, previous, nearest)
    classes = tree.value[:, 0].argmax(1)
    return tree.feature, thresholds, tree.children_left, tree.children_right, classes


def evaluate_tree(hypothesis: Hypothesis, x: Array) -> Label:
    """Returns the label of the leaf that `x` reaches. Each array has one entry for each node."""
    features, thresholds, left, right, classes = hypothesis
    leaf = jax.lax.while_loop(
        lambda node: left[node] >= 0,
        lambda node: jnp.where(x[features[node]] <= thresholds[node], left[node], right[node]),
        jnp.int32(0),
    )
    return to_label(classes[leaf] == 1)


_CONVERTERS: dict[str, tuple[Convert, Evaluate]] = {
    "coef_": (_convert_linear, evaluate_linear),
    "theta_": (_convert_naive_bayes, evaluate_naive_bayes),
    "tree_": (_convert_tree, evaluate_tree),
}
"""Maps the fitted attribute that identifies a model family to the family's converter."""


@pytree
class Imported:
    """The part of an oracle that `Pooled` needs for an estimator's converted hypotheses.

    Attributes:
        evaluate: maps (hypothesis, x) to ±1.
        dummy_instance: [dim] the instance of the dummy sample.
    """

    evaluate: Evaluate
    dummy_instance: Array

    @property
    def domain(self) -> Vectors:
        """Finite vectors of length `dim`."""
        return Vectors(len(self.dummy_instance))


def from_estimator(
    factory: Callable[[], Any],
    dim: int,
    bounds: tuple[ArrayLike, ArrayLike] = (-1.0, 1.0),
    *,
    size: int = 256,
    sample_size: int = UNPROVED_SAMPLE_SIZE,
    seed: int = 0,
    converter: tuple[Convert, Evaluate] | None = None,
    epsilon: float = DEFAULT_EPSILON,
) -> Pooled:
    """Fits estimators on the dummy sample, and returns the pool of their hypotheses as an oracle.

    Linear models, Gaussian naive Bayes and decision trees are converted to JAX, and the conversion
    is checked against each estimator's `predict`. As for any pool, a plan has no mistake bound.

    Args:
        factory: returns a new, unfitted private classifier. Its `random_state` is overwritten, and
            so is a diffprivlib model's `accountant`, so that no privacy budget is spent.
        dim: the number of features.
        bounds: (low, high) of the features. Their midpoint is the dummy instance.
        size: the number of estimators to fit.
        sample_size: the size of the dummy sample, which has equally many of each label.
        seed: the random seed of the pool.
        converter: (convert, evaluate) for any other model family. `convert(estimator)` returns a
            pytree of arrays, and `evaluate(arrays, x)` returns ±1 and must be traceable.
        epsilon: the ε of the returned oracle's `fit`, the exponential mechanism over the pool.

    Returns:
        An oracle whose hypotheses are the `size` fitted estimators.

    Raises:
        TypeError: if the model family is not supported and `converter` is None.
        ValueError: if the converted hypotheses disagree with the estimators' predictions.

    >>> from sklearn.linear_model import SGDClassifier  # Not private, unlike diffprivlib's models.
    >>> prl.interop.from_estimator(SGDClassifier, dim=3, size=4).support_size
    4
    """
    if not callable(factory):
        raise TypeError(
            f"factory must be a callable that returns a new estimator, such as lambda: Model(...), "
            f"got {factory!r}"
        )
    low, high = arguments.validate_bounds(bounds, arguments.validate_int("dim", dim, high=2**20))
    size = arguments.validate_int("size", size, high=2**20)
    sample_size = arguments.validate_int("sample_size", sample_size, low=2, high=2**24)
    epsilon = arguments.validate_epsilon(epsilon)
    rng = np.random.default_rng(arguments.validate_int("seed", seed, low=0, high=2**64))
    midpoint = jnp.asarray(((low + high) / 2).astype(np.float32))
    # The balanced dummy sample. `dummy_sample` takes an oracle, which does not exist yet.
    ys = np.resize(np.array([-1, 1], np.int32), sample_size + sample_size % 2)
    xs = np.tile(np.asarray(midpoint), (len(ys), 1))
    test_instances = rng.uniform(low, high, (_NUM_TEST_INSTANCES, dim)).astype(np.float32)

    hypotheses, expected = [], []
    for estimator_seed in rng.integers(2**31 - 1, size=size).tolist():
        estimator = factory()
        if hasattr(estimator, "random_state"):
            estimator.random_state = estimator_seed
        _fit_without_accounting(estimator, np.array(xs, float), np.array(ys))
        converter = converter or _find_converter(estimator)
        hypotheses.append(converter[0](estimator))
        expected.append(estimator.predict(test_instances.astype(float)))
    assert converter is not None
    pool, evaluate = jax.tree.map(_pad_and_stack, *hypotheses), to_partial(converter[1])
    actual = jax.vmap(jax.vmap(evaluate, (None, 0)), (0, None))(pool, test_instances)
    if (mismatch_rate := np.mean(np.asarray(actual) != np.asarray(expected))) > _MAX_MISMATCH_RATE:
        raise ValueError(
            f"the JAX conversion of {type(estimator).__name__} differs from its predict method on "
            f"{mismatch_rate:.1%} of random instances; pass converter=(convert, evaluate)"
        )
    return Pooled(Imported(evaluate, midpoint), pool, epsilon)


def _pad_and_stack(*arrays: Any) -> Array:
    """Pads arrays with zeros to a common shape, because trees differ in size, and stacks them."""
    shape = np.max([np.shape(array) for array in arrays], axis=0).astype(int)
    padded = [
        np.pad(array, [(0, n) for n in shape - np.shape(array)]) if len(shape) else array
        for array in arrays
    ]
    stacked = np.stack(padded)
    return jnp.asarray(stacked.astype(np.float32 if stacked.dtype.kind == "f" else np.int32))


def _fit_without_accounting(estimator: Any, xs: np.ndarray, ys: np.ndarray) -> None:
    """Fits without charging any diffprivlib accountant, since the dummy sample is not private."""
    diffprivlib = sys.modules.get("diffprivlib")
    if diffprivlib is None:  # No accountant can exist before diffprivlib is imported.
        estimator.fit(xs, ys)
        return
    # A model created inside `fit` uses the default accountant, which the context manager replaces.
    # An existing model, including a pipeline's step, stores its accountant as an attribute.
    with diffprivlib.BudgetAccountant() as unlimited:
        parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
        for component in (estimator, *vars(estimator).values(), *parameters.values()):
            if isinstance(getattr(component, "accountant", None), diffprivlib.BudgetAccountant):
                component.accountant = unlimited
        estimator.fit(xs, ys)


def _find_converter(estimator: Any) -> tuple[Convert, Evaluate]:
    """Returns the built-in converter for a fitted estimator."""
    for attribute, converter in _CONVERTERS.items():
        if hasattr(estimator, attribute):
            return converter
    raise TypeError(
        "factory must return a linear model, Gaussian naive Bayes or a decision tree, got "
        f"{type(estimator).__name__}; pass converter=(convert, evaluate) for other models"
    )
