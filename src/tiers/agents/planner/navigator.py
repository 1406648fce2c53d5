"""The top level within an episode: following a route, noticing that it fails, and planning anew."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap

from tiers.agents.planner.lattice import NOWHERE, Event, Lattice, Map
from tiers.agents.planner.routes import Leg, Misses, Plan, next_leg, route_length, search, wary

_MISSES_KEPT = 48
# After so many misses on one spot it turns back. If it cannot do that either, it is stuck.
_TURN_BACK = 2
# The blame of a later miss on the same spot, which may be the body's fault.
_DOUBTFUL = 0.3
_PRACTICE_CHOICES, _PRACTICE_DISTANCE, _PRACTICE_NEAR = 64, 12, 0.4


class News(NamedTuple):
    """Of the latest decision."""

    crossed: Array  # It has come to a cheaper place.
    missed: Array
    first_miss: Array  # on this spot
    is_sure: Array  # of its leg
    length: Array  # of the episode's first route, where that was for the task's goal


class Journey(NamedTuple):
    """Points are in cells."""

    plan: Plan
    goal: Array
    planned_size: Array  # of the map that the plan was made on; NOWHERE if it is out of date
    misses: Misses
    leg: Leg
    news: News
    has_begun: Array
    point: Array
    before: Array  # a point of the previous cell
    lowest_cost: Array  # of the places passed on this plan
    waited: Array  # steps since that fell
    spot: Array  # where it came a cell away from the last spot
    last_spot: Array
    misses_here: Array
    steps_here: Array


@dataclass(frozen=True)
class Navigator:
    lattice: Lattice
    reach: float
    searches: bool

    def start(self) -> Journey:
        places, point = self.lattice.places, np.zeros(len(self.lattice.periods), np.float32)
        no, zero, nowhere = np.False_, np.int32(0), np.int32(NOWHERE)
        parts = (
            Plan._make((np.zeros(places, np.float32), np.full(places, NOWHERE, np.int32))),
            point,
            nowhere,
            Misses._make((zero, *np.zeros((2, _MISSES_KEPT), np.int32))),
            Leg._make((point, nowhere, zero, no)),
            News._make((no, no, no, no, np.float32(0))),
        )
        return Journey._make(
            (*parts, no, point, point, np.float32(0), zero, point, point, zero, zero)
        )

    def is_stuck(self, journey: Journey) -> Array:
        return journey.misses_here > _TURN_BACK

    def decide(
        self,
        map: Map,
        journey: Journey,
        point: Array,
        goal: Array,
        exploring: Array,
        patience: Any,
        is_kept: bool,
    ) -> Journey:
        """With the leg to walk now. After `patience` steps in vain, its edge gets the blame."""
        lattice, place = self.lattice, self.lattice.find(map, point)
        before, spot, last_spot = (
            jnp.where(journey.has_begun, known, point)
            for known in (journey.before, journey.spot, journey.last_spot)
        )
        journey = journey._replace(before=before, spot=spot, last_spot=last_spot)
        is_planned = (place != NOWHERE) & (place < journey.planned_size)
        crossed = is_planned & (journey.plan.cost[place] < journey.lowest_cost)
        is_mapped = (place != NOWHERE) & (map.visits[place] > 0)
        at_goal = lattice.key(point) == lattice.key(goal)
        # What was unvisited when it planned has edges now.
        outgrown = ~is_planned | (journey.plan.direction[place] == NOWHERE)
        outgrown &= is_mapped & ~at_goal & (map.size != journey.planned_size)
        due = (journey.planned_size == NOWHERE) | outgrown
        due |= lattice.key(goal) != lattice.key(journey.goal)
        old = journey.plan, journey.news.length
        plan, length = self._replan(is_kept, due, old, map, journey.misses, goal, exploring, place)

        # Just after a miss it keeps close to the route, in case it had cut a corner.
        is_careful = journey.misses_here > 0
        if is_kept:  # With no noise, it would come back and cut the same corner for ever.
            is_careful |= journey.misses.are_near(lattice, map, point[None], self.reach + 1).any()
        reach = jnp.where(is_careful, min(self.reach, 1), self.reach)
        leg = next_leg(lattice, map, plan, place, point, goal, reach)
        turns_back = journey.misses_here % (_TURN_BACK + 1) == _TURN_BACK
        aim = jnp.where(exploring | (not self.searches), goal, self._rejoining(map, point, goal))
        aim = jnp.where(turns_back, journey.last_spot, aim)
        direct = Leg(
            lattice.offset(point, aim), jnp.int32(NOWHERE), leg.direction, jnp.asarray(False)
        )
        is_direct = turns_back | (~is_mapped & ~at_goal) | (not self.searches)
        leg = jax.tree.map(lambda *ways: jnp.where(is_direct, *ways), direct, leg)

        waited = jnp.where(crossed, 0, journey.waited) + 1
        missed = waited > patience
        length = jnp.where(journey.has_begun, journey.news.length, length * exploring)
        first_miss, cost = missed & (journey.misses_here == 0), plan.cost[place]
        lowest = jnp.where(place == NOWHERE, np.inf, cost)
        size = jnp.where(due, map.size, journey.planned_size)
        return journey._replace(
            plan=plan,
            goal=goal,
            planned_size=jnp.where(missed, NOWHERE, size),
            misses=journey.misses.with_edge(missed, leg.place, leg.direction),
            leg=leg,
            news=News(crossed, missed, first_miss, leg.is_sure, length),
            has_begun=jnp.asarray(True),
            point=point,
            lowest_cost=jnp.where(due | crossed, lowest, journey.lowest_cost),
            waited=waited * ~missed,
            misses_here=journey.misses_here + missed,
        )

    def _replan(self, is_kept: bool, due: Array, old: Any, *query: Any) -> tuple[Plan, Array]:
        def anew(map: Map, misses: Misses, goal: Array, exploring: Array, place: Array) -> Any:
            map = wary(self.lattice, map, misses) if is_kept else map
            plan = search(self.lattice, map, misses, goal, exploring)
            return plan, route_length(self.lattice, map, plan, place, goal)

        # One environment at a time, since in a batch both sides of a branch run on every step.
        @sequential_vmap
        def if_due(due: Array, old: Any, *query: Any) -> Any:
            return jax.lax.cond(due, anew, lambda *_: old, *query)

        return if_due(due, old, *query)

    def _rejoining(self, map: Map, point: Array, goal: Array) -> Array:
        """Off the map: its nearest point, unless the goal is off it too."""
        distances = self.lattice.distance(map.points, point[None])
        distances = jnp.where(map.visits > 0, distances, np.inf)
        nearest = jnp.where(distances == distances.min(), np.arange(len(distances)), 0).max()
        return jnp.where(self.lattice.find(map, goal) == NOWHERE, goal, map.points[nearest])

    def steady_way(self, journey: Journey, last: Array, smoothing: float) -> Array:
        """As the gait gets it: at full reach unless it ends at the goal, and without jolts."""
        way, length = journey.leg.way, jnp.linalg.norm(journey.leg.way) + 1e-9
        is_last = self.lattice.distance(journey.point + way, journey.goal) < 1e-3
        way = way / length * self.reach + smoothing * last * ~is_last
        wanted = jnp.where(is_last, jnp.minimum(length, self.reach), self.reach)
        return way * (wanted / (jnp.linalg.norm(way) + 1e-9))

    def observe(self, journey: Journey, point: Array, lost: Array) -> tuple[Journey, Event]:
        lattice, leg, news = self.lattice, journey.leg, journey.news
        blame = news.missed * jnp.where(news.first_miss, 1.0, _DOUBTFUL)
        event = Event(journey.point, point, journey.before, lost, blame, leg.place, leg.direction)
        has_left = lattice.distance(journey.spot, point) > 1
        entered = lattice.key(point) != lattice.key(journey.point)
        journey = journey._replace(
            planned_size=jnp.where(lost, NOWHERE, journey.planned_size),
            before=jnp.where(entered, journey.point, journey.before),
            spot=jnp.where(has_left, point, journey.spot),
            last_spot=jnp.where(has_left, journey.spot, journey.last_spot),
            misses_here=journey.misses_here * ~has_left,
            steps_here=(journey.steps_here + 1) * ~has_left,
        )
        return journey, event

    def practice_goal(self, map: Map, journey: Journey, point: Array, key: Array) -> Array:
        """The last one; or once that is reached or missed, a place in open ground some way off."""
        bits = jax.random.bits(key, (_PRACTICE_CHOICES,), np.uint32)
        places = (bits % jnp.maximum(map.size, 1).astype(np.uint32)).astype(np.int32)
        places = jax.lax.optimization_barrier(places)
        distance = self.lattice.distance(map.points[places], point[None])
        scores = (map.visits[map.neighbours[:, places]] > 0).mean(0) + 10 * (map.visits[places] > 0)
        scores -= 0.03 * abs(distance - _PRACTICE_DISTANCE) + (distance < 1.5)
        is_over = self.lattice.distance(point, journey.goal) < _PRACTICE_NEAR
        is_over |= journey.news.missed | ~journey.has_begun
        return jnp.where(is_over, map.points[places[scores.argmax()]], journey.goal)

    @cached_property
    def kept_plan(self) -> Any:
        """From a map, a start and a goal, to the kept policy's directions and its first place."""

        def plan(map: Map, start: Array, goal: Array) -> tuple[Array, Array]:
            misses = jax.tree.map(jnp.asarray, self.start().misses)
            found = search(self.lattice, map, misses, goal, jnp.asarray(False))
            return found.direction, self.lattice.find(map, start)

        return jax.jit(plan)
