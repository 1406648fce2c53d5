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


class Inputs:
    """Numbers are normalised, and a grid's codes are one-hot. So is a last entry, of `actions`."""

    def __init__(self, layout: Observations, actions: int = 0) -> None:
        self._grids = [(layout.columns(part), part.codes) for part in layout.parts if part.codes]
        self._grids += [(np.array([layout.size]), (actions,))] * bool(actions)
        coded = [column for columns, _ in self._grids for column in columns]
        self._numbers = np.setdiff1d(np.arange(layout.size), coded)
        text = [x for part in layout.parts if part.is_text for x in layout.columns(part)]
        self.size = len(self._numbers) + _coded_size(self._grids)
        self._is_faint = np.ones(self.size, bool)
        self._is_faint[: len(self._numbers)] = np.isin(self._numbers, text)

    def update(self, normaliser: Normaliser, observations: Array) -> Normaliser:
        return normaliser.update(self._expanded(observations))

    def __call__(self, normaliser: Normaliser, observations: Array) -> Array:
        if self._is_faint.any():
            # Flags and words are many. A rare one counts for somewhat more, and all stay small.
            variance = jnp.where(self._is_faint, 4 * normaliser.variance + 0.4, normaliser.variance)
            normaliser = normaliser._replace(variance=variance)
        return normaliser(self._expanded(observations))

    def _expanded(self, observations: Array) -> Array:
        if not self._grids:
            return observations
        pieces = [observations[:, self._numbers]]
        pieces += [one_hot_codes(observations, *grid) for grid in self._grids]
        return jnp.concatenate(pieces, axis=1, dtype=jnp.float32)


def _coded_size(grids: Any) -> int:
    return sum(len(columns) // len(codes) * sum(codes) for columns, codes in grids)


def one_hot_codes(observations: Array, columns: np.ndarray, codes: tuple[int, ...]) -> Array:
    rows = len(observations)
    cells = observations[:, columns[0] : columns[-1] + 1].reshape(rows, 1, -1, len(codes))
    flags = [cells[..., i] == np.arange(n, dtype="f4")[None, :, None] for i, n in enumerate(codes)]
    return jnp.concatenate(flags, axis=1).reshape(rows, -1)


class Features:
    """For a Q-network. Categories and codes are one-hot, and numbers normalised.

    Whole numbers also have flags for being near 0. A list of tasks shows as what is wanted minus
    what is done. Columns in `hidden` do not show.
    """

    def __init__(self, spec: Spec, hidden: Collection[int] = ()) -> None:
        self._wanted, self._done = task_columns(spec)
        layout = spec.observations.numbered
        self._grids = [(layout.columns(part), part.codes) for part in layout.parts if part.codes]
        skipped = {*hidden, *self._wanted, *self._done, *(x for at, _ in self._grids for x in at)}
        if set(self._done) <= set(hidden):
            self._wanted = self._done = self._done[:0]
        kinds = [
            (bool(part.categories), *span)
            for part in layout.parts
            for span in part.categories or part.ranges or [(0, 0)] * part.size
        ]
        check_exact((first, count) for is_category, first, count in kinds if is_category)
        flags, numbers = [np.zeros((0, 3))], []
        for column, (is_category, first, count) in enumerate(kinds):
            if column in skipped:
                continue
            if is_category:
                values = np.arange(first, first + count)
                flags.append(np.stack([np.full(count, column), values, values], axis=1))
                continue
            last = first + count - 1
            cuts = [
                (column, *t) for t in _THRESHOLDS if first < t[0] <= last or first <= t[1] < last
            ]
            flags.append(np.reshape(cuts, (-1, 3)))
            if len(cuts) != count - 1:
                numbers.append(column)
        columns, self._low, self._high = np.concatenate(flags, dtype=np.float32).T
        self._flagged, self._numbers = columns.astype(np.int32), np.array(numbers, np.int32)
        self.size = len(columns) + len(numbers) + len(self._done) + _coded_size(self._grids)

    def __call__(self, normaliser: Normaliser, observations: Array) -> Array:
        values = observations[:, self._flagged]
        pieces: list[Any] = [
            (values >= self._low[None]) & (values <= self._high[None]),
            normaliser(observations)[:, self._numbers],
            jnp.maximum(observations[:, self._wanted] - observations[:, self._done], 0),
            *(one_hot_codes(observations, *grid) for grid in self._grids),
        ]
        return jnp.concatenate(pieces, axis=1, dtype=jnp.float32)
