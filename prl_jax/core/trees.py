"""Registration of components as pytrees, and operations on pytrees."""

import dataclasses
import functools
import inspect
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import GetAttrKey, Partial

from prl_jax.core.formatting import format_node
from prl_jax.core.types import Array, ArrayLike, PyTree

_REGISTERED_CLASSES: set[type] = set()
"""The classes that `pytree` has registered."""


def static(**options: Any) -> Any:
    """Declares a static field of a `pytree` class.

    Its value must be hashable. It is part of the tree structure, so each value compiles again.

    Args:
        **options: Arguments of `dataclasses.field`, such as `default`.
    """
    return dataclasses.field(metadata={"static": True}, **options)


def tuning(**options: Any) -> Any:
    """Declares a static field that never changes a result, and that checkpoints do not compare."""
    return dataclasses.field(metadata={"static": True, "tuning": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, tuning, dataclasses.field))
def pytree[T](cls: type[T]) -> type[T]:
    """Converts a class to a frozen dataclass and registers it as a JAX pytree node.

    Unless the class defines `__repr__`, it prints the dtype and shape of each array.

    Args:
        cls: A class with annotated fields. A field is a child of the node, and can be traced and
            mapped over, unless it is declared with `static()`.

    >>> @prl.pytree
    ... class Scaled:
    ...     scale: float
    ...     size: int = prl.static()
    >>> jax.tree.leaves(Scaled(0.5, size=3))
    [0.5]
    """
    node_class: Any = dataclasses.dataclass(frozen=True, repr=False)(cls)
    if "__repr__" not in vars(node_class):
        node_class.__repr__ = format_node
    fields = [field for field in dataclasses.fields(node_class) if field.init]
    static_names = [field.name for field in fields if field.metadata.get("static")]
    child_names = [field.name for field in fields if field.name not in static_names]
    field_names, num_children = (*child_names, *static_names), len(child_names)
    # Every eager step flattens its arguments, so all fields are read in one call. `attrgetter`
    # returns a tuple only for two or more names, hence the two extra ones.
    get_values = operator.attrgetter(*field_names, "__class__", "__class__")

    def flatten(node: T) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        values = get_values(node)
        return values[:num_children], values[num_children:-2]

    def flatten_with_keys(node: T) -> tuple[list[Any], tuple[Any, ...]]:
        children, statics = flatten(node)
        return list(zip(map(GetAttrKey, child_names), children, strict=True)), statics

    def unflatten(statics: tuple[Any, ...], children: Any) -> T:
        return node_class(**dict(zip(field_names, (*children, *statics), strict=True)))

    # With `register_dataclass`, two classes with the same number of fields have equal tree
    # structures, and `jit` occasionally runs the program of one for the other (JAX 0.12.2).
    jax.tree_util.register_pytree_with_keys(node_class, flatten_with_keys, unflatten, flatten)
    _REGISTERED_CLASSES.add(node_class)
    return node_class


@pytree
class PytreeAdapter:
    """A proxy that passes a user's object through JAX transformations.

    The object's arrays and floats are leaves. Its other values, such as functions and integer
    sizes, are static. Attribute access is forwarded to the object, so the fields have a prefix
    that avoids collisions.

    Attributes:
        wrapped_leaves: The flattened object, with None for each static value.
        wrapped_statics: The flattened object, with None for each array or float.
        wrapped_structure: The object's tree structure.
        wrapped_class: The object's class, which the structure of a JAX dataclass does not compare.
    """

    wrapped_leaves: list[Any]
    wrapped_statics: tuple[Any, ...] = static()
    wrapped_structure: Any = static()
    wrapped_class: type = static()

    @classmethod
    def of(cls, component: Any) -> "PytreeAdapter":
        """Wraps an object. Its static values must be hashable."""
        values, structure = jax.tree.flatten(component)
        is_dynamic = lambda value: isinstance(value, float | np.ndarray | np.generic | jax.Array)
        leaves = [value if is_dynamic(value) else None for value in values]
        statics = tuple(None if is_dynamic(value) else value for value in values)
        return cls(leaves, statics, structure, type(component))

    @property
    def wrapped(self) -> Any:
        """The user's object, rebuilt from the current leaves."""
        pairs = zip(self.wrapped_leaves, self.wrapped_statics, strict=True)
        values = [leaf if static_value is None else static_value for leaf, static_value in pairs]
        return self.wrapped_structure.unflatten(values)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "wrapped")):
            raise AttributeError(name)
        return getattr(self.wrapped, name)


