"""Chooses the static sizes of a task's programs: the block width and the chunk size."""

import jax
import numpy as np

from prl_jax.core.compilation import has_float_reduction, target_platform
from prl_jax.core.host import wrap_keys
from prl_jax.core.learner import get_seeds_per_block
from prl_jax.core.trees import count_bytes
from prl_jax.game.loop import play_chunk
from prl_jax.runner.caching import get_or_compute
from prl_jax.runner.options import SweepOptions
from prl_jax.runner.programs import count_cores
from prl_jax.runner.tasks import SweepTask

_MIN_BLOCK_WIDTH, _DEFAULT_BLOCK_WIDTH, _MAX_BLOCK_WIDTH = 64, 1024, 4096
_MAX_BLOCK_BYTES = 2**31

DEFAULT_CHUNK_SIZE = 1024
_CHUNK_SIZES = (64, 256, DEFAULT_CHUNK_SIZE, 4096)
"""There are few chunk sizes, so that a game of a new length rarely needs a new program."""


def choose_block_width(task: SweepTask, options: SweepOptions) -> int:
    """Returns the number of seeds that run under one `vmap` on each device.

    The width depends on the number of seeds only in games where it cannot affect rounding.
    """
    if options.is_sequential:
        return 1
    if options.platform != "cpu":
        return _choose_accelerator_width(task, options)
    width = 1 if task.config.max_window else get_seeds_per_block(task.config.learner)
    # Halve the width while filling the blocks of all cores would add over 1/8 to the seeds.
    while width > 1 and -task.num_seeds % (width * count_cores()) > task.num_seeds / 8:
        width //= 2
    return 1 if width > 1 and is_rounding_sensitive(task, "cpu") else width


def _choose_accelerator_width(task: SweepTask, options: SweepOptions) -> int:
    chunk_bytes = DEFAULT_CHUNK_SIZE * (3 * task.example_bytes + 256)
    seed_bytes = 3 * count_bytes(task.game_shapes) + chunk_bytes  # Includes temporaries.
    max_width = _floor_power_of_two(_MAX_BLOCK_BYTES // seed_bytes)
    if is_rounding_sensitive(task, options.platform):
        return min(max_width, _DEFAULT_BLOCK_WIDTH)
    device_count = options.mesh.size if options.mesh else jax.device_count()
    required_width = 1 << ((task.num_seeds - 1) // device_count).bit_length()
    # A window is already parallel over its rounds, so a wider block would only take more memory.
    limit = _DEFAULT_BLOCK_WIDTH if task.config.max_window else _MAX_BLOCK_WIDTH
    return min(max_width, limit, max(_MIN_BLOCK_WIDTH, required_width))


def choose_chunk_size(
    task: SweepTask, options: SweepOptions, block_width: int, num_rounds: int | None
) -> int:
    """Returns the maximum number of rounds in one compiled call.

    Args:
        task: the task.
        options: the options of the call. Their `chunk_size` takes precedence.
        block_width: the result of `choose_block_width`.
        num_rounds: the length of game to size the chunk for, or None if that is unknown.
    """
    chunk_size = options.chunk_size
    if chunk_size is None:
        max_seed_bytes = min(2**22, 2**28 // block_width)
        max_rounds = max_seed_bytes // (task.example_bytes + task.round_bytes)
        sufficient_sizes = (size for size in _CHUNK_SIZES if num_rounds and size >= num_rounds)
        chunk_size = min(next(sufficient_sizes, _CHUNK_SIZES[-1]), _floor_power_of_two(max_rounds))
    return min(chunk_size, task.config.max_window or chunk_size)


def get_max_num_rounds(tasks: list[SweepTask]) -> int | None:
    """Returns the length of the longest game, or None if some length is not yet known."""
    lengths = [task.source.num_rounds or 0 for task in tasks]
    return max(lengths) if all(lengths) else None


def is_rounding_sensitive(task: SweepTask, platform: str) -> bool:
    """Whether the game has a floating-point reduction, which `vmap` or padding may reorder."""

    def inspect_jaxpr() -> bool:
        # A program with the default chunk size reuses the cached trace of this window.
        chunk_size = min(DEFAULT_CHUNK_SIZE, task.config.max_window or 1)
        play = lambda config, game, count: play_chunk(config, wrap_keys(game), count, chunk_size)
        with target_platform(platform), task.key.isolate_traces():
            jaxpr = jax.make_jaxpr(play)(task.config, task.game_shapes, np.int32(1))
        return has_float_reduction(jaxpr.jaxpr)

    arrays = jax.tree.leaves(task.config), task.game_shapes
    return get_or_compute(inspect_jaxpr, (is_rounding_sensitive, task.key, platform), arrays)


def _floor_power_of_two(number: int) -> int:
    """Returns the largest power of two that is at most `number`, and at least 1."""
    return 1 << (max(1, number).bit_length() - 1)
