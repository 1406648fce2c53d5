"""Where in replay something rare happened, so that the steps before it can be replayed more."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.replay.buffer import Place, ReplayState

_KEPT = 256
# Replaying lucky steps more makes luck look likely, so it fades as a kind of event becomes common.
_FEW, _COMMON = 3, 1000


class Highlights(NamedTuple):
    """By kind of event."""

    places: Array  # [kinds, latest, 2]: an environment and a row of its ring at level 0
    counts: Array

    @classmethod
    def empty(cls, kinds: int) -> Self:
        return cls._make((np.zeros((kinds, _KEPT, 2), np.int32), np.zeros(kinds, np.int32)))

    def add(self, events: Array, rows: Array) -> Highlights:
        """For one step of each environment: flags by kind, and the row that it will have."""
        slots = jnp.where(events, (self.counts[None] + events.cumsum(0) - 1) % _KEPT, _KEPT)
        places = jnp.stack([np.arange(len(rows)), rows], axis=1, dtype=np.int32)[:, None]
        kinds = np.arange(len(self.counts))[None]
        places = self.places.at[kinds, slots].set(places, mode="drop")
        return Highlights(places, self.counts + events.sum(0))

    def of(self, kinds: slice) -> Highlights:
        return Highlights(self.places[kinds], self.counts[kinds])

    def instead(
        self, usual: Place, bits: Array, replay: ReplayState, share: float, reach: int
    ) -> Place:
        """With up to that share of the rows moved to at most `reach` steps before an event."""
        places, counts = self
        bits = bits * np.uint32(0x9E3779B1)  # They have chosen the usual rows too.
        draws = [((bits >> shift) & 1023).astype("f4") / 1024 for shift in (22, 12, 2)]
        ends = jnp.cumsum(counts / (counts + _FEW) / (1 + (counts / _COMMON) ** 2))
        kind = (ends[None] <= draws[0][:, None] * jnp.maximum(ends[-1], 1) / share).sum(1)
        is_moved, kind = kind < len(counts), jnp.minimum(kind, len(counts) - 1)
        env, row = places[kind, (draws[1] * jnp.minimum(counts[kind], _KEPT)).astype(np.int32)].T
        row -= (reach * draws[2] ** 2).astype(np.int32)
        is_moved &= row >= jnp.maximum(replay.written[0, env] - replay.transitions.shape[2], 0)
        return Place(0, jnp.where(is_moved, env, usual.env), jnp.where(is_moved, row, usual.row))
