"""The agent's side of training, which both drivers share: decide, digest, learn."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers import chance
from tiers.agents.base import Agent, Means
from tiers.envs import endings
from tiers.envs.protocol import Step

_EPISODE_METRICS = ("return", "length", "success")


class State(NamedTuple):
    learners: Any
    memory: Any
    carry: Any  # with a leading axis of environments
    episodes: Array  # each open episode's return, length and successful steps
    judged: Array  # whether the task has ever given a verdict
    steps: Array
    key: Array
    tally: Array  # totals and counts of every metric since the last report
    faults: Array  # the first step with each of `fault_causes`; or 0
    evidence: Array  # of what success is, where the task does not say


# From a state, the driver's world and a number of rollouts, to the next state and world.
Advance = Callable[[State, Any, int], tuple[State, Any]]


def initial_state(agent: Agent, generator: np.random.Generator) -> State:
    learners, memory = agent.init(generator)
    arrays = (
        learners,
        memory,
        jax.tree.map(lambda leaf: np.stack([leaf] * agent.envs), agent.start()),
        np.zeros((agent.envs, 3 + agent.has_own_target), np.float32),
        np.zeros((), bool),
        np.zeros((), np.int32),
        chance.draw_key_data(generator),
        empty_tally(agent),
        np.zeros(len(fault_causes(agent)), np.int32),
        endings.no_evidence(),
    )
    return State._make(arrays)


def acting(agent: Agent, state: State) -> Any:
    return agent.acting(state.learners, training=True)


def kept(agent: Agent, state: State) -> tuple[Any, dict[str, Any], Array]:
    """The policy to keep, and the counts and evidence that go with it."""
    weights = agent.acting(state.learners, training=False)
    return weights, agent.counts(state.learners, state.memory), state.evidence


def decide(agent: Agent, weights: Any, state: State, observations: Array) -> tuple[State, Array]:
    """Each environment's next action."""
    keys = chance.split(chance.fold_in(chance.as_key(state.key), 2 * state.steps), agent.envs)
    act = jax.vmap(agent.act, in_axes=(None, 0, 0, 0))
    chosen = act(weights, state.carry, observations, keys)
    carry, actions = typed_like(chosen, (state.carry, agent.spec.actions.no_choice()))
    faults = note_faults(state.faults, state.steps + agent.envs, _finite(observations))
    # Weights gone NaN are caught at the next report. Until then, the environment is spared them.
    return state._replace(carry=carry, faults=faults), jnp.where(jnp.isnan(actions), 0, actions)


def digest(agent: Agent, state: State, step: Step) -> tuple[State, Any]:
    """Takes in what those actions led to, and returns the records for the driver to store."""
    ended, near = (
        step.terminated | step.truncated,
        endings.is_near(agent.layout, agent.spec.goal_spread, step.observation),
    )
    # Some tasks speak up only when they succeed, so silence counts as failure once one has spoken.
    judged = state.judged | step.judged.any()
    length = state.episodes[:, 1] + 1
    evidence = endings.with_steps(state.evidence, *step[1:4], near, length)
    inferred, succeeded = endings.success_of(evidence, step.reward, step.terminated)
    # An agent hears only of successes at a goal, so that no guess is ever punished.
    arrived = succeeded & near & ~judged
    carry, records = jax.vmap(agent.observe)(
        state.carry, step._replace(judged=step.judged | arrived, success=step.success | arrived)
    )
    carry = typed_like(carry, state.carry)
    gains = [step.reward, jnp.ones_like(step.reward), jnp.where(judged, step.success, succeeded)]
    gains += [agent.at_target(step.observation)] if agent.has_own_target else []
    episodes = state.episodes + jnp.stack(gains, axis=1, dtype=jnp.float32)
    total, length, *successes = jnp.where(ended[:, None], episodes, 0).T
    totals = jnp.stack([total, length, *(x > 0 for x in successes)], dtype=jnp.float32).sum(1)
    counted = [ended, ended, ended & (judged | inferred), ended][: len(gains)]
    counts = jnp.stack(counted, dtype=jnp.float32).sum(1)
    tally = _add(state.tally, 0, Means(totals, counts))
    if agent.spec.tasks:
        done = ended[:, None] & (step.observation[:, agent.layout.positions("done")] > 0)
        means = Means(done.sum(0, jnp.float32), jnp.full(done.shape[1], counts[0]))
        tally = _add(tally, len(gains), means)
    steps = state.steps + agent.envs
    in_range = ((step.signals >= 0) & (step.signals <= 1)).all(0)
    sound = jnp.concatenate([_finite(step.observation), _finite(step.reward), in_range])
    state = state._replace(
        carry=select(ended, jax.tree.map(lambda leaf: leaf[None], agent.start()), carry),
        episodes=jnp.where(ended[:, None], 0, episodes),
        judged=judged,
        evidence=evidence,
        steps=steps,
        tally=_add(tally, len(_episode_metrics(agent)), agent.measure(records)),
        faults=note_faults(state.faults, steps, sound),
    )
    return state, records


