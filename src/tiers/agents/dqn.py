"""Flat DQN (Mnih et al., 2015)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, final

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.agents.base import Means
from tiers.agents.deep_q import DeepQ, Scales, one_hot
from tiers.agents.discrete import choose
from tiers.agents.features import Features
from tiers.agents.flat import Carry, Flat, Record
from tiers.agents.options import inherited
from tiers.learners.descent import LearnerState
from tiers.learners.dqn import DQNLearner, Transitions
from tiers.learners.normaliser import Normaliser
from tiers.memory.ring import Replay, Rings


class Learners(NamedTuple):
    state: LearnerState
    owed: Array
    scales: Scales
    epsilon: Array
    visits: dict[str, Array]


class Acting(NamedTuple):
    network: Array
    normaliser: Normaliser
    epsilon: Array


@final
@dataclass(frozen=True, kw_only=True)
class DQN(Flat, DeepQ):
    """One network that values each action by the environment's own reward."""

    name = "dqn"
    default_steps = 200_000

    updates_per_step: float = inherited(DeepQ, "updates_per_step", 0.5)
    target_rate: float = inherited(DeepQ, "target_rate", 0.05)

    @cached_property
    def features(self) -> Features:
        return Features(self.spec)

    @cached_property
    def learner(self) -> DQNLearner:
        return self._learner(self.features.size, self.spec.actions.size)

    @cached_property
    def memory(self) -> Replay[Record]:
        return self.rings_of(self.example)

    def init(self, generator: np.random.Generator) -> tuple[Learners, Rings]:
        arrays = (
            self.learner.init(generator),
            np.zeros(1, np.float32),
            Scales.empty(self.layout.size),
            np.ones((), np.float32),
            self.no_visits(),
        )
        return Learners._make(arrays), self.memory.init()

    def acting(self, learners: Learners, *, training: bool) -> Acting:
        weights = learners.state.weights(training=training)
        return Acting(weights, learners.scales.normaliser, learners.epsilon)

    def act(
        self, acting: Acting, carry: Carry, observation: Array, key: Any
    ) -> tuple[Carry, Array]:
        inputs = self.features(acting.normaliser, observation[None])
        action = choose(self.learner.values(acting.network, inputs)[0, :, 0], acting.epsilon, key)
        return Carry(observation, action), action

    def learn(
        self, learners: Learners, memory: Rings, steps: Array, key: Array
    ) -> tuple[Learners, Means]:
        newest = self.memory.newest(memory, self.rollout)
        scales = learners.scales.update(newest.observation, newest.reward)

        def sample(bits: Array) -> Transitions:
            rows = self.memory.sample(memory, 0, bits)
            return Transitions(
                inputs=self.features(scales.normaliser, rows.observation),
                weight=one_hot(rows.action, self.spec.actions.size)[:, :, None],
                reward=rows.reward[:, None] / scales.largest_reward,
                discount=np.float32(self.discount) * ~rows.terminated[:, None],
                next_inputs=self.features(scales.normaliser, rows.next_observation),
            )

        [count], owed = self.updates_due(learners.owed, steps, jnp.asarray(True))
        state, totals = self._train(self.learner, learners.state, sample, count, key)
        epsilon = jnp.where(state.updates > 0, self.epsilon_at(steps), 1)
        visits = self.visited(learners.visits, newest.next_observation)
        means = Means(totals, jnp.full(2, count, jnp.float32))
        return Learners(state, owed, scales, epsilon, visits), means

    @property
    def learning_metrics(self) -> tuple[str, ...]:
        return "critic_loss_0", "value_0"
