"""Statistics over seeds, after Agarwal et al. (arXiv 2108.13264)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_RESAMPLES = 2000


class Estimate(NamedTuple):
    """With its 95% percentile bootstrap interval."""

    value: Any
    low: Any
    high: Any

    def __format__(self, style: str) -> str:
        value, low, high = (format(x, style) if np.isfinite(x) else "never" for x in self)
        return value if value == low == high else f"{value} ({low} to {high})"


def interquartile_mean(values: np.ndarray, axis: int = -1) -> Any:
    """The mean without the lowest and the highest quarter, each rounded down."""
    count = values.shape[axis]
    return np.sort(values, axis).take(range(count // 4, count - count // 4), axis).mean(axis)


def estimate(
    values: Any, statistic: Callable[..., Any] = interquartile_mean, resamples: int = _RESAMPLES
) -> Estimate:
    values = np.asarray(values, float)
    draws = np.random.default_rng(0).choice(values, (resamples, len(values)))
    return Estimate(statistic(values, axis=0), *_interval(statistic(draws, axis=1)))


def mean_curve(curves: np.ndarray) -> Estimate:
    """Of [seeds, points]."""
    return Estimate(curves.mean(0), *_interval(_resampled_shares(len(curves), 0) @ curves))


def chance_of_beating(first: Any, second: Any) -> Estimate:
    """That a seed of the first scores above a seed of the second. A tie counts as half."""
    wins = (np.sign(np.subtract.outer(first, second)) + 1) / 2
    ours, theirs = _resampled_shares(len(first), 0), _resampled_shares(len(second), 1)
    return Estimate(wins.mean(), *_interval(((ours @ wins) * theirs).sum(1)))


def _resampled_shares(count: int, stream: int) -> np.ndarray:
    """For each resample, the share of it that each seed makes up."""
    return np.random.default_rng(stream).multinomial(count, [1 / count] * count, _RESAMPLES) / count


def _interval(draws: np.ndarray) -> np.ndarray:
    # Without interpolation, which an infinite number of steps would turn into NaN.
    return np.quantile(draws, [0.025, 0.975], axis=0, method="nearest")
