"""HIRO (Nachum, Gu, Lee and Levine, arXiv 1805.08296): two TD3 levels, and relabelled subgoals.

The paper's relative goal, shifted by g' = s + g - s' on every step, is a fixed point, and is kept
as one. Replay holds single steps. An attempt of the lower level is one step of the upper.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.trees import take
from tiers.core import random
from tiers.core.agent import Agent, Mean, Metrics
from tiers.core.charts import Chart
from tiers.core.env import Step
from tiers.core.options import option
from tiers.core.protocols import Guide
from tiers.core.shared_options import Activation, Widths, shared
from tiers.envs.goal_fitting import fit_end_goal, fit_subgoal, has_end_goal, positions
from tiers.envs.probe import fastest_change
from tiers.envs.task import Task
from tiers.errors import OptionError
from tiers.hierarchy.goal_levels import GoalLevels, PlainGoalLevels, unstalled
from tiers.hierarchy.levels import Level, learners_of, listed, lower_options, read_levels
from tiers.hierarchy.reporting import GOAL_HINTS, level_charts
from tiers.learners.base import Learner, Transitions
from tiers.learners.stack import Stack, StackParameters, StackState
from tiers.networks.normaliser import Normaliser
from tiers.replay.attempts import AttemptBuffer
from tiers.replay.buffer import ReplayState
from tiers.spaces.goals import Goal
from tiers.spaces.observations import Observations

LOWER, UPPER = 0, 1
_LEAST_REACH = 0.35
_DRAWN_CANDIDATES, _CANDIDATE_DEVIATION = 8, 0.5


class Carry(NamedTuple):
    observation: Array
    goals: Array  # the subgoal, and the task's goal
    action: Array
    tries: Array  # steps since the subgoal was set; at 0 the upper level decides
    held: Array  # the subgoal held already then


class Record(NamedTuple):
    observation: Array
    goal: Array  # the subgoal
    action: Array
    reward: Array  # the upper level's
    next_observation: Array
    terminated: Array
    failed: Array  # the episode terminated short of the task's goal


class Records(NamedTuple):
    step: Record
    closes: Array
    flags: Array  # whether the subgoal is reached, and whether it held from the start


@dataclass(frozen=True, kw_only=True)
class HIRO(Agent):
    """An upper level that seeks reward by subgoals, and a lower one that is paid to near them."""

    name = "hiro"

    levels: int | Sequence[Level] = option(
        2, "two of tiers.Level, if they differ", read=read_levels
    )
    horizon: int = option(10, "steps between subgoals (c)", 1, 1000)
    reach: float | None = option(
        None,
        "the furthest that a subgoal lies, in half ranges; by the task's speed if unset",
        0.001,
        2,
    )
    correction: bool = option(True, "replay the subgoal that best explains the old actions")
    reward: Literal["task", "distance", "sparse"] | None = option(
        None, "the upper level's; if unset, distance where there is a goal"
    )
    reward_scale: float = option(0.1, "by which both levels' rewards are multiplied", 1e-12, 1e12)
    discount: float = option(0.9, "weight of the next step's value at level 0", 0, 0.9999)
    subgoal_discount: float = option(0.99, "the same above, for each of its steps", 0, 0.9999)

    paper: bool = shared("paper")
    normalise_rewards: bool = shared("normalise_rewards")
    goal: Goal | None = shared("goal")
    subgoal: Goal | None = shared("subgoal")
    subgoal_updates_per_step: float = shared("subgoal_updates_per_step", 0.05)
    subgoal_noise: float = shared("subgoal_noise", 0.2)
    random_subgoals: float = shared("random_subgoals")
    stall: float = shared("stall")
    frozen_levels: int = shared("frozen_levels")
    learner: Learner | None = shared("learner")
    hidden: Widths = shared("hidden")
    activation: Activation = shared("activation")
    layer_norm: bool = shared("layer_norm")
    network: Any = shared("network")
    optimizer: Any = shared("optimizer")
    decay_updates: int = shared("decay_updates", 20_000)
    averaging: float = shared("averaging")
    batch: int = shared("batch", 64)
    updates_per_step: float = shared("updates_per_step", 0.25)
    early_updates: int = shared("early_updates")
    overlap: bool = shared("overlap")
    warmup: int = shared("warmup")
    replay: int = shared("replay")
    target_rate: float = shared("target_rate", 0.05)
    actor_layer_norm: bool = shared("actor_layer_norm")
    actor_learning_rate: float = shared("actor_learning_rate")
    critic_learning_rate: float = shared("critic_learning_rate")
    critics: int = shared("critics")
    target_noise: float = shared("target_noise")
    policy_delay: int = shared("policy_delay")
    action_penalty: float = shared("action_penalty", 1e-3)
    noise: float = shared("noise", 0.2)
    random_actions: float = shared("random_actions")

    @property
    def uses_reward(self) -> bool:  # type: ignore[override]
        return self.reward == "task"

    def resolved(self, task: Task) -> dict[str, Any]:
        if len(levels := listed(self.levels)) != 2 or levels[UPPER].horizon:
            raise OptionError("hiro has two levels, and only the lower has a horizon.")
        lower = levels[LOWER].over(goal=self.subgoal, horizon=self.horizon, discount=self.discount)
        upper = levels[UPPER].over(goal=self.goal, discount=self.subgoal_discount)
        reward = self.reward or ("distance" if has_end_goal(upper.goal, task) else "task")
        needs_goal = reward != "task" or upper.goal or has_end_goal(None, task)
        goal = fit_end_goal(upper.goal, task) if needs_goal else None
        space, horizon = lower.goal or goal or Goal(), lower.horizon or self.horizon
        if self.replay < 2 * horizon * self.envs:
            raise OptionError("replay must hold two attempts of every environment. Raise it.")
        if self.reach:
            subgoal, reach = fit_subgoal(space, task), self.reach
        else:
            subgoal, reach = _without_speed_limit(space, task, horizon)
        options = {"goal": goal, "subgoal": subgoal, "reward": reward, "reach": reach}
        return options | {
            "horizon": horizon,
            "discount": lower.discount,
            "subgoal_discount": upper.discount,
        }

    @cached_property
    def fitted_levels(self) -> list[Any]:
        subgoal: Any = self.subgoal
        # The levels are of one shape, so an upper level without a goal is shown a constant one.
        goal = self.goal or replace(subgoal, target=np.add(subgoal.low, subgoal.high) / 2)
        return [
            replace(x, goal=g) for x, g in zip(listed(self.levels), (subgoal, goal), strict=True)
        ]

    @cached_property
    def geometry(self) -> GoalLevels:
        kind = PlainGoalLevels if self.paper else GoalLevels
        return kind([level.goal for level in self.fitted_levels], self.spec, self.reach)

    @property
    def layout(self) -> Observations:
        return self.geometry.layout

    @cached_property
    def stack(self) -> Stack:
        rates = self.updates_per_step, self.subgoal_updates_per_step
        return Stack(self, learners_of(self, self.fitted_levels), rates, self.geometry.width)

    @cached_property
    def buffer(self) -> AttemptBuffer[Record]:
        observation, [goal, _], action, _, flag = self.start()
        example = observation, goal, action, np.float32(0), observation, flag, flag
        return AttemptBuffer.of(self, Record._make(example))

    def init(self, generator: np.random.Generator) -> tuple[StackState, ReplayState]:
        normalised = self.normalise_rewards and self.uses_reward
        return self.stack.init(generator, normalised), self.buffer.init()

    def policy_parameters(self, learners: StackState, *, training: bool) -> StackParameters:
        return self.stack.policy_parameters(learners, training=training)

    def start(self) -> Carry:
        shapes = self.layout.size, (2, self.geometry.width), self.geometry.width
        vectors = [np.zeros(shape, np.float32) for shape in shapes]
        return Carry._make((*vectors, np.zeros((), np.int32), np.zeros((), bool)))

    def act(
        self, parameters: StackParameters, carry: Carry, observation: Array, key: Any
    ) -> tuple[Carry, Array]:
        geometry, stack, normaliser = self.geometry, self.stack, parameters.normaliser
        noise = None if key is None else stack.sample_noise(parameters, key)

        def choose(level: int, goal: Array) -> Array:
            inputs = geometry.inputs(normaliser, level, observation[None], goal[None])
            [action] = stack.act(level, actor := stack.of_level(parameters.actors, level), inputs)
            if noise is None:
                return action
            return stack.explore(level, actor, inputs, action, take(noise, level))

        goal, deciding = geometry.end_goal(observation), carry.tries == 0
        [proposed] = geometry.subgoals(UPPER, observation[None], choose(UPPER, goal)[None])
        subgoal = jnp.where(deciding, proposed, carry.goals[LOWER])
        goals, last = jnp.stack([subgoal, goal]), (carry.observation, observation, carry.action)
        action = unstalled(self.stall, normaliser, *last, choose(LOWER, subgoal))
        holds = geometry.spaces.holds(jnp.stack([observation] * 2), goals)
        held = jnp.where(deciding, holds[LOWER] & ~holds[UPPER], carry.held)
        carry = Carry(observation, goals, action, carry.tries, held)
        return carry, action[: self.spec.actions.size]

    def observe(self, carry: Carry, step: Step) -> tuple[Carry, Records]:
        geometry, seen = self.geometry, jnp.stack([step.observation] * 2)
        holds = geometry.spaces.holds(seen, carry.goals)
        success, failed = geometry.outcome(step, carry.goals[UPPER], holds[UPPER])
        distance = geometry.spaces.plain_distance if self.paper else geometry.spaces.distance
        reward = {
            "task": step.reward,
            "distance": -distance(seen, carry.goals)[UPPER],
            "sparse": success - np.float32(1),
        }[str(self.reward)]
        failed &= self.reward != "task" and not self.paper
        # An ending that may have been an arrival, or not, is no more than a cut.
        final = step.terminated & (success | failed | (self.reward == "task" or self.paper))
        row = carry.observation, carry.goals[LOWER], carry.action, reward, step.observation
        interrupted = step.terminated | step.truncated
        interrupted |= geometry.goal_moved(step.observation, carry.goals[UPPER])
        closes = interrupted | (carry.tries + 1 == self.horizon)
        flags = jnp.stack([holds[LOWER], carry.held])
        records = Records(Record(*row, final, failed), closes, flags)
        return carry._replace(tries=jnp.where(closes, 0, carry.tries + 1)), records

    def store(self, replay: ReplayState, records: Records) -> ReplayState:
        closes = records.closes[:, None]
        return self.buffer.extend(replay, records.step, jnp.ones_like(closes), closes)

    def learn(
        self, learners: StackState, replay: ReplayState, steps: Array, key: Array
    ) -> tuple[StackState, Metrics]:
        learners = self.stack.with_statistics(learners, self.buffer.newest(replay, self.rollout))
        actors, _, normaliser = self.policy_parameters(learners, training=True)
        lower_actor = self.stack.of_level(actors, LOWER)

        def sample(level: Any, key: Array) -> Transitions:
            bits = random.bits(key, self.batch)
            batch = jax.lax.cond(
                level == LOWER,
                lambda: self.sample_steps(normaliser, replay, bits),
                lambda: self.sample_attempts(normaliser, replay, bits, lower_actor, key),
            )
            reward = batch.reward / jnp.where(level == LOWER, 1, learners.reward_unit)
            scale = np.float32(self.reward_scale)
            scale = jnp.where(level == LOWER, 1, scale) if self.paper else scale  # type: ignore[assignment]
            return batch._replace(reward=scale * reward)

        has_data = jnp.stack([replay.written.max(), replay.closed.max()]) > 0
        return self.stack.learn(learners, sample, has_data, steps, key)

    def sample_steps(self, normaliser: Normaliser, replay: ReplayState, bits: Array) -> Transitions:
        geometry, space = self.geometry, self.geometry.space(LOWER)
        drawn = self.buffer.sample(replay, bits)
        reward = -space.distance(drawn.next_observation, drawn.goal) / np.float32(self.reach)
        # Every step costs, so an ending must not stop the bootstrap: it would be a way out.
        final = drawn.failed
        if self.paper:
            reward = -space.plain_distance(drawn.next_observation, drawn.goal)
            final = drawn.terminated
        return Transitions(
            inputs=geometry.inputs(normaliser, LOWER, drawn.observation, drawn.goal),
            action=drawn.action,
            reward=jnp.where(drawn.failed, np.float32(-2 / (1 - self.discount)), reward),
            discount=np.float32(self.discount) * ~final,
            next_inputs=geometry.inputs(normaliser, LOWER, drawn.next_observation, drawn.goal),
        )

    def sample_attempts(
        self, normaliser: Normaliser, replay: ReplayState, bits: Array, lower_actor: Any, key: Array
    ) -> Transitions:
        geometry, discount = self.geometry, np.float32(self.subgoal_discount)
        drawn, counts = self.buffer.read_attempts(replay, 0, bits, self.horizon)
        first, last = (jax.tree.map(lambda leaf, at=at: leaf[:, at], drawn) for at in (0, -1))
        weights = counts * (discount ** np.arange(self.horizon, dtype=np.float32))[None]
        onward = discount ** counts.sum(1, jnp.float32)
        if self.paper:  # It discounts by the decision.
            weights, onward = counts, jnp.asarray(discount)
        # After a failure, it is as far from the goal as can be, for ever.
        after = last.failed * onward * np.float32(-2 / (1 - self.subgoal_discount))
        action = geometry.actions(UPPER, first.observation, first.goal)
        if self.correction:
            moved = geometry.move(UPPER, first.observation, last.next_observation)
            candidates = candidates_for(action, moved, random.fold_in(key, 1))
            action = self.likeliest(candidates, drawn, counts, normaliser, lower_actor)

        def inputs(observations: Array) -> Array:
            goals = jax.vmap(geometry.end_goal)(observations)
            return geometry.inputs(normaliser, UPPER, observations, goals)

        return Transitions(
            inputs=inputs(first.observation),
            action=action,
            reward=(weights * drawn.reward).sum(1) + after,
            discount=onward * ~last.terminated,
            next_inputs=inputs(last.next_observation),
        )

    def likeliest(
        self, candidates: Array, drawn: Record, counts: Array, normaliser: Normaliser, actor: Any
    ) -> Array:
        """For each attempt, the candidate under which `actor` acts most as the old one did."""
        geometry, (batch, steps) = self.geometry, counts.shape
        observations = drawn.observation.reshape(batch * steps, -1)

        def error(candidate: Array) -> Array:
            subgoals = jnp.repeat(
                geometry.subgoals(UPPER, drawn.observation[:, 0], candidate), steps, 0
            )
            inputs = geometry.inputs(normaliser, LOWER, observations, subgoals)
            apart = self.stack.act(LOWER, actor, inputs).reshape(batch, steps, -1) - drawn.action
            return (counts * (apart[..., : self.spec.actions.size] ** 2).sum(2)).sum(1)

        return candidates[jax.lax.map(error, candidates).argmin(0), np.arange(batch)]

    def measure(self, records: Records) -> Metrics:
        reached, held = (records.closes[:, None] & records.flags).T
        return {"reached_0": Mean(reached, records.closes), "held_0": Mean(held, records.closes)}

    # The rest is for resuming, reuse, films, reports and the diagnosis.

    def close_episodes(self, replay: ReplayState) -> ReplayState:
        return self.buffer.cut_off(replay)

    def lower_options(self, saved: HIRO, levels: int) -> dict[str, Any]:
        return lower_options(self, saved, levels, ["discount", "reach", "reward_scale", "paper"])

    def adopt(self, learners: StackState, saved: StackState, levels: int) -> StackState:
        return self.stack.adopt(learners, saved, levels)

    def current_subgoals(self, carry: Carry) -> tuple[np.ndarray, ...]:
        return self.geometry.unpadded(carry.goals)[: 1 + (self.goal is not None)]

    def goal_indices(self, level: int, subgoal: Any) -> np.ndarray:
        return self.geometry.spaces.positions[level, : len(subgoal)]

    def counts(self, learners: StackState, replay: ReplayState) -> dict[str, Any]:
        return self.geometry.recent_subgoals(self.buffer, replay)

    def charts(self, experience: dict[str, Any]) -> list[Chart]:
        return level_charts(1, experience["subgoals"])

    @property
    def target(self) -> Any:
        return None if self.goal is None else self.geometry.target

    def with_target(self, target: Array) -> HIRO:
        return self.geometry.retargeted(self, target)

    @property
    def at_target(self) -> Any:
        return self.geometry.at_end_goal if self.geometry.has_own_target else None

    @property
    def guide(self) -> Guide:
        return Guide(2, GOAL_HINTS)


def _without_speed_limit(space: Goal, task: Task, horizon: int) -> tuple[Goal, float]:
    """A subgoal space and a reach. The lower level stops at its subgoal, however fast it can go."""
    task = task.with_function(space.function)
    with task.open() as env:
        moves = fastest_change(env, task.spec, horizon)
    subgoal: Any = fit_subgoal(space, task, moves / _LEAST_REACH)
    moves = moves[positions(subgoal, task.spec.observations)]
    reach = (2 * moves / np.subtract(subgoal.high, subgoal.low)).max()
    return subgoal, round(float(np.clip(reach, _LEAST_REACH, 1)), 3)


def candidates_for(original: Array, moved: Array, key: Array) -> Array:
    """The old subgoal, the move that was really made, and draws around that move."""
    noise = jax.random.normal(key, (_DRAWN_CANDIDATES, *moved.shape), jnp.float32)
    drawn = moved[None] + _CANDIDATE_DEVIATION * noise
    return jnp.clip(jnp.concatenate([original[None], moved[None], drawn]), -1, 1)
