"""Hierarchical DQN (Kulkarni, Narasimhan, Saeedi and Tenenbaum, arXiv 1604.06057).

The meta-controller picks a subgoal, the controller acts until the internal critic says that it is
reached, and each learns from a replay of its own. Level 0 is the controller.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.agents.hdqn.internal_critic import InternalCritic
from tiers.agents.hdqn.subgoal_book import Evidence, Standing
from tiers.core import random
from tiers.core.agent import Agent, Mean, Metrics
from tiers.core.charts import Bars, Chart, Curves
from tiers.core.env import Step
from tiers.core.options import option
from tiers.core.protocols import Guide
from tiers.core.shared_options import Activation, Widths, shared, widths
from tiers.envs.subgoal_fitting import boxes, fit_subgoals
from tiers.envs.task import Task
from tiers.hierarchy.reporting import level_charts
from tiers.learners.base import by_level
from tiers.learners.dqn import DQNLearner, QBatch, one_hot
from tiers.learners.epsilon_greedy import annealed_epsilon, epsilon_greedy
from tiers.learners.optimizer import Optimizer
from tiers.learners.schedule import updates_due
from tiers.learners.tables import TableLearner
from tiers.networks.adapters import network_of
from tiers.networks.features import Features
from tiers.networks.normaliser import Normaliser, Scales
from tiers.replay.buffer import ReplayBuffer, ReplayState
from tiers.replay.visits import Visits, visit_charts
from tiers.spaces.actions import DiscreteActions
from tiers.spaces.observations import Observations
from tiers.spaces.states import States, check_table
from tiers.spaces.subgoals import MOST_SUBGOALS, Subgoals, read_subgoals

CONTROLLER, META = 0, 1

# With more states than this as its subgoals, the meta-controller needs discovery to thin them.
_FEW_STATES, _USUALLY_DISCOVERED = 16, 8
_HINTS = {
    "unseen": "--subgoals that lead to the reward, or more --epsilon-steps",
    "unreached": "a longer --horizon, or --subgoals that lie nearer to each other",
    "pinned_lower": "a --controller-discount nearer to 1",
    "pinned_upper": "narrower --subgoals",
}


class Record(NamedTuple):
    """A step for the controller, or a whole attempt for the meta-controller."""

    observation: Array
    subgoal: Array
    action: Array
    reward: Array  # the environment's
    discount: Array
    next_observation: Array


class Learners(NamedTuple):
    levels: tuple[Any, ...]
    owed: Array
    scales: Scales
    meta_epsilon: Array
    standing: Standing
    discovered: Array
    visits: dict[str, Array]


class Parameters(NamedTuple):
    controller: Any
    meta: Any
    normaliser: Normaliser
    meta_epsilon: Array
    success_rate: Array
    discovered: Array


class Replay(NamedTuple):
    buffer: ReplayState
    standing: Standing
    evidence: Evidence | None


class Carry(NamedTuple):
    observation: Array
    action: Array
    subgoal: Array
    origin: Array  # the observation in which the subgoal was picked
    gathered: Array  # reward since then, discounted
    tries: Array  # steps since then; at 0 the meta-controller decides
    intrinsic: Array  # subgoals reached in this episode


class Records(NamedTuple):
    levels: Record
    closes: Array  # the attempt
    reached: Array
    intrinsic: Array
    won: Array  # this and the rest are of the episode
    terminated: Array
    ended: Array


@dataclass(frozen=True, kw_only=True)
class HDQN(Agent):
    """A meta-controller that picks subgoals for reward, and a controller that reaches them."""

    name = "hdqn"
    default_steps = 300_000
    action_kinds = (DiscreteActions,)
    guide = Guide(2, _HINTS, [(0, 1)])

    subgoals: Subgoals | None = option(
        None, "a list of states, or of tiers.Subgoal's fields", read=read_subgoals
    )
    discover: int | None = option(
        None, "offer only this many bottlenecks, and what pays; 0 offers all", 0, MOST_SUBGOALS
    )
    tables: bool | None = option(None, "tables for networks; if unset, when states are subgoals")
    table_rate: float = option(0.5, "the share of an error that a table's update mends", 0, 1)

    all_subgoals: bool = option(True, "let each step teach the controller every subgoal")
    focus: float = option(8.0, "the weight of the subgoal that it pursued, among them", 1, 1000)

    hindsight: bool = option(True, "also credit the subgoals that an attempt really ended on")
    meta_hidden: Widths = option((64, 64), "`hidden` of the meta-controller", read=widths)
    meta_learning_rate: float = option(1e-3, "its `learning_rate`", 0, 1)
    meta_updates_per_step: float = option(0.05, "its `updates_per_step`", 0, 1000)
    meta_replay: int = option(20_000, "the latest attempts that it learns from", 1, 10**7)

    horizon: int = option(30, "steps that the controller has for a subgoal", 1, 10**6)
    controller_discount: float = option(0.9, "`discount` for the controller", 0, 1)
    controller_epsilon: float = option(
        0.5, "its `epsilon` for a subgoal that it never reaches", 0, 1
    )
    least_controller_epsilon: float = option(0.02, "and for one that it always reaches", 0, 1)
    decision_discount: float = option(
        1.0, "a further discount for each subgoal that is picked", 0, 1
    )

    discount: float = shared("discount")
    epsilon: float = shared("epsilon", 0.1)
    epsilon_steps: int = shared("epsilon_steps", 50_000)
    learning_rate: float = shared("learning_rate", 2e-3)
    double: bool = shared("double", False)
    dueling: bool = shared("dueling")
    action_gap: float = shared("action_gap")
    frozen_levels: int = shared("frozen_levels")
    hidden: Widths = shared("hidden", (128, 64))
    activation: Activation = shared("activation")
    layer_norm: bool = shared("layer_norm")
    network: Any = shared("network")
    optimizer: Any = shared("optimizer")
    decay_updates: int = shared("decay_updates", 20_000)
    averaging: float = shared("averaging")
    batch: int = shared("batch", 64)
    updates_per_step: float = shared("updates_per_step", 0.1)
    early_updates: int = shared("early_updates")
    warmup: int = shared("warmup")
    replay: int = shared("replay")
    target_rate: float = shared("target_rate", 0.2)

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
            check_table(self.name, task.name, states, values)
        return {"subgoals": subgoals, "discover": discover, "tables": tables}

    @property
    def layout(self) -> Observations:
        return self.spec.observations.numbered

    @cached_property
    def visits(self) -> Visits:
        return Visits(self.layout)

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
            optimizer = Optimizer.of(self, self.table_rate)
            return (
                TableLearner(
                    inputs=lower.count, actions=actions, heads=subgoals, optimizer=optimizer
                ),
                TableLearner(inputs=upper.count, actions=subgoals, optimizer=optimizer),
            )
        network, optimizer = (
            network_of(self, hidden=self.meta_hidden),
            Optimizer.of(self, self.meta_learning_rate),
        )
        return (
            DQNLearner.of(self, lower.size, actions, heads=subgoals, squashed=True),
            DQNLearner.of(
                self, upper.size, subgoals, action_gap=0, network=network, optimizer=optimizer
            ),
        )

    @cached_property
    def buffer(self) -> ReplayBuffer[Record]:
        seen, whole, number = np.zeros(self.layout.size, np.float32), np.int32(0), np.float32(0)
        return ReplayBuffer.of(self, Record._make((seen, whole, whole, number, number, seen)), 2)

    def init(self, generator: np.random.Generator) -> tuple[Learners, Replay]:
        size = self.critic.size
        arrays = (
            tuple(level.init(generator) for level in self.levels),
            np.zeros(2, np.float32),
            Scales.empty(self.layout.size),
            np.ones((), np.float32),
            Standing.empty(size),
            np.zeros(size, bool),
            self.visits.init(),
        )
        evidence = Evidence.empty(self.envs, size) if self.discover else None
        return Learners._make(arrays), Replay(self.buffer.init(), Standing.empty(size), evidence)

    def policy_parameters(self, learners: Learners, *, training: bool) -> Parameters:
        controller, meta = (state.weights(training=training) for state in learners.levels)
        rest = learners.meta_epsilon, learners.standing.success_rate, learners.discovered
        return Parameters(controller, meta, learners.scales.normaliser, *rest)

    def start(self) -> Carry:
        observation = np.zeros(self.layout.size, np.float32)
        whole, number = np.zeros((), np.int32), np.zeros((), np.float32)
        return Carry._make((observation, whole, whole, observation, number, whole, number))

    def act(
        self, parameters: Parameters, carry: Carry, observation: Array, key: Any
    ) -> tuple[Carry, Array]:
        controller, meta = self.levels
        seen = [
            self.inputs(level, parameters.normaliser, observation[None])
            for level in (CONTROLLER, META)
        ]
        keys = (None, None) if key is None else random.split(key)
        [unmet], [offered] = self.choices(parameters.discovered, observation[None])
        ranked = jnp.where(offered, meta.values(parameters.meta, seen[META])[0, :, 0], -jnp.inf)
        deciding = carry.tries == 0
        picked = epsilon_greedy(ranked, parameters.meta_epsilon, keys[META], unmet)
        subgoal = jnp.where(deciding, picked, carry.subgoal)

        rate = parameters.success_rate[subgoal]
        epsilon = rate * self.least_controller_epsilon + (1 - rate) * self.controller_epsilon
        [action] = controller.act(
            parameters.controller, seen[CONTROLLER], keys[CONTROLLER], epsilon, subgoal
        )
        origin = jnp.where(deciding, observation, carry.origin)
        return Carry(observation, action, subgoal, origin, *carry[4:]), action

    def observe(self, carry: Carry, step: Step) -> tuple[Carry, Records]:
        seen = step.observation
        reached = self.critic.holds(seen[None])[0, carry.subgoal]
        ended = step.terminated | step.truncated
        moved = self.critic.task_moved(carry.observation, seen)
        closes = reached | ended | moved | (carry.tries + 1 == self.horizon)
        weight = np.float32(self.discount) ** carry.tries
        gathered = carry.gathered + weight * step.reward

        done = step.is_success | (step.terminated & self.critic.task_done(seen))
        # The controller cannot see the task, so to it the world goes on after the task is done.
        dead_end = step.terminated & ~(done & bool(self.critic.hidden_from_controller))
        onward = np.float32(self.controller_discount) * ~dead_end
        meta_onward = weight * (self.discount * self.decision_discount) * ~step.terminated
        levels = jax.tree.map(
            lambda *levels: jnp.stack(levels),
            Record(carry.observation, carry.subgoal, carry.action, step.reward, onward, seen),
            Record(carry.origin, carry.subgoal, carry.action, gathered, meta_onward, seen),
        )
        won = done | (~step.has_success & step.terminated & (step.reward > 0))
        carry = carry._replace(
            gathered=jnp.where(closes, 0, gathered),
            tries=jnp.where(closes, 0, carry.tries + 1),
            intrinsic=carry.intrinsic + reached,
        )
        return carry, Records(levels, closes, reached, carry.intrinsic, won, step.terminated, ended)

    def store(self, replay: Replay, records: Records) -> Replay:
        steps = jax.tree.map(lambda leaf: leaf[:, CONTROLLER], records.levels)
        valid = jnp.stack([jnp.ones_like(records.closes), records.closes], axis=1)
        closed = one_hot(steps.subgoal, self.critic.size) & records.closes[:, None]
        evidence = replay.evidence
        if evidence is not None:
            before, after = map(self.critic.holds, (steps.observation, steps.next_observation))
            outcome = steps.reward, records.won, records.terminated, records.ended
            evidence = evidence.add(before, after, *outcome)
        buffer = self.buffer.write(replay.buffer, records.levels, valid)
        return Replay(buffer, replay.standing.add(closed, records.reached), evidence)

    def learn(
        self, learners: Learners, replay: Replay, steps: Array, key: Array
    ) -> tuple[Learners, Metrics]:
        buffer, discovered = replay.buffer, learners.discovered
        newest = self.buffer.newest(buffer, self.rollout)
        scales = learners.scales.update(newest.observation, newest.reward)
        if self.frozen_levels:
            scales = scales._replace(normaliser=learners.scales.normaliser)
        if replay.evidence is not None and self.discover:
            discovered = replay.evidence.bottlenecks(self.discover)
            if not self.critic.has_goal:
                discovered |= replay.evidence.payers(self.discover)

        rates = self.updates_per_step, self.meta_updates_per_step
        counts, owed = updates_due(self, rates, learners.owed, steps, buffer.written.max(1) > 0)
        samplers = (
            partial(self.sample_steps, scales, buffer),
            partial(self.sample_attempts, scales, buffer, discovered),
        )
        work = self.levels, learners.levels, samplers, counts, random.split(key)
        levels, metrics = zip(
            *(
                learner.train(state, sample, self.batch, count, key)
                for learner, state, sample, count, key in zip(*work, strict=True)
            ),
            strict=True,
        )
        epsilon = jnp.where(levels[META].updates > 0, annealed_epsilon(self, steps), 1)
        visits = self.visits.add(learners.visits, newest.next_observation)
        return Learners(
            levels, owed, scales, epsilon, replay.standing, discovered, visits
        ), by_level(metrics)

    def choices(self, discovered: Array, observations: Array) -> tuple[Array, Array]:
        """The subgoals that exploration may pick, and those that the meta-controller ranks."""
        unmet = _narrowed(True, ~self.critic.holds(observations))
        if not self.discover:
            return unmet, unmet
        # In a goal task, the state that pays is the goal.
        paying = self.critic.has_goal and self.critic.holds_at_goal(observations)
        return unmet, _narrowed(unmet, discovered[None] | paying)

    def sample_steps(self, scales: Scales, buffer: ReplayState, bits: Array) -> QBatch:
        """For the controller. A step pays 1 to every subgoal that it reaches."""
        drawn = self.buffer.sample(buffer, bits, CONTROLLER)
        reached = self.critic.holds(drawn.next_observation)
        pursued = one_hot(drawn.subgoal, self.critic.size)
        weight = jnp.where(pursued, self.focus, float(self.all_subgoals))
        return QBatch(
            inputs=self.inputs(CONTROLLER, scales.normaliser, drawn.observation),
            weight=one_hot(drawn.action, self.spec.actions.size)[:, :, None] * weight[:, None],
            reward=reached.astype(jnp.float32),
            discount=drawn.discount[:, None] * ~reached,
            next_inputs=self.inputs(CONTROLLER, scales.normaliser, drawn.next_observation),
        )

    def sample_attempts(
        self, scales: Scales, buffer: ReplayState, discovered: Array, bits: Array
    ) -> QBatch:
        """For the meta-controller. Older attempts tell of a controller that is no more."""
        latest = max(self.meta_replay // self.envs, 1)
        drawn = self.buffer.sample(buffer, bits, META, latest)
        taken = one_hot(drawn.subgoal, self.critic.size)
        if self.hindsight:
            taken |= self.critic.holds(drawn.next_observation) & ~self.critic.holds(
                drawn.observation
            )
        return QBatch(
            inputs=self.inputs(META, scales.normaliser, drawn.observation),
            weight=taken[:, :, None],
            reward=drawn.reward[:, None] / scales.largest_reward,
            discount=drawn.discount[:, None],
            next_inputs=self.inputs(META, scales.normaliser, drawn.next_observation),
            allowed=self.choices(discovered, drawn.next_observation)[1],
        )

    def measure(self, records: Records) -> Metrics:
        return {
            "intrinsic_return": Mean(records.intrinsic * records.ended, records.ended),
            "reached_0": Mean(records.reached, records.closes),
        }

    # The rest is for resuming, reuse, films and reports.

    def close_episodes(self, replay: Replay) -> Replay:
        evidence = replay.evidence and replay.evidence._replace(
            passed=replay.evidence.passed & False
        )
        return replay._replace(evidence=evidence)

    def lower_options(self, saved: HDQN, levels: int) -> dict[str, Any]:
        names = "subgoals", "discover", "tables", "dueling", "controller_discount"
        shapes = "hidden", "activation", "layer_norm", "network", "optimizer"
        return {name: getattr(saved, name) for name in names + shapes}

    def adopt(self, learners: Learners, saved: Learners, levels: int) -> Learners:
        return learners._replace(
            levels=(saved.levels[CONTROLLER], learners.levels[META]),
            scales=learners.scales._replace(normaliser=saved.scales.normaliser),
        )

    def current_subgoals(self, carry: Carry) -> tuple[Any, ...]:
        return (self._labels[int(carry.subgoal)],)

    def goal_indices(self, level: int, subgoal: Any) -> np.ndarray:
        return boxes((self.subgoals or ())[self._labels.index(subgoal)], self.layout)[0]

    def counts(self, learners: Learners, replay: Replay) -> dict[str, Any]:
        picked, reached, _ = learners.standing
        own = {"picked": picked, "reached": reached, "discovered": learners.discovered}
        return {"visits": learners.visits} | own

    def experience(self, counts: dict[str, Any]) -> dict[str, Any]:
        picked, reached, discovered = (
            dict(zip(self._labels, counts[name].tolist(), strict=True))
            for name in ("picked", "reached", "discovered")
        )
        found = [label for label in discovered if discovered[label]]
        own = {"picked": picked, "reached": reached, "discovered": found}
        return {"visits": self.visits.shaped(counts["visits"])} | own

    def charts(self, experience: dict[str, Any]) -> list[Chart]:
        rewards = {"intrinsic_return": "intrinsic", "return": "extrinsic"}
        picked = {str(label): count for label, count in experience["picked"].items()}
        return [
            *level_charts(1),
            Curves("Extrinsic and intrinsic reward", rewards),
            *visit_charts(experience["visits"], experience["picked"]),
            Bars("Subgoals picked most", picked),
        ]

    @cached_property
    def _labels(self) -> list[Any]:
        return [subgoal.label for subgoal in self.subgoals or ()]


def _narrowed(flags: Any, wish: Array) -> Array:
    """In each row, the flags that are also wished for; or all of them, if none is."""
    both = flags & wish
    return both | (flags & ~both.any(1, keepdims=True))
