"""Replay: a ring of records for each level and environment."""

from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Record = TypeVar("Record")


class Rings(NamedTuple):
    """Axes are [levels, environments, capacity]. A row's number counts writes, and never wraps."""

    rows: Array  # each record packed as floats, so that one gather fetches it
    attempt_of_row: Array  # where in `attempts` the row's attempt is
    attempts: Array  # the numbers of each attempt's first and latest row
    written: Array  # rows so far
    closed: Array  # attempts so far
    opened_at: Array  # the number of the open attempt's first row

    def cut_off(self) -> "Rings":
        """With every open attempt closed, so that no later row joins it."""
        closed = self.closed + (self.written > self.opened_at)
        return self._replace(closed=closed, opened_at=self.written.copy())


class Place(NamedTuple):
    """Where a batch of rows is."""

    level: Array | int
    env: Array
    row: Array


class Replay(Generic[Record]):
    """Writes and reads `Rings` of records shaped like `example`, a tree of scalars and vectors."""

    def __init__(self, example: Record, levels: int, envs: int, capacity: int) -> None:
        self._leaves, self._structure = jax.tree.flatten(example)
        self._shape = (levels, envs, capacity)
        self._capacity = capacity

    def init(self) -> Rings:
        width = sum(leaf.size for leaf in self._leaves)
        arrays = (
            np.zeros((*self._shape, width), np.float32),
            np.zeros(self._shape, np.int32),
            np.zeros((*self._shape, 2), np.int32),
            *(np.zeros(self._shape[:2], np.int32) for _ in range(3)),
        )
        return Rings._make(arrays)

    def write(self, rings: Rings, records: Record, valid: Array, closes: Array) -> Rings:
        """Adds one record to each ring. Invalid ones are dropped, so attempts stay contiguous."""
        pieces = [leaf.reshape(*valid.shape, -1) for leaf in jax.tree.leaves(records)]
        packed = jnp.concatenate(pieces, axis=-1, dtype=jnp.float32)
        level, env = np.indices(valid.shape)
        # There are never more live attempts than live rows, so this ring cannot lap a live one.
        attempt = rings.closed % self._capacity
        span = jnp.stack([rings.opened_at, rings.written], axis=-1)

        def put(ring: Array, slot: Array, values: Array) -> Array:
            slot = jnp.where(valid, slot, self._capacity)
            return ring.at[level, env, slot].set(values, mode="drop", unique_indices=True)

        slot = rings.written % self._capacity
        return Rings(
            rows=put(rings.rows, slot, packed),
            attempt_of_row=put(rings.attempt_of_row, slot, attempt),
            attempts=put(rings.attempts, attempt, span),
            written=rings.written + valid,
            closed=rings.closed + (valid & closes),
            opened_at=jnp.where(valid & closes, rings.written + 1, rings.opened_at),
        )

    def append(self, rings: Rings, records: Record) -> Rings:
        """For one level that relabels nothing, so that each record can be an attempt of its own."""
        every = jnp.ones(self._shape[:2], bool)
        return self.write(rings, jax.tree.map(lambda leaf: leaf[None], records), every, every)

    def draw(self, rings: Rings, level: Array | int, bits: Array, latest: int = 10**9) -> Place:
        """One of the level's live rows, uniformly, for each random uint32. It must have some."""
        return Place(level, *_among_latest(rings.written[level], min(latest, self._capacity), bits))

    def read_attempts(
        self, rings: Rings, level: int, bits: Array, longest: int
    ) -> tuple[Record, Array]:
        """Closed attempts as [batch, longest] rows, padded with their last; and which are real."""
        # No more than these are sure to be whole, beside the open one.
        env, attempt = _among_latest(rings.closed[level], self._capacity // longest - 1, bits)
        first, last = rings.attempts[level, env, attempt % self._capacity].T
        rows = first[:, None] + np.arange(longest, dtype=np.int32)[None]
        place = Place(level, jnp.repeat(env, longest), jnp.minimum(rows, last[:, None]).ravel())
        records = jax.tree.map(
            lambda x: x.reshape(*rows.shape, *x.shape[1:]), self.read(rings, place)
        )
        return records, rows <= last[:, None]

    def draw_from_attempt(self, rings: Rings, place: Place, bits: Array, earlier: bool) -> Place:
        """For each row, itself or a later row of its attempt; with `earlier`, any live one."""
        level, env, row = place
        attempt = rings.attempt_of_row[level, env, row % self._capacity]
        first, last = rings.attempts[level, env, attempt].T
        oldest = rings.written[level, env] - self._capacity
        start = jnp.maximum(first, oldest) if earlier else row
        return Place(level, env, start + _below(bits, last - start + 1))

    def newest(self, rings: Rings, count: int) -> Place:
        """The last `count` rows of each environment at level 0."""
        env, age = np.indices((self._shape[1], count), np.int32).reshape(2, -1)
        return Place(0, jnp.asarray(env), rings.written[0, env] - 1 - age)

    def read(self, rings: Rings, place: Place) -> Record:
        return self._unpack(rings.rows[place.level, place.env, place.row % self._capacity], jnp)

    def recent(self, rings: Rings, level: int, count: int = 200) -> Record:
        """`count` rows spread over the latest tenth of the level's. Takes NumPy or JAX arrays."""
        written, numpy = rings.written[level], rings.rows.__array_namespace__()
        env = np.arange(count) % len(written)
        span = numpy.minimum(written[env] // 10 + 1, self._capacity)
        row = written[env] - 1 - span * np.arange(count) // count
        return self._unpack(rings.rows[level, env, row % self._capacity], numpy)

    def _unpack(self, packed: Any, numpy: Any) -> Record:
        ends = np.cumsum([leaf.size for leaf in self._leaves])
        pieces = numpy.split(packed, ends[:-1], axis=1)
        leaves: list[Any] = [
            piece.reshape(-1, *leaf.shape).astype(leaf.dtype)
            for piece, leaf in zip(pieces, self._leaves, strict=True)
        ]
        return jax.tree.unflatten(self._structure, leaves)


def _among_latest(counts: Array, latest: int, bits: Array) -> tuple[Array, Array]:
    """Uniformly, an environment and the number of one of the last of its `counts` items."""
    ends = jnp.cumsum(jnp.minimum(counts, latest))
    pick = _below(bits, ends[-1])
    env = (pick[:, None] >= ends[None]).sum(1)
    return env, (counts - ends)[env] + pick


def _below(bits: Array, limit: Array) -> Array:
    # From integers, since a float32 in [0, 1) has too few values to reach each row of a big ring.
    return jax.lax.rem(bits, limit.astype(jnp.uint32)).astype(jnp.int32)
