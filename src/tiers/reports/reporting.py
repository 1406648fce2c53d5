"""`tiers.report` and `tiers.study`: runs as one page, with their figures and tables."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from tiers.checks import known_names, number
from tiers.errors import OptionError
from tiers.reports import charts, page, tables
from tiers.reports.groups import Arena, Group, gather
from tiers.reports.page import Markup, tag
from tiers.reports.panels import panels
from tiers.reports.video import film_of
from tiers.runs.diagnosis import unmet_needs
from tiers.runs.folder import blame, replace_file
from tiers.runs.run import Run
from tiers.studies.conducting import conduct
from tiers.studies.design import Design, slug

# Drawing takes a tenth of a second a figure, and nobody reads a thousand.
_MOST_SETTINGS_IN_DETAIL = 16

_METHOD = (
    "Scores are interquartile means over seeds, steps to a threshold are medians, and brackets are "
    "95% bootstrap intervals, which are too narrow with under five seeds. In a curve, each seed is "
    "a thin line, their mean is bold, and the band is its interval. The inner workings of the "
    f"first {_MOST_SETTINGS_IN_DETAIL} settings are drawn; for others, report on their folders."
)


@dataclass(frozen=True)
class _Section:
    arena: Arena
    curves: list[Figure]
    details: dict[str, list[Figure]]


class Report:
    """What `report` and `study` return."""

    def __init__(self, title: str, arenas: list[Arena]) -> None:
        self.title, self._arenas = title, arenas
        self.folder: Path | None = None  # a study's

    @cached_property
    def results(self) -> list[dict[str, Any]]:
        """A row for each seed, as in results.csv."""
        return [row for arena in self._arenas for row in tables.seed_rows(arena)]

    @cached_property
    def summary(self) -> dict[str, list[dict[str, str]]]:
        """By environment, the page's table."""
        summary: dict[str, list[dict[str, str]]] = {}
        for arena in self._arenas:
            summary.setdefault(arena.name, []).extend(tables.summary(arena))
        return summary

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """The page's matplotlib figures, by names that suit a file."""
        named: list[tuple[list[str], Figure]] = []
        for section in self._sections:
            for label, figures in {"": section.curves, **section.details}.items():
                words = [[section.arena.name, label, figure.get_suptitle()] for figure in figures]
                named += zip(words, figures, strict=True)
        return {
            "-".join([f"{index:02}", *map(slug, filter(None, words))]): figure
            for index, (words, figure) in enumerate(named, 1)
        }

    def save(self, path: str | Path) -> None:
        """One HTML file that needs nothing else."""
        path = _checked_page(path)
        document = self._document()
        with blame("write", path):
            path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, document.encode())

    def _repr_html_(self) -> str:
        return page.framed(self._document())

    def _document(self) -> str:
        body = [tag("p", tables.answer(arena), class_="answer") for arena in self._arenas]
        is_alone = sum(len(arena.groups) for arena in self._arenas) == 1
        with _style():
            body += [x for section in self._sections for x in _markup(section, is_alone)]
        return page.document(self.title, [*body, tag("h2", "Method"), tag("p", _METHOD)])

    def save_figures(self, folder: str | Path, format: str = "png") -> None:
        known_names("A figure's format cannot be", [format], ["png", "svg"])
        folder = Path(folder).expanduser()
        with _style(), blame("write", folder):
            folder.mkdir(parents=True, exist_ok=True)
            for name, figure in self.figures.items():
                figure.savefig(folder / f"{name}.{format}")

    @cached_property
    def _sections(self) -> list[_Section]:
        groups = (group for arena in self._arenas for group in arena.groups)
        with _style():
            drawn = ((id(g), figures) for g in groups if (figures := [*filter(None, panels(g))]))
            details = dict(islice(drawn, _MOST_SETTINGS_IN_DETAIL))
            return [
                _Section(
                    arena,
                    list(_curves(arena)),
                    {g.label: details[id(g)] for g in arena.groups if id(g) in details},
                )
                for arena in self._arenas
            ]


