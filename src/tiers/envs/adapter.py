"""A JAX environment behind Gymnasium's interface."""

from copy import deepcopy
from functools import partial
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import load_env_creator

from tiers._system.compiling import jit_with_cache
from tiers.checks import known_names, signature_of
from tiers.core.env import JaxEnv
from tiers.core.random import as_key, draw_key_data
from tiers.envs.opening import shared_programs
from tiers.errors import OptionError
from tiers.tasks.registry import COMPILED


def build(source: str, **options: Any) -> JaxEnv:
    """The bundled JAX environment that `module:Class` names."""
    creator: Any = load_env_creator(source)
    known_names(f"{creator.__name__} has no option", options, signature_of(creator).parameters)
    return creator(**options)


class GymnasiumAdapter(gymnasium.Env):
    """Steps a `JaxEnv` one action at a time. The time limit is left to Gymnasium's wrapper."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, env: JaxEnv | str, render_mode: str | None = None, **options: Any) -> None:
        if render_mode not in (None, "rgb_array"):
            raise OptionError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
        key, shared = (
            (env, repr(options)) if isinstance(env, str) else id(env),
            shared_programs.get(),
        )
        if isinstance(env, str):
            # By id and not by class, so that no keyword in a saved run can name code to import.
            known_names("There is no bundled task", [env], COMPILED)
            env = build(COMPILED[env], **options)
        self.jax_env = env
        self._programs = ({} if shared is None else shared).setdefault(key, _Programs(env))
        # Copies, because a space has a random generator of its own.
        self.observation_space = deepcopy(self.jax_env.observation_space)
        self.action_space = deepcopy(self.jax_env.action_space)
        self.goal_space = self.jax_env.goal_space
        self.subgoals, self.task_names = self.jax_env.subgoals, self.jax_env.task_names
        self.signal_names, self.render_mode = self.jax_env.signal_names, render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, observation, self._key = self._programs.reset(draw_key_data(self.np_random))
        return _to_numpy(self.observation_space, observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = np.asarray(action, self.action_space.dtype)
        if isinstance(self.action_space, spaces.Discrete) and action not in self.action_space:
            raise OptionError(f"The action {action} is not in {self.action_space}.")
        self.state, observation, outcome, self._key = self._programs.step(
            self.state, action, self._key
        )
        info = {name: np.asarray(value).tolist() for name, value in (outcome.info or {}).items()}
        if outcome.success is not None:
            info["is_success"] = np.asarray(outcome.success).tolist()
        observation = _to_numpy(self.observation_space, observation)
        return (
            observation,
            np.asarray(outcome.reward).tolist(),
            bool(outcome.terminated),
            False,
            info,
        )

    def render(self) -> Any:
        return self.jax_env.render(self.state) if self.render_mode else None

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return self.jax_env.compute_reward(np.asarray(achieved_goal), np.asarray(desired_goal))


class _Programs:
    def __init__(self, env: JaxEnv) -> None:
        self.reset, self.step = (
            jit_with_cache(partial(_reset, env)),
            jit_with_cache(partial(_step, env)),
        )


def _reset(env: JaxEnv, key_data: np.ndarray) -> tuple[Any, ...]:
    key, reset_key = jax.random.split(as_key(key_data))
    state = env.reset(reset_key)
    return state, env.observe(state), jax.random.key_data(key)


def _step(env: JaxEnv, state: Any, action: jax.Array, key_data: jax.Array) -> tuple[Any, ...]:
    key, step_key = jax.random.split(as_key(key_data))
    state, outcome = env.step(state, action, step_key)
    return state, env.observe(state), outcome, jax.random.key_data(key)


def _to_numpy(space: spaces.Space, value: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _to_numpy(part, value[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_to_numpy, space, value, strict=True))
    array = np.array(value, space.dtype)
    return array[()] if isinstance(space, spaces.Discrete) else array
