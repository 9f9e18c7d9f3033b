"""Mechanisms of continual release: AboveThreshold, and running sums by binary tree aggregation.

Each is a pytree with a pure `init(key)` and `update(state, value)`. The outputs of `update` are
private. The state is not.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core import arguments
from prl_jax.core.faults import Fault, check, fault_if, get_first_fault
from prl_jax.core.randomness import sample_bernoulli, to_threefry_key
from prl_jax.core.trees import is_traced, pytree, static, to_scalar
from prl_jax.core.types import Array, ArrayLike, Key
from prl_jax.private import calibration, noise

MAX_THRESHOLD = 2**29
"""The largest magnitude of a threshold, so that its distance from a query fits in int32."""

_MIN_RATE = 1e-7
"""The least rate for which geometric noise stays below 2³⁰ with probability 1 − 2⁻⁶⁴."""

_EPSILON_DIVISORS = {"general": (2, 4), "monotone": (2, 2), "count": (1, 1)}
"""For each kind of query, ε divided by the rates of the threshold noise and of the query noise."""

_GRID_CELLS_PER_SCALE = 1024
"""A noisy node is rounded to this fraction of the noise scale, which hides its low-order bits."""


@pytree
class AboveThresholdState:
    """The key of the query noise, the number of queries, τ + ρ, and whether a query reached it."""

    key: Key
    query_count: Array
    noisy_threshold: Array
    is_halted: Array
    fault: Array


@pytree
class AboveThreshold:
    """The sparse vector technique with geometric noise. See `above_threshold`."""

    threshold: Array
    epsilon: Array
    queries: str = static()

    def init(self, key: Key) -> AboveThresholdState:
        """Samples the threshold noise ρ, and returns the initial state."""
        threshold_key, query_key = jax.random.split(to_threefry_key(key))
        rate = jnp.asarray(self.epsilon, jnp.float32) / _EPSILON_DIVISORS[self.queries][0]
        noisy_threshold = self.threshold + noise.sample_geometric(threshold_key, rate)
        is_valid = (rate >= _MIN_RATE) & (rate < np.inf) & (abs(self.threshold) <= MAX_THRESHOLD)
        fault = fault_if(~is_valid, Fault.BAD_SETTING)
        return AboveThresholdState(query_key, jnp.int32(0), noisy_threshold, jnp.bool_(0), fault)

    def update(
        self, state: AboveThresholdState, value: ArrayLike
    ) -> tuple[AboveThresholdState, Array]:
        """Returns the next state, and whether this or an earlier query had ⌊value⌋ + ν ≥ τ + ρ."""
        value = jnp.asarray(value)
        is_float = jnp.issubdtype(value.dtype, jnp.floating)
        if value.shape or (is_float and self.queries == "count"):
            raise ValueError(
                "value must be a scalar, and an integer if queries='count', "
                f"got shape {value.shape} and dtype {value.dtype}"
            )
        if is_float or value.dtype == jnp.uint32:
            value = jnp.nan_to_num(value.astype(jnp.float32)) if is_float else value
            value = jnp.floor(jnp.minimum(value, 3 * MAX_THRESHOLD))
        value = jnp.maximum(value.astype(jnp.int32), -MAX_THRESHOLD)
        gap = state.noisy_threshold - jnp.minimum(value, state.noisy_threshold)
        # P[ν ≥ gap] = exp(−rate·gap), so one Bernoulli sample replaces ν.
        rate = jnp.asarray(self.epsilon / _EPSILON_DIVISORS[self.queries][1], jnp.float32)
        probability = jnp.exp(-rate * gap.astype(jnp.float32))
        is_halted = state.is_halted | sample_bernoulli(state.key, state.query_count, probability)
        next_state = dataclasses.replace(
            state, query_count=state.query_count + 1, is_halted=is_halted
        )
        return next_state, is_halted


def above_threshold(threshold: int, epsilon: float, *, queries: str = "general") -> AboveThreshold:
    """Returns AboveThreshold, which releases with ε-DP when a query first reaches a threshold.

    `init` samples a geometric ρ ≥ 0. Each `update` samples a geometric ν ≥ 0, and returns true from
    the first query with ⌊value⌋ + ν ≥ τ + ρ onwards. Call `init` with a new key to restart.

    Args:
        threshold: τ, an integer.
        epsilon: ε, for any number of queries.
        queries: how replacing one example can change the queries. With "general", each changes by
            at most 1, and ρ and ν have the rates ε/2 and ε/4. With "monotone", they also change in
            one direction, and both rates are ε/2. With "count", they are a running count to which
            each example adds 0 or 1, and both rates are ε.

    >>> mechanism = prl.above_threshold(threshold=10, epsilon=100.0)
    >>> state, is_above = mechanism.update(mechanism.init(jax.random.key(0)), 9)
    >>> bool(is_above), bool(mechanism.update(state, 10)[1])
    (False, True)
    """
    if not is_traced(threshold):
        threshold = arguments.validate_int("threshold", threshold, -MAX_THRESHOLD, MAX_THRESHOLD)
    return AboveThreshold(
        jnp.asarray(threshold, jnp.int32),
        to_scalar(calibration.validate_privacy_epsilon(epsilon)),
        arguments.validate_choice("queries", queries, _EPSILON_DIVISORS),
    )


@pytree
class TreeAggregationState:
    """The latest complete node of each level, with and without noise, as [levels, *shape]."""

    key: Key
    round: Array
    exact_nodes: Array
    noisy_nodes: Array
    fault: Array


@pytree
class TreeAggregation:
    """Running sums by binary tree aggregation. See `tree_aggregation`.

    Attributes:
        epsilon: ε.
        delta: δ, which is 0 for Laplace noise.
        clip_norm: C.
        noise_scale: each node's standard deviation for Gaussian noise, or its Laplace scale.
        shape: the shape of a value.
        horizon: T.
        distribution: "gaussian" or "laplace".
    """

    epsilon: Array
    delta: Array
    clip_norm: Array
    noise_scale: Array
    shape: tuple[int, ...] = static()
    horizon: int = static()
    distribution: str = static()

    @property
    def num_levels(self) -> int:
        """⌊log₂ T⌋ + 1, the largest number of nodes that contain one round."""
        return self.horizon.bit_length()

    def init(self, key: Key) -> TreeAggregationState:
        """Returns the initial state, whose sum is 0."""
        nodes = jnp.zeros((self.num_levels, *self.shape), jnp.float32)
        is_valid = (self.noise_scale > 0) & jnp.isfinite(self.noise_scale)
        fault = fault_if(~is_valid, Fault.BAD_SETTING)
        return TreeAggregationState(to_threefry_key(key), jnp.int32(0), nodes, nodes, fault)

    def update(
        self, state: TreeAggregationState, value: ArrayLike
    ) -> tuple[TreeAggregationState, Array]:
        """Adds the clipped `value`, and returns the next state and the noisy running sum.

        Raises:
            FaultError: past the horizon. A traced call sets `state.fault` and ignores `value`.
        """
        if np.shape(value) != self.shape:
            raise ValueError(f"value must have shape {self.shape}, got {np.shape(value)}")
        next_state, noisy_sum = _add_value(self, state, jnp.asarray(value, jnp.float32))
        return next_state if is_traced(next_state) else check(next_state), noisy_sum

    def clip_value(self, value: Array) -> Array:
        """Scales `value` into the ball of radius C, less a margin for rounding. NaN becomes 0.

        Rounding in a node of level j adds at most 2^(j−23) of the sensitivity, and rounding in the
        norm at most 2⁻²⁴ per entry. The margin keeps the total sensitivity within the nominal one.
        """
        level_factors = 1 + 2.0 ** (np.arange(self.num_levels) - 23)
        margin = math.sqrt(np.mean(level_factors**2)) * (1 + (value.size + 16) * 2.0**-24)
        radius = self.clip_norm / np.float32(margin)
        value = jnp.clip(jnp.nan_to_num(value), -1e14, 1e14)  # The squared norm cannot overflow.
        norm = jnp.linalg.norm(value.ravel(), 2 if self.distribution == "gaussian" else 1)
        return value * (radius / jnp.maximum(norm, radius))

    def add_noise(self, key: Key, node: Array) -> Array:
        """Returns `node` plus noise, rounded to a grid that does not depend on `node`."""
        is_gaussian = self.distribution == "gaussian"
        from_bits = noise.gaussian_from_bits if is_gaussian else noise.laplace_from_bits
        sample = from_bits(jax.random.bits(key, (2, *self.shape), jnp.uint32))
        spacing = self.noise_scale / _GRID_CELLS_PER_SCALE
        # `floor` and not `round`, whose −0.0 would reveal the sign before rounding.
        return jnp.floor((node + self.noise_scale * sample) / spacing + 0.5) * spacing


@jax.jit
def _add_value(
    mechanism: TreeAggregation, state: TreeAggregationState, value: Array
) -> tuple[TreeAggregationState, Array]:
    is_past_horizon = state.round >= mechanism.horizon
    fault = get_first_fault(state.fault, fault_if(is_past_horizon, Fault.PAST_HORIZON))
    round_count = state.round + (fault == 0)
    levels = np.arange(mechanism.num_levels, dtype=np.int32)
    levels = levels.reshape(-1, *[1] * len(mechanism.shape))

    # Round t completes the node whose level is the number of trailing zeros of t. Adding the
    # smallest nodes first is pairwise summation, on which the margin of `clip_value` relies.
    new_level = jax.lax.population_count((round_count & -round_count) - 1)
    add_node = lambda level, node: state.exact_nodes[level] + node
    node = jax.lax.fori_loop(jnp.int32(0), new_level, add_node, mechanism.clip_value(value))
    noisy_node = mechanism.add_noise(jax.random.fold_in(state.key, round_count), node)

    is_written = (levels == new_level) & (fault == 0)
    exact_nodes = jnp.where(is_written, node, state.exact_nodes)
    noisy_nodes = jnp.where(is_written, noisy_node, state.noisy_nodes)
    noisy_sum = jnp.where((round_count >> levels) & 1, noisy_nodes, 0).sum(0)
    return TreeAggregationState(state.key, round_count, exact_nodes, noisy_nodes, fault), noisy_sum


def tree_aggregation(
    shape: int | tuple[int, ...],
    horizon: int,
    epsilon: float,
    delta: float | None = None,
    *,
    clip_norm: float = 1.0,
) -> TreeAggregation:
    """Returns the mechanism that releases every running sum of T values, with ε-DP or (ε, δ)-DP.

    Each value is clipped to the norm C, and enters at most h = ⌊log₂ T⌋ + 1 nodes of a binary tree.
    A running sum adds at most h noisy nodes. Values may depend on the earlier outputs.

    Args:
        shape: the shape of a value.
        horizon: T, the largest number of updates.
        epsilon: ε, for replacing one value.
        delta: δ. With None, the norm is L1 and the noise is Laplace with scale 2C·h/ε. Otherwise
            the norm is L2, and the noise is the least Gaussian for a sensitivity of 2C·√h.
        clip_norm: C.

    >>> mechanism = prl.tree_aggregation((), horizon=8, epsilon=1e4)
    >>> state, _ = mechanism.update(mechanism.init(jax.random.key(0)), 0.5)
    >>> round(float(mechanism.update(state, 7.0)[1]), 1)
    1.5
    """
    sizes: Any = shape if isinstance(shape, tuple | list) else (shape,)
    shape = tuple(arguments.validate_int("shape", size) for size in sizes)
    horizon = arguments.validate_int("horizon", horizon, high=arguments.MAX_ROUNDS)
    epsilon = calibration.validate_privacy_epsilon(epsilon)
    clip_norm = arguments.validate_float("clip_norm", clip_norm, 1e-6, 1e6, closed="[]")
    level_count = horizon.bit_length()
    node_bytes = 4 * math.prod(shape)
    arguments.check_memory_limit("the tree", 2 * level_count * node_bytes, "use a smaller shape")

    invalid = np.float32(np.nan)
    if delta is None:
        multiplier = calibration.call_on_host(lambda value: level_count / value, invalid, epsilon)
    else:
        delta = arguments.validate_float("delta", delta, 0, 1)
        if not is_traced(delta) and not 1e-37 < np.float32(delta) < 1:
            raise ValueError(f"delta must be in (0, 1) after rounding to float32, got {delta!r}")
        calibrate: Any = calibration.calibrate_gaussian_noise
        multiplier = calibration.call_on_host(calibrate, invalid, epsilon, delta)
        multiplier *= np.float32(math.sqrt(level_count))
    return TreeAggregation(
        epsilon=to_scalar(epsilon),
        delta=to_scalar(0.0 if delta is None else delta),
        clip_norm=to_scalar(clip_norm),
        noise_scale=to_scalar(2 * clip_norm * multiplier),
        shape=shape,
        horizon=horizon,
        distribution="laplace" if delta is None else "gaussian",
    )