def report(
    *sources: str | Path | Run, out: str | Path | None = None, threshold: float | None = None
) -> Report:
    """Sums up runs, studies, and folders that hold them. With `out`, it saves the page there.

    `threshold` is the success rate, or else the return, that counts as having learned.
    """
    if not sources:
        raise OptionError("A report needs at least one run or study.")
    path = out and _checked_page(out)
    names, arenas = gather(sources)
    for arena in arenas if threshold is not None else ():
        arena.chosen_threshold = number("threshold", threshold, -1e30, 1e30)
    made = Report(", ".join(names) or "Report", arenas)
    if path:
        made.save(path)
    return made


def study(
    source: str | Path | Mapping[str, Any], out: str | Path | None = None, ray: str | None = None
) -> Report:
    """Does what is missing of a study, and leaves report.html and results.csv in `out`.

    Args:
        source: A TOML file, or the same as a dictionary.
        out: By default, the study's name under runs/.
        ray: The address of a Ray cluster to run on, in place of this machine's cores.
    """
    design = Design.read(source)
    folder = Path("runs", slug(design.name)) if out is None else Path(out).expanduser()
    conduct(design, folder, ray, partial(print, file=sys.stderr, flush=True))
    made = report(folder)
    replace_file(folder / "results.csv", tables.as_csv(made.results).encode())
    made.save(folder / "report.html")
    made.folder = folder
    return made


def _checked_page(path: str | Path) -> Path:
    if (path := Path(path).expanduser()).suffix.lower() not in (".html", ".htm"):
        raise OptionError(f"A report is HTML, so its name must end in .html, not {path.name!r}.")
    return path


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.rc_context(charts.STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # In the page, the browser's fonts draw what matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _curves(arena: Arena) -> Iterator[Figure]:
    checked = any(seed.result.get("checks") for seed in arena.seeds)
    title = f"{arena.measure.capitalize()} {'of the policy' if checked else 'while training'}"
    for start in range(0, len(arena.groups), len(charts.COLOURS)):
        groups = arena.groups[start : start + len(charts.COLOURS)]
        series = {g.label: [seed.curve(arena.measure) for seed in g.seeds] for g in groups}
        if figure := charts.curves(title, series, arena.measure == "success"):
            yield figure


def _markup(section: _Section, is_alone: bool) -> Iterator[Markup]:
    arena = section.arena
    scored = any("score" in seed.result for seed in arena.seeds)
    yield tag("h2", arena.name)
    yield tag(
        "p",
        "Scores are of the final policy, on the same episodes for every run."
        if scored
        else "Scores are of the last tenth of training, while exploring. "
        "For the final policy's, use tiers eval or a study.",
    )
    yield page.table(tables.summary(arena))
    yield page.gallery(section.curves, "main")
    if rows := tables.comparison(arena):
        yield tag("h3", "Which is better?")
        yield tag(
            "p",
            f"The chance that a seed of the row ends with more {arena.measure} than a seed of the "
            f"column. Ties count as half, and settings with under {tables.FEWEST_COMPARED} seeds "
            "are left out.",
        )
        yield page.table(rows)
    for group in arena.groups:
        yield tag("h3", group.label)
        yield from _group_markup(arena, group)
        if film := film_of(group, is_alone):
            yield page.film(*film)
        yield page.gallery(section.details.get(group.label, ()))


def _group_markup(arena: Arena, group: Group) -> Iterator[Markup]:
    rows, remarks = [], []
    for seed in group.seeds:
        score = None if seed.fault else seed.final(arena.measure)
        shown = "none" if score is None else format(score, tables.style_of(arena.measure, [score]))
        rows.append({"Seed": str(seed.seed), "Steps": f"{seed.steps:,}", "Score": shown})
        passes = None not in (score, arena.threshold) and score >= arena.threshold  # type: ignore[operator]
        findings = unmet_needs(seed.run.guide, seed.rows) if passes and seed.run else seed.findings
        said = seed.fault or " ".join(findings)
        remarks += [tag("li", f"Seed {seed.seed}: {said}")] * bool(said)
    yield tag("ul", *remarks)
    yield tag("details", tag("summary", "Every seed"), page.table(rows))