def learn(agent: Agent, state: State) -> State:
    key = chance.fold_in(chance.as_key(state.key), 2 * state.steps + 1)
    learners, means = agent.learn(state.learners, state.memory, state.steps, key)
    offset = len(_episode_metrics(agent)) + len(agent.record_metrics)
    return state._replace(
        learners=typed_like(learners, state.learners), tally=_add(state.tally, offset, means)
    )


def store(agent: Agent, memory: Any, records: Any) -> Any:
    return typed_like(agent.store(memory, records), memory)


def typed_like(tree: Any, example: Any) -> Any:
    """Where a user has JAX's 64-bit mode on, sums and literals widen, which no loop can carry."""
    return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), tree, example)


def select(flags: Array, chosen: Any, other: Any) -> Any:
    """From two trees with a leading axis of environments, `chosen` where `flags` is set."""

    def pick(first: Array, second: Array) -> Array:
        return jnp.where(flags.reshape(-1, *[1] * (second.ndim - 1)), first, second)

    return jax.tree.map(pick, chosen, other)


def metric_names(agent: Agent) -> tuple[str, ...]:
    return _episode_metrics(agent) + agent.record_metrics + agent.learning_metrics


def fault_causes(agent: Agent) -> list[str]:
    return [
        "an observation that is NaN or infinite",
        "a reward that is NaN or infinite",
        *(f"a signal for {name!r} that is outside [0, 1]" for name in agent.signal_names),
        # The Gymnasium driver refuses these as they come.
        "an observation with a value outside its observation_space",
        "a success that is neither true nor false",
    ]


def empty_tally(agent: Agent) -> Any:
    return np.zeros((2, len(metric_names(agent))), np.float32)


def read_tally(names: Sequence[str], tally: np.ndarray) -> dict[str, float | None]:
    totals, counts = tally.tolist()
    means = {
        name: total / count if count else None
        for name, total, count in zip(names, totals, counts, strict=True)
    }
    return {"episodes": int(counts[0]), **means}


def _episode_metrics(agent: Agent) -> tuple[str, ...]:
    own = ("reached_target",) * agent.has_own_target
    return _EPISODE_METRICS + own + tuple(f"done_{task}" for task in agent.spec.tasks)


def _finite(values: Array) -> Array:
    return jnp.isfinite(values).all().reshape(1)


def note_faults(faults: Array, step: Array, sound: Array) -> Array:
    """`sound` has a flag for each of the first so many kinds of fault."""
    sound = jnp.pad(sound, (0, len(faults) - len(sound)), constant_values=True)
    return jnp.where(sound | (faults > 0), faults, step)


def _add(tally: Array, offset: int, means: Means) -> Array:
    after = tally.shape[1] - offset - len(means.totals)
    return tally + jnp.pad(jnp.stack(means, dtype=jnp.float32), ((0, 0), (offset, after)))
