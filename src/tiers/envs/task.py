"""One view of whatever the user passed as an environment."""

import json
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import gymnasium

from tiers.envs.face import GymnasiumFace, build
from tiers.envs.goals import Goal
from tiers.envs.opening import EnvLike, Opener, opener_of, time_limit_of, wrappers
from tiers.envs.protocol import JaxEnv
from tiers.envs.registry import COMPILED
from tiers.envs.spaces import Spec
from tiers.envs.survey import Survey, check_mission, survey
from tiers.errors import OptionError

# One object for each twin lets a second run in the same process reuse the compiled program.
_twin = cache(build)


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

    def has_one_instance(self) -> bool:
        """True of an instance, and of a function that returns the same one every time."""
        with self.open() as first, self.open() as second:
            return first.unwrapped is second.unwrapped

    @cached_property
    def survey(self) -> Survey:
        """Costs some hundred steps, so it is made only where the spaces say too little."""
        with self.open() as env:
            return survey(env, self.spec.observations)


def describe(source: EnvLike, arguments: Any = None, compiled_anyway: bool = False) -> Task:
    """An id with `arguments` has no compiled form, unless it is our own and `compiled_anyway`."""
    arguments = checked_arguments(arguments)
    opener = opener_of(source, arguments)
    with opener() as env:
        registered = env.unwrapped.spec.id if env.unwrapped.spec else None
        compiled = source if isinstance(source, JaxEnv) else None
        if compiled is not None:
            home = f"{type(source).__module__}:{type(source).__name__}"
            registered = next((name for name in COMPILED if COMPILED[name] == home), None)
        if isinstance(source, str) and registered in COMPILED and not arguments:
            compiled = _twin(COMPILED[registered])
        elif isinstance(source, str) and isinstance(env.unwrapped, GymnasiumFace):
            same = time_limit_of(env) == env.unwrapped.jax_env.time_limit
            compiled = env.unwrapped.jax_env if compiled_anyway and same else None
        check_mission(env)
        # A preset's goal names entries of the observation, so it holds only while they are intact.
        intact = isinstance(source, str) or _keeps_observations(env)
        goal_space = getattr(env.unwrapped, "goal_space", None)
        return Task(
            id=source if isinstance(source, str) else None,
            arguments=arguments,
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


def checked_arguments(arguments: Any) -> dict[str, Any]:
    """Keywords for `gymnasium.make`, as they will be when read back from the run."""
    try:
        return json.loads(json.dumps({**({} if arguments is None else arguments)}))
    except TypeError:
        raise OptionError(
            """env_kwargs must be a table that JSON can hold, as in {"g": 9.8}, not """
            f"{arguments!r}. For other values, pass a function that makes the environment."
        ) from None


def _keeps_observations(env: gymnasium.Env) -> bool:
    return env.observation_space == env.unwrapped.observation_space and not any(
        isinstance(wrapper, gymnasium.ObservationWrapper) for wrapper in wrappers(env)
    )
