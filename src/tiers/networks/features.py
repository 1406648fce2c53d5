"""What a network sees of a flat observation."""

from collections.abc import Collection
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.networks.normaliser import Normaliser
from tiers.spaces.observations import Observations
from tiers.spaces.spec import Spec
from tiers.spaces.states import check_exact, task_columns

# On a grid, a step or two of offset decides what to do, and is a sliver of the normalised range.
_THRESHOLDS = [(n, np.inf) for n in (1, 2, 3)] + [(-np.inf, -n) for n in (1, 2, 3)]


# Pixels keep one scale, as a convolution needs. Only their means are taken off.
_PIXEL_SPREAD = 0.25


class Inputs:
    """Images come first. Numbers are normalised, and a grid's codes are one-hot.

    So is the entry at `action_column`, which has one of so many `actions`.
    """

    def __init__(self, layout: Observations, actions: int = 0, action_column: int = 0) -> None:
        self._grids = _grids(layout)
        self._grids += [(np.array([action_column]), (actions,))] * bool(actions)
        self._images = _Images(layout)
        coded = [column for columns, _ in self._grids for column in columns]
        self._numbers = np.setdiff1d(np.arange(layout.size), [*coded, *self._images.columns])
        text = [x for part in layout.parts if part.is_text for x in layout.columns(part)]
        pixels = len(self._images.columns)
        self.size = pixels + len(self._numbers) + _coded_size(self._grids)
        self._is_faint = np.arange(self.size) >= pixels + len(self._numbers)
        self._is_faint[pixels : pixels + len(self._numbers)] = np.isin(self._numbers, text)

    def update(self, normaliser: Normaliser, observations: Array) -> Normaliser:
        return normaliser.update(self._expanded(observations))

    def __call__(self, normaliser: Normaliser, observations: Array) -> Array:
        variance = normaliser.variance
        if self._is_faint.any():
            # Flags and words are many. A rare one counts for somewhat more, and all stay small.
            variance = jnp.where(self._is_faint, 4 * variance + 0.4, variance)
        if pixels := len(self._images.columns):
            variance = jnp.where(np.arange(self.size) < pixels, 1, variance)
        return normaliser._replace(variance=variance)(self._expanded(observations))

    def _expanded(self, observations: Array) -> Array:
        if len(self._numbers) == observations.shape[1]:
            return observations
        pieces = [*self._images(observations), observations[:, self._numbers]]
        pieces += [one_hot_codes(observations, *grid) for grid in self._grids]
        return jnp.concatenate(pieces, axis=1, dtype=jnp.float32)


class _Images:
    def __init__(self, layout: Observations) -> None:
        self._places = [(layout.columns(part), part.image[1]) for part in layout.images]
        self.columns = [column for columns, _ in self._places for column in columns]

    def __call__(self, observations: Array) -> list[Array]:
        return [
            observations[:, columns[0] : columns[-1] + 1] * np.float32(1 / (_PIXEL_SPREAD * white))
            for columns, white in self._places
        ]


def _coded_size(grids: Any) -> int:
    return sum(len(columns) // len(codes) * sum(codes) for columns, codes in grids)


def one_hot_codes(observations: Array, columns: np.ndarray, codes: tuple[int, ...]) -> Array:
    rows = len(observations)
    cells = observations[:, columns[0] : columns[-1] + 1].reshape(rows, 1, -1, len(codes))
    flags = [cells[..., i] == np.arange(n, dtype="f4")[None, :, None] for i, n in enumerate(codes)]
    return jnp.concatenate(flags, axis=1).reshape(rows, -1)


class Features:
    """For a Q-network. Images come first. Categories and codes are one-hot, numbers normalised.

    Whole numbers also have flags for being near 0. A list of tasks shows as what is wanted minus
    what is done. Columns in `hidden` do not show; `flags` are more columns, past the spec's.
    """

    def __init__(
        self, spec: Spec, hidden: Collection[int] = (), flags: Collection[int] = ()
    ) -> None:
        self._wanted, self._done = task_columns(spec)
        layout = spec.observations.numbered
        self._grids = _grids(layout)
        skipped = {*hidden, *self._wanted, *self._done, *(x for at, _ in self._grids for x in at)}
        self._images, self._width = _Images(layout), layout.size
        skipped.update(self._images.columns)
        if set(self._done) <= set(hidden):
            self._wanted = self._done = self._done[:0]
        kinds = [
            (bool(part.categories), *span)
            for part in layout.parts
            for span in part.categories or part.ranges or [(0, 0)] * part.size
        ]
        check_exact((first, count) for is_category, first, count in kinds if is_category)
        tests, numbers = [np.reshape([(column, 1, 1) for column in flags], (-1, 3))], []
        for column, (is_category, first, count) in enumerate(kinds):
            if column in skipped:
                continue
            if is_category:
                values = np.arange(first, first + count)
                tests.append(np.stack([np.full(count, column), values, values], axis=1))
                continue
            last = first + count - 1
            cuts = [
                (column, *t) for t in _THRESHOLDS if first < t[0] <= last or first <= t[1] < last
            ]
            tests.append(np.reshape(cuts, (-1, 3)))
            if len(cuts) != count - 1:
                numbers.append(column)
        columns, self._low, self._high = np.concatenate(tests, dtype=np.float32).T
        self._flagged, self._numbers = columns.astype(np.int32), np.array(numbers, np.int32)
        self.size = len(columns) + len(numbers) + len(self._done) + _coded_size(self._grids)
        self.size += len(self._images.columns)

    def __call__(self, normaliser: Normaliser, observations: Array) -> Array:
        """The normaliser is of what is `watched`."""
        values, width = observations[:, self._flagged], self._width
        observations = observations[:, :width]
        own = Normaliser(normaliser.count, normaliser.mean[:width], normaliser.variance[:width])
        pieces: list[Any] = [
            *self._images(observations - own.mean[None]),
            (values >= self._low[None]) & (values <= self._high[None]),
            own(observations)[:, self._numbers],
            jnp.maximum(observations[:, self._wanted] - observations[:, self._done], 0),
        ]
        # So many flags are always on that, uncentred, each update would move all values at once.
        for grid in self._grids:
            codes = one_hot_codes(observations, *grid)
            pieces.append(codes - normaliser.mean[None, width : (width := width + codes.shape[1])])
        return jnp.concatenate(pieces, axis=1, dtype=jnp.float32)


def watched(spec: Spec, observations: Any) -> Any:
    """By a Q-network's normaliser: the task's own entries, and its grids' codes one-hot."""
    layout = spec.observations.numbered
    codes = [one_hot_codes(observations, *grid) for grid in _grids(layout)]
    return jnp.concatenate([observations[:, : layout.size], *codes], axis=1)


def watched_size(spec: Spec) -> int:
    return spec.observations.numbered.size + _coded_size(_grids(spec.observations.numbered))


def _grids(layout: Observations) -> list[tuple[np.ndarray, tuple[int, ...]]]:
    return [(layout.columns(part), part.codes) for part in layout.parts if part.codes]
