"""An empirical lower bound on an online learner's ε, from its sequence of hypotheses."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core import arguments
from prl_jax.core.classes import validate_binary_learner
from prl_jax.core.domains import get_domain
from prl_jax.core.faults import FaultError, get_fault, get_first_fault
from prl_jax.core.randomness import to_threefry_key
from prl_jax.core.trees import (
    get_class_name,
    pytree,
    reject_factory,
    select,
    take,
    validate_component,
)
from prl_jax.core.types import Adversary, Array, Instance, Key, Label, OnlineLearner, Rule, State
from prl_jax.oracles.audit import (
    Audit,
    Sample,
    compute_epsilon_lower_bound,
    flatten_hypothesis,
    select_probes,
    validate_neighbours,
)

_MAX_PROBES = 8
_MAX_COORDINATES = 8
_MAX_SNAPSHOTS = 8


@pytree
class _FixedStream:
    """An adversary that plays the given examples in order. Its state is the round index."""

    xs: Instance
    ys: Array

    def init(self, key: Key) -> Array:
        return jnp.int32(0)

    def choose(self, state: Array) -> tuple[Instance, Label]:
        return take((self.xs, self.ys), state)

    def observe(self, state: Array, x: Instance, y: Label, prediction: Label, rule: Rule) -> Array:
        return state + 1


class _Challenge(NamedTuple):
    """The change to the example of one round, which the adversary does not observe.

    Attributes:
        round: the round's index.
        example: the replacement (x, y), or None to flip the label of the adversary's example.
        probes: instances on which every hypothesis is evaluated, or None.
    """

    round: Any
    example: tuple[Instance, Any] | None
    probes: Instance


def audit_learner(
    key: Key,
    learner: OnlineLearner,
    stream: Sample | Adversary,
    neighbour: Sample | None = None,
    *,
    challenge_round: int | None = None,
    num_rounds: int | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    num_trials: int = 20_000,
    confidence: float = 0.99,
) -> Audit:
    """Computes a lower confidence bound on an online learner's ε, from many pairs of games.

    The two games differ in the example that the learner receives in one round. The audit observes
    only the hypotheses: their predictions on probe instances, their coordinates if the learner has
    `get_hypothesis(state)`, and when they change. The test statistics are those of `audit_privacy`.

    Args:
        key: the randomness of the trials.
        learner: any online learner.
        stream: examples (xs, ys), or an adversary. An adversary observes every hypothesis, but not
            whether its example was replaced.
        neighbour: for examples, an (xs, ys) that differs from `stream` in one round. For an
            adversary, the example (x, y) that replaces its own. By default, the label is flipped.
        challenge_round: the index of the round that is changed, by default 0.
        num_rounds: the length of a game against an adversary. Short games give the sharpest test.
        epsilon: the claimed ε, by default `learner.epsilon`.
        delta: the claimed δ, by default `learner.delta` or 0.
        num_trials: the number of games on each side.
        confidence: the probability that the lower bound holds.

    >>> audit = prl.audit_learner(
    ...     jax.random.key(0), prl.perceptron(dim=1), ([[1.0]], [1]), epsilon=1.0, num_trials=400
    ... )
    >>> audit.passed
    False
    """
    learner = validate_binary_learner(learner)
    epsilon = getattr(learner, "epsilon", None) if epsilon is None else epsilon
    if epsilon is None:
        raise ValueError(f"epsilon is required, because {get_class_name(learner)} claims none")
    epsilon = arguments.validate_epsilon(epsilon)
    delta = getattr(learner, "delta", 0.0) if delta is None else delta
    delta = arguments.validate_float("delta", delta, 0, 1, closed="[")
    num_trials = arguments.validate_int("num_trials", num_trials, low=100, high=10**7)
    confidence = arguments.validate_float("confidence", confidence, 0, 1)
    prepare = _prepare_adversary if hasattr(stream, "choose") else _prepare_streams
    adversary, challenge, num_rounds = prepare(
        learner, stream, neighbour, challenge_round, num_rounds
    )

    remaining_rounds = num_rounds - challenge.round
    offsets = np.unique(np.geomspace(1, remaining_rounds, _MAX_SNAPSHOTS).round().astype(np.int32))
    snapshot_rounds = challenge.round + offsets - 1
    statistics, faults = jax.device_get(
        _run_trials(
            to_threefry_key(key),
            learner,
            adversary,
            challenge,
            snapshot_rounds,
            num_rounds,
            num_trials,
        )
    )
    if faults.any():
        raise FaultError(faults[faults != 0][0])
    bound = compute_epsilon_lower_bound(statistics[::2], statistics[1::2], confidence, delta, 1)
    return Audit(bound, epsilon, confidence, 1, delta)


def _validate_challenge_round(challenge_round: int | None, num_rounds: int) -> int:
    index = 0 if challenge_round is None else challenge_round
    return arguments.validate_int("challenge_round", index, 0, num_rounds - 1)


def _prepare_streams(
    learner: Any, stream: Any, neighbour: Any, challenge_round: int | None, num_rounds: int | None
) -> tuple[Any, _Challenge, int]:
    reject_factory("adversary", stream)
    domain = get_domain(learner)
    first = domain.validate_sample(*stream)
    round_count = len(first[1])
    if num_rounds not in (None, round_count):
        raise ValueError(f"num_rounds is {num_rounds}, but stream has {round_count} examples")
    if neighbour is None:
        is_flipped = np.arange(round_count) == _validate_challenge_round(
            challenge_round, round_count
        )
        second = first[0], np.where(is_flipped, -first[1], first[1])
    else:
        second = domain.validate_sample(*neighbour)
    differs = validate_neighbours(first, second)
    indices = np.flatnonzero(differs).tolist()
    if len(indices) > 1 or challenge_round not in (None, indices[0]):
        raise ValueError(
            "stream and neighbour must differ in exactly one round, which is challenge_round if "
            f"that is given; got differences in rounds {indices[:8]} and {challenge_round=}"
        )
    example = jax.tree.map(lambda leaf: leaf[indices[0]], second)
    probes = select_probes(first, second, differs, _MAX_PROBES)
    return _FixedStream(*first), _Challenge(indices[0], example, probes), round_count


def _prepare_adversary(
    learner: Any, stream: Any, neighbour: Any, challenge_round: int | None, num_rounds: int | None
) -> tuple[Any, _Challenge, int]:
    adversary = validate_component("adversary", stream)
    own_rounds = getattr(adversary, "num_rounds", None)
    round_count = arguments.validate_int(
        "num_rounds", own_rounds if num_rounds is None else num_rounds
    )
    index = _validate_challenge_round(challenge_round, round_count)
    if neighbour is None:
        return adversary, _Challenge(index, None, None), round_count
    x, y = get_domain(learner).validate_instance(neighbour[0]), neighbour[1]
    probes = jax.tree.map(lambda leaf: leaf[None], x)
    return adversary, _Challenge(index, (x, arguments.validate_label(y)), probes), round_count


def _describe_hypothesis(learner: Any, state: State, probes: Instance) -> Array:
    """Returns the hypothesis's predictions on `probes`, and its first coordinates, as float32."""
    parts = [jnp.zeros(0, jnp.float32)]
    if probes is not None:
        parts.append(jax.vmap(learner.predict, (None, 0))(state, probes).astype(jnp.float32))
    if hasattr(learner, "get_hypothesis"):
        parts.append(flatten_hypothesis(learner.get_hypothesis(state))[:_MAX_COORDINATES])
    return jnp.concatenate(parts)


