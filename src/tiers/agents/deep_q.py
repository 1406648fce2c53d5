"""What the agents built on the DQN learner share: its options and its loop of updates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers import chance
from tiers.agents.discrete import Discrete
from tiers.agents.options import inherited, option
from tiers.agents.replaying import Replaying
from tiers.learners.descent import repeat
from tiers.learners.dqn import DQNLearner, Transitions
from tiers.learners.normaliser import Normaliser


class Scales(NamedTuple):
    """What puts observations and rewards in the range that networks like."""

    normaliser: Normaliser
    largest_reward: Array

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls._make((Normaliser.empty(size), np.full((), 1e-30, np.float32)))

    def update(self, observations: Array, rewards: Array) -> "Scales":
        largest = jnp.maximum(self.largest_reward, abs(rewards).max())
        return Scales(self.normaliser.update(observations), largest)


@dataclass(frozen=True, kw_only=True)
class DeepQ(Discrete, Replaying):
    learning_rate: float = option(1e-3, "Adam's step size")
    double: bool = option(True, "choose the next action by one network and value it by the other")
    dueling: bool = option(True, "learn a value for the state, and add one for each action")
    action_gap: float = option(0.5, "how much further to lower the worse actions' values", 0, 0.99)

    batch: int = inherited(Replaying, "batch", 64)
    decay_updates: int = inherited(Replaying, "decay_updates", 20_000)

    def _learner(self, inputs: int, actions: int, heads: int = 1, **changes: Any) -> DQNLearner:
        names = "hidden", "learning_rate", "descent", "double", "dueling", "action_gap"
        settings = {name: getattr(self, name) for name in names} | changes
        return DQNLearner(inputs, actions, heads, **settings)

    def _train(
        self,
        learner: Any,
        state: Any,
        sample: Callable[[Array], Transitions],
        count: Array,
        key: Array,
    ) -> tuple[Any, Array]:
        """`count` updates, and the totals of their metrics. `sample` gets random bits."""

        def update(index: Array, state: Any) -> tuple[Any, Array]:
            return learner.update(
                state, sample(chance.bits(chance.fold_in(key, index), self.batch))
            )

        return repeat(update, state, count)


def one_hot(choices: Array, count: int) -> Array:
    return choices[:, None] == np.arange(count)[None]
