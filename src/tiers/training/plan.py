"""Turning the arguments of `train` into a checked plan, before anything is compiled or written."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import jax

from tiers import presets
from tiers._system.machine import usable_cores
from tiers.checks import whole_number
from tiers.core.agent import Agent, whole_rollouts
from tiers.core.env import JaxEnv
from tiers.core.option_data import as_data, has_code
from tiers.core.options import configured, given, is_bundled, options_of
from tiers.envs.goal_fitting import has_end_goal
from tiers.envs.identity import Identity, identify
from tiers.envs.info_goals import has_info_goal
from tiers.envs.masks import obedient
from tiers.envs.opening import EnvLike
from tiers.envs.probe import seconds_a_step
from tiers.envs.task import Task, describe
from tiers.errors import OptionError, TaskError, log, suggest
from tiers.runs.run import LARGEST_SEED, Saved, check_same_spaces
from tiers.runs.summary import shown
from tiers.spaces.goals import Goal
from tiers.spaces.parts import ComputedPart
from tiers.training.limits import check_memory
from tiers.training.reuse import Reuse

BACKENDS = ("auto", "compiled", "gymnasium")

# Below these seconds of simulation, for one vector step and in all, a process costs more to talk
# to or to start than it saves.
_SLOW_STEP, _LONG_RUN = 4e-4, 2.0

_ONE_INSTANCE = (
    "An environment instance serves one seed and one environment. For more, pass a function that "
    "makes a new one, such as lambda: gymnasium.make(...)."
)


@dataclass(frozen=True)
class Plan:
    agent: Agent  # fitted to the task
    env: EnvLike
    task: Task
    steps: int  # a whole number of rollouts
    seeds: Sequence[int]
    backend: str  # never "auto"
    reuse: Reuse | None = None
    keeps_best: bool = False

    def record(self) -> dict[str, Any]:
        """What run.json holds."""
        options = as_data(self.agent)
        return {
            "agent": options.pop("agent"),
            "env": self.task.id,
            "env_name": self.task.name,
            "env_kwargs": self.task.arguments,
            "task": self.task.identity._asdict(),
            "backend": self.backend,
            "steps": self.steps,
            "seeds": list(self.seeds),
            "reused": self.reuse
            and {"run": self.reuse.folder.path.name, "levels": self.reuse.levels},
            "options": options,
            "spec": asdict(self.agent.spec),
            **({"keep_best": True} if self.keeps_best else {}),
            **({"shown": shown(self.agent)} if has_code(options) else {}),
        }

    def workers(self, asked: int | None) -> tuple[int, bool]:
        """How many processes step each seed's environments, and whether this one helps."""
        cores, envs, seeds = usable_cores(), self.agent.envs, len(self.seeds)
        if asked is not None:
            return asked, asked == 0
        if cores == 1 or envs * seeds == 1:
            return 0, True
        with self.task.open() as env:
            seconds = seconds_a_step(obedient(env, self.task.spec.masked))
        if seconds * envs < _SLOW_STEP or seconds * self.steps * seeds < _LONG_RUN:
            return 0, True
        # Seeds share this process, where they would wait for each other's simulators.
        return (cores - 1, True) if seeds == 1 else (math.ceil(cores / seeds), False)


