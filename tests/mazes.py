"""Small mazes for a point, with thin walls that the observation does not show."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict

import tiers

STEP, NEAR = 0.2, 0.3


def goal_space(size):
    box = Box(-np.inf, np.inf, (size,))
    return Dict(observation=box, achieved_goal=box, desired_goal=box)


class Walled(gymnasium.Env):
    """A square of side 10, with a wall along x = 5. Its gaps are by their range of y.

    A gap lets through in the directions that it lists. The first shuts after `shuts_at` steps.
    """

    observation_space, action_space = goal_space(2), Box(-1, 1, (2,))

    def __init__(self, gaps, unit=1.0, shuts_at=np.inf, both_ways=False):
        self.gaps, self.unit, self.shuts_at, self.both_ways = gaps, unit, shuts_at, both_ways
        self.steps, self.limit = 0, 400

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        ends = np.array([[1.5, 2], [8.5, 2]]) + self.np_random.uniform(-1, 1, (2, 2))
        self.place, self.goal = ends[:: -1 if self.both_ways and self.np_random.integers(2) else 1]
        self.elapsed = 0
        return self.observe(), {}

    def step(self, action):
        self.steps, self.elapsed = self.steps + 1, self.elapsed + 1
        there = np.clip(self.place + STEP * action, 0, 10)
        way = int(there[0] > 5) - int(self.place[0] > 5)
        gaps = self.gaps[self.steps > self.shuts_at :]
        if way and not any(low < there[1] < high and way in ways for low, high, ways in gaps):
            there[0] = self.place[0]
        self.place = there
        arrived = bool(np.linalg.norm(there - self.goal) < NEAR)
        return (
            self.observe(),
            float(arrived),
            arrived,
            self.elapsed == self.limit,
            {"success": arrived},
        )

    def observe(self):
        place, goal = ((x * self.unit).astype(np.float32) for x in (self.place, self.goal))
        return {"observation": place, "achieved_goal": place.copy(), "desired_goal": goal}


class Plain(gymnasium.ObservationWrapper):
    """As OGBench has it: the goal is in the info, and no seed reaches the start."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = Box(-np.inf, np.inf, (3,))

    def reset(self, *, seed=None, options=None):
        observation, _ = self.env.reset(seed=np.random.randint(2**30))
        return self.observation(observation), {
            "goal": np.append(observation["desired_goal"], [7.0])
        }

    def observation(self, observation):
        return np.append(observation["achieved_goal"], [1.0]).astype(np.float32)


class Room(tiers.JaxEnv):
    """A box of side 6 in any number of dimensions. With more than one, a slab stands in the way."""

    time_limit = 200

    def __init__(self, size):
        self.size, self.observation_space = size, goal_space(size)
        self.action_space = Box(-1, 1, (size,))

    def reset(self, key):
        ends = jax.random.uniform(key, (2, self.size), jnp.float32, 0.5, 1.5)
        return ends.at[1, 0].add(4)

    def step(self, state, action, key):
        there = jnp.clip(state[0] + STEP * action, 0, 6)
        blocked = (abs(there[0] - 3) < 0.5) & (there[-1] < 3) & (self.size > 1)
        there = jnp.where(blocked, state[0], there)
        arrived = jnp.linalg.norm(there - state[1]) < NEAR
        return state.at[0].set(there), tiers.Outcome(1.0 * arrived, arrived, arrived)

    def observe(self, state):
        return {"observation": state[0], "achieved_goal": state[0], "desired_goal": state[1]}
