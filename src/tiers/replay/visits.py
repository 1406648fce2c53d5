"""Counting arrivals in the states of a discrete observation, for reports."""

from typing import Any

import numpy as np
from jax import Array

from tiers.core.charts import Bars, Chart, Grid
from tiers.spaces.observations import Observations
from tiers.spaces.states import States

_MOST_STATES, _MOST_BARS, _MOST_PARTS_DRAWN = 100_000, 100, 3
_TASK_PARTS = ("desired_goal",), ("wanted",), ("done",)


class Visits:
    """By the parts of a numbered layout."""

    def __init__(self, layout: Observations) -> None:
        self._parts, start = {}, 0
        for part in layout.parts:
            states = States(layout, range(start, start := start + part.size))
            if 0 < states.count <= _MOST_STATES and part.path not in _TASK_PARTS:
                self._parts[part.name] = states

    def init(self) -> dict[str, Any]:
        return {name: np.zeros(states.count, np.int32) for name, states in self._parts.items()}

    def add(self, counts: dict[str, Array], observations: Array) -> dict[str, Array]:
        return {
            k: counts[k].at[states.index(observations)].add(1) for k, states in self._parts.items()
        }

    def shaped(self, counts: dict[str, Any]) -> dict[str, Any]:
        return {name: counts[name].reshape(states.shape) for name, states in self._parts.items()}


def visit_charts(visits: dict[str, Any], picked: Any = ()) -> list[Chart]:
    """`picked` has a count for each subgoal. Those that are cells are starred."""
    parts = [*visits.items()][-_MOST_PARTS_DRAWN:]
    return [counts_chart(f"Visits: {name}", own, picked) for name, own in parts if own.ndim <= 2]


def counts_chart(title: str, counts: Any, picked: Any = ()) -> Chart:
    if counts.ndim == 2:
        favourites = [picked.get(cell, 0) for cell in np.ndindex(counts.shape)] if picked else None
        return Grid(title, counts, favourites and np.reshape(favourites, counts.shape))
    most = np.sort(np.argsort(-counts.ravel(), stable=True)[:_MOST_BARS])
    return Bars(title, {f"state {i + 1} of {counts.size}": int(counts.flat[i]) for i in most})
