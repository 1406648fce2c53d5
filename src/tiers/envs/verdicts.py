"""Reading a Gymnasium environment's verdict on a step."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import Continuous_MountainCarEnv

from tiers.envs.opening import wrappers

# From an achieved goal, a desired one and a step's info, to whether that is success.
GoalTest = Callable[[Any, Any, dict[str, Any]], bool]
_GOAL_KEYS = "achieved_goal", "desired_goal"


class Judge:
    """Says whether a step succeeded: by its info, or else by a sparse `compute_reward`."""

    def __init__(self, env: gymnasium.Env) -> None:
        self._env, self._bare = env, env.unwrapped
        self._is_car = isinstance(self._bare, Continuous_MountainCarEnv)
        self._may_test = _has_goal(env.observation_space)
        self._test: GoalTest | None = None

    def begin(self, observation: Any) -> None:
        """A step is judged by the goal that was shown before it."""
        if self._may_test:
            self._goal = np.array(observation["desired_goal"])

    def __call__(self, observation: Any, terminated: bool, info: dict[str, Any]) -> bool | None:
        """None where the task gives no verdict."""
        verdict = info.get("is_success", info.get("success"))
        if verdict is not None:
            self._may_test = False
            return bool(verdict)
        if self._is_car:
            # It reports nothing. The position tells its own ending from one that a wrapper adds.
            car: Any = self._bare
            return bool(terminated and car.state[0] >= car.goal_position)
        if self._may_test:
            self._test = self._test or goal_test_of(self._env, observation, info)
            self._may_test = self._test is not None
            verdict = self._test and self._test(observation["achieved_goal"], self._goal, info)
            self.begin(observation)
        return verdict


def goal_test_of(env: gymnasium.Env, observation: Any, info: dict[str, Any]) -> GoalTest | None:
    """The task's own test, if its `compute_reward` has two values. The higher is success."""
    compute = _compute_reward_of(env)
    if compute is None or not _has_goal(env.observation_space):
        return None

    def reward(achieved: Any, desired: Any, info: dict[str, Any]) -> float:
        return np.asarray(compute(achieved, desired, info)).item()

    goal = np.array(observation["desired_goal"], float)
    offsets = [0, *(sign * 10.0**power for power in range(-9, 10) for sign in (1, -1))]
    try:
        values = {reward(goal + offset, goal, info) for offset in offsets}
    except (AssertionError, LookupError, NotImplementedError, TypeError, ValueError):
        # It takes only batches, or only goals that can occur.
        return None
    if len(values) != 2:
        return None
    return lambda achieved, desired, info: reward(achieved, desired, info) == max(values)


def _compute_reward_of(env: gymnasium.Env) -> Any:
    for layer in [*wrappers(env), env.unwrapped]:
        if hasattr(layer, "compute_reward"):
            return layer.compute_reward
        if isinstance(layer, gymnasium.ObservationWrapper):
            break  # What lies beneath counts in other units.
    return None


def _has_goal(space: gymnasium.Space) -> bool:
    parts: Any = space if isinstance(space, Mapping) else {}
    return all(key in parts.keys() and parts[key].shape is not None for key in _GOAL_KEYS)  # noqa: SIM118
