"""The map as a chart, in the task's units. Its arrays are in NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tiers.agents.planner.lattice import NOWHERE, WALKED, Lattice, Map
from tiers.core.charts import Lines

_BLOCKED = 0.5  # misses


def edges(lattice: Lattice, map: Map) -> dict[str, np.ndarray]:
    """Those walked and those blocked, each as [edges, 2 ends, axes], in cells."""
    found = {}
    is_blocked = (map.misses > _BLOCKED) & (map.neighbours != NOWHERE)
    for name, chosen in (("walked", (map.known == WALKED) & ~is_blocked), ("blocked", is_blocked)):
        directions, places = np.nonzero(chosen)
        starts = map.points[places]
        ways = lattice.offset(starts, map.points[map.neighbours[directions, places]])
        found[name] = np.stack([starts, starts + ways], axis=1)
    return found


def route(lattice: Lattice, map: Map, directions: Any, place: Any, goal: Any) -> np.ndarray:
    """Likewise the edges of a plan from a place on."""
    places = [] if place == NOWHERE else [place]
    while places and directions[places[-1]] != NOWHERE and len(places) <= map.size:
        places.append(map.neighbours[directions[places[-1]], places[-1]])
    points = np.concatenate([map.points[places], goal[None]])
    return np.stack([points[:-1], points[:-1] + lattice.offset(points[:-1], points[1:])], axis=1)


def chart(series: dict[str, np.ndarray], entries: Sequence[int], mapped: np.ndarray) -> Lines:
    """Of the first two axes that are mapped. With only one, each series has a row."""
    axes, flat = np.flatnonzero(mapped)[:2], {}
    for row, (name, segments) in enumerate(series.items()):
        flat[name] = np.full((len(segments), 2, 2), float(row))
        flat[name][..., : len(axes)] = segments[..., axes]
    # A blocked edge is cut short, so that it shows from which side.
    flat["blocked"][:, 1] = flat["blocked"].mean(1)
    return Lines("The map", flat, [*(f"entry {entries[axis]}" for axis in axes.tolist()), ""][:2])
