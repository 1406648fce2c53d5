"""The compiled twin of CartPole-v1."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jax import Array

from tiers.core import random
from tiers.core.env import JaxEnv, Outcome
from tiers.tasks.sketching import blank, stroke

GRAVITY, PUSH, TIME_STEP = 9.8, 10.0, 0.02
POLE_MASS, TOTAL_MASS, HALF_LENGTH = 0.1, 1.1, 0.5
TRACK_END, LARGEST_TILT = 2.4, math.radians(12)
_BOUNDS = np.array([2 * TRACK_END, np.inf, 2 * LARGEST_TILT, np.inf], np.float32)


class CartPole(JaxEnv):
    """The state is (position, speed, tilt, spin)."""

    observation_space = Box(-_BOUNDS, _BOUNDS)
    action_space = Discrete(2)
    time_limit = 500

    def reset(self, key: Array) -> Array:
        return random.uniform(key, (4,), -0.05, 0.05)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Outcome]:
        _, speed, tilt, spin = state
        sine, cosine = jnp.sin(tilt), jnp.cos(tilt)
        lever = POLE_MASS * HALF_LENGTH / TOTAL_MASS
        drive = jnp.where(action == 1, PUSH, -PUSH) / TOTAL_MASS + lever * spin**2 * sine
        twist = (GRAVITY * sine - cosine * drive) / (4 / 3 * HALF_LENGTH - lever * cosine**2)
        state += TIME_STEP * jnp.stack([speed, drive - lever * twist * cosine, spin, twist])
        return state, Outcome(1.0, (abs(state[0]) > TRACK_END) | (abs(state[2]) > LARGEST_TILT))

    def observe(self, state: Array) -> Array:
        return state

    def render(self, state: Array) -> np.ndarray:
        picture, (row, column) = blank(200, 480), self.locate(state, state)
        tip = row - 110 * math.cos(state[2]), column + 110 * math.sin(state[2])
        picture[int(row) + 10 :] = 215
        stroke(picture, (row, column - 16), (row, column + 16), 10, (60, 65, 80))
        stroke(picture, (row, column), tip, 4, (200, 150, 100))
        return picture

    def locate(self, state: Array, subgoal: Any) -> tuple[float, float]:
        """A subgoal with only a name is marked on the cart."""
        position = float((state if isinstance(subgoal, str) else subgoal)[0])
        return 160, 240 + 210 * position / TRACK_END
