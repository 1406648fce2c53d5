"""Hierarchical DQN (Kulkarni, Narasimhan, Saeedi and Tenenbaum, arXiv 1604.06057).

The meta-controller picks a subgoal, the controller acts until the internal critic says that it is
reached, and each learns from a replay of its own. Level 0 is the controller. One more subgoal is
the task's own reward, whose controller is the *earner*.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.agents.hdqn.account import charts_of, counts_of, experience_of
from tiers.agents.hdqn.batches import Batches
from tiers.agents.hdqn.choosing import Chooser
from tiers.agents.hdqn.finding import Changes, Finder, names_of
from tiers.agents.hdqn.fitting import fitted_options
from tiers.agents.hdqn.internal_critic import InternalCritic
from tiers.agents.hdqn.state import (
    CONTROLLER,
    META,
    Carry,
    Learners,
    Parameters,
    Record,
    Records,
    Replay,
)
from tiers.agents.hdqn.subgoal_book import Evidence, Order, Standing
from tiers.core import random
from tiers.core.agent import Agent, Mean, Metrics
from tiers.core.charts import Chart
from tiers.core.env import Step
from tiers.core.options import option
from tiers.core.protocols import Guide
from tiers.core.shared_options import Activation, Widths, shared, widths
from tiers.envs.subgoal_fitting import boxes, condition_parts
from tiers.envs.task import Task
from tiers.learners.base import by_level
from tiers.learners.dqn import DQNLearner, one_hot
from tiers.learners.epsilon_greedy import among, annealed_epsilon, best_allowed, is_random
from tiers.learners.optimizer import Optimizer
from tiers.learners.retries import Retries, tag_of
from tiers.learners.schedule import updates_due
from tiers.learners.tables import TableLearner
from tiers.networks.adapters import network_of
from tiers.networks.features import Features, watched, watched_size
from tiers.networks.normaliser import Normaliser, Scales
from tiers.replay.buffer import ReplayBuffer
from tiers.replay.highlights import Highlights
from tiers.replay.images import buffer_for
from tiers.replay.visits import Visits
from tiers.spaces.actions import DiscreteActions
from tiers.spaces.observations import Observations
from tiers.spaces.states import States
from tiers.spaces.subgoals import MOST_SUBGOALS, Subgoals, read_subgoals

THE_REWARD = "the task's reward"
_PAID_ENOUGH = 30  # steps, before which the meta-controller goes on exploring
_HINTS = {
    "unseen": "--subgoals that lead to the reward, or more --epsilon-steps",
    "unreached": "a longer --horizon, or --subgoals that lie nearer to each other",
    "pinned_lower": "a --controller-discount nearer to 1",
    "pinned_upper": "narrower --subgoals",
}


@dataclass(frozen=True, kw_only=True)
class HDQN(Agent):
    """A meta-controller that picks subgoals for reward, and a controller that reaches them."""

    name = "hdqn"
    default_steps = 300_000
    action_kinds = (DiscreteActions,)
    sees_images = True
    guide = Guide(2, _HINTS, [(0, 1)])

    subgoals: Subgoals | None = option(
        None, "a list of states, or of tiers.Subgoal's fields", read=read_subgoals
    )
    find: int | None = option(None, "the most subgoals to find; 16 where it has no others", 0, 64)
    reward_subgoal: bool = option(True, "offer the task's own reward as a subgoal too")
    history: bool | None = option(None, "show it which subgoals this episode has reached")
    leaves_loops: bool | None = option(
        None, "value an action less each time that it is tried again; if unset, on grids and images"
    )
    highlights: float = option(0.0, "the share of replay spent just before rare events", 0, 1)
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

    sparse_decision_discount: float = option(0.85, "and another, while few steps pay", 0, 1)
    sparse_discount: float = option(0.95, "the reward subgoal's, while few steps pay", 0, 1)

    paper: bool = shared("paper")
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
    overlap: bool = shared("overlap")
    warmup: int = shared("warmup")
    replay: int = shared("replay")
    target_rate: float = shared("target_rate", 0.2)

    def resolved(self, task: Task) -> dict[str, Any]:
        return fitted_options(self, task)

    @cached_property
    def layout(self) -> Observations:
        parts = *self.spec.observations.numbered.parts, *condition_parts(self.subgoals or ())
        return self.spec.with_mask(Observations(parts))

    @cached_property
    def visits(self) -> Visits:
        return Visits(self.spec.observations.numbered)

    @cached_property
    def critic(self) -> InternalCritic:
        return InternalCritic(self.subgoals or (), self.spec, self.find or 0)

    @cached_property
    def finder(self) -> Any:
        layout = self.spec.observations.numbered
        return Finder(layout, self.spec.actions.size, self.find) if self.find else None

    @cached_property
    def chooser(self) -> Chooser:
        return Chooser(self.critic, bool(self.discover), self.reward_subgoal, self.paper)

    @property
    def choice_count(self) -> int:
        return self.critic.size + self.reward_subgoal

    @cached_property
    def views(self) -> tuple[Any, ...]:
        """What each learner sees. The task is no concern of the controller's."""
        hidden: Any = self.critic.hidden_from_controller, [], []
        if not self.tables:
            flags = [*self.critic.conditions, *range(self.layout.size, self._width)]
            return tuple(Features(self.spec, x, flags) for x in hidden)
        layout = self.spec.observations.numbered
        return tuple(States(layout, np.setdiff1d(np.arange(layout.size), x)) for x in hidden)

    def inputs(self, level: int, normaliser: Normaliser, observations: Array) -> Array:
        view = self.views[level]
        return view.index(observations) if self.tables else view(normaliser, observations)

    @cached_property
    def levels(self) -> tuple[Any, ...]:
        """The learners of the controller, the meta-controller and any earner."""
        (lower, upper, _), actions, heads = self.views, self.spec.actions.size, self.critic.size
        learners: tuple[Any, ...]
        if self.tables:
            table = partial(TableLearner, optimizer=Optimizer.of(self, self.table_rate))
            learners = (
                table(inputs=lower.count, actions=actions, heads=heads),
                table(inputs=upper.count, actions=self.choice_count),
                table(inputs=upper.count, actions=actions),
            )
        else:
            meta = {"network": network_of(self, hidden=self.meta_hidden), "action_gap": 0}
            meta["optimizer"] = Optimizer.of(self, self.meta_learning_rate)
            learners = (
                DQNLearner.of(self, lower.size, actions, heads=heads, squashed=not self.paper),
                DQNLearner.of(self, upper.size, self.choice_count, **meta),
                DQNLearner.of(self, upper.size, actions),
            )
        return learners[: 2 + self.reward_subgoal]

    @property
    def _width(self) -> int:
        """Of an observation with its history."""
        return self.layout.size + self.critic.size * bool(self.history)

    @property
    def _keeps_more(self) -> bool:
        """Whether a record has the flags that the paper's agent does without."""
        return bool(self.reward_subgoal or self.find or self.highlights)

    @cached_property
    def buffer(self) -> ReplayBuffer[Record]:
        seen, whole, number = np.zeros(self._width, np.float32), np.int32(0), np.float32(0)
        flags = [np.False_ if self._keeps_more else None] * 3
        return buffer_for(self, Record._make((seen, whole, whole, number, number, seen, *flags)), 2)

    def init(self, generator: np.random.Generator) -> tuple[Learners, Replay]:
        size, standing = self.critic.size, partial(Standing.empty, self.choice_count)
        learners = (
            tuple(level.init(generator) for level in self.levels),
            np.zeros(len(self.levels), np.float32),
            Scales.empty(watched_size(self.spec)),
            np.ones((), np.float32),
            standing(),
            np.zeros(size, bool),
            self.visits.init(),
            self.finder and self.finder.init(),
            np.zeros((), np.float32) if self.reward_subgoal else None,
        )
        return Learners._make(learners), Replay(
            self.buffer.init(),
            standing(),
            Evidence.empty(self.envs, self.critic.listed) if self.discover else None,
            Order.empty(self.envs, size) if self._keeps_more else None,
            Highlights.empty(size + 1) if self.highlights else None,
        )

    def policy_parameters(self, learners: Learners, *, training: bool) -> Parameters:
        controller, meta, *earner = (state.weights(training=training) for state in learners.levels)
        rest = learners.meta_epsilon, learners.standing.success_rate, learners.discovered
        changes = learners.findings and learners.findings.changes
        more = (*earner, learners.standing.practice()[:-1]) if earner else ()
        return Parameters(controller, meta, learners.scales.normaliser, *rest, changes, *more)

    def start(self) -> Carry:
        observation = np.zeros(self._width, np.float32)
        whole, number = np.zeros((), np.int32), np.zeros((), np.float32)
        flags = (np.True_, np.False_) if self._keeps_more else (None, None)
        more = (
            Changes.none(self.find) if self.find else None,
            Retries.start(self.spec.actions.size) if self.leaves_loops else None,
            np.zeros(self.critic.size, np.float32) if self.reward_subgoal else None,
        )
        own = observation, whole, whole, observation, number, whole, number
        return Carry._make((*own, *flags, *more))

    def act(
        self, parameters: Parameters, carry: Carry, observation: Array, key: Any
    ) -> tuple[Carry, Array]:
        observation = jnp.append(observation, carry.observation[self.layout.size :])
        weights = parameters.controller, parameters.meta, parameters.earner
        skills, ranks, *earnings = (
            learner.values(weights[i], self.inputs(i, parameters.normaliser, observation[None]))[0]
            for i, learner in enumerate(self.levels)
        )
        keys = (None, None) if key is None else random.split(key)
        allowed, ranks, deciding = self.layout.allowed(observation), ranks[:, 0], carry.tries == 0
        if earnings and self.tables:  # A table's own value of the reward can be trusted.
            ranks = ranks.at[-1].max(among(earnings[0], allowed).max())
        facts = observation, ranks, skills.max(0), carry.misses
        picked = self.chooser.pick(parameters, *facts, keys[META])
        subgoal = jnp.where(deciding, picked, carry.subgoal)

        rate, least = parameters.success_rate[subgoal], self.least_controller_epsilon
        epsilon = rate * least + (1 - rate) * self.controller_epsilon
        if earnings:
            earning = jnp.maximum(self.controller_epsilon * parameters.meta_epsilon, least)
            epsilon = jnp.where(subgoal == self.critic.size, earning, epsilon)
        values = jnp.concatenate([skills, *earnings], axis=1)[:, subgoal]
        if retries := carry.retries:
            values = retries.lowered(tag := tag_of(observation, subgoal), values)
        action = best_allowed(values, epsilon, keys[CONTROLLER], allowed)
        if self._keeps_more and key is not None:
            carry = carry._replace(random=is_random(values, epsilon, keys[CONTROLLER]))
        return carry._replace(
            observation=observation,
            action=action,
            subgoal=subgoal,
            origin=jnp.where(deciding, observation, carry.origin),
            changes=parameters.changes,
            retries=retries and retries.after(tag, action),
        ), action

    def observe(self, carry: Carry, step: Step) -> tuple[Carry, Records]:
        seen, before = step.observation, carry.observation[None]
        [each] = self.critic.reached(carry.changes, before, carry.action[None], seen[None])
        reached = jnp.append(each, False)[carry.subgoal]
        if self.history:
            seen = jnp.append(seen, jnp.maximum(carry.observation[self.layout.size :], each))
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
        flags: Any = ()
        arrivals = None
        if self._keeps_more:
            flags = carry.first, step.terminated, carry.random
            arrivals = each & self.critic.unmet(carry.changes, before)[0]
            carry = carry._replace(first=jnp.asarray(False))
        levels = jax.tree.map(
            lambda *levels: jnp.stack(levels),
            Record(
                carry.observation, carry.subgoal, carry.action, step.reward, onward, seen, *flags
            ),
            Record(carry.origin, carry.subgoal, carry.action, gathered, meta_onward, seen, *flags),
        )
        won = done | (~step.has_success & step.terminated & (step.reward > 0))
        if carry.misses is not None:
            missed = closes & ~reached & (np.arange(self.critic.size) == carry.subgoal)
            carry = carry._replace(misses=carry.misses + missed)
        carry = carry._replace(
            observation=seen,
            gathered=jnp.where(closes, 0, gathered),
            tries=jnp.where(closes, 0, carry.tries + 1),
            intrinsic=carry.intrinsic + reached,
        )
        outcome = carry.intrinsic, won, step.terminated, ended, arrivals
        return carry, Records(levels, closes, reached, *outcome)

    def store(self, replay: Replay, records: Records) -> Replay:
        steps = jax.tree.map(lambda leaf: leaf[:, CONTROLLER], records.levels)
        valid = jnp.stack([jnp.ones_like(records.closes), records.closes], axis=1)
        closed = one_hot(steps.subgoal, self.choice_count) & records.closes[:, None]
        evidence = replay.evidence
        if evidence is not None:
            before, after = map(self.critic.holds, (steps.observation, steps.next_observation))
            outcome = steps.reward, records.won, records.terminated, records.ended
            evidence = evidence.add(before, after, *outcome)
        order = replay.order and replay.order.add(records.arrivals, steps.first, records.won)
        highlights = replay.highlights and replay.highlights.add(
            jnp.append(records.arrivals, steps.reward[:, None] > 0, axis=1),
            replay.buffer.written[CONTROLLER],
        )
        buffer = self.buffer.write(replay.buffer, records.levels, valid)
        return Replay(
            buffer, replay.standing.add(closed, records.reached), evidence, order, highlights
        )

    def learn(
        self, learners: Learners, replay: Replay, steps: Array, key: Array
    ) -> tuple[Learners, Metrics]:
        learners, depth = self._informed(learners, replay, steps), len(self.levels)
        rates = (self.updates_per_step, self.meta_updates_per_step, self.updates_per_step)[:depth]
        rings = np.array([CONTROLLER, META, CONTROLLER][:depth])
        has_data = replay.buffer.written.max(1)[rings] > 0
        counts, owed = updates_due(self, rates, learners.owed, steps, has_data)
        batches, keys = Batches(self, learners, replay), random.split(key, depth)
        samplers = (batches.steps, batches.attempts, batches.earnings)[:depth]
        work = zip(self.levels, learners.levels, samplers, counts, keys, strict=True)
        levels, metrics = zip(
            *(
                learner.train(state, sample, self.batch, count, key)
                for learner, state, sample, count, key in work
            ),
            strict=True,
        )
        epsilon = jnp.where(levels[META].updates > 0, annealed_epsilon(self, steps), 1)
        if self.reward_subgoal:
            epsilon = jnp.maximum(epsilon, 1 - learners.paid * steps / _PAID_ENOUGH)
        earner = {f"reward_{name}": x for own in metrics[2:] for name, x in own.items()}
        learners = learners._replace(levels=levels, owed=owed, meta_epsilon=epsilon)
        return learners, by_level(metrics[:2]) | earner

    def _informed(self, learners: Learners, replay: Replay, steps: Array) -> Learners:
        """With what the latest rollout shows, short of any update."""
        newest, listed = self.buffer.newest(replay.buffer, self.rollout), self.critic.listed
        scales = learners.scales.update(watched(self.spec, newest.observation), newest.reward)
        discovered, findings, paid = learners.discovered[:listed], learners.findings, learners.paid
        if self.frozen_levels:
            scales = scales._replace(normaliser=learners.scales.normaliser)
        elif findings:
            findings = self.finder.update(findings, newest, newest.subgoal - listed)
        if replay.evidence is not None and self.discover:
            discovered = replay.evidence.bottlenecks(self.discover)
            if not self.critic.has_goal:
                discovered |= replay.evidence.payers(self.discover)
        if paid is not None:
            paid += ((newest.reward != 0) - paid).sum() / jnp.maximum(steps, 1)
        return learners._replace(
            scales=scales,
            standing=replay.standing,
            discovered=jnp.append(discovered, findings.found) if findings else discovered,
            visits=self.visits.add(learners.visits, newest.next_observation),
            findings=findings,
            paid=paid,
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
        names = "subgoals", "find", "reward_subgoal", "history", "discover", "tables", "dueling"
        shapes = "hidden", "activation", "layer_norm", "network", "optimizer", "paper"
        return {name: getattr(saved, name) for name in (*names, *shapes, "controller_discount")}

    def adopt(self, learners: Learners, saved: Learners, levels: int) -> Learners:
        return learners._replace(
            levels=(saved.levels[CONTROLLER], *learners.levels[META:]),
            scales=learners.scales._replace(normaliser=saved.scales.normaliser),
            findings=saved.findings,
        )

    def current_subgoals(self, carry: Carry) -> tuple[Any, ...]:
        return (self._labels(carry.changes)[int(carry.subgoal)],)

    def goal_indices(self, level: int, subgoal: Any) -> np.ndarray:
        named = next(one for one in self.subgoals or () if one.label == subgoal)
        return boxes(named, self.spec.observations.numbered)[0]

    def counts(self, learners: Learners, replay: Replay) -> dict[str, Any]:
        return counts_of(learners, replay)

    def experience(self, counts: dict[str, Any]) -> dict[str, Any]:
        own = experience_of(counts, self._labels(counts.get("changes")))
        return {"visits": self.visits.shaped(counts["visits"])} | own

    def charts(self, experience: dict[str, Any]) -> list[Chart]:
        return charts_of(experience)

    def _labels(self, changes: Any) -> list[Any]:
        found = names_of(changes, self.spec) if changes else []
        return [*(one.label for one in self.subgoals or ()), *found, THE_REWARD]
