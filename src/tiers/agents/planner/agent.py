"""A planner that maps the goal space as it explores and searches that map, above a learned gait.

The top level is in lattice.py (the map), routes.py (the search) and navigator.py (following a
route). The lower one is in gait.py and throttle.py. All are built from the public parts.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.agents.planner import drawing, scales
from tiers.agents.planner.diagnosis import GUIDE
from tiers.agents.planner.gait import Gait, Lesson, Stride, progress
from tiers.agents.planner.habits import Habits
from tiers.agents.planner.lattice import CHUNK, NOWHERE, Event, Lattice, Map
from tiers.agents.planner.navigator import Journey, Navigator, News
from tiers.agents.planner.throttle import Throttle
from tiers.core.agent import Agent, Mean, Metrics
from tiers.core.charts import Chart, Curves, Lines
from tiers.core.env import Step
from tiers.core.options import option
from tiers.core.shared_options import Activation, Widths, shared
from tiers.envs.goal_fitting import fit_end_goal
from tiers.envs.task import Task
from tiers.errors import OptionError
from tiers.hierarchy.goal_levels import GoalLevels
from tiers.learners.base import Learner, Transitions
from tiers.learners.stack import Stack
from tiers.learners.td3 import TD3Learner
from tiers.replay.attempts import AttemptBuffer
from tiers.spaces.goals import Goal

# The gait is paid for speed up to this many times what the longest route needs, within strides.
_MARGIN, _PACES = 1.6, (0.7, 3)
# An edge is missed after the time for so many cells, or for so many strides at the most.
_PATIENCE, _MOST_PATIENCE, _LEAST_PATIENCE = 3, 6, 5
# Practice lasts for so many cells' strides, and ends once the gait has this share of a stride.
_PRACTICE, _GOOD_SPEED, _MOST_PRACTICE = 12, 0.5, 0.85
_SMOOTHING = 2.0  # the weight of the last heading beside the new one
_JUMP, _ROUTES_KEPT = 3.0, 6


class Learners(NamedTuple):
    gait: Any
    throttle: Throttle
    habits: Habits
    map: Map
    tasks: Array  # the latest starts and goals, for the report


class Episode(NamedTuple):
    steps: Array
    practising: Array  # It walks about what it has mapped, and ignores the task's goal.
    stronger: Array  # its side of the throttle
    arrived: Array
    is_odd: Array  # Its state has lately been unlike the usual.


class Carry(NamedTuple):
    journey: Journey
    episode: Episode
    observation: Array
    way: Array
    action: Array
    recent: Array  # the mean of the gait's latest inputs


class Record(NamedTuple):
    stride: Stride
    event: Event
    news: News
    episode: Episode
    goal: Array
    ended: Array


@dataclass(frozen=True, kw_only=True)
class Planner(Agent):
    """A top level that searches a map of its own making, and a lower one that learns to walk."""

    name = "planner"
    uses_reward = False
    default_steps = 300_000
    guide = GUIDE

    goal: Goal | None = shared("goal")
    subgoal: Goal | None = option(None, "the goal's entries to map, if it has more than three")
    cell: Sequence[float] | None = option(
        None, "the map's, along each entry; 0 is not mapped; from random steps if unset", 0, 1e30
    )
    places: int = option(4096, "the most cells that the map holds", CHUNK, 2**16)
    reach: float = option(2.5, "how far along the route the waypoint lies, in cells", 0.5, 4)
    search: bool = option(True, "follow the map; without, head straight for the goal")

    strength: float | None = option(
        None, "share of the action range that the gait uses; found by trial if unset", 0.01, 1
    )
    sees_position: bool = option(False, "show the gait where it is, if moving depends on that")
    practice: bool = option(True, "while the gait is slow, spend episodes on known ground")
    stuck_penalty: float = option(1.0, "for a step of being stuck, in steps of progress", 0, 100)
    candidates: int = option(6, "transitions drawn to replay the one furthest from walls", 1, 64)
    other_goals: float = option(0.35, "share of a batch that gets a waypoint at random", 0, 1)
    n_steps: int = option(2, "steps of reward in a target (n)", 1, 20)

    stride: float | None = option(None, "a long step, in cells; measured if unset", 1e-6, 100)
    position: Sequence[int] | None = option(
        None, "the observation's entries that say where it is; found if unset", 0, 10**9
    )
    deadline: int | None = option(
        None, "steps for the longest route; the time limit if unset", 1, 2e9
    )

    envs: int = shared("envs", 4)
    rollout: int = shared("rollout", 10)
    report_every: int = shared("report_every", 2000)
    discount: float = shared("discount", 0.98)
    frozen_levels: int = shared("frozen_levels")
    learner: Learner | None = shared("learner")
    hidden: Widths = shared("hidden", (128, 128))
    activation: Activation = shared("activation")
    layer_norm: bool = shared("layer_norm", True)
    network: Any = shared("network")
    optimizer: Any = shared("optimizer")
    decay_updates: int = shared("decay_updates", 100_000)
    averaging: float = shared("averaging", 0.0005)
    batch: int = shared("batch")
    updates_per_step: float = shared("updates_per_step", 0.5)
    early_updates: int = shared("early_updates")
    overlap: bool = shared("overlap")
    warmup: int = shared("warmup")
    replay: int = shared("replay")
    target_rate: float = shared("target_rate", 0.05)
    actor_layer_norm: bool = shared("actor_layer_norm")
    actor_learning_rate: float = shared("actor_learning_rate")
    critic_learning_rate: float = shared("critic_learning_rate")
    critics: int = shared("critics")
    target_noise: float = shared("target_noise", 0.1)
    policy_delay: int = shared("policy_delay")
    action_penalty: float = shared("action_penalty", 0.05)
    noise: float = shared("noise", 0.2)
    random_actions: float = shared("random_actions")

    def resolved(self, task: Task) -> dict[str, Any]:
        goal = fit_end_goal(self.goal, task)
        subgoal = scales.mapped_space(goal, self.subgoal)
        survey = scales.Survey(subgoal, goal, task.with_function(goal.function))
        cell = survey.cells(self.cell)
        if self.cell is None:
            sizes = " ".join(f"{size:.4g}" for size in cell)
            logging.getLogger("tiers.inferred").warning(
                "Inferred for %s: --cell %s", task.name, sizes
            )
        return {
            "goal": goal,
            "subgoal": subgoal,
            "cell": cell.tolist(),
            "places": -(-self.places // CHUNK) * CHUNK,
            "stride": self.stride or (survey.strides[cell > 0] / cell[cell > 0]).max(),
            "position": survey.copies(cell > 0) if self.position is None else self.position,
            "deadline": self.deadline or task.time_limit or 1000,
        }

    @cached_property
    def geometry(self) -> GoalLevels:
        return GoalLevels([self.subgoal, self.goal], self.spec, None)

    @property
    def layout(self) -> Any:
        return self.geometry.layout

    @cached_property
    def axes(self) -> scales.Axes:
        return scales.Axes(self.subgoal, self.goal, self.cell, self.geometry)

    @cached_property
    def navigator(self) -> Navigator:
        return Navigator(Lattice(self.axes.periods, self.places), self.reach, self.search)

    @cached_property
    def gait(self) -> Gait:
        hidden = [*self.layout.positions("desired_goal")]
        hidden += [] if self.sees_position else self.position or []
        seen = np.setdiff1d(np.arange(self.layout.size), hidden)
        learning = self.n_steps, self.discount, self.other_goals
        return Gait(seen, self.axes.mapped, self.reach, self.axes.near, *learning)

    @cached_property
    def stack(self) -> Stack:
        learner, actions = self.learner or TD3Learner.of(self), self.spec.actions.size
        sized = replace(learner, inputs=self.gait.input_size, actions=actions)
        return Stack(self, [sized], (self.updates_per_step,), actions)

    @cached_property
    def buffer(self) -> AttemptBuffer[Record]:
        journey, episode, seen, way, action, _ = self.start()
        no, zero = np.False_, np.int32(0)
        stride = Stride._make((seen, way, action, way, seen, no, zero))
        event = Event._make((way, way, way, no, np.float32(0), zero, zero))
        return AttemptBuffer.of(self, Record._make((stride, event, journey.news, episode, way, no)))

    @property
    def _stride(self) -> float:
        return self.stride or 1

    def init(self, generator: np.random.Generator) -> tuple[Learners, Any]:
        parts = (
            self.stack.init(generator),
            Throttle.start(self.strength),
            Habits.start(self.layout.size),
            self.navigator.lattice.empty(),
            np.zeros((_ROUTES_KEPT, 2, len(self.axes.mapped)), np.float32),
        )
        return Learners._make(parts), self.buffer.init()

    def policy_parameters(self, learners: Learners, *, training: bool) -> Learners:
        gait = self.stack.policy_parameters(learners.gait, training=training)
        return learners._replace(gait=gait)

    def start(self) -> Carry:
        episode = Episode._make((np.int32(0), *[np.False_] * 4))
        vectors = (np.zeros(n, np.float32) for n in (self.layout.size, len(self.axes.mapped)))
        parts = self.navigator.start(), episode, *vectors, self.spec.actions.no_choice()
        return Carry._make((*parts, np.zeros(self.gait.input_size, np.float32)))

    def act(
        self, parameters: Learners, carry: Carry, observation: Array, key: Any
    ) -> tuple[Carry, Array]:
        navigator, stack, episode = self.navigator, self.stack, carry.episode
        point = self.axes.point(observation)
        goal = self.axes.goal(self.geometry.end_goal(observation))
        if key is not None:
            key, goal_key, episode_key = jax.random.split(key, 3)
            episode = self._planned(parameters, episode, episode_key)
            other = navigator.practice_goal(parameters.map, carry.journey, point, goal_key)
            goal = jnp.where(episode.practising & self.axes.mapped, other, goal)
        patience = _PATIENCE / jnp.maximum(parameters.habits.speed, 1e-6)
        patience = jnp.clip(patience, _LEAST_PATIENCE, _MOST_PATIENCE / self._stride)
        exploring = ~episode.practising & (key is not None)
        journey = navigator.decide(
            parameters.map, carry.journey, point, goal, exploring, patience, key is None
        )
        way = navigator.steady_way(journey, carry.way * self.axes.mapped, _SMOOTHING)
        way = jnp.where(self.axes.mapped, way, self.axes.offset(point, goal))

        scaling = parameters.gait.normaliser, parameters.habits.presence
        inputs = self.gait.inputs(*scaling, observation[None], way[None])
        actor, strength = stack.of_level(parameters.gait.actors, 0), parameters.throttle.share
        [action] = stack.act(0, actor, inputs)
        if key is not None:
            noise = jax.tree.map(lambda x: x[0], stack.sample_noise(parameters.gait, key))
            action = stack.explore(0, actor, inputs, action, noise)
            if self._finds_strength:
                strength = parameters.throttle.tried(episode.stronger)
        recent, is_odd = self.gait.lately(carry.recent, inputs[0])
        episode, action = episode._replace(is_odd=is_odd), action * strength
        return Carry(journey, episode, observation, way, action, recent), action

    @property
    def _finds_strength(self) -> bool:
        return self.strength is None and not self.frozen_levels

    def _planned(self, parameters: Learners, episode: Episode, key: Array) -> Episode:
        """What kind of episode it is, which its first step draws."""
        shortfall = 1 - parameters.habits.speed / (_GOOD_SPEED * self._stride)
        share = jnp.minimum(1.5 * shortfall, _MOST_PRACTICE) * (parameters.map.size > 0)
        share *= self.practice and not self.frozen_levels
        draws, opens = jax.random.uniform(key, (2,), np.float32), episode.steps == 0
        return episode._replace(
            practising=jnp.where(opens, draws[0] < share, episode.practising),
            stronger=jnp.where(opens, draws[1] < 0.5, episode.stronger),
        )

    def gives_up(self, carry: Carry) -> Array:
        steps, practising, _, arrived, _ = carry.episode
        practised = practising & (steps * self._stride > _PRACTICE)
        return self.navigator.is_stuck(carry.journey) | practised | arrived

    def is_practice(self, carry: Carry) -> Array:
        return carry.episode.practising

    def observe(self, carry: Carry, step: Step) -> tuple[Carry, Record]:
        geometry, journey, point = self.geometry, carry.journey, self.axes.point(step.observation)
        [within] = geometry.at_end_goal(step.observation[None])
        success, failed = geometry.outcome(step, geometry.end_goal(carry.observation), within)
        move = self.axes.offset(journey.point, point)
        jumped = jnp.linalg.norm(move) > _JUMP * max(self._stride, 1)
        stuck_for = self.navigator.is_stuck(journey) * (journey.steps_here + 1)
        happened = move * ~jumped, step.observation, failed, stuck_for
        stride = Stride(carry.observation, carry.way, carry.action, *happened)
        moved_on, event = self.navigator.observe(journey, point, failed | jumped)
        episode = carry.episode._replace(
            steps=carry.episode.steps + 1, arrived=carry.episode.arrived | success
        )
        ended = step.terminated | step.truncated
        record = Record(stride, event, journey.news, episode, journey.goal, ended)
        return carry._replace(journey=moved_on, episode=episode), record

    def store(self, replay: Any, records: Record) -> Any:
        return self.buffer.extend(
            replay, records, jnp.ones((self.envs, 1), bool), records.ended[:, None]
        )

    def learn(
        self, learners: Learners, replay: Any, steps: Array, key: Array
    ) -> tuple[Learners, Metrics]:
        newest, lattice = self.buffer.newest(replay, self.rollout), self.navigator.lattice
        gains, (gait, throttle, habits, map, tasks) = progress(*newest.stride[1:4:2]), learners
        habits = habits.update(newest, gains, None if self.frozen_levels else gait.normaliser.count)
        # A miss says little of the ground while the gait misses what it has walked before.
        trust = habits.trust**2 * (self.stack.policy_parameters(gait, training=True).updates[0] > 0)
        map = lattice.with_events(map, newest.event._replace(missed=newest.event.missed * trust))

        needed = habits.longest / (self.deadline or 1)
        pace = jnp.clip(_MARGIN * needed, *(bound * self._stride for bound in _PACES))
        if self._finds_strength:
            # Stuck in a state like any other, it may only have been too weak.
            episode = newest.episode
            spills = (newest.stride.stuck_for > 0) & episode.is_odd, ~episode.practising
            throttle = throttle.update(episode.stronger, *spills, newest.news.is_sure, gains / pace)
        gait = self.stack.with_statistics(gait, newest.stride)
        penalty, openness = self.stuck_penalty * trust, lattice.openness(map)
        lesson = Lesson(gait.normaliser, habits.presence, pace, throttle.share, penalty)

        def sample(level: Any, key: Array) -> Transitions:
            keys = jax.random.split(key)
            place = self._clearest(replay, map, openness, keys[0])
            return self.gait.transitions(self.buffer, replay, place, lesson, keys[1])

        gait, metrics = self.stack.learn(gait, sample, jnp.asarray(True), steps, key)
        figures = {
            "places": map.size,
            "map_full": lattice.is_full(map),
            "strength": throttle.share,
            "speed": habits.speed / self._stride,
            "time_needed": Mean(needed * (needed > 0), jnp.maximum(habits.speed, 1e-6)),
        }
        return Learners(gait, throttle, habits, map, _with_tasks(tasks, newest)), figures | metrics

    def _clearest(self, replay: Any, map: Map, openness: Array, key: Array) -> Any:
        """Rows to learn from. The gait cannot see walls, so steps against one only confuse it."""
        bits = jax.random.bits(key, (self.candidates * self.batch,), np.uint32)
        drawn = self.buffer.draw(replay, 0, jax.lax.optimization_barrier(bits))
        event = self.buffer.read(replay, drawn).event
        scores = self.navigator.lattice.clearance(map, openness, event.place, event.direction)
        best = scores.reshape(-1, self.batch).argmax(0) * self.batch + np.arange(self.batch)
        return drawn._replace(env=drawn.env[best], row=drawn.row[best])

    def measure(self, records: Record) -> Metrics:
        news, in_earnest = records.news, ~records.episode.practising
        ended = records.ended & in_earnest
        return {
            "reached_0": Mean(
                news.is_sure & news.crossed, news.is_sure & (news.crossed | news.missed)
            ),
            "reached_1": Mean(ended & records.episode.arrived, ended),
            "stuck": Mean(ended & (records.stride.stuck_for > 0), ended),
            "exploring": Mean(in_earnest & ~news.is_sure, in_earnest),
        }

    # The rest is for resuming, reuse, goals of the user's, films, reports and the diagnosis.

    def close_episodes(self, replay: Any) -> Any:
        return self.buffer.cut_off(replay)

    def lower_options(self, saved: Planner, levels: int) -> dict[str, Any]:
        shapes = "hidden", "activation", "layer_norm", "actor_layer_norm", "network", "critics"
        meanings = "cell", "stride", "reach", "position", "sees_position", "strength", "discount"
        return {name: getattr(saved, name) for name in (*shapes, "learner", "optimizer", *meanings)}

    def adopt(self, learners: Learners, saved: Learners, levels: int) -> Learners:
        return learners._replace(
            gait=self.stack.adopt(learners.gait, saved.gait, 1),
            throttle=saved.throttle,
            habits=saved.habits._replace(longest=learners.habits.longest),
        )

    @property
    def target(self) -> Any:
        return self.geometry.target

    def with_target(self, target: Array) -> Planner:
        return self.geometry.retargeted(self, target)

    def check_goal(self, parameters: Learners, goal: np.ndarray) -> None:
        map, lattice = parameters.map, self.navigator.lattice
        if self.search and lattice.key(self.axes.goal(goal)) not in map.keys:
            points = map.points[map.visits > 0] * self.axes.unit
            known = " to ".join(
                str(x(points, 0).round(2).tolist()) for x in (np.min, np.max) if map.size
            )
            raise OptionError(
                f"The goal {goal.round(4).tolist()} is off the map, whose places lie from "
                f"{known or 'nowhere'}. Choose one that training came to, or train on goals there."
            )

    @property
    def at_target(self) -> Any:
        return self.geometry.at_end_goal if self.geometry.has_own_target else None

    def current_subgoals(self, carry: Carry) -> tuple[np.ndarray, ...]:
        point, goal, unit = carry.journey.point, carry.journey.goal, self.axes.unit
        return np.where(self.axes.mapped, point + carry.journey.leg.way, goal) * unit, goal * unit

    def goal_indices(self, level: int, subgoal: Any) -> np.ndarray:
        return self.axes.columns

    def sketch(self, parameters: Learners, carry: Carry) -> Lines:
        lattice, map, journey = self.navigator.lattice, parameters.map, carry.journey
        place = max(np.flatnonzero(map.keys == lattice.key(journey.point)), default=NOWHERE)
        route = drawing.route(lattice, map, journey.plan.direction, place, journey.goal)
        return self._chart(self._in_units(map, route))

    def counts(self, learners: Learners, replay: Any) -> dict[str, Any]:
        return {"map": learners.map, "tasks": learners.tasks}

    def experience(self, counts: dict[str, Any]) -> dict[str, Any]:
        map, lattice = counts["map"], self.navigator.lattice
        routes = [np.zeros((0, 2, len(self.axes.mapped)))]
        for start, goal in counts["tasks"][counts["tasks"].any((1, 2))]:
            directions, place = jax.device_get(self.navigator.kept_plan(map, start, goal))
            routes.append(drawing.route(lattice, map, directions, place, goal))
        places = map.points[map.visits > 0] * self.axes.unit
        return {"places": places, **self._in_units(map, np.concatenate(routes))}

    def _in_units(self, map: Map, routes: np.ndarray) -> dict[str, np.ndarray]:
        series = drawing.edges(self.navigator.lattice, map) | {"routes": routes}
        return {name: segments * self.axes.unit for name, segments in series.items()}

    def _chart(self, series: dict[str, np.ndarray]) -> Lines:
        shown = {name: series[name] for name in ("walked", "blocked", "routes")}
        return drawing.chart(shown, self.axes.entries, self.axes.mapped)

    def charts(self, experience: dict[str, Any]) -> list[Chart]:
        shares = {
            "reached_0": "known edges walked without a miss",
            "stuck": "episodes that got stuck",
            "exploring": "steps on unwalked edges",
        }
        gait = {"speed": "speed, in strides", "strength": "share of the action range"}
        return [
            self._chart(experience),
            Curves("How the journeys go", shares, shares=True),
            Curves("The gait", gait),
        ]


def _with_tasks(tasks: Array, newest: Record) -> Array:
    opened = (newest.episode.steps == 1) & ~newest.episode.practising
    latest = jnp.stack([newest.event.start, newest.goal], axis=1)[opened.argmax()]
    return jnp.where(opened.any(), jnp.concatenate([latest[None], tasks[:-1]]), tasks)
