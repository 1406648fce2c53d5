"""A running mean and variance, which put observations on the scale that networks like."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

_LARGEST_OUTPUT = 10.0
_SMALLEST_VARIANCE = 1e-12


class Normaliser(NamedTuple):
    count: Array  # type: ignore[assignment]
    mean: Array
    variance: Array

    @classmethod
    def empty(cls, size: int) -> Self:
        arrays = np.zeros((), np.float32), np.zeros(size, np.float32), np.ones(size, np.float32)
        return cls._make(arrays)

    def update(self, batch: Array) -> "Normaliser":
        count = self.count + len(batch)
        share = len(batch) / count
        shift = batch.mean(0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * batch.var(0)
        return Normaliser(count, self.mean + share * shift, variance)

    def __call__(self, batch: Array) -> Array:
        scale = (self.variance + _SMALLEST_VARIANCE) ** -0.5
        return jnp.clip((batch - self.mean[None]) * scale[None], -_LARGEST_OUTPUT, _LARGEST_OUTPUT)

    def restore(self, batch: Array) -> Array:
        """The inverse, short of the clipping."""
        return self.mean[None] + batch * ((self.variance + _SMALLEST_VARIANCE) ** 0.5)[None]
