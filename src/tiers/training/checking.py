"""`tiers.check_agent`: the usual mistakes in a new agent."""

from annotationlib import Format, get_annotations
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jax
import numpy as np

from tiers.checks import whole_number
from tiers.core import random
from tiers.core.agent import Agent, stride
from tiers.core.protocols import Diagnosed, optional
from tiers.envs import stepping
from tiers.envs.goal_fitting import inferences
from tiers.envs.opening import EnvLike, opener_of
from tiers.errors import AgentError, OptionError, TaskError, TrainingError
from tiers.runs.evaluation import score
from tiers.runs.run import Run, load
from tiers.spaces.actions import BoxActions
from tiers.training.check_tasks import Corridor, Endings
from tiers.training.loop import Loop
from tiers.training.plan import Plan, make_plan
from tiers.training.train import Progress, resume, train

_EPISODES, _PASSES_IN_A_ROW, _STEPS_BETWEEN_SCORES = 30, 3, 2000


def check_agent(agent: Agent, env: EnvLike | None = None, steps: int = 100_000) -> list[str]:
    """Raises `AgentError` at the first mistake. Otherwise it lists what it has checked.

    Args:
        env: For an agent whose options suit only some tasks. It is then checked on this one, and
            its learning on those of ours that it accepts.
        steps: The most that it may take to learn each of our small tasks.
    """
    steps = whole_number("steps", steps, 1, 10**9)
    if not isinstance(agent, Agent):
        raise OptionError(f"agent must be an agent such as tiers.HAC(), not {agent!r}.")
    _check_fields(type(agent))
    discrete = BoxActions not in agent.action_kinds
    with _as_its_fault(agent), TemporaryDirectory() as scratch:
        try:
            plan = make_plan(agent, env or Corridor(discrete, fixed=True), None, 1, 0, "auto")
        except TaskError as error:
            raise TaskError(f"{error} To check the agent on another task, give env=.") from None
        _check_acting(plan)
        checked = ["options", "acting", *_check_runs(agent, plan, env is None, Path(scratch))]
        tasks: list[Any] = [Corridor(discrete)]
        # A hierarchy that only ever pursues subgoals cannot be asked to do nothing in particular.
        if plan.agent.uses_reward and optional(plan.agent, Diagnosed).guide.depth == 1:
            tasks.append(Endings(discrete))
        return checked + [name for task in tasks for name in _check_learning(agent, task, steps)]


def _check_fields(kind: type) -> None:
    options = {item.name for item in fields(kind)}
    for own in (c for c in kind.__mro__ if issubclass(c, Agent)):
        declared = get_annotations(own, format=Format.STRING)
        for name in {*vars(own), *declared}:
            is_option = name in declared and "ClassVar" not in declared[name]
            if (is_option and "__dataclass_fields__" not in vars(own)) or (
                name in options and not is_option
            ):
                raise AgentError(
                    f"{own.__name__}.{name} has no effect as an option. Give it a type, and put "
                    "@dataclass(frozen=True, kw_only=True) on the class."
                )


def _check_acting(plan: Plan) -> None:
    agent, loop = plan.agent, Loop(plan.agent)
    first, second = (loop.blank_state(np.random.default_rng(0)) for _ in range(2))
    if not _same(first, second):
        raise AgentError("init() differs for the same generator. Draw from that one alone.")
    with plan.task.open() as env:
        seen = agent.layout.flatten(stepping.reset(env, 0))
    keys = random.split(random.as_key(first.key), 1000)
    act = jax.jit(jax.vmap(agent.act, (None, None, None, 0)))
    actions = np.asarray(act(loop.parameters(first), agent.start(), seen, keys)[1])
    low, high = (
        (-1, 1) if isinstance(agent.spec.actions, BoxActions) else (0, agent.spec.actions.size - 1)
    )
    if not ((actions >= low) & (actions <= high)).all():
        raise AgentError(
            f"act() must give actions from {low} to {high}, which tiers maps to the task's, and "
            f"gave {actions.min():g} to {actions.max():g}."
        )
    if (actions == actions[:1]).all():
        raise AgentError("act() gives the same action for every key, so it never explores.")
    kept = agent.policy_parameters(first.learners, training=False)
    try:
        jax.eval_shape(agent.act, kept, agent.start(), seen, None)
    except (AttributeError, TypeError, ValueError) as error:
        raise AgentError(
            f"A policy calls act() with None for its key, which fails: {error}"
        ) from error


