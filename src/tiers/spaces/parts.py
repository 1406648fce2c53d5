"""The kinds of array in an observation, and how each becomes numbers."""

import hashlib
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from itertools import pairwise
from operator import getitem
from typing import Any, Self

import numpy as np

from tiers.errors import TaskError

_WORD_CODE = 24


@dataclass(frozen=True)
class Part:
    """One array of an observation."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    # For each categorical value, the first category and how many there are. Empty for numbers.
    categories: tuple[tuple[int, int], ...] = ()
    # The same for whole numbers, whose order has a meaning.
    ranges: tuple[tuple[int, int], ...] = field(default=(), compare=False)
    # For a grid whose numbers stand for categories: how many there are, along its last axis.
    codes: tuple[int, ...] = field(default=(), compare=False)
    is_text: bool = False
    # For an image: the axis of its height, which that of its width follows; and white's value.
    image: tuple[int, ...] = field(default=(), compare=False)

    @property
    def size(self) -> int:
        return sum(count for _, count in self.categories) or math.prod(self.shape)

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path)) or "observation"

    def flatten(self, observation: Any, numpy: Any) -> list[Any]:
        values = self.values(observation, numpy)
        if not self.categories:
            return [values]
        return [
            values[index] == np.arange(first, first + count)
            for index, (first, count) in enumerate(self.categories)
        ]

    def flatten_batch(self, observations: Any, rows: int) -> list[np.ndarray]:
        try:
            values = np.asarray(reduce(getitem, self.path, observations), np.float32)
            if values.shape[:1] != (rows,):
                raise ValueError(f"its shape is {values.shape}")
            values = values.reshape(rows, math.prod(self.shape))
        except (LookupError, TypeError, ValueError) as error:
            raise TaskError(
                f"These are not {rows} observations as a vector environment gives them: {error}."
            ) from error
        if self.counted and not (inside := _is_inside(values, self.counted).all(1)).all():
            self.values(row_of(observations, inside.argmin()), np)  # It names the fault.
        if isinstance(self, NumberedPart) or not self.categories:
            return [values]
        return [
            values[:, [i]] == np.arange(first, first + n)
            for i, (first, n) in enumerate(self.categories)
        ]

    def writer(self, piece: np.ndarray) -> Callable[[Any], None]:
        shape = None if self.categories or self.ranges else self.shape
        view, path = piece.reshape(shape or -1), self.path

        def write(observation: Any) -> None:
            value = observation
            try:
                for step in path:
                    value = value[step]
            except LookupError, TypeError:
                value = None  # `flatten` names the fault.
            if type(value) is np.ndarray and value.shape == shape:
                view[...] = value
            else:
                piece[:] = np.concatenate(self.flatten(observation, np))

        return write

    def values(self, observation: Any, numpy: Any) -> Any:
        try:
            for step in self.path:
                observation = observation[step]
            values = numpy.asarray(observation).reshape(math.prod(self.shape))
            if values.dtype.kind not in "biuf":
                values = values.astype(np.float32)
        except (LookupError, TypeError, ValueError) as error:
            raise TaskError(
                f"An observation does not fit the observation_space ({error!r}). Note that "
                "env.reset() returns the pair (observation, info)."
            ) from error
        # Out of range, a category would quietly stand for none, or as an index for another.
        if numpy is np:
            for value, (first, count) in zip(values.tolist(), self.counted, strict=False):
                if not first <= value < first + count or value % 1:
                    raise TaskError(
                        f"An observation holds {value}, but the environment's observation_space "
                        f"says {first} to {first + count - 1}. Mend one or the other."
                    )
        return values

    @property
    def counted(self) -> tuple[tuple[int, int], ...]:
        """The first and the count of each entry that must lie in its range."""
        return self.categories

    def is_inside(self, observation: Any, numpy: Any) -> Any:
        """For compiled code, which cannot raise."""
        return _is_inside(self.values(observation, numpy), self.counted).all()


def _is_inside(values: Any, counted: Any) -> Any:
    first, count = (row[(None,) * (values.ndim - 1)] for row in np.transpose(counted))
    return (values >= first) & (values - first < count) & (values % 1 == 0)


def row_of(batch: Any, row: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: row_of(part, row) for key, part in batch.items()}
    is_nested = isinstance(batch, tuple) and not isinstance(batch[0], str)
    return tuple(row_of(part, row) for part in batch) if is_nested else batch[row]


class NumberedPart(Part):
    """A part whose categories stay numbers."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def counted(self) -> tuple[tuple[int, int], ...]:
        return self.categories or self.ranges

    def flatten(self, observation: Any, numpy: Any) -> list[Any]:
        return [self.values(observation, numpy)]


