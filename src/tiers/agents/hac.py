"""Hierarchical actor-critic (Levy, Konidaris, Platt and Saenko, arXiv 1712.00948).

The paper's recursion runs here as two sweeps a step: `act` goes down the levels and `observe` goes
up. Replay holds what happened, and `relabelled` makes the three kinds of transition from it.

The rest is in hierarchy/attempts.py (when a level's turn ends), hierarchy/hindsight.py (those
transitions), hierarchy/goal_levels.py (what a level sees) and learners/td3.py (how it learns).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.core import random
from tiers.core.agent import Agent, Mean, Metrics
from tiers.core.charts import Chart
from tiers.core.env import Step
from tiers.core.options import option
from tiers.core.protocols import Guide, Symptom
from tiers.core.shared_options import Activation, Widths, shared
from tiers.envs.goal_fitting import fit_end_goal, fit_subgoal
from tiers.envs.hand_fitting import STILL, fit_objects
from tiers.envs.task import Task
from tiers.errors import OptionError
from tiers.hierarchy.attempts import from_below, natural_horizon, sweep_up
from tiers.hierarchy.goal_levels import GoalLevels, PlainGoalLevels, unstalled
from tiers.hierarchy.hand_levels import HandLevels, hand_defaults, hand_goal
from tiers.hierarchy.hindsight import (
    goal_reward,
    hindsight_action,
    hindsight_goal,
    one_of_three,
    subgoal_test,
)
from tiers.hierarchy.levels import Level, learners_of, listed, lower_options, read_levels
from tiers.hierarchy.reporting import GOAL_HINTS, level_charts, measure_attempts
from tiers.learners.base import Learner, Transitions
from tiers.learners.stack import Stack, StackParameters, StackState
from tiers.networks.normaliser import Normaliser
from tiers.replay.attempts import AttemptBuffer
from tiers.replay.buffer import ReplayState, below
from tiers.spaces.goals import Goal
from tiers.spaces.hands import Hand
from tiers.spaces.observations import Observations

_LONGEST = 10**4
_FIRST_COST = 0.067  # in tries, at which the authors' critics start
_UNMOVED = Symptom(
    "moved",
    (0.02, 1),
    "The achieved goal hardly ever changes: on {:.1%} of steps. Try naming what moves it with "
    "--hand, under two levels; or --demonstrations.",
)


class Carry(NamedTuple):
    """Each level's action in progress. The leading axis is levels."""

    observation: Array  # when the action was chosen
    goal: Array
    action: Array
    tested: Array  # the action is a subgoal under test
    tries: Array  # actions finished in the open attempt
    deciding: Array  # the action is finished, and the level must choose another
    aim: Any = None  # one for the whole hierarchy


class Aim(NamedTuple):
    task_goal: Array
    practising: Array  # that was reached, and the top level pursues a goal drawn at random
    spent: Any = None  # the top level's attempt has ended, and so does the paper's episode


class Record(NamedTuple):
    """One finished action."""

    observation: Array
    goal: Array
    action: Array
    next_observation: Array
    reached: Array  # the level's own goal
    carried_out: Array  # the level below reached this subgoal
    missed: Array  # the subgoal was tested, and the level below spent all its tries in vain
    failed: Array  # the episode terminated short of the task's goal


class Records(NamedTuple):
    tries: Record  # by level
    valid: Array  # the level's action finished on this step
    closes: Array  # and so did its attempt
    held: Array  # its subgoal held already when it was proposed


