"""A report's tables: a row for each seed, a row for each setting, and who beats whom."""

import csv
import io
import math
from statistics import fmean
from typing import Any

import numpy as np

from tiers.reports.groups import Arena, Group
from tiers.reports.statistics import chance_of_beating, estimate

Row = dict[str, Any]
_MOST_COMPARED, FEWEST_COMPARED = 12, 3


def seed_rows(arena: Arena) -> list[Row]:
    rows = []
    for group in arena.groups:
        for seed in group.seeds:
            row: Row = {"env": arena.name, "agent": group.label, "seed": seed.seed}
            row |= {"steps": seed.steps, "status": "failed" if seed.fault else "done"}
            sound, (_, curve) = not seed.fault, seed.curve(arena.measure)
            names = dict.fromkeys(
                ["return", "success", "length", *seed.result.get("score", ()), *arena.needs]
            )
            row |= {name: seed.final(name) if sound else None for name in names if name not in row}
            row["area"] = fmean(curve) if sound and len(curve) else None
            row["steps_to_threshold"] = None
            if sound and arena.threshold is not None:
                row["steps_to_threshold"] = seed.steps_to(arena.measure, arena.threshold)
            rows.append(row | {"seconds": seed.seconds, "error": seed.fault})
    return rows


def as_csv(rows: list[Row]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, float):
            return f"{value:.8g}"
        # A spreadsheet would run such text as a formula.
        risky = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
        return f"'{value}" if risky else value

    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines: list[Any] = [columns, *([row.get(name) for name in columns] for row in rows)]
    csv.writer(text := io.StringIO()).writerows([map(cell, line) for line in lines])
    return text.getvalue()


def summary(arena: Arena) -> list[dict[str, str]]:
    return [_summary(arena, group) for group in arena.groups]


def _summary(arena: Arena, group: Group) -> dict[str, str]:
    def middle(measure: str) -> str:
        scores = group.finals(measure)
        return format(estimate(scores), style_of(measure, scores)) if scores else "none"

    row = {"Agent": group.label, "Seeds": str(len(group.seeds))}
    row["Steps"] = f"{max(seed.steps for seed in group.seeds):,}"
    row |= {
        measure.capitalize(): middle(measure)
        for measure in dict.fromkeys([arena.measure, "return"])
    }
    row |= {f"{name.removeprefix('met_')} met": middle(name) for name in arena.needs}
    failed = len(group.seeds) - len(group.sound)
    faults = [f"{failed} did not finish"] * bool(failed)
    if (threshold := arena.threshold) is not None:
        shown = format(threshold, ".0%" if arena.measure == "success" else "g")
        steps = [seed.steps_to(arena.measure, threshold) for seed in group.sound] or [math.inf]
        row[f"Steps to {shown}"] = format(estimate(steps, np.median), ",.0f")
        below = len(group.sound) - sum(score >= threshold for score in group.finals(arena.measure))
        faults += [f"{below} below {shown}"] * bool(below)
    elif stuck := sum(bool(x.run and not x.run.guide.needs and x.findings) for x in group.sound):
        faults.append(f"{stuck} not learning")
    if cut := sum("cut" in seed.result.get("score", ()) for seed in group.sound):
        faults.append(f"{cut} with endless episodes cut")
    row["Failed seeds"] = ", ".join(faults) or "0"
    return row | {"Time a seed": f"{fmean(seed.seconds for seed in group.seeds):,.1f} s"}


def style_of(measure: str, scores: list[float]) -> str:
    if measure == "success" or measure.startswith("met_"):
        return ".0%"
    return ",.1f" if max(map(abs, scores)) >= 10 else ".3g"


def answer(arena: Arena) -> str:
    """The result in a sentence."""
    measure = arena.measure
    scores = {g.label: finals for g in arena.groups if (finals := g.finals(measure))}
    if not scores:
        return f"On {arena.name}, no seed has a score yet."
    middles = {label: estimate(finals) for label, finals in scores.items()}
    best, *others = sorted(scores, key=lambda label: -middles[label].value)
    style, seeds = style_of(measure, scores[best]), len(scores[best])
    said = f"On {arena.name}, {best} ends with a {measure}{' rate' * (measure == 'success')} of "
    said += f"{middles[best].value:{style}}, over {seeds} seed{'s' * (seeds > 1)}"
    # The most reward may come of breaking needs.
    group = next(group for group in arena.groups if group.label == best)
    shares = {need.removeprefix("met_"): group.finals(need) for need in arena.needs}
    if met := [f"{name} {estimate(x).value:.0%}" for name, x in shares.items() if x]:
        said += f" (needs met: {', '.join(met)})"
    if not others:
        return f"{said}."
    second = others[0]
    if min(seeds, len(scores[second])) < FEWEST_COMPARED:
        verdict = "that is too few seeds to say which is better"
    elif middles[best].low > middles[second].high:
        verdict = "their intervals do not overlap"
    else:
        verdict = "their intervals overlap, so neither is clearly better"
    return f"{said}. Next is {second}, with {middles[second].value:{style}}: {verdict}."


def comparison(arena: Arena) -> list[dict[str, str]]:
    """The chance that a seed of each row's setting ends above one of each column's."""
    scores = {group.label: group.finals(arena.measure) for group in arena.groups}
    scores = {label: finals for label, finals in scores.items() if len(finals) >= FEWEST_COMPARED}
    best = sorted(scores, key=lambda label: -fmean(scores[label]))[:_MOST_COMPARED]
    labels = [label for label in scores if label in best]

    def cell(row: str, column: str) -> str:
        return "" if row == column else f"{chance_of_beating(scores[row], scores[column]):.0%}"

    rows = [{"": row} | {column: cell(row, column) for column in labels} for row in labels]
    return rows if len(rows) > 1 else []
