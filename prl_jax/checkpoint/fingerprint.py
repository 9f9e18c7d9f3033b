"""Hashes the program that a function traces to.

The hash follows the data flow from the results back to the arguments and constants. It therefore
ignores variable names, source lines, addresses, calls of `jit`, and dead code.
"""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from prl_jax.checkpoint.hashing import hash_arrays, hash_code, hash_values
from prl_jax.checkpoint.legacy.tags import get_named_leaves
from prl_jax.core.compilation import target_platform
from prl_jax.core.retracing import bypass_trace_cache
from prl_jax.core.types import PyTree

__all__ = ["get_named_leaves", "hash_arrays", "hash_program"]

_CALL_PRIMITIVES = frozenset(
    {"jit", "closed_call", "remat2", "custom_jvp_call", "custom_vjp_call", "custom_vmap_call"}
)
"""The primitives whose results are those of the one jaxpr among their parameters."""


def hash_program(function: Callable[..., PyTree], *shapes: PyTree) -> tuple[str, PyTree]:
    """Traces `function` on arguments of the given shapes, and hashes what it computes.

    Returns:
        The hash, and the shapes and dtypes of the results.
    """
    uncached = functools.partial(function)  # JAX caches a trace by the identity of the function.
    # The library's workarounds for a CPU affect only speed and rounding, so the hash omits them.
    with jax.disable_jit(False), bypass_trace_cache(), target_platform("gpu"):
        program, results = jax.make_jaxpr(uncached, return_shape=True)(*shapes)
    input_hashes = [
        hash_values(name, str(leaf.dtype), leaf.shape) for name, leaf in get_named_leaves(shapes)
    ]
    result_names = [name for name, _ in get_named_leaves(results)]
    return hash_values(result_names, _hash_outputs(program, input_hashes)), results


def _hash_outputs(program: core.ClosedJaxpr | core.Jaxpr, input_hashes: Sequence[str]) -> list[str]:
    """Returns the hash of each output, then that of the final value of each input that is a ref."""
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    hashes = dict(zip(jaxpr.invars, input_hashes, strict=True))
    for variable, constant in zip(jaxpr.constvars, constants, strict=True):
        hashes[variable] = hash_arrays(constant[...] if _is_ref(variable) else constant)

    def get_hash(atom: Any) -> str:
        if isinstance(atom, core.Literal):
            aval: Any = atom.aval
            return hash_arrays(np.asarray(atom.val, aval.dtype))
        return hashes[atom]

    for equation in jaxpr.eqns:
        operands, name = list(map(get_hash, equation.invars)), equation.primitive.name
        # An equation may write to a ref among its operands, which is then one more output.
        outputs = [*equation.outvars, *filter(_is_ref, equation.invars)]
        if name in _CALL_PRIMITIVES:
            (callee,) = filter(_is_jaxpr, equation.params.values())
            output_hashes = _hash_outputs(callee, operands)
        else:
            # Names and shardings do not affect the values of the results.
            keys = sorted(key for key in equation.params if not re.search("name|sharding", key))
            parameters = [(key, _describe_parameter(equation.params[key])) for key in keys]
            equation_hash = hash_values(name, operands, parameters)
            output_hashes = [hash_values(equation_hash, index) for index in range(len(outputs))]
        hashes.update(zip(outputs, output_hashes, strict=True))
    return list(map(get_hash, [*jaxpr.outvars, *filter(_is_ref, jaxpr.invars)]))


def _is_ref(atom: Any) -> bool:
    return isinstance(atom.aval, jax.ref.AbstractRef)


def _is_jaxpr(value: Any) -> bool:
    return isinstance(value, core.ClosedJaxpr | core.Jaxpr)


def _describe_parameter(value: Any) -> Any:
    """Converts a primitive's parameter to a value whose `repr` is the same in every process."""
    if _is_jaxpr(value):
        inputs = enumerate(getattr(value, "jaxpr", value).invars)
        return _hash_outputs(value, [hash_values(i, var.aval.str_short()) for i, var in inputs])
    if isinstance(value, tuple | list):
        return list(map(_describe_parameter, value))
    if isinstance(value, np.ndarray):
        return hash_arrays(value)
    if inspect.isfunction(value) and str(value.__module__).partition(".")[0] == "jax":
        return value.__name__
    # A Python callback, which JAX wraps in a callable dataclass, has no jaxpr.
    is_wrapper = callable(value) and dataclasses.is_dataclass(value)
    if is_wrapper or inspect.isroutine(value) or isinstance(value, functools.partial):
        return hash_code(value, include_lists=False)
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))
