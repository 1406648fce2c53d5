"""Completing a user's `Goal` from the task, and checking that the two fit."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from tiers.envs.task import Task
from tiers.errors import TaskError, log, suggest
from tiers.spaces.goals import Goal
from tiers.spaces.observations import Observations, observation_bounds

inferences = log.getChild("inferred")

_TOLERANCES_IN_RANGE = 40
# Declared bounds so much wider than all that was seen say nothing of the scale.
_LOOSE = 20


def has_end_goal(goal: Goal | None, task: Task) -> bool:
    desired = task.spec.observations.positions("desired_goal")
    return bool(len(desired)) or _over_the_tasks_own(goal or Goal(), task).target is not None


def fit_end_goal(goal: Goal | None, task: Task) -> Goal:
    """The task's goal space, with a `target` unless the observation has a `desired_goal`."""
    if not has_end_goal(goal, task):
        raise TaskError(
            f"{task.name} has no goal to pursue. Name one, as in goal=tiers.Goal(entries=[0], "
            """target=[1.0]) or --goal '{"entries": [0], "target": [1.0]}', or train td3 or ppo."""
        )
    goal = goal or Goal()
    is_own = goal.target is not None and goal.target != (task.goal_space or Goal()).target
    task, goal = _located(_over_the_tasks_own(goal, task), task)
    goal = replace(goal, success=goal.success or ("tolerance" if is_own else "task"))
    if goal.target is None and not _follows_desired(goal, task):
        raise TaskError(
            "A goal without a target is compared with desired_goal, so it must lie in an "
            "achieved_goal of the same size. Leave out its key, or give it a target."
        )
    return _measured(goal, task, "goal")


def fit_subgoal(goal: Goal, task: Task, half_ranges: np.ndarray | None = None) -> Goal:
    """Bounds that are not strict are widened to `half_ranges`, which are of the observation."""
    goal = replace(_over_the_tasks_own(goal, task), target=None, success=None)
    task, goal = _located(goal, task)
    return _measured(goal, task, "subgoal", half_ranges)


def _over_the_tasks_own(goal: Goal, task: Task) -> Goal:
    if task.goal_space is None or goal.entries is not None or goal.key or goal.function:
        return goal
    given = {name: value for name, value in vars(goal).items() if value is not None}
    return replace(task.goal_space, **given)


def _located(goal: Goal, task: Task) -> tuple[Task, Goal]:
    """The task as the goal sees it, and the goal with its key, entries and angles explicit."""
    task = task.with_function(goal.function)
    observations = task.spec.observations
    if goal.key is None and not goal.function and len(observations.positions("achieved_goal")):
        goal = replace(goal, key="achieved_goal")
    size = len(_part(goal, observations))
    entries = tuple(range(size) if goal.entries is None else goal.entries)
    if not entries or max(entries) >= size or len(set(entries)) < len(entries):
        raise TaskError(
            f"A goal's entries must be different numbers from 0 to {size - 1}, not {entries}."
        )
    if goal.function and (goal.key or entries != tuple(range(size))):
        raise TaskError(
            "A goal with a function takes no key or entries. Have it return just those."
        )
    angles = goal.angles or ()
    if not set(angles) <= set(entries):
        raise TaskError(f"A goal's angles {angles} must be among its entries {entries}.")
    return task, replace(goal, entries=entries, angles=angles)


