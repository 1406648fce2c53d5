"""Flat TD3 (Fujimoto, van Hoof and Meger, 2018)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.trees import take
from tiers.core import random
from tiers.core.agent import Agent, Metrics
from tiers.core.charts import Chart
from tiers.core.env import Step
from tiers.core.shared_options import Activation, Widths, shared
from tiers.learners.base import Learner, Mix, Transitions
from tiers.learners.ranked_td3 import RankedTD3Learner, RankedTransitions
from tiers.learners.stack import Stack, StackParameters, StackState
from tiers.learners.td3 import TD3Learner
from tiers.replay.buffer import ReplayBuffer, ReplayState
from tiers.replay.steps import LastAction, Transition


@dataclass(frozen=True, kw_only=True)
class TD3(Agent):
    """One actor that maximises the environment's own reward."""

    name = "td3"

    discount: float = shared("discount")
    normalise_rewards: bool = shared("normalise_rewards")
    learner: Learner | None = shared("learner")
    hidden: Widths = shared("hidden")
    activation: Activation = shared("activation")
    layer_norm: bool = shared("layer_norm")
    network: Any = shared("network")
    optimizer: Any = shared("optimizer")
    decay_updates: int = shared("decay_updates")
    averaging: float = shared("averaging")
    batch: int = shared("batch")
    updates_per_step: float = shared("updates_per_step")
    early_updates: int = shared("early_updates")
    overlap: bool = shared("overlap")
    warmup: int = shared("warmup")
    replay: int = shared("replay")
    target_rate: float = shared("target_rate")
    actor_layer_norm: bool = shared("actor_layer_norm")
    actor_learning_rate: float = shared("actor_learning_rate")
    critic_learning_rate: float = shared("critic_learning_rate")
    critics: int = shared("critics")
    target_noise: float = shared("target_noise")
    policy_delay: int = shared("policy_delay")
    action_penalty: float = shared("action_penalty")
    noise: float = shared("noise")
    random_actions: float = shared("random_actions")

    @cached_property
    def stack(self) -> Stack:
        learner, actions = self.learner or TD3Learner.of(self), self.spec.actions.size
        if self.spec.needs:
            learner = RankedTD3Learner.of(self, objectives=1 + self.spec.needs)
        sized = replace(learner, inputs=self.layout.size, actions=actions)
        return Stack(self, [sized], (self.updates_per_step,), actions)

    @cached_property
    def buffer(self) -> ReplayBuffer[Transition]:
        return ReplayBuffer.of(self, self.start().example(self.spec.needs))

    def init(self, generator: np.random.Generator) -> tuple[StackState, ReplayState]:
        return self.stack.init(generator, self.normalise_rewards), self.buffer.init()

    def policy_parameters(self, learners: StackState, *, training: bool) -> StackParameters:
        return self.stack.policy_parameters(learners, training=training)

    def start(self) -> LastAction:
        return LastAction.empty(self)

    def act(
        self, parameters: StackParameters, carry: LastAction, observation: Array, key: Any
    ) -> tuple[LastAction, Array]:
        stack, inputs = self.stack, parameters.normaliser(observation[None])
        actor = stack.of_level(parameters.actors, 0)
        [action] = stack.act(0, actor, inputs)
        if key is not None:
            noise = take(stack.sample_noise(parameters, key), 0)
            action = stack.explore(0, actor, inputs, action, noise)
        return LastAction(observation, action), action

    def imitate(self, carry: LastAction, observation: Array, action: Array, later: Any) -> Any:
        return LastAction(observation, action)

    def observe(self, carry: LastAction, step: Step) -> tuple[LastAction, Transition]:
        return carry, carry.completed(step)

    def store(self, replay: ReplayState, records: Transition) -> ReplayState:
        return self.buffer.append(replay, records)

    def learn(
        self,
        learners: StackState,
        replay: ReplayState,
        steps: Array,
        key: Array,
        mix: Mix | None = None,
    ) -> tuple[StackState, Metrics]:
        learners = self.stack.with_statistics(learners, self.buffer.newest(replay, self.rollout))
        unit = learners.reward_unit

        def sample(level: Any, key: Array) -> Any:
            drawn = self.buffer.sample(replay, random.bits(key, self.batch))
            batch = Transitions(
                inputs=learners.normaliser(drawn.observation),
                action=drawn.action,
                reward=drawn.reward / unit,
                discount=np.float32(self.discount) * ~drawn.terminated,
                next_inputs=learners.normaliser(drawn.next_observation),
            )
            if mix is None:
                return batch
            batch = batch._replace(reward=drawn.objectives(unit), discount=batch.discount[:, None])
            return RankedTransitions(*batch, mix.shares)

        return self.stack.learn(learners, sample, jnp.asarray(True), steps, key)

    def charts(self, experience: dict[str, Any]) -> list[Chart]:
        return []
