"""Scoring in the span of the examples, for Gaussian halfspaces.

Let Q = L⁻¹·X be the orthonormal basis of a weak learner's k examples X, as in `basis`. For an
expert w ~ N(0, I_d), the coordinates z = Q·w are N(0, I_k), its loss depends only on the signs of
X·w = L·z, and the rest of w is independent of z. So a hypothesis is sampled in two steps:

1. Draw N vectors z, and sample one by multiplicative weights on the signs of L·z.
2. Draw one g ~ N(0, I_d), and return w = g + Qᵀ·(z − Q·g).

This has the distribution of scoring N whole experts, and costs N·k² + k·d instead of N·k·d.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from prl_jax.core import arguments, xla
from prl_jax.core.arrays import update_slice
from prl_jax.core.learner import is_overridden
from prl_jax.core.prior import Prior
from prl_jax.core.randomness import HashSeed, derive_seed, sample_normals
from prl_jax.core.trees import pytree, take
from prl_jax.core.types import Array, Hypothesis, Instance
from prl_jax.online.buffer import ReplayBuffer
from prl_jax.reduction import tiling
from prl_jax.reduction.sampling import Sampler, Softmax, generate_expert_per_lane
from prl_jax.reduction.scoring.basis import (
    BLOCK_SIZE,
    Bases,
    SpanBuffer,
    add_empty_factors,
    factor_new_examples,
)
from prl_jax.reduction.scoring.replay import (
    ByReplay,
    get_loss_dtype,
    make_replay_loss,
)

_MAX_SOFTMAX_EXPERTS = 256
"""Up to this N all experts are scored. A race seldom stops early on a long list of examples."""

_SEED_ROW = 2**30
"""The row of a lane's table from which the seeds of z derive. No expert has so many words."""


def is_gaussian_halfspace(prior: Prior) -> bool:
    """Returns whether P₀ is N(0, I) over halfspaces through the origin, in closed form."""
    member, methods = "is_gaussian_halfspace", ("evaluate", "_says_yes", "from_words")
    is_declared = getattr(prior.oracle, member, False)
    return (
        is_declared and not prior.sample_size and not is_overridden(prior.oracle, methods, member)
    )


@dataclasses.dataclass(frozen=True)
class BySpan(ByReplay):
    """Samples Gaussian halfspaces in the span of the passed examples.

    It needs an oracle that declares `is_gaussian_halfspace`, and has the distribution of `ByReplay`
    at a cost of N·k² + k·d for k examples of dimension d. A weak learner whose examples are nearly
    linearly dependent, or more than `max_rank`, is scored directly, as by `ByReplay`.

    Attributes:
        max_rank: the number of examples to allocate Cholesky factors for. They take about
            4·B·max_rank² bytes.
    """

    max_rank: int = 128

    def __post_init__(self) -> None:
        arguments.validate_int("max_rank", self.max_rank, high=2**14)

    def empty(
        self, prior: Prior, size: int, dtype: Any, capacity: int, memory: int | None
    ) -> SpanBuffer:
        if not is_gaussian_halfspace(prior):
            raise ValueError(
                "BySpan needs an oracle that declares is_gaussian_halfspace, and the default "
                "dummy sample; use ByReplay()"
            )
        max_rank = min(self.max_rank, prior.num_words, memory or self.max_rank)
        return add_empty_factors(super().empty(prior, size, dtype, capacity, memory), max_rank)

    def add(self, prior: Prior, record: Any, x: Instance, amounts: Array) -> ReplayBuffer:
        buffer = super().add(prior, record, x, amounts)
        if not isinstance(buffer, SpanBuffer):  # A state that `ByReplay` produced has no factors.
            return buffer
        get_batch_size = lambda on_cpu: tiling.get_span_batch_size(len(amounts), on_cpu)
        return xla.dispatch_on_device(lambda cpu: factor_new_examples(buffer, get_batch_size(cpu)))

    def clear(self, prior: Prior, record: Any, mask: Array) -> ReplayBuffer:
        buffer = record.clear(mask)
        if not isinstance(buffer, SpanBuffer):
            return buffer
        num_factored, is_direct = jnp.where(mask, 0, buffer.num_factored), buffer.is_direct & ~mask
        return dataclasses.replace(buffer, num_factored=num_factored, is_direct=is_direct)

    def draw(
        self, sampler: Sampler, record: Any, seeds: HashSeed, wanted: Array
    ) -> tuple[Hypothesis, Array]:
        if not isinstance(record, SpanBuffer):
            return super().draw(sampler, record, seeds, wanted)
        if sampler.room <= _MAX_SOFTMAX_EXPERTS:
            sampler = Softmax(sampler.prior, sampler.step_size, sampler.count, sampler.room)
        # A direct lane samples its whole expert here, and has rank 0 below, which leaves it
        # unchanged. In every other lane, expert 0 serves as g.
        prior, is_direct = sampler.prior, record.is_direct
        losses = make_replay_loss(prior, record)
        indices, hit_draw_limit = sampler.sample_indices(losses, seeds, wanted & is_direct)
        vectors = generate_expert_per_lane(prior, seeds, jnp.where(is_direct, indices, 0))
        ranks = jnp.where(wanted & ~is_direct, record.num_factored, 0)

        def sample_batch(lanes: Array) -> tuple[Array, Array]:
            bases = Bases(record, lanes, take(ranks, lanes))
            return _resample_in_span(sampler, bases, *take((seeds, vectors), lanes))

        def sample_all(on_cpu: bool) -> tuple[Array, Array]:
            batches, positions = _batch_by_rank(
                ranks, tiling.get_span_batch_size(len(ranks), on_cpu)
            )
            hypotheses, hit_limits = jax.lax.map(sample_batch, batches)
            return jax.lax.collapse(hypotheses, 0, 2)[positions], hit_limits.any() | hit_draw_limit

        return xla.dispatch_on_device(sample_all)

    def max_window(self, sampler: Sampler) -> int:
        return 0


