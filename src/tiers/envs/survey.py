"""What a few random steps tell of an environment, where its spaces say too little."""

import time
from copy import deepcopy
from itertools import product
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tiers.envs.spaces import Observations, is_mission
from tiers.envs.verdicts import GoalTest, goal_test_of
from tiers.errors import TaskError

# Steps after each reset. Starts and goals show most of a goal space, and a few walks the rest.
_WALKS = [100] * 4 + [1] * 36
_FIRST_SEED = 2**31 - len(_WALKS)


class Survey(NamedTuple):
    # Of the flat observation.
    low: np.ndarray
    high: np.ndarray
    # For each entry of achieved_goal, how near the task's own test wants it. NaN where unknown.
    tolerance: np.ndarray | None


def survey(env: gymnasium.Env, layout: Observations) -> Survey:
    """The same environment always gives the same survey."""
    actions, seen = _seeded_actions(env), []
    for seed, steps in enumerate(_WALKS, _FIRST_SEED):
        seen.append(layout.flatten(env.reset(seed=seed)[0]))
        for _ in range(steps):
            observation, _, terminated, truncated, info = env.step(actions.sample())
            seen.append(layout.flatten(observation))
            if terminated or truncated:
                break
    if not np.isfinite(seen).all():
        raise TaskError(
            "The environment returned an observation that is NaN or infinite under random "
            "actions. Mend the environment."
        )
    test = goal_test_of(env, observation, info)
    tolerance = test and _box_within(test, np.array(observation["desired_goal"], float), info)
    return Survey(np.min(seen, 0).astype(float), np.max(seen, 0).astype(float), tolerance)


def _box_within(test: GoalTest, goal: np.ndarray, info: dict[str, Any]) -> np.ndarray:
    """The half widths of a box around the goal that passes the test, whatever the test's shape."""

    def furthest(direction: np.ndarray, low: float, high: float) -> float:
        for _ in range(24):
            middle = (low * high) ** 0.5
            passes = test(goal + middle * direction.reshape(goal.shape), goal, info)
            low, high = (middle, high) if passes else (low, middle)
        return low

    both_ways = [[furthest(way, 1e-9, 1e9) for way in (axis, -axis)] for axis in np.eye(goal.size)]
    widths = np.min(both_ways, axis=1)
    # An entry that must match exactly, is tested on one side or is ignored has no such width.
    known = (widths > 1e-8 + 1e-6 * abs(goal.ravel())) & (widths < 1e8)
    patterns = product((1, -1), repeat=min(goal.size, 3))
    corners = [np.resize(signs, goal.size) * widths * known for signs in patterns]
    return np.where(known, widths * min(furthest(c, 1e-3, 1) for c in corners), np.nan)


def seconds_a_step(env: gymnasium.Env) -> float:
    actions, times = _seeded_actions(env), []
    env.reset(seed=_FIRST_SEED)
    for _ in range(5):
        action, began = actions.sample(), time.perf_counter()
        _, _, terminated, truncated, _ = env.step(action)
        times.append(time.perf_counter() - began)
        if terminated or truncated:
            env.reset()
    return min(times)


def check_mission(env: gymnasium.Env) -> None:
    """MiniGrid's mission is text. It is left out, which loses nothing only if it never changes."""
    parts = (
        env.observation_space if isinstance(env.observation_space, gymnasium.spaces.Dict) else {}
    )
    for key in (key for key in parts if is_mission(parts[key])):
        if len({env.reset(seed=_FIRST_SEED + i)[0][key] for i in range(20)}) > 1:
            raise TaskError(
                f"The observation's {key!r} is text that changes between episodes. Encode it with "
                "minigrid.wrappers.DictObservationSpaceWrapper, or drop it with "
                "gymnasium.wrappers.FilterObservation."
            )


def _seeded_actions(env: gymnasium.Env) -> gymnasium.Space:
    actions = deepcopy(env.action_space)
    actions.seed(0)
    return actions
