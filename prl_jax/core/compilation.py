"""The compiler options of a whole game. The speed guide gives the gain of each."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, subjaxprs

target_platform = jax.make_user_context(None)
"""The platform being compiled for, if known. `xla.dispatch_on_device` then traces one branch."""


_REDUCING_PRIMITIVES = frozenset(
    {"reduce", "reduce_sum", "reduce_prod", "reduce_window", "reduce_window_sum", "psum"}
    | {"cumsum", "cumprod", "cumlogsumexp", "fft", "conv_general_dilated"}
    | {"dot_general", "ragged_dot_general", "scaled_dot", "householder_product"}
    | {"cholesky", "cholesky_update", "lu", "qr", "svd", "eig", "eigh"}
    | {"triangular_solve", "tridiagonal_solve", "custom_linear_solve"}
)
"""The primitives whose rounding depends on the order in which they combine terms."""

_CUDA_OPTIONS = {
    "xla_gpu_enable_command_buffer": (
        "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CUDNN,CONDITIONAL,WHILE,DYNAMIC_SLICE_FUSION"
    ),
    "xla_gpu_graph_min_graph_size": 1,
}
"""They run a `while` loop as a CUDA graph. Otherwise each iteration waits for the host."""


def has_float_reduction(program: Jaxpr) -> bool:
    """Returns whether `program` reduces floats, in an order that `vmap` or XLA may change."""
    for equation in program.eqns:
        outputs: list[Any] = [variable.aval for variable in equation.outvars]
        if equation.primitive.name in _REDUCING_PRIMITIVES and any(
            jnp.issubdtype(output.dtype, jnp.inexact) for output in outputs
        ):
            return True
    return any(map(has_float_reduction, subjaxprs(program)))


def get_compiler_options(program: Jaxpr, device: Any) -> dict[str, Any]:
    """Returns the compiler options for the traced game `program` on `device`."""
    if device.platform == "cpu":
        return get_cpu_options(program)
    return _CUDA_OPTIONS if "NVIDIA" in device.device_kind else {}


def get_cpu_options(program: Jaxpr) -> dict[str, Any]:
    """Returns the compiler options for the traced game `program` on a CPU.

    They allow 512-bit vectors on a CPU that has them. LLVM's optimisation level 2 compiles faster
    than the default level 3, but rounds long sums differently, so it is used only where it cannot
    change a result.
    """
    options = {"xla_cpu_prefer_vector_width": 512}
    if has_float_reduction(program) or jax.config.read("jax_disable_most_optimizations"):
        return options
    return options | {"xla_backend_optimization_level": 2}
