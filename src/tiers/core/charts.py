"""What an agent asks a report to draw, as data. A report pools the charts of all seeds."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Curves(NamedTuple):
    """Metrics over the steps of training."""

    title: str
    lines: Mapping[str, str]  # from a metric's name to its label
    shares: bool = False  # They lie from 0 to 1.


class Points(NamedTuple):
    """A scatter plot, or with one axis a histogram."""

    title: str
    series: Mapping[str, Any]  # from a label to an array of [points, axes]
    axes: Sequence[str]


class Lines(NamedTuple):
    """Straight lines in a plane, each series over those before. Seeds are not pooled."""

    title: str
    series: Mapping[str, Any]  # from a label to an array of [lines, 2 ends, 2 axes]
    axes: Sequence[str]


class Grid(NamedTuple):
    title: str
    counts: Any  # [rows, columns]
    favourites: Any = None  # counts likewise, of which the highest are starred


class Bars(NamedTuple):
    """The largest counts."""

    title: str
    counts: Mapping[str, float]
    places: bool = False  # They are places in an order, so seeds are averaged and the least leads.


Chart = Curves | Points | Lines | Grid | Bars
KINDS = {kind.__name__: kind for kind in (Curves, Points, Lines, Grid, Bars)}
