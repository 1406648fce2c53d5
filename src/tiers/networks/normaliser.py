"""A running mean and variance, which put observations on the scale that networks like."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

_LARGEST_OUTPUT = 10.0
_LIKED_REWARDS = 1, 20


class Normaliser(NamedTuple):
    count: Array  # type: ignore[assignment]
    mean: Array
    variance: Array

    @classmethod
    def empty(cls, size: int) -> Self:
        arrays = np.zeros((), np.float32), np.zeros(size, np.float32), np.ones(size, np.float32)
        return cls._make(arrays)

    def update(self, batch: Array) -> Normaliser:
        count = self.count + len(batch)
        share = len(batch) / count
        shift = batch.mean(0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * batch.var(0)
        return Normaliser(count, self.mean + share * shift, variance)

    def __call__(self, batch: Array) -> Array:
        scale = self._padded_variance() ** -0.5
        return jnp.clip((batch - self.mean[None]) * scale[None], -_LARGEST_OUTPUT, _LARGEST_OUTPUT)

    def restore(self, batch: Array) -> Array:
        """The inverse, short of the clipping."""
        return self.mean[None] + batch * (self._padded_variance() ** 0.5)[None]

    def _padded_variance(self) -> Array:
        """Above zero, by an amount that is small in any units."""
        return self.variance + jnp.clip(1e-6 * (self.variance + self.mean**2), 1e-36, 1e-12)


def reward_unit(largest: Array) -> Array:
    """What to divide rewards by. It is 1 while the `largest` is of a size that networks like."""
    return jnp.where(largest > 0, largest / jnp.clip(largest, *_LIKED_REWARDS), 1)


class Scales(NamedTuple):
    """For a Q-network: of observations, and the largest reward so far."""

    normaliser: Normaliser
    largest_reward: Array

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls._make((Normaliser.empty(size), np.full((), 1e-30, np.float32)))

    def update(self, observations: Array, rewards: Array) -> Scales:
        largest = jnp.maximum(self.largest_reward, abs(rewards).max())
        return Scales(self.normaliser.update(observations), largest)
