"""Between an environment's own observations and the flat vectors that agents use."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from tiers.errors import TaskError
from tiers.spaces.actions import UNBOUNDED
from tiers.spaces.parts import ComputedPart, MaskPart, NumberedPart, Part, TextPart, row_of

# Beyond this, whole numbers are a picture or a map, which no table could list.
_MOST_RANGES = 64
# Beyond this, small dense networks make nothing of an array.
_LARGEST_PART = 10_000
_IMAGE_SIDES, _MOST_CHANNELS = range(12, 85), 4


@dataclass(frozen=True)
class Observations:
    """The layout of the flat observation: dictionary keys sorted, categories one-hot."""

    parts: tuple[Part, ...]

    @classmethod
    def of(cls, space: spaces.Space) -> Self:
        parts = tuple(_part(path, leaf) for path, leaf in leaves_of(space))
        if not sum(part.size for part in parts):
            raise TaskError(f"The observation_space holds no numbers: {space}.")
        return cls(parts)

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @cached_property
    def numbered(self) -> Observations:
        """The layout with one entry for each category, however many values it can take."""
        return Observations(tuple(x if x.is_text else NumberedPart(**vars(x)) for x in self.parts))

    @property
    def without_text(self) -> Observations:
        """As the spaces alone have it."""
        return Observations(tuple(part for part in self.parts if not part.is_text))

    @property
    def images(self) -> tuple[Part, ...]:
        return tuple(part for part in self.parts if part.image)

    @cached_property
    def mask(self) -> slice | None:
        """Where the flags of the allowed actions lie."""
        last = self.parts[-1]
        return slice(self.size - last.size, self.size) if isinstance(last, MaskPart) else None

    def allowed(self, observations: Any) -> Any:
        """From flat observations, a flag for each action; or None, where there is no mask."""
        return self.mask and observations[..., self.mask] > 0

    def columns(self, part: Part) -> np.ndarray:
        start = sum(other.size for other in self.parts[: self.parts.index(part)])
        return np.arange(start, start + part.size)

    def with_function(self, function: Any, size: int) -> Observations:
        """With its values at the end, unless they are there."""
        if function is None or len(self.positions(function)):
            return self
        return Observations((*self.parts, ComputedPart((function,), (size,), function=function)))

    def flatten(self, observation: Any, numpy: Any = np) -> Any:
        """Always a copy. `numpy` is `jax.numpy` in compiled code."""
        pieces = [piece for part in self.parts for piece in part.flatten(observation, numpy)]
        return numpy.concatenate(pieces, dtype=np.float32)

    def flatten_batch(self, observations: Any, rows: int) -> np.ndarray:
        """From the form that a Gymnasium vector environment gives."""
        pieces: list[Any] = []
        for part in self.parts:
            if isinstance(part, TextPart | ComputedPart):
                pieces.append([part.values(row_of(observations, i), np) for i in range(rows)])
            else:
                pieces += part.flatten_batch(observations, rows)
        return np.concatenate(pieces, axis=1, dtype=np.float32)

    def values(self, observation: Any) -> np.ndarray:
        """Its entries as they are, with no one-hot codes."""
        return np.concatenate([part.values(observation, np) for part in self.parts], dtype=float)

    def is_inside(self, observation: Any, numpy: Any) -> Any:
        flags = [part.is_inside(observation, numpy) for part in self.parts if part.counted]
        return numpy.array(flags, bool).all() if flags else np.True_

    def writer(self, row: np.ndarray) -> Callable[[Any], None]:
        """A function that flattens into `row`, which takes less time than making a new array."""
        pieces = np.split(row, np.cumsum([part.size for part in self.parts])[:-1])
        writers = [part.writer(piece) for part, piece in zip(self.parts, pieces, strict=True)]
        if len(writers) == 1:
            return writers[0]

        def write(observation: Any) -> None:
            for writer in writers:
                writer(observation)

        return write

    def positions(self, key: Any) -> np.ndarray:
        """Where a dictionary's part or a function's values lie. Empty if there are none."""
        ends = np.cumsum([0, *(part.size for part in self.parts)])
        inside = [i for i, part in enumerate(self.parts) if part.path[:1] == (key,)]
        return np.arange(ends[inside[0]], ends[inside[-1] + 1]) if inside else np.arange(0)


def observation_bounds(space: spaces.Space, numbered: bool = False) -> np.ndarray:
    """Rows of low and high bounds of the flat observation, infinite where there are none."""

    def of_leaf(leaf: spaces.Space) -> np.ndarray:
        if numbered and (categories := _part((), leaf).categories):
            return np.array([(first, first + count - 1) for first, count in categories], float).T
        box: Any = spaces.flatten_space(leaf)
        return np.array([box.low, box.high], float)

    bounds = np.concatenate([of_leaf(leaf) for _, leaf in leaves_of(space)], axis=1)
    return np.where(abs(bounds) < UNBOUNDED, bounds, np.copysign(np.inf, bounds))


def mission_keys(space: spaces.Space) -> list[Any]:
    """The parts that are text: Gymnasium's, or MiniGrid's, whose spaces have the dtype str."""
    parts: Any = space.items() if isinstance(space, spaces.Dict) else ()
    return [key for key, part in parts if part.dtype is not None and part.dtype.kind == "U"]


def in_order(keys: Iterable[Any]) -> list[Any]:
    """A dictionary's keys, which may be of several types."""
    return sorted(
        keys,
        key=lambda k: (
            (0, k) if isinstance(k, Integral) else (1, k if isinstance(k, str) else repr(k))
        ),
    )


