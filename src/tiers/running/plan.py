"""Turning the arguments of `train` into a checked plan, before anything is compiled or written."""

import math
import os
from dataclasses import asdict, dataclass, replace
from typing import Any

import jax
import numpy as np

from tiers import presets
from tiers.agents.base import Agent
from tiers.agents.options import as_data, options_of
from tiers.checks import whole_number
from tiers.envs.task import EnvLike, Task, describe
from tiers.errors import OptionError, TaskError, suggest
from tiers.running.run import LARGEST_SEED
from tiers.running.threads import usable_cores

BACKENDS = ("auto", "compiled", "gymnasium")


@dataclass(frozen=True)
class Plan:
    agent: Agent  # fitted to the task
    task: Task
    steps: int  # a whole number of rollouts
    seeds: range
    backend: str  # never "auto"

    def record(self) -> dict[str, Any]:
        """What run.json holds."""
        options = as_data(self.agent)
        return {
            "agent": options.pop("agent"),
            "env": self.task.id,
            "backend": self.backend,
            "steps": self.steps,
            "seeds": list(self.seeds),
            "options": options,
            "spec": asdict(self.agent.spec),
        }


def make_plan(
    agent: Agent, env: EnvLike, steps: int | None, seeds: int, seed: int, backend: str
) -> Plan:
    if not isinstance(agent, Agent):
        raise OptionError(f"agent must be an agent such as tiers.HAC(), not {agent!r}.")
    if backend not in BACKENDS:
        raise OptionError(
            f"backend must be auto, compiled or gymnasium, not {backend!r}."
            + suggest(str(backend), BACKENDS)
        )
    if steps is not None:
        steps = whole_number("steps", steps, 1, 10**9)
    seeds = whole_number("seeds", seeds, 1, 10_000)
    seed = whole_number("seed", seed, 0, LARGEST_SEED)

    task = describe(env)
    given = agent.given
    agent, preset_steps = _with_presets(agent, task.preset_id)

    if seeds * agent.envs > 1 and task.id is None and task.has_one_instance():
        if seeds * given.get("envs", 1) > 1:
            raise TaskError(
                "An environment instance serves one seed and one environment. For more, pass a "
                "function that makes a new one, such as lambda: gymnasium.make(...)."
            )
        # Only the preset asked for more. The one makes up their steps between rounds of learning.
        agent = replace(agent, envs=1, rollout=given.get("rollout", agent.envs * agent.rollout))
    agent = agent.fitted(task)
    if backend == "compiled" and task.compiled is None:
        raise TaskError(
            f"{task.name} has no compiled form as it was given. Use backend gymnasium, or an id "
            "that `tiers list` shows as compiled."
        )
    if backend == "auto":
        backend = "gymnasium" if task.compiled is None else "compiled"
    _check_memory(agent, min(seeds, usable_cores()))
    rollout = agent.envs * agent.rollout
    rollouts = math.ceil((steps or preset_steps or agent.default_steps) / rollout)
    return Plan(agent, task, rollouts * rollout, range(seed, seed + seeds), backend)


def _with_presets(agent: Agent, env_id: str | None) -> tuple[Agent, int | None]:
    """Agents inside an agent get their own presets, and the first lends its steps."""
    chosen = {item.name: getattr(agent, item.name) for item in options_of(agent)}
    options, steps = presets.look_up(agent.name, env_id, chosen)
    options |= agent.given
    for name, value in chosen.items():
        if isinstance(value, Agent):
            options[name], inner_steps = _with_presets(value, env_id)
            steps = steps or inner_steps
    return type(agent)(**options), steps


def _check_memory(agent: Agent, seeds_at_once: int) -> None:
    mend = "Lower replay, or make the observation smaller."
    try:
        # Zeros take no memory until they are written.
        arrays = jax.tree.leaves(agent.init(np.random.default_rng(0)))
    except MemoryError as error:
        raise OptionError(f"This run does not fit in memory ({error}). {mend}") from None
    needed = seeds_at_once * sum(array.nbytes for array in arrays)
    # Windows has no sysconf, but it has refused above what it cannot back.
    if hasattr(os, "sysconf") and needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise OptionError(
            f"This run does not fit in memory: it needs {needed / 1e9:.0f} GB. {mend}"
        )
