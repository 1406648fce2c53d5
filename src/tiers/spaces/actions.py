"""Between what an agent chooses and the environment's own action."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from tiers.errors import TaskError

# Some environments write "unbounded" as the largest float.
UNBOUNDED = 1e30

# Takes a choice and, in compiled code, `jax.numpy`.
Decoder = Callable[..., Any]


@dataclass(frozen=True)
class BoxActions:
    """Continuous actions. Agents choose each in [-1, 1], whatever its bounds."""

    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def size(self) -> int:
        return len(self.low)

    def no_choice(self) -> np.ndarray:
        return np.zeros(self.size, np.float32)

    def random_choice(self, generator: np.random.Generator) -> np.ndarray:
        return generator.uniform(-1, 1, self.size).astype(np.float32)

    def decoder(self) -> Decoder:
        low, high = np.array([self.low, self.high], self.dtype)
        middle, half_range = high / 2 + low / 2, high / 2 - low / 2
        plain = (self.dtype, self.shape) == ("float32", (self.size,))
        plain &= bool((middle - half_range >= low).all() and (middle + half_range <= high).all())

        def decode(choice: Any, numpy: Any = np) -> Any:
            if plain and numpy is np:  # Each operation is a twentieth of a step's cost.
                return middle + half_range * choice
            action = middle + half_range * choice.astype(low.dtype)
            # Rounding can carry the sum just past a bound.
            return numpy.minimum(numpy.maximum(action, low), high).reshape(self.shape)

        return decode

    def batch_decoder(self) -> Decoder:
        """It takes the choices of all rows, end to end."""
        low, high = np.array([self.low, self.high], self.dtype)
        middle, half_range = high / 2 + low / 2, high / 2 - low / 2

        def decode(choices: np.ndarray) -> np.ndarray:
            actions = middle + half_range * choices.reshape(-1, self.size).astype(low.dtype)
            return np.minimum(np.maximum(actions, low), high).reshape(-1, *self.shape)

        return decode


@dataclass(frozen=True)
class DiscreteActions:
    """Discrete actions. Agents choose an index from 0, wherever the environment starts counting."""

    first: int
    size: int

    def no_choice(self) -> np.ndarray:
        return np.zeros((), np.int32)

    def random_choice(self, generator: np.random.Generator) -> np.ndarray:
        return np.array(generator.integers(self.size), np.int32)

    def decoder(self) -> Decoder:
        return lambda choice, numpy=np: self.first + (int(choice) if numpy is np else choice)

    def batch_decoder(self) -> Decoder:
        return lambda choices: self.first + choices.astype(np.int64)


def actions_of(space: spaces.Space) -> BoxActions | DiscreteActions:
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(int(space.start), int(space.n))
    if not (isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)):
        raise TaskError(
            f"Actions must be Discrete or a Box of floats, not {space}. Wrap the environment in "
            "gymnasium.wrappers.TransformAction with one of those."
        )
    low, high = tuple(space.low.ravel().tolist()), tuple(space.high.ravel().tolist())
    if not all(abs(bound) < UNBOUNDED for bound in low + high):
        raise TaskError(
            "The action space is unbounded. Give the environment's action_space finite "
            "bounds, or wrap it in gymnasium.wrappers.TransformAction with a bounded Box."
        )
    return BoxActions(space.shape, str(space.dtype), low, high)
