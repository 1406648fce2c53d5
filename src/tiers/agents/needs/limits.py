"""Ruling out continuous actions that have always broken a need at once.

A weight alone keeps the whole of the policy's noise away from such an edge, and so wastes what lies
just within it. With the actions beyond it clipped, the policy can go right up to it.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

# An edge counts once so many steps beyond it should have met the need, at the usual rate.
_EVIDENCE = 50
PROBED = 0.01  # of exploring steps, which ignore the limits in case they do not hold everywhere


class Edges(NamedTuple):
    """Axes are [needs, sides, actions]. The low side is negated, so further is always more."""

    reach: Array  # the furthest action with which the need was met
    beyond: Array  # steps further than that
    totals: Array  # rows of steps, and of those that met each need

    @classmethod
    def start(cls, needs: int, actions: int) -> Self:
        zeros = np.zeros((needs, 2, actions), np.float32)
        return cls._make((zeros - 1, zeros, np.zeros((2, needs), np.float32)))

    def update(self, actions: Array, met: Array) -> Edges:
        """By a step of each environment."""
        sides = jnp.stack([-actions, actions], axis=1)[:, None]
        reach = jnp.maximum(self.reach, jnp.where(met[:, :, None, None], sides, -1).max(0))
        # Earlier steps are taken to lie evenly between the old edge and the bound.
        left = self.beyond * (1 - reach) / (1 - self.reach + 1e-9)
        totals = self.totals + jnp.stack([jnp.ones_like(met), met]).sum(1)
        return Edges(reach, left + (sides > reach[None]).sum(0), totals)

    def limits(self, heeded: Array) -> Array:
        """Rows of the lowest and highest action, by the needs that are `heeded`, first first."""
        rate = heeded * self.totals[1] / (self.totals[0] + 1)
        found = jnp.where(self.beyond * rate[:, None, None] > _EVIDENCE, self.reach, 1)
        low, high = -found[0, 0], found[0, 1]
        for own in found[1:]:
            low, high = jnp.clip(-own[0], low, high), jnp.clip(own[1], low, high)
        return jnp.stack([low, high])


def no_limits(actions: int) -> np.ndarray:
    return np.repeat(np.array([[-1], [1]], np.float32), actions, axis=1)
