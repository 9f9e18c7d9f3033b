"""Oblivious adversaries, whose examples do not depend on the learner (§2.3.2)."""

import abc
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.adversaries.base import PresampledAdversary
from prl_jax.core import arguments
from prl_jax.core.classes import NO_CLASS, Multiclass, validate_num_classes
from prl_jax.core.domains import NoInfinity
from prl_jax.core.randomness import to_threefry_key
from prl_jax.core.trees import (
    get_batch_size,
    get_class_name,
    pytree,
    reject_factory,
    static,
    take,
    validate_component,
)
from prl_jax.core.types import Array, ArrayLike, Instance, Key, Label, PyTree, Rule


@pytree
class ObliviousState:
    """The result of `Oblivious.setup`, and the number of completed rounds."""

    setup: PyTree
    round: Array


class Oblivious(PresampledAdversary):
    """The base class of an adversary whose example is a function of the round's index.

    Implement `setup` and `example`. `play` then generates the examples of many rounds at once.
    The optional methods are those of `BaseAdversary`, on a state with fields `setup` and `round`.

    >>> @prl.pytree
    ... class Upward(prl.adversaries.Oblivious):
    ...     def setup(self, key):
    ...         return jax.random.randint(key, (), 0, 16)
    ...     def example(self, threshold, round):
    ...         return round % 16, jnp.where(round % 16 >= threshold, 1, -1)
    >>> learner = prl.sampled_experts(prl.oracles.thresholds(16), num_experts=8, step_size=1.0)
    >>> prl.play(jax.random.key(0), learner, Upward(), num_rounds=32).mistakes.shape
    (32,)
    """

    @abc.abstractmethod
    def setup(self, key: Key) -> PyTree:
        """Returns all of the game's randomness, such as its target concept and a key."""

    @abc.abstractmethod
    def example(self, setup: PyTree, round: Array) -> tuple[Instance, Label]:
        """Returns the example (x, y) of the 0-based `round`, given the result of `setup`."""

    def init(self, key: Key) -> ObliviousState:
        """Returns the initial state."""
        return ObliviousState(setup=self.setup(to_threefry_key(key)), round=jnp.int32(0))

    def draw(self, state: ObliviousState, offset: Array | int) -> tuple[Instance, Label]:
        """Returns the example of the round `offset` rounds after the current one."""
        return self.example(state.setup, state.round + offset)

    def choose_from(
        self, state: ObliviousState, drawn: tuple[Instance, Label]
    ) -> tuple[Instance, Label]:
        """Returns `drawn`, which is already the example."""
        return drawn

    def observe(
        self, state: ObliviousState, x: Instance, y: Label, prediction: Label, rule: Rule
    ) -> ObliviousState:
        """Increments the round, and ignores the learner."""
        return dataclasses.replace(state, round=state.round + 1)


@pytree
class Stream(Oblivious):
    """Plays stored examples in order.

    Attributes:
        xs: the instances, stacked on the first axis.
        ys: int32[examples] labels.
        first: the round in which example 0 is played.
    """

    xs: Instance
    ys: Array
    first: ArrayLike

    @property
    def num_rounds(self) -> int:
        """The number of examples."""
        return get_batch_size(self.ys)

    def setup(self, key: Key) -> None:
        return None

    def example(self, setup: None, round: Array) -> tuple[Instance, Label]:
        index = round - self.first
        x, y = take((self.xs, self.ys), index)
        # The invalid label 0 makes a round past the end a fault, even if a wrapper hides the limit.
        return x, jnp.where(index < self.num_rounds, y, 0)

    def rounds_left(self, state: ObliviousState) -> Array:
        return self.num_rounds - (state.round - self.first)

    def trimmed(self, num_rounds: int | None) -> Self:
        if num_rounds is None:
            return self
        xs, ys = jax.tree.map(lambda leaf: np.asarray(leaf)[:num_rounds], (self.xs, self.ys))
        return dataclasses.replace(self, xs=xs, ys=ys)


