"""The bundled network for images: three convolutions, and then an MLP."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.networks.mlp import MLP, FlatNetwork
from tiers.spaces.parts import Part

_CHANNELS, _SMALL_SIDE = (16, 32, 32), 32


@dataclass(frozen=True)
class CNN:
    """A row of inputs begins with its images. The rest goes straight to the MLP."""

    images: tuple[Part, ...]
    mlp: MLP


@dataclass(frozen=True)
class ConvolutionalNetwork:
    cnn: CNN
    inputs: int
    outputs: int

    @cached_property
    def _encoders(self) -> list[_Encoder]:
        return [_Encoder(image) for image in self.cnn.images]

    @cached_property
    def _head(self) -> FlatNetwork:
        shrinking = sum(encoder.image.size - encoder.size for encoder in self._encoders)
        return FlatNetwork(self.cnn.mlp, self.inputs - shrinking, self.outputs)

    def init(self, generator: np.random.Generator) -> Any:
        return [encoder.init(generator) for encoder in self._encoders], self._head.init(generator)

    def __call__(self, weights: Any, inputs: Array) -> Array:
        ends = np.cumsum([image.size for image in self.cnn.images])
        *images, rest = jnp.split(inputs, ends, axis=1)
        work = zip(self._encoders, weights[0], images, strict=True)
        codes = [encoder(own, image) for encoder, own, image in work]
        return self._head(weights[1], jnp.concatenate([*codes, rest], axis=1))


class _Encoder:
    """Windows of 4 (or 2) by a stride of as much, of 2 by 2, and of 3 by 2.

    Each layer is one matrix product: on one thread, XLA's convolution takes ten times as long.
    """

    def __init__(self, image: Part) -> None:
        self.image, axis = image, image.image[0]
        self._sides = image.shape[axis : axis + 2]
        self._before, self._after = map(math.prod, (image.shape[:axis], image.shape[axis + 2 :]))
        self._window = 4 if min(self._sides) >= _SMALL_SIDE else 2
        self._cells = [-(-side // (2 * self._window)) for side in self._sides]
        self.size = math.prod(-(-count // 2) for count in self._cells) * _CHANNELS[2]

    def init(self, generator: np.random.Generator) -> Any:
        first = self._window**2 * self._before * self._after
        layers = zip((first, 4 * _CHANNELS[0], 9 * _CHANNELS[1]), _CHANNELS, strict=True)
        return [
            (generator.normal(0, (2 / rows) ** 0.5, (rows, n)).astype("f4"), np.zeros((1, n), "f4"))
            for rows, n in layers
        ]

    def __call__(self, weights: Any, pixels: Array) -> Array:
        rows, window, (high, wide) = len(pixels), self._window, self._cells
        values = pixels.reshape(rows, self._before, *self._sides, self._after)
        margins = [(0, -side % (2 * window)) for side in self._sides]
        values = jnp.pad(values, [(0, 0), (0, 0), *margins, (0, 0)])
        values = values.reshape(rows, self._before, high, 2, window, wide, 2, window * self._after)
        values = values.transpose(0, 2, 5, 3, 6, 1, 4, 7)
        values = _layer(weights[1], _layer(weights[0], values)).reshape(rows, high, wide, -1)
        values = jnp.pad(values, [(0, 0), (1, 1), (1, 1), (0, 0)])
        corners = np.ndindex(3, 3)
        windows = [values[:, i : i + high : 2, j : j + wide : 2] for i, j in corners]
        return _layer(weights[2], jnp.concatenate(windows, axis=3)).reshape(rows, -1)


def _layer(weights: Any, windows: Array) -> Array:
    matrix, biases = weights
    return jax.nn.relu(windows.reshape(-1, len(matrix)) @ matrix + biases)
