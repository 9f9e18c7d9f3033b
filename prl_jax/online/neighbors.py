"""Nearest neighbours over a sliding window, in two parts for a `Pipeline`.

`NeighborSearch` stores the instances and finds the neighbours. `NeighborVote` stores the labels and
votes. Any number of voters, such as one for each class, therefore share one search.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from prl_jax.core.domains import Domain
from prl_jax.core.learner import Learner, validate_state_argument
from prl_jax.core.trees import pytree, static, take, to_label
from prl_jax.core.types import Array, Instance, Key, Label
from prl_jax.core.xla import dot

_MAX_DIM = 128
"""Longer vectors are hashed to this length, which bounds the window's memory and search time."""

_EMPTY_DISTANCE = 1e30
"""The squared distance to an empty slot. It is finite, because a `Domain` rejects infinity."""

_DISTANCE_OFFSET = 1e-4
"""It is added to every squared distance, so that rounding errors near 0 do not affect the vote."""

_PRIOR_WEIGHT = 0.1
"""The weight of a vote of ½, where the nearest neighbour has the weight 1."""


class Neighborhood(NamedTuple):
    """An instance's features, and its k nearest neighbours in the window.

    Attributes:
        features: The instance's feature vector.
        slots: The neighbours' indices in the window, nearest first, with shape [k].
        distances: Their squared Euclidean distances, with shape [k].
        next_slot: The index at which the instance will be stored.
    """

    features: Array
    slots: Array
    distances: Array
    next_slot: Array


@pytree
class NeighborSearchState:
    """The state of `NeighborSearch`: a ring buffer of the last W points.

    Attributes:
        points: Shape [W, dim].
        squared_norms: Their squared norms, with shape [W]. An empty slot has a very large one.
        next_slot: The index of the oldest point, which the next update overwrites.
    """

    points: Array
    squared_norms: Array
    next_slot: Array


@pytree
class NeighborSearch:
    """A `Transformer` from an instance to its `Neighborhood`.

    Attributes:
        features: Maps an instance to its feature vector, or is None for the identity.
        domain: The instances that it accepts.
        start: The first of the features in which distances are measured. Their total variance
            should be of order 1.
        stop: The end of those features.
        window_size: W, the number of past instances that are stored.
        num_neighbors: k, at most W.
    """

    features: Callable[[Instance], Array] | None
    domain: Domain = static()
    start: int = static()
    stop: int = static()
    window_size: int = static()
    num_neighbors: int = static()

    def init(self) -> NeighborSearchState:
        """Returns an empty window."""
        dim = min(self.stop - self.start, _MAX_DIM)
        return NeighborSearchState(
            points=jnp.zeros((self.window_size, dim), jnp.float32),
            squared_norms=jnp.full(self.window_size, _EMPTY_DISTANCE, jnp.float32),
            next_slot=jnp.int32(0),
        )

    def transform(self, state: NeighborSearchState, x: Instance) -> Neighborhood:
        """Finds the nearest neighbours of `x`, with one matrix-vector product."""
        features, point = self._compute_point(x)
        closeness = 2 * dot(state.points, point) - state.squared_norms
        closeness, slots = jax.lax.top_k(closeness, self.num_neighbors)
        distances = jnp.maximum((point**2).sum() - closeness, 0)
        return Neighborhood(features, slots, distances, state.next_slot)

    def update(self, state: NeighborSearchState, x: Instance, weight: Array) -> NeighborSearchState:
        """Replaces the oldest point by that of `x`, unless `weight` is 0."""
        _, point = self._compute_point(x)
        return NeighborSearchState(
            points=_write_slot(state.points, state.next_slot, point, weight),
            squared_norms=_write_slot(
                state.squared_norms, state.next_slot, (point**2).sum(), weight
            ),
            next_slot=(state.next_slot + (weight > 0).astype(jnp.int32)) % self.window_size,
        )

    def _compute_point(self, x: Instance) -> tuple[Array, Array]:
        """Returns the features of `x`, and the point that represents it in the window."""
        features = x if self.features is None else self.features(x)
        point = features[self.start : self.stop]
        if len(point) > _MAX_DIM:  # Feature i is added to coordinate i mod `_MAX_DIM`.
            point = jnp.pad(point, (0, -len(point) % _MAX_DIM)).reshape(-1, _MAX_DIM).sum(0)
        return features, point


@pytree
class NeighborVoteState:
    """The state of `NeighborVote`.

    Attributes:
        signed_weights: Each slot's label times its example's weight, or 0 if it is empty.
        fault: A `Fault` code.
    """

    signed_weights: Array
    fault: Array


@pytree
class NeighborVote(Learner):
    """Predicts by a distance-weighted vote. Its instances are those of one `NeighborSearch`.

    A neighbour at squared distance d has its example's weight times (d₁/d)^`power`, where d₁ is the
    smallest squared distance. The vote thus adapts to the local density of the instances.

    Attributes:
        power: The exponent. A high one approaches the rule of the single nearest neighbour.
        window_size: That of the search.
    """

    power: int = static()
    window_size: int = static()

    @validate_state_argument
    def probability(self, state: NeighborVoteState, x: Neighborhood) -> Array:
        """Returns the weighted fraction of the votes for +1, shrunk slightly towards ½."""
        distances = x.distances + _DISTANCE_OFFSET
        votes = take(state.signed_weights, x.slots) * (distances[0] / distances) ** self.power
        return (1 + votes.sum() / (abs(votes).sum() + _PRIOR_WEIGHT)) / 2

    def _init(self, key: Key) -> NeighborVoteState:
        return NeighborVoteState(jnp.zeros(self.window_size, jnp.float32), jnp.int32(0))

    def _predict(self, state: NeighborVoteState, x: Neighborhood) -> Label:
        return to_label(self.probability(state, x) >= 0.5)

    def _update(
        self, state: NeighborVoteState, x: Neighborhood, y: Label, weight: Array
    ) -> NeighborVoteState:
        signed_weight = y.astype(jnp.float32) * weight
        signed_weights = _write_slot(state.signed_weights, x.next_slot, signed_weight, weight)
        return NeighborVoteState(signed_weights, state.fault)


def _write_slot(buffer: Array, slot: Array, value: Array, weight: Array) -> Array:
    """Sets `buffer[slot]` to `value`, unless `weight` is 0."""
    index = jnp.where(weight > 0, slot, len(buffer))
    return buffer.at[index].set(value, mode="drop", wrap_negative_indices=False)
