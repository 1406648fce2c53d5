"""The agent's side of training, which both drivers share: decide, digest, learn."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.products import rounding_factors
from tiers._system.trees import on_host, select, typed_like
from tiers.core import random
from tiers.core.agent import Agent, Mean, Metrics, signals_read
from tiers.core.env import Step
from tiers.core.option_data import as_data, has_code
from tiers.core.protocols import Diagnosed, Practising, Reported, optional
from tiers.envs import endings
from tiers.errors import AgentError


class State(NamedTuple):
    learners: Any
    replay: Any
    carry: Any  # with a leading axis of environments
    episodes: Array  # each open episode's return and length, and its steps with each flag
    has_success: Array  # whether the task has ever said if it has succeeded
    steps: Array
    key: Array
    tally: Any  # totals and counts of every metric since the last report
    faults: Array  # the first step with each of `fault_causes`; or 0
    evidence: Array  # of what success is, where the task does not say


# From a state, the driver's world and a number of rollouts, to the next state and world.
Advance = Callable[[State, Any, int], tuple[State, Any]]


class Loop:
    def __init__(self, agent: Agent) -> None:
        self.agent, self._at_target = agent, optional(agent, Diagnosed).at_target
        self._episode_metrics = ["return", "length", "success"]
        self._episode_metrics += ["reached_target"] * bool(self._at_target)
        self._own_signals = len(agent.signal_names)
        self._episode_metrics += [f"met_{x}" for x in signals_read(agent)[self._own_signals :]]
        self._names: dict[str, list[str]] = {}
        # Only tracing shows the metrics' names, and `jit` keeps that from being done twice.
        self._observe = jax.jit(self._observe_each, inline=True)
        self._learn = jax.jit(self._learn_once, inline=True)

    def initial_state(self, generator: np.random.Generator) -> State:
        state = self.blank_state(generator)
        return state._replace(tally=np.zeros((2, len(self.metric_names)), np.float32))

    def blank_state(self, generator: np.random.Generator) -> State:
        """Without a tally, for which the agent must be traced."""
        agent = self.agent
        arrays = (
            *on_host(agent.init(generator)),
            jax.tree.map(lambda leaf: np.stack([leaf] * agent.envs), on_host(agent.start())),
            np.zeros((agent.envs, len(self._episode_metrics)), np.float32),
            np.zeros((), bool),
            np.zeros((), np.int32),
            random.draw_key_data(generator),
            None,
            np.zeros(len(fault_causes(agent)), np.int32),
            endings.no_evidence(),
        )
        return State._make(arrays)

    def blank_step(self) -> Step:
        """Of every environment."""
        agent = self.agent
        flags, reward = np.zeros((4, agent.envs), bool), np.zeros(agent.envs, np.float32)
        seen, signals = (
            np.zeros((agent.envs, n), "f4") for n in (agent.layout.size, len(signals_read(agent)))
        )
        return Step._make((seen, reward, *flags, signals))

    @cached_property
    def example_records(self) -> Any:
        """Of one step of every environment, or just their shapes."""
        state = self.blank_state(np.random.default_rng(0))

        def call() -> Any:
            start = (
                jax.tree.map(jnp.asarray, state) if jax.config.values["jax_disable_jit"] else state
            )
            self._learn(start.learners, start.replay, start.steps, random.as_key(start.key))
            return self._observe(start.carry, self.blank_step())[1]

        # Without jit, an agent may look at the values that it is given.
        with jax.debug_nans(False):
            return call() if jax.config.values["jax_disable_jit"] else jax.eval_shape(call)

    @cached_property
    def metric_names(self) -> list[str]:
        _ = self.example_records
        tasks = [f"done_{task}" for task in self.agent.spec.tasks]
        names = [*self._episode_metrics, *tasks, *self._names["measure"], *self._names["learn"]]
        for index, name in enumerate(names):
            if name in ("seed", "steps", "seconds", "episodes", *names[:index]):
                raise AgentError(
                    f"{self.agent.name} has a metric {name!r}, and that name is taken."
                )
        return names

    def parameters(self, state: State) -> Any:
        return self.agent.policy_parameters(state.learners, training=True)

    def decide(self, parameters: Any, state: State, observations: Array) -> tuple[State, Array]:
        """Each environment's next action."""
        agent, no_choice = self.agent, self.agent.spec.actions.no_choice()
        keys = random.split(random.fold_in(random.as_key(state.key), 2 * state.steps), agent.envs)
        carry, actions = jax.vmap(agent.act, (None, 0, 0, 0))(
            parameters, state.carry, observations, keys
        )
        carry = _like(carry, state.carry, "act", "a carry")
        actions = _like(actions, np.stack([no_choice] * agent.envs), "act", "an action")
        faults = note_faults(state.faults, state.steps + agent.envs, _finite(observations))
        # Weights gone NaN are caught at the next report. Until then, the task is spared them.
        return state._replace(carry=carry, faults=faults), jnp.where(jnp.isnan(actions), 0, actions)

    def giving_up(self, state: State) -> Any:
        """For each environment that has just decided, whether that step is its episode's last."""
        gives_up = optional(self.agent, Practising).gives_up
        return jax.vmap(gives_up)(state.carry) if gives_up else np.zeros(self.agent.envs, bool)

    def digest(self, state: State, step: Step) -> tuple[State, Any]:
        """Takes in what those actions led to, and returns the records for the driver to store."""
        agent, ended = self.agent, step.terminated | step.truncated
        near = endings.is_near(agent.layout, agent.spec.goal_spread, step.observation)
        # Some tasks speak up only when they succeed, so silence is failure once one has spoken.
        has_success = state.has_success | step.has_success.any()
        length = state.episodes[:, 1] + 1
        evidence = endings.with_steps(state.evidence, *step[1:4], near, length)
        inferred, succeeded = endings.success_of(evidence, step.reward, step.terminated)
        # An agent hears only of successes at a goal, so that no guess is ever punished.
        arrived = succeeded & near & ~has_success
        heard = step._replace(
            has_success=step.has_success | arrived, is_success=step.is_success | arrived
        )
        carry, records, measured = self._observe(state.carry, heard)

        gains = [
            step.reward,
            jnp.ones_like(length),
            jnp.where(has_success, step.is_success, succeeded),
        ]
        gains += [self._at_target(step.observation)] if self._at_target else []
        watched = [*(step.signals[:, self._own_signals :] != 1).T]
        episodes = state.episodes + jnp.stack(gains + watched, axis=1, dtype=jnp.float32)
        is_practice = optional(agent, Practising).is_practice
        scored = ended & ~jax.vmap(is_practice)(state.carry) if is_practice else ended
        columns = [*jnp.where(scored[:, None], episodes, 0).T]
        flags = [x > 0 for x in columns[2 : len(gains)]]
        flags += [scored & (x == 0) for x in columns[len(gains) :]]
        done = step.observation[:, agent.layout.positions("done")[: len(agent.spec.tasks)]]
        totals = [*columns[:2], *flags, *(scored & (x > 0) for x in done.T)]
        counts = [scored, scored, scored & (has_success | inferred), *[scored] * (len(totals) - 3)]
        sums = jnp.concatenate([_sums(totals, counts), measured], axis=1)

        steps = state.steps + agent.envs
        in_range = ((step.signals >= 0) & (step.signals <= 1)).all(0)[: self._own_signals]
        sound = jnp.concatenate([_finite(step.observation), _finite(step.reward), in_range])
        fresh = jax.tree.map(lambda leaf: leaf[None], on_host(agent.start()))
        state = state._replace(
            carry=select(ended, fresh, carry),
            episodes=jnp.where(ended[:, None], 0, episodes),
            has_success=has_success,
            evidence=evidence,
            steps=steps,
            tally=state.tally + jnp.pad(sums, ((0, 0), (0, state.tally.shape[1] - sums.shape[1]))),
            faults=note_faults(state.faults, steps, sound),
        )
        return state, records

    def store(self, replay: Any, records: Any) -> Any:
        return _like(self.agent.store(replay, records), replay, "store", "replay")

    def learn(self, state: State) -> State:
        key = random.fold_in(random.as_key(state.key), 2 * state.steps + 1)
        learners, sums = self._learn(state.learners, state.replay, state.steps, key)
        sums = jnp.pad(sums, ((0, 0), (state.tally.shape[1] - sums.shape[1], 0)))
        return state._replace(learners=learners, tally=state.tally + sums)

    def read_tally(self, tally: np.ndarray) -> dict[str, float | None]:
        totals, counts = tally.tolist()
        means = zip(self.metric_names, totals, counts, strict=True)
        return {"episodes": int(counts[0])} | {name: t / n if n else None for name, t, n in means}

    def _observe_each(self, carry: Any, step: Step) -> tuple[Any, Any, Array]:
        step = step._replace(signals=step.signals[:, : self._own_signals])
        new, records = jax.vmap(self.agent.observe)(carry, step)
        sums = self._summed("measure", self.agent.measure(records))
        return _like(new, carry, "observe", "a carry"), records, sums

    def _learn_once(
        self, learners: Any, replay: Any, steps: Array, key: Array
    ) -> tuple[Any, Array]:
        # Such a product has only a first derivative, which is all that our own code takes.
        wanted = self.agent.bfloat16
        with rounding_factors(not has_code(as_data(self.agent)) if wanted is None else wanted):
            new, metrics = self.agent.learn(learners, replay, steps, key)
        return _like(new, learners, "learn", "learners"), self._summed("learn", metrics)

    def _summed(self, method: str, metrics: Metrics) -> Array:
        if not hasattr(metrics, "keys"):
            raise AgentError(f"{method}() must give its metrics as a dictionary.")
        self._names[method] = [*map(str, metrics)]
        means = [x if isinstance(x, Mean) else Mean(x, jnp.size(x)) for x in metrics.values()]
        return _sums([mean.total for mean in means], [mean.count for mean in means])


