"""Hierarchical actor-critic (Levy, Konidaris, Platt and Saenko, arXiv 1712.00948).

The paper's recursion runs here as two sweeps a step: `act` goes down the levels and `observe` goes
up. Replay holds what happened, and `sample` makes the three kinds of transition from it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers import chance
from tiers.agents.actor_critic import Acting, ActorCritic, Exploration
from tiers.agents.attempts import (
    attempt_metrics,
    from_below,
    measure_attempts,
    natural_horizon,
    sweep_up,
)
from tiers.agents.base import Means
from tiers.agents.goal_levels import GoalLevels
from tiers.agents.options import inherited, option
from tiers.agents.subgoal_setting import SubgoalSetting, by_level
from tiers.envs.goal_fitting import fit_end_goal, fit_subgoal
from tiers.envs.protocol import Step
from tiers.envs.task import Task
from tiers.learners.normaliser import Normaliser
from tiers.learners.td3 import TD3Learner, Transitions
from tiers.memory.attempt_ring import AttemptReplay
from tiers.memory.ring import Rings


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
    rows: Record
    valid: Array  # the level's action finished on this step
    closes: Array  # and so did its attempt
    held: Array  # its subgoal held already when it was proposed


class Dice(NamedTuple):
    """One step's chance, for each level."""

    exploration: Exploration
    tests: Array


