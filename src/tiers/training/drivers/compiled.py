"""Training with agent and environment in one compiled loop."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.compiling import Program, Recipe, compile_all
from tiers._system.stopping import Stop
from tiers._system.trees import select, typed_like
from tiers.core import random
from tiers.core.agent import Agent, signals_read
from tiers.core.env import JaxEnv, Step
from tiers.envs.signals import read_signals
from tiers.errors import TaskError
from tiers.training.drivers.base import Driver, is_wide
from tiers.training.loop import Advance, Loop, State, note_faults


class World(NamedTuple):
    """The environments. One whose `elapsed` is 0 is reset before its next step."""

    states: Any
    elapsed: Array
    key: Array


class CompiledDriver(Driver):
    def __init__(self, agent: Agent, env: JaxEnv) -> None:
        self.agent, self.loop = agent, Loop(agent)
        self._rollouts = Rollouts(self.loop, env)
        generator = np.random.default_rng(0)
        example = self.loop.initial_state(generator), self.world(generator)
        self._program = self._compile(example)

    def _compile(self, example: tuple[State, World]) -> Program:
        recipe = Recipe(self._rollouts, (example, np.int32(0)), 0, tabular=self.agent.tabular)
        return compile_all(recipe._replace(threaded=is_wide(self.agent, example[0])))[0]

    def world(self, generator: np.random.Generator) -> World:
        return self._rollouts.world(generator)

    @contextmanager
    def open(self, world: World, steps: int, stop: Stop) -> Iterator[Advance]:
        yield lambda state, world, rollouts: self._program((state, world), np.int32(rollouts))


class Rollouts:
    """A pure function that advances one seed by a number of rollouts."""

    def __init__(self, loop: Loop, env: JaxEnv) -> None:
        self._loop, self._agent, self._env = loop, loop.agent, env
        self._state_shapes = jax.eval_shape(
            lambda key: env.reset(random.as_key(key)), np.zeros(2, "u4")
        )
        self._kept_shapes = jax.eval_shape(_without_keys, self._state_shapes)

    def world(self, generator: np.random.Generator) -> World:
        envs = self._agent.envs
        states = jax.tree.map(lambda x: np.zeros((envs, *x.shape), x.dtype), self._kept_shapes)
        return World._make((states, np.zeros(envs, np.int32), random.draw_key_data(generator)))

    def __call__(self, both: tuple[State, World], count: Array) -> tuple[State, World]:
        def rollout(_: Array, both: tuple[State, World]) -> tuple[State, World]:
            state, world = jax.lax.fori_loop(0, self._agent.rollout, self._step, both)
            return self._loop.learn(state), world

        return jax.lax.fori_loop(np.int32(0), count, rollout, both)

    def _step(self, _: Array, both: tuple[State, World]) -> tuple[State, World]:
        loop, agent, env = self._loop, self._agent, self._env
        state, world = both
        key = random.fold_in(random.as_key(world.key), state.steps)
        fresh = world.elapsed == 0

        def reset(states: Any) -> Any:
            keys = random.split(key, agent.envs)
            return select(fresh, _without_keys(jax.vmap(env.reset)(keys)), states)

        states = jax.lax.cond(fresh.any(), reset, lambda states: states, world.states)
        states = _with_keys(states, self._state_shapes)
        observations, inside = jax.vmap(self._observe)(states)
        state, actions = loop.decide(loop.parameters(state), state, observations)
        elapsed = world.elapsed + 1
        # Split apart from those for resets, so that a task which draws none pays for none.
        step_keys = random.split(key, (2, agent.envs))[1]
        states, step, sound = jax.vmap(self._step_one)(states, actions, elapsed, step_keys)
        step = step._replace(truncated=step.truncated | loop.giving_up(state))
        elapsed = jnp.where(step.terminated | step.truncated, 0, elapsed)
        state, records = loop.digest(state, step)
        sound = jnp.stack([(inside & sound[0]).all(), sound[1].all()])
        sound = jnp.pad(sound, (len(state.faults) - 2, 0), constant_values=True)
        faults = note_faults(state.faults, state.steps, sound)
        state = state._replace(replay=loop.store(state.replay, records), faults=faults)
        states = typed_like(_without_keys(states), world.states)
        return state, World(states, elapsed, world.key)

    def _observe(self, state: Any) -> tuple[Array, Array]:
        layout, observation = self._agent.layout, self._env.observe(state)
        return layout.flatten(observation, jnp), layout.is_inside(observation, jnp)

    def _step_one(self, state: Any, choice: Array, elapsed: Array, key: Array) -> tuple[Any, ...]:
        """Also whether the observation lies in its space, and whether success is true or false."""
        action = self._agent.spec.actions.decoder()(choice, jnp)
        state, (reward, terminated, success, info) = self._env.step(state, action, key)
        limit, (observation, inside) = self._env.time_limit, self._observe(state)
        flag = _one("success", False if success is None else success)
        step = Step(
            observation=observation,
            reward=_one("reward", reward).astype(jnp.float32),
            terminated=_one("terminated", terminated).astype(bool),
            truncated=elapsed >= limit if limit else jnp.asarray(False),
            has_success=jnp.asarray(success is not None),
            is_success=flag.astype(bool),
            signals=jnp.array(
                read_signals(signals_read(self._agent), info or {}, jnp), jnp.float32
            ),
        )
        return state, step, (inside, flag == step.is_success)


def _one(name: str, value: Any) -> Array:
    if (array := jnp.asarray(value)).size != 1:
        raise TaskError(f"An Outcome's {name} must be one value, not an array of {array.shape}.")
    return array.reshape(())


def _without_keys(states: Any) -> Any:
    """A random key in an environment's state is kept as its data, which NumPy can hold."""
    return jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, states)


def _with_keys(states: Any, example: Any) -> Any:
    def restore(leaf: Array, like: Any) -> Array:
        return jax.random.wrap_key_data(leaf, dtype=like.dtype) if _is_key(like) else leaf

    return jax.tree.map(restore, states, example)


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key)