def get_class_name(component: Any) -> str:
    """Returns the class name of a component, or of the object in a `PytreeAdapter`."""
    return type(component.wrapped if isinstance(component, PytreeAdapter) else component).__name__


def _is_pytree_node(value: Any) -> bool:
    return not jax.tree_util.all_leaves([value])


_PROTOCOLS = {
    "learner": ("OnlineLearner", ("init", "predict", "update")),
    "adversary": ("Adversary", ("init", "choose", "observe")),
    "oracle": ("Oracle", ("fit", "evaluate", "sample_complexity", "epsilon", "dummy_instance")),
}
"""The name and the required members of each role's protocol."""


def reject_factory(role: str, component: Any) -> None:
    """Raises `TypeError` if `component` is a class or a function, not the `role` that it builds."""
    is_function = inspect.isroutine(component) or isinstance(component, functools.partial)
    if is_function or inspect.isclass(component):
        name = getattr(getattr(component, "func", component), "__name__", get_class_name(component))
        raise TypeError(
            f"`{role}` must implement `prl.{_PROTOCOLS[role][0]}`, got the "
            f"{'function' if is_function else 'class'} `{name}` itself; if it builds the {role}, "
            f"call it: `{name}(...)`"
        )


def validate_component(role: str, component: Any) -> Any:
    """Returns `component` as a pytree, in a `PytreeAdapter` if necessary.

    Args:
        role: "learner", "adversary" or "oracle".
        component: An object that implements the role's protocol.

    Raises:
        TypeError: If a required member is missing, the object is mutable or unhashable, it is a
            class or a factory, or a field that JAX cannot trace is not static.
    """
    class_name, (protocol, members) = get_class_name(component), _PROTOCOLS[role]
    missing = [f"`{member}`" for member in members if not hasattr(component, member)]
    if missing or inspect.isclass(component):
        reject_factory(role, component)
    if missing:
        message = (
            f"`{role}` must implement `prl.{protocol}`, got a {class_name} without "
            f"{', '.join(missing)}"
        )
        if role == "adversary" and type(component) in (tuple, list):
            message += "; wrap arrays in `prl.adversaries.stream(xs, ys)`"
        raise TypeError(message)
    check_static_fields(component)
    is_node = _is_pytree_node(component)
    # A named tuple has no static fields, and JAX does not distinguish its dataclasses by class.
    needs_adapter = isinstance(component, tuple) or dataclasses.is_dataclass(component)
    if type(component) in _REGISTERED_CLASSES or (is_node and not needs_adapter):
        return component
    advice = "decorate it with @prl.pytree, and mark its sizes with `= prl.static()`"
    # A mutable object would reuse its compiled program after a mutation, and give stale results.
    is_frozen = getattr(getattr(component, "__dataclass_params__", None), "frozen", False)
    if not (is_node or is_frozen):
        raise TypeError(f"the {role} {class_name} must be a frozen dataclass or a pytree: {advice}")
    adapter = PytreeAdapter.of(component)
    try:
        hash(adapter.wrapped_statics)
    except TypeError:
        raise TypeError(f"the {role} {class_name} holds arrays or lists, so {advice}") from None
    return adapter


def _iterate_user_fields(tree: PyTree) -> Iterator[tuple[str, Any]]:
    """Yields ("Class.field", value) for each non-static field of a user's `pytree` class."""
    if not _is_pytree_node(tree):
        return
    cls = type(tree)
    is_user_class = cls in _REGISTERED_CLASSES and not cls.__module__.startswith("prl_jax.")
    for key_path, child in jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is not tree):
        if is_user_class:
            yield cls.__name__ + jax.tree_util.keystr(key_path), child
        yield from _iterate_user_fields(child)


