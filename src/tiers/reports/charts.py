"""The kinds of chart in a report. Each is a small figure of its own, so that pages can reflow."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from tiers.reports.groups import Curve
from tiers.reports.statistics import mean_curve
from tiers.tasks.palette import LINE_STYLES

# Users' names stay text, dollar signs and all.
STYLE = {"text.parse_math": False, "font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "tiers"}
COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#555555",
    "#8c6d31",
    "#7b3294",
)
_WIDTH, _PLOT_HEIGHT, _LINE = 4.8, 2.3, 0.17  # In inches.


def _axes(title: str, legend_lines: int = 0, left: float = 0.7) -> Axes:
    """Margins are fixed, since matplotlib's own layout would double the time to draw."""
    below, above = 0.55 + _LINE * legend_lines, 0.35
    height = below + _PLOT_HEIGHT + above
    figure = Figure((_WIDTH, height), dpi=150)
    box = left / _WIDTH, below / height, (_WIDTH - left - 0.2) / _WIDTH, _PLOT_HEIGHT / height
    axes = figure.add_axes(box)
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title, x=0.02, y=1 - 0.08 / height, ha="left", weight="bold", fontsize=10)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    return axes


def _legend(axes: Axes, handles: Mapping[str, Any]) -> None:
    labels = [label if len(label) < 64 else f"{label[:30]}…{label[-32:]}" for label in handles]
    figure: Any = axes.figure
    figure.legend(handles.values(), labels, loc="lower left", frameon=False, labelspacing=0.3)


def curves(
    title: str, series: Mapping[str, Sequence[Curve]], shares: bool = False
) -> Figure | None:
    """Each seed thin, their mean bold, and its 95% interval as a band."""
    series = {label: [c for c in seeds if len(c[0])] for label, seeds in series.items()}
    if not any(series.values()):
        return None
    axes, handles = _axes(title, len(series)), {}
    for (label, seeds), colour in zip(series.items(), COLOURS, strict=False):
        if not seeds:
            continue
        # One line with gaps draws far sooner than one for each seed.
        thin = np.hstack([np.hstack([np.array(seed), [[np.nan], [np.nan]]]) for seed in seeds])
        axes.plot(*thin, color=colour, linewidth=0.5, alpha=min(0.35, 3 / len(seeds) + 0.05))
        steps = max((seed[0] for seed in seeds), key=lambda steps: steps[-1])
        mean = mean_curve(np.array([np.interp(steps, *seed) for seed in seeds]))
        axes.fill_between(steps, mean.low, mean.high, color=colour, alpha=0.18, linewidth=0)
        dot = "o" if len(steps) < 3 else None
        [handles[label]] = axes.plot(steps, mean.value, color=colour, linewidth=1.8, marker=dot)
    axes.set(xlabel="steps", xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(axis="y", color="0.92")
    if shares:
        axes.set_ylim(-0.03, 1.03)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _legend(axes, handles)
    return axes.figure  # type: ignore[return-value]


def points(title: str, series: Mapping[str, np.ndarray], names: Sequence[str]) -> Figure:
    """Each series is [count, entries]. One entry makes a histogram, and more show the first two."""
    axes, handles = _axes(title, len(series)), dict[str, Any]()
    for (label, values), colour in zip(series.items(), COLOURS, strict=False):
        if values.shape[1] == 1:
            handles[label] = axes.stairs(
                *np.histogram(values, 25), fill=True, color=colour, alpha=0.55
            )
        else:
            [handles[label]] = axes.plot(*values.T[:2], ".", color=colour, markersize=3, alpha=0.55)
    axes.set(xlabel=names[0], ylabel=names[1] if len(names) > 1 else "count")
    _legend(axes, handles)
    return axes.figure  # type: ignore[return-value]


def lines(title: str, series: Mapping[str, Any], names: Sequence[str]) -> Figure:
    """Each series is [count, 2 ends, 2 axes]."""
    axes, handles = _axes(title, len(series)), dict[str, Any]()
    for (label, ends), (colour, width) in zip(series.items(), cycle(LINE_STYLES)):
        gapped = np.pad(
            np.reshape(ends, (-1, 2, 2)), ((0, 0), (0, 1), (0, 0)), constant_values=np.nan
        )
        [handles[label]] = axes.plot(*gapped.reshape(-1, 2).T, color=colour, linewidth=0.6 * width)
    axes.set(xlabel=names[0], ylabel=names[1])
    _legend(axes, handles)
    return axes.figure  # type: ignore[return-value]


def grid(title: str, counts: np.ndarray, starred: Sequence[Any] = (), stars: str = "") -> Figure:
    """Darker cells have more, on a square-root scale. `starred` are (row, column)."""
    axes = _axes(title, bool(starred))
    shown = np.ma.masked_equal(np.sqrt(counts), 0)
    axes.imshow(shown, cmap="Blues", vmin=-0.15 * np.sqrt(counts.max()), interpolation="none")
    axes.set(xlabel="column", ylabel="row")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True))
    if starred:
        rows, columns = np.transpose(starred)
        [marks] = axes.plot(
            columns, rows, "*", color=COLOURS[1], markersize=10, mec="white", mew=0.5
        )
        _legend(axes, {stars: marks})
    return axes.figure  # type: ignore[return-value]


def bars(title: str, counts: Mapping[Any, float]) -> Figure:
    """The first at the top."""
    width = int(np.clip(max((len(str(label)) for label in counts), default=0), 20, 48))
    axes = _axes(title, left=0.35 + 0.05 * width)
    labels = [textwrap.fill(str(label), width, max_lines=1, placeholder="…") for label in counts]
    axes.barh(range(len(counts)), list(counts.values()), color=COLOURS[0])
    axes.set_yticks(range(len(counts)), labels, fontsize=7 if width > 20 else None)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.invert_yaxis()
    return axes.figure  # type: ignore[return-value]
