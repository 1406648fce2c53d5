"""Simple shapes on a picture, for the tasks that are not grids."""

from typing import Any

import numpy as np


def blank(height: int, width: int) -> np.ndarray:
    return np.full((height, width, 3), 255, np.uint8)


def stroke(picture: np.ndarray, start: Any, end: Any, radius: float, colour: Any) -> None:
    """A line with round ends, between two (row, column). With both the same, a disc."""
    way = np.subtract(end, start)
    offsets = np.moveaxis(np.indices(picture.shape[:2]), 0, -1) - np.asarray(start)
    along = np.clip(offsets @ way / max(way @ way, 1e-9), 0, 1)
    picture[np.linalg.norm(offsets - along[..., None] * way, axis=-1) <= radius] = colour
