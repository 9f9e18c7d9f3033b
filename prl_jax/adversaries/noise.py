"""Wrappers that flip some of another adversary's labels. They are not realizable."""

import abc
import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp

from prl_jax.adversaries.base import BaseAdversary, as_base_adversary, has_unmodified_base
from prl_jax.adversaries.oblivious import Batches, Oblivious, ObliviousState, validate_num_rounds
from prl_jax.core import arguments
from prl_jax.core.classes import get_num_classes
from prl_jax.core.randomness import sample_bernoulli, to_threefry_key
from prl_jax.core.trees import pytree, reject_factory, static, validate_component
from prl_jax.core.types import Adversary, Array, Instance, Key, Label, PyTree, Rule, State


@pytree
class Flips:
    """Selects k of T rounds by stratified sampling: one uniform round from each of k intervals.

    Round t is in interval ⌊t·k / T⌋, so the intervals have ⌊T/k⌋ or ⌈T/k⌉ rounds, and the two
    lengths are evenly interleaved.

    Attributes:
        count: k.
        spacing: ⌊T/k⌋.
        remainder: r = T mod k.
        remainder_fraction: r/T in fixed point, ⌊2³²·r / T⌋. It fits in int32, since r < T/2.
    """

    count: int
    spacing: int
    remainder: int = 0
    remainder_fraction: int = 0

    def __call__(self, key: Key, round: Array) -> Array:
        """Returns whether the label of `round` is flipped."""
        interval, offset, length = self._locate_round(round)
        flipped_offset = jax.random.randint(
            jax.random.fold_in(key, interval), (), 0, length, jnp.int32
        )
        return (interval < self.count) & (offset == flipped_offset)

    def _locate_round(self, round: Array) -> tuple[Array, Array, Array]:
        """Returns the interval of `round`, its offset in the interval, and the interval's length.

        The products t·r and t·k can exceed 32 bits. They occur only in differences that are below
        2T, for which wrapping uint32 arithmetic is exact.
        """
        operands = round, jnp.maximum(self.count, 1), self.spacing, self.remainder
        t, k, spacing, r, fraction = jnp.broadcast_arrays(
            *(jnp.asarray(value, jnp.uint32) for value in (*operands, self.remainder_fraction))
        )
        horizon = k * spacing + r
        # Barrett reduction: `estimate` is ⌊t·r / T⌋ or one less.
        estimate = jax.lax.mulhi(t, fraction)
        residue = t * r - estimate * horizon
        ceiling = estimate + jnp.uint32(residue > 0) + jnp.uint32(residue > horizon)
        interval = (t - ceiling) // spacing  # t·k / T = (t − t·r / T) / spacing
        offset, first_phase = jnp.divmod(t * k - interval * horizon, k)
        length = spacing + jnp.uint32(first_phase < r)
        return jnp.int32(interval), jnp.int32(offset), jnp.int32(length)


@pytree
class Noise:
    """Selects each round independently with probability `rate`."""

    rate: float

    def __call__(self, key: Key, round: Array) -> Array:
        return sample_bernoulli(key, round, jnp.float32(self.rate))


class _LabelFlipper(BaseAdversary):
    """The base of both wrappers. It delegates everything but the labels to `adversary`."""

    adversary: Any
    is_flipped: Flips | Noise

    @abc.abstractmethod
    def _split_state(self, state: Any) -> tuple[State, Key]:
        """Returns the wrapped adversary's state, and the key of the flips."""

    def _apply_flip(self, key: Key, round: Array, y: Label) -> Label:
        return jnp.where(self.is_flipped(key, round), -y, y)

    def target_of(self, state: Any) -> PyTree:
        inner, _ = self._split_state(state)
        return as_base_adversary(self.adversary).target_of(inner)

    def clean_label(self, state: Any, y: Label) -> Label:
        inner, key = self._split_state(state)
        inner_label = self._apply_flip(key, state.round, y)
        return as_base_adversary(self.adversary).clean_label(inner, inner_label)

    def rounds_left(self, state: Any) -> Array | None:
        inner, _ = self._split_state(state)
        return as_base_adversary(self.adversary).rounds_left(inner)

    def trimmed(self, num_rounds: int | None) -> Self:
        inner = validate_component(
            "adversary", as_base_adversary(self.adversary).trimmed(num_rounds)
        )
        return dataclasses.replace(self, adversary=inner, num_rounds=None)  # type: ignore[type-var]


@pytree
class FlippedOblivious(_LabelFlipper, Oblivious):
    """An oblivious adversary with flipped labels, which is still oblivious."""

    adversary: Oblivious
    is_flipped: Flips | Noise
    num_rounds: int | None = static()

    def setup(self, key: Key) -> tuple[PyTree, Key]:
        flip_key = _derive_flip_key(key, self.adversary)
        return self.adversary.setup(key), flip_key

    def example(self, setup: tuple[PyTree, Key], round: Array) -> tuple[Instance, Label]:
        inner, key = setup
        x, y = self.adversary.example(inner, round)
        return x, self._apply_flip(key, round, y)

    def _split_state(self, state: ObliviousState) -> tuple[State, Key]:
        inner, key = state.setup
        return ObliviousState(setup=inner, round=state.round), key


