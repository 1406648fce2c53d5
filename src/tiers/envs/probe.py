"""What a few random steps tell of an environment, where its spaces say too little."""

import time
from copy import deepcopy
from itertools import product
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tiers.envs import stepping
from tiers.envs.conventions import seeded_actions
from tiers.envs.goal_tests import GoalTest, flat, goal_test_of, moved
from tiers.errors import TaskError
from tiers.spaces.observations import Observations
from tiers.spaces.spec import Spec

# Steps after each reset. Starts and goals show most of a goal space, and a few walks the rest.
_WALKS = [100] * 4 + [1] * 36
_HOLDS = [1, 2, 4, 25, 50, 50] * 2
_FIRST_SEED = stepping.SEEDS[-len(_WALKS)]


class Probe(NamedTuple):
    # Of the flat observation.
    low: np.ndarray
    high: np.ndarray
    # For each entry of achieved_goal, how near the task's own test wants it. NaN where unknown.
    tolerance: np.ndarray | None


def probe(env: gymnasium.Env, layout: Observations) -> Probe:
    """The same environment always gives the same result."""
    actions, seen, starts = seeded_actions(env), [], []
    for seed, steps in enumerate(_WALKS, _FIRST_SEED):
        seen.append(layout.flatten(start := stepping.reset(env, seed)))
        starts.append(deepcopy(start))
        for _ in range(steps):
            observation, _, terminated, truncated, info = stepping.step(env, actions.sample())
            seen.append(layout.flatten(observation))
            if terminated or truncated:
                break
    rows = _finite(seen)
    tolerance = None
    if test := next(filter(None, (goal_test_of(env, start, info) for start in starts[:3])), None):
        tolerance = _box_within(test, observation["desired_goal"], info)
        # Goals that are categories take more entries in the flat observation.
        tolerance = tolerance if len(tolerance) == len(layout.positions("desired_goal")) else None
    return Probe(rows.min(0), rows.max(0), tolerance)


def _box_within(test: GoalTest, desired: Any, info: Any) -> np.ndarray:
    """The half widths of a box around the goal that passes the test, whatever the test's shape."""
    goal = flat(desired)

    def furthest(direction: np.ndarray, low: float, high: float) -> float:
        for _ in range(24):
            middle = (low * high) ** 0.5
            try:
                passes = test(moved(desired, middle * direction), desired, info)
            except Exception:  # No such goal can occur.
                passes = False
            low, high = (middle, high) if passes else (low, middle)
        return low

    both_ways = [[furthest(way, 1e-9, 1e9) for way in (axis, -axis)] for axis in np.eye(goal.size)]
    widths = np.min(both_ways, axis=1)
    # An entry that must match exactly, is tested on one side or is ignored has no such width.
    known = (widths > 1e-8 + 1e-6 * abs(goal)) & (widths < 1e8)
    patterns = product((1, -1), repeat=min(goal.size, 3))
    corners = [np.resize(signs, goal.size) * widths * known for signs in patterns]
    return np.where(known, widths * min(furthest(c, 1e-3, 1) for c in corners), np.nan)


def seconds_a_step(env: gymnasium.Env) -> float:
    actions, times = seeded_actions(env), []
    stepping.reset(env, _FIRST_SEED)
    for _ in range(5):
        action, began = actions.sample(), time.perf_counter()
        _, _, terminated, truncated, _ = stepping.step(env, action)
        times.append(time.perf_counter() - began)
        if terminated or truncated:
            env.reset()
    return min(times)


def fastest_change(env: gymnasium.Env, spec: Spec, steps: int) -> np.ndarray:
    """For each entry of the flat observation, the most that it changed in so many steps.

    Actions are held at their bounds, since random ones cancel out.
    """
    generator, decode = np.random.default_rng(0), spec.actions.decoder()
    most = np.zeros(spec.observations.size)
    corners = [np.sign(spec.actions.random_choice(generator)) for _ in range(4)]
    for seed, choice in zip(stepping.SEEDS, [*corners, *np.negative(corners)], strict=False):
        seen = [spec.observations.flatten(stepping.reset(env, seed))]
        for _ in range(min(3 * steps, 100)):
            observation, _, terminated, truncated, _ = stepping.step(env, decode(choice))
            seen.append(spec.observations.flatten(observation))
            most = np.fmax(most, abs(seen[-1] - seen[max(len(seen) - 1 - steps, 0)]))
            if terminated or truncated:
                break
    return most


def walks(env: gymnasium.Env, spec: Spec) -> list[np.ndarray]:
    """Some hold each action for long, since a heavy body moves only then."""
    generator, decode, found = np.random.default_rng(0), spec.actions.decoder(), []
    for seed, hold in zip(stepping.SEEDS, _HOLDS, strict=False):
        seen = [spec.observations.flatten(stepping.reset(env, seed))]
        for step in range(max(_HOLDS)):
            if step % hold == 0:
                action = decode(np.clip(2 * spec.actions.random_choice(generator), -1, 1))
            observation, _, terminated, truncated, _ = stepping.step(env, action)
            seen.append(spec.observations.flatten(observation))
            if terminated or truncated:
                break
        found.append(_finite(seen))
    return found


def _finite(observations: list[np.ndarray]) -> np.ndarray:
    if not np.isfinite(np.array(observations)).all():
        raise TaskError(
            "The environment returned an observation that is NaN or infinite under random "
            "actions. Mend the environment."
        )
    return np.array(observations, float)


def goal_spread(env: gymnasium.Env, layout: Observations) -> tuple[float, ...]:
    """As `Spec` has it. Empty for a task without a goal."""
    achieved, desired = layout.positions("achieved_goal"), layout.positions("desired_goal")
    if not len(achieved) == len(desired) == len(layout.numbered.positions("desired_goal")) > 0:
        return ()
    starts = np.array([layout.flatten(stepping.reset(env, s)) for s in stepping.SEEDS[:16]], float)
    spread = np.sqrt(np.mean((starts[:, desired] - starts[:, achieved]) ** 2, 0))
    return tuple(np.nan_to_num(spread, posinf=0).tolist())
