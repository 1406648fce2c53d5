"""Freeing a greedy policy from loops, by valuing an action less each time it is tried again."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

_SLOTS, _PENALTY = 61, 0.1
# Primes, so small that no sum overflows, here or in an exported policy.
_VALUES, _TERMS = 4093, 16381


class Retries(NamedTuple):
    """Of an episode: what was done in its latest observations."""

    tags: Array  # by slot, a hash of the observation that has it
    tries: Array  # [slots, actions]

    @classmethod
    def start(cls, actions: int) -> Self:
        return cls._make((np.zeros(_SLOTS, np.int32), np.zeros((_SLOTS, actions), np.float32)))

    def lowered(self, tag: Array, values: Array) -> Array:
        return values - _PENALTY * abs(values).max() * self._tries(tag)

    def after(self, tag: Array, action: Array) -> Retries:
        tries = self._tries(tag) + (np.arange(self.tries.shape[1]) == action)
        return Retries(self.tags.at[tag % _SLOTS].set(tag), self.tries.at[tag % _SLOTS].set(tries))

    def _tries(self, tag: Array) -> Array:
        return self.tries[tag % _SLOTS] * (self.tags[tag % _SLOTS] == tag)


def tag_of(observation: Array, subgoal: Array) -> Array:
    factors = np.random.default_rng(0).integers(1, _TERMS, len(observation), np.int32)
    values = jnp.clip(1024 * observation, -1e9, 1e9).astype(np.int32) % _VALUES
    return (values * factors % _TERMS).sum(dtype=np.int32) + subgoal
