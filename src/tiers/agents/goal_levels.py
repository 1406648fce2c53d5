"""The geometry of a stack of goal-conditioned levels: what each sees, and what its actions mean."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers import chance
from tiers.agents.goal_space import GoalSpace
from tiers.envs.goals import Goal, wrap_angle
from tiers.envs.spaces import Spec
from tiers.learners.normaliser import Normaliser

# The last stretch to a goal is a small part of the range, and is learned faster when magnified.
_OFFSET_GAIN = 4.0


class GoalLevels:
    """Goals and actions are padded to one `width`, so that levels can be an axis of an array.

    `goals` holds each level's fitted goal space, lowest first. `reach` is how far from the present
    state a subgoal can lie, in half ranges; with None, an action names a point in the bounds.
    """

    def __init__(self, goals: Sequence[Any], spec: Spec, reach: float | None) -> None:
        observations, self._reach = spec.observations, reach
        self._actions = spec.actions.size
        self.sizes = [len(goal.entries) for goal in goals]
        self.width = max(self._actions, *self.sizes)
        self.spaces = GoalSpace.of(goals, observations, self.width)
        self.subgoal_space = GoalSpace._make(field[:1] for field in self.spaces)

        # The task's goal is kept out of the state: it would contradict a relabelled one.
        desired = observations.positions("desired_goal")
        self._state = np.setdiff1d(np.arange(observations.size), desired)
        end: Goal = goals[-1]
        self._target = None if end.target is None else np.array(end.target, np.float32)
        self._desired = desired[np.array(end.entries)] if end.target is None else None
        self._has_angles = bool(self.spaces.is_angle.any())
        self.input_size = len(self._state) + (2 + self._has_angles) * self.width

    def space(self, level: Array | int) -> GoalSpace:
        return GoalSpace._make(jax.lax.dynamic_slice_in_dim(rows, level, 1) for rows in self.spaces)

    def used_actions(self, level: Array) -> Array:
        """1 for each of the level's actions that is not padding."""
        size = jnp.where(level == 0, self._actions, self.sizes[0])
        return (size > np.arange(self.width)).astype(jnp.float32)

    def end_goal(self, observation: Array) -> Array:
        values = observation[self._desired] if self._target is None else self._target
        return jnp.pad(values, (0, self.width - len(values)))

    def at_end_goal(self, observations: Any) -> Any:
        """For each observation, in NumPy or JAX."""
        space, size = GoalSpace._make(rows[-1:] for rows in self.spaces), self.sizes[-1]
        goal = observations[:, self._desired] if self._target is None else self._target[None]
        way = goal - observations[:, space.positions[0, :size]]
        way += space.is_angle[:, :size] * (wrap_angle(way) - way)
        return (abs(way) <= space.tolerance[:, :size]).all(1)

    def goal_moved(self, observation: Array, goal: Array) -> Array:
        """Whether the task's goal is no longer `goal`."""
        return ~self.spaces.reached(self.end_goal(observation)[None], goal[None])[-1]

    def any_end_goal(self, key: Array) -> Array:
        draws = chance.uniform(key, (self.width,), -1, 1)
        return self.spaces.middle[-1] + draws * self.spaces.half_range[-1]

    def unpadded(self, goals: Array) -> tuple[np.ndarray, ...]:
        return tuple(goal[:size] for goal, size in zip(np.array(goals), self.sizes, strict=True))

    def inputs(
        self, normaliser: Normaliser, space: GoalSpace, observations: Array, goals: Array
    ) -> Array:
        """What a level's networks see: the state, the way to the goal, and the goal."""
        offset = space.offset(space.achieved(observations), goals) * (_OFFSET_GAIN * space.scale)
        place = [(goals - space.middle) * space.scale]
        if self._has_angles:
            sine, cosine = jnp.sin(goals), jnp.cos(goals)
            place = [jnp.where(space.is_angle, sine, place[0]), space.is_angle * cosine]
        return jnp.concatenate([normaliser(observations)[:, self._state], offset, *place], axis=1)

    def subgoals(self, observations: Array, actions: Array) -> Array:
        """The subgoals that an upper level's actions stand for."""
        space = self.subgoal_space
        step = actions * (space.half_range * (self._reach or 1))
        return space.confine(self._origins(observations) + step)

    def actions(self, observations: Array, subgoals: Array) -> Array:
        """The inverse of `subgoals`."""
        space = self.subgoal_space
        step = space.offset(self._origins(observations), subgoals)
        return step * (space.scale / (self._reach or 1))

    def _origins(self, observations: Array) -> Array:
        space = self.subgoal_space
        return space.achieved(observations) if self._reach else space.middle
