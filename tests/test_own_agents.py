"""Agents, networks, learners and goal spaces from outside the package, by public names alone."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial
from itertools import count
from pathlib import Path
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box
from probes import LINEAR, Line
from tiny import GOAL, ROOMS, SMALL, TINY, same_run

import tiers
from examples.nearby_hindsight import NearbyHAC
from examples.option_critic import OptionCritic, Record
from examples.sac_level import SAC
from examples.sac_level import agent as sac_below

ROOT = Path(__file__).parent.parent
EQUINOX = partial(eqx.nn.MLP, width_size=8, depth=1)


def command(*words, **environment):
    words = [sys.executable, "-m", "tiers", *map(str, words)]
    return subprocess.run(
        words, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )


class Mood(Enum):
    CALM, KEEN = "calm", "keen"


@dataclass(frozen=True)
class Schedule:
    first: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Paid(tiers.QLearning):
    bonus: float = 0.1
    tries: int | None = None
    label: str = "a:b"
    rule: Literal["one", "two"] = "one"
    sizes: tuple[float, ...] = (1.0,)
    extras: list[int] = field(default_factory=list)
    mood: Mood = Mood.CALM
    schedule: Schedule = Schedule()

    def observe(self, carry, step):
        return super().observe(carry, step._replace(reward=step.reward + self.bonus))


def test_any_field_is_an_option_that_is_saved_and_applies_on_loading(tmp_path):
    options = {"bonus": 5, "tries": 3, "label": "c:d", "rule": "two", "sizes": [2, 0.5]}
    agent = Paid(**options, extras=[4], mood=Mood.KEEN, schedule=Schedule(3), report_every=500)
    whole = tiers.train(agent, "tiers/Chain-v0", steps=1000, out=tmp_path / "whole")
    assert (
        whole.metrics[-1]["value_0"] > 5 and whole.agent.initial_value == 1
    )  # Its parent's preset.
    assert tiers.load(whole.folder, agent=Paid).agent == whole.agent
    tiers.train(agent, "tiers/Chain-v0", steps=500, out=tmp_path / "part")
    assert same_run(whole, tiers.resume(tmp_path / "part", steps=1000, agent=Paid), Paid)
    for wrong in (None, tiers.QLearning, NearbyHAC):
        with pytest.raises(tiers.RunError, match="trained with Paid"):
            tiers.load(whole.folder, agent=wrong)
    with pytest.raises(tiers.OptionError, match="bonus must be a number"):
        Paid(bonus="much")


def test_a_run_of_the_parent_is_not_loaded_as_the_subclass():
    with pytest.raises(tiers.RunError, match="trained by q, not by Paid"):
        tiers.load(ROOT / "tests/saved_runs/format-1/q", agent=Paid)


def test_equality_and_replace_tell_a_default_from_the_same_value_set_on_purpose():
    assert tiers.HAC(levels=3) == replace(tiers.HAC(), levels=3)
    assert tiers.HAC().reach == 0.35 and tiers.HAC() != tiers.HAC(reach=0.35)
    agents = tiers.HAC(levels=3), replace(tiers.HAC(), levels=3), tiers.HAC(levels=3, reach=0.35)
    assert [tiers.train(agent, GOAL, steps=1).agent.reach for agent in agents] == [0.7, 0.7, 0.35]
    changed = replace(tiers.Needs(acting_agent=tiers.PPO(envs=2)), acting_agent=tiers.TD3())
    assert changed == tiers.Needs(acting_agent=tiers.TD3())


def test_the_command_trains_resumes_scores_and_films_it_and_a_report_imports_nothing(tmp_path):
    name, out = "examples.nearby_hindsight:NearbyHAC", tmp_path / "run"
    trained = command("train", name, GOAL, "--patience", 0.7, "--steps", 10_000, "--out", out)
    assert f"--agent {name}" in trained.stdout, trained.stderr
    assert "--agent module:name" in command("eval", out).stderr
    assert command("resume", out, "--steps", 20_000, "--agent", name).returncode == 0
    scored = json.loads(command("eval", out, "--agent", name, "--episodes", 10, "--json").stdout)
    assert scored["agent"] == "NearbyHAC" and scored["seeds"][0]["success"] >= 0.9
    assert tiers.load(out, agent=NearbyHAC).agent.patience == 0.7
    assert command("watch", out, "--agent", name, "--episodes", 1).returncode == 0
    reported = command(
        "report", out, "--figures", tmp_path / "figures", PYTHONPROFILEIMPORTTIME="1"
    )
    assert reported.returncode == 0 and "nearby_hindsight" not in reported.stderr
    assert list(tmp_path.glob("figures/*Where-subgoals-fall*"))


def test_option_critic_solves_four_rooms_in_its_study_beside_dqn(tmp_path):
    text = (ROOT / "examples/option_critic.toml").read_text()
    brief = (
        text.replace("seeds = 10", "seeds = 1")
        .replace("200000", "100000")
        .replace("= 10000\nt", "= 50000\nt")
    )
    (tmp_path / "brief.toml").write_text(brief)
    assert command("study", tmp_path / "brief.toml", "--out", tmp_path / "out").returncode == 0
    report = tiers.report(tmp_path / "out")
    assert [(row["agent"], row["success"] >= 0.9) for row in report.results] == [
        ("OptionCritic", True),
        ("dqn", True),
    ]
    assert any("an-option-ends" in name for name in report.figures)


def test_the_examples_are_short():
    lines = {path.stem: len(path.read_text().splitlines()) for path in ROOT.glob("examples/*.py")}
    assert lines["option_critic"] < 200 and lines["nearby_hindsight"] < 30


def test_sac_with_equinox_below_td3_solves_the_pendulum_and_lends_its_level(tmp_path):
    tiers.train(sac_below, GOAL, steps=15_000, out=tmp_path)
    run = tiers.load(tmp_path, agent=sac_below)
    assert run.evaluate(20)["seeds"][0]["success"] >= 0.9 and run.metrics[-1]["entropy_0"] < 0
    three = tiers.HAC(
        levels=[tiers.Level(learner=SAC()), tiers.Level(), tiers.Level()], frozen_levels=1
    )
    lent = tiers.train(three, GOAL, steps=200, reuse=tmp_path).policy().weights.actors[0]
    assert jax.tree.all(jax.tree.map(np.array_equal, lent, run.policy().weights.actors[0]))


@pytest.mark.parametrize(
    ("name", "network"),
    [
        ("hac", EQUINOX),
        ("hiro", LINEAR),
        ("tla", LINEAR),
        ("td3", EQUINOX),
        ("ppo", EQUINOX),
        ("dqn", LINEAR),
        ("hdqn", EQUINOX),
    ],
)
def test_every_network_agent_takes_a_network_and_an_optimizer(name, network, tmp_path):
    agent, env = TINY[name]
    agent = replace(agent, network=network, optimizer=optax.adamw(1e-2))
    first = tiers.train(agent, env, steps=200, out=tmp_path)
    with pytest.raises(tiers.RunError, match="loading imports nothing"):
        tiers.load(tmp_path)
    later = tiers.resume(tmp_path, steps=400, agent=agent)
    weights = [jax.tree.leaves(run.policy().weights[0]) for run in (first, later)]
    assert weights[0][0].ndim >= 1 + (network is LINEAR) and not np.array_equal(
        weights[0][0], weights[1][0]
    )
    assert tiers.load(tmp_path, agent).evaluate(1) == later.evaluate(1)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (eqx.nn.Linear(1, 1, key=jax.random.key(0)), "what makes an Equinox module"),
        ((LINEAR[0], lambda weights, row: jnp.zeros(7)), "asked for 1 outputs"),
    ],
)
def test_a_network_that_cannot_serve_is_refused(network, message):
    with pytest.raises(tiers.OptionError, match=message):
        tiers.train(tiers.TD3(network=network), Line(), steps=25)


class Arm(tiers.JaxEnv):
    """Two links of length 1, whose angles the actions turn."""

    observation_space, action_space = Box(-3, 3, (2,)), Box(-0.2, 0.2, (2,))
    time_limit = 60

    def reset(self, key):
        return jax.random.uniform(key, (2,), jnp.float32, -1, 1)

    def step(self, state, action, key):
        return jnp.clip(state + action, -3, 3), tiers.Outcome(0.0)

    def observe(self, state):
        return state


def hand(angles, numpy=jnp):
    turned = numpy.cumsum(angles)
    return numpy.array([numpy.cos(turned).sum(), numpy.sin(turned).sum()])


@pytest.mark.parametrize(("numpy", "backend"), [(jnp, "compiled"), (np, "gymnasium")])
def test_levels_may_pursue_a_hands_position_by_joint_angles(numpy, backend, tmp_path):
    top = tiers.Goal(function=partial(hand, numpy=numpy), target=[0, 1.5], tolerance=0.2)
    lower = tiers.Level(goal=tiers.Goal(tolerance=0.15), horizon=5, network={"hidden": [32, 32]})
    agent = tiers.HAC(levels=[lower, tiers.Level(goal=top, horizon=12)])
    tiers.train(agent, Arm(), steps=12_000, out=tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["backend"] == backend
    policy, arrivals = tiers.load(tmp_path, agent).policy(), []
    for angles in np.random.default_rng(0).uniform(-1, 1, (10, 2)):
        policy.reset()
        path = [angles := angles + policy(angles) for _ in range(60)]
        arrivals.append(any(abs(hand(x, np) - [0, 1.5]).max() <= 0.2 for x in path))
    assert np.mean(arrivals) >= 0.9


def test_each_level_has_its_own_horizon_and_goal_space():
    levels = [
        tiers.Level(goal=tiers.Goal(low=-9, high=-8), horizon=2),
        tiers.Level(goal=tiers.Goal(function=lambda x: jnp.append(x, x), low=8, high=9), horizon=3),
        tiers.Level(),
    ]
    agent = tiers.HAC(levels=levels, goal={"target": 5}, updates_per_step=0, **SMALL)
    policy = tiers.train(agent, Line(), steps=25).policy()
    policy(np.zeros(1))
    lowest, middle, top = policy.subgoals
    assert -9 <= lowest[0] <= -8 and middle.tolist() == [8, 8] and top == [5]
    assert [level.horizon for level in policy.agent.fitted_levels] == [2, 3, 4]


def test_hiros_levels_may_differ_too():
    agent = tiers.HIRO(
        levels=[tiers.Level(horizon=4), tiers.Level(learner=SAC(network=EQUINOX))], **SMALL
    )
    run = tiers.train(agent, Line(), steps=200)
    assert (
        run.agent.horizon == 4
        and "entropy_1" in run.metrics[0]
        and "entropy_0" not in run.metrics[0]
    )


def test_a_study_takes_lists_of_levels_and_names_code(tmp_path):
    levels = [[{"horizon": 3}, {"network": "probes:LINEAR"}], 1]
    agents = [
        {"agent": "hac", "name": "a", "levels": levels[0], "optimizer": "optax:sgd"},
        {"agent": Paid, "bonus": [1, 2], "only": "tiers/Chain-v0"},
    ]
    agents[0]["only"] = GOAL
    study = {
        "envs": [GOAL, "tiers/Chain-v0"],
        "seeds": 1,
        "steps": 300,
        "episodes": 1,
        "agents": agents,
    }
    rows = tiers.study(study, tmp_path).results
    assert [(row["agent"], row["status"]) for row in rows] == [
        (x, "done") for x in ("a", "Paid bonus=1", "Paid bonus=2")
    ]


@pytest.mark.parametrize("agent", [OptionCritic(), NearbyHAC()], ids=lambda agent: agent.name)
def test_check_agent_passes_a_sound_one(agent):
    checked = tiers.check_agent(agent)
    assert {"both drivers", "resuming", "learning Corridor"} <= set(checked)
    assert ("learning Endings" in checked) == agent.uses_reward


class StopsAtTheTimeLimit(tiers.QLearning):
    def observe(self, carry, step):
        return super().observe(carry, step._replace(terminated=step.terminated | step.truncated))


class NeverStops(OptionCritic):
    def observe(self, carry, step):
        return carry, Record(carry, step.reward, step.observation, step.terminated & False)


class Unseeded(tiers.QLearning):
    calls = count()

    def act(self, parameters, carry, observation, key):
        key = key if key is None else jax.random.fold_in(key, next(self.calls))
        return super().act(parameters, carry, observation, key)


class Timid(tiers.QLearning):
    def act(self, parameters, carry, observation, key):
        return super().act(parameters, carry, observation, None)


class Wild(tiers.TD3):
    def act(self, parameters, carry, observation, key):
        carry, action = super().act(parameters, carry, observation, key)
        return carry, 2 * action


class Branching(tiers.QLearning):
    def observe(self, carry, step):
        return super().observe(carry, step._replace(reward=1.0 if step.terminated else 0.0))


class Growing(tiers.QLearning):
    def observe(self, carry, step):
        return carry._replace(action=carry.action[None]), super().observe(carry, step)[1]


class Undecorated(tiers.QLearning):
    bonus: float = 1.0


class Contrary(tiers.QLearning):
    def observe(self, carry, step):
        return super().observe(carry, step._replace(reward=-step.reward))


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (StopsAtTheTimeLimit, "bootstrap past a truncation"),
        (NeverStops, "never past a termination|corridor"),
        (Unseeded, "same seed gives another run"),
        (Timid, "never explores"),
        (Wild, "from -1 to 1"),
        (Branching, "jnp.where"),
        (Growing, r"observe\(\) must return a carry .*\.action"),
        (Undecorated, "Undecorated.bonus has no effect"),
        (Contrary, "corridor"),
    ],
)
def test_check_agent_finds_a_planted_mistake(kind, message):
    with pytest.raises(tiers.AgentError, match=message):
        tiers.check_agent(kind(), steps=50_000)


def test_an_agent_that_declares_no_charts_gets_a_curve_for_each_metric():
    class Plain(tiers.QLearning):
        def charts(self, experience):
            return None

    names = tiers.report(tiers.train(Plain(), ROOMS, steps=100)).figures
    assert [name.rpartition("-")[2] for name in names][1:] == ["critic_loss_0", "value_0"]
