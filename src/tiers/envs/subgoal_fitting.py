"""Choosing a task's subgoals, and checking them against its observation space."""

import numpy as np

from tiers.envs.task import Task
from tiers.errors import TaskError, suggest
from tiers.spaces.observations import Observations, observation_bounds
from tiers.spaces.states import States
from tiers.spaces.subgoals import MOST_SUBGOALS, Subgoal, Subgoals, as_subgoals


def fit_subgoals(given: Subgoals | None, task: Task) -> Subgoals:
    """The user's subgoals, or else the environment's own, or else its states."""
    layout = task.spec.observations.numbered
    subgoals = given or as_subgoals(_states(task) if task.subgoals is None else task.subgoals)
    bounds = observation_bounds(task.observation_space, numbered=True)
    bounds = np.c_[bounds, np.tile([[-np.inf], [np.inf]], layout.size - bounds.shape[1])]
    whole = np.array(States(layout).shape) > 0
    for subgoal in subgoals:
        columns, low, high = boxes(subgoal, layout)
        least, most = bounds[:, columns]
        low, high = np.maximum(low, least), np.minimum(high, most)
        if (np.where(whole[columns], np.ceil(low), low) > high).any():
            raise TaskError(
                f"The subgoal {subgoal.label!r} lies outside the observation space of {task.name}, "
                f"which runs from {least.tolist()} to {most.tolist()}."
            )
    return subgoals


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
    if not subgoal.entries or max(subgoal.entries) >= len(columns):
        raise TaskError(
            f"The entries of the subgoal {subgoal.label!r} must be from 0 to {len(columns) - 1}."
        )
    return columns[np.array(subgoal.entries)]


def _part(key: str | None, layout: Observations) -> np.ndarray:
    columns = layout.positions("achieved_goal" if key is None else key)
    if key is not None and not len(columns):
        keys = [str(part.path[0]) for part in layout.parts if part.path]
        raise TaskError(f"The observation has no part {key!r}.{suggest(str(key), keys)}")
    return columns if len(columns) else np.arange(layout.size)


def _states(task: Task) -> np.ndarray:
    layout = task.spec.observations.numbered
    states = States(layout, _part(None, layout))
    if not 0 < states.count <= MOST_SUBGOALS:
        cause = f"has over {MOST_SUBGOALS:,} states" if states.count else "has no discrete states"
        raise TaskError(
            f"{task.name} {cause} to use as subgoals. Name some, as in subgoals=[tiers.Subgoal("
            """"right", entries=[0], low=0.5)] or --subgoals '[{"name": "right", "entries": [0], """
            """"low": 0.5}]', or train dqn."""
        )
    return states.values(np.arange(states.count))
