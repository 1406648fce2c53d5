"""Large matrix products in bfloat16, which some processors multiply twice as fast."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.fusion import once
from tiers._system.machine import multiplies_bfloat16

# Below these, rounding the factors takes as long as it saves.
_FEWEST_ROWS, _NARROWEST, _FEWEST_PRODUCTS = 128, 64, 2**22

_allowed = ContextVar("bfloat16", default=False)


@contextmanager
def rounding_factors(wanted: bool) -> Iterator[None]:
    """For what is traced meanwhile. Sums, weights and gradients stay in float32."""
    with _allowed.set(wanted and jax.default_backend() == "cpu" and multiplies_bfloat16()):
        yield


def product(rows: Array, matrix: Array) -> Array:
    is_large = len(rows) >= _FEWEST_ROWS and min(matrix.shape) >= _NARROWEST
    is_large &= len(rows) * matrix.size >= _FEWEST_PRODUCTS
    if _allowed.get() and is_large and rows.dtype == matrix.dtype == np.float32:
        return rounded_product(rows, matrix)
    return rows @ matrix


@jax.custom_vjp
def rounded_product(rows: Array, matrix: Array) -> Array:
    return _forward(rows, matrix)[0]


def _forward(rows: Array, matrix: Array) -> tuple[Array, tuple[Array, Array]]:
    factors = _rounded(rows), _rounded(matrix)
    return _summed("bi,io->bo", *factors), factors


def _backward(factors: tuple[Array, Array], pull: Array) -> tuple[Array, Array]:
    (rows, matrix), pull = factors, _rounded(pull)
    return _summed("bo,io->bi", pull, matrix), _summed("bi,bo->io", rows, pull)


rounded_product.defvjp(_forward, _backward)


def _summed(axes: str, first: Array, second: Array) -> Array:
    return jnp.einsum(axes, first, second, preferred_element_type=np.float32)


def _rounded(values: Array) -> Array:
    """By its bits: XLA's own conversion takes longer than the product."""
    bits = (values.view(np.uint32) + np.uint32(0x8000)) >> 16
    return once(bits.astype(np.uint16).view(jnp.bfloat16))
