"""SAC (Haarnoja et al., 2018, arXiv 1812.05905) with Equinox networks, as HAC's lower level.

tiers train examples.sac_level:agent tiers/PendulumGoal-v0
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import tiers


class State(NamedTuple):
    actor: Any
    critics: Any
    log_temperature: Any


@dataclass(frozen=True, kw_only=True)
class SAC(tiers.Learner):
    metrics = "critic_loss", "value", "entropy"

    network: Any = partial(eqx.nn.MLP, width_size=64, depth=2)  # noqa: RUF009
    learning_rate: float = 3e-3
    first_temperature: float = 1e-3  # HAC's values lie in [-1, 0].

    @cached_property
    def actor(self):
        return tiers.build_network(self.network, self.inputs, 2 * self.actions)

    @cached_property
    def critic(self):
        return tiers.build_network(self.network, self.inputs + self.actions, 1)

    @cached_property
    def optimizer(self):
        return tiers.Optimizer(
            learning_rate=self.learning_rate, decay_updates=2000, target_rate=0.1
        )

    def init(self, generator):
        critics = self.critic.init(generator), self.critic.init(generator)
        weights = self.actor.init(generator), critics, np.log([self.first_temperature], dtype="f4")
        return State(*map(self.optimizer.init, weights))

    def policy_parameters(self, state, *, training):
        return state.actor.weights(training=training)

    def act(self, parameters, inputs, key):
        if key is None:
            return jnp.tanh(self.actor(parameters, inputs)[:, : self.actions])
        return self.sample(parameters, inputs, key)[0]

    def sample(self, actor, inputs, key):
        """Actions, and their log probabilities."""
        mean, log_deviation = jnp.split(self.actor(actor, inputs), 2, axis=1)
        log_deviation = jnp.clip(log_deviation, -5, 1)
        noise = jax.random.normal(key, mean.shape, jnp.float32)
        action = jnp.tanh(mean + jnp.exp(log_deviation) * noise)
        logs = jax.scipy.stats.norm.logpdf(noise) - log_deviation - jnp.log(1 - action**2 + 1e-6)
        return action, logs.sum(1)

    def values(self, critics, inputs, action):
        both = jnp.concatenate([inputs, action], axis=1)
        return jnp.stack([self.critic(weights, both)[:, 0] for weights in critics])

    def update(self, state, batch, key):
        keys, [temperature] = jax.random.split(key), jnp.exp(state.log_temperature.weights())
        action, logs = self.sample(state.actor.weights(), batch.next_inputs, keys[0])
        future = self.values(state.critics.network.target, batch.next_inputs, action).min(0)
        targets = batch.reward + batch.discount * (future - temperature * logs)
        targets = jnp.clip(targets, *self.value_range or (None, None))

        def critic_loss(critics):
            return jnp.mean((self.values(critics, batch.inputs, batch.action) - targets[None]) ** 2)

        loss, gradient = jax.value_and_grad(critic_loss)(state.critics.weights())
        critics = self.optimizer.update(state.critics, gradient)

        def actor_loss(actor):
            action, logs = self.sample(actor, batch.inputs, keys[1])
            values = self.values(critics.weights(), batch.inputs, action).min(0)
            return jnp.mean(temperature * logs - values), -logs.mean()

        gradient, entropy = jax.grad(actor_loss, has_aux=True)(state.actor.weights())
        actor = self.optimizer.update(state.actor, gradient)
        # The temperature falls while the entropy is above its target, -1 for each action.
        log_temperature = self.optimizer.update(state.log_temperature, entropy[None] + self.actions)
        metrics = {"critic_loss": loss, "value": targets.mean(), "entropy": entropy}
        return State(actor, critics, log_temperature), metrics


agent = tiers.HAC(levels=[tiers.Level(learner=SAC()), tiers.Level()])