def make_plan(
    agent: Agent,
    env: EnvLike,
    steps: int | None,
    seeds: int,
    seed: int,
    backend: str,
    env_kwargs: Any = None,
    reuse: Reuse | None = None,
    describe: Callable[..., Task] = describe,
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

    task = describe(env, env_kwargs, backend == "compiled")
    asked = reuse.imposed_on(agent) if reuse else agent
    unfitted, preset_steps = _with_presets(asked, task.preset_id)
    if _needs_info_goal(unfitted, task):
        task = describe(env, env_kwargs, False, True)
    agent = unfitted.fitted(task)
    if seeds * agent.envs > 1 and task.id is None and task.has_one_instance():
        if seeds * (_given_anywhere(asked, "envs") or 1) > 1:
            raise TaskError(_ONE_INSTANCE)
        # Only a default asked for more. The one makes up their steps between rounds of learning.
        rollout = _given_anywhere(asked, "rollout") or agent.envs * agent.rollout
        agent = replace(unfitted, envs=1, rollout=rollout).fitted(task)
    if backend == "auto":
        compiles = task.compiled and _can_be_traced(agent, task.compiled)
        backend = "compiled" if compiles else "gymnasium"
    _check(agent, task, seeds, backend)
    if task.spec.masked and agent.layout.mask is None:
        log.warning("%s has an action mask, which %s does not read.", task.name, agent.name)
    if reuse:
        reuse.check(agent, task.name)
    steps = whole_rollouts(agent, steps or preset_steps or agent.default_steps)
    return Plan(agent, env, task, steps, range(seed, seed + seeds), backend, reuse)


def plan_to_resume(saved: Saved, env: EnvLike | None, steps: int | None) -> Plan:
    agent, seeds, backend = saved.agent, saved.seeds, saved.record["backend"]
    steps = saved.steps if steps is None else whole_number("steps", steps, 1, 10**9)
    env, arguments = saved.origin.choose_env(env, saved.origin.importable)
    task = describe(env, arguments, backend == "compiled", agent.spec.goal_in_info)
    check_same_spaces(agent, task.spec, task.name)
    if len(seeds) * agent.envs > 1 and task.id is None and task.has_one_instance():
        raise TaskError(_ONE_INSTANCE)
    _check_same_task(saved.origin.identity, task)
    _check(agent, task, len(seeds), backend)
    plan = Plan(agent, env, task, whole_rollouts(agent, steps), seeds, backend)
    return keeping_best(plan, saved.record.get("keep_best", False))


def keeping_best(plan: Plan, asked: Any) -> Plan:
    if not isinstance(asked, bool):
        raise OptionError(f"keep_best must be True or False, not {asked!r}.")
    task = plan.task
    if asked and plan.backend == "gymnasium" and task.id is None and task.has_one_instance():
        raise TaskError(
            f"keep_best needs an environment of its own for its checks. {_ONE_INSTANCE}"
        )
    return replace(plan, keeps_best=asked)


def _needs_info_goal(agent: Agent, task: Task) -> bool:
    """Whether it pursues a goal that only `reset`'s info has."""
    goal: Any = getattr(agent, "goal", False)
    pursues = isinstance(goal, Goal) or (goal is None and not agent.uses_reward)
    if not pursues or task.compiled or has_end_goal(goal or None, task):
        return False
    with task.open() as env:
        return has_info_goal(env)


def _check_same_task(saved: Identity, task: Task) -> None:
    # Two copies of a task that no seed repeats may agree by chance, so more are asked.
    if saved.difference(task.identity) and (
        cause := saved.difference(identify(task.open, task.spec, 8))
    ):
        raise TaskError(
            f"{task.name} is not the task that this run trained on: {cause}. Resume on that task, "
            "or train a new run, which may --reuse this one's lower levels."
        )


def _check(agent: Agent, task: Task, seeds: int, backend: str) -> None:
    if backend == "compiled" and task.compiled is None:
        raise TaskError(
            f"{task.name} has no compiled form as it was given. Use backend gymnasium, or an id "
            "that `tiers list` shows as compiled."
        )
    if backend == "compiled" and task.compiled and not _can_be_traced(agent, task.compiled):
        raise TaskError("To be compiled, a goal's function must use jax.numpy. Try backend auto.")
    check_memory(agent, seeds)


def _can_be_traced(agent: Agent, env: JaxEnv) -> bool:
    """A goal's function may be written in NumPy."""
    if not any(isinstance(part, ComputedPart) for part in agent.layout.parts):
        return True
    try:
        jax.eval_shape(
            lambda: agent.layout.flatten(env.observe(env.reset(jax.random.key(0))), jax.numpy)
        )
    except TypeError:  # JAX's errors for it are of this kind.
        return False
    return True


def _with_presets(
    agent: Agent, env_id: str | None, within_paper: bool = False
) -> tuple[Agent, int | None]:
    """A subclass gets those of its parent. Agents inside get their own, and the first its steps."""
    chosen = {name: getattr(agent, name) for name in options_of(agent)}
    kinds = (kind for kind in type(agent).__mro__ if issubclass(kind, Agent) and is_bundled(kind))
    # A list of levels has the preset of as many equal ones.
    when = chosen | {k: len(v) for k, v in chosen.items() if k == "levels" and isinstance(v, tuple)}
    when["within_paper"] = within_paper
    options, steps = presets.look_up(next((kind.name for kind in kinds), ""), env_id, when)
    options |= given(agent)
    for name, value in chosen.items():
        if isinstance(value, Agent):
            options[name], inner_steps = _with_presets(value, env_id, bool(chosen.get("paper")))
            steps = steps or inner_steps
    return configured(agent, options), steps


def _given_anywhere(agent: Agent, name: str) -> Any:
    """By the user, to the agent or to one that it holds."""
    inner = (_given_anywhere(x, name) for x in given(agent).values() if isinstance(x, Agent))
    return given(agent).get(name) or next(filter(None, inner), None)