@pytree
class MulticlassStream(Stream, Multiclass):
    """A `Stream` whose labels are 0 to `num_classes` − 1."""

    num_classes: int = static()

    def example(self, setup: None, round: Array) -> tuple[Instance, Label]:
        x, y = super().example(setup, round)
        return x, jnp.where(round - self.first < self.num_rounds, y, NO_CLASS)


def make_stream(xs: Instance, ys: Array, first: int, num_classes: int | None) -> Stream:
    """Returns the stream of validated examples. It is binary if `num_classes` is None."""
    if num_classes is None:
        return Stream(xs, ys, np.int32(first))
    return MulticlassStream(xs, ys, np.int32(first), num_classes)


def stream(xs: Instance, ys: ArrayLike, num_classes: int | None = None) -> Stream:
    """Returns the adversary that plays the given examples in order.

    Args:
        xs: instances stacked on the first axis: an array, or any pytree of arrays.
        ys: their labels: −1 or +1, or with `num_classes`, 0 to `num_classes` − 1.
        num_classes: the number of classes, from 2 to 128, for a learner from `one_vs_rest`.

    >>> prl.adversaries.stream([3, 9, 4], [-1, 1, -1]).num_rounds
    3
    """
    num_classes = None if num_classes is None else validate_num_classes(num_classes)
    # This only narrows dtypes losslessly. `play` checks the instances against the learner's domain.
    xs, labels = jax.device_put(NoInfinity().validate_sample(xs, ys, num_classes))
    return make_stream(xs, labels, 0, num_classes)


@dataclasses.dataclass(frozen=True)
class Batches:
    """A stream that the runner reads on the host, one batch at a time.

    Attributes:
        source: the batches, or a function that returns them.
        wrap: maps the `Stream` of one chunk to the adversary that plays it, to add label noise.
        num_rounds: the length of the game, if one was given.
    """

    source: Iterable[tuple[Any, Any]] | Callable[[], Iterable[tuple[Any, Any]]]
    wrap: Callable[[Stream], Oblivious] = lambda chunk: chunk
    num_rounds: int | None = None


def batches(source: Iterable[tuple[Any, Any]] | Callable[[], Iterable[tuple[Any, Any]]]) -> Batches:
    """Returns a stream that is loaded incrementally, for `play` and `sweep` outside `jit`.

    Args:
        source: an iterable of (xs, ys) batches of any sizes, or a function that returns one.
            A grid reads the stream once per learner, so it requires the function. The labels
            are validated against the learner's label space, which may be multiclass.

    >>> chunks = (([x, 15 - x], [-1, 1]) for x in range(5))
    >>> learner = prl.sampled_experts(prl.oracles.thresholds(16), num_experts=8, step_size=1.0)
    >>> prl.play(jax.random.key(0), learner, prl.adversaries.batches(chunks)).mistakes.shape
    (10,)
    """
    if not (callable(source) or isinstance(source, Iterable)):
        raise TypeError(f"source must be an iterable of (xs, ys), or a function, got {source!r}")
    return Batches(source)


def get_concept_class(oracle: Any) -> Any:
    """Returns `oracle`, or the oracle that it wraps, if that can sample concepts and instances.

    Raises:
        TypeError: if it lacks `random_concept`, `random_instance` or `label`.
    """
    inner = oracle
    while not hasattr(inner, "random_concept") and hasattr(inner, "oracle"):
        inner = inner.oracle
    missing = [m for m in ("random_concept", "random_instance", "label") if not hasattr(inner, m)]
    if missing:
        reject_factory("oracle", oracle)
        raise TypeError(
            f"`oracle` must implement {', '.join(missing)} to generate examples, got "
            f"{get_class_name(oracle)}; use adversaries.stream(xs, ys)"
        )
    return validate_component("oracle", inner)


def validate_num_rounds(num_rounds: int | None) -> int | None:
    """Returns `num_rounds` as an int from 1 to `MAX_ROUNDS`, or None if it is None."""
    if num_rounds is None:
        return None
    return arguments.validate_int("num_rounds", num_rounds, high=arguments.MAX_ROUNDS)


def _sample_example(key: Key, concepts: Any, target: PyTree) -> tuple[Instance, Label]:
    x = concepts.random_instance(key, target)
    return x, concepts.label(target, x)


