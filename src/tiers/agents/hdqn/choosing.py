"""Which subgoal the meta-controller picks. The task's reward, where it is one, comes last."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.agents.hdqn.internal_critic import InternalCritic
from tiers.agents.hdqn.state import Parameters
from tiers.core import random
from tiers.learners.epsilon_greedy import epsilon_greedy

# Shares of a value: by which another subgoal must beat the reward, and which each miss costs.
_MARGIN, _MISS = 0.1, 0.1
_EXPLORED_FOR_REWARD, _LEAST_SKILL = 0.3, 0.02


class Chooser:
    def __init__(
        self, critic: InternalCritic, thinned: bool, offers_reward: bool, offers_met: bool
    ) -> None:
        """If the listed subgoals are `thinned`, only the discovered ones are ranked."""
        self._critic, self._thinned, self._offers_reward = critic, thinned, offers_reward
        self._offers_met = offers_met

    def choices(self, discovered: Array, changes: Any, observations: Array) -> tuple[Array, Array]:
        """The subgoals that exploration may pick, and those that the meta-controller ranks."""
        critic = self._critic
        wished = (discovered | (np.arange(critic.size) < critic.listed * (not self._thinned)))[None]
        if self._thinned and critic.has_goal:  # In a goal task, the state that pays is the goal.
            wished |= padded(critic.holds_at_goal(observations), critic.size, False)
        count = critic.size + self._offers_reward
        unmet = critic.unmet(changes, observations)
        if self._offers_met:  # A subgoal that is still to be found is none at all.
            unmet |= np.arange(critic.size)[None] < critic.listed
        unmet = _narrowed(True, padded(unmet, count, True))
        return unmet, _narrowed(unmet, padded(wished, count, True))

    def pick(
        self,
        parameters: Parameters,
        observation: Array,
        values: Array,
        skills: Array,
        misses: Any,
        key: Any,
    ) -> Array:
        """`values` are the meta-controller's, and `skills` the controller's best, by subgoal."""
        [unmet], [offered] = self.choices(
            parameters.discovered, parameters.changes, observation[None]
        )
        if not self._offers_reward:
            ranked = jnp.where(offered, values, -jnp.inf)
            return epsilon_greedy(ranked, parameters.meta_epsilon, key, unmet)
        lowered = values[:-1] - _MISS * abs(values).max() * misses
        values = jnp.append(lowered, values[-1] + _MARGIN * abs(values[-1]))
        best = jnp.where(offered, values, -jnp.inf).argmax()
        if key is None:
            return best.astype(np.int32)
        # What is within reach now, and has seldom been done, leads furthest.
        odds = unmet[:-1] * (skills + _LEAST_SKILL) / (1 + parameters.practice) / (1 + misses)
        explores, place = random.uniform(key, (2,))
        drawn = (jnp.cumsum(odds) <= place * odds.sum() / (1 - _EXPLORED_FOR_REWARD)).sum()
        return jnp.where(explores < parameters.meta_epsilon, drawn, best).astype(np.int32)


def padded(flags: Array, count: int, value: bool) -> Array:
    """With more columns, up to `count`."""
    return jnp.pad(flags, ((0, 0), (0, count - flags.shape[1])), constant_values=value)


def _narrowed(flags: Any, wish: Array) -> Array:
    """In each row, the flags that are also wished for; or all of them, if none is."""
    both = flags & wish
    return both | (flags & ~both.any(1, keepdims=True))
