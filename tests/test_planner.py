"""The planner as a user meets it."""

import logging
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from mazes import NEAR, Plain, Room, Walled
from PIL import Image

import tiers
from tiers.agents.planner.diagnosis import GUIDE
from tiers.envs.task import describe
from tiers.runs.diagnosis import diagnose

# One size of cell, so that the runs share their compiled programs.
QUICK = tiers.Planner(hidden=(32, 32), batch=64, updates_per_step=0.25, places=512)
FIXED = replace(QUICK, cell=[0.6], stride=1 / 3)
BOTH = (-1, 1)
LOW, HIGH = (1, 3, BOTH), (8, 10, BOTH)


def success(run, env=None):
    return run.evaluate(20, env=env)["seeds"][0]["success"]


def path(policy, env, goal=None, steps=400):
    observation, _ = env.reset(seed=0)
    policy.reset(goal=goal)
    points = []
    for _ in range(steps):
        observation, _, arrived, *_ = env.step(policy(observation))
        points.append(env.place)
        if arrived and goal is None:
            break
    return np.array(points)


@pytest.fixture(scope="module")
def walled(tmp_path_factory):
    out = tmp_path_factory.mktemp("planner")
    tiers.train(FIXED, lambda: Walled([HIGH]), steps=30_000, out=out)
    return tiers.load(out)


def test_it_maps_its_way_round_a_thin_wall(walled):
    assert success(walled, lambda: Walled([HIGH])) >= 0.95 and not walled.diagnose()
    found = walled.experience()
    assert ((found["places"] >= 0) & (found["places"] <= 10)).all()
    crossings = [ends for ends in found["routes"] if (ends[0, 0] < 5) != (ends[1, 0] < 5)]
    assert crossings and np.median(np.array(crossings)[..., 1]) > 7.5
    assert (abs(found["blocked"][:, 0, 0] - 5) < 1).sum() > 10


