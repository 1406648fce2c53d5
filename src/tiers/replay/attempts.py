"""Replay that also knows which rows belong to one attempt, as relabelling needs."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.replay.buffer import Place, ReplayBuffer, ReplayState, among_latest


class AttemptBuffer[Record](ReplayBuffer[Record]):
    """Invalid records are dropped, so an attempt's rows are contiguous."""

    def init(self) -> ReplayState:
        closed, opened_at = np.zeros((2, *self._shape[:2]), np.int32)
        attempt_of_row, attempts = (np.zeros(self._shape + last, np.int32) for last in ((), (2,)))
        return ReplayState(*super().init()[:2], attempt_of_row, attempts, closed, opened_at)

    def extend(
        self, state: ReplayState, records: Record, valid: Array, closes: Array
    ) -> ReplayState:
        """As `write`. A record that `closes` is the last of its attempt."""
        written, valid, closes = self.write(state, records, valid), valid.T, (valid & closes).T
        # There are never more live attempts than live rows, so this ring cannot lap a live one.
        attempt = state.closed % self._capacity
        span = jnp.stack([state.opened_at, state.written], axis=-1)
        return written._replace(
            attempt_of_row=self._put(state.attempt_of_row, state.written, attempt, valid),
            attempts=self._put(state.attempts, state.closed, span, valid),
            closed=state.closed + closes,
            opened_at=jnp.where(closes, state.written + 1, state.opened_at),
        )

    def read_attempts(
        self, state: ReplayState, level: int, bits: Array, longest: int
    ) -> tuple[Record, Array]:
        """Closed attempts as [batch, longest] rows, padded with their last; and which are real."""
        # No more than these are sure to be whole, beside the open one.
        env, attempt = among_latest(state.closed[level], self._capacity // longest - 1, bits)
        first, last = state.attempts[level, env, attempt % self._capacity].T
        rows = first[:, None] + np.arange(longest, dtype=np.int32)[None]
        place = Place(level, jnp.repeat(env, longest), jnp.minimum(rows, last[:, None]).ravel())
        records = jax.tree.map(
            lambda x: x.reshape(*rows.shape, *x.shape[1:]), self.read(state, place)
        )
        return records, rows <= last[:, None]

    def attempt_of(self, state: ReplayState, place: Place) -> tuple[Array, Array]:
        """For each row, the numbers of the first and the latest live row of its attempt."""
        level, env, row = place
        attempt = state.attempt_of_row[level, env, row % self._capacity]
        first, last = state.attempts[level, env, attempt].T
        return jnp.maximum(first, state.written[level, env] - self._capacity), last

    def cut_off(self, state: ReplayState) -> ReplayState:
        """With every open attempt closed, so that no later row joins it."""
        closed = state.closed + (state.written > state.opened_at)
        return state._replace(closed=closed, opened_at=state.written.copy())
