"""The geometry of a stack of goal-conditioned levels: what each sees, and what its actions mean."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.core import random
from tiers.core.env import Step
from tiers.hierarchy.goal_space import GoalSpace
from tiers.networks.normaliser import Normaliser
from tiers.spaces.goals import wrap_angle
from tiers.spaces.spec import Spec

# The last stretch to a goal is a small part of the range, and is learned faster when magnified.
_OFFSET_GAIN = 4.0
# Within this distance of the goal, an ending that the task does not explain may be an arrival.
_NEAR = 0.35


class GoalLevels:
    """Goals and actions are padded to one `width`, so that levels can be an axis of an array.

    `goals` holds each level's fitted goal space, lowest first. `reach` is how far from the present
    state a subgoal can lie, in half ranges; with None, an action names a point in the bounds.
    """

    def __init__(
        self, goals: Sequence[Any], spec: Spec, reach: float | None, least_width: int = 0
    ) -> None:
        self.layout, self._goals, self._reach = spec.observations, goals, reach
        for goal in goals:
            self.layout = self.layout.with_function(goal.function, len(goal.entries))
        self.sizes = [len(goal.entries) for goal in goals]
        self.action_sizes = [spec.actions.size, *self.sizes[:-1]]
        self.width = max(least_width, spec.actions.size, *self.sizes)
        self.spaces = GoalSpace.of(goals, self.layout, self.width)

        # The task's goal is kept out of the state: it would contradict a relabelled one.
        desired, end = self.layout.positions("desired_goal"), goals[-1]
        self._state = np.setdiff1d(np.arange(self.layout.size), desired)
        self.target: Any = None if end.target is None else np.array(end.target, np.float32)
        self._desired = desired[np.array(end.entries)] if end.target is None else None
        self.action_units: Any = None  # in which critics see each level's actions, if not ±1
        self._has_angles = bool(self.spaces.is_angle.any())
        self.has_own_target = end.success == "tolerance"
        self.input_size = len(self._state) + (2 + self._has_angles) * self.width

    def space(self, level: Any) -> GoalSpace:
        """Of the level's goals."""
        if isinstance(level, int):
            return GoalSpace._make(rows[level][None] for rows in self.spaces)
        return GoalSpace._make(jax.lax.dynamic_slice_in_dim(rows, level, 1) for rows in self.spaces)

    def subgoal_space(self, level: Any) -> GoalSpace:
        """Of the subgoals that the level sets."""
        alike = all(goal == self._goals[0] for goal in self._goals[:-1])
        return self.space(0 if alike else level - (level > 0))

    def inputs(
        self, normaliser: Normaliser, level: Any, observations: Array, goals: Array
    ) -> Array:
        """What a level's networks see: the state, the way to the goal, and the goal."""
        space = self.space(level)
        offset = space.offset(space.achieved(observations), goals) * (_OFFSET_GAIN * space.scale)
        place = [(goals - space.middle) * space.scale]
        if self._has_angles:
            sine, cosine = jnp.sin(goals), jnp.cos(goals)
            place = [jnp.where(space.is_angle, sine, place[0]), space.is_angle * cosine]
        return jnp.concatenate([normaliser(observations)[:, self._state], offset, *place], axis=1)

    def subgoals(self, level: Any, observations: Array, actions: Array) -> Array:
        """The subgoals that an upper level's actions stand for."""
        space = self.subgoal_space(level)
        step = actions * (space.half_range * (self._reach or 1))
        return space.confine(self._origins(space, observations) + step)

    def actions(self, level: Any, observations: Array, subgoals: Array) -> Array:
        """The inverse of `subgoals`."""
        space = self.subgoal_space(level)
        step = space.offset(self._origins(space, observations), subgoals)
        return step * (space.scale / (self._reach or 1))

    def move(self, level: Any, before: Array, after: Array) -> Array:
        """The level's actions that would have named where it came to."""
        return self.actions(level, before, self.subgoal_space(level).achieved(after))

    def in_hindsight(self, level: Any, before: Array, after: Array, proposed: Array) -> Array:
        """What stands for the `proposed` actions, which led from `before` to `after`."""
        return self.move(level, before, after)

    def carried_out(self, actions: Array) -> Array:
        """The environment's action, from those of all levels."""
        return actions[0]

    def as_chosen(self, actions: Array, later: Array) -> Array:
        """All levels' actions, as they would be had they led to the environment's `later` one."""
        return actions

    def _origins(self, space: GoalSpace, observations: Array) -> Array:
        return space.achieved(observations) if self._reach else space.middle

    def end_goal(self, observation: Array) -> Array:
        values = observation[self._desired] if self.target is None else self.target
        return jnp.pad(values, (0, self.width - len(values)))

    def retargeted(self, agent: Any, target: Array) -> Any:
        """A copy of the agent whose `geometry` this is, with another fixed goal."""
        agent, geometry = copy(agent), copy(self)
        vars(agent)["geometry"], geometry.target = geometry, target
        return agent

    def any_end_goal(self, key: Array) -> Array:
        draws = random.uniform(key, (self.width,), -1, 1)
        return self.spaces.middle[-1] + draws * self.spaces.half_range[-1]

    def goal_moved(self, observation: Array, goal: Array) -> Array:
        """Whether the task's goal is no longer `goal`."""
        return ~self.spaces.reached(self.end_goal(observation)[None], goal[None])[-1]

    def at_end_goal(self, observations: Any) -> Any:
        """For each observation, in NumPy or JAX."""
        space, size = self.space(-1), self.sizes[-1]
        goal = observations[:, self._desired] if self.target is None else self.target[None]
        way = goal - observations[:, space.positions[0, :size]]
        way += space.is_angle[:, :size] * (wrap_angle(way) - way)
        return (abs(way) <= space.tolerance[:, :size]).all(1)

    def outcome(self, step: Step, goal: Array, within_tolerance: Array) -> tuple[Array, Array]:
        """Whether the step reached the end goal; and whether it is known to have ended short."""
        said = step.has_success & (not self.has_own_target)
        success = jnp.where(said, step.is_success, within_tolerance)
        far = self.space(-1).distance(step.observation[None], goal[None])[0] > _NEAR
        return success, step.terminated & ~success & (far | (step.has_success & ~step.is_success))

    def unpadded(self, goals: Array) -> tuple[np.ndarray, ...]:
        return tuple(goal[:size] for goal, size in zip(np.array(goals), self.sizes, strict=True))

    def recent_subgoals(self, buffer: Any, replay: Any) -> dict[str, Any]:
        """As an agent's `counts`, from records that have the `goal` that each level pursued."""
        goals = [buffer.recent(replay, level).goal for level in range(len(self.sizes) - 1)]
        numpy = replay.transitions.__array_namespace__()
        return {"subgoals": numpy.stack(goals)[..., : max(self.sizes[:-1])]} if goals else {}