def _check_runs(agent: Agent, plan: Plan, deterministic: bool, scratch: Path) -> Iterator[str]:
    steps, env = 2 * max(stride(plan.agent), getattr(plan.agent, "warmup", 0)), plan.env
    whole = train(agent, env, steps=2 * steps, out=scratch / "whole")
    loaded = load(scratch / "whole", agent)
    if loaded.agent != whole.agent or loaded.evaluate(2, env=env) != whole.evaluate(2, env=env):
        raise AgentError("Saved and loaded, it has other options or acts otherwise.")
    yield "saving and loading"

    part = train(agent, env, steps=steps, out=scratch / "part")
    if _rows(part)[0] != _rows(whole)[0]:
        raise AgentError(
            "The same seed gives another run. Take random numbers from the keys and the generator "
            "that it is given, and keep nothing in the agent or in globals."
        )
    resumed = resume(scratch / "part", steps=2 * steps, env=env, agent=agent)
    if plan.backend == "compiled" and not _same(resumed.trained, whole.trained):
        raise AgentError("Resumed, it differs from an unbroken run. Keep all state in its arrays.")
    yield "resuming"

    if plan.backend == "compiled":
        stepped = train(agent, env, steps=steps, backend="gymnasium")
        # Their rounding differs, and grows once it learns.
        ours, theirs = (run.metrics[0]["length"] or 0 for run in (stepped, part))
        if deterministic and not 0.5 * theirs <= ours <= 2 * theirs:
            raise AgentError(
                f"Its episodes last {ours} steps on one driver, {theirs} on the other."
            )
        yield "both drivers"


class _Learned(Exception):
    """Ends a run early."""


def _check_learning(agent: Agent, task: Any, steps: int) -> Iterator[str]:
    scores, name = list[float](), type(task).__name__
    try:
        make_plan(agent, task, steps, 1, 0, "auto")
    except TaskError:
        return

    def watch(progress: Progress) -> None:
        if progress.steps >= (len(scores) + 1) * _STEPS_BETWEEN_SCORES:
            row = score(progress.policy, progress.trained, env, range(_EPISODES), None)
            scores.append(row.get("reached_target", row["success"]))
            if scores[-_PASSES_IN_A_ROW:] == [1] * _PASSES_IN_A_ROW:
                raise _Learned

    try:
        with opener_of(task)() as env:
            train(agent, task, steps=steps, callback=watch)
    except _Learned:
        yield f"learning {name}"
    except TaskError:  # It wants what this task does not report.
        return
    else:
        reached = f"{scores[-1]:.0%} of episodes" if scores else "no score"
        raise AgentError(f"{task.fault}. After {steps:,} steps, it has {reached} right.")


@contextmanager
def _as_its_fault(agent: Agent) -> Iterator[None]:
    inferences.disabled, was_disabled = True, inferences.disabled
    try:
        yield
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        cause = str(error).splitlines()[0]
        raise AgentError(
            f"{agent.name} treats an array as a Python or NumPy value while it is traced. Use "
            f"jax.numpy, and jnp.where for `if`. {cause}"
        ) from error
    except TrainingError as error:
        raise AgentError(str(error)) from error
    finally:
        inferences.disabled = was_disabled


def _rows(run: Run) -> list[dict[str, Any]]:
    return [row | {"seconds": 0} for row in run.metrics]


def _same(first: Any, second: Any) -> bool:
    return all(map(np.array_equal, jax.tree.leaves(first), jax.tree.leaves(second), strict=True))
