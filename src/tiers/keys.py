"""Random keys. They cross to and from Python as plain arrays, which costs no compiling."""

import jax
import numpy as np


def draw_key_data(generator: np.random.Generator) -> np.ndarray:
    return generator.integers(2**32, size=2, dtype=np.uint32)


def as_key(key_data: jax.Array | np.ndarray) -> jax.Array:
    # On a CPU, Philox compiles in half the time of JAX's default generator and runs faster.
    return jax.random.wrap_key_data(key_data, impl="philox4x32")  # type: ignore[arg-type]
