"""The compiled twin of MountainCarContinuous-v0."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jax import Array

from tiers.envs.protocol import JaxEnv, Outcome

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
        return jnp.array([jax.random.uniform(key, (), jnp.float32, -0.6, -0.4), 0.0])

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
