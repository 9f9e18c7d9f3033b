"""The replay buffer: the examples that each of B weak learners was passed."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from prl_jax.core import xla
from prl_jax.core.arrays import for_each_block, map_active_indices
from prl_jax.core.faults import Growable
from prl_jax.core.trees import count_bytes, get_batch_size, pytree, static, take
from prl_jax.core.types import Array, ArrayLike, Instance

_STORE_TO_LIST_RATIO = 4
"""The capacity of a shared store, in lists. The lists have most instances in common."""

_MAX_SIGNED_WEIGHT = np.iinfo(np.int16).max
_OUT_OF_BOUNDS = np.iinfo(np.int32).max


def _get_slot_dtype(num_slots: int) -> Any:
    return np.uint16 if num_slots <= 2**16 else np.int32


@pytree
class ReplayBuffer(Growable):
    """One list of weighted examples for each of B weak learners, over one store of instances.

    An example's *signed weight* is its label times its weight. It is 0 past the end of a list.

    Attributes:
        store: the instances, stacked on the first axis.
        num_stored: the number of slots of `store` that are in use.
        slots: [capacity, B], the index in `store` of each entry's instance.
        signed_weights: [capacity, B], the signed weight of each entry.
        sizes: [B], the lengths of the lists.
        is_shared: whether lists share slots. Otherwise each entry has a slot of its own, which is
            reused after its list is cleared.
    """

    store: Instance
    num_stored: Array
    slots: Array
    signed_weights: Array
    sizes: Array
    is_shared: bool = static()

    @staticmethod
    def empty(
        like: Instance, num_lists: int, dtype: Any, capacity: int, memory: int | None
    ) -> "ReplayBuffer":
        """Allocates empty lists.

        Args:
            like: gives the shapes and dtypes of one instance.
            num_lists: B.
            dtype: the dtype of the signed weights.
            capacity: the number of entries that a list can hold.
            memory: if lists are cleared after m examples, m. It then replaces `capacity`.
        """
        # With powers of two, doubling can make any two capacities equal.
        capacity = 1 << (capacity - 1).bit_length()
        num_slots = (
            memory * num_lists if memory else capacity * min(num_lists, _STORE_TO_LIST_RATIO)
        )
        shape = memory or capacity, num_lists
        return ReplayBuffer(
            store=jax.tree.map(lambda x: jnp.zeros((num_slots, *x.shape), x.dtype), like),
            num_stored=jnp.int32(0),
            slots=jnp.zeros(shape, _get_slot_dtype(num_slots)),
            signed_weights=jnp.zeros(shape, dtype),
            sizes=jnp.zeros(num_lists, jnp.int32),
            is_shared=memory is None,
        )

    @property
    def capacity(self) -> int:
        """The number of entries that a list can hold."""
        return len(self.slots)

    @property
    def is_full(self) -> Array:
        """Whether an example has overflowed the store or a list."""
        return (self.num_stored > get_batch_size(self.store)) | (self.sizes.max() > self.capacity)

    def get_entry(self, position: Array, list_index: ArrayLike) -> tuple[Instance, Array]:
        """Returns the instance and the signed weight at `position` of each list in `list_index`."""
        slots, signed_weights = self.get_slots(position, list_index)
        return take(self.store, slots), signed_weights

    def get_slots(self, position: Array, list_index: ArrayLike) -> tuple[Array, Array]:
        """As `get_entry`, but returns each instance's index in `store`."""
        flat_index = jnp.minimum(position, self.capacity - 1) * len(self.sizes) + list_index
        slots, signed_weights = take((self.slots.ravel(), self.signed_weights.ravel()), flat_index)
        return slots.astype(jnp.int32), jnp.where(position < self.capacity, signed_weights, 0)

    def append(self, x: Instance, signed_weights: Array) -> Self:
        """Adds an entry for `x` to each list whose element of `signed_weights` is not 0."""
        return self._write_entries(x, signed_weights, self.sizes)

    def merge(self, x: Instance, signed_weights: Array) -> Self:
        """As `append`, but an existing entry for `x` with the same label absorbs the weight."""
        return self._write_entries(x, signed_weights, self._find_positions(x, signed_weights))

    def clear(self, mask: Array) -> Self:
        """Empties the lists at which `mask` is true."""
        return dataclasses.replace(
            self,
            signed_weights=jnp.where(mask[None], 0, self.signed_weights),
            sizes=jnp.where(mask, 0, self.sizes),
        )

    def double_capacity(self) -> Self:
        axis = self.num_stored.ndim  # The number of leading batch axes.
        store, slots, signed_weights = jax.tree.map(
            lambda leaf: jnp.concatenate([leaf, jnp.zeros_like(leaf)], axis),
            (self.store, self.slots, self.signed_weights),
        )
        slots = slots.astype(_get_slot_dtype(jax.tree.leaves(store)[0].shape[axis]))
        return dataclasses.replace(self, store=store, slots=slots, signed_weights=signed_weights)

    def _find_positions(self, x: Instance, signed_weights: Array) -> Array:
        """Returns, for each list, the position of an entry that absorbs `x`, or else its size."""
        is_passed = signed_weights != 0

        def search_lists(list_index: Array, block_size: int) -> Array:
            sizes, labels = take((self.sizes, jnp.sign(signed_weights)), list_index)

            def match_position(position: Array) -> Array:
                instances, weights = self.get_entry(position, list_index)
                is_match = (weights * labels > 0) & (abs(weights) < _MAX_SIGNED_WEIGHT)
                for stored, leaf in zip(*map(jax.tree.leaves, (instances, x)), strict=True):
                    is_match &= (stored == leaf[None]).reshape(len(list_index), -1).all(1)
                return jnp.where(is_match, position, sizes)

            def search_block(positions: Array, found: Array) -> Array:
                return jnp.minimum(found, jax.vmap(match_position)(positions).min(0))

            max_size = xla.unvmap_max(jnp.where(labels != 0, sizes, 0))
            return for_each_block(0, max_size, block_size, search_block, sizes)

        # Few lists are passed an example, so a CPU compares large instances only in those lists.
        # An accelerator searches all lists at once, several positions in each iteration.
        num_lists = len(self.sizes)
        batch_size = 2 if count_bytes(x) > 64 else num_lists
        return xla.select_by_device(
            cpu=lambda: map_active_indices(lambda i: search_lists(i, 1), is_passed, batch_size),
            accelerator=lambda: search_lists(jnp.arange(num_lists, dtype=jnp.int32), 8),
        )()

    def _write_entries(self, x: Instance, signed_weights: Array, positions: Array) -> Self:
        """Adds the signed weights at `positions`. A position at a list's end makes a new entry."""
        list_index = jnp.arange(len(self.sizes), dtype=jnp.int32)
        is_new = (signed_weights != 0) & (positions == self.sizes)
        if self.is_shared:
            slots, is_stored = self.num_stored, is_new.any()
            num_stored = self.num_stored + is_stored.astype(jnp.int32)
        else:
            slots, is_stored = list_index * self.capacity + positions, is_new
            num_stored = self.num_stored

        store_index = jnp.where(is_stored, slots, _OUT_OF_BOUNDS)
        write_instance = lambda store, leaf: store.at[store_index].set(leaf, mode="drop")
        new_entries = jnp.where(is_new, positions, _OUT_OF_BOUNDS), list_index
        weights = self.signed_weights.at[positions, list_index].add(signed_weights, mode="drop")
        return dataclasses.replace(
            self,
            store=jax.tree.map(write_instance, self.store, x),
            num_stored=num_stored,
            slots=self.slots.at[new_entries].set(slots.astype(self.slots.dtype), mode="drop"),
            signed_weights=weights,
            sizes=self.sizes + is_new.astype(jnp.int32),
        )
