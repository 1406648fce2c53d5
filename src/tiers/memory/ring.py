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
    written: Array  # rows so far
    # The rest is kept by `AttemptReplay` alone.
    attempt_of_row: Any = None  # where in `attempts` the row's attempt is
    attempts: Any = None  # the numbers of each attempt's first and latest row
    closed: Any = None  # attempts so far
    opened_at: Any = None  # the number of the open attempt's first row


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
        rows = np.zeros((*self._shape, width), np.float32)
        return Rings(rows, np.zeros(self._shape[:2], np.int32))  # type: ignore[arg-type]

    def write(self, rings: Rings, records: Record, valid: Array) -> Rings:
        """Offers each ring one record, by environment and level. Invalid ones are dropped."""
        pieces = [leaf.reshape(*valid.shape, -1) for leaf in jax.tree.leaves(records)]
        packed = jnp.concatenate(pieces, axis=-1, dtype=jnp.float32).swapaxes(0, 1)
        rows = self._put(rings.rows, rings.written, packed, valid.T)
        return rings._replace(rows=rows, written=rings.written + valid.T)

    def append(self, rings: Rings, records: Record) -> Rings:
        """For one level, which keeps every record."""
        return self.write(rings, records, jnp.ones((self._shape[1], 1), bool))

    def draw(self, rings: Rings, level: Array | int, bits: Array, latest: int = 10**9) -> Place:
        """One of the level's live rows, uniformly, for each random uint32. It must have some."""
        return Place(level, *among_latest(rings.written[level], min(latest, self._capacity), bits))

    def read(self, rings: Rings, place: Place) -> Record:
        return self._unpack(rings.rows[place.level, place.env, place.row % self._capacity], jnp)

    def sample(self, rings: Rings, level: Array | int, bits: Array, latest: int = 10**9) -> Record:
        return self.read(rings, self.draw(rings, level, bits, latest))

    def newest(self, rings: Rings, count: int) -> Record:
        """The last `count` rows of each environment at level 0, latest first."""
        env, age = np.indices((self._shape[1], count), np.int32).reshape(2, -1)
        return self.read(rings, Place(0, jnp.asarray(env), rings.written[0, env] - 1 - age))

    def recent(self, rings: Rings, level: int, count: int = 200) -> Record:
        """`count` rows spread over the latest tenth of the level's. Takes NumPy or JAX arrays."""
        written, numpy = rings.written[level], rings.rows.__array_namespace__()
        env = np.arange(count) % len(written)
        span = numpy.minimum(written[env] // 10 + 1, self._capacity)
        row = written[env] - 1 - span * np.arange(count) // count
        return self._unpack(rings.rows[level, env, row % self._capacity], numpy)

    def _put(self, ring: Array, number: Array, values: Array, valid: Array) -> Array:
        level, env = np.indices(valid.shape)
        slot = jnp.where(valid, number % self._capacity, self._capacity)
        return ring.at[level, env, slot].set(values, mode="drop", unique_indices=True)

    def _unpack(self, packed: Any, numpy: Any) -> Record:
        ends = np.cumsum([leaf.size for leaf in self._leaves])
        pieces = numpy.split(packed, ends[:-1], axis=1)
        leaves: list[Any] = [
            piece.reshape(-1, *leaf.shape).astype(leaf.dtype)
            for piece, leaf in zip(pieces, self._leaves, strict=True)
        ]
        return jax.tree.unflatten(self._structure, leaves)


def among_latest(counts: Array, latest: int, bits: Array) -> tuple[Array, Array]:
    """Uniformly, an environment and the number of one of the last of its `counts` items."""
    ends = jnp.cumsum(jnp.minimum(counts, latest))
    pick = below(bits, ends[-1])
    env = (pick[:, None] >= ends[None]).sum(1)
    return env, (counts - ends)[env] + pick


def below(bits: Array, limit: Array) -> Array:
    # From integers, since a float32 in [0, 1) has too few values to reach each row of a big ring.
    return jax.lax.rem(bits, limit.astype(jnp.uint32)).astype(jnp.int32)
