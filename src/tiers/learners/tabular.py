"""Tables of values, updated one transition at a time so that no two updates collide."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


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


class SubgoalTable(NamedTuple):
    """A table whose actions are states. Searching a row costs too much, so the best is kept."""

    values: Any  # [states, subgoals, goals]
    best_value: Any  # [states, goals]
    best: Any  # the subgoal that has it, or -1 while none has any value

    def changes(self, states: Array, subgoal: Array, target: Array, rate: float) -> "SubgoalTable":
        """For one subgoal, several states and every goal."""
        change, _ = towards(self.values, (states, subgoal), target[None], rate)
        best_value, best = self.best_value[states], self.best[states]
        # If the best one falls, a better one takes over when it is next updated.
        leads = (change.values > best_value) | (best == subgoal)
        return SubgoalTable(
            change,
            Change((states,), jnp.where(leads, change.values, best_value)),
            Change((states,), jnp.where(leads, subgoal, best)),
        )
