"""Crafting World's pictures. Each kind of object has a shape and colours of its own."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tiers.tasks.grid.grids import AGENT, DOWN, RIGHT, TILE, disc, empty_picture, tile_at

_WOOD, _STEEL, _IRON, _GOLD = (130, 85, 45), (120, 175, 200), (45, 45, 55), (215, 175, 30)


def _block(top: float, bottom: float, left: float, right: float) -> np.ndarray:
    return (top <= DOWN) & (bottom >= DOWN) & (left <= RIGHT) & (right >= RIGHT)


def _sprites() -> dict[str, list[tuple[np.ndarray, Any]]]:
    """For each kind, its shapes and their colours, from back to front."""
    handle = _block(-0.75, 0.85, -0.1, 0.1), _WOOD
    blade = _block(-1, 1, -0.2, 0.65) & (abs(DOWN + 0.4) <= 0.2 + 0.4 * RIGHT)
    loaf = (RIGHT / 0.85) ** 2 + ((DOWN - 0.2) / 0.6) ** 2 <= 1
    cuts = _block(-0.3, 0.1, -0.5, 0.5) & ((RIGHT + DOWN / 2) % 0.4 < 0.12)
    stalks = (abs(abs(RIGHT) - 0.35 * (0.9 - DOWN)) < 0.06) | (abs(RIGHT) < 0.06)
    ears = [np.hypot((RIGHT - x) * 2.2, DOWN + 0.45) < 0.42 for x in (-0.48, 0, 0.48)]
    return {
        "nothing": [],
        "sticks": [((abs(abs(DOWN) - abs(RIGHT)) < 0.16) & disc(0.95), _WOOD)],
        "axe": [handle, (blade, _STEEL)],
        "hammer": [handle, (_block(-0.8, -0.3, -0.6, 0.6), _IRON)],
        "rock": [
            (disc(0.8, 0.3) & (DOWN < 0.7), (125, 125, 130)),
            (disc(0.2, 0, -0.25), (175, 175, 180)),
        ],
        "tree": [(_block(0, 0.9, -0.15, 0.15), _WOOD), (disc(0.65, -0.25), (45, 140, 60))],
        "bread": [(loaf & (DOWN < 0.55), (215, 135, 60)), (cuts, (250, 225, 180))],
        "house": [
            (_block(-0.1, 0.85, -0.6, 0.6), (205, 185, 150)),
            ((abs(RIGHT) <= DOWN + 0.9) & (DOWN <= 0), (200, 50, 45)),
            (_block(0.3, 0.85, -0.17, 0.17), _WOOD),
        ],
        "wheat": [(stalks & (abs(DOWN) < 0.85), _GOLD), (np.any(ears, axis=0), _GOLD)],
    }


def draw(size: int, objects: Iterable[tuple[str, Any]], agent: Any, held: str) -> np.ndarray:
    """The agent is a blue ring, so that what it stands on shows. What it holds is below the map."""
    sprites = _sprites()
    picture = empty_picture(size + 1, size)
    picture[size * TILE :] = 205, 220, 245
    for kind, place in [*objects, (held, (size, 0))]:
        for shape, colour in sprites[kind]:
            tile_at(picture, *place)[shape] = colour
    tile_at(picture, *agent)[disc(1) & ~disc(0.75)] = AGENT
    return picture
