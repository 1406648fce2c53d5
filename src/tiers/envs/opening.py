"""Building a Gymnasium environment from what the user passed. This does not import JAX."""

import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium

from tiers.checks import signature_of
from tiers.core.env import JaxEnv
from tiers.errors import OptionError, TaskError, suggest

EnvLike = str | gymnasium.Env | JaxEnv | Callable[[], gymnasium.Env]
# Lends an environment, and closes it if it made it. It can be pickled if its source can.
Opener = Callable[[], AbstractContextManager[gymnasium.Env]]

# Well-known collections, by how their ids begin. They register nothing until they are imported.
_COLLECTIONS = {
    "gymnasium_robotics": ("PointMaze", "AntMaze", "Fetch", "Hand", "Adroit", "FrankaKitchen"),
    "minigrid": ("MiniGrid-", "BabyAI-"),
    "ogbench": ("pointmaze-", "antmaze-", "humanoidmaze-", "antsoccer-"),
}
# Its mazes do without labmaze, which it pulls in, and which has no build for Python 3.14.
_INSTALLED_AS = {"ogbench": "--no-deps ogbench tqdm"}

shared_programs: ContextVar[dict[Any, Any] | None] = ContextVar("shared_programs", default=None)


@contextmanager
def sharing_programs() -> Iterator[None]:
    """Copies of one JAX environment that are opened meanwhile compile once."""
    token = shared_programs.set({})
    try:
        yield
    finally:
        shared_programs.reset(token)


def opener_of(source: EnvLike, arguments: Mapping[str, Any] | None = None) -> Opener:
    """`arguments` are keywords for `gymnasium.make`."""
    if arguments and not isinstance(source, str):
        raise OptionError("env_kwargs go to gymnasium.make, so env must be an id.")
    if isinstance(source, str):
        return partial(_open_id, source, arguments or {})
    if isinstance(source, JaxEnv):
        return partial(_open_adapter, source)
    if isinstance(source, gymnasium.Env):
        return lambda: nullcontext(source)
    if callable(source):
        return partial(_call, source)
    raise TaskError(
        "env must be a Gymnasium id, a gymnasium.Env, a function that returns one, or a "
        f"tiers.JaxEnv, not {_misfit(source)}"
    )


def _misfit(thing: Any) -> str:
    hint = ""
    if isinstance(thing, gymnasium.vector.VectorEnv):
        hint = " Pass a function that makes one environment, and set the agent's envs."
    elif isinstance(thing, JaxEnv):
        hint = " Pass the JaxEnv itself."
    elif hasattr(thing, "step"):
        hint = " Derive it from gymnasium.Env, or wrap an old Gym task with Shimmy."
    return f"{type(thing).__name__}.{hint}"


def time_limit_of(env: gymnasium.Env) -> int | None:
    # An environment that was never registered has no spec to carry the wrapper's limit.
    limits = [vars(layer).get("_max_episode_steps") for layer in [*layers(env)][:-1]]
    return min(filter(None, limits), default=None)


def layers(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    """Its wrappers from the outermost in, and then what they wrap."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


def registration_of(source: EnvLike) -> dict[str, Any]:
    """What another process must add to Gymnasium's registry, to know an id as this one does."""
    name = re.sub(r"-v\d+$", "", source.rpartition(":")[2]) if isinstance(source, str) else None
    return {k: v for k, v in gymnasium.registry.items() if re.sub(r"-v\d+$", "", k) == name}


def register(entries: Mapping[str, Any]) -> None:
    """What `registration_of` gave. A collection that was imported later would warn of each."""
    for env_id in entries:
        with suppress(TaskError):
            _import_collection(env_id)
    gymnasium.registry.update(entries)


def _open_id(env_id: str, arguments: Mapping[str, Any]) -> AbstractContextManager[gymnasium.Env]:
    if env_id.count(":") > 1 or env_id.startswith((":", ".")):
        raise TaskError(f"{env_id!r} is not an environment id. Write Id or module:Id.")
    if env_id not in gymnasium.registry:
        _import_collection(env_id)
    try:
        if re.fullmatch(r"[^:]*-v\d+", env_id):
            gymnasium.spec(env_id)  # Refuses an outdated version without `make`'s warning first.
        return closing(gymnasium.make(env_id, **arguments))
    except (gymnasium.error.Error, ImportError) as error:
        name = env_id.rpartition(":")[2]
        if isinstance(error, ImportError) or name in gymnasium.registry:
            raise TaskError(f"Cannot build {env_id!r}: {' '.join(str(error).split())}") from error
        raise TaskError(
            f"Unknown environment {env_id!r}.{suggest(name, gymnasium.registry)} "
            "For one that a module registers, write module:Id."
        ) from None
    except (AssertionError, LookupError, OSError, TypeError, ValueError) as error:
        _blame_mujoco(error)
        if not arguments and not re.search("required .*argument|inherit from", str(error)):
            raise
        cause = str(error).partition(" was raised from")[0]
        raise TaskError(f"Cannot build {env_id!r} with {dict(arguments)}: {cause}") from error


def _blame_mujoco(error: Exception) -> None:
    place = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    if isinstance(error, AssertionError) and place.match("gymnasium_robotics/*/mujoco_utils.py"):
        raise TaskError(
            f"Gymnasium-Robotics cannot read this robot's joints with MuJoCo {version('mujoco')}. "
            'Its Fetch, Hand and Kitchen tasks need: pip install "mujoco<3.12"'
        ) from error


def _import_collection(env_id: str) -> None:
    for module, beginnings in _COLLECTIONS.items():
        if env_id.startswith(beginnings):
            if find_spec(module) is None:
                package = _INSTALLED_AS.get(module, module.replace("_", "-"))
                raise TaskError(f"Unknown environment {env_id!r}. Try: pip install {package}")
            import_module(module)


def _open_adapter(source: JaxEnv) -> AbstractContextManager[gymnasium.Env]:
    from tiers.envs.adapter import GymnasiumAdapter

    adapter, limit = GymnasiumAdapter(source, "rgb_array"), source.time_limit
    return closing(gymnasium.wrappers.TimeLimit(adapter, limit) if limit else adapter)


@contextmanager
def _call(function: Callable[[], Any]) -> Iterator[gymnasium.Env]:
    try:
        signature_of(function).bind()
    except TypeError as error:
        raise TaskError(
            f"The env function is called with no arguments, but is {error}. Give them with "
            "functools.partial or a lambda."
        ) from None
    try:
        env = function()
    except AssertionError as error:
        _blame_mujoco(error)
        raise
    if not isinstance(env, gymnasium.Env):
        raise TaskError(f"The env function must return a gymnasium.Env, not {_misfit(env)}")
    with closing(env):
        yield env
