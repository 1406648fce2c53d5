"""How a network's weights move: Adam, a shrinking step size, a target copy and an average."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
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


class LearnerState(NamedTuple):
    """Of a learner with one vector of weights."""

    network: Trainable
    average: Array
    updates: Array

    @classmethod
    def of(cls, weights: np.ndarray) -> Self:
        return cls._make((trainable(weights), weights.copy(), np.zeros((), np.int32)))

    def weights(self, *, training: bool) -> Array:
        return self.network.weights if training else self.average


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

    def advance(self, state: LearnerState, gradient: Array, size: float) -> LearnerState:
        network = self.step(state.network, gradient, size, state.updates)
        average = self.average(state.average, network.weights, state.updates)
        return LearnerState(network, average, state.updates + 1)


def repeat(
    learner: Any, state: Any, sample: Callable[[Array], Any], count: Array, key: Array
) -> tuple[Any, Array]:
    """`count` updates, each on a batch from a key of its own, and the totals of their metrics."""

    def update(index: Array, loop: tuple[Any, Array]) -> tuple[Any, Array]:
        state, metrics = learner.update(loop[0], sample(jax.random.fold_in(key, index)))
        return state, loop[1] + metrics.astype(jnp.float32)

    return jax.lax.fori_loop(np.int32(0), count, update, (state, np.zeros(2, np.float32)))
