"""The small tasks of `check_agent`, whose best policies are known."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from jax import Array

from tiers.core.env import JaxEnv, Outcome


class Corridor(JaxEnv):
    """Walk along seven cells to the goal, which pays 1. There is a pit before the first."""

    time_limit = 20
    fault = "It does not learn to walk along a corridor to a goal that pays"

    def __init__(self, discrete: bool, fixed: bool = False) -> None:
        cell = Discrete(8) if discrete else Box(0, 7, (1,))
        self.observation_space = Dict(observation=cell, achieved_goal=cell, desired_goal=cell)
        self.action_space = Discrete(2) if discrete else Box(-1, 1, (1,))
        self._discrete, self._fixed = discrete, fixed

    def reset(self, key: Array) -> Array:
        """The place and the goal, two or three cells apart. If `fixed`, no key matters."""
        starts = np.array([[2, 5], [4, 1], [4, 7], [5, 3]], np.float32)
        return jnp.asarray(starts)[0 if self._fixed else jax.random.randint(key, (), 0, 4)]

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Outcome]:
        place = jnp.clip(state[0] + (2 * action - 1 if self._discrete else action[0]), 0, 7)
        arrived = abs(place - state[1]) <= 0.6
        return state.at[0].set(place), Outcome(1.0 * arrived, arrived | (place == 0), arrived)

    def observe(self, state: Array) -> Any:
        place, goal = state.astype(jnp.int32) if self._discrete else state[:, None]
        return {"observation": place, "achieved_goal": place, "desired_goal": goal}

    def compute_reward(self, achieved_goal: Any, desired_goal: Any) -> Any:
        return 1.0 * (abs(achieved_goal - desired_goal) <= 0.6)


class Endings(JaxEnv):
    """One step. One action pays 1 and terminates; the other pays 0.6, and is merely cut off.

    Going on is worth 0.6 / (1 - discount), which is more with any discount above 0.4. Which action
    that is depends on the state, so that no untrained policy passes.
    """

    observation_space = Discrete(6)
    time_limit = 1
    fault = (
        "It prefers 1 and a termination to 0.6 on every step of an episode that is cut off. A "
        "value must bootstrap past a truncation, and never past a termination"
    )

    def __init__(self, discrete: bool) -> None:
        self.action_space, self._discrete = Discrete(2) if discrete else Box(-1, 1, (1,)), discrete

    def reset(self, key: Array) -> Array:
        return jax.random.randint(key, (), 0, 6)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Outcome]:
        goes_on = (action == 1 if self._discrete else action[0] > 0) == (state % 2 == 1)
        return state, Outcome(jnp.where(goes_on, 0.6, 1), ~goes_on, goes_on)

    def observe(self, state: Array) -> Array:
        return state
