"""The compiled twin of Pendulum-v1, and the goal task on the same dynamics."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict
from jax import Array

from tiers.core import random
from tiers.core.env import JaxEnv, Outcome
from tiers.spaces.goals import Goal, wrap_angle
from tiers.tasks.sketching import blank, stroke

_SIZE = 300
TOP_SPEED, TOP_TORQUE, TIME_STEP = 8.0, 2.0, 0.05
ANGLE_TOLERANCE, SPEED_TOLERANCE = math.radians(9.5), 0.6


def _symmetric_box(*bounds: float) -> Box:
    return Box(-np.array(bounds, np.float32), np.array(bounds, np.float32))


def _swing(state: Array, torque: Array) -> Array:
    angle, speed = state
    # A uniform rod of unit mass and length, under a gravity of 10.
    speed = jnp.clip(speed + TIME_STEP * (15 * jnp.sin(angle) + 3 * torque), -TOP_SPEED, TOP_SPEED)
    return jnp.stack([wrap_angle(angle + TIME_STEP * speed), speed])


def _sense(state: Array) -> Array:
    angle, speed = state
    return jnp.stack([jnp.cos(angle), jnp.sin(angle), speed])


class Pendulum(JaxEnv):
    """The state is (angle from upright, speed)."""

    observation_space = _symmetric_box(1, 1, TOP_SPEED)
    action_space = _symmetric_box(TOP_TORQUE)
    time_limit = 200

    def reset(self, key: Array) -> Array:
        return random.uniform(key, (2,), -1, 1) * np.array([np.pi, 1], np.float32)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Outcome]:
        angle, speed = state
        torque = jnp.clip(action[0], -TOP_TORQUE, TOP_TORQUE)
        cost = angle**2 + 0.1 * speed**2 + 0.001 * torque**2
        return _swing(state, torque), Outcome(-cost)

    def observe(self, state: Array) -> Array:
        return _sense(state)

    def render(self, state: Array) -> np.ndarray:
        return _with_rod(blank(_SIZE, _SIZE), state)

    def locate(self, state: Array, subgoal: Any) -> tuple[float, float]:
        return _tip(math.atan2(subgoal[1], subgoal[0]))


class PendulumGoal(JaxEnv):
    """Swing up from rest and come to a near stop upright. Each step short of that pays -1."""

    observation_space = Dict(
        observation=Pendulum.observation_space,
        achieved_goal=_symmetric_box(np.pi, TOP_SPEED),
        desired_goal=_symmetric_box(np.pi, TOP_SPEED),
    )
    action_space = Pendulum.action_space
    time_limit = 400
    goal_space = Goal(tolerance=(ANGLE_TOLERANCE, SPEED_TOLERANCE), angles=(0,))

    def reset(self, key: Array) -> Array:
        angle = random.uniform(key, (), np.pi / 4, 2 * np.pi - np.pi / 4)
        return jnp.array([wrap_angle(angle), 0.0])

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Outcome]:
        state = _swing(state, jnp.clip(action[0], -TOP_TORQUE, TOP_TORQUE))
        reward = self.compute_reward(state, jnp.zeros_like(state))
        return state, Outcome(reward, reward == 0, reward == 0)

    def observe(self, state: Array) -> dict[str, Array]:
        return {
            "observation": _sense(state),
            "achieved_goal": state,
            "desired_goal": jnp.zeros_like(state),
        }

    def compute_reward(self, achieved_goal: Any, desired_goal: Any) -> Any:
        error = achieved_goal - desired_goal
        upright = abs(wrap_angle(error[..., 0])) <= ANGLE_TOLERANCE
        return (upright & (abs(error[..., 1]) <= SPEED_TOLERANCE)).astype(np.float32) - 1

    def render(self, state: Array) -> np.ndarray:
        """The rod, over a green wedge that marks the goal's angles."""
        picture = blank(_SIZE, _SIZE)
        up, right = np.mgrid[1.2 : -1.2 : _SIZE * 1j, -1.2 : 1.2 : _SIZE * 1j]
        wedge = (abs(np.arctan2(right, up)) <= ANGLE_TOLERANCE) & (np.hypot(up, right) <= 1.1)
        picture[wedge] = 190, 230, 190
        return _with_rod(picture, state)

    def locate(self, state: Array, subgoal: Any) -> tuple[float, float]:
        return _tip(subgoal[0])


def _tip(angle: Any) -> tuple[float, float]:
    return _SIZE / 2 * (1 - math.cos(angle) / 1.2), _SIZE / 2 * (1 - math.sin(angle) / 1.2)


def _with_rod(picture: np.ndarray, state: Array) -> np.ndarray:
    pivot = _SIZE / 2, _SIZE / 2
    stroke(picture, pivot, _tip(state[0]), 6, (60, 65, 80))
    stroke(picture, pivot, pivot, 3, 200)
    return picture
