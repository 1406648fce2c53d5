"""The map: the cells of an unbounded lattice that were visited, their neighbours, and the edges.

Points are counted in cells, so a cell is a point rounded. A *place* is a cell's row in the map.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

NOWHERE = -1
CHUNK = 256  # places that a search takes at a time
# What is known of an edge.
UNWALKED, WALKED_BACK, WALKED = range(3)
_TRAVELLED, _SUSPECT = 0.5, 0.3  # visits, and misses
_OPEN_ENOUGH, _OFF_THE_MAP = 0.85, 0.7  # clearances


class Map(NamedTuple):
    """Arrays are by place, or by direction and place."""

    size: Array  # the places in use
    keys: Array  # each cell as one number
    points: Array  # the mean of those visited in the cell, or else its middle
    visits: Array  # the way travelled in it
    neighbours: Array  # NOWHERE from a cell that was never visited
    known: Array
    misses: Array  # tries of an edge that got nowhere
    misses_into: Array  # the same from any side, while the cell is unvisited
    entries: Array
    losses: Array  # entries that ended in a failure, or in a jump to somewhere else
    snags: Array  # misses in the cell on edges that were walked, as where a thin wall cuts it


class Event(NamedTuple):
    """What a step adds to the map."""

    start: Array
    end: Array
    before: Array  # a point of the last cell that was not that of `start`
    lost: Array
    missed: Array  # how much blame there is
    place: Array  # for the edge from here
    direction: Array


@dataclass(frozen=True)
class Lattice:
    # For each axis, the cells in a full turn; or 0 if it is no angle, or 1 if it is not mapped.
    periods: tuple[int, ...]
    places: int

    @cached_property
    def directions(self) -> np.ndarray:
        """In such an order that the list reversed has their opposites."""
        moves = product(*((0,) if period == 1 else (-1, 0, 1) for period in self.periods))
        return np.array([move for move in moves if any(move)], np.float32)

    @cached_property
    def fans(self) -> np.ndarray:
        """For each direction, the share of its blame that the others get."""
        units = self.directions / np.linalg.norm(self.directions, axis=1, keepdims=True)
        return np.maximum(2 * units @ units.T - 1, 0)

    def empty(self) -> Map:
        places, edges = self.places, (len(self.directions), self.places)
        arrays = (
            np.zeros((), np.int32),
            np.full(places, NOWHERE, np.int32),
            np.zeros((places, len(self.periods)), np.float32),
            np.zeros(places, np.float32),
            np.full(edges, NOWHERE, np.int32),
            np.zeros(edges, np.int32),
            np.zeros(edges, np.float32),
            *np.zeros((4, places), np.float32),
        )
        return Map._make(arrays)

    def offset(self, start: Any, end: Any) -> Any:
        """The short way round, and nothing along an axis that is not mapped."""
        way, periods = end - start, np.array(self.periods, np.float32)
        if not periods.any():
            return way
        periods = np.broadcast_to(periods, way.shape)
        return (way - periods * (way / np.maximum(periods, 1)).round()) * (periods != 1)

    def distance(self, start: Any, end: Any) -> Any:
        return (self.offset(start, end) ** 2).sum(-1) ** 0.5

    def key(self, points: Any) -> Any:
        bits = 30 // len(self.periods)
        key, half = 0, 2 ** (bits - 1)
        for axis, period in enumerate(self.periods):
            cell = points[..., axis].round().clip(-half, half - 1).astype(np.int32)
            key = key << bits | (cell % period if period else cell + half)
        return key

    def find(self, map: Map, points: Array) -> Array:
        """The place of each, or NOWHERE."""
        same = self.key(points)[..., None] == map.keys.reshape(*[1] * (points.ndim - 1), -1)
        numbers = jax.lax.broadcasted_iota(np.int32, same.shape, same.ndim - 1)
        return jnp.where(same, numbers, NOWHERE).max(-1)

    def is_full(self, map: Map) -> Array:
        return map.size + len(self.directions) >= self.places

    def openness(self, map: Map) -> Array:
        """For each place, the share of its neighbours that have been travelled in."""
        return (map.visits[map.neighbours] > _TRAVELLED).mean(0)

    def clearance(self, map: Map, openness: Array, places: Array, directions: Array) -> Array:
        """From 0 to 1, how sure it is that no wall hinders these edges."""
        is_open = map.visits[map.neighbours[directions, places]] > _TRAVELLED
        is_open &= map.misses[directions, places] < _SUSPECT
        known = is_open * jnp.minimum(openness[places], _OPEN_ENOUGH)
        return jnp.where(places == NOWHERE, _OFF_THE_MAP, known)

    def with_events(self, map: Map, events: Event) -> Map:
        ends = jnp.where(events.lost[:, None], events.start, events.end)
        map = self._grown(map, jnp.concatenate([events.start, ends]))
        before, start, end = (self.find(map, x) for x in (events.before, events.start, ends))
        moved = start != end

        # Weighted by the way travelled, so that pushing at a wall does not draw the point to it.
        weight = (self.distance(events.start, ends) + 1e-3) * (map.neighbours[0, end] != NOWHERE)
        visits = _add(map.visits, end, weight)
        pull = self.offset(map.points[end], ends) * (weight / (visits[end] + 1e-9))[:, None]
        map = map._replace(
            points=_add(map.points, end, pull),
            visits=visits,
            entries=_add(map.entries, end, moved),
            losses=_add(map.losses, end, events.lost),
        )
        # A diagonal is walked by way of a cell at its side.
        sources = jnp.where(jnp.tile(moved, 2), jnp.concatenate([start, before]), NOWHERE)
        return self._blamed(self._walked(map, sources, jnp.tile(end, 2)), events)

    def _grown(self, map: Map, points: Array) -> Map:
        """With the points' cells and all their neighbours, as far as there is room."""

        def lacking(map: Map) -> Array:
            places = self.find(map, points)
            return (places == NOWHERE) | (map.neighbours[0, places] == NOWHERE)

        def expand(loop: tuple[Map, Array]) -> tuple[Map, Array]:
            map, wanted = loop
            around = np.pad(self.directions, ((1, 0), (0, 0)))
            cells = points[wanted.argmax()].round()[None] + around
            found = self.find(map, cells)
            is_new = found == NOWHERE
            places = jnp.where(is_new, map.size + is_new.cumsum() - 1, found).astype(np.int32)
            map = map._replace(
                size=map.size + is_new.sum(dtype=np.int32),
                keys=map.keys.at[places].set(self.key(cells)),
                points=map.points.at[places].set(
                    jnp.where(is_new[:, None], cells, map.points[places])
                ),
                neighbours=map.neighbours.at[:, places[0]].set(places[1:]),
            )
            return map, lacking(map)

        return jax.lax.while_loop(
            lambda loop: loop[1].any() & ~self.is_full(loop[0]), expand, (map, lacking(map))
        )[0]

    def _walked(self, map: Map, sources: Array, targets: Array) -> Map:
        leads_there = (map.neighbours[:, sources] == targets[None]) & (targets != NOWHERE)[None]
        is_edge, direction = leads_there.any(0) & (sources != NOWHERE), leads_there.argmax(0)
        there = direction, jnp.where(is_edge, sources, self.places)
        back = len(self.directions) - 1 - direction, jnp.where(is_edge, targets, self.places)
        known = map.known.at[back].max(WALKED_BACK, mode="drop").at[there].set(WALKED, mode="drop")
        return map._replace(known=known, misses=map.misses.at[there].multiply(0.5, mode="drop"))

    def _blamed(self, map: Map, events: Event) -> Map:
        blame = events.missed * (events.place != NOWHERE)
        shares = jnp.asarray(self.fans)[:, events.direction] * blame[None]
        was_known = map.known[events.direction, events.place] != UNWALKED
        return map._replace(
            snags=_add(map.snags, events.place, blame * was_known),
            misses=map.misses.at[:, events.place].add(shares),
            misses_into=_add(
                map.misses_into, map.neighbours[events.direction, events.place], blame
            ),
        )


def _add(totals: Array, places: Array, values: Array) -> Array:
    return totals.at[places].add(
        values.astype(totals.dtype), wrap_negative_indices=False, mode="drop"
    )
