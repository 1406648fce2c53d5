"""Resetting and stepping a Gymnasium environment, and naming what it returns amiss."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from tiers.checks import signature_of
from tiers.errors import TaskError

# Many simulators take their seed as a C int. Ours lie far above the small ones of evaluation.
SEEDS = range(2**30, 2**31)
_MORE = "gymnasium.utils.env_checker.check_env says more."


def reset(env: gymnasium.Env, seed: int | None) -> Any:
    """The first observation."""
    return begin(env, seed)[0]


def begin(env: gymnasium.Env, seed: int | None) -> tuple[Any, Mapping[str, Any]]:
    """The same, and its info."""
    try:
        result: Any = env.reset(seed=seed)
    except Exception as error:
        # A wrapper trips over an old signature before we can see it.
        try:
            wrapped = {} if env is env.unwrapped else {"options": None}
            signature_of(env.unwrapped.reset).bind(seed=seed, **wrapped)
        except TypeError:
            raise TaskError(f"reset() must take the keywords seed and options. {_MORE}") from error
        if env is not env.unwrapped:
            reset(env.unwrapped, seed)
        raise
    if not (isinstance(result, tuple | list) and len(result) == 2 and _is_info(result[1])):
        raise TaskError(f"reset() must return (observation, info). {_MORE}")
    return result[0], result[1]


def step(env: gymnasium.Env, action: Any) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
    result: Any = env.step(action)
    try:
        observation, reward, terminated, truncated, info = result
    except TypeError, ValueError:
        raise TaskError(
            "step() must return (observation, reward, terminated, truncated, info). Old Gym's "
            "`done` is now those two flags."
        ) from None
    if not isinstance(reward, float):
        reward = _number(reward)
    if type(info) is not dict and not _is_info(info):
        raise TaskError(f"A step's info must be a dictionary, not {type(info).__name__}.")
    try:
        return observation, reward, bool(terminated), bool(truncated), info
    except ValueError:
        raise TaskError("terminated and truncated must each be True or False.") from None


def _number(reward: Any) -> float:
    try:
        return float(np.asarray(reward).item())
    except TypeError, ValueError:
        raise TaskError(
            f"A reward must be one number, not {reward!r}. Combine several with "
            "gymnasium.wrappers.TransformReward, or report them in info as needs."
        ) from None


def _is_info(info: Any) -> bool:
    return isinstance(info, Mapping)
