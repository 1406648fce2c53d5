"""How a network's weights move: Adam, a shrinking step size, a target copy and an average."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_MEAN_DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.999, 1e-8
# By then the moments have long been unbiased, and the count cannot overflow.
_MOST_COUNTED = 2**30


class Adam(NamedTuple):
    """Kingma and Ba, 2015. Importing a library for it would be a tenth of a warm start."""

    count: Any
    mu: Any  # the running mean of the gradient
    nu: Any  # and of its square

    def direction(self, gradient: Array) -> tuple[Array, "Adam"]:
        count = jnp.minimum(self.count + 1, _MOST_COUNTED)
        mu = (1 - _MEAN_DECAY) * gradient + _MEAN_DECAY * self.mu
        nu = (1 - _SQUARE_DECAY) * gradient**2 + _SQUARE_DECAY * self.nu
        mean = mu / (1 - np.float32(_MEAN_DECAY) ** count)
        square = nu / (1 - np.float32(_SQUARE_DECAY) ** count)
        return mean / (jnp.sqrt(square) + _EPSILON), Adam(count, mu, nu)


class Trainable(NamedTuple):
    weights: Array
    target: Array
    optimiser: Adam


def trainable(weights: Any) -> Trainable:
    """Built in NumPy, since each JAX operation out here would be compiled on its own."""
    moments = np.zeros((), np.int32), *map(weights.__array_namespace__().zeros_like, [weights] * 2)
    return Trainable(weights, weights.copy(), Adam(*moments))


def stack(arrays: Any) -> Any:
    """In NumPy, unless they are abstract."""
    return arrays[0].__array_namespace__().stack(arrays)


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
        direction, optimiser = network.optimiser.direction(gradient)
        weights = network.weights - size * self.decay(updates) * direction
        target = self.target_rate * weights + (1 - self.target_rate) * network.target
        return Trainable(weights, target, optimiser)

    def average(self, average: Array, weights: Array, updates: Array) -> Array:
        # A young average spans only the last tenth of the updates, so that it does not lag.
        rate = jnp.maximum(self.averaging, 10 / (updates.astype(jnp.float32) + 10))
        return rate * weights + (1 - rate) * average

    def advance(self, state: LearnerState, gradient: Array, size: float) -> LearnerState:
        network = self.step(state.network, gradient, size, state.updates)
        average = self.average(state.average, network.weights, state.updates)
        return LearnerState(network, average, state.updates + 1)


def repeat(
    update: Callable[[Array, Any], tuple[Any, Array]], state: Any, count: Any, metrics: int = 2
) -> tuple[Any, Array]:
    """The state after `count` turns of `update(index, state)`, and the totals of its metrics."""

    def turn(index: Array, loop: tuple[Any, Array]) -> tuple[Any, Array]:
        state, measured = update(index, loop[0])
        return state, loop[1] + measured.astype(jnp.float32)

    return jax.lax.fori_loop(np.int32(0), count, turn, (state, np.zeros(metrics, np.float32)))
