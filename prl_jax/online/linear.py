"""Online logistic regression on dense or sparse instances, with any Optax optimiser."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core import arguments
from prl_jax.core.domains import Domain, Sparse, SparseVectors, Vectors, get_domain
from prl_jax.core.faults import Fault, fault_if
from prl_jax.core.learner import Learner, validate_state_argument
from prl_jax.core.trees import pytree, select, static, to_label, to_partial, to_scalar
from prl_jax.core.types import Array, Instance, Key, Label, PyTree
from prl_jax.core.xla import dot
from prl_jax.online.teams import SharedStorage, Team

_MAX_FEATURE = 1e9
"""The clipping bound of a feature, which prevents overflow. A clipped feature has gradient 0."""

_MAX_GRADIENT = 4.0
"""The clipping bound of a gradient entry, so that no outlier dominates an optimiser's moments."""

_ELEMENT_WISE_OPTIMIZERS = (
    *("sgd", "sign_sgd", "adagrad", "adadelta", "rmsprop", "lion", "yogi", "adabelief"),
    *("adam", "adamw", "adamax", "adamaxw", "nadam", "nadamw", "radam", "amsgrad"),
)
"""The Optax factories whose update of a weight depends only on that weight's gradients."""


@pytree
class LinearState:
    """The state of `Linear`.

    Attributes:
        weights: (w, b), with shape [dim + 1]. The intercept b is the last entry.
        optimizer: The Optax state.
        fault: A `Fault` code.
    """

    weights: Array
    optimizer: PyTree
    fault: Array


@pytree
class Optimizer:
    """An Optax optimiser as a pytree, so that a new hyperparameter value needs no compilation.

    Attributes:
        settings: The factory's float and array arguments, which are leaves.
        factory: An Optax factory such as `optax.adam`, or a `GradientTransformation`.
        static_settings: The factory's other arguments, as sorted (name, value) pairs.
    """

    settings: dict[str, Array]
    factory: Any = static()
    static_settings: tuple[tuple[str, Any], ...] = static()

    def build(self) -> Any:
        """Returns the `optax.GradientTransformationExtraArgs`."""
        import optax

        if hasattr(self.factory, "update"):
            return optax.with_extra_args_support(self.factory)
        transformation = self.factory(**self.settings, **dict(self.static_settings))
        return optax.with_extra_args_support(transformation)

    @property
    def is_element_wise(self) -> bool:
        """Whether the optimiser is known to be correct on a subset of the weights.

        Others may take the norm of all weights, add noise to each, or accumulate gradients.
        """
        import optax

        return any(self.factory is getattr(optax, name) for name in _ELEMENT_WISE_OPTIMIZERS)


