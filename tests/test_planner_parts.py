"""The planner's map, search and rewards, against values worked out by hand or by SciPy."""

import ast
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.sparse.csgraph import dijkstra

import tiers
from tiers.agents.planner import routes
from tiers.agents.planner.gait import Gait
from tiers.agents.planner.lattice import NOWHERE, UNWALKED, WALKED, WALKED_BACK, Event, Lattice
from tiers.agents.planner.navigator import Navigator
from tiers.agents.planner.throttle import Throttle

PLANE = Lattice((0, 0), 512)
NO_MISSES = jax.tree.map(jnp.asarray, Navigator(PLANE, 2, True).start().misses)


def walk(points, lattice=PLANE, map=None, lost=False):
    points = np.array(points, np.float32)
    count, before = len(points) - 1, np.concatenate([points[:1], points[:-2]])
    lost, zeros = lost & (np.arange(count) == count - 1), np.zeros(count, np.int32)
    events = Event(points[:-1], points[1:], before, lost, 0.0 * zeros, zeros + NOWHERE, zeros)
    return jax.jit(lattice.with_events)(map or lattice.empty(), events)


def place(map, *point, lattice=PLANE):
    return int(lattice.find(map, np.array(point, np.float32)))


def direction(*move):
    return PLANE.directions.tolist().index(list(move))


def test_a_walk_maps_its_cells_their_neighbours_and_its_edges_one_way():
    map = walk([(-1000, 7), (-999, 7), (-999, 8)])
    assert map.size == 15  # A block of 4 by 4, less one corner.
    start, corner = place(map, -1000, 7), place(map, -999, 7)
    assert map.known[direction(1, 0), start] == WALKED
    assert map.known[direction(1, 1), start] == WALKED  # by way of the corner
    assert map.known[direction(-1, 0), corner] == WALKED_BACK
    assert map.known[direction(0, 1), start] == UNWALKED
    assert place(map, -1002, 7) == NOWHERE


def test_a_cell_stands_for_the_mean_of_its_points_and_a_fatal_step_maps_nothing():
    map = walk([(0.4, 0), (0.2, 0), (0, 0), (-0.2, 0), (-0.7, 0)], lost=True)
    assert map.points[place(map, 0, 0)] == pytest.approx([0, 0], abs=2e-3)
    assert map.losses[place(map, 0, 0)] == 1 and map.visits[place(map, -1, 0)] == 0


def test_an_angle_wraps_around():
    ring = Lattice((8,), 256)
    map = walk([[x] for x in (2, 3, -4, -3)], ring)
    assert place(map, 4, lattice=ring) == place(map, -4, lattice=ring) != NOWHERE
    assert (map.known == WALKED).sum() == 3 and map.size == 6


def test_a_full_map_keeps_what_it_has():
    small = Lattice((0, 0), 256)
    map = walk([(x, 0) for x in range(200)], small)
    assert small.is_full(map) and map.size <= 256
    assert len(set(map.keys[: map.size].tolist())) == map.size
    assert map.visits[place(map, 80, 0, lattice=small)] > 0 and np.isfinite(map.points).all()


def test_the_search_agrees_with_dijkstra():
    generator = np.random.default_rng(0)
    points = np.cumsum(generator.integers(-1, 2, (300, 2)), 0)
    map = walk(points)
    map = map._replace(misses=generator.exponential(0.5, map.misses.shape).astype(np.float32))
    assert 256 < map.size < 500  # more than one chunk
    goal, no = points[-1].astype(np.float32), jnp.asarray(False)
    costs = np.array(routes.edge_costs(PLANE, map, NO_MISSES, no))
    graph = np.zeros((512, 512))
    directions, places = np.nonzero(map.neighbours != NOWHERE)
    graph[places, map.neighbours[directions, places]] = costs[directions, places]
    expected, visited = dijkstra(graph.T, indices=place(map, *goal)), np.array(map.visits > 0)
    found = routes.search(PLANE, map, NO_MISSES, goal, no)
    assert np.array(found.cost)[visited] == pytest.approx(expected[visited], rel=1e-4)


def test_the_kept_policy_goes_round_and_training_tries_the_short_cut():
    out = [(0, y) for y in (0, *range(9))] + [(1, 8), (2, 8)]
    map, goal = walk(out + [(3, y) for y in range(8, -1, -1)]), np.array([3, 0], np.float32)
    start = np.zeros(2, np.float32)

    def leg(exploring):
        plan = routes.search(PLANE, map, NO_MISSES, goal, jnp.asarray(exploring))
        return routes.next_leg(PLANE, map, plan, place(map, 0, 0), start, goal, 2.5)

    kept, training = leg(False), leg(True)
    assert kept.way.tolist() == pytest.approx([0, 2.5]) and kept.is_sure
    # Its waypoint stops at the first unwalked edge, which takes the blame.
    assert training.way.tolist() == pytest.approx([1, 0]) and not training.is_sure
    assert (training.place, training.direction) == (place(map, 0, 0), direction(1, 0))


def test_the_gait_is_paid_for_progress_and_goes_on_past_a_waypoint():
    gait = Gait(np.arange(1), np.array([True, True]), 2.5, 0.25, 2, 0.9, other_goals=0)
    ways = np.array([[1.2, 0], [0.6, 0.8], [0.3, 0]], np.float32)
    moves = np.array([[0.2, 0], [0, 0.8], [0.7, 0]], np.float32)
    _, after, gains, arrived = gait.pursuit(ways, moves, jax.random.key(0))
    assert arrived.tolist() == [False, False, True]
    assert gains.tolist() == pytest.approx([0.2, 0.4, 0.7], abs=1e-5)
    assert np.array(after[:2]) == pytest.approx(np.array([[1, 0], [0.6, 0]]))
    assert np.linalg.norm(after[2]) == pytest.approx(2.5, 1e-4) and after[2, 0] > 2.3


@pytest.mark.parametrize(("topples_above", "low", "high"), [(2, 0.95, 1), (0.3, 0.2, 0.4)])
def test_the_throttle_finds_the_most_strength_that_is_safe(topples_above, low, high):
    throttle, stronger = Throttle.start(None), np.arange(4000) % 2 == 1
    for _ in range(60):
        shares = throttle.tried(stronger)
        stuck = (shares > topples_above) & (np.arange(4000) % 500 < 2)
        throttle = throttle.update(stronger, stuck, *np.ones((2, 4000), bool), 0.8 * shares)
    assert low <= throttle.share <= high


def test_it_is_built_from_the_public_parts():
    annotations = {"Activation", "Chart", "Metrics", "Task", "Widths"}
    files = [*Path(tiers.__file__).parent.glob("agents/planner/*.py")]
    names = {
        alias.name
        for file in files
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tiers")
        if not node.module.startswith("tiers.agents.planner")
        for alias in node.names
    }
    assert "Agent" in names and names - annotations <= set(tiers.__all__)
