"""Replay that also knows which rows belong to one attempt, as relabelling needs."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.memory.ring import Place, Record, Replay, Rings, among_latest, below


class AttemptReplay(Replay[Record]):
    """Invalid records are dropped, so an attempt's rows are contiguous."""

    def init(self) -> Rings:
        closed, opened_at = np.zeros((2, *self._shape[:2]), np.int32)
        attempt_of_row, attempts = (np.zeros(self._shape + last, np.int32) for last in ((), (2,)))
        return Rings(*super().init()[:2], attempt_of_row, attempts, closed, opened_at)

    def extend(self, rings: Rings, records: Record, valid: Array, closes: Array) -> Rings:
        """As `write`. A record that `closes` is the last of its attempt."""
        written, valid, closes = self.write(rings, records, valid), valid.T, (valid & closes).T
        # There are never more live attempts than live rows, so this ring cannot lap a live one.
        attempt = rings.closed % self._capacity
        span = jnp.stack([rings.opened_at, rings.written], axis=-1)
        return written._replace(
            attempt_of_row=self._put(rings.attempt_of_row, rings.written, attempt, valid),
            attempts=self._put(rings.attempts, rings.closed, span, valid),
            closed=rings.closed + closes,
            opened_at=jnp.where(closes, rings.written + 1, rings.opened_at),
        )

    def read_attempts(
        self, rings: Rings, level: int, bits: Array, longest: int
    ) -> tuple[Record, Array]:
        """Closed attempts as [batch, longest] rows, padded with their last; and which are real."""
        # No more than these are sure to be whole, beside the open one.
        env, attempt = among_latest(rings.closed[level], self._capacity // longest - 1, bits)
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
        return Place(level, env, start + below(bits, last - start + 1))


def cut_off(rings: Rings) -> Rings:
    """With every open attempt closed, so that no later row joins it."""
    closed = rings.closed + (rings.written > rings.opened_at)
    return rings._replace(closed=closed, opened_at=rings.written.copy())