def _measured(goal: Any, task: Task, role: str, half_ranges: Any = None) -> Goal:
    """The goal with its bounds and tolerance explicit: as given, as declared, or as surveyed."""
    names = "low", "high", "tolerance", "target"
    given: dict[str, Any] = {
        name: _spread(goal, name) for name in names if getattr(goal, name) is not None
    }
    is_angle = np.isin(goal.entries, goal.angles)
    declared = np.repeat([[-np.inf], [np.inf]], len(is_angle), 1)
    if not goal.function:
        declared = observation_bounds(task.observation_space)[
            :, positions(goal, task.spec.observations)
        ]
    bounds = np.where(is_angle, [[-np.pi], [np.pi]], declared)
    low: np.ndarray = given.get("low", bounds[0])
    high: np.ndarray = given.get("high", bounds[1])

    # A goal task's spaces are often careless, unless it has taken the trouble to offer a Goal.
    doubted = _follows_desired(goal, task) and task.goal_space is None
    tested = np.full(len(low), np.nan)
    if doubted and "tolerance" not in given and task.probe.tolerance is not None:
        tested = task.probe.tolerance[np.array(goal.entries)]
    loose = ~np.isfinite(high - low)
    if (doubted or loose.any()) and not {"low", "high"} <= given.keys():
        seen_low, seen_high = _seen(goal, task, given.get("tolerance", tested), given.get("target"))
        loose |= doubted & ~is_angle & (high - low > _LOOSE * (seen_high - seen_low))
        low = given.get("low", np.where(loose, np.maximum(low, seen_low), low))
        high = given.get("high", np.where(loose, np.minimum(high, seen_high), high))
    usual = (high - low) / _TOLERANCES_IN_RANGE
    tolerance = given.get("tolerance", np.where(np.isnan(tested), usual, tested))

    if (low >= high).any() or (tolerance <= 0).any():
        raise TaskError(
            f"A goal needs low below high and a tolerance above 0, not low {low.tolist()}, "
            f"high {high.tolist()} and tolerance {tolerance.tolist()}."
        )
    target = given.get("target", low)
    if (((target < low - tolerance) | (target > high + tolerance)) & ~is_angle).any():
        raise TaskError(
            f"The goal's target {target.tolist()} lies outside its bounds, {low.tolist()} to "
            f"{high.tolist()}. Move it, or widen them."
        )
    strict = not loose.any() if goal.strict_bounds is None else goal.strict_bounds
    if half_ranges is not None and not strict:
        least = half_ranges[positions(goal, task.spec.observations)]
        more = np.maximum(least - (high - low) / 2, 0) * ~is_angle
        low, high = low - more, high + more
    found = {"low": low, "high": high, "tolerance": tolerance}
    if (doubted or loose.any()) and not found.keys() <= given.keys():
        shown = {name: [float(f"{x:.6g}") for x in values] for name, values in found.items()}
        inferences.warning("Inferred for %s: --%s '%s'", task.name, role, json.dumps(shown))
    return replace(goal, **given | found, strict_bounds=strict)


def _spread(goal: Any, name: str) -> np.ndarray:
    given, count = getattr(goal, name), len(goal.entries)
    if len(given) not in (1, count):
        raise TaskError(f"A goal of {count} entries has {len(given)} of {name}.")
    return np.broadcast_to(given, count)


def _seen(goal: Any, task: Task, tolerance: np.ndarray, target: Any) -> tuple[Any, Any]:
    """Bounds around all that the probe achieved or desired, with a margin."""
    observations, probe = task.spec.observations, task.probe
    places = [positions(goal, observations)]
    if _follows_desired(goal, task):
        places.append(observations.positions("desired_goal")[np.array(goal.entries)])
    seen = [*probe.low[places], *probe.high[places], *([] if target is None else [target])]
    low, high = np.min(seen, 0), np.max(seen, 0)
    half_range = np.fmax(0.55 * (high - low), 2 * tolerance)
    # An entry that never moved borrows its scale from the others.
    half_range = np.where(half_range > 0, half_range, half_range.max() or 1)
    return (high + low) / 2 - half_range, (high + low) / 2 + half_range


def _follows_desired(goal: Goal, task: Task) -> bool:
    achieved, desired = map(task.spec.observations.positions, ("achieved_goal", "desired_goal"))
    if goal.function:
        return len(desired) == len(_part(goal, task.spec.observations))
    return goal.key == "achieved_goal" and len(achieved) == len(desired)


def positions(goal: Goal, observations: Observations) -> np.ndarray:
    """Where a fitted goal's entries lie in the flat observation."""
    return _part(goal, observations)[np.array(goal.entries)]


def _part(goal: Goal, observations: Observations) -> np.ndarray:
    if goal.function:
        return observations.positions(goal.function)
    if goal.key is None:
        return np.arange(observations.size)
    if not len(found := observations.positions(goal.key)):
        keys = [str(part.path[0]) for part in observations.parts if part.path]
        raise TaskError(f"The observation has no part {goal.key!r}.{suggest(str(goal.key), keys)}")
    return found
