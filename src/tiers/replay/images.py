"""Replay that keeps the images of a record's `observation` and `next_observation` as bytes."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.core.options import is_unset
from tiers.replay.buffer import Place, ReplayBuffer, ReplayState, capacity_of
from tiers.spaces.observations import Observations

_FIELDS = "observation", "next_observation"
_USUAL_BYTES = 8 * 10**8


class ImageBuffer(ReplayBuffer[Any]):
    def __init__(self, layout: Observations, example: Any, *shape: int) -> None:
        self._edges = [int(layout.columns(x)[0]) + n for x in layout.images for n in (0, x.size)]
        self._units = [np.float32(image.image[1] / 255) for image in layout.images]
        self._sizes = [image.size for image in layout.images]
        super().__init__(self._apart(example, np)[0], *shape)

    def init(self) -> ReplayState:
        pixels = np.zeros((*self._shape, len(_FIELDS), sum(self._sizes)), np.uint8)
        return super().init()._replace(pixels=pixels)

    def write(self, state: ReplayState, records: Any, valid: Array) -> ReplayState:
        rest, pixels = self._apart(records, jnp)
        pixels = pixels.reshape(*valid.shape, len(_FIELDS), -1).swapaxes(0, 1)
        pixels = self._put(state.pixels, state.written, pixels, valid.T)
        return super().write(state, rest, valid)._replace(pixels=pixels)

    def read(self, state: ReplayState, place: Place) -> Any:
        record, whole = super().read(state, place), {}
        gaps = np.subtract(self._edges[1::2], np.cumsum(self._sizes))
        for index, name in enumerate(_FIELDS):
            pixels = state.pixels[place.level, place.env, place.row % self._capacity, index]
            images = jnp.split(pixels, np.cumsum(self._sizes[:-1], dtype=int), axis=1)
            first, *later = jnp.split(getattr(record, name), gaps, axis=1)
            work = zip(images, self._units, later, strict=True)
            pieces = [piece for image, unit, rest in work for piece in (image * unit, rest)]
            whole[name] = jnp.concatenate([first, *pieces], axis=1)
        return record._replace(**whole)

    def _apart(self, record: Any, numpy: Any) -> tuple[Any, Any]:
        """The record without its images, and those."""
        rest, pixels = {}, []
        for name in _FIELDS:
            pieces = numpy.split(getattr(record, name), self._edges, axis=-1)
            rest[name] = numpy.concatenate(pieces[::2], axis=-1)
            images = [image / unit for image, unit in zip(pieces[1::2], self._units, strict=True)]
            pixels.append(numpy.concatenate(images, axis=-1))
        rounded = numpy.clip(numpy.stack(pixels, axis=-2) + 0.5, 0, 255).astype(np.uint8)
        return record._replace(**rest), rounded


def buffer_for(agent: Any, example: Any, levels: int = 1, capacity: int = 0) -> ReplayBuffer[Any]:
    """The kind that its observations need. Without a `capacity`, by the agent's options."""
    shape, layout = (agent.envs, capacity or capacity_of(agent), levels), agent.layout
    return ImageBuffer(layout, example, *shape) if layout.images else ReplayBuffer(example, *shape)


def replay_for(agent: Any, layout: Observations, levels: int = 1) -> int:
    """The option `replay`. If it is unset, images may lower it."""
    row = len(_FIELDS) * levels * sum(image.size for image in layout.images)
    return (
        min(agent.replay, _USUAL_BYTES // row) if row and is_unset(agent.replay) else agent.replay
    )
