"""Scoring by replay: each fresh expert is evaluated on the examples in the replay buffer."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from prl_jax.core import xla
from prl_jax.core.arrays import (
    count_preceding,
    find_nonzero,
    for_each_block,
    map_active_indices,
    update_slice,
)
from prl_jax.core.prior import Prior, get_dummy_instance
from prl_jax.core.randomness import HashSeed
from prl_jax.core.trees import select, take
from prl_jax.core.types import Array, Hypothesis, Instance, Label
from prl_jax.online.buffer import ReplayBuffer
from prl_jax.reduction import tiling
from prl_jax.reduction.sampling import LossFn, Sampler, Softmax, generate_expert_per_lane
from prl_jax.reduction.scoring.protocol import Scoring, ScoringWindow


def get_loss_dtype(weight_dtype: Any) -> Any:
    """Returns a dtype that holds sums of signed weights: int32 for integers, else their own."""
    return jnp.int32 if jnp.issubdtype(weight_dtype, jnp.integer) else weight_dtype


def compute_weighted_loss(is_positive: Array, signed_weights: Array) -> Array:
    """Returns |signed weight| where a prediction differs from the label, and 0 elsewhere."""
    signed_weights = signed_weights.astype(get_loss_dtype(signed_weights.dtype))
    return jnp.where(is_positive, jnp.maximum(-signed_weights, 0), jnp.maximum(signed_weights, 0))


def _replay_entries(
    prior: Prior,
    experts: Hypothesis,
    get_entry: Callable[[Array], tuple[Instance, Array]],
    instance_axis: int | None,
    num_entries: Array,
    on_cpu: bool,
) -> Array:
    """Returns the losses of [count, L] experts on their lanes' first `num_entries` entries.

    `get_entry(position)` gives the instances and the L signed weights at one position. The
    instances have an axis of lanes if `instance_axis` is 0, and are shared if it is None.
    """
    evaluate_lanes = jax.vmap(prior.evaluate, (0, instance_axis))
    evaluate_experts = jax.jit(jax.vmap(evaluate_lanes, (0, None)))
    block_size = tiling.get_replay_block_size(prior, on_cpu)

    def compute_loss(entry: tuple[Instance, Array]) -> Array:
        x, signed_weights = entry
        return compute_weighted_loss(evaluate_experts(experts, x) > 0, signed_weights[None])

    def add_block(positions: Array, total: Array) -> Array:
        block = xla.materialize_value(jax.vmap(get_entry)(positions))
        if tiling.has_large_hypotheses(prior):  # `vmap` turns dot products into a matrix product.
            return total + jax.vmap(compute_loss)(block).sum(0, dtype=total.dtype)
        for offset in range(block_size):  # Unrolled, the block is one element-wise kernel.
            total += compute_loss(jax.tree.map(lambda leaf, i=offset: leaf[i], block))
        return total

    like = jax.eval_shape(lambda: compute_loss(get_entry(jnp.int32(0))))
    return for_each_block(0, num_entries, block_size, add_block, jnp.zeros_like(like))


def make_replay_loss(prior: Prior, buffer: ReplayBuffer) -> LossFn:
    """Returns the loss function whose lane i replays list i of the buffer."""

    def compute_losses(lanes: Array, experts: Hypothesis, on_cpu: bool) -> Array:
        get_entry = lambda position: buffer.get_entry(position, lanes)
        max_size = xla.unvmap_max(take(buffer.sizes, lanes))
        return _replay_entries(prior, experts, get_entry, 0, max_size, on_cpu)

    return compute_losses


@dataclasses.dataclass(frozen=True)
class ByReplay(Scoring):
    """Stores the passed examples, and evaluates every expert on them. It works for any oracle.

    A repeated example is stored once, with the sum of its weights. A round costs up to N·k
    evaluations for each weak learner that holds k examples.
    """

    def empty(
        self, prior: Prior, size: int, dtype: Any, capacity: int, memory: int | None
    ) -> ReplayBuffer:
        return ReplayBuffer.empty(get_dummy_instance(prior.oracle), size, dtype, capacity, memory)

    def add(self, prior: Prior, record: Any, x: Instance, amounts: Array) -> ReplayBuffer:
        return record.merge(x, amounts)

    def clear(self, prior: Prior, record: Any, mask: Array) -> ReplayBuffer:
        return record.clear(mask)

    def is_full(self, record: ReplayBuffer) -> Array:
        return record.is_full

    def draw(
        self, sampler: Sampler, record: Any, seeds: HashSeed, wanted: Array
    ) -> tuple[Hypothesis, Array]:
        return sampler.draw(make_replay_loss(sampler.prior, record), seeds, wanted)

    def max_window(self, sampler: Sampler) -> int:
        # Repeated examples are merged only between windows, which favours short windows. A race
        # gains more from a long queue of lanes.
        return 1024 if isinstance(sampler, Softmax) else 4096

    def window(
        self, sampler: Sampler, record: ReplayBuffer, xs: Instance, ys: Label, count: Array
    ) -> ScoringWindow:
        return _ReplayWindow(sampler, record, xs, ys, count)


@dataclasses.dataclass(frozen=True)
class _ReplayWindow(ScoringWindow):
    """A window whose lanes are the rounds of one weak learner.

    Its examples in round t are its list in `buffer`, followed by those passed before t in the
    window. The carry is uint32[B, 3]: for each weak learner, the two seed words and the expert's
    index of its sample for the first round after the window.
    """

    sampler: Sampler
    buffer: ReplayBuffer
    xs: Instance
    ys: Label
    count: Array

    def start(self) -> Array:
        return jnp.zeros((len(self.buffer.sizes), 3), jnp.uint32)

    def play(
        self, carry: Array, booster: Array, passed: Array, seeds: HashSeed, wanted: Array, rule: Any
    ) -> tuple[Array, Label, Array]:
        prior, is_first = self.sampler.prior, jnp.arange(len(wanted)) == 0
        losses = self._make_loss(booster, passed)
        indices, hit_draw_limit = self.sampler.sample_indices(losses, seeds, wanted & ~is_first)

        def compute_votes(is_first: Array, seeds: HashSeed, indices: Array, xs: Instance) -> Label:
            sampled = generate_expert_per_lane(prior, seeds, indices)
            hypotheses = jax.vmap(select, (0, None, 0))(is_first, rule, sampled)
            return jax.vmap(prior.evaluate)(hypotheses, xs)

        def compute_active_votes(on_cpu: bool) -> Label:
            batch_size = tiling.get_vote_batch_size(prior, len(wanted), on_cpu)
            vote = lambda rounds: compute_votes(*take((is_first, seeds, indices, self.xs), rounds))
            return map_active_indices(vote, wanted, batch_size)

        next_sample = jnp.stack(take((*seeds, indices.astype(jnp.uint32)), self.count))
        votes = xla.dispatch_on_device(compute_active_votes)
        return update_slice(carry, booster, next_sample), votes, hit_draw_limit

    def _make_loss(self, booster: Array, passed: Array) -> LossFn:
        """Returns the loss function whose lane t replays the weak learner's examples before t."""
        num_buffered, (passed_rounds, _) = self.buffer.sizes[booster], find_nonzero(passed)
        sizes = num_buffered + count_preceding(passed)

        def compute_losses(rounds: Array, experts: Hypothesis, on_cpu: bool) -> Array:
            lane_sizes = sizes.at[rounds].get(mode="fill", fill_value=0)

            def get_entry(position: Array) -> tuple[Instance, Array]:
                x, weight = self.buffer.get_entry(position, booster)
                recent = take((self.xs, self.ys), take(passed_rounds, position - num_buffered))
                x, signed_weight = select(
                    position < num_buffered, (x, weight.astype(jnp.int32)), recent
                )
                return x, jnp.where(position < lane_sizes, signed_weight, 0)

            max_size = xla.unvmap_max(lane_sizes)
            return _replay_entries(self.sampler.prior, experts, get_entry, None, max_size, on_cpu)

        return compute_losses

    def close(self, carry: Array, passed: Array) -> tuple[ReplayBuffer, Hypothesis, Array]:
        seeds, indices = (carry[:, 0], carry[:, 1]), carry[:, 2]
        passed_rounds, num_passed_rounds = find_nonzero(passed.any(0))

        def merge_round(iteration: Array, state: tuple[ReplayBuffer, Array]) -> Any:
            (buffer, is_full), round = state, take(passed_rounds, iteration)
            # An extra iteration under `vmap` reads the padding round, in which nothing is passed.
            x, y, is_passed = take((self.xs, self.ys, passed.T), round)
            buffer = buffer.merge(x, jnp.where(is_passed, y, 0).astype(buffer.signed_weights.dtype))
            return buffer, is_full.at[round].set(buffer.is_full, mode="drop")

        initial = self.buffer, jnp.zeros(len(self.ys), bool)
        trip_count = xla.unvmap_max(num_passed_rounds)
        buffer, is_full = jax.lax.fori_loop(jnp.int32(0), trip_count, merge_round, initial)
        return buffer, generate_expert_per_lane(self.sampler.prior, seeds, indices), is_full
