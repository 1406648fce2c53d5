"""A multilayer perceptron whose weights are one flat vector.

One vector makes the optimizer, the target update and saving one operation each, where a tree of
layers would need one for every layer. That is most of what there is to trace and compile.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.products import product
from tiers.core.options import Checked
from tiers.core.random import ShapesOnly
from tiers.core.shared_options import Activation, Widths, widths


@dataclass(frozen=True, kw_only=True)
class MLP(Checked):
    """The bundled network, for any number of inputs and outputs."""

    hidden: Widths = (64, 64)
    activation: Activation = "relu"
    layer_norm: bool = False  # of each hidden layer, with no weights of its own

    def __post_init__(self) -> None:
        widths("hidden", self.hidden)
        super().__post_init__()


@dataclass(frozen=True)
class FlatNetwork:
    """The vector holds, layer by layer, an [inputs, outputs] matrix by rows and then its biases."""

    mlp: MLP
    inputs: int
    outputs: int

    @property
    def _shapes(self) -> list[tuple[int, int]]:
        return list(pairwise((self.inputs, *self.mlp.hidden, self.outputs)))

    @property
    def size(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in self._shapes)

    def init(self, generator: np.random.Generator) -> Any:
        if isinstance(generator, ShapesOnly):
            return jnp.zeros(self.size, np.float32)
        # A small last layer starts every output near zero.
        scales = [inputs**-0.5 for inputs, _ in self._shapes[:-1]] + [3e-3]
        layers = [
            generator.uniform(-scale, scale, (inputs + 1) * outputs)
            for scale, (inputs, outputs) in zip(scales, self._shapes, strict=True)
        ]
        return np.concatenate(layers, dtype=np.float32)

    def __call__(self, weights: Array, inputs: Array) -> Array:
        """Takes a batch of rows."""
        lengths = [length for rows, columns in self._shapes for length in (rows * columns, columns)]
        pieces, activation = jax.lax.split(weights, lengths), getattr(jax.nn, self.mlp.activation)
        for index, shape in enumerate(self._shapes):
            if index:
                inputs = activation(jax.nn.standardize(inputs) if self.mlp.layer_norm else inputs)
            inputs = product(inputs, pieces[2 * index].reshape(shape)) + pieces[2 * index + 1][None]
        return inputs
