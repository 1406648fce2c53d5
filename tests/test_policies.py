"""Policies that take a batch, observations that are refused, and the best policy of a run."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from probes import Counter
from tiny import PPO, SMALL, TINY

import tiers
from tiers.cli import run_command


def saved(name):
    return tiers.load(min(Path(__file__).parent.glob(f"saved_runs/*/{name}")))


def vector(env_id):
    def make():
        return gymnasium.make(env_id, max_episode_steps=next(lengths))

    lengths = iter([7, 11, 30])
    return gymnasium.vector.SyncVectorEnv([make] * 3, autoreset_mode=AutoresetMode.SAME_STEP)


def agree(run, env_id):
    envs, batch, singles = vector(env_id), run.policy(batch=3), [run.policy() for _ in range(3)]
    observations, _ = envs.reset(seed=0)
    for _ in range(25):
        rows = gymnasium.vector.utils.iterate(envs.observation_space, observations)
        expected = [policy(row) for policy, row in zip(singles, rows, strict=True)]
        np.testing.assert_allclose(actions := batch(observations), expected, atol=1e-4)
        assert actions in envs.action_space
        observations, _, terminated, truncated, _ = envs.step(actions)
        batch.reset(ended := terminated | truncated)
        for row in np.flatnonzero(ended):
            singles[row].reset()


@pytest.mark.parametrize("name", TINY)
def test_a_batch_acts_as_single_policies_do_and_each_row_has_its_own_episode(name):
    agree(run := saved(name), run.env)


def test_a_batch_takes_text_and_a_goal_for_each_row():
    agree(tiers.train(PPO, env := "MiniGrid-GoToDoor-5x5-v0", steps=100), env)
    run, goals = saved("hac"), np.array([[2.0, -3.0], [-1.0, 5.0], [0.5, 0.0]], np.float32)
    observations, batch = vector(run.env).reset(seed=0)[0], run.policy(batch=3)
    expected = batch(observations | {"desired_goal": goals})
    batch.reset(goal=goals)
    assert (batch(observations) == expected).all()
    batch.reset()
    assert (batch(observations) != expected).any()


def test_a_bad_batch_is_named():
    with pytest.raises(tiers.TaskError, match=r"not 2 observations.*\(3, 3\)"):
        saved("td3").policy(batch=2)(np.zeros((3, 3)))
    with pytest.raises(tiers.TaskError, match="holds 99"):
        saved("q").policy(batch=2)(np.array([1, 99]))
    with pytest.raises(tiers.OptionError, match="2 flags"):
        saved("q").policy(batch=2).reset([0, 1])
    with pytest.raises(tiers.OptionError, match="batch"):
        saved("q").policy(batch=0)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_observation_that_is_not_finite_is_refused_and_changes_nothing(bad):
    run, seen = saved("tla"), np.random.default_rng(0).normal(size=(9, 3)).astype("f4")
    clean, policy = run.policy(), run.policy()
    for row in seen:
        with pytest.raises(tiers.TaskError, match="NaN or infinity"):
            policy(np.array([0, bad, 0], np.float32))
        assert policy(row) == clean(row)
    with pytest.raises(tiers.TaskError, match="row 1"):
        run.policy(batch=2)(np.array([[0, 0, 0], [0, bad, 0]]))


class Souring(Counter):
    """Whatever the policy does, a check scores best when `clock` shows 300 steps."""

    clock = 0

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, -abs(Souring.clock + 100 - 300.0) * (self.np_random_seed < 2**30), *rest


def test_the_best_policy_is_kept_beside_the_last_and_survives_resuming(tmp_path, monkeypatch):
    weights = {}

    def note(progress):
        monkeypatch.setattr(Souring, "clock", progress.steps)
        weights[progress.steps] = progress.policy.weights.actors

    agent, how = tiers.TD3(report_every=100, **SMALL), {"callback": note}
    run = tiers.train(agent, Souring, steps=500, keep_best=True, out=tmp_path, **how)
    resumed = tiers.resume(tmp_path, steps=700, env=Souring, **how)
    for own in (run, resumed, tiers.load(tmp_path)):
        assert own.best.trained[0].steps == 300 < own.trained[0].steps
        assert (own.best.policy().weights.actors == weights[300]).all()


def test_the_command_keeps_and_scores_the_best_or_says_that_there_is_none(tmp_path, capsys):
    words = ["train", "q", "tiers/Chain-v0", "--steps", "2000", "--out", str(tmp_path)]
    assert run_command([*words, "--keep-best"]) == 0
    assert run_command(["eval", str(tmp_path), "--best", "--episodes", "2"]) == 0
    assert run_command(["eval", str(saved("q").folder), "--best"]) == 2
    assert "--keep-best" in capsys.readouterr().err
    with pytest.raises(tiers.TaskError, match="environment of its own"):
        tiers.train(tiers.TD3(), Counter(), keep_best=True)
