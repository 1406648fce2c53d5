"""Proximal policy optimisation: the clipped objective, with value and entropy terms."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from tiers.learners.base import Learner
from tiers.learners.optimizer import NetworkState, Optimizer
from tiers.networks.adapters import build_network
from tiers.networks.distributions import DISTRIBUTIONS, Distribution
from tiers.networks.mlp import MLP

_MASK_WEIGHT = 0.05


class Samples(NamedTuple):
    inputs: Array
    action: Array
    log_probability: Array  # under the policy that acted
    advantage: Array
    target: Array  # for the critic
    weight: Any = None  # 0 for a row to leave out
    allowed: Any = None  # the actions, if there is a mask
    # The weight of the mean log probability. Unlike entropy, that pulls at a nearly dead action.
    barrier: Any = None


def advantages(errors: Array, decay: Array) -> Array:
    """Generalised advantage estimates from one-step errors. The first axis runs back in time."""

    def back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = step[0] + step[1] * later
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros_like(errors[0]), (errors, decay))[1]


@dataclass(frozen=True, kw_only=True)
class PPOLearner(Learner):
    """Its weights are the actor's, a Gaussian's log deviations, and then the critic's."""

    metrics = "critic_loss_0", "entropy", "clipped"

    distribution: str
    actor: Any
    critic: Any
    optimizer: Optimizer
    deviation: float
    clip: float
    value_weight: float
    entropy_weight: float
    largest_gradient: float
    objectives: int = 1  # each of which has a value

    @cached_property
    def _actor(self) -> Any:
        outputs = self.actions * (2 if self.distribution == "beta" else 1)
        return build_network(self.actor, self.inputs, outputs)

    @cached_property
    def _critic(self) -> Any:
        return build_network(self.critic, self.inputs, self.objectives)

    @property
    def _deviations(self) -> int:
        return self.actions * (self.distribution == "gaussian")

    def init(self, generator: np.random.Generator) -> NetworkState:
        deviations = np.full(self._deviations, np.log(self.deviation), np.float32)
        parts = self._actor.init(generator), deviations, self._critic.init(generator)
        if isinstance(self.actor, MLP):  # One vector, as each of them is.
            return self.optimizer.init(parts[0].__array_namespace__().concatenate(parts))
        return self.optimizer.init(parts)

    def policy_parameters(self, state: NetworkState, *, training: bool) -> Any:
        return state.weights(training=training)

    def act(self, parameters: Any, inputs: Array, key: Any, allowed: Any = None) -> Array:
        policy = self.policy(parameters, inputs, allowed)
        return policy.likeliest() if key is None else policy.sample(key)

    def policy(self, weights: Any, inputs: Array, allowed: Any = None) -> Distribution:
        actor, deviations, _ = self._split(weights)
        outputs = self._actor(actor, inputs), jnp.tile(deviations[None], (len(inputs), 1))
        policy: Any = DISTRIBUTIONS[self.distribution](jnp.concatenate(outputs, axis=1))
        return policy if allowed is None else policy.within(allowed)

    def value(self, weights: Any, inputs: Array) -> Array:
        return self._critic(self._split(weights)[2], inputs)

    def loss(self, weights: Any, batch: Samples) -> tuple[Array, dict[str, Array]]:
        policy: Any = self.policy(weights, batch.inputs, batch.allowed)
        ratio = jnp.exp(policy.log_probability(batch.action) - batch.log_probability)
        clipped = jnp.clip(ratio, 1 - self.clip, 1 + self.clip)
        gain = jnp.minimum(ratio * batch.advantage, clipped * batch.advantage).mean()
        errors = (self.value(weights, batch.inputs) - batch.target) ** 2
        error = jnp.mean(errors if batch.weight is None else errors * batch.weight[:, None])
        entropy = policy.entropy().mean()
        loss = self.value_weight * error - gain - self.entropy_weight * entropy
        if batch.barrier is not None and self.distribution == "categorical":
            loss -= batch.barrier * policy.logs.mean(where=batch.allowed)
        if batch.allowed is not None:  # So that a policy which is given no mask shuns the others.
            loss -= _MASK_WEIGHT * policy.log_allowed.mean()
        return loss, dict(
            zip(self.metrics, (error, entropy, (ratio != clipped).mean()), strict=True)
        )

    def update(self, state: NetworkState, batch: Samples, key: Array) -> tuple[NetworkState, Any]:
        gradient, metrics = jax.grad(self.loss, has_aux=True)(state.network.weights, batch)
        excess = jnp.maximum(optax.tree.norm(gradient) / self.largest_gradient, 1)
        return self.optimizer.update(state, jax.tree.map(lambda x: x / excess, gradient)), metrics

    def _split(self, weights: Any) -> Any:
        if isinstance(weights, tuple):
            return weights
        return jax.lax.split(weights, (self._actor.size, self._deviations, self._critic.size))
