"""Proximal policy optimisation (Schulman, Wolski, Dhariwal, Radford and Klimov, 2017)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.trees import take
from tiers.core import random
from tiers.core.agent import Agent, Metrics
from tiers.core.charts import Chart
from tiers.core.env import Step
from tiers.core.options import option
from tiers.core.shared_options import Activation, Widths, shared, widths
from tiers.envs.task import Task
from tiers.errors import OptionError
from tiers.learners.base import repeat
from tiers.learners.optimizer import NetworkState, Optimizer
from tiers.learners.ppo import PPOLearner, Samples, advantages
from tiers.networks.adapters import network_of
from tiers.networks.normaliser import Normaliser
from tiers.replay.buffer import ReplayBuffer, ReplayState
from tiers.replay.steps import LastAction, Transition
from tiers.spaces.actions import BoxActions, DiscreteActions


class Learners(NamedTuple):
    state: NetworkState
    normaliser: Normaliser
    returns: Normaliser  # the critic predicts them normalised, whatever the reward's scale
    first_reward: Array
    informed: Array  # some step has paid another reward than that, or has terminated


class Parameters(NamedTuple):
    weights: Any
    normaliser: Normaliser


@dataclass(frozen=True, kw_only=True)
class PPO(Agent):
    """A stochastic policy that learns from each rollout for a few epochs, and then forgets it."""

    name = "ppo"
    default_steps = 300_000
    action_kinds = (BoxActions, DiscreteActions)

    distribution: Literal["gaussian", "beta", "categorical"] | None = option(
        None, "of actions; if unset, gaussian or categorical as the task needs"
    )
    deviation: float = option(0.6, "a Gaussian's at the start, in half ranges", 1e-6, 10)
    critic_hidden: Widths | None = option(
        None, "the critic's `hidden`, if they differ", read=widths
    )
    epochs: int = option(10, "passes over each rollout (K)", 1, 1000)
    batch: int = option(128, "steps in one update, if a rollout has so many", 1, 65_536)
    trace_decay: float = option(0.95, "of generalised advantage estimation (lambda)", 0, 1)
    clip: float = option(0.2, "how far a probability may change, as a ratio (epsilon)", 0, 10)
    value_weight: float = option(0.5, "of the critic's squared error in the loss", 0, 100)
    entropy_weight: float = option(0.01, "of the policy's entropy in the objective", 0, 100)
    largest_gradient: float = option(0.5, "the norm to which longer gradients are cut", 1e-6, 1e9)

    discount: float = shared("discount")
    learning_rate: float = shared("learning_rate", 4e-4)
    hidden: Widths = shared("hidden")
    activation: Activation = shared("activation")
    layer_norm: bool = shared("layer_norm")
    network: Any = shared("network")
    optimizer: Any = shared("optimizer")
    decay_updates: int = shared("decay_updates", 10_000)
    averaging: float = shared("averaging")
    envs: int = shared("envs", 8)
    rollout: int = shared("rollout", 128)

    def resolved(self, task: Task) -> dict[str, Any]:
        discrete = isinstance(task.spec.actions, DiscreteActions)
        distribution = self.distribution or ("categorical" if discrete else "gaussian")
        if discrete != (distribution == "categorical"):
            raise OptionError(
                f"A {distribution} distribution does not suit the "
                f"{'discrete' if discrete else 'continuous'} actions of {task.name}. Unset it."
            )
        return {"distribution": distribution}

    @cached_property
    def learner(self) -> PPOLearner:
        names = "deviation", "clip", "value_weight", "entropy_weight", "largest_gradient"
        return PPOLearner(
            inputs=self.layout.size,
            actions=self.spec.actions.size,
            distribution=str(self.distribution),
            actor=network_of(self),
            critic=network_of(self, hidden=self.critic_hidden or self.hidden),
            optimizer=Optimizer.of(self, self.learning_rate),
            **{name: getattr(self, name) for name in names},
        )

    @cached_property
    def buffer(self) -> ReplayBuffer[Transition]:
        return ReplayBuffer(self.start().example(), self.envs, self.rollout)

    def init(self, generator: np.random.Generator) -> tuple[Learners, ReplayState]:
        normalisers = Normaliser.empty(self.layout.size), Normaliser.empty(1)
        arrays = self.learner.init(generator), *normalisers, np.zeros((), np.float32), np.False_
        return Learners._make(arrays), self.buffer.init()

    def policy_parameters(self, learners: Learners, *, training: bool) -> Parameters:
        weights = self.learner.policy_parameters(learners.state, training=training)
        return Parameters(weights, learners.normaliser)

    def start(self) -> LastAction:
        return LastAction.empty(self)

    def act(
        self, parameters: Parameters, carry: LastAction, observation: Array, key: Any
    ) -> tuple[LastAction, Array]:
        [action] = self.learner.act(
            parameters.weights, parameters.normaliser(observation[None]), key
        )
        bounded = jnp.clip(action, -1, 1) if self.distribution == "gaussian" else action
        return LastAction(observation, action), bounded

    def observe(self, carry: LastAction, step: Step) -> tuple[LastAction, Transition]:
        return carry, carry.completed(step)

    def store(self, replay: ReplayState, records: Transition) -> ReplayState:
        return self.buffer.append(replay, records)

    def learn(
        self, learners: Learners, replay: ReplayState, steps: Array, key: Array
    ) -> tuple[Learners, Metrics]:
        rollout = self.buffer.newest(replay, self.rollout)
        samples, returns, value = self.samples(learners, rollout)
        first_reward = jnp.where(
            learners.normaliser.count > 0, learners.first_reward, rollout.reward[0]
        )
        informed = learners.informed | ((rollout.reward != first_reward) | rollout.terminated).any()
        # Until then all policies are alike, and following the critic's noise would end exploration.
        samples = samples._replace(advantage=samples.advantage * informed)
        size = self.envs * self.rollout
        batch = min(self.batch, size)
        # A fixed shuffle, turned at random and applied again, costs far less than a sort.
        shuffle = jnp.asarray(np.random.default_rng(0).permutation(size), jnp.int32)
        turns = (random.bits(key, self.epochs) % size).astype(jnp.int32)

        def update(index: Array, state: NetworkState) -> tuple[NetworkState, Metrics]:
            epoch, place = jnp.divmod(index, size // batch)
            piece = jax.lax.dynamic_slice_in_dim(shuffle, place * batch, batch)
            chosen = shuffle[(piece + turns[epoch]) % size]
            return self.learner.update(state, take(samples, chosen), key)

        count = self.epochs * (size // batch)
        state, means = repeat(update, learners.state, np.int32(count), self.learner.metrics)
        # Updated last, so that the policy that is learned from is the one that acted.
        normaliser = learners.normaliser.update(rollout.observation)
        metrics = {name: mean.total / count for name, mean in means.items()} | {"value_0": value}
        return Learners(state, normaliser, returns, first_reward, informed), metrics

    def samples(self, learners: Learners, rollout: Transition) -> tuple[Samples, Normaliser, Array]:
        """What a rollout teaches; the returns' new moments; and their mean in this rollout."""
        weights, returns = learners.state.network.weights, learners.returns
        inputs = learners.normaliser(
            jnp.concatenate([rollout.observation, rollout.next_observation])
        )
        values = returns.restore(self.learner.value(weights, inputs)[:, None])[:, 0]
        # Before it has seen a return, the critic's noise must not drown small rewards.
        values *= jnp.where(returns.count > 0, 1, jnp.minimum(100 * abs(rollout.reward).max(), 1))
        (inputs, _), (value, next_value) = jnp.split(inputs, 2), jnp.split(values, 2)
        errors = (
            rollout.reward + np.float32(self.discount) * ~rollout.terminated * next_value - value
        )
        decay = np.float32(self.discount * self.trace_decay) * ~(
            rollout.terminated | rollout.truncated
        )
        advantage = advantages(*(x.reshape(self.envs, -1).T for x in (errors, decay))).T.ravel()

        targets, spread = (value + advantage)[:, None], advantage.std()
        returns = returns.update(targets)
        samples = Samples(
            inputs=inputs,
            action=rollout.action,
            log_probability=self.learner.policy(weights, inputs).log_probability(rollout.action),
            advantage=(advantage - advantage.mean())
            / (spread + jnp.clip(1e-4 * spread, 1e-30, 1e-8)),
            target=returns(targets)[:, 0],
        )
        return samples, returns, targets.mean()

    def charts(self, experience: dict[str, Any]) -> list[Chart]:
        return []
