"""A table that stands in for a Q-network, and learns from the same batches."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.learners.descent import Descent
from tiers.learners.dqn import Transitions


class TableState(NamedTuple):
    table: Array
    updates: Array

    def weights(self, *, training: bool) -> Array:
        return self.table


@dataclass(frozen=True)
class TableLearner:
    """Its inputs are the numbers of states, and its values start at 0."""

    states: int
    actions: int
    heads: int
    learning_rate: float
    descent: Descent

    def init(self, generator: np.random.Generator) -> TableState:
        table = np.zeros((self.states, self.actions, self.heads), np.float32)
        return TableState._make((table, np.zeros((), np.int32)))

    def values(self, table: Array, inputs: Array) -> Array:
        return table[inputs]

    def update(self, state: TableState, batch: Transitions) -> tuple[TableState, Array]:
        """One step, and its (squared error, mean value)."""
        future = batch.among_allowed(self.values(state.table, batch.next_inputs)).max(1)
        taken = batch.weight > 0
        errors = taken * (batch.targets(future[:, None]) - self.values(state.table, batch.inputs))
        # Rows that meet in one value move it by their mean, where their sum would overshoot.
        same_state = (batch.inputs[:, None] == batch.inputs[None]).astype(jnp.float32)
        crowd = jnp.maximum(same_state @ taken.any(2).astype(jnp.float32), 1)
        rate = self.learning_rate * self.descent.decay(state.updates) / crowd
        table = state.table.at[batch.inputs].add(rate[:, :, None] * errors)
        metrics = jnp.stack([(errors**2).sum() / future.size, future.mean()])
        return TableState(table, state.updates + 1), metrics
