"""A tree of small arrays as one vector, since every array adds microseconds to a compiled call."""

import math
from typing import Any

import jax
import numpy as np


class Packer:
    """Packs trees like `example`, whose leaves are booleans or 32-bit numbers, bit for bit."""

    def __init__(self, example: Any) -> None:
        self._leaves, self._structure = jax.tree.flatten(example)
        self._ends = np.cumsum([math.prod(leaf.shape) for leaf in self._leaves]).tolist()
        self.size: int = self._ends[-1]

    def pack(self, tree: Any, numpy: Any = np) -> Any:
        """`numpy` is `jax.numpy` in compiled code."""
        leaves = [numpy.ravel(leaf) for leaf in jax.tree.leaves(tree)]
        return numpy.concatenate(
            [
                leaf.astype(np.int32) if leaf.dtype == bool else leaf.view(np.int32)
                for leaf in leaves
            ]
        )

    def unpack(self, vector: Any) -> Any:
        leaves = []
        for start, end, like in zip([0, *self._ends], self._ends, self._leaves, strict=False):
            piece = vector[start:end]
            piece = piece != 0 if like.dtype == bool else piece.view(like.dtype)
            leaves.append(piece.reshape(like.shape))
        return jax.tree.unflatten(self._structure, leaves)
