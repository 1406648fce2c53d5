"""h-DQN's two levels as learners: what each sees, and what it is taught from replay."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.agents.deep_q import DeepQ, Scales, one_hot
from tiers.agents.features import Features
from tiers.agents.internal_critic import InternalCritic
from tiers.agents.options import inherited, option
from tiers.agents.tables import check_table
from tiers.envs.states import States
from tiers.envs.subgoal_fitting import fit_subgoals
from tiers.envs.subgoals import MOST_SUBGOALS, Subgoals
from tiers.envs.task import Task
from tiers.learners.dqn import Transitions
from tiers.learners.dqn_table import TableLearner
from tiers.learners.normaliser import Normaliser
from tiers.memory.ring import Replay, Rings

CONTROLLER, META = 0, 1

# With more states than this as its subgoals, the meta-controller needs discovery to thin them.
_FEW_STATES, _USUALLY_DISCOVERED = 16, 8


class Record(NamedTuple):
    """A step for the controller, or a whole attempt for the meta-controller."""

    observation: Array
    subgoal: Array
    action: Array
    reward: Array  # the environment's
    discount: Array
    next_observation: Array


@dataclass(frozen=True, kw_only=True)
class SubgoalValues(DeepQ):
    """The controller values actions for each subgoal, and the meta-controller values subgoals."""

    subgoals: Subgoals | None = option(None, "a list of states, or of tiers.Subgoal's fields")
    discover: int | None = option(
        None, "offer only this many bottlenecks, and what pays; 0 offers all", 0, MOST_SUBGOALS
    )
    tables: bool | None = option(None, "tables for networks; if unset, when states are subgoals")
    table_rate: float = option(0.5, "the share of an error that a table's update mends")

    all_subgoals: bool = option(True, "let each step teach the controller every subgoal")
    focus: float = option(8.0, "the weight of the subgoal that it pursued, among them", 1, 1000)

    hindsight: bool = option(True, "also credit the subgoals that an attempt really ended on")
    meta_hidden: tuple[int, ...] = option((64, 64), "`hidden` of the meta-controller", 1, 4096)
    meta_learning_rate: float = option(1e-3, "its `learning_rate`")
    meta_updates_per_step: float = option(0.05, "its `updates_per_step`", 0, 1000)
    meta_replay: int = option(20_000, "the latest attempts that it learns from", 1, 10**7)

    hidden: tuple[int, ...] = inherited(DeepQ, "hidden", (128, 64))
    updates_per_step: float = inherited(DeepQ, "updates_per_step", 0.1)
    learning_rate: float = inherited(DeepQ, "learning_rate", 2e-3)
    target_rate: float = inherited(DeepQ, "target_rate", 0.2)
    double: bool = inherited(DeepQ, "double", False)

    def resolved(self, task: Task) -> dict[str, Any]:
        subgoals = fit_subgoals(self.subgoals, task)
        states = States(task.spec.observations.numbered)
        unnamed = self.subgoals is None and all(subgoal.name is None for subgoal in subgoals)
        many = unnamed and len(subgoals) > _FEW_STATES
        discover = many * _USUALLY_DISCOVERED if self.discover is None else self.discover
        # A network can share nothing between states that are bare numbers.
        tables = many and len(states.shape) == 1 if self.tables is None else self.tables
        if tables:
            values = states.count * len(subgoals) * (task.spec.actions.size + 1)
            check_table(self.name, task, states, values)
        return {"subgoals": subgoals, "discover": discover, "tables": tables}

    @cached_property
    def critic(self) -> InternalCritic:
        return InternalCritic(self.subgoals or (), self.spec)

    @cached_property
    def views(self) -> tuple[Any, ...]:
        """What each level sees. The task is the meta-controller's concern alone."""
        hidden: Any = self.critic.hidden_from_controller, []
        if not self.tables:
            return tuple(Features(self.spec, columns) for columns in hidden)
        everything = np.arange(self.layout.size)
        return tuple(States(self.layout, np.setdiff1d(everything, columns)) for columns in hidden)

    def inputs(self, level: int, normaliser: Normaliser, observations: Array) -> Array:
        view = self.views[level]
        return view.index(observations) if self.tables else view(normaliser, observations)

    @cached_property
    def levels(self) -> tuple[Any, Any]:
        (lower, upper), actions, subgoals = self.views, self.spec.actions.size, self.critic.size
        if self.tables:
            return (
                TableLearner(lower.count, actions, subgoals, self.table_rate, self.descent),
                TableLearner(upper.count, subgoals, 1, self.table_rate, self.descent),
            )
        own: Any = {"hidden": self.meta_hidden, "learning_rate": self.meta_learning_rate}
        return (
            self._learner(lower.size, actions, subgoals, squashed=True),
            self._learner(upper.size, subgoals, action_gap=0, **own),
        )

    @cached_property
    def memory(self) -> Replay[Record]:
        seen, whole, number = np.zeros(self.layout.size, np.float32), np.int32(0), np.float32(0)
        return self.rings_of(Record._make((seen, whole, whole, number, number, seen)))

    @property
    def update_rates(self) -> tuple[float, ...]:
        return self.updates_per_step, self.meta_updates_per_step

    def choices(self, discovered: Array, observations: Array) -> tuple[Array, Array]:
        """The subgoals that exploration may pick, and those that the meta-controller ranks."""
        unmet = _narrowed(True, ~self.critic.holds(observations))
        if not self.discover:
            return unmet, unmet
        # In a goal task, the state that pays is the goal.
        paying = self.critic.has_goal and self.critic.holds_at_goal(observations)
        return unmet, _narrowed(unmet, discovered[None] | paying)

    def sample_steps(self, scales: Scales, rings: Rings, bits: Array) -> Transitions:
        """For the controller. A step pays 1 to every subgoal that it reaches."""
        rows = self.memory.sample(rings, CONTROLLER, bits)
        reached = self.critic.holds(rows.next_observation)
        pursued = one_hot(rows.subgoal, self.critic.size)
        weight = jnp.where(pursued, self.focus, float(self.all_subgoals))
        return Transitions(
            inputs=self.inputs(CONTROLLER, scales.normaliser, rows.observation),
            weight=one_hot(rows.action, self.spec.actions.size)[:, :, None] * weight[:, None],
            reward=reached.astype(jnp.float32),
            discount=rows.discount[:, None] * ~reached,
            next_inputs=self.inputs(CONTROLLER, scales.normaliser, rows.next_observation),
        )

    def sample_attempts(
        self, scales: Scales, rings: Rings, discovered: Array, bits: Array
    ) -> Transitions:
        """For the meta-controller. Older attempts tell of a controller that is no more."""
        latest = max(self.meta_replay // self.envs, 1)
        rows = self.memory.sample(rings, META, bits, latest)
        taken = one_hot(rows.subgoal, self.critic.size)
        if self.hindsight:
            taken |= self.critic.holds(rows.next_observation) & ~self.critic.holds(rows.observation)
        return Transitions(
            inputs=self.inputs(META, scales.normaliser, rows.observation),
            weight=taken[:, :, None],
            reward=rows.reward[:, None] / scales.largest_reward,
            discount=rows.discount[:, None],
            next_inputs=self.inputs(META, scales.normaliser, rows.next_observation),
            allowed=self.choices(discovered, rows.next_observation)[1],
        )


def _narrowed(flags: Any, wish: Array) -> Array:
    """In each row, the flags that are also wished for; or all of them, if none is."""
    both = flags & wish
    return both | (flags & ~both.any(1, keepdims=True))