@pytree
class Linear(Learner):
    """Predicts sign(w·φ(x) + b), and descends the logistic loss. See `linear`.

    Attributes:
        optimizer: The optimiser of (w, b).
        features: The feature map φ, or None for the identity.
        dim: The length of φ(x).
        instance_domain: The value of `domain`.
    """

    optimizer: Optimizer
    features: Callable[[Instance], Array] | None
    dim: int = static()
    instance_domain: Domain = static()

    @property
    def domain(self) -> Domain:
        return self.instance_domain

    @validate_state_argument
    def probability(self, state: LinearState, x: Instance) -> Array:
        """Returns σ(w·φ(x) + b), the model's probability that the label of `x` is +1."""
        x = self.domain.cast(self.domain.validate_instance(x))
        return jax.nn.sigmoid(self._compute_logit(state, x))

    def _compute_features(self, x: Instance) -> tuple[Array | None, Array]:
        """Returns the indices and the values of (φ(x), 1). The indices are None if it is dense."""
        indices = None
        if isinstance(x, Sparse):
            # Padding and explicit zeros get an out-of-bounds index, which a scatter drops.
            is_absent = (x.indices < 0) | (x.values == 0)
            indices = jnp.append(jnp.where(is_absent, self.dim + 1, x.indices), np.int32(self.dim))
            x = jnp.where(is_absent, 0, x.values)
        elif self.features is not None:
            x = jnp.asarray(self.features(x), jnp.float32)
            if x.shape != (self.dim,):
                raise ValueError(f"features must return shape ({self.dim},), got {x.shape}")
        return indices, jnp.append(jnp.clip(x, -_MAX_FEATURE, _MAX_FEATURE), np.float32(1))

    def _compute_logit(self, state: LinearState, x: Instance) -> Array:
        """Returns w·φ(x) + b, for one state or for states stacked on the last axis."""
        indices, values = self._compute_features(x)
        weights = state.weights if indices is None else _gather_rows(state.weights, indices)
        return dot(values, weights)

    def _init(self, key: Key) -> LinearState:
        weights = jnp.zeros(self.dim + 1, jnp.float32)
        return LinearState(weights, self.optimizer.build().init(weights), jnp.int32(0))

    def _predict(self, state: LinearState, x: Instance) -> Label:
        return to_label(self._compute_logit(state, x) >= 0)

    def _update(self, state: LinearState, x: Instance, y: Label, weight: Array) -> LinearState:
        """Updates one state, or B states stacked on the last axis if `weight` has shape [B]."""
        indices, values = self._compute_features(x)
        if indices is not None and not self.optimizer.is_element_wise:
            values = jnp.zeros(self.dim + 1, jnp.float32).at[indices].set(values, mode="drop")
            indices = None
        unclipped_values = jnp.where(abs(values) < _MAX_FEATURE, values, 0)

        def step(variables: PyTree, logit: Array, y: Label, weight: Array) -> PyTree:
            (weights, optimizer_state), label = variables, y.astype(jnp.float32)
            logit_gradient = -weight * label * jax.nn.sigmoid(-label * logit)
            gradient = jnp.clip(logit_gradient * unclipped_values, -_MAX_GRADIENT, _MAX_GRADIENT)
            loss = lambda weights: weight * jax.nn.softplus(-label * (weights * values).sum())
            updates, optimizer_state = self.optimizer.build().update(
                gradient,
                optimizer_state,
                weights,
                value=loss(weights),
                grad=gradient,
                value_fn=loss,
            )
            updated = jax.tree.map(
                lambda new, old: jnp.asarray(new, old.dtype),
                (weights + updates, optimizer_state),
                variables,
            )
            # With momentum, even a zero gradient would change the weights.
            return select(weight > 0, updated, variables)

        def is_sliced(leaf: Array) -> bool:
            """Whether `leaf` has one row for each weight, of which only `indices` are updated."""
            return indices is not None and leaf.shape == state.weights.shape

        logit, variables = self._compute_logit(state, x), (state.weights, state.optimizer)
        slices = jax.tree.map(
            lambda leaf: _gather_rows(leaf, indices) if is_sliced(leaf) else leaf, variables
        )
        slices = (jax.vmap(step, -1, -1) if weight.ndim else step)(slices, logit, y, weight)
        weights, optimizer_state = jax.tree.map(
            lambda leaf, rows: _scatter_rows(leaf, indices, rows) if is_sliced(leaf) else rows,
            variables,
            slices,
        )
        fault = fault_if(~jnp.isfinite(logit), Fault.NOT_FINITE)
        return LinearState(weights, optimizer_state, fault)


@pytree
class SparseLinear(Linear, SharedStorage):
    """`Linear` on `Sparse` instances. Under boosting, its B copies share each gather."""

    def team(self, size: int, whole_weights: bool) -> Team:
        return SparseTeam(self, size)


@dataclasses.dataclass(frozen=True)
class SparseTeam(Team):
    """B linear learners, stacked on the last axis so that a feature's B weights are contiguous."""

    learner: Linear
    size: int

    def init(self, key: Key) -> LinearState:
        return jax.vmap(self.learner._init, out_axes=-1)(jax.random.split(key, self.size))

    def votes(self, state: LinearState, x: Instance) -> Label:
        return self.learner._predict(state, x)

    def update(self, state: LinearState, x: Instance, labels: Label, weights: Array) -> LinearState:
        return self.learner._update(state, x, labels, weights)


