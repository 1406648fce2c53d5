"""Whole runs that must learn, scored on Gymnasium environments."""

import gymnasium
import numpy as np
import pytest
from probes import Line, Plane

import tiers


def scores(run, figure, episodes=20):
    return [seed[figure] for seed in run.evaluate(episodes)["seeds"]]


@pytest.mark.parametrize("levels", [2, 3])
def test_hac_solves_mountain_car(levels):
    run = tiers.train(tiers.HAC(levels=levels), "MountainCarContinuous-v0", seeds=2)
    assert min(scores(run, "success")) >= 0.9


def test_hac_solves_mountain_car_through_the_gymnasium_driver():
    run = tiers.train(tiers.HAC(), lambda: gymnasium.make("MountainCarContinuous-v0"))
    assert min(scores(run, "success")) >= 0.9
    assert run.metrics[-1]["success"] > 0.5


def test_hac_swings_the_pendulum_up():
    run = tiers.train(tiers.HAC(), "tiers/PendulumGoal-v0", steps=25_000)
    assert min(scores(run, "success")) >= 0.9


def test_hac_learns_a_goal_task_near_1000_on_general_defaults():
    assert min(scores(tiers.train(tiers.HAC(), Plane, steps=12_000), "success")) >= 0.9


def test_hac_avoids_a_pit_that_is_nearer_than_the_goal():
    agent = tiers.HAC(goal=tiers.Goal(target=6, tolerance=0.5))
    policy = tiers.train(agent, Line(pit=-1.5), steps=6000).policy()
    path = [np.zeros(1, np.float32)]
    for _ in range(15):
        path.append(path[-1] + policy(path[-1]))
    assert min(path) > -1.5
    assert min(abs(np.array(path) - 6)) <= 0.5


def test_td3_balances_the_pendulum():
    # Doing nothing scores about -1200, and the optimum on these starts is about -150.
    assert min(scores(tiers.train(tiers.TD3(), "Pendulum-v1", steps=15_000), "return")) > -250


def test_hdqn_walks_to_the_far_end_of_the_chain_first():
    policy = tiers.train(tiers.HDQN(), "tiers/Chain-v0").policy()
    assert [policy(state) for state in (2, 3, 4, 5)] == [1, 1, 1, 1]
    assert policy.subgoals == (6,)


def test_hdqn_solves_four_rooms_and_finds_its_hallways():
    run = tiers.train(tiers.HDQN(), "tiers/FourRooms-v0")
    [score] = run.evaluate(200)["seeds"]
    assert score["success"] >= 0.98 and score["length"] < 12
    assert set(run.experience()["discovered"]) == {(7, 2), (7, 10), (3, 7), (11, 7)}


@pytest.mark.parametrize("levels", [1, 4])
def test_hierq_solves_four_rooms(levels):
    run = tiers.train(tiers.HierQ(levels=levels), "tiers/FourRooms-v0", steps=30_000)
    assert min(scores(run, "success", 100)) >= 0.97


def test_hdqn_crafts_what_each_episode_asks_for():
    env = tiers.CraftingWorld([["EatBread"], ["ChopTree", "GoToHouse"]])
    agent = tiers.HDQN(hidden=(128, 64), epsilon_steps=50_000, averaging=0.002)
    run = tiers.train(agent, env, steps=500_000)
    assert min(scores(run, "success", 50)) >= 0.7
    last = run.metrics[-1]
    assert 0.35 < last["done_ChopTree"] < 0.75 and last["done_ChopRock"] < 0.1


def test_a_preset_for_many_environments_serves_a_single_instance():
    run = tiers.train(tiers.QLearning(), gymnasium.make("tiers/FourRooms-v0"), steps=1)
    assert (run.agent.envs, run.agent.rollout, run.agent.discount) == (1, 3200, 0.95)


def test_dqn_balances_the_pole():
    assert min(scores(tiers.train(tiers.DQN(), "CartPole-v1", steps=100_000), "return", 5)) >= 475


def test_ppo_balances_the_pole_through_the_gymnasium_driver():
    run = tiers.train(tiers.PPO(), "CartPole-v1", steps=60_000, backend="gymnasium")
    assert min(scores(run, "return", 5)) >= 475


@pytest.mark.parametrize(
    "agent", [tiers.PPO(distribution="beta"), tiers.Needs()], ids=["beta", "needs"]
)
def test_ppo_balances_the_pendulum(agent):
    assert min(scores(tiers.train(agent, "Pendulum-v1", steps=500_000), "return")) > -220


@pytest.mark.parametrize("needs", [("safe", "on_time", "charged"), ("charged", "on_time", "safe")])
def test_the_last_need_is_the_one_given_up(needs):
    [score] = tiers.train(tiers.Needs(needs=needs), "tiers/Courier-v0").evaluate(20)["seeds"]
    assert [score[f"met_{need}"] for need in needs] == [1, 1, 0]
