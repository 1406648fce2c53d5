"""Tasks that give their goal in `reset`'s info, as a whole observation, as OGBench's do."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from tiers.envs import stepping
from tiers.envs.opening import Opener
from tiers.errors import TaskError

_global_generator = Lock()


def has_info_goal(env: gymnasium.Env) -> bool:
    if not isinstance(space := env.observation_space, Box):
        return False
    stepping.reset(env, stepping.SEEDS[0])  # It names any fault.
    goal = env.reset()[1].get("goal")
    return isinstance(goal, np.ndarray | list | tuple) and np.shape(goal) == space.shape


@contextmanager
def with_info_goal(opener: Opener) -> Iterator[gymnasium.Env]:
    with opener() as env:
        yield GoalFromInfo(env)


class GoalFromInfo(gymnasium.ObservationWrapper):
    """Shows the observation as `achieved_goal`, beside the episode's `desired_goal`."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        space = env.observation_space
        self.observation_space = Dict(achieved_goal=space, desired_goal=space)
        self._seeds = np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._seeds = np.random.default_rng(seed)
            self.action_space.seed(seed)
        # OGBench draws its starts and goals from NumPy's global generator, which no seed reaches.
        with _global_generator:
            usual = np.random.get_state()
            np.random.seed(self._seeds.integers(2**32))
            try:
                observation, info = self.env.reset(seed=seed, options=options)
            finally:
                np.random.set_state(usual)
        if np.shape(info.get("goal", 0)) != np.shape(observation):
            raise TaskError("reset() must give info['goal'], shaped as the observation, each time.")
        self._goal = np.array(info["goal"])
        return self.observation(observation), info

    def observation(self, observation: Any) -> dict[str, Any]:
        return {"achieved_goal": observation, "desired_goal": self._goal}
