"""The code that runs is the code as written, and JAX is left as the user had it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from probes import Corridor
from tiny import PPO, SMALL, TINY

import tiers
from tiers._system import compiling
from tiers._system.compiling import Recipe, compile_all

BACKENDS = ["compiled", "gymnasium"]


def in_a_process(code, cache, **settings):
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)} | settings
    words = [sys.executable, "-c", code]
    return json.loads(subprocess.check_output(words, cwd=Path(__file__).parent, env=environment))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_patch_to_a_task_or_an_agent_takes_effect_at_once(backend, monkeypatch):
    def trained():
        run = tiers.train(*TINY["q"], steps=1000, backend=backend)
        return run.metrics[-1]["return"], run.evaluate(1)["seeds"][0]["return"], run.policy()(2)

    def generous(self, *arguments, step=tiers.Chain.step):
        state, outcome = step(self, *arguments)
        return state, outcome._replace(reward=100 * outcome.terminated)

    def going_left(self, *arguments, act=tiers.QLearning.act):
        carry, action = act(self, *arguments)
        return carry, 0 * action

    assert trained()[2] == 1
    monkeypatch.setattr(tiers.Chain, "step", generous)
    monkeypatch.setattr(tiers.QLearning, "act", going_left)
    assert trained() == (100, 100, 0)


TRAIN = """
import json, jax, tiers
from tiny import TINY
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
run = tiers.train(*TINY["q"], steps=2000)
waits = jax.jit(lambda x: x @ x @ x @ x)(jax.numpy.ones((1500, 1500))).is_ready()
hits = sum(name.endswith("cache_hits") for name in events)
print(json.dumps([run.trained[0].weights.table.tolist(), hits, waits]))
"""


def test_another_process_compiles_nothing_and_keeps_its_asynchronous_dispatch(tmp_path):
    table, hits, waits = in_a_process(TRAIN, tmp_path)
    assert np.any(table) and (hits, waits) == (0, False)
    assert in_a_process(TRAIN, tmp_path) == [table, 1, False]
    for path in tmp_path.glob("tiers/*-cache"):
        path.write_bytes(path.read_bytes()[:-100])
    assert in_a_process(TRAIN, tmp_path)[0] == table


def test_the_cache_can_be_turned_off(tmp_path):
    in_a_process(TRAIN, tmp_path, JAX_ENABLE_COMPILATION_CACHE="false")
    assert not list(tmp_path.iterdir())


def doubled():
    [program] = compile_all(Recipe(lambda x: 2 * x, (np.float32(0),)))
    return program(np.float32(3))


@pytest.mark.filterwarnings("ignore:Error .* persistent compilation cache")
def test_a_cache_that_cannot_be_written_does_no_harm(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert doubled() == 6


@pytest.mark.parametrize(
    ("name", "value"), [("xla_gone_since", True), ("xla_cpu_scheduler_type", "GONE_SINCE")]
)
def test_an_option_that_xla_refuses_is_dropped(name, value, monkeypatch):
    monkeypatch.setitem(compiling._NOT_JOINING, name, value)
    assert doubled() == 6


@pytest.mark.parametrize("backend", BACKENDS)
def test_training_can_be_stepped_through_on_this_thread(backend, monkeypatch):
    seen, act = [], tiers.QLearning.learn

    def spy(self, learners, memory, steps, key):
        seen.append(int(steps))
        return act(self, learners, memory, steps, key)

    monkeypatch.setattr(tiers.QLearning, "learn", spy)
    with jax.disable_jit():
        tiers.train(tiers.QLearning(rollout=2), Corridor(), steps=4, seeds=2, backend=backend)
    assert seen == [0, 2, 4, 2, 4]  # The first call shows what it returns.


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_agent_can_print_and_have_its_first_nan_found(backend, monkeypatch, capfd):
    def noisy(self, parameters, carry, observation, key, act=tiers.TD3.act):
        jax.debug.print("acting on {}", observation[0])
        carry, action = act(self, parameters, carry, observation, key)
        return carry._replace(action=jnp.log(action - 2)), action

    monkeypatch.setattr(tiers.TD3, "act", noisy)
    agent = tiers.TD3(rollout=2, envs=1, **SMALL)
    tiers.train(agent, "Pendulum-v1", steps=2, backend=backend).policy()(np.float32([7, 0, 0]))
    jax.effects_barrier()
    printed = capfd.readouterr().out
    assert printed.count("acting on") >= 3 and "acting on 7" in printed
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="in log"):
        tiers.train(agent, "Pendulum-v1", steps=2, backend=backend)


@pytest.mark.parametrize(
    "agent",
    [tiers.DQN(**SMALL), tiers.HDQN(**SMALL), tiers.HierQ(target=1), tiers.QLearning(), PPO],
    ids=lambda agent: agent.name,
)
def test_a_single_action_aborts_nothing(agent):
    class Stuck(Corridor):
        action_space = Discrete(1)

    for env, backend in (Stuck(2), "gymnasium"), (Stuck(2), "compiled"):
        run = tiers.train(agent, env, steps=100, backend=backend)
    assert run.policy()(0) == 0


FORKED = """
import json, multiprocessing, tiers
def train(_):
    try:
        tiers.train(tiers.QLearning(), "tiers/Chain-v0", steps=50)
    except tiers.TiersError as error:
        return str(error)
train(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(json.dumps(pool.map_async(train, [0]).get(60)))
"""


def test_a_forked_child_is_told_to_use_spawn(tmp_path):
    assert "spawn" in in_a_process(FORKED, tmp_path)[0]
