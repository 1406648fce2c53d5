"""The compiled twin of MountainCarContinuous-v0."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jax import Array

from tiers.core import random
from tiers.core.env import JaxEnv, Outcome
from tiers.tasks.sketching import blank, stroke

_HEIGHT, _WIDTH, _MARGIN = 240, 480, 0.08
LEFT_WALL, RIGHT_WALL, FLAG = -1.2, 0.6, 0.45
TOP_SPEED, ENGINE, GRAVITY = 0.07, 0.0015, 0.0025


class MountainCar(JaxEnv):
    """The state is (position, speed)."""

    observation_space = Box(
        np.array([LEFT_WALL, -TOP_SPEED], np.float32), np.array([RIGHT_WALL, TOP_SPEED], np.float32)
    )
    action_space = Box(-1.0, 1.0, (1,))
    time_limit = 999

    def reset(self, key: Array) -> Array:
        return jnp.array([random.uniform(key, (), -0.6, -0.4), 0.0])

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Outcome]:
        position, speed = state
        push = ENGINE * jnp.clip(action[0], -1, 1) - GRAVITY * jnp.cos(3 * position)
        speed = jnp.clip(speed + push, -TOP_SPEED, TOP_SPEED)
        position = jnp.clip(position + speed, LEFT_WALL, RIGHT_WALL)
        speed = jnp.where(position <= LEFT_WALL, jnp.maximum(speed, 0), speed)
        arrived = (position >= FLAG) & (speed >= 0)
        reward = 100 * arrived - 0.1 * action[0] ** 2
        return jnp.stack([position, speed]), Outcome(reward, arrived, arrived)

    def observe(self, state: Array) -> Array:
        return state

    def render(self, state: Array) -> np.ndarray:
        picture = blank(_HEIGHT, _WIDTH)
        ground, _ = _pixel(np.linspace(LEFT_WALL - _MARGIN, RIGHT_WALL + _MARGIN, _WIDTH))
        picture[np.arange(_HEIGHT)[:, None] > ground[None] + 6] = 205, 222, 195
        row, column = _pixel(FLAG)
        stroke(picture, (row + 6, column), (row - 30, column), 1, 40)
        stroke(picture, (row - 26, column + 4), (row - 26, column + 14), 4, (230, 185, 30))
        position = float(state[0])
        stroke(picture, _pixel(position - 0.025), _pixel(position + 0.025), 6, (60, 65, 80))
        return picture

    def locate(self, state: Array, subgoal: Any) -> tuple[float, float]:
        return _pixel(float(subgoal[0]))


def _pixel(position: Any) -> tuple[Any, Any]:
    share = (position - LEFT_WALL + _MARGIN) / (RIGHT_WALL - LEFT_WALL + 2 * _MARGIN)
    return _HEIGHT * (0.55 - 0.35 * np.sin(3 * position)), _WIDTH * share
