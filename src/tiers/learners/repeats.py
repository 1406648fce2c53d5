"""Freeing a kept policy from loops. On a partial view, the likeliest action can lead in circles.

Once an observation comes again, it draws its actions as it did in training. Its draws are a fixed
list, so the policy stays a function of what it has seen.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

_DRAWS = np.random.default_rng(0).random(1021).astype(np.float32)
_LONGEST_LOOP = 32


class Repeats(NamedTuple):
    """Brent's way to find a cycle, which keeps one observation."""

    mark: Array
    steps: Array
    found: Array

    @classmethod
    def start(cls, size: int) -> Self:
        return cls._make((np.zeros(size, np.float32), np.int32(0), np.False_))

    def update(self, observation: Array) -> Repeats:
        found = self.found | ((self.steps > 0) & (observation == self.mark).all())
        is_due = (self.steps < 3) | (self.steps == 4) | (self.steps == 8) | (self.steps == 16)
        is_due |= self.steps % _LONGEST_LOOP == 0
        return Repeats(jnp.where(is_due, observation, self.mark), self.steps + 1, found)

    def choose(self, log_probabilities: Array) -> Array:
        below = jnp.cumsum(jnp.exp(log_probabilities))
        drawn = (below <= below[-1] * jnp.asarray(_DRAWS)[self.steps % len(_DRAWS)]).sum()
        return jnp.where(self.found, drawn, log_probabilities.argmax()).astype(np.int32)
