"""What each of h-DQN's learners is taught, from replay."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.agents.hdqn.choosing import padded
from tiers.agents.hdqn.state import CONTROLLER, EARNER, META, Learners, Replay
from tiers.learners.dqn import QBatch, one_hot
from tiers.replay.buffer import Place

if TYPE_CHECKING:
    from tiers.agents.hdqn.agent import HDQN

_SPARSE = 0.3  # of steps that pay or cost anything
_RETURN_STEPS, _STEPS_BEFORE_A_REWARD = 3, 100


class Batches:
    """Each method makes one from a random number for each row."""

    def __init__(self, agent: HDQN, learners: Learners, replay: Replay) -> None:
        self._agent, self._learners, self._replay = agent, learners, replay
        self._changes = learners.findings and learners.findings.changes

    def steps(self, bits: Array) -> QBatch:
        """For the controller. A step pays 1 to every subgoal that it reaches."""
        agent, critic = self._agent, self._agent.critic
        drawn = agent.buffer.read(self._replay.buffer, self._draw(bits, slice(-1), agent.horizon))
        reached = self._reached(drawn)
        pursued = one_hot(drawn.subgoal, critic.size)
        weight = jnp.where(pursued, agent.focus, float(agent.all_subgoals))
        if self._changes:  # A change that has come about cannot come again.
            is_listed = np.arange(critic.size) < critic.listed
            weight *= is_listed[None] | critic.unmet(self._changes, drawn.observation)
        return self._of_actions(CONTROLLER, drawn, drawn.next_observation)._replace(
            weight=one_hot(drawn.action, agent.spec.actions.size)[:, :, None] * weight[:, None],
            reward=reached.astype(jnp.float32),
            discount=drawn.discount[:, None] * ~reached,
        )

    def attempts(self, bits: Array) -> QBatch:
        """For the meta-controller. Older attempts tell of a controller that is no more."""
        agent, learners, changes = self._agent, self._learners, self._changes
        latest = max(agent.meta_replay // agent.envs, 1)
        drawn = agent.buffer.sample(self._replay.buffer, bits, META, latest)
        taken = one_hot(drawn.subgoal, agent.choice_count)
        if agent.hindsight:
            ended_on = self._reached(drawn) & agent.critic.unmet(changes, drawn.observation)
            taken |= padded(ended_on, agent.choice_count, False)
        return QBatch(
            inputs=self._inputs(META, drawn.observation),
            weight=taken[:, :, None],
            reward=drawn.reward[:, None] / learners.scales.largest_reward,
            discount=drawn.discount[:, None] * self._if_sparse(agent.sparse_decision_discount, 1),
            next_inputs=self._inputs(META, drawn.next_observation),
            allowed=agent.chooser.choices(learners.discovered, changes, drawn.next_observation)[1],
        )

    def earnings(self, bits: Array) -> QBatch:
        """For the earner: the task's own reward over a few steps, whatever they pursued."""
        agent, replay = self._agent, self._replay.buffer
        place = self._draw(bits, slice(-1, None), _STEPS_BEFORE_A_REWARD)
        drawn = agent.buffer.read(replay, place)
        each = self._if_sparse(min(agent.sparse_discount, agent.discount), agent.discount)
        reward, discount, last = drawn.reward, each * ~drawn.terminated, place.row
        # An action that changed nothing gets no credit for those after it.
        goes_on = (drawn.observation != drawn.next_observation).any(1)
        for ahead in range(1, 1 if agent.tables else _RETURN_STEPS):
            later = agent.buffer.read(replay, place._replace(row=place.row + ahead))
            goes_on &= (place.row + ahead < replay.written[CONTROLLER, place.env]) & ~later.first
            reward += goes_on * discount * later.reward
            discount *= jnp.where(goes_on, each * ~later.terminated, 1)
            last += goes_on
        after = agent.buffer.read(replay, place._replace(row=last)).next_observation
        return self._of_actions(EARNER, drawn, after)._replace(
            weight=one_hot(drawn.action, agent.spec.actions.size)[:, :, None],
            reward=reward[:, None] / self._learners.scales.largest_reward,
            discount=discount[:, None],
        )

    def _if_sparse(self, value: float, otherwise: float) -> Any:
        """Under a mild discount, a network cannot tell a wasted step from a good one."""
        if self._learners.paid is None or self._agent.tables:
            return np.float32(otherwise)
        is_sparse = self._learners.paid < _SPARSE
        return jnp.where(is_sparse, np.float32(value), np.float32(otherwise))

    def _reached(self, drawn: Any) -> Array:
        step = drawn.observation, drawn.action, drawn.next_observation
        return self._agent.critic.reached(self._changes, *step)

    def _draw(self, bits: Array, kinds: slice, reach: int) -> Place:
        replay, share = self._replay, self._agent.highlights
        place = self._agent.buffer.draw(replay.buffer, CONTROLLER, bits)
        if replay.highlights is None:
            return place
        return replay.highlights.of(kinds).instead(place, bits, replay.buffer, share, reach)

    def _inputs(self, level: int, observations: Array) -> Array:
        return self._agent.inputs(level, self._learners.scales.normaliser, observations)

    def _of_actions(self, level: int, drawn: Any, after: Array) -> QBatch:
        """Without weights, rewards and discounts."""
        allowed, offered = map(self._agent.layout.allowed, (after, drawn.observation))
        if self._agent.tables and level == CONTROLLER:  # What it never tried stays lowest anyway.
            offered = None
        inputs = self._inputs(level, drawn.observation), self._inputs(level, after)
        return QBatch._make((inputs[0], None, None, None, inputs[1], allowed, offered))