@final
@dataclass(frozen=True, kw_only=True)
class HAC(SubgoalSetting):
    """Levels that each set subgoals for the one below, and learn together by hindsight."""

    name = "hac"
    uses_reward = False

    levels: int = option(2, "levels in the hierarchy; 1 is flat DDPG with hindsight", 1, 6)
    horizon: int | None = option(
        None, "tries in an attempt; from the time limit if unset", 1, 10**4
    )
    relative_subgoals: bool = option(True, "propose a subgoal as a move from the present state")

    practice: bool = option(True, "where success does not end the episode, train on other goals")
    hindsight_actions: bool = option(True, "replay the subgoal that was really reached")
    hindsight_goals: bool = option(True, "replay attempts with goals that they did reach")
    subgoal_testing: bool = option(True, "penalise subgoals that the level below misses")
    hindsight_share: float = option(0.5, "share of a batch that gets a hindsight goal")
    proposal_share: float = option(0.7, "how often a missed subgoal is replayed as proposed")
    earlier_goals: bool = option(False, "draw hindsight goals from before a step as well as after")
    test_rate: float = option(0.3, "share of subgoals that are tested")
    penalty_share: float = option(0.02, "how often a missed test is replayed as its penalty")

    discount: float = option(0.98, "weight of the next step's value at level 0", 0, 0.9999)
    subgoal_discount: float | None = option(
        None, "the same above; 1 - 1/horizon if unset", 0, 0.9999
    )
    squash_values: bool = option(False, "bound every value to [-horizon, 0] by a sigmoid")

    batch: int = inherited(ActorCritic, "batch", 64)
    updates_per_step: float = inherited(ActorCritic, "updates_per_step", 0.25)
    warmup: int = inherited(ActorCritic, "warmup", 200)
    actor_learning_rate: float = inherited(ActorCritic, "actor_learning_rate", 3e-3)
    critic_learning_rate: float = inherited(ActorCritic, "critic_learning_rate", 3e-3)
    decay_updates: int = inherited(ActorCritic, "decay_updates", 20_000)
    critics: int = inherited(ActorCritic, "critics", 1)
    target_rate: float = inherited(ActorCritic, "target_rate", 0.1)
    target_noise: float = inherited(ActorCritic, "target_noise", 0.0)
    policy_delay: int = inherited(ActorCritic, "policy_delay", 1)
    action_penalty: float = inherited(ActorCritic, "action_penalty", 1e-3)
    random_actions: float = inherited(ActorCritic, "random_actions", 0.1)

    def resolved(self, task: Task) -> dict[str, Any]:
        goal = fit_end_goal(self.goal, task)
        subgoal = fit_subgoal(self.subgoal or goal, task)
        horizon = self.horizon or natural_horizon(task.time_limit, self.levels, 1)
        discount = 1 - 1 / horizon if self.subgoal_discount is None else self.subgoal_discount
        return {"goal": goal, "subgoal": subgoal, "horizon": horizon, "subgoal_discount": discount}

    @cached_property
    def geometry(self) -> GoalLevels:
        goals = [self.subgoal] * (self.levels - 1) + [self.goal]
        return GoalLevels(goals, self.spec, self.reach if self.relative_subgoals else None)

    @cached_property
    def learner(self) -> TD3Learner:
        sizes = self.geometry.input_size, self.geometry.width
        return self._learner(*sizes, "squashed" if self.squash_values else "clipped")

    @cached_property
    def memory(self) -> AttemptReplay[Record]:
        observation, goal, action, flag = (leaf[0] for leaf in self.start()[:4])
        example = Record(observation, goal, action, observation, *[flag] * 4)
        return AttemptReplay(example, self.levels, self.envs, self.capacity)

    @property
    def depth(self) -> int:
        return self.levels

    @property
    def value_bounds(self) -> tuple[tuple[float, float], ...]:
        return ((-1, 0),) * self.levels

    def lower_options(self, levels: int) -> dict[str, Any]:
        names = ["squash_values", "discount"]
        if levels > 1:
            names += ["horizon", "relative_subgoals", "reach", "subgoal_discount"]
        return super().lower_options(levels) | {name: getattr(self, name) for name in names}

    def start(self) -> Carry:
        levels, width = self.levels, self.geometry.width
        sizes = self.spec.observations.size, width, width
        vectors = [np.zeros((levels, size), np.float32) for size in sizes]
        counters = np.zeros(levels, bool), np.zeros(levels, np.int32), np.ones(levels, bool)
        aim = Aim._make((np.zeros(width, np.float32), np.zeros((), bool)))
        return Carry._make((*vectors, *counters, aim))

    def act(
        self, acting: Acting, carry: Carry, observation: Array, key: Any
    ) -> tuple[Carry, Array]:
        def decide(above: tuple[Array, Any], level: Any) -> tuple[tuple[Array, Any], Carry]:
            goal, under_test = above
            actor, space, own, dice = level
            action = self.propose(acting.normaliser, actor, space, observation, goal)
            tested = under_test
            if dice is not None:
                action = jnp.where(under_test, action, dice.exploration(action))
                tested = under_test | dice.tests
            new = own._replace(observation=observation, goal=goal, action=action, tested=tested)
            kept = jax.tree.map(lambda new, old: jnp.where(own.deciding, new, old), new, own)
            subgoal = self.geometry.subgoals(kept.observation[None], kept.action[None])[0]
            return (subgoal, kept.tested), kept

        dice = None if key is None else self.roll(acting, key)
        aim = Aim(goal := self.geometry.end_goal(observation), jnp.asarray(False))
        if key is not None and self.practice:
            # Sitting on the goal would fill replay with rows that teach nothing.
            drawn = self.geometry.any_end_goal(chance.fold_in(key, 2))
            opening = carry.deciding[-1] & (carry.tries[-1] == 0)
            aim = aim._replace(practising=carry.aim.practising)
            goal = jnp.where(aim.practising, jnp.where(opening, drawn, carry.goal[-1]), goal)
        levels = acting.actors, self.geometry.spaces, carry._replace(aim=None), dice
        last = carry.observation[0], observation, carry.action[0]
        _, carry = jax.lax.scan(decide, (goal, np.False_), levels, reverse=True)
        action = self.unstalled(acting.normaliser, *last, carry.action[0])
        actions = jnp.concatenate([action[None], carry.action[1:]])
        return carry._replace(action=actions, aim=aim), action[: self.spec.actions.size]

    def roll(self, acting: Acting, key: Array) -> Dice:
        keys = chance.split(key)
        bits = chance.bits(keys[1], self.levels)
        tests = _happens(bits, self.test_rate * self.subgoal_testing)
        return Dice(self.exploration(acting, keys[0]), tests)

    def observe(self, carry: Carry, step: Step) -> tuple[Carry, Records]:
        spaces, level = self.geometry.spaces, np.arange(self.levels)
        seen = jnp.broadcast_to(step.observation, carry.observation.shape)
        reached = spaces.holds(seen, carry.goal)
        task_goal, practising = carry.aim
        success = self.is_success(step, reached[-1] & ~practising)
        reached = jnp.where((level == level[-1]) & ~practising, success, reached)
        pursued = jnp.where(practising, task_goal, carry.goal[-1])
        moved = self.geometry.goal_moved(step.observation, pursued)

        interrupted = step.terminated | step.truncated | moved
        stopped, closes, valid, tries = sweep_up(reached, interrupted, carry.tries, self.horizon)
        rows = Record(
            carry.observation,
            carry.goal,
            carry.action,
            seen,
            reached,
            carried_out=from_below(reached, True),
            missed=carry.tested & from_below(closes & ~stopped, False),
            failed=jnp.broadcast_to(self.is_failure(step, success, pursued), self.levels),
        )
        held = spaces.holds(jnp.roll(carry.observation, -1, 0), carry.goal)
        aim = Aim(task_goal, jnp.where(closes[-1], success & ~moved, practising))
        carry = carry._replace(tries=tries, deciding=valid, aim=aim)
        return carry, Records(rows, valid, closes, held)

    def store(self, memory: Rings, records: Records) -> Rings:
        return self.memory.extend(memory, records.rows, records.valid, records.closes)

    def sample(
        self, normaliser: Normaliser, rings: Rings, level: Array, key: Array
    ) -> tuple[Transitions, Array]:
        geometry, space = self.geometry, self.geometry.space(level)
        rows, reward, discount = self.relabelled(rings, level, key)
        # Scaled so that every level's values lie in [-1, 0].
        batch = Transitions(
            inputs=geometry.inputs(normaliser, space, rows.observation, rows.goal),
            action=rows.action,
            reward=reward / -self._lowest_value(level),
            discount=discount,
            next_inputs=geometry.inputs(normaliser, space, rows.next_observation, rows.goal),
        )
        return batch, geometry.used_actions(level)

    def relabelled(self, rings: Rings, level: Array, key: Array) -> tuple[Record, Array, Array]:
        """A batch of rows with the goals and actions to learn from; their rewards and discounts."""
        memory, geometry, space = self.memory, self.geometry, self.geometry.space(level)
        row_bits, goal_bits, *coins = chance.bits(key, 5, self.batch)
        place = memory.draw(rings, level, row_bits)
        rows = memory.read(rings, place)

        if self.hindsight_goals:
            other = memory.draw_from_attempt(rings, place, goal_bits, self.earlier_goals)
            goal = space.achieved(memory.read(rings, other).next_observation)
            reached = space.holds(rows.next_observation, goal)
            chosen = _happens(coins[0], self.hindsight_share)
            rows = rows._replace(
                goal=jnp.where(chosen[:, None], goal, rows.goal),
                reached=jnp.where(chosen, reached, rows.reached),
            )

        penalised = rows.missed & _happens(coins[1], self.penalty_share)
        if self.hindsight_actions and self.levels > 1:
            arrival = geometry.subgoal_space.achieved(rows.next_observation)
            real = geometry.actions(rows.observation, arrival)
            # In hindsight no subgoal lies behind a wall, so only proposals show that those fail.
            as_proposed = rows.carried_out | penalised | _happens(coins[2], self.proposal_share)
            rows = rows._replace(action=jnp.where(as_proposed[:, None], rows.action, real))

        # Merely ending the bootstrap at a failure would make crashing the cheapest way out.
        worst = penalised | (rows.failed & ~rows.reached)
        reward = jnp.where(worst, self._lowest_value(level), rows.reached - np.float32(1))
        discount = by_level(level, self.discount, self.subgoal_discount)
        return rows, reward, discount * ~(worst | rows.reached)

    def _lowest_value(self, level: Array) -> Array:
        """That of never arriving. Any higher, and far goals would all look alike."""
        if self.squash_values:
            return -by_level(level, self.horizon, self.horizon)
        upper: Any = self.subgoal_discount
        return -by_level(level, 1 / (1 - self.discount), 1 / (1 - upper))

    @property
    def record_metrics(self) -> tuple[str, ...]:
        return attempt_metrics(self.levels)

    def measure(self, records: Records) -> Means:
        return measure_attempts(records.closes, records.rows.reached, records.held)

    def pursuits(self, carry: Carry) -> tuple[np.ndarray, ...]:
        return self.geometry.unpadded(carry.goal)


def _happens(bits: Array, probability: float) -> Array:
    return bits >> 8 < np.uint32(probability * 2**24)
