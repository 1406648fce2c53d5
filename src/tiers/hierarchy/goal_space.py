"""A goal space as arrays: projecting onto it, arriving in it, and moving through it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.envs.goal_fitting import positions
from tiers.spaces.goals import Goal, wrap_angle
from tiers.spaces.observations import Observations


class GoalSpace(NamedTuple):
    """Each field is [rows, entries], and its rows broadcast against those of the arguments.

    One row serves a batch, and a row for each level serves all levels at once. Entries that only
    pad a space to a common width have a scale of zero and an infinite tolerance.
    """

    positions: Any
    middle: Any
    half_range: Any
    limit: Any  # how far from the middle a subgoal may lie
    scale: Any  # 1 / half_range
    tolerance: Any
    is_angle: Any

    @classmethod
    def of(cls, goals: Sequence[Goal], layout: Observations, width: int) -> Self:
        def row(goal: Any) -> list[np.ndarray]:
            def pad(values: Any, dtype: Any = np.float32, fill: float = 0) -> np.ndarray:
                padding = (0, width - len(values))
                return np.pad(np.asarray(values, dtype), padding, constant_values=fill)

            low, high = np.array([goal.low, goal.high])
            return [
                pad(positions(goal, layout), np.int32),
                pad((high + low) / 2),
                pad((high - low) / 2),
                pad((high - low) / 2 if goal.strict_bounds else np.full(len(low), np.inf)),
                pad(2 / (high - low)),
                pad(goal.tolerance, fill=np.inf),
                pad(np.isin(goal.entries, goal.angles), bool),
            ]

        return cls._make(map(np.stack, zip(*map(row, goals), strict=True)))

    def achieved(self, observations: Array) -> Array:
        return jnp.take_along_axis(observations, self.positions, 1, mode="promise_in_bounds")

    def offset(self, start: Array, end: Array) -> Array:
        """From `start` to `end`, the short way round for angles."""
        return jnp.where(self.is_angle, wrap_angle(end - start), end - start)

    def reached(self, achieved: Array, goal: Array) -> Array:
        return (abs(self.offset(achieved, goal)) <= self.tolerance).all(1)

    def holds(self, observations: Array, goal: Array) -> Array:
        return self.reached(self.achieved(observations), goal)

    def distance(self, observations: Array, goal: Array) -> Array:
        """Each entry counts in tolerances, and 1 is from the middle of the bounds to a corner."""
        corner = jnp.linalg.norm(self.half_range / self.tolerance, axis=1)
        offset = self.offset(self.achieved(observations), goal)
        return jnp.linalg.norm(offset / self.tolerance, axis=1) / corner

    def plain_distance(self, observations: Array, goal: Array) -> Array:
        """In the task's own units."""
        offset = self.offset(self.achieved(observations), goal)
        return jnp.linalg.norm(offset * (self.scale > 0), axis=1)

    def confine(self, goal: Array) -> Array:
        """The nearest goal within the bounds."""
        offset = jnp.clip(self.offset(self.middle, goal), -self.limit, self.limit)
        return self.middle + offset
