"""What agents with no hierarchy remember: each step, as it happened."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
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
    # Within `Needs`, where they are ranked: each one's signal - 1; and whether it was exploring.
    costs: Any = None
    explored: Any = None

    def objectives(self, reward_unit: Any = 1) -> Array:
        """For a batch: a column for the reward, and one for each need."""
        reward = self.reward[:, None] / reward_unit
        return reward if self.costs is None else jnp.concatenate([reward, self.costs], axis=1)


class LastAction(NamedTuple):
    """A carry."""

    observation: Array
    action: Array
    repeats: Any = None  # PPO's

    @classmethod
    def empty(cls, agent: Any) -> Self:
        return cls._make(
            (np.zeros(agent.layout.size, np.float32), agent.spec.actions.no_choice(), None)
        )

    def completed(self, step: Step) -> Transition:
        return Transition(*self[:2], step.reward, step.observation, step.terminated, step.truncated)

    def example(self, needs: int = 0) -> Transition:
        """Of what `completed` gives, and `Needs` adds."""
        ranked = (np.zeros(needs, np.float32), np.False_) if needs else (None, None)
        outcome = np.float32(0), self.observation, np.False_, np.False_
        return Transition._make((*self[:2], *outcome, *ranked))
