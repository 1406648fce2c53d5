"""Hierarchical DQN (Kulkarni, Narasimhan, Saeedi and Tenenbaum, arXiv 1604.06057).

The meta-controller picks a subgoal, the controller acts until the internal critic says that it is
reached, and each learns from a replay of its own. Level 0 is the controller.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers import chance
from tiers.agents.base import Means
from tiers.agents.deep_q import DeepQ, Scales, one_hot
from tiers.agents.discrete import choose
from tiers.agents.options import inherited, option
from tiers.agents.reusable import Reusable
from tiers.agents.subgoal_book import Evidence, Standing
from tiers.agents.subgoal_values import CONTROLLER, META, Record, SubgoalValues
from tiers.envs.protocol import Step
from tiers.envs.subgoal_fitting import boxes
from tiers.learners.normaliser import Normaliser
from tiers.memory.ring import Rings


class Learners(NamedTuple):
    levels: tuple[Any, ...]
    owed: Array
    scales: Scales
    meta_epsilon: Array
    standing: Standing
    discovered: Array
    visits: dict[str, Array]


class Acting(NamedTuple):
    controller: Array
    meta: Array
    normaliser: Normaliser
    meta_epsilon: Array
    success_rate: Array
    discovered: Array


class Memory(NamedTuple):
    rings: Rings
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
    rows: Record  # by level
    closes: Array  # the attempt
    reached: Array
    intrinsic: Array
    won: Array  # this and the rest are of the episode
    terminated: Array
    ended: Array


@final
@dataclass(frozen=True, kw_only=True)
class HDQN(Reusable, SubgoalValues):
    """A meta-controller that picks subgoals for reward, and a controller that reaches them."""

    name = "hdqn"
    default_steps = 300_000
    mends: ClassVar = {
        "unseen": "--subgoals that lead to the reward, or more --epsilon-steps",
        "unreached": "a longer --horizon, or --subgoals that lie nearer to each other",
        "pinned_lower": "a --controller-discount nearer to 1",
        "pinned_upper": "narrower --subgoals",
    }

    horizon: int = option(30, "steps that the controller has for a subgoal", 1, 10**6)
    controller_discount: float = option(0.9, "`discount` for the controller")
    controller_epsilon: float = option(0.5, "its `epsilon` for a subgoal that it never reaches")
    least_controller_epsilon: float = option(0.02, "and for one that it always reaches")
    decision_discount: float = option(1.0, "a further discount for each subgoal that is picked")

    epsilon: float = inherited(DeepQ, "epsilon", 0.1)
    epsilon_steps: int = inherited(DeepQ, "epsilon_steps", 50_000)

    @property
    def depth(self) -> int:
        return 2

    @property
    def value_bounds(self) -> tuple[tuple[float, float], ...]:
        return ((0, 1),)

    def lower_options(self, levels: int) -> dict[str, Any]:
        names = "subgoals", "discover", "tables", "hidden", "dueling", "controller_discount"
        return {name: getattr(self, name) for name in names}

    def adopt(self, learners: Learners, saved: Learners, levels: int) -> Learners:
        return learners._replace(
            levels=(saved.levels[CONTROLLER], learners.levels[META]),
            scales=learners.scales._replace(normaliser=saved.scales.normaliser),
        )

    def init(self, generator: np.random.Generator) -> tuple[Learners, Memory]:
        size = self.critic.size
        arrays = (
            tuple(level.init(generator) for level in self.levels),
            np.zeros(2, np.float32),
            Scales.empty(self.layout.size),
            np.ones((), np.float32),
            Standing.empty(size),
            np.zeros(size, bool),
            self.no_visits(),
        )
        evidence = Evidence.empty(self.envs, size) if self.discover else None
        return Learners._make(arrays), Memory(self.memory.init(), Standing.empty(size), evidence)

    def acting(self, learners: Learners, *, training: bool) -> Acting:
        controller, meta = (state.weights(training=training) for state in learners.levels)
        rest = learners.meta_epsilon, learners.standing.success_rate, learners.discovered
        return Acting(controller, meta, learners.scales.normaliser, *rest)

    def start(self) -> Carry:
        observation = np.zeros(self.layout.size, np.float32)
        whole, number = np.zeros((), np.int32), np.zeros((), np.float32)
        return Carry._make((observation, whole, whole, observation, number, whole, number))

    def act(
        self, acting: Acting, carry: Carry, observation: Array, key: Any
    ) -> tuple[Carry, Array]:
        def values(level: int) -> Array:
            inputs = self.inputs(level, acting.normaliser, observation[None])
            return self.levels[level].values(acting[level], inputs)[0]

        keys = (None, None) if key is None else chance.split(key)
        [unmet], [offered] = self.choices(acting.discovered, observation[None])
        ranked = jnp.where(offered, values(META)[:, 0], -jnp.inf)
        deciding = carry.tries == 0
        picked = choose(ranked, acting.meta_epsilon, keys[META], unmet)
        subgoal = jnp.where(deciding, picked, carry.subgoal)

        rate = acting.success_rate[subgoal]
        epsilon = rate * self.least_controller_epsilon + (1 - rate) * self.controller_epsilon
        action = choose(values(CONTROLLER)[:, subgoal], epsilon, keys[CONTROLLER])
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

        done = step.success | (step.terminated & self.critic.task_done(seen))
        # The controller cannot see the task, so to it the world goes on after the task is done.
        dead_end = step.terminated & ~(done & bool(self.critic.hidden_from_controller))
        onward = np.float32(self.controller_discount) * ~dead_end
        meta_onward = weight * (self.discount * self.decision_discount) * ~step.terminated
        rows = jax.tree.map(
            lambda *levels: jnp.stack(levels),
            Record(carry.observation, carry.subgoal, carry.action, step.reward, onward, seen),
            Record(carry.origin, carry.subgoal, carry.action, gathered, meta_onward, seen),
        )
        won = done | (~step.judged & step.terminated & (step.reward > 0))
        carry = carry._replace(
            gathered=jnp.where(closes, 0, gathered),
            tries=jnp.where(closes, 0, carry.tries + 1),
            intrinsic=carry.intrinsic + reached,
        )
        return carry, Records(rows, closes, reached, carry.intrinsic, won, step.terminated, ended)

    def store(self, memory: Memory, records: Records) -> Memory:
        rows = jax.tree.map(lambda leaf: leaf[:, CONTROLLER], records.rows)
        valid = jnp.stack([jnp.ones_like(records.closes), records.closes], axis=1)
        closed = one_hot(rows.subgoal, self.critic.size) & records.closes[:, None]
        evidence = memory.evidence
        if evidence is not None:
            before, after = map(self.critic.holds, (rows.observation, rows.next_observation))
            outcome = rows.reward, records.won, records.terminated, records.ended
            evidence = evidence.add(before, after, *outcome)
        rings = self.memory.write(memory.rings, records.rows, valid)
        return Memory(rings, memory.standing.add(closed, records.reached), evidence)

    def close_episodes(self, memory: Memory) -> Memory:
        evidence = memory.evidence and memory.evidence._replace(
            passed=memory.evidence.passed & False
        )
        return memory._replace(evidence=evidence)

    def learn(
        self, learners: Learners, memory: Memory, steps: Array, key: Array
    ) -> tuple[Learners, Means]:
        rings, discovered = memory.rings, learners.discovered
        newest = self.memory.newest(rings, self.rollout)
        scales = learners.scales.update(newest.observation, newest.reward)
        if self.frozen:
            scales = scales._replace(normaliser=learners.scales.normaliser)
        if memory.evidence is not None and self.discover:
            discovered = memory.evidence.bottlenecks(self.discover)
            if not self.critic.has_goal:
                discovered |= memory.evidence.payers(self.discover)

        counts, owed = self.updates_due(learners.owed, steps, rings.written.max(1) > 0)
        samplers = (
            partial(self.sample_steps, scales, rings),
            partial(self.sample_attempts, scales, rings, discovered),
        )
        work = self.levels, learners.levels, samplers, counts, chance.split(key)
        levels, totals = zip(*map(self._train, *work), strict=True)
        epsilon = jnp.where(levels[META].updates > 0, self.epsilon_at(steps), 1)
        visits = self.visited(learners.visits, newest.next_observation)
        means = Means(jnp.stack(totals, axis=1).ravel(), jnp.tile(counts, 2).astype(jnp.float32))
        return Learners(levels, owed, scales, epsilon, memory.standing, discovered, visits), means

    @property
    def learning_metrics(self) -> tuple[str, ...]:
        return "critic_loss_0", "critic_loss_1", "value_0", "value_1"

    @property
    def record_metrics(self) -> tuple[str, ...]:
        return "intrinsic_return", "reached_0"

    def measure(self, records: Records) -> Means:
        totals = jnp.stack([records.intrinsic * records.ended, records.reached])
        return Means(totals.sum(1), jnp.stack([records.ended, records.closes]).sum(1, jnp.float32))

    def pursuits(self, carry: Carry) -> tuple[Any, ...]:
        return (self._labels[int(carry.subgoal)],)

    def steered(self, level: int, pursuit: Any) -> np.ndarray:
        return boxes((self.subgoals or ())[self._labels.index(pursuit)], self.layout)[0]

    def counts(self, learners: Learners, memory: Memory) -> dict[str, Any]:
        picked, reached, _ = learners.standing
        own = {"picked": picked, "reached": reached, "discovered": learners.discovered}
        return super().counts(learners, memory) | own

    def experience(self, counts: dict[str, Any]) -> dict[str, Any]:
        picked, reached, discovered = (
            dict(zip(self._labels, counts[name].tolist(), strict=True))
            for name in ("picked", "reached", "discovered")
        )
        found = [label for label in discovered if discovered[label]]
        own = {"picked": picked, "reached": reached, "discovered": found}
        return super().experience(counts) | own

    @cached_property
    def _labels(self) -> list[Any]:
        return [subgoal.label for subgoal in self.subgoals or ()]
