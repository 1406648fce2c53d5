"""A JAX environment behind Gymnasium's interface."""

from functools import partial
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import load_env_creator

from tiers.envs.protocol import JaxEnv
from tiers.errors import OptionError
from tiers.keys import as_key, draw_key_data


def build(source: str) -> JaxEnv:
    """The bundled JAX environment that `module:Class` names."""
    creator: Any = load_env_creator(source)
    return creator()


class GymnasiumFace(gymnasium.Env):
    """Steps a `JaxEnv` one action at a time. The time limit is left to Gymnasium's wrapper."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, env: JaxEnv | str, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise OptionError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
        self.jax_env = build(env) if isinstance(env, str) else env
        self.observation_space = self.jax_env.observation_space
        self.action_space = self.jax_env.action_space
        self.goal_space = self.jax_env.goal_space
        self.render_mode = render_mode
        self._reset = jax.jit(partial(_reset, self.jax_env))
        self._step = jax.jit(partial(_step, self.jax_env))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, observation, self._key = self._reset(draw_key_data(self.np_random))
        return _to_numpy(self.observation_space, observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = np.asarray(action, self.action_space.dtype)
        self.state, observation, outcome, self._key = self._step(self.state, action, self._key)
        info = {} if outcome.success is None else {"is_success": bool(outcome.success)}
        observation = _to_numpy(self.observation_space, observation)
        return observation, float(outcome.reward), bool(outcome.terminated), False, info

    def render(self) -> Any:
        return self.jax_env.render(self.state) if self.render_mode else None

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return self.jax_env.compute_reward(np.asarray(achieved_goal), np.asarray(desired_goal))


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
        return tuple(map(_to_numpy, space, value))
    array = np.array(value, space.dtype)
    return array[()] if isinstance(space, spaces.Discrete) else array
