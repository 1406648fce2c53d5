"""Different tasks, agents and settings are never taken for the same."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pandas
import pytest
from gymnasium.envs.classic_control import PendulumEnv
from probes import Counter, Line
from tiny import SMALL, TINY

import tiers
from tiers.training.plan import make_plan

Q, TD3 = tiers.QLearning(), tiers.TD3(**SMALL)


def lake(slippery):
    return lambda: gymnasium.make("FrozenLake-v1", is_slippery=slippery)


class Priced(Counter):
    """A step pays `price`, and the fiftieth `prize` as well."""

    def __init__(self, price=1.0, prize=0.0):
        super().__init__(length=50)
        self.price, self.prize = price, prize

    def step(self, action):
        observation, _, terminated, truncated, info = super().step(action)
        return observation, self.price + self.prize * truncated, terminated, truncated, info


def test_a_report_keeps_tasks_apart_and_pools_the_seeds_of_one():
    tasks = [Priced, lambda: Priced(price=2), lambda: Priced(prize=5), lambda: Priced()]
    runs = [tiers.train(TD3, task, steps=50, seed=seed) for seed, task in enumerate(tasks)]
    rows = [(row["env"], row["seed"], row["return"]) for row in tiers.report(*runs).results]
    assert rows == [
        ("Priced", 0, 50),
        ("Priced", 3, 50),
        ("Priced (2)", 1, 100),
        ("Priced (3)", 2, 55),
    ]


def test_a_seed_counts_once_only_if_it_is_the_same_run_and_that_is_said(caplog):
    compiled, again, stepped = (
        tiers.train(*TINY["q"], steps=1000, backend=name) for name in ("auto", "auto", "gymnasium")
    )
    assert [row["agent"] for row in tiers.report(compiled, again, stepped).results] == [
        "q",
        "q (2)",
    ]
    assert caplog.text.count("Seed 0 of q comes twice") == 1


@pytest.mark.parametrize(
    ("agent", "first", "second", "cause"),
    [
        (Q, "CliffWalking-v1", "CliffWalkingSlippery-v1", "its id is"),
        (Q, lake(True), lake(False), "is_slippery"),
        (TD3, Priced, lambda: Priced(price=1.01), "other observations or rewards"),
        (TD3, Line(), Line(time_limit=31), "time limit is 31, not 30"),
    ],
)
def test_resuming_on_another_task_is_refused(agent, first, second, cause, tmp_path):
    tiers.train(agent, first, steps=50, out=tmp_path)
    with pytest.raises(tiers.TaskError, match=cause):
        tiers.resume(tmp_path, steps=100, env=second)
    assert tiers.resume(tmp_path, steps=100, env=first).trained[0].steps == 100


def test_a_task_that_no_seed_repeats_resumes_though_two_copies_agreed(tmp_path):
    prices = iter([1, 1, 1, 1, 2, 2, 2, *np.tile([1, 2], 20)])
    tiers.train(TD3, lambda: Priced(next(prices)), steps=50, out=tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["task"]["trial"]
    assert tiers.resume(tmp_path, steps=100, env=lambda: Priced(next(prices))).metrics


class Heavy(PendulumEnv):
    pass


def is_taken_for_pendulum(env):
    plan = make_plan(tiers.TD3(), env, None, 1, 0, "auto")
    return plan.steps == 10**6, plan.backend == "compiled"


@pytest.mark.parametrize(
    "change",
    [
        {"kwargs": {"g": 1.0}},
        {"entry_point": Heavy},
        {"max_episode_steps": 20},
        {"additional_wrappers": (gymnasium.wrappers.ClipReward.wrapper_spec(min_reward=-1),)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_no_preset_or_twin_follows_an_id_that_was_registered_anew(change, monkeypatch):
    assert is_taken_for_pendulum("Pendulum-v1") == (True, True)
    entry = replace(gymnasium.spec("Pendulum-v1"), **change)
    monkeypatch.setitem(gymnasium.registry, "Pendulum-v1", entry)
    assert is_taken_for_pendulum("Pendulum-v1") == (False, False)


def test_nor_one_whose_task_was_patched_or_altered(monkeypatch):
    class Mirrored(gymnasium.Wrapper):
        def reset(self, **arguments):
            return -self.env.reset(**arguments)[0], {}

    assert is_taken_for_pendulum(gymnasium.Wrapper(gymnasium.make("Pendulum-v1"))) == (True, False)
    assert is_taken_for_pendulum(Mirrored(gymnasium.make("Pendulum-v1"))) == (False, False)
    (env := gymnasium.make("Pendulum-v1")).unwrapped.m = 5.0
    assert is_taken_for_pendulum(env) == (False, False)
    monkeypatch.setattr(PendulumEnv, "step", lambda self, action: None)
    assert is_taken_for_pendulum("Pendulum-v1") == (False, False)


TASK = """
import gymnasium, pay
from gymnasium.spaces import Discrete
class Task(gymnasium.Env):
    observation_space = action_space = Discrete(2)
    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {}
    def step(self, action):
        self.time += 1
        return 0, pay.PRIZE * (self.time == 25), False, self.time == 25, {}
gymnasium.register("Task-v0", Task)
"""


PATCH = """
import os, tiers
if "LAZY" in os.environ:
    tiers.QLearning.learn = lambda self, learners, replay, steps, key: (learners, {})
"""


def test_a_study_makes_again_what_is_outdated_and_keeps_the_old_runs(tmp_path):
    def study(pay, more="", **variables):
        (tmp_path / "pay.py").write_text(pay)
        (tmp_path / "task.py").write_text(TASK + PATCH)
        (tmp_path / "s.toml").write_text(
            f'envs = "task:Task-v0"\nseeds = 1\nsteps = 50\nepisodes = 1\n{more}\n'
            'agents = [{ agent = "q", report_every = 25 }]'
        )
        words = [sys.executable, "-m", "tiers", "study", "s.toml", "--out", "out"]
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | variables
        said = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return pandas.read_csv(tmp_path / "out/results.csv")["return"][0], said.stderr

    assert study("PRIZE = 1")[0] == 1
    assert study("PRIZE = 1  # for the last step") == (1, "1 runs, 0 to do\n")
    score, said = study("PRIZE = 2")
    assert score == 2 and "the task's code has changed" in said
    assert "its checks have changed" in study("PRIZE = 2", "check_every = 25")[1]
    assert "the agent's code has changed" in study("PRIZE = 2", "check_every = 25", LAZY="1")[1]
    assert len([*map(tiers.load, tmp_path.glob("out/superseded/*/runs/*/seed-0"))]) == 3


def test_a_study_without_provenance_is_judged_by_what_its_runs_show(tmp_path, capsys):
    study = {"envs": "tiers/Chain-v0", "seeds": 2, "steps": 1000, "agents": {"agent": "q"}}
    tiers.study(study, tmp_path)
    for path in tmp_path.glob("runs/*/*.json"):
        result = json.loads(path.read_text())
        checks = {"500": {"return": 0, "success": 0}} if "seed-1" in path.name else {}
        path.write_text(json.dumps(result | {"provenance": None, "checks": checks}))
    capsys.readouterr()
    tiers.study(study, tmp_path)
    assert "2 runs, 1 to do" in capsys.readouterr().err
