"""Block and batch sizes of the samplers and scorings, for a CPU and for an accelerator.

A *lane* is one sample of multiplicative weights: one weak learner in one round. A *batch* is the
lanes that are computed together, and a *block* the experts or examples of one loop iteration. A
*window* is a run of rounds with known examples. `race` and `sampling` describe the two samplers.

These sizes affect speed and memory only. A CPU prefers blocks that fit its cache and waste little
work. An accelerator launches several kernels in each iteration, so it prefers larger blocks.
"""

import jax

from prl_jax.core.prior import Prior, get_dummy_instance
from prl_jax.core.trees import count_bytes

_WORDS_PER_FIT_EXAMPLE = 16
"""An estimate of the temporary memory that `fit` needs for each example of the dummy sample."""

_ACCELERATOR_ELEMENTS = 2**23
"""The number of random words that saturates an accelerator in bounded memory."""


def get_accelerator_batch_size(prior: Prior, experts_per_lane: int) -> int:
    """Returns how many lanes an accelerator processes at once."""
    words_per_expert = (
        _WORDS_PER_FIT_EXAMPLE * prior.sample_size if prior.sample_size else prior.num_words
    )
    return max(16, _ACCELERATOR_ELEMENTS // (experts_per_lane * words_per_expert))


def get_softmax_batch_size(prior: Prior, num_experts: int, on_cpu: bool) -> int:
    """Returns how many lanes `Softmax` processes at once."""
    if has_large_hypotheses(prior):  # Small batches fit in the cache, and skip inactive lanes.
        return 1 if on_cpu else 8
    return 128 if on_cpu else get_accelerator_batch_size(prior, num_experts)


def get_vote_batch_size(prior: Prior, num_rounds: int, on_cpu: bool) -> int:
    """Returns for how many rounds of a window the sampled hypotheses are evaluated at once."""
    if prior.is_cheap:
        return num_rounds
    return 64 if on_cpu else get_accelerator_batch_size(prior, 1)


def get_race_shape(prior: Prior, num_experts: int, num_lanes: int, on_cpu: bool) -> tuple[int, int]:
    """Returns how many experts `Race` draws for a lane in one iteration, and its batch size.

    A larger block of experts wastes more draws, and a smaller one takes more iterations.
    """
    if on_cpu and prior.sample_size:  # A few calls of `fit` outweigh an iteration's overhead.
        return min(2, num_experts), min(num_lanes, 16)
    if on_cpu and has_large_hypotheses(prior) and num_lanes <= 256:
        return min(8, num_experts), min(num_lanes, 8)  # An idle race costs as much as any other.
    if prior.support_size:
        block_size = min(1024, max(32, prior.support_size))
    else:
        block_size = 32 if prior.is_cheap and not (on_cpu and num_lanes > 256) else 8
    block_size = min(block_size, num_experts)
    if on_cpu:  # Only cheap experts need many lanes to outweigh an iteration's overhead.
        return block_size, min(num_lanes, 256 if prior.is_cheap else 32)
    return block_size, min(num_lanes, get_accelerator_batch_size(prior, block_size))


def get_replay_block_size(prior: Prior, on_cpu: bool) -> int:
    """Returns how many buffer entries the experts are evaluated on in one iteration."""
    if has_large_hypotheses(prior):
        return 16
    return 2 if on_cpu else 8


def get_span_batch_size(num_lanes: int, on_cpu: bool) -> int:
    """Returns how many lanes `BySpan` processes at once."""
    return min(8, num_lanes) if on_cpu else num_lanes


def is_vector_pool(prior: Prior, support_size: int) -> bool:
    """Returns whether an instance, and the oracle's arrays per hypothesis, exceed 64 bytes."""
    x, oracle = jax.eval_shape(lambda oracle: (get_dummy_instance(oracle), oracle), prior.oracle)
    return count_bytes(x) > 64 and count_bytes(oracle) > 64 * support_size


def has_large_hypotheses(prior: Prior) -> bool:
    """Returns whether a hypothesis exceeds 64 bytes, so that matrix products evaluate it faster."""
    return prior.count_hypothesis_bytes() > 64
