"""Telling XLA where to stop fusing."""

from typing import TypeVar

import jax

Tree = TypeVar("Tree")


def once(tree: Tree) -> Tree:
    """The same values, worked out in a kernel of their own.

    On a CPU, XLA would copy a long chain of cheap operations into every kernel that reads its
    result, and compile and run each copy.
    """
    return jax.lax.optimization_barrier(tree) if jax.default_backend() == "cpu" else tree
