"""The compiled programs that train and evaluate the classifiers' learners.

The programs exchange a learner's state as a flat list of plain arrays, which `jit` dispatches
faster than a pytree with typed keys, and which can be pickled without any class name. Each program
takes a `learner` and its `encoder`: the table oracle whose `features` are the learner's instances,
or None if the learner takes the rows themselves. For a `OneVsRest` learner, each probability is a
vector with one score for each copy, and labels are class indices.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core.learner import get_max_window, get_state_shape
from prl_jax.core.randomness import is_key, key_from_words
from prl_jax.core.trees import take
from prl_jax.core.types import Array, State
from prl_jax.online.multiclass import OneVsRest
from prl_jax.oracles.tabular.oracle import Tabular

type StateLeaves = list[Any]

_TILE_SIZE = 32
"""The number of rows that `predict_block` evaluates together."""


def flatten_state(state: State) -> StateLeaves:
    """Returns the leaves of `state`, with each typed key replaced by its uint32 data."""
    return [jax.random.key_data(leaf) if is_key(leaf) else leaf for leaf in jax.tree.leaves(state)]


def _unflatten_state(learner: Any, leaves: StateLeaves) -> State:
    """Inverts `flatten_state`."""
    shapes, treedef = jax.tree.flatten(get_state_shape(learner))
    pairs = zip(leaves, shapes, strict=True)
    typed_leaves = [key_from_words(leaf) if is_key(shape) else leaf for leaf, shape in pairs]
    return jax.tree.unflatten(treedef, typed_leaves)


def _encode(encoder: Tabular | None, rows: Array) -> Array:
    """Maps [n, columns] rows to the learner's n instances."""
    return rows if encoder is None else jax.vmap(encoder.features)(rows)


def _compute_probability(learner: Any, state: State, x: Array) -> Array:
    """Returns P[y = +1 | x], or the negated fault code if the state has a fault."""
    probability = (learner.scores if isinstance(learner, OneVsRest) else learner.probability)(
        state, x
    )
    return jnp.where(state.fault == 0, probability, -state.fault.astype(jnp.float32))


def init_state(learner: Any, seed: np.uint32) -> StateLeaves:
    """Returns the learner's initial state.

    One-vs-rest copies share one key, so that unused copies are equal, whenever they are added.
    They are stacked on the host, so that one program serves any number of them.
    """
    if not isinstance(learner, OneVsRest):
        return _init_leaves(learner, seed)
    copies = [np.asarray(leaf)[None] for leaf in _init_leaves(learner.learner, seed)]
    shared = jax.tree.leaves(learner.transformer and learner.transformer.init())
    return pad_copies(learner, [*copies, np.int32(0), *shared])


@jax.jit
def _init_leaves(learner: Any, seed: np.uint32) -> StateLeaves:
    return flatten_state(learner.init(jax.random.key(seed)))


def pad_copies(learner: OneVsRest, leaves: StateLeaves) -> StateLeaves:
    """Extends a state with too few copies to a state of `learner`, by repeating its last copy."""
    leaf_count = len(jax.tree.leaves(get_state_shape(learner.learner)))  # `copies` is first.
    indices, arrays = np.arange(learner.num_classes), list(map(np.array, leaves))
    padded = [array.take(indices, axis=0, mode="clip") for array in arrays[:leaf_count]]
    return jax.device_put(padded + arrays[leaf_count:])


@jax.jit
def predict_block(
    learner: Any, encoder: Tabular | None, leaves: StateLeaves, rows: Array, count: Array
) -> Array:
    """Computes P[y = +1] for the first `count` rows. A negative result is a negated fault code.

    Every tile has the same shape, so the rounding of a row's result does not depend on `count`,
    and the cost is proportional to `count`.

    Args:
        learner: the learner.
        encoder: the learner's encoder.
        leaves: the learner's state.
        rows: [n, columns] rows, where n is 1 or a multiple of the tile size.
        count: the number of rows that are not padding.

    Returns:
        [n] probabilities.
    """
    state, tile_size = _unflatten_state(learner, leaves), min(_TILE_SIZE, len(rows))
    tiles = rows.reshape(-1, tile_size, rows.shape[1])

    def predict_tile(index: Array, probabilities: Array) -> Array:
        xs = _encode(encoder, tiles[index])
        tile = jax.vmap(_compute_probability, (None, None, 0))(learner, state, xs)
        return probabilities.at[index].set(tile)

    tile_count = (count + tile_size - 1) // tile_size
    score_shape = (learner.num_classes,) if isinstance(learner, OneVsRest) else ()
    zeros = jnp.zeros((*tiles.shape[:2], *score_shape), jnp.float32)
    return jax.lax.collapse(jax.lax.fori_loop(jnp.int32(0), tile_count, predict_tile, zeros), 0, 2)


@functools.partial(jax.jit, donate_argnames="leaves")
def learn_and_predict(
    learner: Any, encoder: Tabular | None, leaves: StateLeaves, packed: Array
) -> tuple[StateLeaves, Array]:
    """Learns one row and evaluates the next, because a dispatch costs as much as either step.

    Args:
        learner: the learner.
        encoder: the learner's encoder.
        leaves: the learner's state, which is donated.
        packed: [2 · columns + 2] the row, the next row, the label and the weight, in one transfer.

    Returns:
        The new state, and [the row's predicted label before the update, the next row's
        probability after it]. A negative probability is a negated fault code.
    """
    state, (y, weight) = _unflatten_state(learner, leaves), packed[-2:]
    # Encoding the rows separately gives matrix-vector products, which XLA runs on one thread.
    (x,), (next_x,) = (_encode(encoder, row) for row in packed[:-2].reshape(2, 1, -1))
    prediction = learner.predict(state, x).astype(jnp.float32)
    state = learner.update(state, x, y, weight)
    probability = _compute_probability(learner, state, next_x)
    return flatten_state(state), jnp.hstack([prediction, probability])


@functools.partial(jax.jit, donate_argnames="leaves")
def learn_block(
    learner: Any, encoder: Tabular | None, leaves: StateLeaves, rows: Array, ys: Array, count: Array
) -> tuple[StateLeaves, Array]:
    """Predicts and then learns each of the first `count` examples, with weight 1.

    Args:
        learner: the learner.
        encoder: the learner's encoder.
        leaves: the learner's state, which is donated.
        rows: [n, columns] rows.
        ys: [n] labels.
        count: the number of examples that are not padding.

    Returns:
        The new state, and the [n] predicted labels.
    """
    state, xs = _unflatten_state(learner, leaves), _encode(encoder, rows)

    def play_round(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        (state, predictions), (x, y) = carry, take((xs, ys), index)
        predictions = predictions.at[index].set(learner.predict(state, x))
        return learner.update(state, x, y), predictions

    if get_max_window(learner):
        state, predictions = learner.play_window(state, xs, ys, count)
    else:
        initial = state, jnp.zeros(len(ys), jnp.int32)
        state, predictions = jax.lax.fori_loop(jnp.int32(0), count, play_round, initial)
    return flatten_state(state), predictions