@functools.partial(jax.jit, static_argnames=("num_rounds", "num_trials"))
def _run_trials(
    key: Key,
    learner: Any,
    adversary: Any,
    challenge: _Challenge,
    snapshot_rounds: Array,
    num_rounds: int,
    num_trials: int,
) -> tuple[Array, Array]:
    """Returns the statistics and the fault of 2·`num_trials` games. Odd games are the changed ones.

    The statistics are the observations after each of `snapshot_rounds`, and their sums since the
    challenge round.
    """

    def play_game(game_index: Array) -> tuple[Array, Array]:
        learner_key, adversary_key = jax.random.split(jax.random.fold_in(key, game_index))

        def play_round(carry: Any, round_index: Array) -> tuple[Any, Array]:
            state, adversary_state, challenged = carry
            x, y = jax.tree.map(jnp.asarray, adversary.choose(adversary_state))
            rule = functools.partial(learner.predict, state)
            adversary_state = adversary.observe(adversary_state, x, y, rule(x), rule)
            is_challenge = round_index == challenge.round
            challenged = select(is_challenge, (x, y), challenged)
            replacement = (x, -y) if challenge.example is None else challenge.example
            replacement = jax.tree.map(lambda new, old: new.astype(old.dtype), replacement, (x, y))
            example = select(is_challenge & (game_index % 2 == 1), replacement, (x, y))
            next_state = learner.update(state, *example)

            def observe(learner_state: State) -> Array:
                agreement = learner.predict(learner_state, challenged[0]) * challenged[1]
                description = _describe_hypothesis(learner, learner_state, challenge.probes)
                return jnp.append(description, agreement.astype(jnp.float32))

            before, after = observe(state), observe(next_state)
            events = jnp.stack([(before != after).any(), rule(x) != y]).astype(jnp.float32)
            observation = jnp.where(round_index >= challenge.round, jnp.append(after, events), 0)
            return (next_state, adversary_state, challenged), observation

        adversary_state = adversary.init(adversary_key)
        first_example = jax.tree.map(jnp.asarray, adversary.choose(adversary_state))
        (state, adversary_state, _), observations = jax.lax.scan(
            play_round,
            (learner.init(learner_key), adversary_state, first_example),
            jnp.arange(num_rounds, dtype=jnp.int32),
        )
        snapshots = jnp.stack([observations, observations.cumsum(0)])[:, snapshot_rounds]
        return snapshots.ravel(), get_first_fault(get_fault(state), get_fault(adversary_state))

    game_indices = jnp.arange(2 * num_trials, dtype=jnp.int32)
    # A batch size that divides the count avoids compiling a second copy for the remainder.
    batch_size = next(size for size in range(200, 0, -1) if 2 * num_trials % size == 0)
    return jax.lax.map(play_game, game_indices, batch_size=batch_size)
