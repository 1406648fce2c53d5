"""A trained policy for many episodes at once."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.compiling import Program, Recipe, compile_all, home
from tiers._system.packing import Packer
from tiers._system.trees import on_host
from tiers.checks import whole_number
from tiers.core.agent import Agent
from tiers.errors import OptionError, TaskError
from tiers.runs.aiming import fixed_target, read_goal
from tiers.runs.policy import NOT_FINITE, next_choice, read_mask, with_target

_MOST_ROWS = 2**20


class BatchPolicy:
    """Takes observations, and gives actions, as a Gymnasium vector environment has them."""

    def __init__(self, agent: Agent, weights: Any, size: int) -> None:
        self.agent, self.weights = agent, weights
        self.size = size = whole_number("batch", size, 1, _MOST_ROWS)
        self._decode = agent.spec.actions.batch_decoder()
        start = on_host(agent.start())
        self._packer = Packer(jax.tree.map(lambda x: np.zeros((size, *x.shape), x.dtype), start))
        self._carry = np.zeros(self._packer.size, np.int32)
        self._first = np.ones(size, bool)
        self._targets = np.tile(fixed_target(agent), (size, 1))
        self._goals: np.ndarray | None = (
            None  # flat observations, NaN but for goals that were given
        )

    def reset(self, ended: Any = None, *, goal: Any = None) -> None:
        """Starts new episodes: all, or where `ended` is true. `goal` has one for every row."""
        flags = np.ones(self.size, bool) if ended is None else np.asarray(ended)
        if flags.shape != (self.size,) or flags.dtype != bool:
            raise OptionError(f"reset() takes {self.size} flags, True or False, not {ended!r}.")
        if goal is not None and np.shape(goal)[:1] != (self.size,):
            raise OptionError(f"goal must have one for each of the {self.size} rows.")
        rows = np.flatnonzero(flags) if goal is not None else ()
        aims = {row: read_goal(self.agent, self.weights, goal[row]) for row in rows}
        self._first |= flags
        self._targets[flags] = fixed_target(self.agent)
        if self._goals is not None:
            self._goals[flags] = np.nan
        for row, (columns, values) in aims.items():
            if columns is None:
                self._targets[row] = values
                continue
            if self._goals is None:
                self._goals = np.full((self.size, self.agent.layout.size), np.nan, np.float32)
            self._goals[row, columns] = values

    def __call__(self, observations: Any, mask: Any = None) -> np.ndarray:
        if self.agent.spec.goal_in_info and not isinstance(observations, Mapping):
            if self._goals is None or np.isnan(self._goals).all(1).any():
                raise OptionError("Give this task's goals first: policy.reset(goal=info['goal']).")
            observations = {"achieved_goal": observations, "desired_goal": observations}
        flat = self.agent.layout.flatten_batch(observations, self.size)
        if mask is not None:
            columns, flags = read_mask(self.agent, mask, self.size)
            flat[:, columns] = flags
        if self._goals is not None:
            flat = np.where(np.isnan(self._goals), flat, self._goals)
        if not np.isfinite(flat).all():
            raise TaskError(f"{NOT_FINITE} It is row {np.isfinite(flat).all(1).argmin()}.")
        result = np.asarray(self._program(self._carry, flat, self._first, self._targets))
        self._carry, choices = result[: self._packer.size], result[self._packer.size :]
        self._first = np.zeros(self.size, bool)
        return self._decode(choices.view(self.agent.spec.actions.no_choice().dtype))

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchPolicy, (self.agent, self.weights, self.size)

    @cached_property
    def _program(self) -> Program:
        def one(weights: Any, carry: Any, observation: Array, first: Array, target: Array) -> Any:
            carry = jax.tree.map(partial(jnp.where, first), on_host(self.agent.start()), carry)
            return next_choice(with_target(self.agent, target), weights, carry, observation, first)

        def act(weights: Any, packed: Array, *rest: Array) -> Array:
            each = jax.vmap(partial(one, weights))
            carry, choices = each(self._packer.unpack(packed), *rest)
            return jnp.concatenate([self._packer.pack(carry, jnp), choices.ravel().view(np.int32)])

        flat = np.zeros((self.size, self.agent.layout.size), np.float32)
        example = self.weights, self._carry, flat, self._first, self._targets
        [program] = compile_all(Recipe(act, example))
        return partial(program, jax.device_put(self.weights, home()))