@pytree
class FlippedState:
    """The wrapped adversary's state, the key of the flips, and the number of completed rounds."""

    inner: State
    key: Key
    round: Array


@pytree
class Flipped(_LabelFlipper):
    """Any adversary with flipped labels. The wrapped adversary observes its unflipped labels."""

    adversary: Adversary
    is_flipped: Flips | Noise
    num_rounds: int | None = static()

    def init(self, key: Key) -> FlippedState:
        flip_key = _derive_flip_key(to_threefry_key(key), self.adversary)
        return FlippedState(inner=self.adversary.init(key), key=flip_key, round=jnp.int32(0))

    def choose(self, state: FlippedState) -> tuple[Instance, Label]:
        x, y = self.adversary.choose(state.inner)
        return x, self._apply_flip(state.key, state.round, y)

    def observe(
        self, state: FlippedState, x: Instance, y: Label, prediction: Label, rule: Rule
    ) -> FlippedState:
        inner_label = self._apply_flip(state.key, state.round, y)
        inner = self.adversary.observe(state.inner, x, inner_label, prediction, rule)
        return dataclasses.replace(state, inner=inner, round=state.round + 1)

    def _split_state(self, state: FlippedState) -> tuple[State, Key]:
        return state.inner, state.key


def _derive_flip_key(key: Key, wrapped: Any) -> Key:
    """Returns the key for a layer of flips around the adversary `wrapped`.

    `wrapped` receives `key` unchanged, so that a seed gives the same instances with and without
    flips. Each layer folds in its nesting depth, since layers with equal keys would cancel.
    """
    layers = jax.tree.leaves(wrapped, is_leaf=lambda node: isinstance(node, Flips | Noise))
    depth = sum(isinstance(layer, Flips | Noise) for layer in layers)
    return jax.random.fold_in(key, 2**32 - 1 - depth)


def _resolve_num_rounds(adversary: Any, num_rounds: int | None) -> int | None:
    """Returns `num_rounds`, or the adversary's length if `num_rounds` is None."""
    available, num_rounds = getattr(adversary, "num_rounds", None), validate_num_rounds(num_rounds)
    if available and num_rounds and num_rounds > available:
        raise ValueError(f"num_rounds is {num_rounds}, but the adversary has {available} examples")
    return num_rounds or available


def _wrap_adversary(adversary: Any, is_flipped: Flips | Noise, num_rounds: int | None) -> Any:
    if isinstance(adversary, Batches):
        wrap = lambda chunk: _wrap_adversary(adversary.wrap(chunk), is_flipped, None)
        return Batches(source=adversary.source, wrap=wrap, num_rounds=num_rounds)
    adversary = validate_component("adversary", adversary)
    if num_classes := get_num_classes(adversary):
        raise ValueError(
            f"flip_labels and noisy_labels require binary labels, got num_classes={num_classes}"
        )
    wrapper_class = FlippedOblivious if has_unmodified_base(adversary, Oblivious) else Flipped
    return wrapper_class(adversary=adversary, is_flipped=is_flipped, num_rounds=num_rounds)


def flip_labels(
    adversary: Adversary | Batches, num_flips: int, num_rounds: int | None = None
) -> Adversary:
    """Returns `adversary` with exactly k labels flipped. See `Plan.mistake_bound`.

    The game is divided into k intervals whose lengths differ by at most one round, and one
    uniformly random label is flipped in each. The result is not realizable.

    Args:
        adversary: any adversary, or `batches`.
        num_flips: k, from 0 to the length of the game.
        num_rounds: the length of the game, if `adversary` does not specify one.

    >>> stream = prl.adversaries.stream([1, 2, 3], [1, 1, 1])
    >>> prl.adversaries.flip_labels(stream, num_flips=1).num_rounds
    3
    """
    num_rounds = _resolve_num_rounds(adversary, num_rounds)
    if num_rounds is None:
        reject_factory("adversary", adversary)
        raise ValueError("flip_labels requires num_rounds, since `adversary` has no length")
    num_flips = arguments.validate_int("num_flips", num_flips, low=0, high=num_rounds)
    spacing, remainder = divmod(num_rounds, max(num_flips, 1))
    flips = Flips(num_flips, spacing, remainder, (remainder << 32) // num_rounds)
    return _wrap_adversary(adversary, flips, num_rounds)


def noisy_labels(
    adversary: Adversary | Batches, rate: float, num_rounds: int | None = None
) -> Adversary:
    """Returns `adversary` with random classification noise. The result is not realizable.

    Args:
        adversary: any adversary, or `batches`.
        rate: the probability with which each label is flipped, independently.
        num_rounds: the length of the game, if `adversary` does not specify one.

    >>> clean = prl.adversaries.realizable(prl.oracles.thresholds(16), 1000)
    >>> prl.adversaries.noisy_labels(clean, rate=0.1).num_rounds
    1000
    """
    noise = Noise(arguments.validate_float("rate", rate, 0, 1, closed="[]"))
    return _wrap_adversary(adversary, noise, _resolve_num_rounds(adversary, num_rounds))
