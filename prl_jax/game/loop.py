"""The online learning game of §2.3, for one seed, as pure functions.

In each round the adversary chooses an example (x, y), the learner predicts a label for x and is
updated with (x, y), and the adversary observes the hypothesis that made the prediction.
`init_game` returns the initial state, and `play_chunk` advances it by a *chunk* of rounds.

An oblivious adversary's examples are known in advance. If the learner implements `play_window`, a
whole chunk is then passed to it in one call, as a *window*.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from prl_jax.adversaries.base import PresampledAdversary, as_base_adversary, has_unmodified_base
from prl_jax.adversaries.oblivious import Oblivious
from prl_jax.core import xla
from prl_jax.core.arrays import map_in_blocks
from prl_jax.core.classes import get_error_label, get_num_classes, is_valid_label
from prl_jax.core.compilation import has_float_reduction
from prl_jax.core.domains import get_domain
from prl_jax.core.faults import Fault, fault_if, get_fault, get_first_fault, get_setting_fault
from prl_jax.core.learner import get_input_fault, get_max_window
from prl_jax.core.randomness import to_threefry_key
from prl_jax.core.retracing import retraceable_jit
from prl_jax.core.trees import pytree, static
from prl_jax.core.types import Adversary, Array, Instance, Key, Label, OnlineLearner, PyTree, State
from prl_jax.game.scans import index_tree, scan_dynamic


class Round(NamedTuple):
    """The data of one round, which is the argument of the `record` function.

    Attributes:
        x: the instance.
        y: the label: −1 or +1, or a class index in a multiclass game.
        prediction: the learner's prediction for `x`.
        learner: the learner.
        before: the learner's state that made the prediction.
        after: the learner's state after the update with (x, y).
        target: the concept that labelled `x`, or None if the adversary declares none.
        clean_label: the label before label noise was applied.
    """

    x: Instance
    y: Label
    prediction: Label
    learner: Any
    before: State
    after: State
    target: PyTree
    clean_label: Label

    @property
    def votes(self) -> Label:
        """For a `Booster`, the prediction of each weak learner for `x`, with shape [B]."""
        return self.learner.votes(self.before, self.x)

    @property
    def passed(self) -> Array:
        """For a `Booster`, which weak learners were updated with the example, with shape [B]."""
        return self.after.passed


RecordFn = Callable[[Round], PyTree]


@pytree
class GameConfig:
    """The part of a game that all seeds share.

    Attributes:
        learner: the online learner.
        adversary: the adversary.
        record: maps each `Round` to the arrays to record, or None.
        record_reads_states: whether `record` reads `Round.before` or `Round.after`. That rules out
            windows, which do not compute the intermediate states.
    """

    learner: OnlineLearner
    adversary: Adversary
    record: RecordFn | None = None
    record_reads_states: bool = static(default=False)

    @property
    def max_window(self) -> int:
        """The maximum length of a window, or 0 if the game is played round by round."""
        if self.record_reads_states or not has_unmodified_base(self.adversary, Oblivious):
            return 0
        return get_max_window(self.learner)


class GameInputs(NamedTuple):
    """The inputs of one seed. A state that is None is initialised from `key`."""

    key: Key
    state: State = None
    adversary_state: State = None


@pytree
class GameState:
    """The learner's `state`, the `adversary_state`, and the code of the game's first `fault`."""

    state: State
    adversary_state: State
    fault: Array


class RoundResults(NamedTuple):
    """Per-round results, stacked along the rounds. The fields are documented in `Trace`."""

    mistakes: Any
    predictions: Any
    records: PyTree
    counts: Any = None


@retraceable_jit
def init_game(config: GameConfig, inputs: GameInputs) -> GameState:
    """Returns the state of the game before its first round."""
    learner_key, adversary_key = jax.random.split(to_threefry_key(inputs.key))
    state, adversary_state = inputs.state, inputs.adversary_state
    if state is None:
        state = config.learner.init(learner_key)
    if adversary_state is None:
        adversary_state = config.adversary.init(adversary_key)
    setting_fault = get_setting_fault((config.learner, config.adversary))
    fault = get_first_fault(setting_fault, get_fault(state), get_fault(adversary_state))
    return GameState(state, adversary_state, fault)


def play_chunk(
    config: GameConfig, game: GameState, count: Array, chunk_size: int
) -> tuple[GameState, RoundResults]:
    """Plays `count` rounds.

    Args:
        config: the players and the `record` function.
        game: the state before the first of these rounds.
        count: the number of rounds, at most `chunk_size`. It may be traced.
        chunk_size: the static length of the results. With windows, at most `config.max_window`.

    Returns:
        The new state, and results with shape [chunk_size, ...], of which `count` rows are valid.
    """
    adversary: Any = config.adversary
    samples: PyTree = None
    if has_unmodified_base(adversary, PresampledAdversary):
        samples = _presample_rounds(adversary, game.adversary_state, count, chunk_size)
    play = _play_window if config.max_window else _play_rounds
    next_game, results = play(config, game, samples, count, chunk_size)
    remaining_rounds = as_base_adversary(adversary).rounds_left(game.adversary_state)
    if remaining_rounds is not None:
        exhausted = fault_if(count > remaining_rounds, Fault.OUT_OF_EXAMPLES)
        fault = get_first_fault(game.fault, exhausted, next_game.fault)
        next_game = dataclasses.replace(next_game, fault=fault)
    return next_game, results


def _presample_rounds(
    adversary: PresampledAdversary, state: State, count: Array, chunk_size: int
) -> PyTree:
    """Returns the adversary's random draws for the next `count` rounds, as [chunk_size, ...]."""
    draw = jax.jit(lambda offset: adversary.draw(state, offset))
    offsets = jnp.arange(chunk_size, dtype=jnp.int32)
    if has_float_reduction(draw.trace(jnp.int32(0)).jaxpr.jaxpr):
        return map_in_blocks(jax.vmap(draw), offsets, count, block_size=64)
    return jax.vmap(draw)(offsets)


