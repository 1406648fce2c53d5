"""The temporally layered architecture (Patel, Sejnowski and Siegelmann, arXiv 2305.18701).

A slow TD3 picks an action for each period. A gate then holds that action, or hands the period to a
fast TD3. Level 0 is the fast one.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.trees import take
from tiers.core import random
from tiers.core.agent import Agent, Mean, Metrics
from tiers.core.charts import Chart, Curves, Points
from tiers.core.env import Step
from tiers.core.options import option
from tiers.core.shared_options import Activation, Widths, shared
from tiers.learners.base import Transitions, repeat
from tiers.learners.dqn import DQNLearner, QBatch
from tiers.learners.epsilon_greedy import epsilon_greedy
from tiers.learners.optimizer import NetworkState, Optimizer
from tiers.learners.stack import Stack, StackParameters, StackState
from tiers.learners.td3 import TD3Learner
from tiers.networks.adapters import network_of
from tiers.networks.normaliser import Normaliser
from tiers.replay.buffer import ReplayBuffer, ReplayState

FAST, SLOW = 0, 1


class Learners(NamedTuple):
    stack: StackState
    gate: NetworkState


class Parameters(NamedTuple):
    stack: StackParameters
    gate: Any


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
    levels: Record
    closes: Array  # the period
    ended: Array  # the episode
    tallies: Array


@dataclass(frozen=True, kw_only=True)
class TLA(Agent):
    """Slow decisions that are held, and fast ones where they are worth their cost."""

    name = "tla"

    period: int = option(6, "steps between the slow level's decisions (tau)", 1, 1000)
    handover_cost: float | None = option(
        None,
        "for each step of a period that is handed over (p); if unset, 1 once normalised",
        0,
        1e9,
    )
    disagreement_cost: float | None = option(
        None, "for a fast action far from the slow one (j); likewise", 0, 1e9
    )
    gate_epsilon: float = option(0.1, "share of periods in which the gate picks at random", 0, 1)
    slow_updates_per_step: float = option(0.5, "`updates_per_step` of slow level and gate", 0, 1000)
    paper: bool = shared("paper")
    discount: float = shared("discount")
    normalise_rewards: bool = shared("normalise_rewards")
    hidden: Widths = shared("hidden")
    activation: Activation = shared("activation")
    layer_norm: bool = shared("layer_norm")
    network: Any = shared("network")
    optimizer: Any = shared("optimizer")
    decay_updates: int = shared("decay_updates")
    averaging: float = shared("averaging")
    batch: int = shared("batch")
    updates_per_step: float = shared("updates_per_step")
    early_updates: int = shared("early_updates")
    overlap: bool = shared("overlap")
    warmup: int = shared("warmup")
    replay: int = shared("replay")
    target_rate: float = shared("target_rate")
    actor_layer_norm: bool = shared("actor_layer_norm")
    actor_learning_rate: float = shared("actor_learning_rate")
    critic_learning_rate: float = shared("critic_learning_rate")
    critics: int = shared("critics")
    target_noise: float = shared("target_noise")
    policy_delay: int = shared("policy_delay")
    action_penalty: float = shared("action_penalty")
    noise: float = shared("noise")
    random_actions: float = shared("random_actions")

    @cached_property
    def stack(self) -> Stack:
        learner = TD3Learner.of(self, inputs=self.layout.size, actions=self.spec.actions.size)
        rates = self.updates_per_step, self.slow_updates_per_step
        return Stack(self, [learner] * 2, rates, learner.actions)

    @cached_property
    def gate(self) -> DQNLearner:
        return DQNLearner(
            inputs=self.layout.size + self.spec.actions.size,
            actions=2,
            network=network_of(self, layer_norm=self.actor_layer_norm),
            optimizer=Optimizer.of(self, self.critic_learning_rate),
        )

    @cached_property
    def buffer(self) -> ReplayBuffer[Record]:
        [observation, _], [action, _], flag, _, number, _, cost = self.start()
        return ReplayBuffer.of(
            self, Record(observation, action, flag, number, number, observation, cost), 2
        )

    def init(self, generator: np.random.Generator) -> tuple[Learners, ReplayState]:
        stack = self.stack.init(generator, self.normalise_rewards)
        return Learners(stack, self.gate.init(generator)), self.buffer.init()

    def policy_parameters(self, learners: Learners, *, training: bool) -> Parameters:
        stack = self.stack.policy_parameters(learners.stack, training=training)
        return Parameters(stack, self.gate.policy_parameters(learners.gate, training=training))

    def start(self) -> Carry:
        sizes = self.layout.size, self.spec.actions.size
        vectors = [np.zeros((2, size), np.float32) for size in sizes]
        scalars = [np.zeros((), kind) for kind in (bool, np.int32, np.float32)]
        spent = scalars[-1] if None in (self.handover_cost, self.disagreement_cost) else None
        return Carry._make((*vectors, *scalars, np.zeros(3, np.float32), spent))

    def act(
        self, parameters: Parameters, carry: Carry, observation: Array, key: Any
    ) -> tuple[Carry, Array]:
        inputs = parameters.stack.normaliser(observation[None])
        proposals = jnp.concatenate(
            [self.stack.act(x, take(parameters.stack.actors, x), inputs) for x in (FAST, SLOW)]
        )
        if key is not None:
            key, noise_key = random.split(key)
            proposals = self.stack.sample_noise(parameters.stack, noise_key)(proposals)
        values = self.gate.values(parameters.gate, jnp.hstack([inputs, proposals[SLOW:]]))[0, :, 0]
        # An untrained gate holds. If it picked at random, warm-up actions would bear the toll.
        trusted = (parameters.stack.updates[SLOW] > 0) | bool(self.paper)
        values = jnp.where(trusted, values, np.array([1, 0], np.float32))

        deciding = carry.elapsed == 0
        chosen = epsilon_greedy(values, self.gate_epsilon, key)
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
        weight = np.float32(1 if self.paper else self.discount) ** carry.elapsed
        gathered = carry.gathered + weight * reward - toll.astype(jnp.float32)
        ended = step.terminated | step.truncated
        closes = ended | (carry.elapsed + 1 == self.period)

        onward = np.float32(self.discount) * ~step.terminated
        levels = Record(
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
            levels = levels._replace(cost=jnp.stack([cost, spent]))
            carry = carry._replace(spent=jnp.where(closes, 0, spent))
        elapsed, gathered = jnp.where(closes, 0, carry.elapsed + 1), jnp.where(closes, 0, gathered)
        records = Records(levels, closes, ended, carry.tallies)
        return carry._replace(elapsed=elapsed, gathered=gathered), records

    @cached_property
    def _distance_weights(self) -> np.ndarray:
        """From a difference of choices to the mean one of actions, over the largest action."""
        actions: Any = self.spec.actions
        low, high = bounds = np.array([actions.low, actions.high], np.float32)
        return (high - low) / 2 / (actions.size * max(abs(bounds).max(), np.float32(1e-30)))

    def store(self, replay: ReplayState, records: Records) -> ReplayState:
        valid = jnp.stack([jnp.ones_like(records.closes), records.closes], axis=1)
        return self.buffer.write(replay, records.levels, valid)

    def sample(
        self, normaliser: Normaliser, unit: Any, replay: ReplayState, level: Any, key: Array
    ) -> tuple[Transitions, Array]:
        """A batch, and which of its periods were handed over."""
        drawn = self.buffer.sample(replay, random.bits(key, self.batch), level)
        inputs, next_inputs = (normaliser(x) for x in (drawn.observation, drawn.next_observation))
        reward = drawn.reward / unit - (0 if drawn.cost is None else drawn.cost)
        return Transitions(
            inputs, drawn.action, reward, drawn.discount, next_inputs
        ), drawn.handed_over

    def learn(
        self, learners: Learners, replay: ReplayState, steps: Array, key: Array
    ) -> tuple[Learners, Metrics]:
        key, gate_key = random.split(key)
        stack = self.stack.with_statistics(learners.stack, self.buffer.newest(replay, self.rollout))
        sample = partial(self.sample, stack.normaliser, stack.reward_unit, replay)
        has_data = replay.written.max(1) > 0
        stack, metrics = self.stack.learn(stack, lambda *at: sample(*at)[0], has_data, steps, key)
        slow, learner = take(stack.levels, SLOW), self.stack.shared

        def value(inputs: Array, action: Array) -> Array:
            return learner.value(slow.critics.target, inputs, action, 1)[0]

        def update(index: Array, gate: NetworkState) -> tuple[NetworkState, Metrics]:
            batch, handed_over = sample(SLOW, random.fold_in(gate_key, index))
            onward = value(batch.next_inputs, learner.act(slow.actor.target, batch.next_inputs))
            target = batch.reward + batch.discount * onward
            if not self.paper:  # Less what both choices share, the rest is easy to fit.
                target -= value(batch.inputs, batch.action)
            inputs, target = jnp.hstack([batch.inputs, batch.action]), target[:, None]
            taken = jnp.stack([~handed_over, handed_over], axis=1)[:, :, None]
            return self.gate.update(
                gate, QBatch(inputs, taken, target, jnp.zeros_like(target), inputs), key
            )

        gate, _ = repeat(update, learners.gate, slow.updates - learners.gate.updates, ())
        return Learners(stack, gate), metrics

    def measure(self, records: Records) -> Metrics:
        decisions, repeats, steps = records.tallies.T * records.ended[None]
        handed_over = records.closes & records.levels.handed_over[:, SLOW]
        return {
            "decisions": Mean(decisions, records.ended),
            "repeated": Mean(repeats, steps),
            "handed_over": Mean(handed_over, records.closes),
        }

    def episode_figures(self, carry: Carry) -> dict[str, float]:
        decisions, repeats, steps = np.asarray(carry.tallies).tolist()
        return {"decisions": decisions, "repeated": repeats / steps}

    def counts(self, learners: Learners, replay: ReplayState) -> dict[str, Any]:
        periods = self.buffer.recent(replay, SLOW)
        return {"periods": periods.observation, "handed_over": periods.handed_over}

    def charts(self, experience: dict[str, Any]) -> list[Chart]:
        ends, handed = sorted({0, self.layout.size - 1}), experience["handed_over"]
        seen, axes = experience["periods"][:, ends], [f"observation {end}" for end in ends]
        shares = {"handed_over": "periods handed over", "repeated": "repeated actions"}
        series = {"held": seen[~handed], "handed over": seen[handed]}
        return [
            Curves("How often the fast level takes over", shares, shares=True),
            Curves("Decisions in an episode", {"decisions": "decisions"}),
            Points("Where the fast level takes over, late in training", series, axes),
        ]
