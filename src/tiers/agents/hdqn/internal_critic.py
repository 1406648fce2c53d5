"""h-DQN's internal critic, which says from an observation alone what has been reached."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.envs.subgoal_fitting import boxes
from tiers.spaces.spec import Spec
from tiers.spaces.states import goal_columns, task_columns
from tiers.spaces.subgoals import Subgoals


class InternalCritic:
    """It reads numbered observations. The `listed` subgoals come first, then those to `find`."""

    def __init__(self, subgoals: Subgoals, spec: Spec, find: int = 0) -> None:
        layout = spec.observations.numbered
        self._achieved, self._desired = goal_columns(layout)
        self._wanted, self._done = task_columns(spec)
        self.listed, self.size = len(subgoals), len(subgoals) + find
        self.has_goal = len(self._desired) > 0
        self.conditions = layout.size + np.arange(sum(x.holds is not None for x in subgoals))
        places, true = iter(self.conditions[:, None]), np.ones((1, 1), np.float32)
        fitted = [(next(places), true, true) if x.holds else boxes(x, layout) for x in subgoals]
        fitted = fitted or [(np.zeros(1, int), true, true)]  # Nothing reads it.
        self._columns = np.unique(np.concatenate([columns for columns, _, _ in fitted]))
        sizes = [len(low) for _, low, _ in fitted]
        # Each subgoal's boxes, with its last repeated to make up the number.
        ends = np.cumsum(sizes)[:, None]
        self._boxes = np.minimum(ends - np.c_[sizes] + np.arange(max(sizes))[None], ends - 1)
        # By [bound, column, box]. A subgoal leaves open the columns that it does not look at.
        self._bounds = np.empty((2, len(self._columns), sum(sizes)), np.float32)
        self._bounds[0], self._bounds[1] = -np.inf, np.inf
        for end, (columns, low, high) in zip(np.cumsum(sizes), fitted, strict=True):
            rows = np.searchsorted(self._columns, columns)
            self._bounds[:, rows, end - len(low) : end] = low.T, high.T
        # What the task asks for is no concern of the controller, unless a subgoal looks at it.
        task = np.concatenate([self._desired, self._wanted, self._done])
        looks = subgoals and (np.isin(task, self._columns).any() or len(self.conditions))
        self.hidden_from_controller = [] if looks else task.tolist()

    def holds(self, observations: Array) -> Array:
        """A flag for each observation of a batch, and each listed subgoal."""
        if not self.listed:
            return jnp.zeros((len(observations), 0), bool)
        inside: Any = True
        for column, low, high in zip(self._columns, *self._bounds, strict=True):
            values = observations[:, column, None]
            inside &= (values >= low[None]) & (values <= high[None])
        return inside if self._boxes.shape[1] == 1 else inside[:, self._boxes].any(2)

    def unmet(self, changes: Any, observations: Array) -> Array:
        """Likewise for all subgoals: there is something left to do."""
        found = [changes.possible(observations)] if changes else []
        return jnp.concatenate([~self.holds(observations), *found], axis=1)

    def reached(self, changes: Any, before: Array, action: Array, after: Array) -> Array:
        """For each step of a batch, and each subgoal."""
        found = [changes.happen(before, action, after)] if changes else []
        return jnp.concatenate([self.holds(after), *found], axis=1)

    def holds_at_goal(self, observations: Array) -> Array:
        """What would hold if the task's goal were achieved."""
        columns = np.arange(observations.shape[1])
        columns[self._achieved] = self._desired
        return self.holds(observations[:, columns])

    def task_moved(self, before: Array, after: Array) -> Array:
        columns = np.concatenate([self._desired, self._wanted])
        return (before[columns] != after[columns]).any()

    def task_done(self, observation: Array) -> Array:
        """False where the observation does not say what the task is."""
        arrived = (observation[self._achieved] == observation[self._desired]).all()
        finished = (observation[self._done] >= observation[self._wanted]).all()
        return arrived & finished & (self.has_goal or len(self._done) > 0)