class TextPart(Part):
    """The mean of fixed random codes for its words, and another for its pairs of words."""

    @classmethod
    def of(cls, key: str) -> Self:
        return cls((key,), (2 * _WORD_CODE,), is_text=True)

    def values(self, observation: Any, numpy: Any) -> Any:
        text = observation.get(self.path[0]) if isinstance(observation, Mapping) else None
        if not isinstance(text, str):
            raise TaskError(f"An observation's {self.path[0]!r} must be text, not {text!r}.")
        return _encoded(text)


@lru_cache(4096)
def _encoded(text: str) -> np.ndarray:
    def mean(terms: Iterable[Any]) -> np.ndarray:
        digests = [hashlib.shake_128(str(term).encode()).digest(_WORD_CODE) for term in terms]
        return np.mean([np.frombuffer(digest, np.int8) / 128 for digest in digests], 0)

    words = ["", *re.findall(r"\w+|\S", text), ""]
    return np.concatenate([mean(words), mean(map(" ".join, pairwise(words)))], dtype=np.float32)


@dataclass(frozen=True)
class ComputedPart(Part):
    """A function of the whole observation, written in NumPy or JAX."""

    function: Any = None

    def values(self, observation: Any, numpy: Any) -> Any:
        return numpy.asarray(self.function(observation), np.float32).reshape(self.shape)

    def can_be_traced(self, observation: Any) -> bool:
        """`observation` is being traced. NumPy, and Python's own `if`, refuse that."""
        try:
            self.function(observation)
        except TypeError:  # JAX's errors for it are of this kind.
            return False
        return True

    def writer(self, piece: np.ndarray) -> Callable[[Any], None]:
        function = self.function

        def write(observation: Any) -> None:
            nonlocal function
            value = function(observation)
            piece[:] = np.ravel(value)
            if function is self.function and hasattr(value, "devices"):
                import jax  # One call costs less than its operations do.

                function = jax.jit(lambda observation: self.function(observation))

        return write


@dataclass(frozen=True)
class ConditionPart(ComputedPart):
    """Whether a subgoal holds. That subgoal is its path."""

    def values(self, observation: Any, numpy: Any) -> Any:
        subgoal: Any = self.path[0]
        try:
            value = numpy.asarray(given := self.function(observation))
        except Exception as error:
            if numpy is not np:  # It may only be unfit for tracing.
                raise
            raise TaskError(f"The subgoal {subgoal.name!r} raised {error!r}.") from error
        if value.dtype != bool or value.size != 1:
            raise TaskError(
                f"The subgoal {subgoal.name!r} must return one True or False, not {given!r:.80}."
            )
        return value.astype(np.float32).reshape(1)

    def writer(self, piece: np.ndarray) -> Callable[[Any], None]:
        return lambda observation: np.copyto(piece, self.values(observation, np))


class MaskPart(Part):
    """The actions that are allowed. No observation says so: all are, until they are written in."""

    def values(self, observation: Any, numpy: Any) -> Any:
        return np.ones(self.shape, np.float32)

    def flatten_batch(self, observations: Any, rows: int) -> list[np.ndarray]:
        return [np.ones((rows, *self.shape), np.float32)]

    def writer(self, piece: np.ndarray) -> Callable[[Any], None]:
        return lambda observation: piece.fill(1)
