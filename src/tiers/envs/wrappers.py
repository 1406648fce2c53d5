"""What a task's wrappers and its registration have changed of it."""

from inspect import isfunction
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import load_env_creator
from gymnasium.utils.env_checker import data_equivalence

from tiers.envs import stepping
from tiers.envs.opening import layers
from tiers.errors import TaskError
from tiers.tasks.registry import REGISTRATIONS

_HARMLESS = "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "TimeLimit"


def own_wrappers(env: gymnasium.Env) -> list[gymnasium.Env]:
    """Those that may change what the agent sees or earns."""
    harmless = [getattr(gymnasium.wrappers, name) for name in _HARMLESS]
    return [layer for layer in [*layers(env)][:-1] if type(layer) not in harmless]


def refuse_running_statistics(env: gymnasium.Env) -> None:
    """By Gymnasium's convention. Those that have been frozen are a fixed part of the task."""
    if running := [x for x in own_wrappers(env) if getattr(x, "update_running_mean", False)]:
        raise running_statistics_error(running)


def running_statistics_error(wrappers: list[gymnasium.Env]) -> TaskError:
    return TaskError(
        f"{' or '.join(type(wrapper).__name__ for wrapper in wrappers)} keeps running statistics, "
        "which would start afresh when the policy is scored or resumed. Remove it: tiers "
        "normalises observations and rewards by itself, and saves that with the policy."
    )


def attribute(env: gymnasium.Env, name: str) -> Any:
    """The outermost, or None. What lies beneath a change of the observation does not hold."""
    for layer in layers(env):
        if (value := getattr(layer, name, None)) is not None:
            return value if keeps_observations(env, layer) else None
    return None


def keeps_observations(env: gymnasium.Env, inner: gymnasium.Env) -> bool:
    between = [x for x in own_wrappers(env) if x not in [*layers(inner)]]
    if not between:
        return True
    if env.observation_space != inner.observation_space or any(
        isinstance(wrapper, gymnasium.ObservationWrapper) for wrapper in between
    ):
        return False

    def first(layer: gymnasium.Env) -> Any:
        return gymnasium.spaces.flatten(
            inner.observation_space, stepping.reset(layer, stepping.SEEDS[0])
        )

    # A plain wrapper may change them too. A task that no seed repeats cannot show it.
    own = first(inner)
    return data_equivalence(own, first(env)) or not data_equivalence(own, first(inner))


def is_as_released(env: gymnasium.Env) -> bool:
    """Whether its id still stands for the task that the presets and twins were made for.

    Keywords to `gymnasium.make` are the user's choice among its variants, and change nothing here.
    """
    bare, made = env.unwrapped, env.unwrapped.spec
    if made is None or made.id not in REGISTRATIONS or made.id not in gymnasium.registry:
        return False
    entry, (home, limit, arguments) = gymnasium.registry[made.id], REGISTRATIONS[made.id]
    kind: Any = load_env_creator(home)
    registered = type(bare), entry.max_episode_steps, entry.kwargs, entry.additional_wrappers
    if registered != (kind, limit, arguments, ()):
        return False
    if kind.__module__.startswith("tiers."):  # These are written once, so no twin can differ.
        return True
    methods = [getattr(bare, name) for name in vars(kind) if isfunction(vars(kind)[name])]
    if any(not x.__module__.startswith("gymnasium.") for x in methods if hasattr(x, "__module__")):
        return False
    fresh = vars(kind(**made.kwargs))
    return all(np.all(vars(bare).get(k) == v) for k, v in fresh.items() if type(v) is float)
