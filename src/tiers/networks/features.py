"""What a Q-network sees of a numbered observation."""

from collections.abc import Collection
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.networks.normaliser import Normaliser
from tiers.spaces.spec import Spec
from tiers.spaces.states import check_exact, task_columns

# On a grid, a step or two of offset decides what to do, and is a sliver of the normalised range.
_THRESHOLDS = [(n, np.inf) for n in (1, 2, 3)] + [(-np.inf, -n) for n in (1, 2, 3)]


class Features:
    """Categories are one-hot and numbers normalised; whole ones also have flags for being near 0.

    A list of tasks shows as what is wanted minus what is done. Columns in `hidden` do not show.
    """

    def __init__(self, spec: Spec, hidden: Collection[int] = ()) -> None:
        self._wanted, self._done = task_columns(spec)
        skipped = {*hidden, *self._wanted, *self._done}
        if set(self._done) <= set(hidden):
            self._wanted = self._done = self._done[:0]
        kinds = [
            (bool(part.categories), *span)
            for part in spec.observations.numbered.parts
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
        self.size = len(columns) + len(numbers) + len(self._done)

    def __call__(self, normaliser: Normaliser, observations: Array) -> Array:
        values = observations[:, self._flagged]
        pieces: list[Any] = [
            (values >= self._low[None]) & (values <= self._high[None]),
            normaliser(observations)[:, self._numbers],
            jnp.maximum(observations[:, self._wanted] - observations[:, self._done], 0),
        ]
        return jnp.concatenate(pieces, axis=1, dtype=jnp.float32)
