"""Proximal policy optimisation: the clipped objective, with value and entropy terms."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.learners.descent import Descent, LearnerState
from tiers.learners.distributions import DISTRIBUTIONS, Distribution
from tiers.learners.network import Network


class Samples(NamedTuple):
    inputs: Array
    action: Array
    log_probability: Array  # under the policy that acted
    advantage: Array
    target: Array  # for the critic


def advantages(errors: Array, decay: Array) -> Array:
    """Generalised advantage estimates from one-step errors. The first axis runs back in time."""

    def back(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = step[0] + step[1] * later
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros_like(errors[0]), (errors, decay))[1]


@dataclass(frozen=True)
class PPOLearner:
    """Its weights are the actor's, a Gaussian's log deviations, and then the critic's."""

    inputs: int
    actions: int
    distribution: str
    hidden: tuple[int, ...]
    critic_hidden: tuple[int, ...]
    deviation: float
    learning_rate: float
    descent: Descent
    clip: float
    value_weight: float
    entropy_weight: float
    largest_gradient: float

    @property
    def _actor(self) -> Network:
        outputs = self.actions * (2 if self.distribution == "beta" else 1)
        return Network((self.inputs, *self.hidden, outputs))

    @property
    def _critic(self) -> Network:
        return Network((self.inputs, *self.critic_hidden, 1))

    @property
    def _deviations(self) -> int:
        return self.actions * (self.distribution == "gaussian")

    def init(self, generator: np.random.Generator) -> LearnerState:
        deviations = np.full(self._deviations, np.log(self.deviation), np.float32)
        parts = self._actor.init(generator), deviations, self._critic.init(generator)
        return LearnerState.of(parts[0].__array_namespace__().concatenate(parts))

    def policy(self, weights: Array, inputs: Array) -> Distribution:
        actor, deviations, _ = self._split(weights)
        outputs = self._actor(actor, inputs), jnp.tile(deviations[None], (len(inputs), 1))
        return DISTRIBUTIONS[self.distribution](jnp.concatenate(outputs, axis=1))

    def value(self, weights: Array, inputs: Array) -> Array:
        return self._critic(self._split(weights)[2], inputs)[:, 0]

    def loss(self, weights: Array, batch: Samples) -> tuple[Array, Array]:
        """Also the critic's squared error, the entropy, and the share of ratios out of range."""
        policy = self.policy(weights, batch.inputs)
        ratio = jnp.exp(policy.log_probability(batch.action) - batch.log_probability)
        clipped = jnp.clip(ratio, 1 - self.clip, 1 + self.clip)
        gain = jnp.minimum(ratio * batch.advantage, clipped * batch.advantage).mean()
        error = jnp.mean((self.value(weights, batch.inputs) - batch.target) ** 2)
        entropy = policy.entropy().mean()
        loss = self.value_weight * error - gain - self.entropy_weight * entropy
        return loss, jnp.stack([error, entropy, (ratio != clipped).mean()])

    def update(self, state: LearnerState, batch: Samples) -> tuple[LearnerState, Array]:
        gradient, metrics = jax.grad(self.loss, has_aux=True)(state.network.weights, batch)
        gradient /= jnp.maximum(jnp.linalg.norm(gradient) / self.largest_gradient, 1)
        return self.descent.advance(state, gradient, self.learning_rate), metrics

    def _split(self, weights: Array) -> list[Array]:
        return list(jax.lax.split(weights, (self._actor.size, self._deviations, self._critic.size)))