def play_game(
    config: GameConfig, inputs: GameInputs, num_rounds: int, chunk_size: int
) -> tuple[GameState, RoundResults]:
    """Plays a whole game as a scan over chunks. The results have shape [num_rounds, ...]."""
    counts = jnp.minimum(jnp.arange(num_rounds, 0, -chunk_size, dtype=jnp.int32), chunk_size)
    step = lambda game, count: play_chunk(config, game, count, chunk_size)
    game, chunks = jax.lax.scan(step, init_game(config, inputs), counts)
    return game, jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:num_rounds], chunks)


def make_round(
    config: GameConfig,
    game: GameState,
    example: tuple[Instance, Label],
    prediction: Label,
    next_state: State,
) -> Round:
    """Returns the `Round` that starts in `game` and leaves the learner in `next_state`."""
    adversary, (x, y) = as_base_adversary(config.adversary), example
    return Round(
        x=x,
        y=y,
        prediction=prediction,
        learner=config.learner,
        before=game.state,
        after=next_state,
        target=adversary.target_of(game.adversary_state),
        clean_label=adversary.clean_label(game.adversary_state, y),
    )


def _play_round(
    config: GameConfig, game: GameState, sample: PyTree
) -> tuple[GameState, RoundResults]:
    """Plays one round. `sample` is a `PresampledAdversary`'s draw for this round, or None."""
    learner, state = config.learner, game.state
    adversary: Any = config.adversary
    if sample is None:
        example = adversary.choose(game.adversary_state)
    else:
        example = adversary.choose_from(game.adversary_state, sample)
    x, y = jax.tree.map(jnp.asarray, example)
    prediction = jnp.asarray(learner.predict(state, x))
    next_state = learner.update(state, x, y)
    hypothesis = functools.partial(learner.predict, state)
    adversary_state = adversary.observe(game.adversary_state, x, y, prediction, hypothesis)

    num_classes = get_num_classes(learner)
    fault = get_first_fault(
        game.fault,
        get_input_fault(get_domain(learner), x, y, num_classes=num_classes),
        get_fault(next_state),
        fault_if(~is_valid_label(prediction, num_classes), Fault.BAD_PREDICTION),
        get_fault(adversary_state),
    )
    records = None
    if config.record is not None:
        records = config.record(make_round(config, game, (x, y), prediction, next_state))
    results = _make_results(jnp.where(fault, get_error_label(learner), prediction), y, records)
    return GameState(next_state, adversary_state, fault), results


def _make_results(predictions: Array, ys: Array, records: PyTree) -> RoundResults:
    predictions = predictions.astype(jnp.int8)
    return RoundResults(predictions != ys.astype(jnp.int8), predictions, records)


def _play_rounds(
    config: GameConfig, game: GameState, samples: PyTree, count: Array, chunk_size: int
) -> tuple[GameState, RoundResults]:
    """Plays a chunk round by round."""

    def step(game: GameState, index: Array) -> tuple[GameState, RoundResults]:
        # XLA hoists loop invariants before it eliminates common subexpressions, and then misses
        # those of `predict` and `update`. This makes the learner depend on the iteration.
        learner, index = xla.materialize_value((config.learner, index))
        round_config = dataclasses.replace(config, learner=learner)
        return _play_round(round_config, game, index_tree(samples, index))

    return scan_dynamic(step, game, count, chunk_size)


def _play_window(
    config: GameConfig,
    game: GameState,
    examples: tuple[Instance, Label],
    count: Array,
    chunk_size: int,
) -> tuple[GameState, RoundResults]:
    """Plays a chunk of an oblivious adversary's `examples` in one call of `play_window`."""
    learner: Any = config.learner
    xs, ys = examples
    state, predictions = learner.play_window(game.state, xs, ys, count)

    def advance_adversary(num_rounds: Array) -> State:
        round_index = game.adversary_state.round + num_rounds
        return dataclasses.replace(game.adversary_state, round=round_index)

    def record_round(_: None, index: Array) -> tuple[None, PyTree]:
        assert config.record is not None
        round_game = dataclasses.replace(game, adversary_state=advance_adversary(index))
        example, prediction = index_tree((examples, predictions.astype(jnp.int32)), index)
        # `record` reads neither learner state here, so the initial state fills both fields.
        return None, config.record(make_round(config, round_game, example, prediction, game.state))

    records = None
    if config.record is not None:
        _, records = scan_dynamic(record_round, None, count, chunk_size)
    next_game = GameState(state, advance_adversary(count), get_first_fault(game.fault, state.fault))
    return next_game, _make_results(predictions, ys, records)
