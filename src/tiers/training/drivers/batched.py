"""The compiled driver for accelerators: a batch of seeds on each device, as an array axis."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import cycle
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tiers._system.compiling import Program, Recipe, compile_all, is_debugging
from tiers.core.agent import Agent
from tiers.core.env import JaxEnv
from tiers.runs.folder import Checkpoint
from tiers.training.drivers.compiled import CompiledDriver, World
from tiers.training.limits import seeds_that_fit_a_device
from tiers.training.loop import State, kept


def suits_this_machine() -> bool:
    """On one CPU device, threads are faster."""
    return (jax.default_backend() != "cpu" or jax.local_device_count() > 1) and not is_debugging()


class BatchedDriver(CompiledDriver):
    def __init__(self, agent: Agent, env: JaxEnv, seeds: int) -> None:
        self._devices = jax.local_devices()[:seeds]
        self._turns, count = cycle(self._devices), len(self._devices)
        # Seed batches are of one size, so that one program serves.
        rounds = math.ceil(seeds / count / seeds_that_fit_a_device(agent, count))
        self.width = math.ceil(seeds / count / rounds)
        super().__init__(agent, env)

    @property
    def at_once(self) -> int:
        return len(self._devices)

    def _compile(self, example: tuple[State, World]) -> Program:
        rollouts, keep = (
            jax.vmap(self._rollouts, (0, None)),
            jax.vmap(partial(kept, self.agent)),
        )
        programs, self._kept = {}, {}
        for device in self._devices:
            shapes = jax.tree.map(partial(self._shape, jax.device_put(0, device).sharding), example)
            programs[device], self._kept[device] = compile_all(
                Recipe(rollouts, (shapes, np.int32(0)), donate=0), Recipe(keep, shapes[:1])
            )
        return lambda both, count: programs[both[0].steps.device](both, count)

    def gather(self, starts: Sequence[Checkpoint]) -> tuple[State, Any]:
        """Spare places are filled with the last seed."""
        members = [start[:2] for start in [*starts, *[starts[-1]] * (self.width - len(starts))]]
        first, device = starts[0].state, next(self._turns)
        is_empty = not first.steps and not any(map(np.any, jax.tree.leaves(first.replay)))
        if is_empty:
            members = [(state._replace(replay=None), world) for state, world in members]
        state, world = jax.device_put(jax.tree.map(lambda *x: np.stack(x), *members), device)
        if not is_empty:
            return state, world

        def zeros(leaf: np.ndarray) -> jax.Array:
            return jnp.zeros((self.width, *leaf.shape), leaf.dtype, device=device)

        # Gigabytes of zeros are better made where they are needed.
        return state._replace(replay=jax.tree.map(zeros, first.replay)), world

    def member(self, tree: Any, index: int) -> Any:
        return jax.tree.map(lambda leaf: leaf[index, ...], tree)

    def kept(self, state: State) -> Any:
        return jax.tree.map(np.array, self._kept[state.steps.device](state))

    def _shape(self, sharding: Any, leaf: np.ndarray) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.width, *leaf.shape), leaf.dtype, sharding=sharding)
