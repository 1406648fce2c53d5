"""The stochastic chain of Kulkarni et al. (arXiv 1604.06057)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete
from jax import Array

from tiers.core.env import JaxEnv, Outcome
from tiers.tasks.grid.grids import AGENT, centre, disc, empty_picture, tile_at

EXIT, START, FAR_END = 1, 2, 6


class State(NamedTuple):
    place: Array
    been_far: Array


class Chain(JaxEnv):
    """States 1 to 6. Leaving by state 1 pays 1 after a visit to state 6, and 0.01 otherwise."""

    observation_space = Discrete(6, start=1)
    action_space = Discrete(2)  # left, right
    time_limit = 200

    def reset(self, key: Array) -> State:
        return State(jnp.int32(START), jnp.asarray(False))

    def step(self, state: State, action: Array, key: Array) -> tuple[State, Outcome]:
        goes_right = (action == 1) & (state.place < FAR_END) & jax.random.bernoulli(key)
        place = state.place + 2 * goes_right - 1
        been_far, left = state.been_far | (place == FAR_END), place == EXIT
        reward = left * jnp.where(been_far, 1.0, 0.01)
        return State(place, been_far), Outcome(reward, left, left & been_far)

    def observe(self, state: State) -> Array:
        return state.place

    def render(self, state: State) -> np.ndarray:
        """The exit is green. The far end turns from grey to gold once it has been visited."""
        picture = empty_picture(1, FAR_END)
        tile_at(picture, 0, EXIT - 1)[:] = 150, 210, 150
        tile_at(picture, 0, FAR_END - 1)[:] = (240, 200, 70) if state.been_far else 200
        tile_at(picture, 0, int(state.place) - 1)[disc(0.7)] = AGENT
        return picture.repeat(2, 0).repeat(2, 1)

    def locate(self, state: State, subgoal: Any) -> tuple[float, float] | None:
        return None if isinstance(subgoal, str) else centre(0.5, 2 * subgoal[0] - 1.5)
