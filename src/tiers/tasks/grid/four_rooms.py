"""Four rooms joined by hallways, with a new start and goal in each episode."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiDiscrete
from jax import Array

from tiers.checks import finite_numbers, number, whole_number
from tiers.core.env import JaxEnv, Outcome
from tiers.errors import OptionError
from tiers.tasks.grid.grids import (
    AGENT,
    MOVES,
    WALL,
    centre,
    different_cells,
    disc,
    empty_picture,
    tile_at,
)


class FourRooms(JaxEnv):
    """The state has a (row, column) for the agent and one for the goal.

    Args:
        size: Cells along each side, outer walls included.
        step_reward: What a step pays, unless it reaches the goal.
        goal_reward: What that step pays.
        goal: The (row, column) of the goal in every episode. By default it is drawn for each.
    """

    action_space = Discrete(len(MOVES))
    time_limit = 90

    def __init__(
        self, size: int = 15, step_reward: float = 0, goal_reward: float = 1, goal: Any = None
    ) -> None:
        size = whole_number("size", size, 7, 101)
        self.step_reward = number("step_reward", step_reward, -1e6, 1e6)
        self.goal_reward = number("goal_reward", goal_reward, -1e6, 1e6)
        middle = size // 2
        # Where the hallways are at size 15, scaled.
        west, east, north, south = (round(place * (size - 1) / 14) for place in (2, 10, 3, 11))
        self.hallways = (middle, west), (middle, east), (north, middle), (south, middle)
        self.walls = np.zeros((size, size), bool)
        self.walls[[0, middle, -1]] = self.walls[:, [0, middle, -1]] = True
        self.walls[tuple(np.transpose(self.hallways))] = False
        self.cells = np.argwhere(~self.walls).astype(np.int32)
        self.subgoals = self.cells.tolist()
        self.goal = None if goal is None else list(finite_numbers("goal", goal))
        if self.goal is not None and self.goal not in self.subgoals:
            raise OptionError(f"goal must be the row and column of a free cell, not {goal!r}.")
        self.observation_space = Dict(
            achieved_goal=MultiDiscrete([size, size]), desired_goal=MultiDiscrete([size, size])
        )

    def reset(self, key: Array) -> Array:
        cells = jnp.asarray(self.cells)[different_cells(key, 2, len(self.cells))]
        if self.goal is None:
            return cells
        goal = np.array(self.goal, np.int32)
        return jnp.stack([jnp.where((cells[0] == goal).all(), cells[1], cells[0]), goal])

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Outcome]:
        place, goal = state
        ahead = place + jnp.asarray(MOVES)[action]
        place = jnp.where(jnp.asarray(self.walls)[ahead[0], ahead[1]], place, ahead)
        arrived = (place == goal).all()
        return jnp.stack([place, goal]), Outcome(self.compute_reward(place, goal), arrived, arrived)

    def observe(self, state: Array) -> dict[str, Array]:
        return {"achieved_goal": state[0], "desired_goal": state[1]}

    def compute_reward(self, achieved_goal: Any, desired_goal: Any) -> Any:
        arrived = (achieved_goal == desired_goal).all(-1)
        return arrived * self.goal_reward + ~arrived * self.step_reward

    def render(self, state: Array) -> np.ndarray:
        place, goal = np.asarray(state)
        picture = empty_picture(*self.walls.shape)
        for row, column in np.argwhere(self.walls).tolist():
            tile_at(picture, row, column)[:] = WALL
        tile_at(picture, *goal)[:] = 215, 50, 50
        tile_at(picture, *place)[disc(0.7)] = AGENT
        return picture

    def locate(self, state: Array, subgoal: Any) -> tuple[float, float] | None:
        return None if isinstance(subgoal, str) else centre(*subgoal[:2])
