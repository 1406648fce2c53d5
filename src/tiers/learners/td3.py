"""The deterministic actor-critic: TD3, or DDPG with one critic, no delay and no smoothing."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers import chance
from tiers.fusion import once
from tiers.learners.descent import Descent, Trainable, stack, trainable
from tiers.learners.network import Network

# Values are any number; or lie in [-1, 0], by clipping the targets or by a sigmoid as well.
Values = Literal["free", "clipped", "squashed"]

# A squashed critic starts here, which is a value of -0.05.
_STARTING_LOGIT = -3.0


class Transitions(NamedTuple):
    inputs: Array
    action: Array
    reward: Array
    discount: Array  # zero where there is nothing to bootstrap from
    next_inputs: Array


class LearnerState(NamedTuple):
    actor: Trainable
    critics: Trainable
    average_actor: Array
    updates: Array

    def as_kept(self) -> "LearnerState":
        """With the policy that was kept as the actor in training."""
        kept = self.average_actor
        return self._replace(actor=self.actor._replace(weights=kept.copy(), target=kept.copy()))


@dataclass(frozen=True)
class TD3Learner:
    """Actions lie in [-1, 1]."""

    inputs: int
    actions: int
    hidden: tuple[int, ...]
    critics: int
    actor_learning_rate: float
    critic_learning_rate: float
    descent: Descent
    target_noise: float
    policy_delay: int
    action_penalty: float
    values: Values
    layer_norm: bool = False

    @property
    def _actor(self) -> Network:
        return Network((self.inputs, *self.hidden, self.actions))

    @property
    def _critic(self) -> Network:
        return Network((self.inputs + self.actions, *self.hidden, 1), self.layer_norm)

    def init(self, generator: np.random.Generator) -> LearnerState:
        actor = self._actor.init(generator)
        critics = stack([self._critic.init(generator) for _ in range(self.critics)])
        no_updates = np.zeros((), np.int32)
        return LearnerState._make((trainable(actor), trainable(critics), actor.copy(), no_updates))

    def act(self, actor: Array, inputs: Array) -> Array:
        return jnp.tanh(self._actor(actor, inputs))

    def value(self, critics: Array, inputs: Array, action: Array) -> Array:
        """One row for each critic."""
        both = jnp.concatenate([inputs, action], axis=1)
        outputs = jnp.stack([self._critic(weights, both)[:, 0] for weights in critics])
        return -jax.nn.sigmoid(outputs + _STARTING_LOGIT) if self.values == "squashed" else outputs

    def update(
        self, state: LearnerState, batch: Transitions, used: Array, key: Array
    ) -> tuple[LearnerState, Array]:
        """One step, and its (critic loss, mean value). `used` is 0 for actions that are padding."""
        used = used[None]
        targets = once(self._targets(state, batch, used, key))
        descend = partial(self.descent.step, updates=state.updates)

        def critic_loss(critics: Array) -> tuple[Array, Array]:
            values = self.value(critics, batch.inputs, batch.action * used)
            loss = jnp.mean((values - targets[None]) ** 2)
            return loss, jnp.stack([loss, values.mean()])

        gradient, metrics = jax.grad(critic_loss, has_aux=True)(state.critics.weights)
        critics = descend(state.critics, gradient, self.critic_learning_rate)

        def actor_loss(actor: Array) -> Array:
            raw = self._actor(actor, batch.inputs)
            value = self.value(critics.weights[:1], batch.inputs, jnp.tanh(raw) * used)
            # Penalised before the tanh, where a saturated actor still feels the pull.
            return self.action_penalty * jnp.mean(raw**2) - value.mean()

        def improve(actor: Trainable) -> Trainable:
            gradient = jax.grad(actor_loss)(actor.weights)
            return descend(actor, gradient, self.actor_learning_rate)

        if self.policy_delay == 1:
            actor = improve(state.actor)
        else:
            due = state.updates % self.policy_delay == 0
            actor = jax.lax.cond(due, improve, lambda actor: actor, state.actor)
        average = self.descent.average(state.average_actor, actor.weights, state.updates)
        return LearnerState(actor, critics, average, state.updates + 1), metrics

    def _targets(self, state: LearnerState, batch: Transitions, used: Array, key: Array) -> Array:
        action = self.act(state.actor.target, batch.next_inputs)
        if self.target_noise:
            noise = jnp.clip(chance.normal(key, action.shape), -2.5, 2.5)
            action = jnp.clip(action + self.target_noise * noise, -1, 1)
        future = self.value(state.critics.target, batch.next_inputs, action * used).min(0)
        if self.values == "free":
            return batch.reward + batch.discount * future
        return jnp.maximum(batch.reward + batch.discount * jnp.minimum(future, 0), -1)
