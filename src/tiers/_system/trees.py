"""Small operations on trees of arrays."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def typed_like(tree: Any, example: Any) -> Any:
    """Where a user has JAX's 64-bit mode on, sums and literals widen, which no loop can carry."""
    return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), tree, example)


def select(flags: Array, chosen: Any, other: Any) -> Any:
    """From two trees with one leading axis, `chosen` where `flags` is set."""

    def pick(first: Array, second: Array) -> Array:
        return jnp.where(flags.reshape(-1, *[1] * (second.ndim - 1)), first, second)

    return jax.tree.map(pick, chosen, other)


def stack(trees: Sequence[Any]) -> Any:
    """NumPy arrays stay so, since each JAX operation outside a program is compiled on its own."""
    return jax.tree.map(lambda *x: (np if isinstance(x[0], np.ndarray) else jnp).stack(x), *trees)


def unstack(tree: Any) -> list[Any]:
    """Its gradient is one concatenation, where that of `take` is a padded copy of each part."""
    leaves, structure = jax.tree.flatten(tree)
    return [
        jax.tree.unflatten(structure, own) for own in zip(*map(jnp.unstack, leaves), strict=True)
    ]


def take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def on_host(tree: Any) -> Any:
    """As NumPy arrays of 32 bits at most, unless they are being traced."""

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, jax.core.Tracer):
            return leaf
        array = np.asarray(leaf)
        return (
            array.astype(f"{array.dtype.kind}4")
            if array.itemsize == 8 and array.dtype.kind in "iuf"
            else array
        )

    return jax.tree.map(convert, tree)
