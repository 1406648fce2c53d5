"""One view of whatever the user passed as an environment."""

import json
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import gymnasium
import numpy as np

from tiers.core.env import JaxEnv
from tiers.envs import stepping
from tiers.envs.adapter import GymnasiumAdapter, build
from tiers.envs.conventions import declared_time_limit, with_conventions
from tiers.envs.identity import Identity, as_made, identify
from tiers.envs.info_goals import with_info_goal
from tiers.envs.opening import EnvLike, Opener, opener_of, time_limit_of
from tiers.envs.probe import Probe, goal_spread, probe, walks
from tiers.envs.wrappers import (
    attribute,
    is_as_released,
    keeps_observations,
    own_wrappers,
    refuse_running_statistics,
)
from tiers.errors import OptionError, TaskError
from tiers.spaces.goals import Goal
from tiers.spaces.spec import Spec
from tiers.tasks.registry import COMPILED, ROBOTS, TASKS, TWINS


@dataclass(frozen=True)
class Task:
    id: str | None  # what builds the same environment again, if an id does
    arguments: dict[str, Any]  # and with which keywords
    name: str  # for messages
    preset_id: str | None  # the id whose presets apply
    spec: Spec
    observation_space: gymnasium.Space
    time_limit: int | None
    goal_space: Goal | None  # the environment's own
    subgoals: Any  # likewise
    compiled: JaxEnv | None
    open: Opener
    known_as: Identity | None = None  # where no trial is needed

    @cached_property
    def identity(self) -> Identity:
        return self.known_as or identify(self.open, self.spec)

    def with_function(self, function: Any) -> Task:
        """As it is with the function's values at the end of the flat observation."""
        if function is None or len(self.spec.observations.positions(function)):
            return self
        with self.open() as env:
            observation = stepping.reset(env, stepping.SEEDS[0])
        try:
            size = np.asarray(function(observation), np.float32).size
        except Exception as error:
            raise TaskError(
                f"A goal's function must turn an observation into numbers: {error!r}"
            ) from error
        spec = replace(self.spec, observations=self.spec.observations.with_function(function, size))
        return replace(self, spec=spec, known_as=self.identity)

    def has_one_instance(self) -> bool:
        """True of an instance, and of a function that returns the same one every time."""
        with self.open() as first, self.open() as second:
            return first.unwrapped is second.unwrapped

    @cached_property
    def probe(self) -> Probe:
        """Costs some hundred steps, so it is made only where the spaces say too little."""
        _ = self.identity  # Its trial names any fault in the environment's interface.
        with self.open() as env:
            return probe(env, self.spec.observations)

    @cached_property
    def walks(self) -> list[np.ndarray]:
        """The flat observations of a few short episodes of random continuous actions."""
        _ = self.identity
        with self.open() as env:
            return walks(env, self.spec)


def describe(
    source: EnvLike,
    arguments: Any = None,
    compiled_anyway: bool = False,
    goal_in_info: bool = False,
) -> Task:
    """An id with `arguments` has no compiled form, unless it is our own and `compiled_anyway`."""
    arguments = checked_arguments(arguments)
    opener = opener_of(source, arguments)
    opener = partial(with_info_goal, opener) if goal_in_info else opener
    with opener() as env:
        spec, bare = replace(Spec.of(env), goal_in_info=goal_in_info), env.unwrapped
        refuse_running_statistics(env)
        registered, released = bare.spec.id if bare.spec else None, is_as_released(env)
        compiled = source if isinstance(source, JaxEnv) else None
        if compiled is not None:
            home = f"{type(source).__module__}:{type(source).__name__}"
            registered = next((name for name in COMPILED if COMPILED[name] == home), None)
            released = registered is not None
        elif isinstance(source, str) and released and registered in TWINS and not arguments:
            compiled = build(TWINS[registered])
        elif (
            isinstance(source, str) and isinstance(bare, GymnasiumAdapter) and not own_wrappers(env)
        ):
            same = time_limit_of(env) == bare.jax_env.time_limit
            compiled = bare.jax_env if same and (compiled_anyway or not arguments) else None
        bundled = bool(released and registered in TASKS | ROBOTS and not own_wrappers(env))
        spec = with_conventions(spec, env, bundled=bundled)
        compiled = None if spec.masked else compiled  # Its info reaches only the other driver.
        if not bundled:
            spec = replace(spec, goal_spread=goal_spread(env, spec.observations))
        goal_space = attribute(env, "goal_space")
        return Task(
            id=source if isinstance(source, str) else None,
            arguments=arguments,
            name=registered or type(compiled or bare).__name__,
            # A preset's goal names entries of the observation, so they must be intact.
            preset_id=registered if released and keeps_observations(env, bare) else None,
            spec=spec,
            observation_space=env.observation_space,
            time_limit=declared_time_limit(env),
            goal_space=goal_space if isinstance(goal_space, Goal) else None,
            subgoals=attribute(env, "subgoals"),
            compiled=compiled,
            open=opener,
            known_as=as_made(env) if bundled and isinstance(source, str) else None,
        )


def checked_arguments(arguments: Any) -> dict[str, Any]:
    """Keywords for `gymnasium.make`, as they will be when read back from the run."""
    try:
        return json.loads(json.dumps({**({} if arguments is None else arguments)}))
    except TypeError:
        raise OptionError(
            """env_kwargs must be a table that JSON can hold, as in {"g": 9.8}, not """
            f"{arguments!r}. For other values, pass a function that makes the environment."
        ) from None
