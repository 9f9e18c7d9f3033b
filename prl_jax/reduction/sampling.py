"""Sampling one of N fresh experts with probability proportional to exp(−η·loss).

A *lane* is one such sample: one weak learner in one round. Many lanes are computed side by side.
Each has its own `HashSeed`, and its expert k is a function of that seed and k. So no expert is
stored, and a lane's result does not depend on the other lanes.
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core import xla
from prl_jax.core.arrays import map_active_indices
from prl_jax.core.prior import Prior
from prl_jax.core.randomness import HashSeed, hash_word, hash_word_table, uniform_from_bits
from prl_jax.core.trees import take
from prl_jax.core.types import Array, ArrayLike, Hypothesis
from prl_jax.reduction import tiling

type LossFn = Callable[[Array, Hypothesis, bool], Array]
"""Maps the indices of L lanes, their [count, L] experts and `on_cpu` to [count, L] losses ≥ 0."""

_GROUP_SIZE = 32
"""The number of weights among which one uniform number chooses."""


def _get_word_axis(prior: Prior) -> int:
    """The last axis is vectorised. It holds an expert's words if they are many, else the lanes."""
    return 0 if prior.num_words <= 64 else -1


def generate_experts(prior: Prior, seeds: HashSeed, indices: Array) -> Hypothesis:
    """Returns the experts at `indices`, of shape [count, L] or [count, 1], as [count, L, ...].

    Expert k uses column k of its lane's table, from row 1. Row 0 is for the sampler's own draws.
    """
    axis = _get_word_axis(prior)
    words = hash_word_table(seeds, jnp.arange(1, prior.num_words + 1), indices, axis)
    return jax.vmap(jax.vmap(prior.from_words, 1 + axis), 1 + axis)(words)


def generate_expert_per_lane(prior: Prior, seeds: HashSeed, indices: Array) -> Hypothesis:
    """Returns expert `indices[l]` of each lane l, as [L, ...]."""
    axis, rows = _get_word_axis(prior), jnp.arange(1, prior.num_words + 1)
    words = jax.vmap(hash_word, (None, 0, None), axis)(seeds, rows, indices)
    return jax.vmap(prior.from_words, 1 + axis)(words)


class ExpertCount(NamedTuple):
    """N as two numbers that can be traced, although N itself may be 10¹⁰⁰.

    Attributes:
        capped: min(N, 2³¹ − 1), as int32.
        inverse: 1/N, as float32.
    """

    capped: Any
    inverse: Any

    @classmethod
    def from_int(cls, num_experts: int) -> "ExpertCount":
        """Converts N."""
        return cls(np.int32(min(num_experts, 2**31 - 1)), np.float32(1 / num_experts))


@dataclasses.dataclass(frozen=True)
class Sampler(abc.ABC):
    """Samples one of each lane's N experts, with probability proportional to exp(−η·loss).

    A *lane* is one weak learner in one round, and its experts are i.i.d. draws from P₀.

    Attributes:
        prior: P₀.
        step_size: η.
        count: N.
        room: the capacity, that is, the largest N that the compiled program serves. It changes no
            result.
    """

    prior: Prior
    step_size: ArrayLike
    count: ExpertCount
    room: int

    def draw(self, losses: LossFn, seeds: HashSeed, wanted: Array) -> tuple[Hypothesis, Array]:
        """Samples one hypothesis for each lane.

        Args:
            losses: maps the indices of some lanes, their experts stacked as [count, lanes], and
                `on_cpu` to non-negative losses of shape [count, lanes].
            seeds: the seed of each of the L lanes.
            wanted: the active mask, bool[L]. An inactive lane's result is arbitrary.

        Returns:
            The L hypotheses, and whether some lane reached the limit on draws.
        """
        indices, hit_draw_limit = self.sample_indices(losses, seeds, wanted)
        return generate_expert_per_lane(self.prior, seeds, indices), hit_draw_limit

    def sample_indices(
        self, losses: LossFn, seeds: HashSeed, active_mask: Array
    ) -> tuple[Array, Array]:
        """Calls `winners` for the device that the program is compiled for."""
        return xla.dispatch_on_device(
            lambda on_cpu: self.winners(losses, seeds, active_mask, on_cpu)
        )

    @abc.abstractmethod
    def winners(
        self, losses: LossFn, seeds: HashSeed, wanted: Array, on_cpu: bool
    ) -> tuple[Array, Array]:
        """As `draw`, but returns the index of each sampled expert. `on_cpu` selects block sizes."""

    def accelerator_width(self, experts_per_lane: int) -> int:
        """Returns the batch size, in lanes, that saturates an accelerator in bounded memory."""
        return tiling.get_accelerator_batch_size(self.prior, experts_per_lane)


class Softmax(Sampler):
    """Scores all N experts, and samples one by its weight. It suits few and cheap experts."""

    def winners(
        self, losses: LossFn, seeds: HashSeed, wanted: Array, on_cpu: bool
    ) -> tuple[Array, Array]:
        def sample_lanes(lanes: Array) -> Array:
            lane_seeds = take(seeds, lanes)
            indices = jnp.arange(self.room, dtype=jnp.int32)[:, None]
            # Padding repeats the last expert, and has weight 0.
            last_index = self.count.capped - 1
            experts = generate_experts(self.prior, lane_seeds, jnp.minimum(indices, last_index))
            loss = losses(lanes, experts, on_cpu)
            excess_loss = (loss - loss.min(0, keepdims=True)).astype(jnp.float32)
            weights = jnp.where(
                indices <= last_index, xla.exp_negative(excess_loss * self.step_size), 0
            )
            sampled = sample_categorical(xla.materialize_value(weights), lane_seeds)
            return xla.materialize_value(sampled)

        batch_size = tiling.get_softmax_batch_size(self.prior, self.room, on_cpu)
        return map_active_indices(sample_lanes, wanted, batch_size), jnp.bool_(False)


def sample_categorical(weights: Any, seeds: HashSeed, level: int = 0) -> Array:
    """Samples an index in each of L lanes, with probability proportional to the [N, L] `weights`.

    For a large N it samples a group by its total weight, at the next `level`, and then a member.
    """
    if len(weights) > _GROUP_SIZE:
        padded = jnp.pad(weights, [(0, -len(weights) % _GROUP_SIZE), (0, 0)])
        groups = padded.reshape(-1, _GROUP_SIZE, weights.shape[1])
        members = [groups[:, member] for member in range(_GROUP_SIZE)]
        group = sample_categorical(sum(members), seeds, level + 1)
        # Sampling within every group is cheaper than gathering the weights of the sampled one.
        is_sampled = jnp.arange(len(groups))[:, None] == group[None]
        member = sample_categorical(members, seeds, level).sum(0, jnp.int32, where=is_sampled)
        return _GROUP_SIZE * group + member

    # Unlike `cumsum`, an unrolled sum rounds identically for any padding, batch size and device.
    cumulative = [weights[0]]
    for weight in weights[1:]:
        cumulative.append(cumulative[-1] + weight)
    uniform = jnp.broadcast_to(uniform_from_bits(hash_word(seeds, 0, level)), cumulative[-1].shape)
    threshold = uniform * cumulative[-1]
    return jnp.asarray(sum((total < threshold).astype(jnp.int32) for total in cumulative))
