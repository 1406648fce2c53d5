"""Completing a user's `Goal` from the task, and checking that the two fit."""

from dataclasses import asdict, replace

import numpy as np

from tiers.envs.goals import Goal
from tiers.envs.spaces import Observations, observation_bounds
from tiers.envs.task import Task
from tiers.errors import TaskError, suggest

_TOLERANCES_IN_RANGE = 40


def fit_end_goal(goal: Goal | None, task: Task) -> Goal:
    """The task's goal space, with a `target` unless the observation has a `desired_goal`."""
    goal = _over_the_tasks_own(goal or Goal(), task)
    desired = task.spec.observations.positions("desired_goal")
    if goal.target is None and not len(desired):
        raise TaskError(
            f"{task.name} has no goal to pursue. Name one, as in goal=tiers.Goal(entries=[0], "
            """target=[1.0]) or --goal '{"entries": [0], "target": [1.0]}', or train td3 or ppo."""
        )
    goal = _fit(goal, task)
    achieved = task.spec.observations.positions("achieved_goal")
    if goal.target is None and (goal.key != "achieved_goal" or len(achieved) != len(desired)):
        raise TaskError(
            "A goal without a target is compared with desired_goal, so it must lie in an "
            "achieved_goal of the same size. Leave out its key, or give it a target."
        )
    return goal


def fit_subgoal(goal: Goal, task: Task) -> Goal:
    return _fit(replace(_over_the_tasks_own(goal, task), target=None), task)


def _over_the_tasks_own(goal: Goal, task: Task) -> Goal:
    if task.goal_space is None or goal.entries is not None or goal.key is not None:
        return goal
    given = {name: value for name, value in asdict(goal).items() if value is not None}
    return replace(task.goal_space, **given)


def _fit(goal: Goal, task: Task) -> Goal:
    """The same goal space with every field explicit."""
    observations = task.spec.observations
    if goal.key is None and len(observations.positions("achieved_goal")):
        goal = replace(goal, key="achieved_goal")
    size = len(_part(goal, observations))
    entries = tuple(range(size) if goal.entries is None else goal.entries)
    if not entries or max(entries) >= size or len(set(entries)) < len(entries):
        raise TaskError(
            f"A goal's entries must be different numbers from 0 to {size - 1}, not {entries}."
        )
    angles = goal.angles or ()
    if not set(angles) <= set(entries):
        raise TaskError(f"A goal's angles {angles} must be among its entries {entries}.")
    goal = replace(goal, entries=entries, angles=angles)

    def spread(name: str, default: np.ndarray) -> np.ndarray:
        given = getattr(goal, name)
        if given is not None and len(given) not in (1, len(entries)):
            raise TaskError(f"A goal of {len(entries)} entries has {len(given)} of {name}.")
        return np.broadcast_to(default if given is None else given, len(entries))

    low, high = observation_bounds(task.observation_space)[:, positions(goal, observations)]
    is_angle = np.isin(entries, angles)
    low = spread("low", np.where(is_angle, -np.pi, low))
    high = spread("high", np.where(is_angle, np.pi, high))
    if not np.isfinite(high - low).all():
        raise TaskError(
            f"The goal space of {task.name} is unbounded. Bound it, as in goal=tiers.Goal(low=-5, "
            """high=5, tolerance=0.5) or --goal '{"low": -5, "high": 5, "tolerance": 0.5}'."""
        )
    tolerance = spread("tolerance", (high - low) / _TOLERANCES_IN_RANGE)
    if (low >= high).any() or (tolerance <= 0).any():
        raise TaskError(
            f"A goal needs low below high and a tolerance above 0, not low {low.tolist()}, "
            f"high {high.tolist()} and tolerance {tolerance.tolist()}."
        )
    goal = replace(goal, low=low.tolist(), high=high.tolist(), tolerance=tolerance.tolist())
    if goal.target is None:
        return goal
    target = spread("target", low)
    if (((target < low - tolerance) | (target > high + tolerance)) & ~is_angle).any():
        raise TaskError(
            f"The goal's target {target.tolist()} lies outside its bounds, {goal.low} to "
            f"{goal.high}. Move it, or widen them."
        )
    return replace(goal, target=target.tolist())


def positions(goal: Goal, observations: Observations) -> np.ndarray:
    """Where a fitted goal's entries lie in the flat observation."""
    return _part(goal, observations)[np.array(goal.entries)]


def _part(goal: Goal, observations: Observations) -> np.ndarray:
    if goal.key is None:
        return np.arange(observations.size)
    if not len(found := observations.positions(goal.key)):
        keys = [str(part.path[0]) for part in observations.parts if part.path]
        raise TaskError(f"The observation has no part {goal.key!r}.{suggest(str(goal.key), keys)}")
    return found
