"""Numbering the states of a discrete observation."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tiers.errors import TaskError
from tiers.spaces.observations import Observations
from tiers.spaces.spec import Spec

_LARGEST_EXACT, _MOST_VALUES = 2**24, 10**9


class States:
    """Every combination of values of some `columns` of a numbered layout. By default, all."""

    def __init__(self, layout: Observations, columns: Iterable[int] | None = None) -> None:
        ranges = [
            item
            for part in layout.parts
            for item in part.categories or part.ranges or [(0, 0)] * part.size
        ]
        self.columns = np.fromiter(range(layout.size) if columns is None else columns, np.int32)
        self.first = tuple(ranges[column][0] for column in self.columns)
        self.shape = tuple(ranges[column][1] for column in self.columns)
        # Zero if a column is not discrete.
        self.count = math.prod(self.shape)

    def index(self, observations: Any) -> Any:
        """The number of each observation's state."""
        return self.number(observations[..., self.columns])

    def number(self, values: Any) -> Any:
        """The same from the values of `columns` alone."""
        index = 0
        for place, (first, size) in enumerate(zip(self.first, self.shape, strict=True)):
            index = index * size + (values[..., place].astype(np.int32) - first)
        return index

    def contains(self, values: Sequence[float]) -> bool:
        return len(values) == len(self.shape) and all(
            value == int(value) and first <= value < first + size
            for value, first, size in zip(values, self.first, self.shape, strict=True)
        )

    def values(self, index: Any) -> np.ndarray:
        """The inverse of `number`."""
        places = np.unravel_index(index, self.shape)
        return np.stack([p + first for p, first in zip(places, self.first, strict=True)], axis=-1)


def goal_columns(layout: Observations) -> tuple[np.ndarray, np.ndarray]:
    """Where `achieved_goal` and `desired_goal` lie. Both are empty unless they match."""
    achieved, desired = layout.positions("achieved_goal"), layout.positions("desired_goal")
    return (achieved, desired) if len(achieved) == len(desired) else (achieved[:0], desired[:0])


def task_columns(spec: Spec) -> tuple[np.ndarray, np.ndarray]:
    """Where `wanted` and `done` lie in the numbered layout. Both are empty unless they match."""
    layout, count = spec.observations.numbered, len(spec.tasks)
    return layout.positions("wanted")[:count], layout.positions("done")[:count]


def check_exact(ranges: Iterable[tuple[int, int]]) -> None:
    """Observations travel as float32, which would run larger neighbours together."""
    for first, count in ranges:
        if max(-first, first + count) > _LARGEST_EXACT:
            raise TaskError(
                f"Discrete observations must have values within ±{_LARGEST_EXACT:,}, not {first:,} "
                f"to {first + count - 1:,}. Shift or split them with "
                "gymnasium.wrappers.TransformObservation."
            )


def check_table(agent: str, task: str, states: States, values: int) -> None:
    """`values` is how many numbers the agent's tables would hold."""
    if not states.count:
        raise TaskError(
            f"{agent} keeps a table, so it needs discrete observations, and those of {task} "
            "are not. Train dqn or hdqn, or use gymnasium.wrappers.DiscretizeObservation."
        )
    if values > _MOST_VALUES:
        raise TaskError(
            f"The table of {agent} on {task} is too large for memory: "
            f"{_rounded(states.count)} states need {_rounded(4 * values // 10**6)} MB. Use a "
            "network, as dqn and hdqn do, or make the observation smaller."
        )
    check_exact(zip(states.first, states.shape, strict=True))


def _rounded(count: int) -> str:
    return f"{count:,}" if count < 10**12 else f"over 10^{len(str(count)) - 1}"
