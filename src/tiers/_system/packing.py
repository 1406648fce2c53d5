"""A tree of small arrays as one vector, since every array adds microseconds to a compiled call."""

import math
from itertools import pairwise
from typing import Any

import jax
import numpy as np


class Packer:
    """Packs trees like `example`, bit for bit where their leaves have 32 bits or fewer."""

    def __init__(self, example: Any) -> None:
        self._leaves, self._structure = jax.tree.flatten(example)
        self._ends = np.cumsum([0, *(math.prod(leaf.shape) for leaf in self._leaves)]).tolist()
        self.size: int = self._ends[-1]

    def pack(self, tree: Any, numpy: Any = np) -> Any:
        """`numpy` is `jax.numpy` in compiled code."""
        leaves = zip(jax.tree.leaves(tree), self._leaves, strict=True)
        words = [numpy.asarray(x, _wide(like)).ravel().view(np.int32) for x, like in leaves]
        return numpy.concatenate(words) if words else numpy.zeros(0, np.int32)

    def unpack(self, vector: Any) -> Any:
        """In NumPy, leaves of 32 bits are views."""
        leaves = []
        for (start, end), like in zip(pairwise(self._ends), self._leaves, strict=True):
            piece = vector[start:end].view(_wide(like)).reshape(like.shape)
            leaves.append(piece if piece.dtype == like.dtype else piece.astype(like.dtype))
        return jax.tree.unflatten(self._structure, leaves)


def _wide(like: Any) -> Any:
    if like.dtype.itemsize == 4:
        return like.dtype
    return np.float32 if jax.dtypes.issubdtype(like.dtype, np.floating) else np.int32
