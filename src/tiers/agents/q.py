"""Tabular Q-learning (Watkins, 1989)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.core.agent import Agent, Mean, Metrics
from tiers.core.charts import Chart
from tiers.core.env import Step
from tiers.core.options import option
from tiers.core.protocols import Guide
from tiers.core.shared_options import shared
from tiers.envs.task import Task
from tiers.learners.epsilon_greedy import EPSILON_HINTS, among, annealed_epsilon, best_allowed
from tiers.learners.tables import Change, in_turn, towards
from tiers.replay.buffer import ReplayBuffer, ReplayState
from tiers.replay.steps import LastAction, Transition
from tiers.replay.visits import Visits, visit_charts
from tiers.spaces.actions import DiscreteActions
from tiers.spaces.observations import Observations
from tiers.spaces.states import States, check_table


class Learners(NamedTuple):
    table: Array
    tries: Array  # of each action in each state
    epsilon: Array
    visits: dict[str, Array]


class Parameters(NamedTuple):
    table: Array
    epsilon: Array


@dataclass(frozen=True, kw_only=True)
class QLearning(Agent):
    """A value for each action in each state."""

    name = "q"
    default_steps = 200_000
    action_kinds = (DiscreteActions,)
    tabular = True
    guide = Guide(hints=EPSILON_HINTS)

    learning_rate: float = option(1.0, "the share of its error that a first update mends", 0, 1)
    decay_tries: int = option(
        10, "updates of a value by which that has halved; 0 is never", 0, 10**9
    )
    initial_value: float = option(0.0, "where values start; higher explores more", -1e9, 1e9)

    discount: float = shared("discount")
    epsilon: float = shared("epsilon", 0.1)
    epsilon_steps: int = shared("epsilon_steps", 100_000)
    report_every: int = shared("report_every", 5000)

    def resolved(self, task: Task) -> dict[str, Any]:
        states = States(task.spec.observations.numbered)
        check_table(self.name, task.name, states, 2 * states.count * task.spec.actions.size)
        return {}

    @property
    def layout(self) -> Observations:
        return self.spec.with_mask(self.spec.observations.numbered)

    @cached_property
    def visits(self) -> Visits:
        return Visits(self.spec.observations.numbered)

    @cached_property
    def states(self) -> States:
        return States(self.spec.observations.numbered)

    @cached_property
    def buffer(self) -> ReplayBuffer[Transition]:
        return ReplayBuffer(self.start().example(), self.envs, self.rollout)

    def init(self, generator: np.random.Generator) -> tuple[Learners, ReplayState]:
        # The table holds differences from `initial_value`, as zeros take no memory until written.
        table, tries = np.zeros((2, self.states.count, self.spec.actions.size), np.float32)
        arrays = table, tries, np.ones((), np.float32), self.visits.init()
        return Learners._make(arrays), self.buffer.init()

    def policy_parameters(self, learners: Learners, *, training: bool) -> Parameters:
        table = learners.table
        if self.spec.masked and not training:  # Given no mask, it keeps to what was once allowed.
            table = table - np.float32(1e30) * (learners.tries == 0)
        return Parameters(table, learners.epsilon)

    def start(self) -> LastAction:
        return LastAction.empty(self)

    def act(
        self, parameters: Parameters, carry: LastAction, observation: Array, key: Any
    ) -> tuple[LastAction, Array]:
        values = parameters.table[self.states.index(observation)]
        action = best_allowed(values, parameters.epsilon, key, self.layout.allowed(observation))
        return LastAction(observation, action), action

    def observe(self, carry: LastAction, step: Step) -> tuple[LastAction, Transition]:
        return carry, carry.completed(step)

    def store(self, replay: ReplayState, records: Transition) -> ReplayState:
        return self.buffer.append(replay, records)

    def learn(
        self, learners: Learners, replay: ReplayState, steps: Array, key: Array
    ) -> tuple[Learners, Metrics]:
        def update(tables: tuple[Array, Array], step: Transition) -> tuple[Any, Array]:
            table, tries = tables
            state, after = map(self.states.index, (step.observation, step.next_observation))
            allowed = self.layout.allowed(step.next_observation)
            future = self.initial_value + among(table[after], allowed).max()
            target = step.reward + self.discount * ~step.terminated * future
            place = state, step.action
            rate = self.learning_rate / (1 + tries[place] / (self.decay_tries or np.inf))
            change, error = towards(table, place, target - self.initial_value, rate)
            return (change, Change(place, tries[place] + 1)), jnp.stack([error**2, target])

        # Latest first, so that a reward travels back along the whole rollout.
        newest = self.buffer.newest(replay, self.rollout)
        (table, tries), (loss, value) = in_turn(update, (learners.table, learners.tries), newest)
        visits, count = (
            self.visits.add(learners.visits, newest.next_observation),
            len(newest.reward),
        )
        metrics = {"critic_loss_0": Mean(loss, count), "value_0": Mean(value, count)}
        return Learners(table, tries, annealed_epsilon(self, steps), visits), metrics

    def counts(self, learners: Learners, replay: ReplayState) -> dict[str, Any]:
        return {"visits": learners.visits}

    def experience(self, counts: dict[str, Any]) -> dict[str, Any]:
        return {"visits": self.visits.shaped(counts["visits"])}

    def charts(self, experience: dict[str, Any]) -> list[Chart]:
        return visit_charts(experience["visits"])
