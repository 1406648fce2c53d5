"""Hierarchical Q-learning, the discrete form of HAC (Levy et al., arXiv 1712.00948).

Reaching a goal is worth 1 and nothing else pays, so a value is the discount raised to the number
of actions still needed. Level 0 starts optimistic, at 1, and the levels above at 0.
"""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.core import random
from tiers.core.agent import Agent, Mean, Metrics
from tiers.core.charts import Chart
from tiers.core.env import Step
from tiers.core.options import option
from tiers.core.protocols import Guide
from tiers.core.shared_options import shared
from tiers.envs.task import Task
from tiers.errors import OptionError, TaskError
from tiers.hierarchy.attempts import natural_horizon, sweep_up
from tiers.hierarchy.reporting import level_charts, measure_attempts
from tiers.learners.epsilon_greedy import EPSILON_HINTS, among, annealed_epsilon, best_allowed
from tiers.learners.tables import Change, in_turn, towards
from tiers.replay.buffer import ReplayBuffer, ReplayState
from tiers.replay.visits import Visits, counts_chart, visit_charts
from tiers.spaces.actions import DiscreteActions
from tiers.spaces.observations import Observations
from tiers.spaces.states import States, check_table, goal_columns
from tiers.spaces.subgoals import State, as_state

_LONGEST_TRAIL = 10_000


class SubgoalTable(NamedTuple):
    """A table whose actions are states. Searching a row costs too much, so the best is kept."""

    values: Any  # [states, subgoals, goals]
    best_value: Any  # [states, goals]
    best: Any  # the subgoal that has it, or -1 while none has any value

    def changes(
        self, states: Array, subgoal: Array, target: Array, rate: float, search: bool = False
    ) -> SubgoalTable:
        """For one subgoal, several states and every goal."""
        change, _ = towards(self.values, (states, subgoal), target[None], rate)
        if search:
            rows = self.values[states].at[:, subgoal].set(change.values)
            found = rows.max(1), jnp.where(rows.any(1), rows.argmax(1), -1)
            return SubgoalTable(change, *(Change((states,), one) for one in found))
        best_value, best = self.best_value[states], self.best[states]
        # If the best one falls, a better one takes over when it is next updated.
        leads = (change.values > best_value) | (best == subgoal)
        return SubgoalTable(
            change,
            Change((states,), jnp.where(leads, change.values, best_value)),
            Change((states,), jnp.where(leads, subgoal, best)),
        )


class Learners(NamedTuple):
    shortfall: Array  # level 0's values less 1, by [state, action, goal], so that zeros start it
    upper: tuple[SubgoalTable, ...]
    epsilon: Array
    visits: dict[str, Array]
    pursued: Array  # steps spent on each subgoal, by the level that pursued it


class Parameters(NamedTuple):
    shortfall: Array
    best: tuple[Array, ...]
    epsilon: Array


class Carry(NamedTuple):
    trail: Array  # the states acted in, latest first; `states.count` before the episode began
    action: Array
    goals: Array  # this and the rest have an entry for each level
    tries: Array
    deciding: Array
    held: Array  # the goal was the present state when it was set


class Record(NamedTuple):
    trail: Array
    action: Array
    next_observation: Array
    dead_end: Array
    goals: Array


class Records(NamedTuple):
    record: Record
    reached: Array
    closes: Array
    held: Array


