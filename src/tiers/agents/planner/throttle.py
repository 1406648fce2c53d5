"""How much of the action range the gait uses.

A body that is strong enough to throw itself over learns little at full strength, and a weak one
needs it all. So episodes try a little more and a little less, and the faster side draws it along.
Getting stuck often draws it down.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

_FIRST, _LEAST = 0.4, 0.1
_STEPS_A_TRIAL = 4000
# Of the two sides and of a move, as logarithms. Both shrink to a third as trials go on.
_SPREAD, _MOVE, _TRIALS_TO_SETTLE = 0.45, 0.8, 12
_BET = 0.025  # in paces
_SPILL = 700  # the steps of progress that getting stuck is taken to cost
# The gain with no spills, which is 0 with one in so many steps; and the weight of earlier trials.
_BOLDNESS, _SAFE, _SPILL_MEMORY = 0.05, 8000, 0.6


class Throttle(NamedTuple):
    share: Array  # of each action's range
    trials: Array
    totals: Array  # for less and for more, in this trial: steps, and what `update` is given
    spills: Array  # in recent trials: their count, and the steps in which one could have come

    @classmethod
    def start(cls, share: float | None) -> Self:
        zeros = np.zeros((2, 5), np.float32), np.zeros(2, np.float32)
        return cls._make((np.float32(share or _FIRST), np.float32(0), *zeros))

    def tried(self, more: Array) -> Array:
        """The share of an episode on that side."""
        return jnp.minimum(self.share * jnp.exp((2 * more - 1) * _SPREAD * self._size()), 1)

    def update(
        self, more: Array, spilled: Array, at_risk: Array, timed: Array, paces: Array
    ) -> Throttle:
        """By some steps. A spill is getting stuck in an unusual state."""
        rows = jnp.stack([jnp.ones_like(paces), spilled, at_risk, timed, timed * paces], axis=1)
        totals = self.totals + jnp.stack([~more, more]).astype(np.float32) @ rows
        steps, spilled, at_risk, timed, paces = totals.T
        speed = jnp.clip(paces / (timed + 100), 0, 1)
        less, more = speed * jnp.exp(-_SPILL * spilled / (steps + 100))
        # While neither side gets anywhere, more is the better bet.
        gain = (more - less + _BET) / (more + less + 4 * _BET)
        # A gait does best at a little over the strength that it learned, however unsafe that is.
        spills = _SPILL_MEMORY * self.spills + totals[:, 1:3].sum(0)
        gain += _BOLDNESS * (1 - _SAFE * spills[0] / (spills[1] + _SPILL)).clip(-10)

        is_over = steps.min() >= _STEPS_A_TRIAL / 2
        share = jnp.clip(self.share * jnp.exp(is_over * gain * _MOVE * self._size()), _LEAST, 1)
        spills = jnp.where(is_over, spills, self.spills)
        return Throttle(share, self.trials + is_over, totals * ~is_over, spills)

    def _size(self) -> Array:
        return (1 + 2 * jnp.exp(-self.trials / _TRIALS_TO_SETTLE)) / 3