def _batch_by_rank(ranks: Array, batch_size: int) -> tuple[Array, Array]:
    """Groups lanes of similar rank, since a batch runs as many iterations as its largest rank.

    Returns:
        The lanes as [batches, batch_size], and each lane's position in the flattened batches.
    """
    lanes, num_padding = jnp.argsort(ranks).astype(jnp.int32), -len(ranks) % batch_size
    batches = jnp.pad(lanes, (num_padding, 0), mode="edge").reshape(-1, batch_size)
    return batches, num_padding + jnp.argsort(lanes)


def _resample_in_span(
    sampler: Sampler, bases: Bases, seeds: HashSeed, gaussians: Array
) -> tuple[Array, Array]:
    """Runs both steps for some lanes. Returns [lanes, d] hypotheses, and `hit_draw_limit`."""
    prior = Prior(_SeedOracle(), "balanced", None)

    def compute_losses(lanes: Array, expert_seeds: HashSeed, on_cpu: bool) -> Array:
        lane_bases = Bases(bases.buffer, *take((bases.lists, bases.ranks), lanes))
        return _compute_losses(lane_bases, (expert_seeds[0].T, expert_seeds[1].T)).T

    sampled_seeds, hit_draw_limit = dataclasses.replace(sampler, prior=prior).draw(
        compute_losses, derive_seed(seeds, _SEED_ROW, 0), bases.ranks > 0
    )
    blocks = jnp.arange(bases.max_blocks, dtype=jnp.int32)
    coordinates = jax.vmap(lambda block: sample_normals(sampled_seeds, block, BLOCK_SIZE).T)(blocks)
    return bases.add_combination(gaussians, coordinates - bases.project(gaussians)), hit_draw_limit


@pytree
class _SeedOracle:
    """A prior whose expert is a `HashSeed`, from which the blocks of z are generated on demand."""

    num_words = 2

    def from_words(self, words: Array) -> HashSeed:
        return words[0], words[1]


def _compute_losses(bases: Bases, expert_seeds: HashSeed) -> Array:
    """Returns the losses of [lanes, count] experts, whose margins on the examples are L·z."""
    shape = expert_seeds[0].shape
    flat_seeds = xla.materialize_value((expert_seeds[0].ravel(), expert_seeds[1].ravel()))

    def score_block(block: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        coordinates, losses = carry
        normals = xla.materialize_value(sample_normals(flat_seeds, block, BLOCK_SIZE))
        coordinates = update_slice(coordinates, block, normals.ravel())
        margins = bases.multiply_factor(block, coordinates)
        signed_weights = xla.materialize_value(bases.get_slots(block)[1].astype(loss_dtype))
        # This is `compute_weighted_loss`, whose `where` would here compile to a random branch.
        rewards = (margins >= 0).astype(loss_dtype) * signed_weights[:, None]
        return coordinates, losses + (jnp.maximum(signed_weights[:, None], 0) - rewards)

    loss_dtype = get_loss_dtype(bases.buffer.signed_weights.dtype)
    # A CPU fills and copies one long row several times as fast as many short ones.
    coordinates = jnp.zeros((bases.max_blocks, BLOCK_SIZE * flat_seeds[0].size), jnp.float32)
    initial = coordinates, jnp.zeros((*shape, BLOCK_SIZE), loss_dtype)
    return bases.for_each_block(score_block, initial)[1].sum(2, dtype=loss_dtype)
