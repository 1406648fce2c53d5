"""Drawing the charts that an agent declares, over all of its seeds together."""

from collections import Counter
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tiers.core.charts import Bars, Curves, Grid, Lines, Points
from tiers.reports import charts
from tiers.reports.groups import Group, Seed

# What training itself records, of any agent.
_USUAL = "seed", "steps", "seconds", "episodes", "return", "length", "success"
_FAVOURITES, _MOST_BARS, _MOST_POINTS = 5, 14, 1000


def panels(group: Group) -> Iterator[Figure | None]:
    seeds = [seed for seed in group.seeds if seed.run and seed.rows]
    if not seeds:
        return
    columns = list(seeds[0].rows[0])
    tasks = {name: name.removeprefix("done_") for name in columns if name.startswith("done_")}
    yield _curves(Curves("Tasks done in an episode", tasks, shares=True), seeds)
    declared: list[Any] = [seed.run.charts(seed.seed) for seed in seeds if seed.run]
    if declared[0] is None:
        own = [name for name in columns if name not in (*_USUAL, *tasks)]
        declared = [[Curves(name, {name: name}) for name in own]]
    for same in zip(*declared, strict=False):
        match first := same[0]:
            case Curves():
                yield _curves(first, seeds)
            case Points():
                series = {label: _pooled(same, label) for label in first.series}
                yield charts.points(first.title, series, first.axes)
            case Lines():
                title = f"{first.title} of seed {seeds[0].seed}"
                yield charts.lines(title, first.series, first.axes)
            case Grid():
                counts = np.sum([chart.counts for chart in same], 0)
                yield charts.grid(first.title, counts, _starred(same), "favourite subgoals")
            case Bars(places=True):
                places = _mean_places([chart.counts for chart in same])
                yield charts.bars(first.title, dict(places[:_MOST_BARS])) if places else None
            case Bars():
                totals = sum((Counter(chart.counts) for chart in same), Counter[str]())
                yield charts.bars(first.title, dict(totals.most_common(_MOST_BARS)))


def _curves(chart: Curves, seeds: list[Seed]) -> Figure | None:
    series = {label: [s.training_curve(name) for s in seeds] for name, label in chart.lines.items()}
    return charts.curves(chart.title, series, chart.shares)


def _mean_places(orders: list[Any]) -> list[tuple[str, float]]:
    labels = dict.fromkeys(label for order in orders for label in order)
    means = {label: fmean(x[label] for x in orders if label in x) for label in labels}
    return sorted(means.items(), key=lambda item: item[1])


def _pooled(same: tuple[Points, ...], label: str) -> np.ndarray:
    points = np.concatenate([np.reshape(x.series[label], (-1, len(x.axes))) for x in same])
    return points[:: len(points) // _MOST_POINTS + 1]


def _starred(same: tuple[Grid, ...]) -> list[Any]:
    if same[0].favourites is None:
        return []
    counts = np.sum([chart.favourites for chart in same], 0)
    best = np.argsort(-counts, axis=None, stable=True)[:_FAVOURITES]
    return [np.unravel_index(cell, counts.shape) for cell in best if counts.flat[cell]]
