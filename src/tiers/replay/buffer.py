"""Replay: a ring of records for each level and environment."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.errors import OptionError


class ReplayState(NamedTuple):
    """Axes are [levels, environments, capacity]. A row's number counts writes, and never wraps."""

    transitions: Array  # each record packed as floats, so that one gather fetches it
    written: Array  # rows so far
    # The rest is kept by `AttemptBuffer` alone.
    attempt_of_row: Any = None  # where in `attempts` the row's attempt is
    attempts: Any = None  # the numbers of each attempt's first and latest row
    closed: Any = None  # attempts so far
    opened_at: Any = None  # the number of the open attempt's first row
    pixels: Any = None  # kept by `ImageBuffer`


class Place(NamedTuple):
    """Where a batch of rows is."""

    level: Array | int
    env: Array
    row: Array


class ReplayBuffer[Record]:
    """Writes and reads records shaped like `example`, a tree of small arrays."""

    def __init__(self, example: Record, envs: int, capacity: int, levels: int = 1) -> None:
        """`capacity` is that of each ring."""
        self._leaves, self._structure = jax.tree.flatten(jax.tree.map(np.asarray, example))
        self._shape = (levels, envs, capacity)
        self._capacity = capacity

    @classmethod
    def of(cls, agent: Any, example: Record, levels: int = 1) -> Self:
        """By the agent's options."""
        return cls(example, agent.envs, capacity_of(agent), levels)

    def init(self) -> ReplayState:
        width = sum(leaf.size for leaf in self._leaves)
        rows = np.zeros((*self._shape, width), np.float32)
        return ReplayState(rows, np.zeros(self._shape[:2], np.int32))  # type: ignore[arg-type]

    def write(self, state: ReplayState, records: Record, valid: Array) -> ReplayState:
        """Offers each ring one record, by environment and level. Invalid ones are dropped."""
        pieces = [
            leaf.reshape(*valid.shape, leaf.size // valid.size) for leaf in jax.tree.leaves(records)
        ]
        packed = jnp.concatenate(pieces, axis=-1, dtype=jnp.float32).swapaxes(0, 1)
        rows = self._put(state.transitions, state.written, packed, valid.T)
        return state._replace(transitions=rows, written=state.written + valid.T)

    def append(self, state: ReplayState, records: Record) -> ReplayState:
        """For one level, which keeps every record."""
        return self.write(state, records, jnp.ones((self._shape[1], 1), bool))

    def draw(
        self, state: ReplayState, level: Array | int, bits: Array, latest: int = 10**9
    ) -> Place:
        """One of the level's live rows, uniformly, for each random uint32. It must have some."""
        return Place(level, *among_latest(state.written[level], min(latest, self._capacity), bits))

    def read(self, state: ReplayState, place: Place) -> Record:
        return self._unpack(
            state.transitions[place.level, place.env, place.row % self._capacity], jnp
        )

    def sample(
        self, state: ReplayState, bits: Array, level: Any = 0, latest: int = 10**9
    ) -> Record:
        """A record for each random uint32."""
        return self.read(state, self.draw(state, level, bits, latest))

    def newest(self, state: ReplayState, count: int) -> Record:
        """The last `count` rows of each environment at level 0, latest first."""
        env, age = np.indices((self._shape[1], count), np.int32).reshape(2, -1)
        return self.read(state, Place(0, jnp.asarray(env), state.written[0, env] - 1 - age))

    def recent(self, state: ReplayState, level: int, count: int = 200) -> Record:
        """`count` rows spread over the latest tenth of the level's. Takes NumPy or JAX arrays."""
        written, numpy = state.written[level], state.transitions.__array_namespace__()
        env = np.arange(count) % len(written)
        span = numpy.minimum(written[env] // 10 + 1, self._capacity)
        row = written[env] - 1 - span * np.arange(count) // count
        return self._unpack(state.transitions[level, env, row % self._capacity], numpy)

    def _put(self, ring: Array, number: Array, values: Array, valid: Array) -> Array:
        level, env = np.indices(valid.shape)
        slot = jnp.where(valid, number % self._capacity, self._capacity)
        return ring.at[level, env, slot].set(values, mode="drop", unique_indices=True)

    def _unpack(self, packed: Any, numpy: Any) -> Record:
        ends = np.cumsum([leaf.size for leaf in self._leaves])
        pieces = numpy.split(packed, ends[:-1], axis=1)
        leaves: list[Any] = [
            piece.reshape(len(packed), *leaf.shape).astype(
                jax.dtypes.canonicalize_dtype(leaf.dtype)
            )
            for piece, leaf in zip(pieces, self._leaves, strict=True)
        ]
        return jax.tree.unflatten(self._structure, leaves)


def capacity_of(agent: Any) -> int:
    """Of each of its rings."""
    if agent.replay < agent.envs * agent.rollout:
        raise OptionError(
            f"replay ({agent.replay:,}) must hold one rollout of every environment "
            f"({agent.envs * agent.rollout:,} rows). Raise it, or lower envs or rollout."
        )
    return agent.replay // agent.envs


def among_latest(counts: Array, latest: int, bits: Array) -> tuple[Array, Array]:
    """Uniformly, an environment and the number of one of the last of its `counts` items."""
    ends = jnp.cumsum(jnp.minimum(counts, latest))
    pick = below(bits, ends[-1])
    env = (pick[:, None] >= ends[None]).sum(1)
    return env, (counts - ends)[env] + pick


def below(bits: Array, limit: Array) -> Array:
    # From integers, since a float32 in [0, 1) has too few values to reach each row of a big ring.
    return jax.lax.rem(bits, limit.astype(jnp.uint32)).astype(jnp.int32)
