"""The temporally layered architecture (Patel, Sejnowski and Siegelmann, arXiv 2305.18701).

A slow TD3 picks an action for each period. A gate then holds that action, or hands the period to a
fast TD3. Level 0 is the fast one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers import chance
from tiers.agents import actor_critic
from tiers.agents.actor_critic import NORMALISE, ActorCritic, explore
from tiers.agents.base import Means
from tiers.agents.discrete import choose
from tiers.agents.options import option
from tiers.envs.protocol import Step
from tiers.learners import dqn
from tiers.learners.descent import LearnerState, repeat
from tiers.learners.normaliser import Normaliser, reward_unit
from tiers.learners.td3 import TD3Learner, Transitions
from tiers.memory.ring import Replay, Rings

FAST, SLOW = 0, 1


class Learners(NamedTuple):
    stack: actor_critic.Learners
    gate: LearnerState


class Acting(NamedTuple):
    stack: actor_critic.Acting
    gate: Array


class Carry(NamedTuple):
    observations: Array  # in which each level chose its action
    actions: Array  # what was carried out, and what the slow level chose
    handed_over: Array
    elapsed: Array  # steps of this period
    gathered: Array  # the slow level's reward in it, discounted
    tallies: Array  # the episode's decisions, repeated actions and steps
    spent: Any = None  # the slow level's `Record.cost` in this period


class Record(NamedTuple):
    observation: Array
    action: Array
    handed_over: Array
    reward: Array
    discount: Array
    next_observation: Array
    cost: Any = None  # of those that were left unset, which are not in the environment's units


class Records(NamedTuple):
    rows: Record  # by level
    closes: Array  # the period
    ended: Array  # the episode
    tallies: Array


@final
@dataclass(frozen=True, kw_only=True)
class TLA(ActorCritic):
    """Slow decisions that are held, and fast ones where they are worth their cost."""

    name = "tla"

    period: int = option(6, "steps between the slow level's decisions (τ)", 1, 1000)
    handover_cost: float | None = option(
        None,
        "for each step of a period that is handed over (p); if unset, 1 once normalised",
        0,
        1e9,
    )
    disagreement_cost: float | None = option(
        None, "for a fast action far from the slow one (j); likewise", 0, 1e9
    )
    normalise_rewards: bool = option(True, NORMALISE)
    gate_epsilon: float = option(0.1, "share of periods in which the gate tosses a coin")
    slow_updates_per_step: float = option(0.5, "`updates_per_step` of slow level and gate", 0, 1000)
    discount: float = option(0.99, "weight of the next step's value")

    @cached_property
    def learner(self) -> TD3Learner:
        return self._learner(self.layout.size, self.spec.actions.size, "free")

    @cached_property
    def gate(self) -> dqn.DQNLearner:
        inputs = self.layout.size + self.spec.actions.size
        return dqn.DQNLearner(inputs, 2, 1, self.hidden, self.critic_learning_rate, self.descent)

    @cached_property
    def memory(self) -> Replay[Record]:
        [observation, _], [action, _], flag, _, number, _, cost = self.start()
        return self.rings_of(Record(observation, action, flag, number, number, observation, cost))

    @property
    def update_rates(self) -> tuple[float, ...]:
        return self.updates_per_step, self.slow_updates_per_step

    def init(self, generator: np.random.Generator) -> tuple[Any, Rings]:
        stack, rings = super().init(generator)
        return Learners(stack, self.gate.init(generator)), rings

    def acting(self, learners: Any, *, training: bool) -> Any:
        stack = super().acting(learners.stack, training=training)
        return Acting(stack, learners.gate.weights(training=training))

    def start(self) -> Carry:
        sizes = self.layout.size, self.spec.actions.size
        vectors = [np.zeros((2, size), np.float32) for size in sizes]
        scalars = [np.zeros((), kind) for kind in (bool, np.int32, np.float32)]
        spent = scalars[-1] if None in (self.handover_cost, self.disagreement_cost) else None
        return Carry._make((*vectors, *scalars, np.zeros(3, np.float32), spent))

    def act(
        self, acting: Acting, carry: Carry, observation: Array, key: Any
    ) -> tuple[Carry, Array]:
        inputs = acting.stack.normaliser(observation[None])
        proposals = jnp.concatenate([self.learner.act(a, inputs) for a in acting.stack.actors])
        if key is not None:
            key, noise_key = chance.split(key)
            noise = proposals.shape[1], self.noise, self.random_actions
            proposals = explore(acting.stack, *noise, noise_key)(proposals)
        values = self.gate.values(acting.gate, jnp.hstack([inputs, proposals[SLOW:]]))[0, :, 0]
        # An untrained gate holds. If it tossed coins, the warm-up's actions would bear the toll.
        values = jnp.where(acting.stack.updates[SLOW] > 0, values, np.array([1, 0], np.float32))

        deciding = carry.elapsed == 0
        chosen = choose(values, self.gate_epsilon, key)
        handed_over = jnp.where(deciding, chosen == 1, carry.handed_over)
        slow = jnp.where(deciding, proposals[SLOW], carry.actions[SLOW])
        action = jnp.where(handed_over, proposals[FAST], slow)
        origin = jnp.where(deciding, observation, carry.observations[SLOW])
        repeated = (action == carry.actions[FAST]).all() & (carry.tallies[2] > 0)
        return carry._replace(
            observations=jnp.stack([observation, origin]),
            actions=jnp.stack([action, slow]),
            handed_over=handed_over,
            tallies=carry.tallies + jnp.stack([deciding | handed_over, repeated, True]),
        ), action

    def observe(self, carry: Carry, step: Step) -> tuple[Carry, Records]:
        apart = abs(carry.actions[FAST] - carry.actions[SLOW]) @ self._distance_weights
        hands_over = carry.handed_over & (carry.elapsed == 0)
        reward = step.reward - (self.disagreement_cost or 0) * apart
        toll = (self.handover_cost or 0.0) * self.period * hands_over
        weight = np.float32(self.discount) ** carry.elapsed
        gathered = carry.gathered + weight * reward - toll.astype(jnp.float32)
        ended = step.terminated | step.truncated
        closes = ended | (carry.elapsed + 1 == self.period)

        onward = np.float32(self.discount) * ~step.terminated
        rows = Record(
            observation=carry.observations,
            action=carry.actions,
            handed_over=jnp.stack([carry.handed_over] * 2),
            reward=jnp.stack([reward, gathered]),
            discount=jnp.stack([onward, weight * onward]),
            next_observation=jnp.stack([step.observation] * 2),
        )
        if carry.spent is not None:
            cost = apart * (self.disagreement_cost is None)
            spent = (
                carry.spent
                + weight * cost
                + hands_over * self.period * (self.handover_cost is None)
            )
            rows = rows._replace(cost=jnp.stack([cost, spent]))
            carry = carry._replace(spent=jnp.where(closes, 0, spent))
        elapsed, gathered = jnp.where(closes, 0, carry.elapsed + 1), jnp.where(closes, 0, gathered)
        records = Records(rows, closes, ended, carry.tallies)
        return carry._replace(elapsed=elapsed, gathered=gathered), records

    @cached_property
    def _distance_weights(self) -> np.ndarray:
        """From a difference of choices to the mean one of actions, over the largest action."""
        actions: Any = self.spec.actions
        low, high = bounds = np.array([actions.low, actions.high], np.float32)
        return (high - low) / 2 / (actions.size * max(abs(bounds).max(), np.float32(1e-30)))

    def store(self, memory: Rings, records: Records) -> Rings:
        valid = jnp.stack([jnp.ones_like(records.closes), records.closes], axis=1)
        return self.memory.write(memory, records.rows, valid)

    def sample(
        self, normaliser: Normaliser, rings: Rings, level: Array, key: Array, unit: Any = 1
    ) -> tuple[Transitions, Array]:
        batch, _ = self._draw(normaliser, rings, level, key, unit)
        return batch, jnp.ones(self.spec.actions.size, jnp.float32)

    def _draw(
        self, normaliser: Normaliser, rings: Rings, level: Any, key: Array, unit: Any
    ) -> tuple[Transitions, Array]:
        rows = self.memory.sample(rings, level, chance.bits(key, self.batch))
        inputs, next_inputs = normaliser(rows.observation), normaliser(rows.next_observation)
        reward = rows.reward / unit - (0 if rows.cost is None else rows.cost)
        batch = Transitions(inputs, rows.action, reward, rows.discount, next_inputs)
        return batch, rows.handed_over

    def learn(self, learners: Any, memory: Rings, steps: Array, key: Array) -> tuple[Any, Means]:
        key, gate_key = chance.split(key)
        stack, means = super().learn(learners.stack, memory, steps, key)
        unit = 1 if stack.largest_reward is None else reward_unit(stack.largest_reward)
        slow = jax.tree.map(lambda leaf: leaf[SLOW], stack.levels)

        def value(inputs: Array, action: Array) -> Array:
            return self.learner.value(slow.critics.target[:1], inputs, action)[0]

        def update(index: Array, gate: LearnerState) -> tuple[LearnerState, Array]:
            batch, handed_over = self._draw(
                stack.normaliser, memory, SLOW, chance.fold_in(gate_key, index), unit
            )
            onward = value(
                batch.next_inputs, self.learner.act(slow.actor.target, batch.next_inputs)
            )
            # Less the slow critic's own value, which both choices share, the rest is easy to fit.
            target = batch.reward + batch.discount * onward - value(batch.inputs, batch.action)
            inputs, target = jnp.hstack([batch.inputs, batch.action]), target[:, None]
            taken = jnp.stack([~handed_over, handed_over], axis=1)[:, :, None]
            lesson = dqn.Transitions(inputs, taken, target, jnp.zeros_like(target), inputs)
            return self.gate.update(gate, lesson)

        gate, _ = repeat(update, learners.gate, slow.updates - learners.gate.updates)
        return Learners(stack, gate), means

    @property
    def record_metrics(self) -> tuple[str, ...]:
        return "decisions", "repeated", "handed_over"

    def measure(self, records: Records) -> Means:
        decisions, repeats, steps = records.tallies.T * records.ended[None]
        handed_over = records.closes & records.rows.handed_over[:, SLOW]
        totals, counts = [decisions, repeats, handed_over], [records.ended, steps, records.closes]
        return Means(*(jnp.stack(x, dtype=jnp.float32).sum(1) for x in (totals, counts)))

    def counts(self, learners: Any, memory: Rings) -> dict[str, Any]:
        rows = self.memory.recent(memory, SLOW)
        return {"periods": rows.observation, "handed_over": rows.handed_over}

    def episode_figures(self, carry: Carry) -> dict[str, float]:
        decisions, repeats, steps = np.asarray(carry.tallies).tolist()
        return {"decisions": decisions, "repeated": repeats / steps}
