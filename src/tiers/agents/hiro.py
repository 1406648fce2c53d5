"""HIRO (Nachum, Gu, Lee and Levine, arXiv 1805.08296): two TD3 levels, and relabelled subgoals.

The paper's relative goal, shifted by g' = s + g - s' on every step, is a fixed point, and is kept
as one. Replay holds single steps. An attempt of the lower level is one step of the upper.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers import chance
from tiers.agents.actor_critic import NORMALISE, Acting, Learners
from tiers.agents.base import Means
from tiers.agents.goal_levels import GoalLevels
from tiers.agents.options import inherited, option
from tiers.agents.subgoal_setting import SubgoalSetting
from tiers.envs.goal_fitting import fit_end_goal, fit_subgoal, has_end_goal, positions
from tiers.envs.goals import Goal
from tiers.envs.protocol import Step
from tiers.envs.survey import fastest_change
from tiers.envs.task import Task
from tiers.errors import OptionError
from tiers.learners.normaliser import Normaliser
from tiers.learners.td3 import TD3Learner, Transitions
from tiers.memory.attempt_ring import AttemptReplay
from tiers.memory.ring import Rings

LOWER, UPPER = 0, 1
_LEAST_REACH = 0.35
_DRAWN_CANDIDATES, _CANDIDATE_DEVIATION = 8, 0.5


class Carry(NamedTuple):
    observation: Array
    goals: Array  # the subgoal, and the task's goal
    action: Array
    tries: Array  # steps since the subgoal was set; at 0 the upper level decides
    held: Array  # the subgoal held already then


class Record(NamedTuple):
    observation: Array
    goal: Array  # the subgoal
    action: Array
    reward: Array  # the upper level's
    next_observation: Array
    terminated: Array
    failed: Array  # the episode terminated short of the task's goal


class Records(NamedTuple):
    row: Record
    closes: Array
    flags: Array  # whether the subgoal is reached, and whether it held from the start


@final
@dataclass(frozen=True, kw_only=True)
class HIRO(SubgoalSetting):
    """An upper level that seeks reward by subgoals, and a lower one that is paid to near them."""

    name = "hiro"

    horizon: int = option(10, "steps between subgoals (c)", 1, 1000)
    correction: bool = option(True, "replay the subgoal that best explains the old actions")
    reward: Literal["task", "distance", "sparse"] | None = option(
        None, "the upper level's; if unset, distance where there is a goal"
    )
    reward_scale: float = option(0.1, "by which both levels' rewards are multiplied", 1e-12, 1e12)
    normalise_rewards: bool = option(True, f"before that, {NORMALISE}")
    discount: float = option(0.9, "weight of the next step's value at level 0", 0, 0.9999)
    subgoal_discount: float = option(0.99, "the same above, for each of its steps", 0, 0.9999)

    reach: float | None = option(  # type: ignore[assignment]
        None,
        "the furthest that a subgoal lies, in half ranges; if unset, as speed asks",
        0.001,
        2,
    )
    batch: int = inherited(SubgoalSetting, "batch", 64)
    updates_per_step: float = inherited(SubgoalSetting, "updates_per_step", 0.25)
    subgoal_updates_per_step: float = inherited(SubgoalSetting, "subgoal_updates_per_step", 0.05)
    subgoal_noise: float = inherited(SubgoalSetting, "subgoal_noise", 0.2)
    noise: float = inherited(SubgoalSetting, "noise", 0.2)
    target_rate: float = inherited(SubgoalSetting, "target_rate", 0.05)
    action_penalty: float = inherited(SubgoalSetting, "action_penalty", 1e-3)
    decay_updates: int = inherited(SubgoalSetting, "decay_updates", 20_000)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.spec is not None and self.replay < 2 * self.horizon * self.envs:
            raise OptionError("replay must hold two attempts of every environment. Raise it.")

    @property
    def uses_reward(self) -> bool:  # type: ignore[override]
        return self.reward == "task"

    def resolved(self, task: Task) -> dict[str, Any]:
        reward = self.reward or ("distance" if has_end_goal(self.goal, task) else "task")
        needs_goal = reward != "task" or self.goal or has_end_goal(None, task)
        goal = fit_end_goal(self.goal, task) if needs_goal else None
        space, reach = self.subgoal or goal or Goal(), self.reach
        if reach:
            subgoal = fit_subgoal(space, task)
        else:
            subgoal, reach = _without_speed_limit(space, task, self.horizon)
        return {"goal": goal, "subgoal": subgoal, "reward": reward, "reach": reach}

    @property
    def depth(self) -> int:
        return 2

    def lower_options(self, levels: int) -> dict[str, Any]:
        names = "discount", "reach", "reward_scale"
        return super().lower_options(levels) | {name: getattr(self, name) for name in names}

    @cached_property
    def geometry(self) -> GoalLevels:
        subgoal: Any = self.subgoal
        # The levels are of one shape, so an upper level without a goal is shown a constant one.
        goal = self.goal or replace(subgoal, target=np.add(subgoal.low, subgoal.high) / 2)
        return GoalLevels([subgoal, goal], self.spec, self.reach)

    @cached_property
    def learner(self) -> TD3Learner:
        return self._learner(self.geometry.input_size, self.geometry.width, "free")

    @cached_property
    def memory(self) -> AttemptReplay[Record]:
        observation, [goal, _], action, _, flag = self.start()
        example = observation, goal, action, np.float32(0), observation, flag, flag
        return AttemptReplay(Record._make(example), 1, self.envs, self.capacity)

    def start(self) -> Carry:
        shapes = self.layout.size, (2, self.geometry.width), self.geometry.width
        vectors = [np.zeros(shape, np.float32) for shape in shapes]
        return Carry._make((*vectors, np.zeros((), np.int32), np.zeros((), bool)))

    def act(
        self, acting: Acting, carry: Carry, observation: Array, key: Any
    ) -> tuple[Carry, Array]:
        geometry = self.geometry
        exploration = None if key is None else self.exploration(acting, key)

        def choose(level: int, goal: Array) -> Array:
            space = [field[level] for field in geometry.spaces]
            action = self.propose(acting.normaliser, acting.actors[level], space, observation, goal)
            return action if exploration is None else exploration(action[None])[level]

        goal, deciding = geometry.end_goal(observation), carry.tries == 0
        [proposed] = geometry.subgoals(observation[None], choose(UPPER, goal)[None])
        subgoal = jnp.where(deciding, proposed, carry.goals[LOWER])
        goals, action = jnp.stack([subgoal, goal]), choose(LOWER, subgoal)
        action = self.unstalled(
            acting.normaliser, carry.observation, observation, carry.action, action
        )
        holds = geometry.spaces.holds(jnp.stack([observation] * 2), goals)
        held = jnp.where(deciding, holds[LOWER] & ~holds[UPPER], carry.held)
        return Carry(observation, goals, action, carry.tries, held), action[
            : self.spec.actions.size
        ]

    def observe(self, carry: Carry, step: Step) -> tuple[Carry, Records]:
        geometry, seen = self.geometry, jnp.stack([step.observation] * 2)
        holds = geometry.spaces.holds(seen, carry.goals)
        success = self.is_success(step, holds[UPPER])
        reward = {
            "task": step.reward,
            "distance": -geometry.spaces.distance(seen, carry.goals)[UPPER],
            "sparse": success - np.float32(1),
        }[str(self.reward)]
        failed = self.is_failure(step, success, carry.goals[UPPER]) & (self.reward != "task")
        # An ending that may have been an arrival, or not, is no more than a cut.
        final = step.terminated & (success | failed | (self.reward == "task"))
        row = carry.observation, carry.goals[LOWER], carry.action, reward, step.observation
        interrupted = step.terminated | step.truncated
        interrupted |= geometry.goal_moved(step.observation, carry.goals[UPPER])
        closes = interrupted | (carry.tries + 1 == self.horizon)
        flags = jnp.stack([holds[LOWER], carry.held])
        records = Records(Record(*row, final, failed), closes, flags)
        return carry._replace(tries=jnp.where(closes, 0, carry.tries + 1)), records

    def store(self, memory: Rings, records: Records) -> Rings:
        closes = records.closes[:, None]
        return self.memory.extend(memory, records.row, jnp.ones_like(closes), closes)

    def has_data(self, memory: Rings) -> Array:
        return jnp.stack([memory.written.max(), memory.closed.max()]) > 0

    def sampler(self, learners: Learners) -> Callable[..., tuple[Transitions, Array]]:
        return partial(super().sampler(learners), lower_actor=learners.levels.actor.weights[LOWER])

    def sample(
        self,
        normaliser: Normaliser,
        rings: Rings,
        level: Array,
        key: Array,
        lower_actor: Any = None,
        unit: Any = 1,
    ) -> tuple[Transitions, Array]:
        bits = chance.bits(key, self.batch)
        batch = jax.lax.cond(
            level == LOWER,
            lambda: self.sample_steps(normaliser, rings, bits),
            lambda: self.sample_attempts(normaliser, rings, bits, lower_actor, key),
        )
        reward = batch.reward / jnp.where(level == LOWER, 1, unit)
        scaled = batch._replace(reward=np.float32(self.reward_scale) * reward)
        return scaled, self.geometry.used_actions(level)

    def sample_steps(self, normaliser: Normaliser, rings: Rings, bits: Array) -> Transitions:
        geometry, space = self.geometry, self.geometry.subgoal_space
        rows = self.memory.sample(rings, 0, bits)
        reward = -space.distance(rows.next_observation, rows.goal) / np.float32(self.reach)
        # Every step costs, so an ending must not stop the bootstrap: it would be a way out.
        return Transitions(
            inputs=geometry.inputs(normaliser, space, rows.observation, rows.goal),
            action=rows.action,
            reward=jnp.where(rows.failed, np.float32(-2 / (1 - self.discount)), reward),
            discount=np.float32(self.discount) * ~rows.failed,
            next_inputs=geometry.inputs(normaliser, space, rows.next_observation, rows.goal),
        )

    def sample_attempts(
        self, normaliser: Normaliser, rings: Rings, bits: Array, lower_actor: Array, key: Array
    ) -> Transitions:
        geometry, discount = self.geometry, np.float32(self.subgoal_discount)
        rows, counts = self.memory.read_attempts(rings, 0, bits, self.horizon)
        first, last = (jax.tree.map(lambda leaf, at=at: leaf[:, at], rows) for at in (0, -1))
        weights = counts * (discount ** np.arange(self.horizon, dtype=np.float32))[None]
        onward = discount ** counts.sum(1, jnp.float32)
        # After a failure, it is as far from the goal as can be, for ever.
        after = last.failed * onward * np.float32(-2 / (1 - self.subgoal_discount))
        action = geometry.actions(first.observation, first.goal)
        if self.correction:
            arrival = geometry.subgoal_space.achieved(last.next_observation)
            moved = geometry.actions(first.observation, arrival)
            candidates = candidates_for(action, moved, chance.fold_in(key, 1))
            action = self.likeliest(candidates, rows, counts, normaliser, lower_actor)

        def inputs(observations: Array) -> Array:
            goals = jax.vmap(geometry.end_goal)(observations)
            return geometry.inputs(normaliser, geometry.space(UPPER), observations, goals)

        return Transitions(
            inputs=inputs(first.observation),
            action=action,
            reward=(weights * rows.reward).sum(1) + after,
            discount=onward * ~last.terminated,
            next_inputs=inputs(last.next_observation),
        )

    def likeliest(
        self, candidates: Array, rows: Record, counts: Array, normaliser: Normaliser, actor: Array
    ) -> Array:
        """For each attempt, the candidate under which `actor` acts most as the old one did."""
        geometry, (batch, steps) = self.geometry, counts.shape
        observations = rows.observation.reshape(batch * steps, -1)

        def error(candidate: Array) -> Array:
            subgoals = jnp.repeat(geometry.subgoals(rows.observation[:, 0], candidate), steps, 0)
            inputs = geometry.inputs(normaliser, geometry.subgoal_space, observations, subgoals)
            apart = self.learner.act(actor, inputs).reshape(batch, steps, -1) - rows.action
            return (counts * (apart[..., : self.spec.actions.size] ** 2).sum(2)).sum(1)

        return candidates[jax.lax.map(error, candidates).argmin(0), np.arange(batch)]

    @property
    def record_metrics(self) -> tuple[str, ...]:
        return "reached_0", "held_0"

    def measure(self, records: Records) -> Means:
        closes = jnp.stack([records.closes] * 2, axis=1)
        return Means((closes & records.flags).sum(0, jnp.float32), closes.sum(0, jnp.float32))

    def pursuits(self, carry: Carry) -> tuple[np.ndarray, ...]:
        return self.geometry.unpadded(carry.goals)[: 1 + (self.goal is not None)]


def _without_speed_limit(space: Goal, task: Task, horizon: int) -> tuple[Goal, float]:
    """A subgoal space and a reach. The lower level stops at its subgoal, however fast it can go."""
    with task.open() as env:
        moves = fastest_change(env, task.spec, horizon)
    subgoal: Any = fit_subgoal(space, task, moves / _LEAST_REACH)
    moves = moves[positions(subgoal, task.spec.observations)]
    reach = (2 * moves / np.subtract(subgoal.high, subgoal.low)).max()
    return subgoal, round(float(np.clip(reach, _LEAST_REACH, 1)), 3)


def candidates_for(original: Array, moved: Array, key: Array) -> Array:
    """The old subgoal, the move that was really made, and draws around that move."""
    noise = jax.random.normal(key, (_DRAWN_CANDIDATES, *moved.shape), jnp.float32)
    drawn = moved[None] + _CANDIDATE_DEVIATION * noise
    return jnp.clip(jnp.concatenate([original[None], moved[None], drawn]), -1, 1)
