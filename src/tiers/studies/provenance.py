"""All that a study's run depends on beside its file, so that old results never pass for new."""

import ast
import hashlib
import json
import sys
import sysconfig
from collections.abc import Iterable
from functools import partial
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tiers.core.agent import Agent
from tiers.core.option_data import as_data
from tiers.envs.identity import Identity
from tiers.envs.opening import layers
from tiers.envs.task import Task
from tiers.studies.design import Setting
from tiers.training.loop import Loop, State, kept

Provenance = dict[str, Any]

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_CHANGES = {
    "options": "its preset or defaults have changed",
    "checks": "its checks have changed",
    "agent_code": "the agent's code has changed",
    "task_code": "the task's code has changed",
}


def provenance_of(setting: Setting) -> Provenance:
    """Call this in a fresh process, where the code is what a run would get."""
    plan, first = setting.plan(), setting.eval_seed + setting.episodes
    checks = [setting.check_every, setting.check_episodes, first, setting.time_limit]
    return {
        "options": digest(as_data(plan.agent)),
        "checks": setting.check_every and checks,
        "agent_code": _program_digest(plan.agent),
        "task_code": _source_digest(plan.task),
        "task": plan.task.identity._asdict(),
    }


def change_between(old: Provenance, new: Provenance) -> str | None:
    """What `old` does not say counts as unchanged."""
    for name, change in _CHANGES.items():
        if old.get(name, new[name]) != new[name]:
            return change
    cause = Identity(**old.get("task", {})).difference(Identity(**new["task"]))
    return cause and f"the task has changed: {cause}"


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _program_digest(agent: Agent) -> str:
    """Of what it computes, wherever that is written."""

    def train(state: State, step: Any) -> Any:
        state, actions = loop.decide(loop.parameters(state), state, step.observation)
        state, records = loop.digest(state, step)
        state = loop.learn(state._replace(replay=loop.store(state.replay, records)))
        return state, actions, kept(agent, state)

    loop = Loop(agent)
    state = loop.initial_state(np.random.default_rng(0))
    text = jax.jit(train).lower(state, loop.blank_step()).as_text()
    sums = jax.tree.map(partial(np.sum, dtype=float), (state.learners, state.carry))
    return digest([text, [f"{total:.6g}" for total in jax.tree.leaves(sums)]])


def _source_digest(task: Task) -> str:
    """Of its classes' modules, and of the user's own that those use. Comments do not count."""
    with task.open() as env:
        parts = [*layers(env), task.compiled, getattr(env.unwrapped, "jax_env", None)]
        maker = env.unwrapped.spec and env.unwrapped.spec.entry_point
    names = {kind.__module__ for part in parts if part for kind in type(part).__mro__}
    names |= {
        maker.partition(":")[0] if isinstance(maker, str) else getattr(maker, "__module__", "")
    }
    waiting = [name for name in names if not name.startswith("gymnasium.") or ".envs." in name]
    sources: dict[str, str] = {}
    while waiting:
        file = getattr(module := sys.modules.get(name := waiting.pop()), "__file__", None) or ""
        if name not in sources and name != "__main__" and file.endswith(".py"):
            sources[name] = ast.dump(tree := ast.parse(Path(file).read_bytes()))
            waiting += _users_modules(tree, module.__package__ if module else None)
    return digest(sources)


def _users_modules(tree: ast.AST, package: str | None) -> Iterable[str]:
    """Those that it imports."""
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            home = resolve_name("." * node.level + (node.module or ""), package)
            names += [home, *(f"{home}.{alias.name}" for alias in node.names)]
    for name in names:
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and not file.startswith(_INSTALLED) and name.partition(".")[0] != "tiers":
            yield name
