"""Flat DQN (Mnih et al., 2015)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.core.agent import Agent, Metrics
from tiers.core.charts import Chart
from tiers.core.env import Step
from tiers.core.protocols import Guide
from tiers.core.shared_options import Activation, Widths, shared
from tiers.envs.task import Task
from tiers.learners.base import by_level
from tiers.learners.dqn import DQNLearner, QBatch, one_hot
from tiers.learners.epsilon_greedy import EPSILON_HINTS, annealed_epsilon
from tiers.learners.optimizer import NetworkState
from tiers.learners.schedule import updates_due
from tiers.networks.features import Features, watched, watched_size
from tiers.networks.normaliser import Normaliser, Scales
from tiers.replay.buffer import ReplayBuffer, ReplayState
from tiers.replay.images import buffer_for, replay_for
from tiers.replay.steps import LastAction, Transition
from tiers.replay.visits import Visits, visit_charts
from tiers.spaces.actions import DiscreteActions
from tiers.spaces.observations import Observations


class Learners(NamedTuple):
    state: NetworkState
    owed: Array
    scales: Scales
    epsilon: Array
    visits: dict[str, Array]


class Parameters(NamedTuple):
    network: Any
    normaliser: Normaliser
    epsilon: Array


@dataclass(frozen=True, kw_only=True)
class DQN(Agent):
    """One network that values each action by the environment's own reward."""

    name = "dqn"
    default_steps = 200_000
    action_kinds = (DiscreteActions,)
    sees_images = True
    guide = Guide(hints=EPSILON_HINTS)

    discount: float = shared("discount")
    epsilon: float = shared("epsilon")
    epsilon_steps: int = shared("epsilon_steps")
    learning_rate: float = shared("learning_rate")
    double: bool = shared("double")
    dueling: bool = shared("dueling")
    action_gap: float = shared("action_gap")
    hidden: Widths = shared("hidden")
    activation: Activation = shared("activation")
    layer_norm: bool = shared("layer_norm")
    network: Any = shared("network")
    optimizer: Any = shared("optimizer")
    decay_updates: int = shared("decay_updates", 20_000)
    averaging: float = shared("averaging")
    batch: int = shared("batch", 64)
    updates_per_step: float = shared("updates_per_step", 0.5)
    early_updates: int = shared("early_updates")
    overlap: bool = shared("overlap")
    warmup: int = shared("warmup")
    replay: int = shared("replay")
    target_rate: float = shared("target_rate", 0.05)

    def resolved(self, task: Task) -> dict[str, Any]:
        return {"replay": replay_for(self, task.spec.observations)}

    @property
    def layout(self) -> Observations:
        return self.spec.with_mask(self.spec.observations.numbered)

    @cached_property
    def visits(self) -> Visits:
        return Visits(self.spec.observations.numbered)

    @cached_property
    def features(self) -> Features:
        return Features(self.spec)

    @cached_property
    def learner(self) -> DQNLearner:
        return DQNLearner.of(self, self.features.size, self.spec.actions.size)

    @cached_property
    def buffer(self) -> ReplayBuffer[Transition]:
        return buffer_for(self, self.start().example())

    def init(self, generator: np.random.Generator) -> tuple[Learners, ReplayState]:
        owed, epsilon = np.zeros(1, np.float32), np.ones((), np.float32)
        scales = Scales.empty(watched_size(self.spec))
        arrays = self.learner.init(generator), owed, scales, epsilon
        return Learners._make((*arrays, self.visits.init())), self.buffer.init()

    def policy_parameters(self, learners: Learners, *, training: bool) -> Parameters:
        weights = self.learner.policy_parameters(learners.state, training=training)
        return Parameters(weights, learners.scales.normaliser, learners.epsilon)

    def start(self) -> LastAction:
        return LastAction.empty(self)

    def act(
        self, parameters: Parameters, carry: LastAction, observation: Array, key: Any
    ) -> tuple[LastAction, Array]:
        inputs = self.features(parameters.normaliser, observation[None])
        allowed = self.layout.allowed(observation)
        [action] = self.learner.act(parameters.network, inputs, key, parameters.epsilon, allowed)
        return LastAction(observation, action), action

    def observe(self, carry: LastAction, step: Step) -> tuple[LastAction, Transition]:
        return carry, carry.completed(step)

    def store(self, replay: ReplayState, records: Transition) -> ReplayState:
        return self.buffer.append(replay, records)

    def learn(
        self, learners: Learners, replay: ReplayState, steps: Array, key: Array
    ) -> tuple[Learners, Metrics]:
        newest = self.buffer.newest(replay, self.rollout)
        scales = learners.scales.update(watched(self.spec, newest.observation), newest.reward)

        def sample(bits: Array) -> QBatch:
            drawn = self.buffer.sample(replay, bits)
            return QBatch(
                inputs=self.features(scales.normaliser, drawn.observation),
                weight=one_hot(drawn.action, self.spec.actions.size)[:, :, None],
                reward=drawn.reward[:, None] / scales.largest_reward,
                discount=np.float32(self.discount) * ~drawn.terminated[:, None],
                next_inputs=self.features(scales.normaliser, drawn.next_observation),
                allowed=self.layout.allowed(drawn.next_observation),
                offered=self.layout.allowed(drawn.observation),
            )

        rates = (self.updates_per_step,)
        [count], owed = updates_due(self, rates, learners.owed, steps, jnp.asarray(True))
        state, metrics = self.learner.train(learners.state, sample, self.batch, count, key)
        epsilon = jnp.where(state.updates > 0, annealed_epsilon(self, steps), 1)
        visits = self.visits.add(learners.visits, newest.next_observation)
        return Learners(state, owed, scales, epsilon, visits), by_level([metrics])

    def counts(self, learners: Learners, replay: ReplayState) -> dict[str, Any]:
        return {"visits": learners.visits}

    def experience(self, counts: dict[str, Any]) -> dict[str, Any]:
        return {"visits": self.visits.shaped(counts["visits"])}

    def charts(self, experience: dict[str, Any]) -> list[Chart]:
        return visit_charts(experience["visits"])