@dataclass(frozen=True, kw_only=True)
class HierQ(Agent):
    """Tables that each name a state for the level below to reach, and learn every goal at once."""

    name = "hierq"
    uses_reward = False
    tabular = True
    action_kinds = (DiscreteActions,)

    levels: int = option(2, "levels in the hierarchy; 1 is flat Q-learning of all goals", 1, 4)
    horizon: int | None = option(None, "tries in an attempt; from the time limit if unset", 1, 1000)
    target: State | None = option(
        None, "the state to reach, if there is no desired_goal", read=as_state
    )
    learning_rate: float = option(0.5, "the share of an error that an update mends", 0, 1)

    paper: bool = shared("paper")
    discount: float = shared("discount", 0.9)
    epsilon: float = shared("epsilon", 0.1)
    epsilon_steps: int = shared("epsilon_steps", 1000)
    rollout: int = shared("rollout", 2)
    frozen_levels: int = shared("frozen_levels")

    def resolved(self, task: Task) -> dict[str, Any]:
        states, goals = _states_and_goals(task.spec.observations.numbered)
        widths = task.spec.actions.size + (self.levels - 1) * (goals.count + 2)
        check_table(self.name, task.name, states, states.count * goals.count * widths)
        if self.target is None and not len(goal_columns(task.spec.observations.numbered)[1]):
            raise TaskError(
                f"{task.name} has no goal to pursue. Name a state, as in target=47 or --target 47, "
                "or train hdqn."
            )
        if self.target is not None and not goals.contains(self.target):
            low, high = goals.values([0, goals.count - 1]).tolist()
            raise TaskError(
                f"The target {list(self.target)} lies outside the observation space of "
                f"{task.name}, which runs from {low} to {high}."
            )
        horizon = self.horizon or natural_horizon(task.time_limit, self.levels, 1 / 4)
        if horizon ** (self.levels - 1) > _LONGEST_TRAIL:
            raise OptionError(
                f"A subgoal of the top level may lie {_LONGEST_TRAIL:,} steps away at most, not "
                f"{horizon ** (self.levels - 1):,}. Lower horizon or levels."
            )
        return {"horizon": horizon}

    @property
    def layout(self) -> Observations:
        return self.spec.with_mask(self.spec.observations.numbered)

    @cached_property
    def visits(self) -> Visits:
        return Visits(self.spec.observations.numbered)

    @cached_property
    def states(self) -> States:
        return _states_and_goals(self.spec.observations.numbered)[0]

    @cached_property
    def goals(self) -> States:
        return _states_and_goals(self.spec.observations.numbered)[1]

    @cached_property
    def buffer(self) -> ReplayBuffer[Record]:
        trail, action, goals, *_ = self.start()
        example = trail, action, np.zeros(self.layout.size, np.float32), np.False_, goals
        return ReplayBuffer(Record._make(example), self.envs, self.rollout)

    def lower_options(self, saved: HierQ, levels: int) -> dict[str, Any]:
        return {"discount": saved.discount} | ({"horizon": saved.horizon} if levels > 1 else {})

    def adopt(self, learners: Learners, saved: Learners, levels: int) -> Learners:
        upper = *saved.upper[: levels - 1], *learners.upper[levels - 1 :]
        return learners._replace(shortfall=saved.shortfall, upper=upper)

    def init(self, generator: np.random.Generator) -> tuple[Learners, ReplayState]:
        states, goals = self.states.count, self.goals.count

        def upper() -> SubgoalTable:
            values = np.zeros((states, goals, goals), np.float32)
            best = np.zeros((states, goals), np.float32), np.full((states, goals), -1, np.int32)
            return SubgoalTable._make((values, *best))

        shortfall = np.zeros((states, self.spec.actions.size, goals), np.float32)
        tables = shortfall, tuple(upper() for _ in range(1, self.levels))
        pursued = np.zeros((self.levels - 1, goals), np.int32)
        arrays = *tables, np.ones((), np.float32), self.visits.init(), pursued
        return Learners._make(arrays), self.buffer.init()

    def policy_parameters(self, learners: Learners, *, training: bool) -> Parameters:
        shortfall = learners.shortfall
        if self.spec.masked and not training:  # Given no mask, it keeps to what was once allowed.
            shortfall = shortfall - np.float32(2) * (shortfall == 0).all(2, keepdims=True)
        return Parameters(shortfall, tuple(t.best for t in learners.upper), learners.epsilon)

    def start(self) -> Carry:
        trail = np.full(self._reach(self.levels - 1), self.states.count, np.int32)
        goals, tries = np.zeros((2, self.levels), np.int32)
        flags = np.ones(self.levels, bool), np.zeros(self.levels, bool)
        return Carry._make((trail, np.zeros((), np.int32), goals, tries, *flags))

    def act(
        self, parameters: Parameters, carry: Carry, observation: Array, key: Any
    ) -> tuple[Carry, Array]:
        state, goals = self.states.index(observation), [self._end_goal(observation)]
        if key is not None:
            key, subgoal_key = random.split(key)
            explores, places = random.uniform(subgoal_key, (2, self.levels))
        for level in reversed(range(1, self.levels)):
            best = parameters.best[level - 1][state, goals[0]]
            # A level that knows no way to its goal hands the goal down. The paper's has a tie.
            subgoal = jnp.where(best < 0, 0 if self.paper else goals[0], best)
            if key is not None:
                anywhere = (places[level] * self.goals.count).astype(jnp.int32)
                drawn = (explores[level] < parameters.epsilon) | ((best < 0) & bool(self.paper))
                subgoal = jnp.where(drawn, anywhere, subgoal)
            goals.insert(0, jnp.where(carry.deciding[level], subgoal, carry.goals[level - 1]))
        values = parameters.shortfall[state, :, goals[0]]
        action = best_allowed(values, parameters.epsilon, key, self.layout.allowed(observation))
        trail = jnp.concatenate([state[None], carry.trail[:-1]])
        here = jnp.stack(goals) == self.goals.index(observation)
        held = jnp.where(jnp.roll(carry.deciding, -1), here, carry.held)
        return carry._replace(trail=trail, action=action, goals=jnp.stack(goals), held=held), action

    def observe(self, carry: Carry, step: Step) -> tuple[Carry, Records]:
        reached = carry.goals == self.goals.index(step.observation)
        moved = self._end_goal(step.observation) != carry.goals[-1]
        interrupted = step.terminated | step.truncated | moved
        _, closes, finished, tries = sweep_up(reached, interrupted, carry.tries, self.horizon)
        # Where the goal moves between episodes, others go on from the state that ended this one.
        dead_end = step.terminated & ~(reached[-1] & (self.target is None))
        record = Record(carry.trail, carry.action, step.observation, dead_end, carry.goals)
        records = Records(record, reached, closes, carry.held)
        return carry._replace(tries=tries, deciding=finished), records

    def store(self, replay: ReplayState, records: Records) -> ReplayState:
        return self.buffer.append(replay, records.record)

    def learn(
        self, learners: Learners, replay: ReplayState, steps: Array, key: Array
    ) -> tuple[Learners, Metrics]:
        def update(tables: tuple[Array, Any], record: Record) -> tuple[Any, Array]:
            after = self.states.index(record.next_observation)
            arrival = self.goals.index(record.next_observation)

            def target(future: Array) -> Array:
                onward = self.discount * ~record.dead_end * future
                return jnp.where(arrival == np.arange(self.goals.count), 1, onward)

            shortfall, upper = tables
            allowed = self.layout.allowed(record.next_observation)
            wanted = target(1 + among(shortfall[after], allowed).max(0)) - 1
            rates = [
                self.learning_rate * (level >= self.frozen_levels) for level in range(self.levels)
            ]
            lowest, errors = towards(shortfall, (record.trail[0], record.action), wanted, rates[0])
            # In hindsight, each state that the level below could have come from chose this one.
            above = tuple(
                table.changes(
                    record.trail[: self._reach(level)],
                    arrival,
                    target(table.best_value[after]),
                    rates[level],
                    self.paper,
                )
                for level, table in enumerate(upper, 1)
            )
            return (lowest, above), jnp.mean(errors**2)

        newest = self.buffer.newest(replay, self.rollout)
        (shortfall, upper), loss = in_turn(update, (learners.shortfall, learners.upper), newest)
        visits = self.visits.add(learners.visits, newest.next_observation)
        metrics = {"critic_loss_0": Mean(loss, len(newest.action))}
        pursued = learners.pursued
        if self.levels > 1:
            pursued = pursued.at[np.arange(self.levels - 1)[None], newest.goals[:, :-1]].add(1)
        return Learners(shortfall, upper, annealed_epsilon(self, steps), visits, pursued), metrics

    def _reach(self, level: int) -> int:
        """The most steps that one action of a level can take."""
        return (self.horizon or 1) ** level

    def _end_goal(self, observation: Array) -> Array:
        if self.target is not None:
            return jnp.int32(self.goals.number(jnp.asarray(self.target)))
        return self.goals.number(observation[goal_columns(self.layout)[1]])

    def measure(self, records: Records) -> Metrics:
        return measure_attempts(records.closes, records.reached, records.held)

    def with_target(self, target: Array) -> HierQ:
        vars(aimed := copy(self))["target"] = target
        return aimed

    def check_goal(self, parameters: Parameters, goal: np.ndarray) -> None:
        if not self.goals.contains(goal.tolist()):
            raise OptionError(f"The goal {goal.tolist()} is not one of the task's states.")

    def current_subgoals(self, carry: Carry) -> tuple[np.ndarray, ...]:
        return tuple(self.goals.values(np.array(carry.goals)))

    def goal_indices(self, level: int, subgoal: Any) -> np.ndarray:
        return self.goals.columns

    def counts(self, learners: Learners, replay: ReplayState) -> dict[str, Any]:
        return {"visits": learners.visits, "pursued": learners.pursued}

    def experience(self, counts: dict[str, Any]) -> dict[str, Any]:
        pursued = counts["pursued"].reshape(self.levels - 1, *self.goals.shape)
        return {"visits": self.visits.shaped(counts["visits"]), "pursued": pursued}

    def charts(self, experience: dict[str, Any]) -> list[Chart]:
        pursued = enumerate(experience["pursued"])
        places = [
            counts_chart(f"Where level {level}'s subgoals fall", own) for level, own in pursued
        ]
        return [*level_charts(self.levels), *places, *visit_charts(experience["visits"])]

    @property
    def guide(self) -> Guide:
        hints = EPSILON_HINTS | {"unreached": "a longer --horizon, or a lower --epsilon"}
        judged_by = "success" if self.target is None else f"reached_{self.levels - 1}"
        return Guide(self.levels, hints, success_metric=judged_by)


def _states_and_goals(layout: Observations) -> tuple[States, States]:
    """The task's goal is kept out of the state, so that each step teaches every goal."""
    achieved, desired = goal_columns(layout)
    states = States(layout, np.setdiff1d(np.arange(layout.size), desired))
    return states, States(layout, achieved) if len(achieved) else states
