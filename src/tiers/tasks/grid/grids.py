"""What the grid tasks share: moves, random cells, and pictures made of tiles."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.core import random

# North, east, south and west, as (row, column).
MOVES = np.array([[-1, 0], [0, 1], [1, 0], [0, -1]], np.int32)

TILE = 32
FLOOR, WALL, AGENT = (245, 243, 236), (70, 74, 84), (40, 100, 210)

# Each pixel's place in its tile, from -1 to 1.
DOWN, RIGHT = np.mgrid[-1 : 1 : TILE * 1j, -1 : 1 : TILE * 1j]


def different_cells(key: Array, count: int, cells: int) -> Array:
    """`count` different numbers below `cells`, uniformly, without the cost of a shuffle."""
    order = np.arange(count, dtype=np.int32)
    ranks = random.bits(key, count) % (cells - order).astype(np.uint32)

    def make_room(step: Array, drawn: Array) -> Array:
        # Each was drawn among the cells that the earlier ones left free.
        earlier = count - 2 - step
        return drawn + ((earlier < order) & (drawn >= drawn[earlier]))

    return jax.lax.fori_loop(0, count - 1, make_room, ranks.astype(jnp.int32))


def empty_picture(rows: int, columns: int) -> np.ndarray:
    tile = np.full((TILE, TILE, 3), FLOOR, np.uint8)
    tile[0], tile[:, 0] = 222, 222
    return np.tile(tile, (rows, columns, 1))


def tile_at(picture: np.ndarray, row: int, column: int) -> np.ndarray:
    """A view to paint on."""
    return picture[row * TILE : (row + 1) * TILE, column * TILE : (column + 1) * TILE]


def disc(radius: float, down: float = 0, right: float = 0) -> np.ndarray:
    return np.hypot(DOWN - down, RIGHT - right) <= radius


def centre(row: Any, column: Any) -> tuple[float, float]:
    """The pixel in the middle of a tile."""
    return (float(row) + 0.5) * TILE, (float(column) + 0.5) * TILE
