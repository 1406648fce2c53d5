"""What agents with no hierarchy remember: each step, as it happened."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np
from jax import Array

from tiers.agents.base import Agent
from tiers.envs.protocol import Step
from tiers.memory.ring import Replay, Rings


class Carry(NamedTuple):
    observation: Array
    action: Array


class Record(NamedTuple):
    observation: Array
    action: Array
    reward: Array
    next_observation: Array
    terminated: Array
    truncated: Array


class Flat(Agent):
    @property
    @abstractmethod
    def memory(self) -> Replay[Record]: ...

    @property
    def example(self) -> Record:
        observation, action = self.start()
        return Record._make((observation, action, np.float32(0), observation, np.False_, np.False_))

    def start(self) -> Carry:
        return Carry._make((np.zeros(self.layout.size, np.float32), self.spec.actions.no_choice()))

    def observe(self, carry: Carry, step: Step) -> tuple[Carry, Record]:
        return carry, Record(*carry, step.reward, step.observation, step.terminated, step.truncated)

    def store(self, memory: Rings, records: Record) -> Rings:
        return self.memory.append(memory, records)
