"""Levels that move an object: level 1 says where the hand is to be, relative to the object."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.envs.hand_fitting import hand_columns
from tiers.hierarchy.goal_levels import GoalLevels
from tiers.networks.normaliser import Normaliser
from tiers.spaces.goals import Goal
from tiers.spaces.spec import Spec

_INPUT_UNIT = 3  # tolerances
_TOLERANCES_IN_REACH = 20


def hand_goal(hand: Any, goal: Any) -> Goal:
    """The space of level 0's subgoals."""
    low, high = np.array([goal.low, goal.high])[:, hand.moves]
    return Goal(
        key=hand.key,
        entries=hand.entries,
        low=low - hand.reach,
        high=high + hand.reach,
        strict_bounds=False,
        tolerance=[hand.reach / _TOLERANCES_IN_REACH] * len(low),
        angles=(),
    )


def hand_defaults(hand: Any, levels: int, time_limit: int | None) -> dict[str, Any]:
    """HAC's options where they are unset. Contacts take larger networks than free movement does."""
    steps = time_limit or 25 * hand.horizon
    options = {"envs": 4, "hidden": (128, 128), "batch": 128, "layer_norm": True, "warmup": 1000}
    options |= {"actor_learning_rate": 2e-3, "critic_learning_rate": 2e-3, "action_penalty": 0.01}
    options |= {"hindsight_share": 0.6, "other_goals": 0.75, "practice": False, "penalty_share": 0}
    options |= {"decay_updates": 50_000}
    if levels == 1:
        options |= {"noise": 0.15, "random_actions": 0.2, "updates_per_step": 0.3}
        return options | {"discount": _discount(steps)}
    options |= {"noise": 0.05, "random_actions": 0.02, "updates_per_step": 0.1, "discount": 0.6}
    options |= {"subgoal_noise": 0.15, "random_subgoals": 0.2, "subgoal_updates_per_step": 0.2}
    return options | {"subgoal_discount": _discount(steps / hand.horizon), "proposal_share": 1}


def _discount(decisions: float) -> float:
    """One that looks ahead by three fifths of an episode."""
    return round(float(np.clip(1 - 1 / (0.6 * decisions), 0.8, 0.995)), 3)


class HandLevels(GoalLevels):
    """An action of level 1 is the hand's offset from the object, and then the held actions.

    So a level that has learned nothing yet already brings the hand to the object.
    """

    def __init__(self, goals: Sequence[Any], spec: Spec, reach: float | None, hand: Any) -> None:
        self._hand, self._size, self._held = hand, len(hand.entries), np.array(hand.held, int)
        upper_actions = self._size + len(hand.held)
        super().__init__(goals, spec, reach, upper_actions)
        self.action_sizes[1:2] = [upper_actions] * (len(goals) > 1)
        self._place = hand_columns(hand, self.layout)
        self._object = self.spaces.positions[-1, hand.moves]
        self._gap_unit = _INPUT_UNIT * self.spaces.tolerance[-1, hand.moves][None]
        self.input_size = len(self._state) + 2 * self.width + self._size

    def inputs(
        self, normaliser: Normaliser, level: Any, observations: Array, goals: Array
    ) -> Array:
        """Both the way to the goal and the hand's way to the object are finest where they end."""
        space = self.space(level)
        way = space.offset(space.achieved(observations), goals) / (_INPUT_UNIT * space.tolerance)
        gap = (observations[:, self._object] - observations[:, self._place]) / self._gap_unit
        ways = jnp.concatenate([way, gap], axis=1)
        place = (goals - space.middle) * space.scale
        state = normaliser(observations)[:, self._state]
        return jnp.concatenate([state, ways / (1 + ways**2 / 4) ** 0.25, place], axis=1)

    def subgoals(self, level: Any, observations: Array, actions: Array) -> Array:
        here, offset = observations[:, self._place], actions[:, : self._size]
        # Squared, so that most subgoals are near enough to touch.
        way = observations[:, self._object] + offset * abs(offset) * self._hand.reach - here
        way /= jnp.maximum(abs(way).max(1, keepdims=True) / self._hand.reach, 1)
        usual = super().subgoals(level, observations, actions)
        return jnp.where(level == 1, self._padded(here + way), usual)

    def actions(self, level: Any, observations: Array, subgoals: Array) -> Array:
        offset = (subgoals[:, : self._size] - observations[:, self._object]) / self._hand.reach
        own = jnp.sign(offset) * jnp.minimum(abs(offset), 1) ** 0.5
        usual = super().actions(level, observations, subgoals)
        return jnp.where(level == 1, self._padded(own), usual)

    def in_hindsight(self, level: Any, before: Array, after: Array, proposed: Array) -> Array:
        kept = (level == 1) & (np.arange(self.width) >= self._size)[None]
        return jnp.where(kept, proposed, self.move(level, before, after))

    def carried_out(self, actions: Array) -> Array:
        if len(actions) == 1:
            return actions[0]
        slots = np.zeros(self.width, int)
        slots[self._held] = self._slots
        return jnp.where(slots > 0, actions[1][slots], actions[0])

    def as_chosen(self, actions: Array, later: Array) -> Array:
        if len(actions) == 1:
            return actions
        return actions.at[1, self._slots].set(later[self._held])

    def nearness(self, observations: Array, subgoals: Array) -> Array:
        """Level 0's reward, from -1 to 0."""
        distance = self.space(0).plain_distance(observations, subgoals)
        return -jnp.tanh(2 * distance / self._hand.reach)

    @property
    def _slots(self) -> np.ndarray:
        return self._size + np.arange(len(self._held))

    def _padded(self, rows: Array) -> Array:
        return jnp.pad(rows, ((0, 0), (0, self.width - self._size)))
