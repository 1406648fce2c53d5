"""Goals that lie still until a hand touches them, and demonstrations."""

from functools import partial

import gymnasium
import jax
import numpy as np
import pytest
from grippers import Gripper, carry
from probes import Line, Plane, fit, stored

import tiers
from tiers.cli import run_command
from tiers.envs.task import describe
from tiers.training.demonstrations import replay_of

HAND = tiers.Hand(key="observation", entries=[4, 3], moves=[0, 1], horizon=2, reach=0.5, held=[0])
SMALL = {"hidden": (8,), "batch": 8, "replay": 4000, "warmup": 50, "envs": 2}
Wide = partial(Gripper, grasp=0.1)


def flat(hand, block, goal=(0, 0)):
    return np.array([[*block, *goal, *block[::-1], 0, *hand[::-1]]], np.float32)


def test_the_hand_is_found_wherever_its_entries_lie():
    hand = fit(tiers.HAC(), Wide).hand
    assert (hand.key, hand.entries, hand.moves, hand.held) == ("observation", (4, 3), (0, 1), (0,))
    # 60 steps make 2 a subgoal, in which the hand goes 0.2 at most.
    assert hand.horizon == 2 and 0.5 < hand.reach <= 0.6


def test_fetchs_hand_is_its_gripper():
    hand = fit(tiers.HAC(), "FetchPush-v4").hand
    assert (hand.key, hand.entries, hand.held) == ("observation", (0, 1, 2), (3,))


def test_a_goal_that_actions_move_keeps_the_small_defaults():
    agent = fit(tiers.HAC(), Plane)
    assert (agent.objects, agent.hand, agent.hidden, agent.envs) == (False, None, (64, 64), 1)


def test_options_that_are_set_stay():
    agent = fit(tiers.HAC(hand=HAND, batch=64, subgoal_discount=0.5), Gripper)
    assert (agent.batch, agent.subgoal_discount, agent.hidden) == (64, 0.5, (128, 128))
    assert fit(tiers.HAC(subgoal=tiers.Goal(tolerance=0.1)), Wide).hand is None
    assert fit(tiers.HAC(objects=False), Wide).hand is None


def test_subgoals_lie_about_the_object_and_within_reach_of_the_hand():
    geometry, action = fit(tiers.HAC(hand=HAND), Gripper).geometry, np.array([[0.4, -0.2, 1]])
    near, far = flat((0.3, 0.1), (0.2, 0.2)), flat((-0.72, 0.68), (0.2, 0.2))
    # Half of 0.16 and of -0.04 from the block; from afar, 0.5 along the way of (1, -0.5).
    assert geometry.subgoals(1, near, action)[0] == pytest.approx([0.28, 0.18, 0])
    assert geometry.subgoals(1, far, action)[0] == pytest.approx([-0.22, 0.43, 0])
    hindsight = geometry.in_hindsight(1, near, flat((0.28, 0.18), (0, 0)), np.array([[0, 0, -1.0]]))
    assert hindsight[0] == pytest.approx([0.4, -0.2, -1], abs=1e-5)


def test_the_upper_level_sets_the_grip():
    geometry = fit(tiers.HAC(hand=HAND), Gripper).geometry
    assert geometry.carried_out(np.array([[1.0, 2, 3], [4, 5, 6]])).tolist() == [6, 2, 3]


def test_defaults_learn_to_carry_a_block_and_keep_it_at_its_goal(tmp_path):
    tiers.train(tiers.HAC(), Gripper, steps=30_000, out=tmp_path)
    policy, env, ends = tiers.load(tmp_path).policy(), Gripper(), []
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        for _ in range(60):
            observation, *_, info = env.step(policy(observation))
        ends.append(info["is_success"])
    assert np.mean(ends) >= 0.8


@pytest.mark.parametrize("levels", [1, 3])
def test_other_depths_train_resume_and_export(levels, tmp_path):
    agent = tiers.HAC(levels=levels, hand=HAND, **SMALL)
    tiers.train(agent, Gripper, steps=200, out=tmp_path / "run", demonstrations=carry)
    run = tiers.resume(tmp_path / "run", steps=400, env=Gripper)
    assert run.agent.hand == HAND and run.trained[0].weights.updates.min() > 0
    tiers.export(run, tmp_path / "policy.onnx")


def test_a_level_that_moves_the_hand_can_be_reused(tmp_path):
    first = tiers.train(tiers.HAC(hand=HAND, **SMALL), Gripper, steps=200, out=tmp_path)
    agent = tiers.HAC(frozen_levels=1, **SMALL)
    second = tiers.train(agent, Wide, steps=200, seed=1, reuse=tmp_path)
    ours, theirs = (run.trained[0].weights.actors for run in (first, second))
    assert second.agent.hand == HAND and (ours == theirs).all(1).tolist() == [True, False]


def test_the_diagnosis_says_when_the_goal_hardly_changes():
    agent = tiers.HAC(subgoal=tiers.Goal(), report_every=200, **SMALL)
    finding = tiers.train(agent, Gripper, steps=2400).diagnose()[0]
    assert finding.startswith("The achieved goal hardly ever changes")