class PlainGoalLevels(GoalLevels):
    """As the papers have it: networks see the state, the goal and actions in the task's own units.

    Where subgoals are moves from the present state, so is the goal that they see.
    """

    def __init__(self, goals: Sequence[Any], spec: Spec, reach: float | None) -> None:
        super().__init__(goals, spec, reach)
        self.input_size = len(self._state) + self.width
        lowest = np.subtract(spec.actions.high, spec.actions.low) / 2  # type: ignore[union-attr]
        lowest = np.pad(lowest, (0, self.width - len(lowest)))
        upper = self.spaces.half_range[:-1] * (reach or 1)
        self.action_units = np.vstack([lowest, upper], dtype=np.float32)

    def inputs(
        self, normaliser: Normaliser, level: Any, observations: Array, goals: Array
    ) -> Array:
        space = self.space(level)
        goals = space.offset(space.achieved(observations) if self._reach else 0 * goals, goals)
        return jnp.concatenate([observations[:, self._state], goals * (space.scale > 0)], axis=1)


def unstalled(
    stall: float, normaliser: Normaliser, before: Array, after: Array, last: Array, action: Array
) -> Array:
    """`action`, unless the `last` changed nothing: without noise, it would stay so for ever."""
    if not stall:
        return action
    change = jnp.diff(normaliser(jnp.stack([before, after])), axis=0)
    return jnp.where(abs(change).max() < stall, jnp.where(last > 0, -1.0, 1.0), action)
