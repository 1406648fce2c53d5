"""Tabular Q-learning (Watkins, 1989)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, final

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.agents.base import Agent, Means
from tiers.agents.discrete import Discrete, choose
from tiers.agents.flat import Carry, Flat, Record
from tiers.agents.options import inherited, option
from tiers.agents.tables import check_table
from tiers.envs.states import States
from tiers.envs.task import Task
from tiers.learners.tabular import Change, in_turn, towards
from tiers.memory.ring import Replay, Rings


class Learners(NamedTuple):
    table: Array
    tries: Array  # of each action in each state
    epsilon: Array
    visits: dict[str, Array]


class Acting(NamedTuple):
    table: Array
    epsilon: Array


@final
@dataclass(frozen=True, kw_only=True)
class QLearning(Flat, Discrete):
    """A value for each action in each state."""

    name = "q"
    default_steps = 200_000
    tabular = True

    learning_rate: float = option(1.0, "the share of an error that a value's first update mends")
    decay_tries: int = option(
        10, "updates of a value by which that has halved; 0 is never", 0, 10**9
    )
    initial_value: float = option(0.0, "where values start; higher explores more", -1e9, 1e9)

    epsilon: float = inherited(Discrete, "epsilon", 0.1)
    epsilon_steps: int = inherited(Discrete, "epsilon_steps", 100_000)
    report_every: int = inherited(Agent, "report_every", 5000)

    def resolved(self, task: Task) -> dict[str, Any]:
        states = States(task.spec.observations.numbered)
        check_table(self.name, task, states, 2 * states.count * task.spec.actions.size)
        return {}

    @cached_property
    def states(self) -> States:
        return States(self.layout)

    @cached_property
    def memory(self) -> Replay[Record]:
        return Replay(self.example, 1, self.envs, self.rollout)

    def init(self, generator: np.random.Generator) -> tuple[Learners, Rings]:
        # The table holds differences from `initial_value`, as zeros take no memory until written.
        table, tries = np.zeros((2, self.states.count, self.spec.actions.size), np.float32)
        arrays = table, tries, np.ones((), np.float32), self.no_visits()
        return Learners._make(arrays), self.memory.init()

    def acting(self, learners: Learners, *, training: bool) -> Acting:
        return Acting(learners.table, learners.epsilon)

    def act(
        self, acting: Acting, carry: Carry, observation: Array, key: Any
    ) -> tuple[Carry, Array]:
        action = choose(acting.table[self.states.index(observation)], acting.epsilon, key)
        return Carry(observation, action), action

    def learn(
        self, learners: Learners, memory: Rings, steps: Array, key: Array
    ) -> tuple[Learners, Means]:
        def update(tables: tuple[Array, Array], row: Record) -> tuple[Any, Array]:
            table, tries = tables
            state, after = map(self.states.index, (row.observation, row.next_observation))
            future = self.initial_value + table[after].max()
            target = row.reward + self.discount * ~row.terminated * future
            place = state, row.action
            rate = self.learning_rate / (1 + tries[place] / (self.decay_tries or np.inf))
            change, error = towards(table, place, target - self.initial_value, rate)
            return (change, Change(place, tries[place] + 1)), jnp.stack([error**2, target])

        # Latest first, so that a reward travels back along the whole rollout.
        rows = self.memory.newest(memory, self.rollout)
        (table, tries), totals = in_turn(update, (learners.table, learners.tries), rows)
        visits = self.visited(learners.visits, rows.next_observation)
        means = Means(totals, jnp.full(2, len(rows.reward), jnp.float32))
        return Learners(table, tries, self.epsilon_at(steps), visits), means

    @property
    def learning_metrics(self) -> tuple[str, ...]:
        return "critic_loss_0", "value_0"
