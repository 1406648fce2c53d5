"""What the agents that value discrete actions share: their view, exploration and visit counts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers import chance
from tiers.agents.base import Agent
from tiers.agents.options import option
from tiers.envs.actions import Choices
from tiers.envs.spaces import Observations
from tiers.envs.states import States

_MOST_COUNTED_STATES = 100_000
_TASK_PARTS = ("desired_goal",), ("wanted",), ("done",)


@dataclass(frozen=True, kw_only=True)
class Discrete(Agent):
    """Its learners have `visits`."""

    action_kinds = (Choices,)
    mends: ClassVar = {"unseen": "a higher --epsilon or more --epsilon-steps"}

    discount: float = option(0.99, "weight of the next step's value")
    epsilon: float = option(0.05, "share of random choices, once it has fallen from 1")
    epsilon_steps: int = option(20_000, "steps over which it falls", 1, 10**9)

    @property
    def layout(self) -> Observations:
        return self.spec.observations.numbered

    def epsilon_at(self, steps: Array) -> Array:
        return jnp.maximum(self.epsilon, 1 - steps * ((1 - self.epsilon) / self.epsilon_steps))

    @cached_property
    def _counted(self) -> dict[str, States]:
        """The parts of the observation whose visits are counted."""
        counted, start = {}, 0
        for part in self.layout.parts:
            states = States(self.layout, range(start, start := start + part.size))
            if 0 < states.count <= _MOST_COUNTED_STATES and part.path not in _TASK_PARTS:
                counted[".".join(map(str, part.path)) or "observation"] = states
        return counted

    def no_visits(self) -> dict[str, Any]:
        return {name: np.zeros(states.count, np.int32) for name, states in self._counted.items()}

    def visited(self, visits: dict[str, Array], observations: Array) -> dict[str, Array]:
        return {
            name: visits[name].at[states.index(observations)].add(1)
            for name, states in self._counted.items()
        }

    def counts(self, learners: Any, memory: Any) -> dict[str, Any]:
        return {"visits": learners.visits}

    def experience(self, counts: dict[str, Any]) -> dict[str, Any]:
        shapes = {name: states.shape for name, states in self._counted.items()}
        return {"visits": {name: counts["visits"][name].reshape(shapes[name]) for name in shapes}}


def choose(values: Array, epsilon: Any, key: Any, allowed: Any = True) -> Array:
    """The best action. With a key, ties fall at random, and with chance `epsilon` any allowed."""
    if key is None:
        return values.argmax().astype(jnp.int32)
    coin, lots = jax.lax.split(chance.uniform(key, (1 + len(values),)), (1, len(values)))
    drawn_from = jnp.where(coin < epsilon, allowed, values == values.max())
    return jnp.where(drawn_from, lots, -1).argmax().astype(jnp.int32)