def kept(agent: Agent, state: State) -> tuple[Any, dict[str, Any], Array]:
    """The policy to keep, and the counts and evidence that go with it."""
    counts = optional(agent, Reported).counts(state.learners, state.replay)
    return agent.policy_parameters(state.learners, training=False), counts, state.evidence


def fault_causes(agent: Agent) -> list[str]:
    return [
        "an observation that is NaN or infinite",
        "a reward that is NaN or infinite",
        *(f"a signal for {name!r} that is outside [0, 1]" for name in agent.signal_names),
        # The Gymnasium driver refuses these as they come.
        "an observation with a value outside its observation_space",
        "a success that is neither true nor false",
    ]


def note_faults(faults: Array, step: Array, sound: Array) -> Array:
    """`sound` has a flag for each of the first so many kinds of fault."""
    sound = jnp.pad(sound, (0, len(faults) - len(sound)), constant_values=True)
    return jnp.where(sound | (faults > 0), faults, step)


def _finite(values: Array) -> Array:
    return jnp.isfinite(values).all().reshape(1)


def _sums(totals: list[Any], counts: list[Any]) -> Array:
    """A row of each."""
    arrays = [jnp.ravel(jnp.asarray(x, jnp.float32)) for x in totals + counts]
    if len({array.size for array in arrays}) == 1:  # One sum is one kernel.
        return jnp.stack(arrays).sum(1).reshape(2, -1)
    return jnp.array([array.sum() for array in arrays], jnp.float32).reshape(2, len(totals))


def _like(tree: Any, example: Any, method: str, what: str) -> Any:
    """With the example's types, if it has its shapes and loses no fractions."""

    def outline(tree: Any) -> Any:
        kinds = {True: "fractions", False: "whole numbers or flags"}
        leaves = jax.tree.leaves_with_path(tree)
        fractional = (jnp.issubdtype(jnp.result_type(x), jnp.floating) for _, x in leaves)
        return {
            jax.tree_util.keystr(p): (jnp.shape(x), kinds[f])
            for (p, x), f in zip(leaves, fractional, strict=True)
        }

    found, wanted = outline(tree), outline(example)
    for path in found | wanted:
        ours, theirs = found.get(path), wanted.get(path)
        if ours != theirs and not (ours and theirs and theirs == (ours[0], "fractions")):
            raise AgentError(
                f"{method}() must return {what} with the shapes and types that it began with, but "
                f"{path or 'it'} is {ours or 'missing'}, not {theirs or 'absent'}."
            )
    return typed_like(
        jax.tree.unflatten(jax.tree.structure(example), jax.tree.leaves(tree)), example
    )
