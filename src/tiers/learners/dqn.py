"""Deep Q-learning, for one reward or for many at once."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.fusion import once
from tiers.core import random
from tiers.core.agent import Mean
from tiers.learners.base import Learner, repeat
from tiers.learners.epsilon_greedy import among, best_allowed
from tiers.learners.optimizer import NetworkState, Optimizer, Trainable
from tiers.networks.adapters import Network, build_network, network_of

# A squashed network starts here, which is a value of 0.12.
_STARTING_LOGIT = -2.0
_MARGIN = 0.3


class QBatch(NamedTuple):
    """Values have the axes [batch, actions, heads], and each head has its own reward."""

    inputs: Array
    weight: Array  # how much the row says about each value; 0 for actions that it did not take
    reward: Array  # [batch, heads]
    discount: Array  # likewise; zero where there is nothing to bootstrap from
    next_inputs: Array
    allowed: Array | None = None  # [batch, actions]: what can be done next, if not everything
    offered: Array | None = None  # likewise, what could have been done

    def among_allowed(self, values: Array) -> Array:
        return among(values, self.allowed)

    def excess(self, values: Array) -> Array:
        """How far masked actions lie above where a policy that is given no mask shuns them."""
        assert self.offered is not None
        best = among(values, self.offered).max(1, keepdims=True)
        return jnp.maximum(values - (best - _MARGIN * abs(best)), 0) * ~self.offered[:, :, None]

    def targets(self, future: Array) -> Array:
        return self.reward[:, None] + self.discount[:, None] * future


@dataclass(frozen=True, kw_only=True)
class ValueLearner(Learner):
    """It values discrete actions, and explores by epsilon-greedy."""

    optimizer: Optimizer
    heads: int = 1

    @abstractmethod
    def values(self, parameters: Any, inputs: Array) -> Array:
        """[batch, actions, heads]"""

    def policy_parameters(self, state: Any, *, training: bool) -> Any:
        return state.weights(training=training)

    def act(
        self, parameters: Any, inputs: Array, key: Any, epsilon: Any = 0.0, allowed: Any = None
    ) -> Array:
        """For one row of inputs, by the first head."""
        values = self.values(parameters, inputs)[0][:, 0]
        return best_allowed(values, epsilon, key, allowed)[None]

    def train(
        self, state: Any, sample: Callable[[Array], QBatch], size: int, count: Array, key: Array
    ) -> tuple[Any, dict[str, Mean]]:
        """`count` updates. `sample` makes a batch from `size` random numbers."""

        def update(index: Array, state: Any) -> tuple[Any, Any]:
            return self.update(state, sample(random.bits(random.fold_in(key, index), size)), key)

        return repeat(update, state, count, self.metrics)


@dataclass(frozen=True, kw_only=True)
class DQNLearner(ValueLearner):
    network: Any
    double: bool = False
    dueling: bool = False
    action_gap: float = 0
    squashed: bool = False  # values lie in [0, 1], by a sigmoid, and the loss is cross-entropy

    @classmethod
    def of(cls, agent: Any, inputs: int, actions: int, **changes: Any) -> Self:
        """By the agent's options."""
        options = {name: getattr(agent, name) for name in ("double", "dueling", "action_gap")}
        options |= {
            "network": network_of(agent),
            "optimizer": Optimizer.of(agent, agent.learning_rate),
        }
        return cls(inputs=inputs, actions=actions, **options | changes)

    @cached_property
    def _network(self) -> Network:
        return build_network(self.network, self.inputs, (self.actions + self.dueling) * self.heads)

    def init(self, generator: np.random.Generator) -> NetworkState:
        return self.optimizer.init(self._network.init(generator))

    def values(self, parameters: Any, inputs: Array) -> Array:
        return self._squash(self._outputs(parameters, inputs))

    def update(self, state: NetworkState, batch: QBatch, key: Array) -> tuple[NetworkState, Any]:
        network = state.network
        outputs, pull_back = jax.vjp(lambda w: self._outputs(w, batch.inputs), network.weights)
        values = self._squash(outputs)
        best = among(values, batch.offered).max(1, keepdims=True)
        targets = batch.targets(self._future(network, batch)[:, None])
        if self.action_gap:
            # Both lower the worse actions further, and leave the best one the best (Bellemare et
            # al., 2016). An action that changes nothing would be taken again, so is valued as such.
            stayed = (batch.inputs == batch.next_inputs).all(1)[:, None, None]
            lowered = targets - self.action_gap * (best - values)
            targets = jnp.where(stayed, batch.targets(values), lowered)
        errors = once(values - (jnp.maximum(targets, 0) if self.squashed else targets))
        share = 1 / (len(values) * self.heads)
        # With either loss, the gradient at the outputs is the error.
        pull = batch.weight * errors
        if batch.offered is not None:
            pull += batch.excess(values) / self.actions
        [gradient] = pull_back(share * pull)
        metrics = {"critic_loss": share * (batch.weight * errors**2).sum(), "value": best.mean()}
        return self.optimizer.update(state, gradient), metrics

    def _outputs(self, weights: Any, inputs: Array) -> Array:
        outputs = self._network(weights, inputs).reshape(len(inputs), -1, self.heads)
        if not self.dueling:
            return outputs
        shared, own = jax.lax.split(outputs, (1, self.actions), axis=1)
        return shared + own

    def _squash(self, outputs: Array) -> Array:
        return jax.nn.sigmoid(outputs + _STARTING_LOGIT) if self.squashed else outputs

    def _future(self, network: Trainable, batch: QBatch) -> Array:
        outputs = batch.among_allowed(self._outputs(network.target, batch.next_inputs))
        if self.double:
            choosing = batch.among_allowed(self._outputs(network.weights, batch.next_inputs))
            outputs = jnp.where(choosing == choosing.max(1, keepdims=True), outputs, -jnp.inf)
        return self._squash(outputs.max(1))


def one_hot(choices: Array, count: int) -> Array:
    return choices[:, None] == np.arange(count)[None]
