"""Chain and Four Rooms, against figures worked out apart from them."""

import gymnasium
import jax
import numpy as np
import pytest
from probes import key

import tiers
from tiers.tasks.grid.grids import different_cells


def chain_returns(action, episodes=40_000):
    env = tiers.Chain()

    def episode(key):
        def step(loop, key):
            state, over = loop
            state, outcome = env.step(state, action, key)
            return (state, over | outcome.terminated), outcome.reward * ~over

        return jax.lax.scan(step, (env.reset(key), False), jax.random.split(key, 200))[1].sum()

    return np.array(jax.jit(jax.vmap(episode))(jax.random.split(key(0), episodes)))


def test_the_chain_pays_what_the_gamblers_ruin_says():
    # From 2, a fair walk meets 6 before 1 with chance 1/5.
    assert chain_returns(1).mean() == pytest.approx(0.2 + 0.8 * 0.01, abs=0.006)
    np.testing.assert_allclose(chain_returns(0, 10), 0.01)


def test_both_actions_leave_the_far_end_of_the_chain():
    env = tiers.Chain()
    far = env.reset(key(0))._replace(place=6)
    assert {int(env.step(far, a, key(i))[0].place) for a in (0, 1) for i in range(8)} == {5}


def test_four_rooms_has_the_stated_hallways_and_mean_shortest_path():
    env = tiers.FourRooms()
    assert env.hallways == ((7, 2), (7, 10), (3, 7), (11, 7))
    distance = abs(env.cells[:, None] - env.cells[None]).sum(2).astype(float)
    distance[distance > 1] = np.inf
    for via in range(len(distance)):
        distance = np.minimum(distance, distance[:, via, None] + distance[None, via])
    assert len(distance) == 148
    assert distance[distance > 0].mean() == pytest.approx(10.09, abs=0.005)


@pytest.mark.parametrize("size", [7, 8, 21, 101])
def test_four_rooms_of_any_size_have_a_hallway_in_each_inner_wall(size):
    env, middle = tiers.FourRooms(size), size // 2
    halves = slice(1, middle), slice(middle + 1, -1)
    walls = [env.walls[middle, half] for half in halves] + [env.walls[h, middle] for h in halves]
    assert [(~wall).sum() for wall in walls] == [1, 1, 1, 1]


def test_four_rooms_moves_north_east_south_west_and_stops_at_walls():
    env = gymnasium.make("tiers/FourRooms-v0", step_reward=-1, goal_reward=90)
    env.reset(seed=0)
    env.unwrapped.state = np.array([[2, 5], [3, 7]], np.int32)
    steps = [env.step(action) for action in (0, 0, 1, 1, 3, 2, 2, 1, 1)]
    path = [[1, 5], [1, 5], [1, 6], [1, 6], [1, 5], [2, 5], [3, 5], [3, 6], [3, 7]]
    assert [step[0]["achieved_goal"].tolist() for step in steps] == path
    assert [step[1:3] for step in steps] == [(-1, False)] * 8 + [(90, True)]
    assert steps[-1][4] == {"is_success": True}


def test_different_cells_are_different_and_every_order_is_equally_likely():
    keys = jax.random.split(key(0), 48_000)
    drawn = np.array(jax.vmap(lambda key: different_cells(key, 3, 4))(keys))
    orders, counts = np.unique(drawn, axis=0, return_counts=True)
    assert all(len(set(order)) == 3 and max(order) < 4 for order in orders)
    assert len(orders) == 24
    np.testing.assert_allclose(counts, 2000, rtol=0.09)
