"""`tiers check`: what a task shows in a moment of random actions, and what to try on it."""

import json
import shlex
import time
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from tiers.envs import stepping
from tiers.envs.conventions import seeded_actions
from tiers.envs.goal_fitting import has_end_goal
from tiers.envs.info_goals import has_info_goal
from tiers.envs.masks import obedient
from tiers.envs.success import SuccessReader
from tiers.envs.task import Task, describe
from tiers.presets import all_presets
from tiers.spaces.actions import BoxActions
from tiers.spaces.states import States

_MOST_STEPS, _MOST_SECONDS, _STEPS_REPEATED = 3000, 1.5, 5
_LONG_EPISODE, _FEW_STATES, _FEW_REWARDS = 300, 10**5, 3


@dataclass
class _Walk:
    rewards: list[float] = field(default_factory=list)
    flags: set[bool | None] = field(default_factory=set)
    endings: list[bool] = field(default_factory=list)  # whether each episode terminated
    seconds: list[float] = field(default_factory=list)
    observations: list[Any] = field(default_factory=list)


def examine(env_id: str, arguments: Any) -> tuple[dict[str, str], list[str], str]:
    """What it sees, what is wrong, and a command. What rules training out is raised."""
    task = describe(env_id, arguments)
    with task.open() as env:
        obeying = obedient(env, task.spec.masked)
        walk, in_info = _walk(obeying), has_info_goal(env)
        faults = _faults(task, walk, _repeats(obeying, task))
        actions = _short(env.action_space) + ", with a mask" * task.spec.masked
    steps, ended = len(walk.rewards), len(walk.endings)
    success = "seen" if True in walk.flags else "the task reports it; not seen at random"
    facts = {
        "Observations": _short(task.observation_space),
        "Actions": actions,
        "Goal": "in reset's info" if in_info else _goal(task),
        "Success": "unknown: no is_success in info" if walk.flags == {None} else success,
        "Needs": ", ".join(task.spec.signals) or "none declared",
        "Time limit": f"{task.time_limit:,} steps" if task.time_limit else "none declared",
        "At random": f"rewards from {min(walk.rewards):.3g} to {max(walk.rewards):.3g}; "
        f"{ended:,} episodes ended in {steps:,} steps, {sum(walk.endings):,} by terminating",
        "Speed": f"{1 / np.median(walk.seconds):,.0f} steps a second"
        + "; training uses a compiled form" * bool(task.compiled),
    }
    agent, *options = _first_try(task, walk, in_info)
    options += ["--env-kwargs", json.dumps(arguments)] * bool(arguments)
    return facts, faults, shlex.join(["tiers", "train", agent, env_id, *options])


def _walk(env: gymnasium.Env) -> _Walk:
    walk, actions, reader = _Walk(), seeded_actions(env), SuccessReader(env)
    reader.begin(stepping.reset(env, stepping.SEEDS[0]))
    deadline = time.perf_counter() + _MOST_SECONDS
    for _ in range(_MOST_STEPS):
        action, began = actions.sample(), time.perf_counter()
        observation, reward, terminated, truncated, info = stepping.step(env, action)
        walk.seconds.append(time.perf_counter() - began)
        walk.rewards.append(reward)
        walk.observations.append(deepcopy(observation))
        walk.flags.add(reader(observation, reward, terminated, info))
        if terminated or truncated:
            walk.endings.append(terminated)
            reader.begin(stepping.reset(env, None))
        if time.perf_counter() > deadline:
            break
    return walk


def _repeats(env: gymnasium.Env, task: Task) -> bool:
    def trial() -> np.ndarray:
        flatten, actions = task.spec.observations.flatten, seeded_actions(env)
        seen = [flatten(stepping.reset(env, stepping.SEEDS[1]))]
        for _ in range(_STEPS_REPEATED):
            observation, _, terminated, truncated, _ = stepping.step(env, actions.sample())
            seen.append(flatten(observation))
            if terminated or truncated:
                break
        return np.array(seen)

    return np.array_equal(trial(), trial(), equal_nan=True)


def _faults(task: Task, walk: _Walk, repeats: bool) -> list[str]:
    flat = np.array([*map(task.spec.observations.flatten, walk.observations)])
    is_finite = np.isfinite(flat).all()
    sample = walk.observations[:: len(flat) // 100 + 1]
    checks = {
        "An observation holds NaN or infinity, which stops training.": not is_finite,
        "A reward is NaN or infinite, which stops training.": not np.isfinite(walk.rewards).all(),
        "An observation lies outside observation_space, or has another type. Mend the space.": (
            is_finite and any(x not in task.observation_space for x in sample)
        ),
        "The observation never changed.": len(flat) > 1 and (flat == flat[:1]).all(),
        "No episode ended, and there is no time limit. Register it with max_episode_steps.": (
            not walk.endings and not task.time_limit
        ),
        "The same seed gives other episodes, so runs may not repeat. In reset(), call "
        "super().reset(seed=seed), and draw from self.np_random.": not repeats,
    }
    return [fault for fault, shows in checks.items() if shows]


def _goal(task: Task) -> str:
    if size := len(task.spec.observations.numbered.positions("desired_goal")):
        return f"desired_goal, of {size} numbers"
    return "the task's own goal_space" if has_end_goal(None, task) else "none; --goal can name one"


def _first_try(task: Task, walk: _Walk, in_info: bool) -> list[str]:
    layout, is_box = task.spec.observations.numbered, isinstance(task.spec.actions, BoxActions)
    goal_size = len(layout.positions("desired_goal"))
    if task.spec.signals:
        return ["needs", "--needs", *task.spec.signals]
    if is_box and in_info:  # Which entries are the position is for the user to say.
        return ["planner", "--goal", '{"entries": [0, 1]}']
    if is_box and 0 < goal_size <= 3 and (task.time_limit or 0) >= _LONG_EPISODE:
        return ["planner"]
    has_preset = any((x.agent, x.env) == ("hac", task.preset_id) for x in all_presets())
    if is_box and (has_end_goal(None, task) or has_preset):
        return ["hac"]
    is_tabular = not is_box and 0 < States(layout).count <= _FEW_STATES
    if is_tabular and goal_size:
        return ["hierq"]
    if not is_box and task.subgoals is not None:
        return ["hdqn"]
    if is_tabular:
        return ["q"]
    is_sparse = (
        len(set(walk.rewards)) <= _FEW_REWARDS and np.mean(np.array(walk.rewards) > 0) < 0.01
    )
    if is_sparse or (walk.flags == {False} and max(walk.rewards) <= 0):
        return ["needs", "--signals", "novelty"]
    return ["td3" if is_box and not layout.images else "ppo"]


def _short(space: gymnasium.Space) -> str:
    if isinstance(space, gymnasium.spaces.Dict):
        return "{" + ", ".join(f"{key}: {_short(part)}" for key, part in space.items()) + "}"
    if isinstance(space, gymnasium.spaces.Box):
        bounds = f" from {space.low.min():.3g} to {space.high.max():.3g}"
        return f"Box{list(space.shape)}" + bounds * bool(space.is_bounded())
    return "text" if space.dtype is not None and space.dtype.kind == "U" else str(space)
