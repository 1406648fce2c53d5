"""Reading a Gymnasium environment's verdict on a step."""

from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.classic_control import Continuous_MountainCarEnv

Judge = Callable[[bool, dict[str, Any]], bool | None]


def judge_of(env: gymnasium.Env) -> Judge:
    """A function from a step's `terminated` and `info` to success, or None without a verdict."""
    car = env.unwrapped
    if isinstance(car, Continuous_MountainCarEnv):
        # It reports nothing. The position tells its own ending from one that a wrapper adds.
        return lambda terminated, info: bool(terminated and car.state[0] >= car.goal_position)
    return _reported_success


def _reported_success(terminated: bool, info: dict[str, Any]) -> bool | None:
    verdict = info.get("is_success", info.get("success"))
    return None if verdict is None else bool(verdict)
