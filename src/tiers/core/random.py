"""Random keys and numbers. A draw is over a hundred operations, so each is worked out `once`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.fusion import once

Shape = tuple[int, ...]

_ABOVE_MINUS_ONE = 2**-24 - 1


class ShapesOnly(np.random.Generator):
    """Given to `init` while JAX traces it, to have a network's weights left abstract."""


def draw_key_data(generator: np.random.Generator) -> np.ndarray:
    """Keys cross to and from Python as plain arrays, which costs no compiling."""
    return generator.integers(2**32, size=2, dtype=np.uint32)


def as_key(key_data: Array | np.ndarray) -> Array:
    # On a CPU, Philox compiles in half the time of JAX's default generator and runs faster.
    return jax.random.wrap_key_data(key_data, impl="philox4x32")  # type: ignore[arg-type]


def split(key: Array, shape: int | Shape = 2) -> Array:
    return once(jax.random.split(key, shape))


def fold_in(key: Array, number: Any) -> Array:
    return once(jax.random.fold_in(*once((key, jnp.uint32(number)))))


def bits(key: Array, *shape: int) -> Array:
    return once(jax.random.bits(key, shape, np.uint32))


def uniform(key: Array, shape: Shape, low: float = 0, high: float = 1) -> Array:
    return once(jax.random.uniform(key, shape, np.float32, low, high))


def normal(key: Array, shape: Shape) -> Array:
    return normal_from(uniform(key, shape, _ABOVE_MINUS_ONE, 1))


def normal_from(draws: Array) -> Array:
    """From uniform draws between -1 and 1."""
    return 2**0.5 * once(jax.lax.erf_inv(draws))
