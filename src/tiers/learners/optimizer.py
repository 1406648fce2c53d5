"""How weights move: by Optax, with a shrinking step size, a target copy and an average."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from tiers._system.trees import on_host
from tiers.checks import known_names
from tiers.errors import OptionError

_NAMES = "adam", "adamw", "lion", "nadam", "radam", "rmsprop", "sgd"


class Trainable(NamedTuple):
    weights: Any
    target: Any
    optimizer: Any


class NetworkState(NamedTuple):
    """Of a learner with one tree of weights."""

    network: Trainable
    average: Any
    updates: Array

    def weights(self, *, training: bool = True) -> Any:
        return self.network.weights if training else self.average


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    # Adam; or the name of one of Optax's, or a function from a step size to one; or one that is
    # complete, to which `learning_rate` and `decay_updates` do not apply.
    rule: Any = None
    learning_rate: float = 1e-3
    decay_updates: int = 0
    target_rate: float = 0.01
    averaging: float = 0.002

    @classmethod
    def of(cls, agent: Any, learning_rate: float) -> Self:
        """By the agent's options."""
        return cls(
            rule=agent.optimizer,
            learning_rate=learning_rate,
            decay_updates=agent.decay_updates,
            target_rate=getattr(agent, "target_rate", 1),
            averaging=agent.averaging,
        )

    def init(self, weights: Any) -> NetworkState:
        return NetworkState._make((self.trainable(weights), _copy(weights), np.zeros((), np.int32)))

    def update(self, state: NetworkState, gradient: Any) -> NetworkState:
        network = self.step(state.network, gradient, state.updates)
        average = self.average(state.average, network.weights, state.updates)
        return NetworkState(network, average, state.updates + 1)

    def trainable(self, weights: Any) -> Trainable:
        if self.rule is not None:
            return Trainable(weights, _copy(weights), on_host(self._transformation.init(weights)))
        # Optax would compile its zeros.
        mu, nu = (
            jax.tree.map(lambda x: x.__array_namespace__().zeros_like(x), weights) for _ in range(2)
        )
        adam = optax.ScaleByAdamState(np.zeros((), np.int32), mu, nu)
        return Trainable(weights, _copy(weights), adam)

    def step(self, network: Trainable, gradient: Any, updates: Array) -> Trainable:
        change, state = self._transformation.update(gradient, network.optimizer, network.weights)
        size = 1.0 if hasattr(self.rule, "update") else self.decay(updates)
        size = -self.learning_rate * size if self.rule is None else size
        weights = jax.tree.map(lambda old, change: old + size * change, network.weights, change)
        return Trainable(weights, _blend(self.target_rate, weights, network.target), state)

    def decay(self, updates: Array) -> Array | float:
        # By the count of updates, not by the steps left, so a longer run begins as a shorter one.
        return 1 / (1 + updates.astype("f4") / self.decay_updates) if self.decay_updates else 1.0

    def average(self, average: Any, weights: Any, updates: Array) -> Any:
        # A young average spans only the last tenth of the updates, so that it does not lag.
        return _blend(
            jnp.maximum(self.averaging, 10 / (updates.astype("f4") + 10)), weights, average
        )

    @property
    def _transformation(self) -> Any:
        if self.rule is None:
            return optax.scale_by_adam()
        rule = getattr(optax, self.rule) if isinstance(self.rule, str) else self.rule
        return rule if hasattr(rule, "update") else rule(self.learning_rate)


def checked_optimizer(name: str, value: Any) -> Any:
    if isinstance(value, str):
        known_names(f"{name} cannot be", [value], _NAMES)
    elif not (callable(value) or isinstance(value, optax.GradientTransformation)):
        raise OptionError(f"{name} must be one of Optax's, such as optax.adamw, not {value!r}.")
    return value


def _blend(rate: Any, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda new, old: rate * new + (1 - rate) * old, new, old)


def _copy(weights: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.copy(), weights)
