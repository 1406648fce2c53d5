"""What the learning benchmarks share: resumable tables of results, and their intervals."""

import csv
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from tiers._system.machine import usable_cores
from tiers.reports.statistics import estimate
from tiers.studies.design import Design

RESULTS = Path(__file__).parent / "results"


def measure_missing(name, columns, jobs, measure, at_once=None):
    """Every row of results/NAME.csv, after running the jobs that have none yet.

    `jobs` maps the first three cells of a row to what `measure` needs to make it.
    """
    path = RESULTS / f"{name}.csv"
    if not path.exists():
        path.write_text(",".join(columns) + "\n")
    done = {tuple(row.values())[:3] for row in read(path)}
    missing = [job for cells, job in jobs.items() if tuple(map(str, cells)) not in done]
    with (
        ProcessPoolExecutor(at_once or usable_cores(), get_context("spawn")) as pool,
        path.open("a", newline="", buffering=1) as file,
    ):
        csv.writer(file, lineterminator="\n").writerows(pool.map(measure, missing))
    return read(path)


@cache
def settings_of(study):
    """Those of a file in studies/, by the names of environment and agent."""
    design = Design.read(Path(__file__).parents[1] / "studies" / f"{study}.toml")
    return {(setting.env_name, setting.label): setting for setting in design.settings}


def print_medians(rows, settings, figures):
    """A line for each setting, which is a row's first two cells: its seeds, and each figure."""
    for setting in settings:
        if own := [row for row in rows if tuple(row.values())[:2] == setting]:
            columns = ([float(row[name]) for row in own if row[name]] for name in figures)
            cells = [x and f"{median(x):.4g} ({min(x):.4g} to {max(x):.4g})" for x in columns]
            print("|", " | ".join([*setting, str(len(own)), *(cell or "" for cell in cells)]), "|")


def with_interval(values, statistic, style):
    return format(estimate(values, statistic, resamples=10_000), style)


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))
