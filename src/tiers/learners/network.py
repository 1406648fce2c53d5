"""A multilayer perceptron whose weights are one flat vector.

One vector makes Adam, the target update and saving one operation each, where a tree of layers
would need one for every layer. That is most of what there is to trace and compile.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.chance import ShapesOnly


@dataclass(frozen=True)
class Network:
    """The vector holds, layer by layer, an [inputs, outputs] matrix by rows and then its biases."""

    sizes: tuple[int, ...]
    layer_norm: bool = False  # of each hidden layer, with no weights of its own

    @property
    def size(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes))

    def init(self, generator: np.random.Generator) -> Any:
        if isinstance(generator, ShapesOnly):
            return jnp.zeros(self.size, np.float32)
        # A small last layer starts every output near zero.
        scales = [inputs**-0.5 for inputs in self.sizes[:-2]] + [3e-3]
        layers = [
            generator.uniform(-scale, scale, (inputs + 1) * outputs)
            for scale, (inputs, outputs) in zip(scales, pairwise(self.sizes), strict=True)
        ]
        return np.concatenate(layers, dtype=np.float32)

    def __call__(self, weights: Array, inputs: Array) -> Array:
        """Takes a batch of rows."""
        shapes = list(pairwise(self.sizes))
        lengths = [length for rows, columns in shapes for length in (rows * columns, columns)]
        pieces = jax.lax.split(weights, lengths)
        for index, shape in enumerate(shapes):
            if index:
                inputs = jax.nn.relu(jax.nn.standardize(inputs) if self.layer_norm else inputs)
            inputs = inputs @ pieces[2 * index].reshape(shape) + pieces[2 * index + 1][None]
        return inputs
