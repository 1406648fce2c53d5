"""Searching the map: the cheapest way to a goal from every place, and the next waypoint on it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.agents.planner.lattice import CHUNK, NOWHERE, UNWALKED, WALKED, WALKED_BACK, Lattice, Map

# Costs are in cells of open ground.
_BESIDE_THE_UNKNOWN = 4  # more, for a cell with no visited neighbour
_HOPE = 2  # for each cell of a straight line through the unknown, while exploring
_SHUNNED = 300.0  # an unwalked edge, for the kept policy
_MISS_IF_WALKED, _MISS_OTHERWISE, _MOST_MISSES = 3.0, 60.0, 12.0
_LOSS, _SNAG = 200.0, 60.0
_NO_WAY = 1e9
_HOPS = 4
_AROUND, _BAD_LUCK = 2.2, 2  # cells, and misses


class Plan(NamedTuple):
    """By place."""

    cost: Array
    direction: Array  # NOWHERE where the route leaves the map, or has arrived


class Misses(NamedTuple):
    """The latest edges that failed in this episode."""

    total: Array
    places: Array
    directions: Array

    def with_edge(self, missed: Array, place: Array, direction: Array) -> Misses:
        slot = missed & (np.arange(len(self.places)) == self.total % len(self.places))
        pairs = (place, self.places), (direction, self.directions)
        return Misses(self.total + missed, *(jnp.where(slot, *pair) for pair in pairs))

    @property
    def are_real(self) -> Any:
        return (np.arange(len(self.places)) < self.total) & (self.places != NOWHERE)

    def are_near(self, lattice: Lattice, map: Map, points: Array, distance: float) -> Array:
        """By point and miss."""
        distances = lattice.distance(points[:, None], map.points[self.places][None])
        return (distances < distance) & self.are_real[None]


class Leg(NamedTuple):
    """The next stretch of a route."""

    way: Array  # to its waypoint
    place: Array  # the edge that takes the blame if it fails
    direction: Array
    is_sure: Array  # all its edges have been walked


def edge_costs(lattice: Lattice, map: Map, misses: Misses, exploring: Array) -> Array:
    """By direction and place."""
    there, visited = map.neighbours, map.visits > 0
    numbers = np.arange(lattice.places)

    def blame(index: Array, both: tuple[Array, Array]) -> tuple[Array, Array]:
        place, direction = misses.places[index], misses.directions[index]
        shares = jnp.asarray(lattice.fans)[direction][:, None] * (numbers == place)[None]
        return both[0] + shares, both[1] + (place != NOWHERE) * (numbers == there[direction, place])

    count = jnp.minimum(misses.total, len(misses.places))
    missed, missed_into = jax.lax.fori_loop(0, count, blame, (map.misses, map.misses_into))
    missed = jnp.maximum(missed, (missed_into * ~visited)[there])
    is_walked = map.known == WALKED
    weight = jnp.where(is_walked, _MISS_IF_WALKED, _MISS_OTHERWISE)
    penalty = weight * jnp.minimum(missed, _MOST_MISSES) ** 3
    penalty += ~exploring * (_SHUNNED * (map.known == UNWALKED) + 0.2 * (map.known == WALKED_BACK))

    unknown_around = jnp.where(visited, (~visited[there]).mean(0), 0.5)
    factor = 1 + _BESIDE_THE_UNKNOWN * unknown_around
    risk = (_LOSS * map.losses + _SNAG * jnp.maximum(map.snags - 1, 0)) / (map.entries + 1)
    length = jnp.maximum(lattice.distance(map.points[None], map.points[there]), 0.3)
    return jnp.where(there == NOWHERE, _NO_WAY, length * factor[there] + penalty + risk[there])


def wary(lattice: Lattice, map: Map, misses: Misses) -> Map:
    """For the kept policy, which has one episode to learn that a way is shut.

    A miss that comes after others nearby blames that direction from all the cells around.
    """
    points = map.points[misses.places]
    nearby = misses.are_near(lattice, map, points, _AROUND).sum(1)
    counts = misses.are_real * jnp.maximum(nearby - _BAD_LUCK, 0)

    def blame(index: Array, missed: Array) -> Array:
        around = lattice.distance(map.points, points[index][None]) < _AROUND
        fan = jnp.asarray(lattice.fans)[misses.directions[index]]
        return missed + jnp.minimum(counts[index], 1) * fan[:, None] * around[None]

    count = jnp.minimum(misses.total, len(points))
    return map._replace(misses=jax.lax.fori_loop(0, count, blame, map.misses))


def search(lattice: Lattice, map: Map, misses: Misses, goal: Array, exploring: Array) -> Plan:
    """By Bellman and Ford. A route may leave the map at an unvisited cell, and go straight on."""
    costs, target = edge_costs(lattice, map, misses, exploring), lattice.find(map, goal)
    beyond = lattice.distance(map.points, goal[None]) * jnp.where(exploring, _HOPE, _SHUNNED)
    exits = jnp.where(map.visits > 0, _NO_WAY, beyond)
    exits = jnp.where(np.arange(lattice.places) == target, 0, exits)

    # A chunk at a time, so that the work follows the places in use.
    def relax(chunk: Array, cost: Array) -> Array:
        def part(array: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(array, chunk * CHUNK, CHUNK, array.ndim - 1)

        further = cost.at[part(map.neighbours)].get(mode="clip", wrap_negative_indices=False)
        best = jnp.minimum(part(cost), (part(costs) + further).min(0))
        return jax.lax.dynamic_update_slice_in_dim(cost, best, chunk * CHUNK, 0)

    def sweep(loop: tuple[Array, Array]) -> tuple[Array, Array]:
        cost = jax.lax.fori_loop(0, -(-map.size // CHUNK), relax, loop[0])
        return cost, (cost < loop[0]).any()

    cost, _ = jax.lax.while_loop(lambda loop: loop[1], sweep, (exits, jnp.asarray(True)))
    direction = (costs + cost[map.neighbours]).argmin(0).astype(np.int32)
    return Plan(cost, jnp.where(cost < exits, direction, NOWHERE))


def next_leg(
    lattice: Lattice, map: Map, plan: Plan, place: Array, point: Array, goal: Array, reach: Array
) -> Leg:
    """Its waypoint is `reach` along the route, but never past the first unwalked edge."""
    way, goes_on, is_sure = jnp.zeros_like(point), place != NOWHERE, jnp.asarray(True)
    blamed = place, plan.direction[place]
    for _ in range(_HOPS):
        direction = plan.direction[place]
        following = map.neighbours[direction, place]
        has_edge = goes_on & (direction != NOWHERE)
        at_goal = ~has_edge | (map.keys[following] == lattice.key(goal))
        piece = lattice.offset(point + way, jnp.where(at_goal, goal, map.points[following]))
        length = jnp.linalg.norm(piece) + 1e-9
        taken = jnp.clip(reach, 0, length) * goes_on
        way, reach = way + piece * (taken / length), reach - taken
        is_new = has_edge & (taken > 0) & (map.known[direction, place] == UNWALKED)
        blamed = jnp.where(is_new, place, blamed[0]), jnp.where(is_new, direction, blamed[1])
        is_sure, goes_on, place = is_sure & ~is_new, has_edge & ~is_new, following
    return Leg(way, jnp.where(blamed[1] == NOWHERE, NOWHERE, blamed[0]), blamed[1], is_sure)


def route_length(lattice: Lattice, map: Map, plan: Plan, place: Array, goal: Array) -> Array:
    """In cells, with what lies beyond the map as a straight line."""

    def hop(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        place, length, hops = loop
        following = map.neighbours[plan.direction[place], place]
        return (
            following,
            length + lattice.distance(*map.points[jnp.stack([place, following])]),
            hops + 1,
        )

    def goes_on(loop: tuple[Array, Array, Array]) -> Array:
        return (plan.direction[loop[0]] != NOWHERE) & (loop[2] < map.size)

    last, length, _ = jax.lax.while_loop(goes_on, hop, (place, jnp.float32(0), jnp.int32(0)))
    return (length + lattice.distance(map.points[last], goal)) * (place != NOWHERE)
