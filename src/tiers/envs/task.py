"""One view of whatever the user passed as an environment."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import gymnasium

from tiers.envs.face import GymnasiumFace, build
from tiers.envs.goals import Goal
from tiers.envs.protocol import JaxEnv
from tiers.envs.registry import COMPILED
from tiers.envs.spaces import Spec
from tiers.errors import TaskError, suggest

EnvLike = str | gymnasium.Env | JaxEnv | Callable[[], gymnasium.Env]
Opener = Callable[[], AbstractContextManager[gymnasium.Env]]

# One object for each twin lets a second run in the same process reuse the compiled program.
_twin = cache(build)


@dataclass(frozen=True)
class Task:
    id: str | None  # what builds the same environment again, if an id does
    name: str  # for messages
    preset_id: str | None  # the id whose presets apply
    spec: Spec
    observation_space: gymnasium.Space
    time_limit: int | None
    goal_space: Goal | None  # the environment's own
    subgoals: Any  # likewise
    compiled: JaxEnv | None
    open: Opener  # lends a Gymnasium environment, and closes it if it made it

    def has_one_instance(self) -> bool:
        """True of an instance, and of a function that returns the same one every time."""
        with self.open() as first, self.open() as second:
            return first.unwrapped is second.unwrapped


def describe(source: EnvLike) -> Task:
    opener = opener_of(source)
    with opener() as env:
        registered = env.unwrapped.spec.id if env.unwrapped.spec else None
        compiled = source if isinstance(source, JaxEnv) else None
        if compiled is not None:
            home = f"{type(source).__module__}:{type(source).__name__}"
            registered = next((name for name in COMPILED if COMPILED[name] == home), None)
        if isinstance(source, str) and registered in COMPILED:
            compiled = _twin(COMPILED[registered])
        # A preset's goal names entries of the observation, so it holds only while they are intact.
        intact = isinstance(source, str) or _keeps_observations(env)
        goal_space = getattr(env.unwrapped, "goal_space", None)
        return Task(
            id=source if isinstance(source, str) else None,
            name=registered or type(compiled or env.unwrapped).__name__,
            preset_id=registered if intact else None,
            spec=Spec.of(env),
            observation_space=env.observation_space,
            time_limit=time_limit_of(env),
            goal_space=goal_space if intact and isinstance(goal_space, Goal) else None,
            subgoals=getattr(env.unwrapped, "subgoals", None) if intact else None,
            compiled=compiled,
            open=opener,
        )


def opener_of(source: EnvLike) -> Opener:
    if isinstance(source, str):
        return lambda: closing(_make(source))
    if isinstance(source, JaxEnv):
        return lambda: closing(_face(source))
    if isinstance(source, gymnasium.Env):
        return lambda: nullcontext(source)
    if callable(source):
        return partial(_call, source)
    raise TaskError(
        "env must be a Gymnasium id, a gymnasium.Env, a function that returns one, or a "
        f"tiers.JaxEnv, not {type(source).__name__}."
    )


def time_limit_of(env: gymnasium.Env) -> int | None:
    # An environment that was never registered has no spec to carry the wrapper's limit.
    limits = [
        wrapper._max_episode_steps
        for wrapper in _wrappers(env)
        if isinstance(wrapper, gymnasium.wrappers.TimeLimit)
    ]
    return min(limits, default=None)


def _wrappers(env: gymnasium.Env) -> Iterator[gymnasium.Wrapper]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def _keeps_observations(env: gymnasium.Env) -> bool:
    return env.observation_space == env.unwrapped.observation_space and not any(
        isinstance(wrapper, gymnasium.ObservationWrapper) for wrapper in _wrappers(env)
    )


def _make(env_id: str) -> gymnasium.Env:
    if env_id.count(":") > 1 or env_id.startswith((":", ".")):
        raise TaskError(f"{env_id!r} is not an environment id. Write Id or module:Id.")
    try:
        if re.fullmatch(r"[^:]*-v\d+", env_id):
            gymnasium.spec(env_id)  # Refuses an outdated version without `make`'s warning first.
        return gymnasium.make(env_id)
    except (gymnasium.error.Error, ImportError) as error:
        name = env_id.rpartition(":")[2]
        if isinstance(error, ImportError) or name in gymnasium.registry:
            raise TaskError(f"Cannot build {env_id!r}: {' '.join(str(error).split())}") from error
        raise TaskError(
            f"Unknown environment {env_id!r}.{suggest(name, gymnasium.registry)} "
            "For one that a module registers, write module:Id."
        ) from None


def _face(source: JaxEnv) -> gymnasium.Env:
    face = GymnasiumFace(source)
    return gymnasium.wrappers.TimeLimit(face, source.time_limit) if source.time_limit else face


@contextmanager
def _call(function: Callable[[], Any]) -> Iterator[gymnasium.Env]:
    env = function()
    if not isinstance(env, gymnasium.Env):
        raise TaskError(f"The env function must return a gymnasium.Env, not {type(env).__name__}.")
    with closing(env):
        yield env