def test_the_kept_policy_goes_to_any_place_on_its_map(walled):
    policy, places = walled.policy(), walled.experience()["places"]
    for goal in places[:: len(places) // 8]:
        assert np.linalg.norm(path(policy, Walled([HIGH]), goal) - goal, axis=1).min() < NEAR
        assert policy.subgoals[1] == pytest.approx(goal, abs=1e-4)
    with pytest.raises(tiers.OptionError, match=r"goal \[40.0, 2.0\] is off the map"):
        policy.reset(goal=[40, 2])


def test_the_kept_policy_plans_anew_when_it_is_displaced(walled):
    class Shoved(Walled):
        def step(self, action):
            self.place = np.array([0.5, 0.5]) if self.elapsed == 45 else self.place
            return super().step(action)

    assert success(walled, lambda: Shoved([HIGH])) >= 0.95


def test_a_frozen_gait_serves_in_a_new_maze(walled):
    agent = replace(QUICK, frozen_levels=1)
    run = tiers.train(agent, lambda: Walled([LOW]), steps=4000, reuse=walled.folder)
    assert success(run) >= 0.95
    assert np.array_equal(*(one.policy().weights.gait.actors for one in (run, walled)))


def test_the_report_draws_the_map_and_the_film_the_plan(walled, tmp_path):
    [figure] = [f for name, f in tiers.report(walled).figures.items() if "map" in name]
    assert [len(line.get_xdata()) > 30 for line in figure.axes[0].lines] == [True] * 3

    class Drawn(Walled):
        def render(self):
            return np.zeros((100, 100, 3), np.uint8)

    film = tiers.watch(walled, tmp_path / "film.gif", env=lambda: Drawn([HIGH]), episodes=1)
    with Image.open(film) as frames:
        beside = np.array(frames.convert("RGB"), int)[:360, 100:]
    assert (abs(beside - (0, 0x72, 0xB2)).max(2) < 30).sum() > 500  # the route's blue


def test_a_one_way_passage_is_taken_one_way_and_the_kept_policy_goes_round_if_it_is_shut():
    def make():
        return Walled([(1, 3, (1,)), HIGH], both_ways=True)

    run = tiers.train(FIXED, make, steps=40_000)
    assert success(run) >= 0.95
    maze = Walled([(1, 3, (1,)), HIGH])
    assert path(run.policy(), maze)[:, 1].max() < 5
    (shut := Walled([HIGH])).limit = 2000
    assert success(run, shut) >= 0.9


def test_it_finds_another_way_when_one_closes():
    run = tiers.train(FIXED, lambda: Walled([LOW, HIGH], shuts_at=4000), steps=40_000)
    shares = [row["success"] for row in run.metrics]
    assert shares[7] > 0.9 > min(x for x in shares[8:11] if x is not None)
    assert success(run, lambda: Walled([HIGH])) >= 0.95


def test_the_units_do_not_matter():
    units = np.array([1e3, 1e-3])
    plain = tiers.Planner().fitted(describe(lambda: Walled([HIGH])))
    run = tiers.train(QUICK, lambda: Walled([HIGH], units), steps=30_000)
    assert run.agent.cell == pytest.approx(plain.cell * units, rel=1e-3)
    assert success(run) >= 0.95
    assert run.agent.position == (0, 1, 4, 5) and not len(run.agent.gait.seen)


@pytest.mark.parametrize("size", [1, 3])
def test_one_and_three_dimensions_on_the_compiled_driver(size):
    run = tiers.train(replace(QUICK, places=4096), Room(size), steps=14_000 * size)
    assert success(run) >= 0.95 and len(run.agent.cell) == size


def test_a_full_map_is_named_once_and_the_run_is_kept(caplog, tmp_path):
    with caplog.at_level(logging.WARNING):
        agent = replace(QUICK, places=256, cell=[0.25])
        tiers.train(agent, lambda: Walled([HIGH]), steps=12_000, out=tmp_path)
    assert caplog.text.count("The map is full") == 1
    assert "--places" in tiers.load(tmp_path).diagnose()[0]


@pytest.mark.parametrize(
    ("amiss", "finding"),
    [
        ({"speed": 0.05, "exploring": 0.9}, "The gait is at fault: on known ground"),
        ({"stuck": 0.8, "exploring": 0.9}, "The gait is at fault: 80% of episodes"),
        ({"exploring": 0.9}, "The map is at fault"),
        ({"time_needed": 1.5}, "The gait is too slow"),
    ],
)
def test_the_diagnosis_tells_a_bad_gait_from_a_bad_map(amiss, finding):
    sound = {"success": 0, "speed": 0.7, "stuck": 0, "exploring": 0, "time_needed": 0.5}
    said, unrewarded = diagnose(GUIDE, [sound | amiss] * 8)
    assert said.startswith(finding) and "novelty" in unrewarded


def test_a_goal_with_no_way_to_it_is_blamed_on_the_map():
    said, _ = tiers.train(FIXED, lambda: Walled([]), steps=16_000).diagnose()
    assert said.startswith("The map is at fault")


class Still(Walled):
    def step(self, action):
        return super().step(0 * action)


@pytest.mark.parametrize(
    ("options", "env", "message"),
    [
        ({}, "Pendulum-v1", "has no goal to pursue"),
        ({}, "tiers/FourRooms-v0", "needs continuous actions"),
        ({}, Room(4), "maps 1 to 3 entries.*--subgoal"),
        ({"subgoal": tiers.Goal(entries=[5])}, Room(4), r"entries among \[0, 1, 2, 3\]"),
        ({"cell": [1, 1, 1]}, Room(2), "a size for each of 2"),
        ({}, lambda: Still([]), "never moved"),
    ],
)
def test_bad_input_is_named(options, env, message, tmp_path):
    with pytest.raises(tiers.TiersError, match=message):
        tiers.train(tiers.Planner(**options), env, steps=100, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_goal_in_the_info_of_reset(tmp_path):
    def make():
        return Plain(Walled([LOW]))

    agent = replace(QUICK, goal=tiers.Goal(entries=[0, 1]))
    tiers.train(agent, make, steps=10_000, out=tmp_path)
    run = tiers.resume(tmp_path, steps=20_000, env=make)
    assert run.evaluate(10) == run.evaluate(10) and success(run) >= 0.95
    env, policy = make(), tiers.load(tmp_path).policy()
    observation, info = env.reset()
    with pytest.raises(tiers.OptionError, match=r"policy.reset\(goal="):
        policy(observation)
    policy.reset(goal=info["goal"])
    ended = False
    while not ended:
        observation, _, arrived, cut, _ = env.step(policy(observation))
        ended = arrived or cut
    assert arrived


@pytest.mark.parametrize("kind", [tiers.HAC, tiers.HIRO])
def test_ogbench_as_it_is(kind):
    agent = kind(goal=tiers.Goal(entries=[0, 1]), hidden=(8,), batch=8)
    first, second = (tiers.train(agent, "antmaze-medium-v0", steps=300) for _ in range(2))
    assert np.array_equal(*(run.policy().weights.actors for run in (first, second)))
    observation, info = gymnasium.make("antmaze-medium-v0").reset()
    (policy := first.policy()).reset(goal=info["goal"])
    assert policy(observation).shape == (8,)
    assert policy.subgoals[-1] == pytest.approx(info["goal"][:2])
