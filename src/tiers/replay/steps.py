"""What agents with no hierarchy remember: each step, as it happened."""

from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array

from tiers.core.env import Step


class Transition(NamedTuple):
    observation: Array
    action: Array
    reward: Array
    next_observation: Array
    terminated: Array
    truncated: Array


class LastAction(NamedTuple):
    """A carry."""

    observation: Array
    action: Array

    @classmethod
    def empty(cls, agent: Any) -> Self:
        return cls._make((np.zeros(agent.layout.size, np.float32), agent.spec.actions.no_choice()))

    def completed(self, step: Step) -> Transition:
        return Transition(*self, step.reward, step.observation, step.terminated, step.truncated)

    def example(self) -> Transition:
        """Of what `completed` gives."""
        return Transition._make((*self, np.float32(0), self.observation, np.False_, np.False_))
