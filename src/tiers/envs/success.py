"""Reading from a Gymnasium environment whether a step succeeded."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import Continuous_MountainCarEnv, MountainCarEnv

from tiers.envs.conventions import is_minigrid
from tiers.envs.goal_tests import GoalTest, goal_test_of, has_goal
from tiers.errors import TaskError

# An episode that starts at its goal may hide the task's test, so later ones are asked too.
_EPISODES_ASKED = 3


class SuccessReader:
    """By the task's flag; or else by its test of goals, or its collection's convention."""

    def __init__(self, env: gymnasium.Env) -> None:
        self._env, self._bare = env, env.unwrapped
        self._is_car = isinstance(self._bare, Continuous_MountainCarEnv | MountainCarEnv)
        self._pays_to_succeed = is_minigrid(env)
        self._tries = _EPISODES_ASKED * has_goal(env.observation_space)
        self._test: GoalTest | None = None
        self._start: Any = None

    def begin(self, observation: Any) -> None:
        """Call this after each reset."""
        if self._tries:
            self._start = deepcopy(observation)
        if self._tries or self._test:
            self._goal = deepcopy(observation["desired_goal"])

    def __call__(
        self, observation: Any, reward: float, terminated: bool, info: Mapping[str, Any]
    ) -> bool | None:
        """None where the task does not say."""
        if (flag := read_flag(info)) is not None:
            self._tries, self._test = 0, None
            return flag
        if self._is_car:
            # It reports nothing. The position tells its own ending from one that a wrapper adds.
            car: Any = self._bare
            return bool(terminated and car.state[0] >= car.goal_position)
        if self._pays_to_succeed:
            # MiniGrid pays for nothing else, unless a wrapper does.
            self._pays_to_succeed = terminated or reward == 0
            return terminated and reward > 0 if self._pays_to_succeed else None
        if self._start is not None:
            self._test, self._start = goal_test_of(self._env, self._start, info), None
            self._tries = 0 if self._test else self._tries - 1
        if self._test is None:
            return None
        # A step is judged by the goal that was shown before it.
        goal, self._goal = self._goal, deepcopy(observation["desired_goal"])
        return self._test(observation["achieved_goal"], goal, info)


def read_flag(info: Mapping[str, Any]) -> bool | None:
    name = "is_success" if info.get("is_success") is not None else "success"
    if (flag := info.get(name)) is None or type(flag) is bool:
        return flag
    value = np.asarray(flag, object)
    if value.size != 1 or value.item() not in (0, 1):
        raise TaskError(
            f"info[{name!r}] must be true or false, not {flag!r}. Report whether the task is "
            "done, or give that figure another name."
        )
    return bool(value.item())
