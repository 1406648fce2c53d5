"""Choosing a task's subgoals, and checking them against its observation space."""

from typing import Any

import numpy as np

from tiers.envs import stepping
from tiers.envs.task import Task
from tiers.errors import TaskError, suggest
from tiers.spaces.observations import Observations, observation_bounds
from tiers.spaces.parts import ConditionPart, Part
from tiers.spaces.states import States
from tiers.spaces.subgoals import MOST_SUBGOALS, Subgoal, Subgoals, as_subgoals


def usual_subgoals(task: Task) -> Subgoals | None:
    """The environment's own; or its states, where it shows only a goal or a place."""
    if task.subgoals is not None:
        return as_subgoals(task.subgoals)
    layout = task.spec.observations.numbered
    states = States(layout, _part(None, layout))
    is_place = len(layout.parts) == 1 and (len(states.shape) == 1 or min(states.shape) > 2)
    if 0 < states.count <= MOST_SUBGOALS and (is_place or len(layout.positions("achieved_goal"))):
        return as_subgoals(states.values(np.arange(states.count)))
    return None


def condition_parts(subgoals: Subgoals) -> tuple[Part, ...]:
    """For those that are functions, whose values follow the flat observation."""
    return tuple(ConditionPart((x,), (1,), function=x.holds) for x in subgoals if x.holds)  # type: ignore[arg-type]


def check_subgoals(subgoals: Subgoals, task: Task) -> None:
    layout = task.spec.observations.numbered
    if conditions := condition_parts(subgoals):
        with task.open() as env:
            Observations(conditions).flatten(stepping.reset(env, stepping.SEEDS[0]))
    bounds = observation_bounds(task.observation_space, numbered=True)
    bounds = np.c_[bounds, np.tile([[-np.inf], [np.inf]], layout.size - bounds.shape[1])]
    whole = np.array(States(layout).shape) > 0
    for subgoal in (x for x in subgoals if not x.holds):
        columns, low, high = boxes(subgoal, layout)
        least, most = bounds[:, columns]
        low, high = np.maximum(low, least), np.minimum(high, most)
        if (np.where(whole[columns], np.ceil(low), low) > high).any():
            raise TaskError(
                f"The subgoal {subgoal.label!r} lies outside the observation space of {task.name}, "
                f"which runs from {least.tolist()} to {most.tolist()}."
            )


def boxes(subgoal: Subgoal, layout: Observations) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns that a subgoal reads, and rows of low and high bounds, any of which will do."""
    columns = _columns(subgoal, layout)
    if subgoal.states:
        lows = highs = subgoal.states
    else:
        bounds = subgoal.low or (-np.inf,), subgoal.high or (np.inf,)
        lows, highs = ([np.repeat(b, len(columns)) if np.size(b) == 1 else b] for b in bounds)
    for row in [*lows, *highs]:
        if len(row) != len(columns):
            raise TaskError(
                f"The subgoal {subgoal.label!r} gives {len(row)} numbers where the observation has "
                f"{len(columns)}. Give one for each, or name a key or entries."
            )
    return columns, np.array(lows, np.float32), np.array(highs, np.float32)


def _columns(subgoal: Subgoal, layout: Observations) -> np.ndarray:
    columns = _part(subgoal.key, layout)
    if subgoal.entries is None:
        return columns
    entries = subgoal.entries
    is_one = len(entries) > 1 and subgoal.states and len(subgoal.states[0]) == 1
    if is_one and all(isinstance(x, int) for x in entries) and _arrays(subgoal, layout, entries):
        entries = (entries,)  # One number cannot be for several entries.
    if any(isinstance(entry, tuple) for entry in entries):
        return np.array([_indexed(subgoal, layout, np.ravel(entry)) for entry in entries])
    if not entries or max(entries) >= len(columns):
        raise TaskError(
            f"The entries of the subgoal {subgoal.label!r} must be from 0 to {len(columns) - 1}."
        )
    return columns[np.array(entries)]


def _arrays(subgoal: Subgoal, layout: Observations, index: Any) -> list[Part]:
    """Those that an index could be into."""
    parts = [x for x in layout.parts if subgoal.key is None or x.path[:1] == (subgoal.key,)]
    return [part for part in parts if len(part.shape) == len(index) and not part.is_text]


def _indexed(subgoal: Subgoal, layout: Observations, index: np.ndarray) -> int:
    parts = _arrays(subgoal, layout, index)
    if len(parts) != 1 or (index >= parts[0].shape).any():
        shapes = ", ".join(f"{part.name} has the shape {part.shape}" for part in layout.parts)
        raise TaskError(
            f"The index {tuple(index.tolist())} of the subgoal {subgoal.label!r} must lie in one "
            f"array, which `key` can name: {shapes}."
        )
    return layout.columns(parts[0]).reshape(parts[0].shape)[*index]


def _part(key: str | None, layout: Observations) -> np.ndarray:
    columns = layout.positions("achieved_goal" if key is None else key)
    if key is not None and not len(columns):
        keys = [str(part.path[0]) for part in layout.parts if part.path]
        raise TaskError(f"The observation has no part {key!r}.{suggest(str(key), keys)}")
    return columns if len(columns) else np.arange(layout.size)