@pytest.mark.parametrize(
    ("hand", "message"),
    [
        ({"entries": [40]}, "outside the observation"),
        ({"entries": [7, 8], "moves": [0, 2]}, "moves entry 2"),
        ({"entries": [7], "held": [3]}, "of 3 action entries"),
        ({"entries": [2, 3]}, "do not move"),
        ({"entries": [7, 7]}, "must differ"),
        ({"entries": [7], "reach": 0}, "above 0"),
        ({}, "needs entries"),
    ],
)
def test_a_wrong_hand_is_refused(hand, message):
    with pytest.raises(tiers.TiersError, match=message):
        fit(tiers.HAC(hand=hand), Gripper)


def walk(*places, **more):
    seen = np.array(places, np.float32)[:, None]
    return {"observations": seen, "actions": np.diff(seen, axis=0), **more}


def test_each_level_replays_a_demonstration_as_its_own_choices():
    goal = tiers.Goal(target=9, tolerance=0.1)
    agent = fit(tiers.HAC(goal=goal, horizon=2, reach=0.2, **SMALL), Line())
    replay, count = replay_of(agent, describe(Line()), [walk(0, 1, 1.5, 2, 1, 0.5), walk(3, 4)])
    lower, upper = (stored(agent, replay, level, env=1) for level in (0, 1))
    assert count == 2
    assert lower.action[:, 0].tolist() == [1, 0.5, 0.5, -1, -0.5, 1]
    assert lower.goal[:, 0].tolist() == [1.5, 1.5, 1, 1, 0.5, 4]
    assert upper.observation[:, 0].tolist() == [0, 1.5, 1, 3]
    assert upper.next_observation[:, 0].tolist() == [1.5, 1, 0.5, 4]
    # A reach of 0.2 is 2 on this line.
    assert upper.action[:, 0] == pytest.approx([0.75, -0.25, -0.25, 0.5])


def test_td3_replays_rewards_endings_and_actions_in_its_own_units():
    task, seen = describe("Pendulum-v1"), np.zeros((3, 3))
    episode = {"observations": seen, "actions": [[2], [-1]], "rewards": [5, 7]}
    agent = tiers.TD3(**SMALL).fitted(task)
    rows = stored(agent, replay_of(agent, task, [episode | {"terminations": [0, 1]}, episode])[0])
    assert (rows.action.ravel().tolist(), rows.reward.tolist()) == ([1, -0.5] * 2, [5, 7] * 2)
    assert (rows.terminated.tolist(), rows.truncated.tolist()) == ([0, 1, 0, 0], [0, 0, 0, 1])


def test_a_scripted_policy_gives_twenty_episodes_and_parts_may_be_stacked():
    agent, env = fit(tiers.HAC(hand=HAND, **SMALL), Gripper), Gripper()
    replay, count = replay_of(agent, describe(Gripper), carry)
    upper = stored(agent, replay, 1)
    assert (count, len(upper.reached)) == (20, 20 * 30)
    assert upper.reached[29::30].mean() > 0.9 and (upper.action[29::30, 2] == 1).all()

    seen, actions = [env.reset(seed=0)[0]], np.ones((2, 3))
    seen += [env.step(action)[0] for action in actions]
    forms = seen, jax.tree.map(lambda *x: np.stack(x), *seen)
    first, second = (
        replay_of(agent, describe(Gripper), [{"observations": x, "actions": actions}])[0]
        for x in forms
    )
    assert first.transitions.any() and (first.transitions == second.transitions).all()


@pytest.mark.parametrize(
    ("demonstrations", "message"),
    [
        ([], "no episodes"),
        ("episodes.npz", "must be a function"),
        ([3], "Demonstration 0"),
        ([walk(0, 1), {"actions": [1]}], "Demonstration 1 .* no observations"),
        ([walk(0, 1) | {"actions": [1, 1]}], "need 3 observations"),
        ([walk(0, 1) | {"observations": np.zeros((2, 3))}], "Demonstration 0"),
        ([walk(0, np.nan)], "NaN"),
        ([walk(*[0] * 3000)], "raise replay"),
        (lambda observation: [0, 0], "shape"),
    ],
)
def test_wrong_demonstrations_are_refused_before_anything_is_saved(
    demonstrations, message, tmp_path
):
    agent = tiers.HAC(goal=tiers.Goal(target=9), objects=False, **SMALL)
    with pytest.raises(tiers.OptionError, match=message):
        tiers.train(agent, Line(), demonstrations=demonstrations, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_agent_that_cannot_use_demonstrations_says_so():
    with pytest.raises(tiers.OptionError, match="ppo cannot start from"):
        tiers.train(tiers.PPO(), "Pendulum-v1", demonstrations=carry)


def test_the_command_takes_a_hand_and_a_script(tmp_path):
    gymnasium.register("tests/Gripper-v0", Gripper)
    words = ["--hand", '{"key": "observation", "entries": [4, 3]}', "--steps", "100"]
    words += ["--demonstrations", "grippers:carry", "--out", str(tmp_path)]
    assert not run_command(["train", "hac", "tests/Gripper-v0", *words])
    assert tiers.load(tmp_path).agent.hand.held == (0,)
    assert '"demonstrations": 20' in (tmp_path / "run.json").read_text()
