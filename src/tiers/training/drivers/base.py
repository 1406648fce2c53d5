"""What training asks of a driver. As it stands here, a driver advances one seed at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
import numpy as np

from tiers._system.compiling import home, is_debugging
from tiers._system.machine import usable_cores
from tiers._system.stopping import Stop
from tiers._system.trees import on_host
from tiers.core.agent import Agent
from tiers.runs.folder import Checkpoint
from tiers.training.loop import Advance, Loop, State, kept

_WIDE = 2**24  # products: two layers of 256 and a batch of 256


class Halted(Exception):
    """From a driver that cannot go on: why, and the last state that was whole."""


class Driver(ABC):
    """Compiles once; any number of seeds and threads then share its programs."""

    agent: Agent
    loop: Loop
    # The most seeds in a *seed batch*, which advances as one state.
    width = 1

    @property
    def at_once(self) -> int:
        """How many seed batches run side by side."""
        return 1 if is_debugging() else usable_cores()

    @abstractmethod
    def world(self, generator: np.random.Generator) -> Any:
        """One seed's environments at its start, as arrays to save."""

    @abstractmethod
    def open(self, world: Any, steps: int, stop: Stop) -> AbstractContextManager[Advance]:
        """Lends a function that advances a seed batch which has taken `steps` so far."""

    def gather(self, starts: Sequence[Checkpoint]) -> tuple[State, Any]:
        """A seed batch's state and world."""
        [(state, world, _)] = starts
        return jax.device_put(state, home(is_wide(self.agent, state))), world

    def member(self, tree: Any, index: int) -> Any:
        """One seed's part of something of the seed batch, which is in NumPy."""
        return tree

    def kept(self, state: State) -> Any:
        """The seed batch's policies, counts and evidence, in NumPy."""
        return kept_on_host(self.agent, state)


def is_wide(agent: Agent, state: State) -> bool:
    """Whether a pass of its policy over a batch is worth sharing among cores."""
    weights = jax.tree.leaves(agent.policy_parameters(state.learners, training=True))
    rows = getattr(getattr(agent, "actor", agent), "batch", 1)
    return rows * max(map(np.size, weights), default=0) >= _WIDE


def kept_on_host(agent: Agent, state: State) -> Any:
    # On a CPU, views first, which JAX would not index without compiling. From an accelerator they
    # would be copies of all of replay. Then copies, since the next call reuses the state's memory.
    state = jax.tree.map(np.asarray, state) if jax.default_backend() == "cpu" else state
    return jax.tree.map(np.array, on_host(kept(agent, state)))
