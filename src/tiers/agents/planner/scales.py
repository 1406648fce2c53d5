"""The map's axes, and what a few random steps show of them: no bounds or sizes are asked for."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from tiers.envs.task import Task
from tiers.errors import OptionError, TaskError
from tiers.hierarchy.goal_levels import GoalLevels
from tiers.spaces.goals import Goal

_MOST_AXES = 3
# A stride is the longest step, bar the 2% that may be jumps or falls.
_QUANTILE = 0.98
_STRIDES_IN_A_CELL, _FEWEST_STRIDES, _FEWEST_CELLS = 10, 1.5, 16
_FEWEST_IN_A_TURN = 8
# Axes whose strides differ by less have the same units.
_ALIKE = 2
_NEAR = 0.25  # in cells


def mapped_space(goal: Any, subgoal: Goal | None) -> Goal:
    """The part of the fitted `goal` that `subgoal` names."""
    subgoal = subgoal or Goal()
    entries = tuple(goal.entries if subgoal.entries is None else subgoal.entries)
    elsewhere = subgoal.key not in (None, goal.key) or subgoal.function not in (None, goal.function)
    if elsewhere or not entries or len({*entries} & {*goal.entries}) < len(entries):
        raise TaskError(
            f"planner maps a part of the goal's own space, so its subgoal must list different "
            f"entries among {list(goal.entries)}, with no other key or function."
        )
    if len(entries) > _MOST_AXES:
        raise TaskError(
            f"planner maps 1 to {_MOST_AXES} entries of a goal, and this one has {len(entries)}. "
            """Choose those that say where it is, as in --subgoal '{"entries": [0, 1]}' or """
            "subgoal=tiers.Goal(entries=[0, 1])."
        )
    chosen = [goal.entries.index(entry) for entry in entries]
    sizes = {n: np.take(getattr(goal, n), chosen) for n in ("low", "high", "tolerance")}
    angles = [entry for entry in goal.angles if entry in entries]
    return replace(goal, entries=entries, angles=angles, target=None, success=None, **sizes)


class Survey:
    """Of a fitted `space`, which is a part of the `goal`."""

    def __init__(self, space: Any, goal: Any, task: Task) -> None:
        self._space, self._goal, self._task = space, goal, task
        self._geometry = GoalLevels([space, goal], task.spec, None)
        self._axes = Axes(space, goal, [1] * len(space.entries), self._geometry)

    @cached_property
    def strides(self) -> np.ndarray:
        walks = [walk[:, self._axes.columns] for walk in self._task.walks]
        walks = [np.where(self._axes.is_angle, np.unwrap(walk, axis=0), walk) for walk in walks]
        moves = abs(np.concatenate([np.diff(walk, axis=0) for walk in walks]))
        if not moves.any():
            raise TaskError(
                f"Random actions never moved the goal's entries in {self._task.name}, so there is "
                "nothing to map. Choose entries that actions do move, or train hac."
            )
        found = np.array([np.quantile(x[x > 0], _QUANTILE) if x.any() else np.nan for x in moves.T])
        are_alike = np.nanmax(found) < _ALIKE * np.nanmin(found)
        return np.where(np.isnan(found) | are_alike, np.exp(np.nanmean(np.log(found))), found)

    def cells(self, given: Any) -> np.ndarray:
        """A whole number of them makes a turn of an angle."""
        count = len(self._space.entries)
        if given is not None and (len(given) not in (1, count) or not any(given)):
            raise OptionError(f"cell must have a size for each of {count} entries, not {given}.")
        sizes = self._cells() if given is None else np.broadcast_to(given, count)
        in_a_turn = np.maximum((math.tau / np.maximum(sizes, 1e-9)).round(), _FEWEST_IN_A_TURN)
        return np.where(self._axes.is_angle & (sizes > 0), math.tau / in_a_turn, sizes)

    def _cells(self) -> np.ndarray:
        """Ten strides, unless the task is small. 0 for an axis that is too short to map."""
        ends, space, strides = cast(Any, self._task.probe[:2]), self._space, self.strides
        seen = [end[self._axes.columns] for end in ends]
        seen += [self._axes.goal(np.array(self._geometry.end_goal(end))) for end in ends]
        extent = (np.ptp(seen, axis=0) / strides).max()
        count = np.clip(extent / _FEWEST_CELLS, _FEWEST_STRIDES, _STRIDES_IN_A_CELL)
        # Such as a walker's height, whose few layers would only thin out the map.
        room = np.subtract(space.high, space.low) / strides
        is_short = space.strict_bounds & (room < _STRIDES_IN_A_CELL) & (room < room.max() / 8)
        return count * strides * ~is_short

    def copies(self, mapped: np.ndarray) -> list[int]:
        """The entries of the flat observation that are a mapped one, in any units."""
        columns, seen = self._axes.columns[mapped], np.concatenate(self._task.walks)
        centred = seen - seen.mean(0)
        units = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
        repeats = abs(units[:, columns].T @ units).max(0) > 1 - 1e-6
        return sorted({*np.flatnonzero(repeats).tolist(), *columns.tolist()})


class Axes:
    """Between the task's units and cells. Along an axis that is not mapped, the range is one."""

    def __init__(self, space: Any, goal: Any, cell: Any, geometry: GoalLevels) -> None:
        self.entries, self.mapped = space.entries, np.array(cell) > 0
        self.columns = geometry.spaces.positions[0, : len(cell)]
        self.is_angle = np.isin(space.entries, space.angles)
        self.unit = np.where(self.mapped, cell, np.subtract(space.high, space.low)).astype("f4")
        self.near = min(_NEAR, float((space.tolerance / self.unit).min()))
        self._turns = (self.is_angle * math.tau / self.unit).astype(np.float32)
        self.periods = tuple(np.where(self.mapped, self._turns.round(), 1).astype(int).tolist())
        self._in_goal = np.array([goal.entries.index(entry) for entry in space.entries])

    def point(self, observation: Any) -> Any:
        return observation[self.columns] / self.unit

    def goal(self, end_goal: Any) -> Any:
        return end_goal[self._in_goal] / self.unit

    def offset(self, start: Any, end: Any) -> Any:
        way = end - start
        return way - self._turns * (way / np.maximum(self._turns, 1e-9) * self.is_angle).round()
