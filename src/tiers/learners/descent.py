"""How a network's weights move: Adam, a shrinking step size, a target copy and an average."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array


class Trainable(NamedTuple):
    weights: Array
    target: Array
    optimiser: Any


def trainable(weights: Any) -> Trainable:
    """Built in NumPy, since each JAX operation out here would be compiled on its own."""
    moments = np.zeros((), np.int32), np.zeros_like(weights), np.zeros_like(weights)
    return Trainable(weights, weights.copy(), optax.ScaleByAdamState(*moments))


@dataclass(frozen=True)
class Descent:
    decay_updates: int
    target_rate: float
    averaging: float

    def decay(self, updates: Array) -> Array | float:
        # By the count of updates, not by the steps left, so a longer run begins as a shorter one.
        return (
            1 / (1 + updates.astype(jnp.float32) / self.decay_updates)
            if self.decay_updates
            else 1.0
        )

    def step(self, network: Trainable, gradient: Array, size: float, updates: Array) -> Trainable:
        direction, optimiser = optax.scale_by_adam().update(gradient, network.optimiser)
        weights = network.weights - size * self.decay(updates) * direction
        target: Any = optax.incremental_update(weights, network.target, self.target_rate)
        return Trainable(weights, target, optimiser)

    def average(self, average: Array, weights: Array, updates: Array) -> Any:
        # A young average spans only the last tenth of the updates, so that it does not lag.
        rate = jnp.maximum(self.averaging, 10 / (updates.astype(jnp.float32) + 10))
        return optax.incremental_update(weights, average, rate)