def _gather_rows(leaf: Array, indices: Any) -> Array:
    return leaf.at[indices].get(mode="clip", wrap_negative_indices=False)


def _scatter_rows(leaf: Array, indices: Any, rows: Array) -> Array:
    return leaf.at[indices].set(rows, mode="drop", wrap_negative_indices=False)


def _make_optimizer(factory: Any, settings: dict[str, Any]) -> Optimizer:
    """Validates the `optimizer` and `**settings` arguments of `linear`."""
    import optax

    if factory is None:
        factory, settings = optax.adagrad, {"learning_rate": 0.1} | settings
    if hasattr(factory, "update") and settings:
        raise ValueError(
            f"{', '.join(settings)} requires `optimizer` to be an optax factory, such as "
            "optax.adam, got a GradientTransformation"
        )
    if (rate := settings.get("learning_rate")) is not None and not callable(rate):
        settings["learning_rate"] = arguments.validate_float("learning_rate", rate, 0)
    leaves, static_settings = {}, []
    for name, value in sorted(settings.items()):
        if isinstance(value, float):  # Its range is the factory's concern, but NaN is never valid.
            arguments.validate_float(name, value, -np.inf, closed="[]")
        if isinstance(value, float | jax.Array):
            leaves[name] = to_scalar(value)
        else:
            static_settings.append((name, value))
    optimizer = Optimizer(leaves, factory, tuple(static_settings))
    optimizer.build()  # An unknown setting raises here, and not in the first update.
    return optimizer


def linear(
    dim: int,
    optimizer: Any = None,
    *,
    features: Callable[[Instance], Array] | None = None,
    sparse: bool = False,
    **settings: Any,
) -> Linear:
    """Builds online logistic regression, which predicts sign(w·φ(x) + b).

    An update takes one optimiser step on the loss weight·ln(1 + exp(−y·(w·φ(x) + b))). Features
    should be of order 1. To limit the effect of an outlier, each gradient entry is clipped to ±4,
    and a feature of magnitude 10⁹ or more has gradient 0.

    Args:
        dim: The number of features, without the intercept.
        optimizer: An Optax factory, by default `optax.adagrad`. An `optax.GradientTransformation`
            is accepted too, but each new one compiles again.
        features: The fixed feature map φ, from an instance to shape [dim], such as the `features`
            method of a `tabular` oracle. The arrays and floats of a callable pytree, such as an
            Equinox layer, are leaves of the learner, so they can be mapped over.
        sparse: Whether instances are `prl.Sparse` vectors. With an element-wise Optax factory,
            such as `sgd`, `adagrad`, `rmsprop` or `adam`, updates are lazy: momentum and decay
            apply only to the weights of non-zero features. Any other optimiser updates all
            weights, in time linear in `dim`.
        **settings: The factory's arguments. `learning_rate` is 0.1 for the default optimiser.

    >>> import optax
    >>> learner = prl.linear(dim=2, optimizer=optax.adam, learning_rate=0.1)
    >>> state = learner.update(learner.init(jax.random.key(0)), [1.0, 0.0], -1)
    >>> int(learner.predict(state, [1.0, 0.0]))
    -1
    """
    dim = arguments.validate_int("dim", dim, high=2**28)
    if features is not None and not callable(features):
        raise TypeError(f"features must be callable, got a {type(features).__name__}")
    if sparse and features is not None:
        raise ValueError("pass either sparse=True or features, not both")
    optimizer = _make_optimizer(optimizer, settings)
    if sparse:
        return SparseLinear(optimizer, None, dim, SparseVectors(dim))
    if features is None:
        return Linear(optimizer, None, dim, Vectors(dim))
    domain = get_domain(getattr(features, "__self__", None))
    return Linear(optimizer, to_partial(features), dim, domain)
