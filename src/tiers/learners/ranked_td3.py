"""TD3 with a value for each need beside the reward's, whose slopes the actor follows in shares."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.learners.td3 import TD3Learner
from tiers.networks.adapters import Network, build_network


class RankedTransitions(NamedTuple):
    """As `Transitions`, with a column of `reward` for each objective."""

    inputs: Array
    action: Array
    reward: Array
    discount: Array
    next_inputs: Array
    shares: Array


@dataclass(frozen=True)
class _SideBySide:
    """A network for each output, since a shared one would serve only the largest values."""

    network: Network
    count: int

    def init(self, generator: np.random.Generator) -> Any:
        return tuple(self.network.init(generator) for _ in range(self.count))

    def __call__(self, weights: Any, inputs: Array) -> Array:
        return jnp.concatenate([self.network(own, inputs) for own in weights], axis=1)[:, None]


@dataclass(frozen=True, kw_only=True)
class RankedTD3Learner(TD3Learner):
    objectives: int = 1

    @cached_property
    def _critic(self) -> _SideBySide:
        network = build_network(self.critic, self.inputs + self.actions, 1)
        return _SideBySide(network, self.objectives)

    def worth(self, critics: Any, batch: Any, action: Array) -> Array:
        """Each objective's slope counts by its share, whatever its size."""

        def slope(index: int) -> Array:
            found = jax.grad(lambda x: self.value(critics, batch.inputs, x, 1)[..., index].sum())(
                jax.lax.stop_gradient(action)
            )
            return batch.shares[index] * found / (jnp.mean(found**2) ** 0.5 + 1e-12)

        return (sum(map(slope, range(self.objectives))) * action).sum(1)