def check_static_fields(components: PyTree, error: Exception | None = None) -> None:
    """Raises `TypeError` if a field of a user's `pytree` class seems to lack `static()`.

    A string or a function can never be traced. An integer can, so it is reported only as the
    likely cause of `error`.

    Args:
        components: Any pytree of learners, adversaries and oracles.
        error: The exception that tracing `components` raised, if any.
    """
    integer_fields: dict[str, None] = {}
    for name, value in _iterate_user_fields(components):
        if isinstance(value, str) or (callable(value) and not _is_pytree_node(value)):
            raise TypeError(
                f"`{name}` is a {type(value).__name__}, which JAX cannot trace; declare the field "
                "with `= prl.static()`"
            ) from error
        items = value if type(value) is tuple else (value,)
        if items and all(map(_is_integer_scalar, items)):
            integer_fields[f"`{name}`"] = None
    if integer_fields and _is_tracer_error(error):
        raise TypeError(
            "a concrete value was required, but fields that are not static are traced: "
            f"{', '.join(integer_fields)}. If one is a size or controls a Python branch or loop, "
            "declare it with `= prl.static()`"
        ) from error


def _is_integer_scalar(value: Any) -> bool:
    """Whether `value` is an integer or a boolean, or one that an enclosing call has traced."""
    if isinstance(value, jax.core.Tracer):
        return not value.ndim and (value.dtype == bool or jnp.issubdtype(value.dtype, jnp.integer))
    return isinstance(value, int | np.integer)


def _is_tracer_error(error: Exception | None) -> bool:
    """Whether `error` reports a tracer where a concrete value is required."""
    conversion_errors = jax.errors.ConcretizationTypeError, jax.errors.TracerIntegerConversionError
    # For a traced shape or slice, JAX raises a built-in exception that prints the tracer.
    is_shape_error = type(error) in (TypeError, IndexError) and "Tracer" in str(error)
    return is_shape_error or isinstance(error, conversion_errors)


def to_partial(function: Callable[..., Any]) -> Partial:
    """Returns a callable as a pytree that can be an argument of a compiled function.

    A plain function is static. The arrays and floats of a callable pytree, such as an Equinox
    layer, are leaves, and so are those of the pytree that a method is bound to.
    """
    if inspect.ismethod(function) and _is_pytree_node(function.__self__):
        function = Partial(function.__func__, function.__self__)
    if not _is_pytree_node(function):
        return Partial(function)
    is_traceable = lambda leaf: isinstance(leaf, int | float | np.ndarray | np.generic | jax.Array)
    if isinstance(function, Partial) and all(map(is_traceable, jax.tree.leaves(function))):
        return function
    return Partial(call_wrapped, PytreeAdapter.of(function))


def call_wrapped(adapter: PytreeAdapter, *args: Any) -> Any:
    """Calls the callable pytree in `adapter`."""
    return adapter.wrapped(*args)


def take(tree: PyTree, index: ArrayLike) -> PyTree:
    """Indexes the first axis of every leaf. An out-of-bounds index is clipped."""
    return jax.tree.map(lambda leaf: jnp.take(jnp.asarray(leaf), index, 0, mode="clip"), tree)


def select[T](condition: ArrayLike, if_true: T, if_false: T) -> T:
    """Applies `jnp.where` to the corresponding leaves of two pytrees."""
    return jax.tree.map(lambda left, right: jnp.where(condition, left, right), if_true, if_false)


def get_batch_size(tree: PyTree) -> int:
    """Returns the size of the first axis, which all leaves share."""
    return int(jax.tree.leaves(tree)[0].shape[0])


def count_bytes(tree: PyTree) -> int:
    """Returns the total size of a pytree of arrays or of `jax.ShapeDtypeStruct`s."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def is_traced(tree: PyTree) -> bool:
    """Returns whether any leaf is a tracer, whose value the host cannot read."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def to_scalar(value: Any) -> Array:
    """Converts a setting to a float32 array. `jnp.float32` would compile a program on the host."""
    return jnp.float32(value) if is_traced(value) else jax.device_put(np.float32(value))


def to_label(is_positive: ArrayLike) -> Array:
    """Converts booleans to int32 labels: True to +1 and False to −1."""
    return jnp.where(is_positive, jnp.int32(1), jnp.int32(-1))
