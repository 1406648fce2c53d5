"""The deterministic actor-critic: TD3, or DDPG with one critic, no delay and no smoothing."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.fusion import once
from tiers._system.trees import stack, unstack
from tiers.core import random
from tiers.learners.base import Learner, Transitions
from tiers.learners.optimizer import Optimizer, Trainable
from tiers.networks.adapters import Network, build_network, network_of
from tiers.networks.mlp import MLP


class TD3State(NamedTuple):
    actor: Trainable
    critics: Trainable
    average_actor: Any
    updates: Array

    def as_kept(self) -> TD3State:
        """With the policy that was kept as the actor in training."""
        weights, target = (jax.tree.map(np.copy, self.average_actor) for _ in range(2))
        return self._replace(actor=self.actor._replace(weights=weights, target=target))


class ExplorationNoise(NamedTuple):
    """How rows of actions are disturbed."""

    offset: Array
    is_random: Array
    random_action: Array

    @classmethod
    def sample(cls, key: Array, rows: int, actions: int, deviation: Any, share: Any) -> Self:
        draws = random.uniform(key, (rows, 2 * actions + 1), -1, 1)
        choice, random_action, quantile = jax.lax.split(draws, (1, actions, actions), axis=1)
        normal = random.normal_from(quantile * 0.999999)
        return cls(deviation * normal, choice < 2 * share - 1, random_action)

    def __call__(self, action: Array) -> Array:
        return jnp.where(self.is_random, self.random_action, jnp.clip(action + self.offset, -1, 1))


@dataclass(frozen=True, kw_only=True)
class TD3Learner(Learner):
    """Actions lie in [-1, 1]. With a `value_range`, targets are clipped to it."""

    actor: Any = MLP()  # noqa: RUF009
    critic: Any = MLP()  # noqa: RUF009
    critics: int = 2
    actor_optimizer: Optimizer = Optimizer()  # noqa: RUF009
    critic_optimizer: Optimizer = Optimizer()  # noqa: RUF009
    target_noise: float = 0.2
    policy_delay: int = 2
    action_penalty: float = 0.0
    noise: float = 0.1
    random_actions: float = 0.0
    squashed: bool = False  # Values go through a sigmoid, onto [-1, 0].
    starting_logit: float = -3.0  # of that sigmoid, which is a value of -0.05
    # The losses count values in these units. Adam's epsilon decides if a saturated critic recovers.
    value_unit: float = 1

    @classmethod
    def of(cls, agent: Any, network: Any = None, **changes: Any) -> Self:
        """By the agent's options."""
        names = "critics", "target_noise", "policy_delay", "action_penalty", "noise"
        options = {name: getattr(agent, name) for name in (*names, "random_actions")}
        return cls(
            actor=network or network_of(agent, layer_norm=bool(agent.actor_layer_norm)),
            critic=network or network_of(agent),
            actor_optimizer=Optimizer.of(agent, agent.actor_learning_rate),
            critic_optimizer=Optimizer.of(agent, agent.critic_learning_rate),
            **options | changes,
        )

    def without_exploration(self, actions: int) -> Self:
        return replace(self, actions=actions, noise=0, random_actions=0)

    @cached_property
    def _actor(self) -> Network:
        return build_network(self.actor, self.inputs, self.actions)

    @cached_property
    def _critic(self) -> Network:
        return build_network(self.critic, self.inputs + self.actions, 1)

    def init(self, generator: np.random.Generator) -> TD3State:
        actor = self.actor_optimizer.init(self._actor.init(generator))
        critics = stack([self._critic.init(generator) for _ in range(self.critics)])
        return TD3State(actor.network, self.critic_optimizer.trainable(critics), *actor[1:])

    def policy_parameters(self, state: TD3State, *, training: bool) -> Any:
        return state.actor.weights if training else state.average_actor

    def act(self, parameters: Any, inputs: Array, key: Any = None) -> Array:
        action = jnp.tanh(self._actor(parameters, inputs))
        if key is None:
            return action
        return ExplorationNoise.sample(key, *action.shape, self.noise, self.random_actions)(action)  # type: ignore[call-arg]

    def value(self, critics: Any, inputs: Array, action: Array, count: int) -> Array:
        """A row for each of the first `count` critics."""
        both = jnp.concatenate([inputs, action], axis=1)
        outputs = jnp.stack([self._critic(one, both)[:, 0] for one in unstack(critics)[:count]])
        return -jax.nn.sigmoid(outputs + self.starting_logit) if self.squashed else outputs

    def worth(self, critics: Any, batch: Any, action: Array) -> Array:
        """What the actor climbs."""
        return self.value(critics, batch.inputs, action, 1)

    def update(
        self, state: TD3State, batch: Transitions, key: Array, used: Any = 1
    ) -> tuple[TD3State, dict[str, Array]]:
        """`used` is a row, with 0 for actions that are padding."""
        targets = once(self._targets(state, batch, used, key))

        def critic_loss(critics: Any) -> tuple[Array, dict[str, Array]]:
            values = self.value(critics, batch.inputs, batch.action * used, self.critics)
            loss = jnp.mean((values - targets[None]) ** 2)
            return self.value_unit**2 * loss, {"critic_loss": loss, "value": values.mean()}

        gradient, metrics = jax.grad(critic_loss, has_aux=True)(state.critics.weights)
        critics = self.critic_optimizer.step(state.critics, gradient, state.updates)

        def actor_loss(actor: Any) -> Array:
            raw = self._actor(actor, batch.inputs)
            value = self.worth(critics.weights, batch, jnp.tanh(raw) * used)
            # Penalised before the tanh, where a saturated actor still feels the pull.
            return self.action_penalty * jnp.mean(raw**2) - self.value_unit * value.mean()

        def improve(actor: Trainable) -> Trainable:
            gradient = jax.grad(actor_loss)(actor.weights)
            return self.actor_optimizer.step(actor, gradient, state.updates)

        if self.policy_delay == 1:
            actor = improve(state.actor)
        else:
            due = state.updates % self.policy_delay == 0
            actor = jax.lax.cond(due, improve, lambda actor: actor, state.actor)
        average = self.actor_optimizer.average(state.average_actor, actor.weights, state.updates)
        return TD3State(actor, critics, average, state.updates + 1), metrics

    def _targets(self, state: TD3State, batch: Transitions, used: Any, key: Array) -> Array:
        action = self.act(state.actor.target, batch.next_inputs)
        if self.target_noise:
            noise = jnp.clip(random.normal(key, action.shape), -2.5, 2.5)
            action = jnp.clip(action + self.target_noise * noise, -1, 1)
        values = self.value(state.critics.target, batch.next_inputs, action * used, self.critics)
        if self.value_range is None:
            return batch.reward + batch.discount * values.min(0)
        lowest, highest = self.value_range
        return jnp.maximum(
            batch.reward + batch.discount * jnp.minimum(values.min(0), highest), lowest
        )
