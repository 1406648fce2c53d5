"""`policy.reset(goal=...)`."""

import gymnasium
import numpy as np
import pytest
from tiny import GOAL, GRID, ROOMS, SMALL, TINY

import tiers


@pytest.mark.parametrize("name", ["hac", "hiro", "hierq"])
def test_a_goal_acts_as_the_observation_would_and_lasts_one_episode(name):
    agent, env = (tiers.HierQ(**GRID), ROOMS) if name == "hierq" else TINY[name]
    policy = tiers.train(agent, env, steps=1000).policy()
    seen, _ = gymnasium.make(env).reset(seed=0)
    goals = {GOAL: [[2.0, -3.0], [-1.0, 5.0]], ROOMS: [[r, 14 - r] for r in range(1, 14)]}[env]

    def decision(observation, goal=None):
        policy.reset(goal=goal)
        return repr((policy(observation), policy.subgoals))

    usual = decision(seen)
    given = [decision(seen, goal) for goal in goals]
    assert given == [decision(seen | {"desired_goal": np.array(goal)}) for goal in goals]
    assert len({*given}) > 1 and decision(seen) == usual


def test_a_fixed_target_is_replaced():
    agent = tiers.HAC(goal=tiers.Goal(entries=[0], target=0.45), **SMALL)
    policy = tiers.train(agent, "MountainCarContinuous-v0", steps=100).policy()
    for goal, pursued in (([-1], -1), (None, 0.45)):
        policy.reset(goal=goal)
        policy(np.array([-0.5, 0], np.float32))
        assert policy.subgoals[-1] == pytest.approx([pursued])


def test_hierq_goes_to_another_state():
    policy = tiers.train(*TINY["hierq"], steps=3000).policy()
    policy.reset(goal=1)
    assert policy(2) == 0  # left
    policy.reset()
    assert policy(2) == 1
    with pytest.raises(tiers.OptionError, match="not one of the task's states"):
        policy.reset(goal=9)


@pytest.mark.parametrize(
    ("name", "goal", "message"),
    [
        ("q", [1], "pursues no goal"),
        ("hac", [1, 2, 3], "has 2 numbers, not 3"),
        ("hac", [1, np.nan], "finite numbers"),
        ("hdqn", [1, 99], "does not fit"),
    ],
)
def test_a_bad_goal_is_named(name, goal, message):
    with pytest.raises(tiers.OptionError, match=message):
        tiers.train(*TINY[name], steps=1000).policy().reset(goal=goal)
