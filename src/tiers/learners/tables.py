"""Tables of values: updated one transition at a time, or on the batches of a Q-network."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.learners.dqn import QBatch, ValueLearner


class Change(NamedTuple):
    """New values for a place in a table. Places past its end are left out."""

    place: tuple[Array, ...]
    values: Array


def in_turn(update: Callable[[Any, Any], Any], tables: Any, rows: Any) -> tuple[Any, Array]:
    """The tables after every row, and the total of the rows' metrics.

    `update(tables, row)` gives a `Change` for each table, and metrics.
    """
    count = len(jax.tree.leaves(rows)[0])

    def update_by(tables: Any, index: Any) -> Any:
        return update(tables, jax.tree.map(lambda leaf: leaf[index], rows))

    # Writing after reading would copy the whole table, so each turn first writes the changes of the
    # last. The first turn's are nowhere, and those that the extra turn works out go unused.
    def turn(index: Array, loop: tuple[Any, Any, Array]) -> tuple[Any, Any, Array]:
        tables, changes, totals = loop
        tables = jax.tree.map(
            lambda t, c: t.at[c.place].set(c.values, mode="drop"), tables, changes
        )
        changes, metrics = update_by(tables, jnp.minimum(index, count - 1))
        return tables, changes, totals + (index < count) * metrics

    changes, metrics = jax.eval_shape(update_by, tables, 0)
    nowhere = jax.tree.map(lambda like: np.full(like.shape, 2**30, like.dtype), changes)
    tables, _, totals = jax.lax.fori_loop(
        0, count + 1, turn, (tables, nowhere, jnp.zeros_like(metrics))
    )
    return tables, totals


def towards(
    table: Array, place: tuple[Array, ...], target: Array, rate: Any
) -> tuple[Change, Array]:
    """The change that moves a value part of the way to its target, and the error."""
    error = target - table[place]
    return Change(place, table[place] + rate * error), error


class TableState(NamedTuple):
    table: Array
    updates: Array

    def weights(self, *, training: bool) -> Array:
        return self.table


@dataclass(frozen=True, kw_only=True)
class TableLearner(ValueLearner):
    """Its inputs are the numbers of states, and its values start at 0."""

    def init(self, generator: np.random.Generator) -> TableState:
        table = np.zeros((self.inputs, self.actions, self.heads), np.float32)
        return TableState._make((table, np.zeros((), np.int32)))

    def values(self, parameters: Array, inputs: Array) -> Array:
        return parameters[inputs]

    def update(self, state: TableState, batch: QBatch, key: Array) -> tuple[TableState, Any]:
        future = batch.among_allowed(self.values(state.table, batch.next_inputs)).max(1)
        taken = batch.weight > 0
        values = self.values(state.table, batch.inputs)
        errors = taken * (batch.targets(future[:, None]) - values)
        if batch.offered is not None:
            errors, taken = errors - batch.excess(values), taken | ~batch.offered[:, :, None]
        # Rows that meet in one value move it by their mean, where their sum would overshoot.
        same_state = (batch.inputs[:, None] == batch.inputs[None]).astype(jnp.float32)
        crowd = jnp.maximum(same_state @ taken.any(2).astype(jnp.float32), 1)
        rate = self.optimizer.learning_rate * self.optimizer.decay(state.updates) / crowd
        table = state.table.at[batch.inputs].add(rate[:, :, None] * errors)
        metrics = {"critic_loss": (errors**2).sum() / future.size, "value": future.mean()}
        return TableState(table, state.updates + 1), metrics