@pytree
class Realizable(Oblivious):
    """I.i.d. instances, labelled by a random target concept. The setup is (target, key)."""

    concepts: Any
    num_rounds: int | None = static()

    def setup(self, key: Key) -> tuple[PyTree, Key]:
        concept_key, instances_key = jax.random.split(key)
        return self.concepts.random_concept(concept_key), instances_key

    def example(self, setup: tuple[PyTree, Key], round: Array) -> tuple[Instance, Label]:
        concept, key = setup
        return _sample_example(jax.random.fold_in(key, round), self.concepts, concept)

    def target_of(self, state: ObliviousState) -> PyTree:
        return state.setup[0]

    def trimmed(self, num_rounds: int | None) -> Self:
        return dataclasses.replace(self, num_rounds=None)


def realizable(oracle: Any, num_rounds: int | None = None) -> Realizable:
    """Returns a stream of i.i.d. instances, labelled by a random concept of the oracle's class.

    Each seed has an independent target concept. For points, half of the examples are positive.

    Args:
        oracle: defines the concept class. A custom oracle must implement `random_concept(key)`,
            `random_instance(key, concept)` and `label(concept, x)`.
        num_rounds: the length of the game. If None, it must be passed to `play`.

    >>> adversary = prl.adversaries.realizable(prl.oracles.halfspaces(dim=5, margin=0.3))
    >>> adversary.choose(adversary.init(jax.random.key(0)))[0].shape
    (5,)
    """
    return Realizable(get_concept_class(oracle), validate_num_rounds(num_rounds))


@pytree
class Switching(Oblivious):
    """Like `Realizable`, with a new target in each segment of rounds. The setup is two keys.

    Attributes:
        concepts: the concept class.
        num_switches: s, so that there are s + 1 segments.
        spacing: ⌊T / (s + 1)⌋, the length of a short segment.
        num_longer: T mod (s + 1), the number of initial segments that are one round longer.
        num_rounds: T.
    """

    concepts: Any
    num_switches: int
    spacing: int
    num_longer: int
    num_rounds: int | None = static()

    def setup(self, key: Key) -> tuple[Key, Key]:
        concepts_key, instances_key = jax.random.split(key)
        return concepts_key, instances_key

    def example(self, setup: tuple[Key, Key], round: Array) -> tuple[Instance, Label]:
        concepts_key, key = setup
        target = self._sample_target(concepts_key, round)
        return _sample_example(jax.random.fold_in(key, round), self.concepts, target)

    def target_of(self, state: ObliviousState) -> PyTree:
        return self._sample_target(state.setup[0], state.round)

    def trimmed(self, num_rounds: int | None) -> Self:
        return dataclasses.replace(self, num_rounds=None)

    def _sample_target(self, key: Key, round: Array) -> PyTree:
        index_if_long = round // (self.spacing + 1)
        index_if_short = (round - self.num_longer) // self.spacing
        segment = jnp.minimum(jnp.maximum(index_if_long, index_if_short), self.num_switches)
        return self.concepts.random_concept(jax.random.fold_in(key, segment))


def switching(oracle: Any, num_rounds: int, num_switches: int) -> Switching:
    """Returns a random stream whose target concept switches s times (abrupt concept drift).

    The stream is realizable only between switches, which are evenly spaced to within one round.
    Each switch samples an independent target, which may equal the previous one.

    Args:
        oracle: defines the concept class, as for `realizable`.
        num_rounds: T, the length of the game.
        num_switches: s, from 0 to T − 1.

    >>> prl.adversaries.switching(prl.oracles.points(), 20_000, num_switches=19).spacing
    1000
    """
    num_rounds = arguments.validate_int("num_rounds", num_rounds, high=arguments.MAX_ROUNDS)
    num_switches = arguments.validate_int("num_switches", num_switches, low=0, high=num_rounds - 1)
    spacing, num_longer = divmod(num_rounds, num_switches + 1)
    return Switching(
        concepts=get_concept_class(oracle),
        num_switches=num_switches,
        spacing=spacing,
        num_longer=num_longer,
        num_rounds=num_rounds,
    )
