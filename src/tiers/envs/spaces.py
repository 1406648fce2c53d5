"""Between an environment's own observations and actions and the flat vectors that agents use."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from tiers.errors import TaskError

# Some environments write "unbounded" as the largest float.
_UNBOUNDED = 1e30


@dataclass(frozen=True)
class Part:
    """One array of an observation."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    # For each categorical value, the first category and how many there are. Empty for numbers.
    categories: tuple[tuple[int, int], ...] = ()

    @property
    def size(self) -> int:
        return sum(count for _, count in self.categories) or math.prod(self.shape)

    def flatten(self, observation: Any, numpy: Any) -> list[Any]:
        for step in self.path:
            observation = observation[step]
        values = numpy.asarray(observation).reshape(math.prod(self.shape))
        if not self.categories:
            return [values]
        return [
            values[index] == np.arange(first, first + count)
            for index, (first, count) in enumerate(self.categories)
        ]


@dataclass(frozen=True)
class Observations:
    """The layout of the flat observation: dictionary keys sorted, categories one-hot."""

    parts: tuple[Part, ...]

    @classmethod
    def of(cls, space: spaces.Space) -> Self:
        return cls(tuple(_part(path, leaf) for path, leaf in _leaves(space)))

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def flatten(self, observation: Any, numpy: Any = np) -> Any:
        """Always a copy. `numpy` is `jax.numpy` in compiled code."""
        pieces = [piece for part in self.parts for piece in part.flatten(observation, numpy)]
        return numpy.concatenate(pieces, dtype=np.float32)

    def positions(self, key: str) -> np.ndarray:
        """Where a dictionary's part lies in the flat observation. Empty if it has no such part."""
        inside = [part.path[:1] == (key,) for part in self.parts]
        return np.flatnonzero(np.repeat(inside, [part.size for part in self.parts]))


def observation_bounds(space: spaces.Space) -> np.ndarray:
    """Rows of low and high bounds of the flat observation, infinite where there are none."""
    boxes: list[Any] = [spaces.flatten_space(leaf) for _, leaf in _leaves(space)]
    bounds = np.concatenate([np.array([box.low, box.high], float) for box in boxes], axis=1)
    return np.where(abs(bounds) < _UNBOUNDED, bounds, np.copysign(np.inf, bounds))


def _leaves(space: spaces.Space, path: tuple[str | int, ...] = ()) -> list[tuple[Any, Any]]:
    if isinstance(space, spaces.Dict):
        return [leaf for key in sorted(space) for leaf in _leaves(space[key], (*path, key))]
    if isinstance(space, spaces.Tuple):
        return [leaf for index, item in enumerate(space) for leaf in _leaves(item, (*path, index))]
    return [(path, space)]


def _part(path: tuple[str | int, ...], space: spaces.Space) -> Part:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return Part(path, space.shape)
    if isinstance(space, spaces.Discrete):
        return Part(path, (), ((int(space.start), int(space.n)),))
    if isinstance(space, spaces.MultiDiscrete):
        pairs = zip(space.start.ravel().tolist(), space.nvec.ravel().tolist(), strict=True)
        return Part(path, space.shape, tuple(pairs))
    raise TaskError(
        f"Observations of type {type(space).__name__} are not numbers. Drop or encode them with "
        "gymnasium.wrappers.FilterObservation or TransformObservation."
    )


@dataclass(frozen=True)
class Actions:
    """Continuous actions. Agents choose each in [-1, 1], whatever its bounds."""

    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def of(cls, space: spaces.Space) -> Self:
        if not (isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)):
            raise TaskError(
                f"This agent needs continuous actions (a Box of floats), not {space}. Discrete "
                "actions are for hierq and hdqn, which this version does not have yet."
            )
        low, high = tuple(space.low.ravel().tolist()), tuple(space.high.ravel().tolist())
        if not all(abs(bound) < _UNBOUNDED for bound in low + high):
            raise TaskError(
                "The action space is unbounded. Give the environment's action_space finite "
                "bounds, or wrap it in gymnasium.wrappers.TransformAction with a bounded Box."
            )
        return cls(space.shape, str(space.dtype), low, high)

    @property
    def size(self) -> int:
        return len(self.low)


class ActionDecoder:
    """Turns an agent's choice in [-1, 1] into the environment's own action."""

    def __init__(self, actions: Actions) -> None:
        self._shape = actions.shape
        self._low, self._high = np.array([actions.low, actions.high], actions.dtype)
        self._half_range = self._high / 2 - self._low / 2
        self._middle = self._high / 2 + self._low / 2

    def __call__(self, choice: Any, numpy: Any = np) -> Any:
        action = self._middle + self._half_range * choice.astype(self._low.dtype)
        # Rounding can carry the sum just past a bound.
        return numpy.minimum(numpy.maximum(action, self._low), self._high).reshape(self._shape)


@dataclass(frozen=True)
class Spec:
    """All that an agent knows of its environment. It is saved with the run."""

    observations: Observations
    actions: Actions

    @classmethod
    def of(cls, env: Any) -> Self:
        return cls(Observations.of(env.observation_space), Actions.of(env.action_space))

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        parts = tuple(Part(**_with_tuples(part)) for part in saved["observations"]["parts"])
        return cls(Observations(parts), Actions(**_with_tuples(saved["actions"])))


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
