"""Hierarchical Q-learning, the discrete form of HAC (Levy et al., arXiv 1712.00948).

Reaching a goal is worth 1 and nothing else pays, so a value is the discount raised to the number
of actions still needed. Level 0 starts optimistic, at 1, and the levels above at 0.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, final

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers import chance
from tiers.agents.attempts import attempt_metrics, measure_attempts, natural_horizon, sweep_up
from tiers.agents.base import Means
from tiers.agents.discrete import Discrete, choose
from tiers.agents.options import inherited, option
from tiers.agents.reusable import Reusable
from tiers.agents.tables import check_table
from tiers.envs.protocol import Step
from tiers.envs.spaces import Observations
from tiers.envs.states import States, goal_columns
from tiers.envs.subgoals import State
from tiers.envs.task import Task
from tiers.errors import OptionError, TaskError
from tiers.learners.tabular import SubgoalTable, in_turn, towards
from tiers.memory.ring import Replay, Rings

_LONGEST_TRAIL = 10_000


class Learners(NamedTuple):
    shortfall: Array  # level 0's values less 1, by [state, action, goal], so that zeros start it
    upper: tuple[SubgoalTable, ...]
    epsilon: Array
    visits: dict[str, Array]
    pursued: Array  # steps spent on each subgoal, by the level that pursued it


class Acting(NamedTuple):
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
    row: Record
    reached: Array
    closes: Array
    held: Array


@final
@dataclass(frozen=True, kw_only=True)
class HierQ(Reusable, Discrete):
    """Tables that each name a state for the level below to reach, and learn every goal at once."""

    name = "hierq"
    uses_reward = False
    tabular = True
    mends: ClassVar = Discrete.mends | {"unreached": "a longer --horizon, or a lower --epsilon"}

    levels: int = option(2, "levels in the hierarchy; 1 is flat Q-learning of all goals", 1, 4)
    horizon: int | None = option(None, "tries in an attempt; from the time limit if unset", 1, 1000)
    target: State | None = option(None, "the state to reach, if there is no desired_goal")
    learning_rate: float = option(0.5, "the share of an error that an update mends")

    rollout: int = inherited(Discrete, "rollout", 2)
    discount: float = inherited(Discrete, "discount", 0.9)
    epsilon: float = inherited(Discrete, "epsilon", 0.1)
    epsilon_steps: int = inherited(Discrete, "epsilon_steps", 1000)

    def resolved(self, task: Task) -> dict[str, Any]:
        states, goals = _states_and_goals(task.spec.observations.numbered)
        widths = task.spec.actions.size + (self.levels - 1) * (goals.count + 2)
        check_table(self.name, task, states, states.count * goals.count * widths)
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

    @cached_property
    def states(self) -> States:
        return _states_and_goals(self.layout)[0]

    @cached_property
    def goals(self) -> States:
        return _states_and_goals(self.layout)[1]

    @cached_property
    def memory(self) -> Replay[Record]:
        trail, action, goals, *_ = self.start()
        example = trail, action, np.zeros(self.layout.size, np.float32), np.False_, goals
        return Replay(Record._make(example), 1, self.envs, self.rollout)

    @property
    def depth(self) -> int:
        return self.levels

    @property
    def success_metric(self) -> str:
        return "success" if self.target is None else f"reached_{self.levels - 1}"

    def lower_options(self, levels: int) -> dict[str, Any]:
        return {"discount": self.discount} | ({"horizon": self.horizon} if levels > 1 else {})

    def adopt(self, learners: Learners, saved: Learners, levels: int) -> Learners:
        upper = *saved.upper[: levels - 1], *learners.upper[levels - 1 :]
        return learners._replace(shortfall=saved.shortfall, upper=upper)

    def init(self, generator: np.random.Generator) -> tuple[Learners, Rings]:
        states, goals = self.states.count, self.goals.count

        def upper() -> SubgoalTable:
            values = np.zeros((states, goals, goals), np.float32)
            best = np.zeros((states, goals), np.float32), np.full((states, goals), -1, np.int32)
            return SubgoalTable._make((values, *best))

        shortfall = np.zeros((states, self.spec.actions.size, goals), np.float32)
        tables = shortfall, tuple(upper() for _ in range(1, self.levels))
        pursued = np.zeros((self.levels - 1, goals), np.int32)
        arrays = *tables, np.ones((), np.float32), self.no_visits(), pursued
        return Learners._make(arrays), self.memory.init()

    def acting(self, learners: Learners, *, training: bool) -> Acting:
        return Acting(learners.shortfall, tuple(t.best for t in learners.upper), learners.epsilon)

    def start(self) -> Carry:
        trail = np.full(self._reach(self.levels - 1), self.states.count, np.int32)
        goals, tries = np.zeros((2, self.levels), np.int32)
        flags = np.ones(self.levels, bool), np.zeros(self.levels, bool)
        return Carry._make((trail, np.zeros((), np.int32), goals, tries, *flags))

    def act(
        self, acting: Acting, carry: Carry, observation: Array, key: Any
    ) -> tuple[Carry, Array]:
        state, goals = self.states.index(observation), [self._end_goal(observation)]
        if key is not None:
            key, subgoal_key = chance.split(key)
            coins, lots = chance.uniform(subgoal_key, (2, self.levels))
        for level in reversed(range(1, self.levels)):
            best = acting.best[level - 1][state, goals[0]]
            # A level that knows no way to its goal hands the goal down.
            subgoal = jnp.where(best < 0, goals[0], best)
            if key is not None:
                anywhere = (lots[level] * self.goals.count).astype(jnp.int32)
                subgoal = jnp.where(coins[level] < acting.epsilon, anywhere, subgoal)
            goals.insert(0, jnp.where(carry.deciding[level], subgoal, carry.goals[level - 1]))
        action = choose(acting.shortfall[state, :, goals[0]], acting.epsilon, key)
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
        row = Record(carry.trail, carry.action, step.observation, dead_end, carry.goals)
        records = Records(row, reached, closes, carry.held)
        return carry._replace(tries=tries, deciding=finished), records

    def store(self, memory: Rings, records: Records) -> Rings:
        return self.memory.append(memory, records.row)

    def learn(
        self, learners: Learners, memory: Rings, steps: Array, key: Array
    ) -> tuple[Learners, Means]:
        def update(tables: tuple[Array, Any], row: Record) -> tuple[Any, Array]:
            after = self.states.index(row.next_observation)
            arrival = self.goals.index(row.next_observation)

            def target(future: Array) -> Array:
                onward = self.discount * ~row.dead_end * future
                return jnp.where(arrival == np.arange(self.goals.count), 1, onward)

            shortfall, upper = tables
            wanted = target(1 + shortfall[after].max(0)) - 1
            rates = [self.learning_rate * (level >= self.frozen) for level in range(self.levels)]
            lowest, errors = towards(shortfall, (row.trail[0], row.action), wanted, rates[0])
            # In hindsight, each state that the level below could have come from chose this one.
            above = tuple(
                table.changes(
                    row.trail[: self._reach(level)],
                    arrival,
                    target(table.best_value[after]),
                    rates[level],
                )
                for level, table in enumerate(upper, 1)
            )
            return (lowest, above), jnp.mean(errors**2, keepdims=True)

        rows = self.memory.newest(memory, self.rollout)
        (shortfall, upper), loss = in_turn(update, (learners.shortfall, learners.upper), rows)
        visits = self.visited(learners.visits, rows.next_observation)
        means = Means(loss, jnp.full(1, len(rows.action), jnp.float32))
        pursued = learners.pursued
        if self.levels > 1:
            pursued = pursued.at[np.arange(self.levels - 1)[None], rows.goals[:, :-1]].add(1)
        return Learners(shortfall, upper, self.epsilon_at(steps), visits, pursued), means

    def _reach(self, level: int) -> int:
        """The most steps that one action of a level can take."""
        return (self.horizon or 1) ** level

    def _end_goal(self, observation: Array) -> Array:
        if self.target is not None:
            return jnp.int32(self.goals.number(np.array(self.target)))
        return self.goals.number(observation[goal_columns(self.layout)[1]])

    @property
    def learning_metrics(self) -> tuple[str, ...]:
        return ("critic_loss_0",)

    @property
    def record_metrics(self) -> tuple[str, ...]:
        return attempt_metrics(self.levels)

    def measure(self, records: Records) -> Means:
        return measure_attempts(records.closes, records.reached, records.held)

    def pursuits(self, carry: Carry) -> tuple[np.ndarray, ...]:
        return tuple(self.goals.values(np.array(carry.goals)))

    def steered(self, level: int, pursuit: Any) -> np.ndarray:
        return self.goals.columns

    def counts(self, learners: Learners, memory: Rings) -> dict[str, Any]:
        return super().counts(learners, memory) | {"pursued": learners.pursued}

    def experience(self, counts: dict[str, Any]) -> dict[str, Any]:
        pursued = counts["pursued"].reshape(self.levels - 1, *self.goals.shape)
        return super().experience(counts) | {"pursued": pursued}


def _states_and_goals(layout: Observations) -> tuple[States, States]:
    """The task's goal is kept out of the state, so that each step teaches every goal."""
    achieved, desired = goal_columns(layout)
    states = States(layout, np.setdiff1d(np.arange(layout.size), desired))
    return states, States(layout, achieved) if len(achieved) else states
