"""Short text representations of pytrees, with dtypes and shapes in place of arrays."""

import dataclasses
import functools
import inspect
from typing import Any

import jax
import numpy as np

_LINE_WIDTH = 100
_MAX_LINES = 12
_MAX_DEPTH = 6
_MAX_ITEMS = 6
_MAX_VALUE_WIDTH = 60


def format_node(node: Any) -> str:
    """The `__repr__` of a `pytree` class, which is `format_dataclass` if the node has arrays.

    A node without arrays has exactly the text of a dataclass. JAX prints static values in a tree
    structure, and checkpoints store that text, so it must not change.
    """
    if not any(map(_has_shape, jax.tree.leaves(node))):
        fields = ", ".join(f"{name}={value!r}" for name, value in _get_fields(node).items())
        return f"{type(node).__qualname__}({fields})"
    return format_dataclass(node)


def format_dataclass(node: Any) -> str:
    """Formats a dataclass to the greatest depth that fits in `_MAX_LINES`.

    An array is shown as its dtype and shape, such as "int32[8, 3]", and a concrete scalar as its
    value.
    """
    for depth in range(_MAX_DEPTH, 0, -1):
        lines = _format_group(*_split_dataclass(node), depth, _LINE_WIDTH)
        if len(lines) <= _MAX_LINES:
            break
    return "\n".join(lines)


def format_shape(array: Any) -> str:
    """Returns the dtype and the shape of an array, such as "int32[8, 1000]"."""
    return f"{array.dtype}{list(array.shape)}"


def _has_shape(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic | jax.Array | jax.ShapeDtypeStruct)


def _get_fields(node: Any) -> dict[str, Any]:
    return {f.name: getattr(node, f.name) for f in dataclasses.fields(node) if f.repr}


type _Group = tuple[str, list[tuple[str, Any]], str]
"""A container's opening text, each child with its prefix, and its closing text."""


def _split_dataclass(node: Any) -> _Group:
    children = [(f"{name}=", value) for name, value in _get_fields(node).items()]
    return f"{type(node).__name__}(", children, ")"


def _split_container(value: Any) -> _Group | None:
    """Returns None for a value that is not a container, or whose class defines its own text."""
    if type(value).__repr__ is format_node:
        return _split_dataclass(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        children = [(f"{name}=", getattr(value, name)) for name in value._fields]
        return f"{type(value).__name__}(", children, ")"
    if isinstance(value, dict):
        opening, children, closing = "{", [(f"{k!r}: ", item) for k, item in value.items()], "}"
    elif isinstance(value, tuple | list):
        opening, closing = ("(", ")") if isinstance(value, tuple) else ("[", "]")
        children = [("", item) for item in value]
    elif isinstance(value, functools.partial):
        opening, closing = f"{type(value).__name__}(", ")"
        children = [("", item) for item in (value.func, *value.args)]
        children += [(f"{name}=", item) for name, item in value.keywords.items()]
    else:
        return None
    if len(children) > _MAX_ITEMS:
        children = [*children[: _MAX_ITEMS - 2], ("", ...), children[-1]]
    return opening, children, closing


def _format_group(
    opening: str, children: list[tuple[str, Any]], closing: str, depth: int, width: int
) -> list[str]:
    """Formats a container on one line if it fits in `width`, and else as an indented block."""
    if depth == 0 and children:
        return [f"{opening}...{closing}"]
    blocks = []
    for prefix, child in children:
        if group := _split_container(child):
            blocks.append(_format_group(prefix + group[0], *group[1:], depth - 1, width - 3))
        else:
            blocks.append([prefix + _format_value(child)])
    single_line = opening + ", ".join(block[0] for block in blocks) + closing
    if len(single_line) <= width and all(len(block) == 1 for block in blocks):
        return [single_line]
    lines: list[str] = []
    can_extend = False
    for block in blocks:
        if can_extend and len(block) == 1 and len(lines[-1]) + len(block[0]) + 2 <= width:
            lines[-1] += f" {block[0]},"
        else:
            lines += [f"  {line}" for line in [*block[:-1], f"{block[-1]},"]]
        can_extend = len(block) == 1
    return [opening, *lines, closing]


def _format_value(value: Any) -> str:
    if _has_shape(value):
        return str(np.asarray(value)[()]) if _is_readable_scalar(value) else format_shape(value)
    if value is ...:
        return "..."
    if inspect.isroutine(value):
        return getattr(value, "__qualname__", "<function>")
    text = " ".join(line.strip() for line in repr(value).splitlines())
    return text if len(text) <= _MAX_VALUE_WIDTH else f"{text[: _MAX_VALUE_WIDTH - 3]}..."


def _is_readable_scalar(array: Any) -> bool:
    """Whether `array` is one number that the host can read. A PRNG key is not a number."""
    if array.shape or isinstance(array, jax.core.Tracer | jax.ShapeDtypeStruct):
        return False
    if not isinstance(array, jax.Array):
        return True
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    return not (is_key or array.is_deleted()) and array.is_fully_addressable
