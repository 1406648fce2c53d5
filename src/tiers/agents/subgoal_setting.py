"""What HAC and HIRO share: a stack of actor-critics whose upper levels name points to reach."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.agents.actor_critic import Acting, ActorCritic, Exploration, Learners, explore
from tiers.agents.goal_levels import GoalLevels
from tiers.agents.goal_space import GoalSpace
from tiers.agents.options import option
from tiers.agents.reusable import Reusable
from tiers.envs.goals import Goal
from tiers.envs.protocol import Step
from tiers.learners.normaliser import Normaliser
from tiers.memory.attempt_ring import cut_off
from tiers.memory.ring import Rings

# Within this distance of the goal, an ending that the task does not explain may be an arrival.
_NEAR = 0.35


@dataclass(frozen=True, kw_only=True)
class SubgoalSetting(Reusable, ActorCritic):
    """Its records have the `goal` that the level pursued."""

    mends: ClassVar = {
        "unseen": "checking --goal, or more --random-subgoals and --random-actions",
        "unreached": "a wider tolerance or fewer entries in --subgoal, or a shorter --reach",
        "held": "a narrower tolerance in --subgoal, or a longer --reach",
        "pinned_lower": "a longer --horizon, or discounts nearer to 1",
        "pinned_upper": "a narrower tolerance, since nearly every state counts as its goal",
    }

    goal: Goal | None = option(None, "the task's goal space: the fields of tiers.Goal")
    subgoal: Goal | None = option(None, "the space of subgoals, if not that of the goal")
    reach: float = option(0.35, "the furthest that a subgoal lies, in half ranges", 0.001, 2)
    subgoal_updates_per_step: float = option(0.25, "`updates_per_step` above level 0", 0, 1000)
    subgoal_noise: float = option(0.03, "`noise` above level 0", 0, 2)
    random_subgoals: float = option(0.1, "`random_actions` above level 0")
    stall: float = option(
        0.0, "reverse an action that changed no observation by so many deviations"
    )

    @property
    @abstractmethod
    def geometry(self) -> GoalLevels: ...

    @property
    def update_rates(self) -> tuple[float, ...]:
        return (self.updates_per_step, *[self.subgoal_updates_per_step] * (self.depth - 1))

    @property
    def has_own_target(self) -> bool:
        return self.goal is not None and self.goal.success == "tolerance"

    def at_target(self, observations: Any) -> Any:
        return self.geometry.at_end_goal(observations)

    def is_success(self, step: Step, within_tolerance: Array) -> Array:
        if self.has_own_target:
            return within_tolerance
        return jnp.where(step.judged, step.success, within_tolerance)

    def is_failure(self, step: Step, success: Array, goal: Array) -> Array:
        """Whether the episode is known to have terminated short of the goal."""
        space = self.geometry.space(self.depth - 1)
        far = space.distance(step.observation[None], goal[None])[0] > _NEAR
        told = step.judged & (~step.success if self.has_own_target else True)
        return step.terminated & ~success & (told | far)

    def propose(
        self, normaliser: Normaliser, actor: Array, space: Any, observation: Array, goal: Array
    ) -> Array:
        """One level's action, without noise."""
        space = GoalSpace._make(field[None] for field in space)
        inputs = self.geometry.inputs(normaliser, space, observation[None], goal[None])
        return self.learner.act(actor, inputs)[0]

    def unstalled(
        self, normaliser: Normaliser, before: Array, after: Array, last: Array, action: Array
    ) -> Array:
        """`action`, unless the `last` changed nothing: without noise, it would stay so for ever."""
        if not self.stall:
            return action
        change = jnp.diff(normaliser(jnp.stack([before, after])), axis=0)
        return jnp.where(abs(change).max() < self.stall, jnp.where(last > 0, -1.0, 1.0), action)

    def exploration(self, acting: Acting, key: Array) -> Exploration:
        level = np.arange(self.depth)[:, None]
        learning = level >= self.frozen
        noise = by_level(level, self.noise, self.subgoal_noise) * learning
        share = by_level(level, self.random_actions, self.random_subgoals) * learning
        return explore(acting, self.geometry.width, noise, share, key)

    def lower_options(self, levels: int) -> dict[str, Any]:
        # Its bounds set the networks' scale, and may be too narrow for the new task.
        space: Any = self.subgoal if self.depth > 1 else self.goal
        subgoal = replace(space, target=None, strict_bounds=False)
        shapes = {name: getattr(self, name) for name in ("hidden", "critics", "layer_norm")}
        return shapes | {"subgoal": subgoal}

    def adopt(self, learners: Learners, saved: Learners, levels: int) -> Learners:
        def stacked(new: np.ndarray, old: np.ndarray) -> np.ndarray:
            return np.concatenate([old[:levels], new[levels:]])

        stack = jax.tree.map(stacked, learners.levels, saved.levels.as_kept())
        return learners._replace(levels=stack, normaliser=saved.normaliser)

    def close_episodes(self, memory: Rings) -> Rings:
        return cut_off(memory)

    def steered(self, level: int, pursuit: Any) -> np.ndarray:
        return self.geometry.spaces.positions[level, : len(pursuit)]

    def counts(self, learners: Learners, memory: Rings) -> dict[str, Any]:
        levels, size = range(self.depth - 1), self.geometry.sizes[0]
        goals = [self.memory.recent(memory, level).goal for level in levels]
        numpy = memory.rows.__array_namespace__()
        return {"subgoals": numpy.stack(goals)[..., :size]} if goals else {}


def by_level(level: Array | np.ndarray, lowest: Any, upper: Any) -> Array:
    return jnp.where(level == 0, np.float32(lowest), np.float32(upper))
