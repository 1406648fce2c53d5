"""A program from disk must be the one that tracing would have given."""

import importlib
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from tiny import TINY

import tiers
from tiers.agents import goal_levels
from tiers.learners.descent import Descent
from tiers.running import compiling, loop
from tiers.running.compiled_driver import Rollouts
from tiers.running.compiling import Recipe, compile_all
from tiers.running.fingerprints import fingerprint
from tiers.running.plan import make_plan

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="a cache for CPUs")


def rollouts(agent, env):
    plan = make_plan(agent, env, None, 1, 0, "compiled")
    return Rollouts(plan.agent, plan.task.compiled)


def in_a_process(code, cache, **settings):
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)} | settings
    words = [sys.executable, "-c", code]
    return json.loads(subprocess.check_output(words, cwd=Path(__file__).parent, env=environment))


FINGERPRINTS = """
import json
from test_program_cache import TINY, fingerprint, rollouts
print(json.dumps([fingerprint(rollouts(*setting)) for setting in TINY.values()]))
"""


def test_each_agent_has_a_fingerprint_of_its_own_in_any_process(tmp_path):
    here = [fingerprint(rollouts(*setting)) for setting in TINY.values()]
    assert len(set(here) - {None}) == len(TINY)
    assert in_a_process(FINGERPRINTS, tmp_path, PYTHONHASHSEED="1") == here


def test_options_tasks_constants_and_code_all_change_it(monkeypatch):
    agent, env = TINY["hac"]
    seen = [
        fingerprint(rollouts(agent, env)),
        fingerprint(rollouts(replace(agent, noise=0.2), env)),
    ]
    seen += [fingerprint(rollouts(tiers.QLearning(), tiers.FourRooms(7, pay))) for pay in (0, -1)]
    monkeypatch.setattr(goal_levels, "_OFFSET_GAIN", 3.0)
    seen.append(fingerprint(rollouts(agent, env)))
    # As a notebook's autoreload does it.
    monkeypatch.setattr(Descent.decay, "__code__", (lambda self, updates: 1.0).__code__)
    seen.append(fingerprint(rollouts(agent, env)))
    assert len(set(seen) - {None}) == len(seen)


@pytest.mark.parametrize(("holder", "name"), [(loop, "learn"), (Descent, "decay")])
def test_a_patch_has_none(holder, name, monkeypatch):
    monkeypatch.setattr(holder, name, lambda *_: 1.0)
    assert fingerprint(rollouts(*TINY["hac"])) is None


def test_a_users_environment_has_none():
    class Mine(tiers.Chain):
        pass

    assert fingerprint(rollouts(tiers.QLearning(), Mine())) is None


def test_a_users_module_has_none_though_python_has_one_of_that_name(tmp_path, monkeypatch):
    (tmp_path / "turtle.py").write_text("def speed(): return 1")
    monkeypatch.syspath_prepend(tmp_path)
    assert fingerprint(importlib.import_module("turtle").speed) is None
    del sys.modules["turtle"]
    assert fingerprint(json.loads)


TRAIN = """
import json, jax, tiers
from tiny import TINY
events = []
jax.monitoring.register_event_duration_secs_listener(lambda name, _, **__: events.append(name))
runs = [tiers.train(*TINY["q"], steps=2000, backend=b) for b in ("compiled", "gymnasium")]
tables = [run.trained[0].weights.table.tolist() for run in runs]
lowered = sum(name.endswith("jaxpr_to_mlir_module_duration") for name in events)
print(json.dumps([tables, lowered]))
"""


def test_another_process_traces_neither_driver_and_learns_the_same(tmp_path):
    # With JAX's own cache on, which must not stand in for ours.
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    tables, lowered = in_a_process(TRAIN, tmp_path, **settings)
    assert np.any(tables)
    kept = list(tmp_path.glob("jax/*.programs"))
    assert len(kept) == 2
    for path in kept:
        path.write_bytes(path.read_bytes()[:-100])
    assert in_a_process(TRAIN, tmp_path, **settings) == [tables, lowered]
    assert in_a_process(TRAIN, tmp_path, **settings) == [tables, lowered - 3]


def finite_of(*values):
    [program] = compile_all(Recipe(loop._finite, (np.zeros(len(values), np.float32),)))
    return program(np.float32(values)).item()


def test_shapes_settings_and_compiler_options_each_get_a_program(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert finite_of(1) and not finite_of(np.nan) and not finite_of(1, np.inf)
    with jax.default_matmul_precision("highest"):
        assert finite_of(1)
    monkeypatch.setitem(compiling._NOT_JOINING, "xla_backend_optimization_level", 2)
    assert finite_of(1)
    assert len(list(tmp_path.rglob("*.programs"))) == 4


def test_a_cache_that_cannot_be_written_does_no_harm(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert finite_of(1) and not finite_of(np.nan)


def test_it_can_be_turned_off(tmp_path):
    in_a_process(TRAIN, tmp_path, JAX_ENABLE_COMPILATION_CACHE="false")
    assert not list(tmp_path.iterdir())