@dataclass(frozen=True, kw_only=True)
class HAC(Agent):
    """Levels that each set subgoals for the one below, and learn together by hindsight."""

    name = "hac"
    uses_reward = False

    levels: int | Sequence[Level] = option(
        2,
        "how many (k), where 1 is flat DDPG with hindsight; or a list of tiers.Level",
        read=read_levels,
    )
    horizon: int | None = option(
        None, "tries in an attempt (H); from the time limit if unset", 1, _LONGEST
    )
    relative_subgoals: bool = option(True, "propose a subgoal as a move from the present state")
    reach: float = option(0.35, "the furthest that a subgoal lies, in half ranges", 0.001, 2)

    objects: bool | None = option(None, "the goal lies still until touched; measured if unset")
    hand: Hand | None = option(None, "what moves it: the fields of tiers.Hand; found if unset")

    practice: bool = option(True, "where success does not end the episode, train on other goals")
    hindsight_actions: bool = option(True, "replay the subgoal that was really reached")
    hindsight_goals: bool = option(True, "replay attempts with goals that they did reach")
    subgoal_testing: bool = option(True, "penalise subgoals that the level below misses")
    hindsight_share: float = option(0.5, "share of a batch that gets a hindsight goal", 0, 1)
    other_goals: float = option(0.0, "share of the rest that gets another attempt's goal", 0, 1)
    proposal_share: float = option(0.7, "how often a missed subgoal is replayed as proposed", 0, 1)
    earlier_goals: bool = option(False, "draw hindsight goals from before a step as well as after")
    test_rate: float = option(0.3, "share of subgoals that are tested (lambda)", 0, 1)
    penalty_share: float = option(0.02, "how often a missed test is replayed as its penalty", 0, 1)

    discount: float = option(0.98, "weight of the next step's value at level 0 (gamma)", 0, 0.9999)
    subgoal_discount: float | None = option(
        None, "the same above; 1 - 1/horizon if unset", 0, 0.9999
    )
    squash_values: bool = option(False, "bound every value to [-horizon, 0] by a sigmoid")

    updates_per_attempt: int = option(
        0, "updates for each attempt of the top level, in place of those per step", 0, 10**4
    )

    paper: bool = shared("paper")
    goal: Goal | None = shared("goal")
    subgoal: Goal | None = shared("subgoal")
    subgoal_updates_per_step: float = shared("subgoal_updates_per_step")
    subgoal_noise: float = shared("subgoal_noise")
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
    warmup: int = shared("warmup", 200)
    replay: int = shared("replay")
    target_rate: float = shared("target_rate", 0.1)
    actor_layer_norm: bool = shared("actor_layer_norm")
    actor_learning_rate: float = shared("actor_learning_rate", 3e-3)
    critic_learning_rate: float = shared("critic_learning_rate", 3e-3)
    critics: int = shared("critics", 1)
    target_noise: float = shared("target_noise", 0.0)
    policy_delay: int = shared("policy_delay", 1)
    action_penalty: float = shared("action_penalty", 1e-3)
    noise: float = shared("noise")
    random_actions: float = shared("random_actions", 0.1)

    def resolved(self, task: Task) -> dict[str, Any]:
        *lower, top = listed(self.levels)
        goal = fit_end_goal(top.goal or self.goal, task)
        objects, hand = self._objects(goal, task)
        depth, limit = len(lower) + 1, task.time_limit
        defaults = hand_defaults(hand, depth, limit) if hand else {}
        if hand and lower:  # The levels above the hand's share an episode's decisions.
            depth, limit = depth - 1, limit and -(-limit // hand.horizon)
        most = _LONGEST if self.paper or hand else 100  # There, an episode is one attempt.
        horizon = self.horizon or natural_horizon(limit, depth, 1, most)
        options = {name: value for name, value in defaults.items() if name in self.unset} | {
            "objects": objects,
            "hand": hand,
            "goal": goal,
            "subgoal": fit_subgoal(self.subgoal or goal, task),
            "horizon": horizon,
        }
        if isinstance(self.levels, int):
            usual = defaults.get("subgoal_discount", 1 - 1 / horizon)
            discount = usual if self.subgoal_discount is None else self.subgoal_discount
            return options | {"subgoal_discount": discount}
        lower = [
            replace(level, goal=level.goal and fit_subgoal(level.goal, task)) for level in lower
        ]
        return options | {"levels": (*lower, replace(top, goal=None))}

    def _objects(self, goal: Goal, task: Task) -> tuple[bool, Any]:
        own_lowest = listed(self.levels)[0].goal or self.subgoal
        if self.hand and (self.paper or listed(self.levels)[0].goal):
            raise OptionError("A hand sets level 0's goals, so it excludes paper and that goal.")
        if self.objects is False and not self.hand:
            return False, None
        search = isinstance(self.levels, int) and not own_lowest and not self.paper
        return fit_objects(goal, self.hand, task, search, bool(self.objects))

    @cached_property
    def fitted_levels(self) -> list[Any]:
        """Lowest first, each with its goal space, horizon and discount."""
        levels = []
        for index, level in enumerate(given := listed(self.levels)):
            if self.hand and index == 0 < len(given) - 1:
                level = level.over(goal=hand_goal(self.hand, self.goal), horizon=self.hand.horizon)
            level = level.over(
                goal=self.goal if index == len(given) - 1 else self.subgoal,
                horizon=self.horizon,
                discount=self.subgoal_discount if index else self.discount,
            )
            levels.append(level.over(discount=1 - 1 / (level.horizon or 1)))
        return levels

    @cached_property
    def geometry(self) -> GoalLevels:
        goals = [level.goal for level in self.fitted_levels]
        reach = self.reach if self.relative_subgoals else None
        if self.hand:
            return HandLevels(goals, self.spec, reach, self.hand)
        return (PlainGoalLevels if self.paper else GoalLevels)(goals, self.spec, reach)

    @property
    def layout(self) -> Observations:
        return self.geometry.layout

    @cached_property
    def stack(self) -> Stack:
        # Rewards are scaled so that every level's values lie in [-1, 0].
        td3: dict[str, Any] = {"squashed": self.squash_values}
        if self.paper:
            unit = self.fitted_levels[-1].horizon
            td3 |= {"value_unit": unit, "starting_logit": -math.log(unit / _FIRST_COST - 1)}
        learners = learners_of(self, self.fitted_levels, (-1, 0), **td3)
        rates: tuple[float, ...]
        rates = self.updates_per_step, *[self.subgoal_updates_per_step] * (len(learners) - 1)
        rates = (0,) * len(rates) if self.updates_per_attempt else rates
        return Stack(self, learners, rates, self.geometry.width, self.geometry.action_units)

    @cached_property
    def buffer(self) -> AttemptBuffer[Record]:
        observation, goal, action, flag = (leaf[0] for leaf in self.start()[:4])
        example = Record(observation, goal, action, observation, *[flag] * 4)
        return AttemptBuffer.of(self, example, len(self.fitted_levels))

    def init(self, generator: np.random.Generator) -> tuple[StackState, ReplayState]:
        earned = np.zeros((), np.int32) if self.updates_per_attempt else None
        return self.stack.init(generator)._replace(earned=earned), self.buffer.init()

    def policy_parameters(self, learners: StackState, *, training: bool) -> StackParameters:
        return self.stack.policy_parameters(learners, training=training)

    def start(self) -> Carry:
        levels, width = len(self.fitted_levels), self.geometry.width
        vectors = [
            np.zeros((levels, size), np.float32) for size in (self.layout.size, width, width)
        ]
        counters = np.zeros(levels, bool), np.zeros(levels, np.int32), np.ones(levels, bool)
        flag = np.zeros((), bool)
        aim = Aim._make((np.zeros(width, np.float32), flag, flag if self.paper else None))
        return Carry._make((*vectors, *counters, aim))

    def act(
        self, parameters: StackParameters, carry: Carry, observation: Array, key: Any
    ) -> tuple[Carry, Array]:
        """From the top down, each level proposes, and keeps that if it needs a decision."""
        geometry, stack = self.geometry, self.stack

        def decide(above: tuple[Array, Any], level: Any, actor: Any, row: Any) -> tuple[Any, Carry]:
            (goal, under_test), (own, noise, tests) = above, row
            inputs = geometry.inputs(parameters.normaliser, level, observation[None], goal[None])
            [action], tested = stack.act(level, actor, inputs), under_test
            if noise is not None:
                exploring = stack.explore(level, actor, inputs, action, noise)
                action, tested = jnp.where(under_test, action, exploring), under_test | tests
            new = own._replace(observation=observation, goal=goal, action=action, tested=tested)
            kept = jax.tree.map(partial(jnp.where, own.deciding), new, own)
            [subgoal] = geometry.subgoals(level, kept.observation[None], kept.action[None])
            return (subgoal, kept.tested), kept

        noise, tests = (None, None) if key is None else self.sample_exploration(parameters, key)
        aim = Aim(goal := geometry.end_goal(observation), jnp.asarray(False), carry.aim.spent)
        if key is not None and self.practice:
            # Sitting on the goal would fill replay with transitions that teach nothing.
            drawn = geometry.any_end_goal(random.fold_in(key, 2))
            opening = carry.deciding[-1] & (carry.tries[-1] == 0)
            aim = aim._replace(practising=carry.aim.practising)
            goal = jnp.where(aim.practising, jnp.where(opening, drawn, carry.goal[-1]), goal)
        last, rows = (
            (carry.observation[0], observation, carry.action[0]),
            (carry._replace(aim=None), noise, tests),
        )
        _, carry = stack.scan(decide, (goal, np.False_), parameters.actors, rows, reverse=True)
        action = geometry.carried_out(carry.action)
        action = unstalled(self.stall, parameters.normaliser, *last, action)
        actions = jnp.concatenate([action[None], carry.action[1:]])
        return carry._replace(action=actions, aim=aim), action[: self.spec.actions.size]

    def imitate(self, carry: Carry, observation: Array, action: Array, later: Any) -> Carry:
        """Each level has proposed where the episode is once the level below has spent its tries."""
        geometry, seen = self.geometry, observation[None]
        spans = np.cumprod([level.horizon for level in self.fitted_levels[:-1]], dtype=int).tolist()
        goals = [geometry.space(i).achieved(later(span)[0][None]) for i, span in enumerate(spans)]
        actions = [jnp.pad(action, (0, geometry.width - len(action)))[None]]
        actions += [geometry.actions(i, seen, goal) for i, goal in enumerate(goals, 1)]
        chosen = geometry.as_chosen(jnp.concatenate(actions), later([*spans, 1][0])[1])
        goal, deciding = geometry.end_goal(observation), carry.deciding[:, None]
        goals = [jnp.where(deciding[i], x, carry.goal[i - 1][None]) for i, x in enumerate(goals, 1)]
        return carry._replace(
            observation=jnp.where(deciding, seen, carry.observation),
            goal=jnp.concatenate([*goals, goal[None]]),
            action=jnp.where(deciding, chosen, carry.action),
            aim=carry.aim._replace(task_goal=goal, practising=jnp.asarray(False)),
        )

    def sample_exploration(self, parameters: StackParameters, key: Array) -> tuple[Any, Array]:
        """For each level, its noise, and whether it tests the subgoal that it sets."""
        keys = random.split(key)
        bits = random.bits(keys[1], len(self.fitted_levels))
        tests = _happens(bits, self.test_rate * self.subgoal_testing)
        return self.stack.sample_noise(parameters, keys[0]), tests

    def observe(self, carry: Carry, step: Step) -> tuple[Carry, Records]:
        """From the bottom up, a level whose try has finished records it."""
        geometry, level = self.geometry, np.arange(len(self.fitted_levels))
        seen = jnp.broadcast_to(step.observation, carry.observation.shape)
        reached = geometry.spaces.holds(seen, carry.goal)
        task_goal, practising, spent = carry.aim
        pursued = jnp.where(practising, task_goal, carry.goal[-1])
        success, failed = geometry.outcome(step, pursued, reached[-1] & ~practising)
        reached = jnp.where((level == level[-1]) & ~practising, success, reached)
        moved = geometry.goal_moved(step.observation, pursued)

        horizons = np.array([level.horizon for level in self.fitted_levels], np.int32)
        interrupted = step.terminated | step.truncated | moved
        # An object must also stay at its goal, so there arriving ends nothing.
        ending = reached & (self.hand is None)
        stopped, closes, valid, tries = sweep_up(ending, interrupted, carry.tries, horizons)
        record = Record(
            carry.observation,
            carry.goal,
            carry.action,
            seen,
            reached,
            carried_out=from_below(reached, True),
            missed=carry.tested & from_below(closes & ~stopped & ~reached, False),
            failed=jnp.broadcast_to(failed, len(level)),
        )
        held = geometry.spaces.holds(jnp.roll(carry.observation, -1, 0), carry.goal)
        aim = Aim(task_goal, jnp.where(closes[-1], success & ~moved, practising))
        carry = carry._replace(tries=tries, deciding=valid, aim=aim)
        if self.paper:  # An episode is cut off by one more step, from which nothing is learned.
            carry = carry._replace(aim=aim._replace(spent=closes[-1]))
            valid, closes = valid & ~spent, closes & ~spent
        return carry, Records(record, valid, closes, held)

    @property
    def gives_up(self) -> Any:
        return (lambda carry: carry.aim.spent) if self.paper else None

    def store(self, replay: ReplayState, records: Records) -> ReplayState:
        return self.buffer.extend(replay, records.tries, records.valid, records.closes)

    def learn(
        self, learners: StackState, replay: ReplayState, steps: Array, key: Array
    ) -> tuple[StackState, Metrics]:
        learners = self.stack.with_statistics(learners, self.buffer.newest(replay, self.rollout))
        sample = partial(self.sample, learners.normaliser, replay)
        if self.updates_per_attempt:
            earned = self.updates_per_attempt * replay.closed[-1].sum()
            # Like the authors, wait for a batch: a try makes about four of their transitions.
            ready = (4 * replay.written.sum(1) >= self.batch) & (steps >= self.warmup)
            learners = self.stack.owing(learners, earned, ready)
        return self.stack.learn(learners, sample, replay.written.max(1) > 0, steps, key)

    def sample(
        self, normaliser: Normaliser, replay: ReplayState, level: Any, key: Array
    ) -> Transitions:
        tries, reward, discount = self.relabelled(replay, level, key)
        return Transitions(
            inputs=self.geometry.inputs(normaliser, level, tries.observation, tries.goal),
            action=tries.action,
            reward=reward / -self.lowest_value(level),
            discount=discount,
            next_inputs=self.geometry.inputs(normaliser, level, tries.next_observation, tries.goal),
        )

    def relabelled(
        self, replay: ReplayState, level: Any, key: Array
    ) -> tuple[Record, Array, Array]:
        """Tries with the goals and actions to learn from; and their rewards and discounts."""
        buffer, space = self.buffer, self.geometry.space(level)
        try_bits, goal_bits, *draws = random.bits(key, 5 + bool(self.other_goals), self.batch)
        place = buffer.draw(replay, level, try_bits)
        tries = buffer.read(replay, place)

        if self.other_goals:
            others = jnp.roll(tries.goal, 1, 0)
            # Above a hand, that is. Another attempt's place for the hand is out of its reach.
            suits = (level > 0) | (self.hand is None or len(self.fitted_levels) == 1)
            chosen = _happens(draws[3], self.other_goals) & suits
            arrival = space.holds(tries.next_observation, others)
            goal, reached = hindsight_goal(tries.goal, tries.reached, others, arrival, chosen)
            tries = tries._replace(goal=goal, reached=reached)

        if self.hindsight_goals:
            first, last = buffer.attempt_of(replay, place)
            other = place._replace(row=self.hindsight_try(first, place.row, last, goal_bits))
            later = space.achieved(buffer.read(replay, other).next_observation)
            arrival, chosen = (
                space.holds(tries.next_observation, later),
                _happens(draws[0], self.hindsight_share),
            )
            goal, reached = hindsight_goal(tries.goal, tries.reached, later, arrival, chosen)
            tries = tries._replace(goal=goal, reached=reached)

        penalised = tries.missed & _happens(draws[1], self.penalty_share)
        if self.paper and self.hindsight_goals:  # Its penalties keep the goal that was pursued.
            penalised &= ~chosen
        if self.hindsight_actions and len(self.fitted_levels) > 1:
            achieved = self.geometry.in_hindsight(
                level, tries.observation, tries.next_observation, tries.action
            )
            # In hindsight no subgoal lies behind a wall, so only proposals show that those fail.
            as_proposed = tries.carried_out | penalised | _happens(draws[2], self.proposal_share)
            tries = tries._replace(action=hindsight_action(tries.action, achieved, as_proposed))

        discount = jnp.array([own.discount for own in self.fitted_levels], np.float32)[level]
        lowest = self.lowest_value(level)
        reward, onward = goal_reward(tries.reached, tries.failed, discount, lowest)
        if isinstance(self.geometry, HandLevels):
            onward = discount * ~tries.failed
            if len(self.fitted_levels) > 1:
                nearness = self.geometry.nearness(tries.next_observation, tries.goal)
                reward = jnp.where((level == 0) & ~tries.failed, nearness, reward)
        return tries, *subgoal_test(reward, onward, penalised, lowest)

    def hindsight_try(self, first: Array, own: Array, last: Array, bits: Array) -> Array:
        """For each try `own`, which of its attempt's gives it a goal. `bits` are random uint32."""
        if self.paper:
            return one_of_three(first, last, bits)
        start = first if self.earlier_goals else own
        return start + below(bits, last - start + 1)

    def lowest_value(self, level: Any) -> Array:
        """That of never arriving. Any higher, and far goals would all look alike."""
        sizes = [
            x.horizon if self.squash_values else 1 / (1 - x.discount) for x in self.fitted_levels
        ]
        return -jnp.array(sizes, np.float32)[level]

    def measure(self, records: Records) -> Metrics:
        metrics = measure_attempts(records.closes, records.tries.reached, records.held)
        if self.objects:
            space, tries = self.geometry.space(-1), records.tries
            before, after = (
                space.achieved(x[:, 0]) for x in (tries.observation, tries.next_observation)
            )
            moved = (abs(space.offset(before, after)) > STILL * space.tolerance).any(1)
            metrics["moved"] = Mean(moved, jnp.ones_like(moved))
        return metrics

    # The rest is for resuming, reuse, films, reports and the diagnosis.

    def close_episodes(self, replay: ReplayState) -> ReplayState:
        return self.buffer.cut_off(replay)

    def lower_options(self, saved: HAC, levels: int) -> dict[str, Any]:
        names = ["squash_values", "discount", "paper", "objects", "hand"]
        names += ["horizon", "relative_subgoals", "reach", "subgoal_discount"] * (levels > 1)
        options = lower_options(self, saved, levels, names)
        # The hand has its own space, so `subgoal` is that of the levels above it.
        return options | {"subgoal": saved.subgoal} if saved.hand else options

    def adopt(self, learners: StackState, saved: StackState, levels: int) -> StackState:
        return self.stack.adopt(learners, saved, levels)

    def current_subgoals(self, carry: Carry) -> tuple[np.ndarray, ...]:
        return self.geometry.unpadded(carry.goal)

    def goal_indices(self, level: int, subgoal: Any) -> np.ndarray:
        return self.geometry.spaces.positions[level, : len(subgoal)]

    def counts(self, learners: StackState, replay: ReplayState) -> dict[str, Any]:
        return self.geometry.recent_subgoals(self.buffer, replay)

    def charts(self, experience: dict[str, Any]) -> list[Chart]:
        return level_charts(len(self.fitted_levels), experience.get("subgoals"))

    @property
    def target(self) -> Any:
        return self.geometry.target

    def with_target(self, target: Array) -> HAC:
        return self.geometry.retargeted(self, target)

    @property
    def at_target(self) -> Any:
        return self.geometry.at_end_goal if self.geometry.has_own_target else None

    @property
    def guide(self) -> Guide:
        depth = len(listed(self.levels))
        return Guide(depth, GOAL_HINTS, [(-1, 0)] * depth, symptoms=[_UNMOVED])


def _happens(bits: Array, probability: float) -> Array:
    return bits >> 8 < np.uint32(probability * 2**24)