def leaves_of(space: spaces.Space, path: tuple[str | int, ...] = ()) -> list[tuple[Any, Any]]:
    if isinstance(space, spaces.Dict):
        keys = in_order(key for key in space if key not in mission_keys(space))
        return [leaf for key in keys for leaf in leaves_of(space[key], (*path, key))]
    if isinstance(space, spaces.Tuple):
        return [
            leaf for index, item in enumerate(space) for leaf in leaves_of(item, (*path, index))
        ]
    return [(path, space)]


def _part(path: tuple[Any, ...], space: spaces.Space) -> Part:
    if not all(isinstance(key, str | Integral) for key in path):
        raise TaskError(f"The keys of an observation must be text or whole numbers, not {path}.")
    path = tuple(key if isinstance(key, str) else int(key) for key in path)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        if isinstance(space, spaces.Box) and (image := _image(space)):
            return Part(path, space.shape, image=image)
        check_size(space.shape)
        return Part(path, space.shape, ranges=_ranges(spaces.flatten_space(space)))
    if isinstance(space, spaces.Discrete):
        return Part(path, (), ((int(space.start), int(space.n)),))
    if isinstance(space, spaces.MultiDiscrete):
        pairs = zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
        return Part(path, space.shape, tuple(pairs))
    raise TaskError(
        f"Observations of type {type(space).__name__} are not numbers. Drop or encode them with "
        "gymnasium.wrappers.FilterObservation or TransformObservation."
    )


def check_size(shape: tuple[int, ...]) -> None:
    """Of an array that is to be seen as plain numbers."""
    if math.prod(shape) > _LARGEST_PART:
        side = _IMAGE_SIDES[-1]
        raise TaskError(
            f"An observation's array of shape {shape} is too large. It may have {_LARGEST_PART:,} "
            f"values; or, for hdqn, dqn, ppo and needs, be an image of up to {side} x {side} x "
            f"{_MOST_CHANNELS}, from 0 to 255 or to 1. Shrink it with gymnasium.wrappers."
            "ResizeObservation and GrayscaleObservation, or drop it with FilterObservation."
        )


def _image(box: spaces.Box) -> tuple[int, ...]:
    """As `Part` has it. Channels and stacked frames may come first or last."""
    axes = [axis for axis, length in enumerate(box.shape) if length in _IMAGE_SIDES]
    channels = math.prod(length for axis, length in enumerate(box.shape) if axis not in axes)
    if len(axes) != 2 or axes[1] != axes[0] + 1 or not 1 <= channels <= _MOST_CHANNELS:
        return ()
    white = box.high.max()
    is_lit = white in (1, 255) and (box.high == white).all() and not box.low.any()
    return (axes[0], int(white)) if is_lit else ()


def _ranges(box: Any) -> tuple[tuple[int, int], ...]:
    if np.issubdtype(box.dtype, np.floating) or box.low.size > _MOST_RANGES:
        return ()
    bounds = zip(box.low.tolist(), box.high.tolist(), strict=True)
    return tuple((int(low), high - low + 1) for low, high in bounds)
