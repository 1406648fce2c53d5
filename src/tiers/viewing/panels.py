"""Which charts show the inside of an agent. They follow from what its runs recorded."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tiers.viewing import charts
from tiers.viewing.groups import Group

# A title, the beginning of its metrics' names, what a line is called, and whether they are shares.
_FAMILIES = (
    ("Goals that each level reaches", "reached_", "level {}", True),
    ("Tasks done in an episode", "done_", "{}", True),
    ("Signals", "signal_", "{}", True),
    ("Episodes in which a need is met", "met_", "{}", True),
)
# Likewise, with the metrics named. The first must be there.
_SETS = (
    (
        "Extrinsic and intrinsic reward",
        {"intrinsic_return": "intrinsic", "return": "extrinsic"},
        False,
    ),
    ("Shaped and true return", {"shaped_return": "shaped", "return": "true"}, False),
    (
        "How often the fast level takes over",
        {"handed_over": "periods handed over", "repeated": "repeated actions"},
        True,
    ),
    ("Decisions in an episode", {"decisions": "decisions"}, False),
)
_FAVOURITES, _MOST_BARS, _MOST_POINTS = 5, 14, 1000


def panels(group: Group) -> Iterator[Figure | None]:
    seeds = [seed for seed in group.seeds if seed.rows]
    if not seeds:
        return
    columns = list(seeds[0].rows[0])

    def chart(title: str, lines: dict[str, str], shares: bool) -> Figure | None:
        series = {
            line: [seed.training_curve(name) for seed in seeds] for name, line in lines.items()
        }
        return charts.curves(title, series, shares)

    for title, start, line, shares in _FAMILIES:
        lines = {c: line.format(c.removeprefix(start)) for c in columns if c.startswith(start)}
        if lines:
            yield chart(title, lines, shares)
    for title, lines, shares in _SETS:
        if next(iter(lines)) in columns:
            yield chart(title, lines, shares)
    yield from _places([seed.run.experience(seed.index) for seed in seeds if seed.run])


def _places(experiences: list[dict[str, Any]]) -> Iterator[Figure]:
    """Over all seeds together."""

    def pooled(name: str, axis: int = 0) -> np.ndarray:
        values = np.concatenate([own[name] for own in experiences], axis)
        count = values.shape[axis]
        return values.take(range(0, count, count // _MOST_POINTS + 1), axis)

    first = experiences[0]
    if "subgoals" in first:
        levels = {f"pursued by level {i}": own for i, own in enumerate(pooled("subgoals", 1))}
        names = ["entry 0", "entry 1"][: first["subgoals"].shape[2]]
        yield charts.points("Where subgoals fall, late in training", levels, names)
    if "handed_over" in first:
        seen, handed = pooled("periods"), pooled("handed_over")
        ends = sorted({0, seen.shape[1] - 1})
        series = {"held": seen[~handed][:, ends], "handed over": seen[handed][:, ends]}
        names = [f"observation {end}" for end in ends]
        yield charts.points("Where the fast level takes over, late in training", series, names)
    for level in range(len(first.get("pursued", ()))):
        counts = np.sum([own["pursued"][level] for own in experiences], axis=0)
        yield _counts(f"Where level {level}'s subgoals fall", counts, [])

    picked: Counter[Any] = Counter()
    for own in experiences:
        picked.update(own.get("picked", {}))
    favourites = [label for label, _ in picked.most_common(_FAVOURITES)]
    for part in list(first.get("visits", ()))[-3:]:
        counts = np.sum([own["visits"][part] for own in experiences], axis=0)
        if counts.ndim <= 2:
            yield _counts(f"Visits: {part}", counts, favourites)
    if picked:
        yield charts.bars("Subgoals picked most", dict(picked.most_common(_MOST_BARS)))


def _counts(title: str, counts: Any, favourites: list[Any]) -> Figure:
    if counts.ndim == 2:
        cells = [label for label in favourites if isinstance(label, tuple) and len(label) == 2]
        return charts.grid(title, counts, cells, "favourite subgoals")
    most = np.sort(np.argsort(-counts.ravel(), stable=True)[:_MOST_BARS])
    return charts.bars(title, {f"state {i + 1} of {counts.size}": counts.flat[i] for i in most})
