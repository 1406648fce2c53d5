"""What the learning benchmarks share: resumable tables of results, and their intervals."""

import csv
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from tiers.running.machine import usable_cores


def measure_missing(name, columns, jobs, measure):
    """Every row of results/NAME.csv, after running the jobs that have none yet.

    `jobs` maps the first three cells of a row to what `measure` needs to make it.
    """
    path = Path(__file__).parent / "results" / f"{name}.csv"
    if not path.exists():
        path.write_text(",".join(columns) + "\n")
    done = {tuple(row.values())[:3] for row in read(path)}
    missing = [job for cells, job in jobs.items() if tuple(map(str, cells)) not in done]
    with (
        ProcessPoolExecutor(usable_cores(), get_context("spawn")) as pool,
        path.open("a", newline="", buffering=1) as file,
    ):
        csv.writer(file, lineterminator="\n").writerows(pool.map(measure, missing))
    return read(path)


def with_interval(values, statistic, style):
    """The statistic, and its 95% percentile bootstrap interval over seeds."""
    draws = statistic(np.random.default_rng(0).choice(values, (10_000, len(values))), axis=1)
    low, high = np.quantile(draws, [0.025, 0.975], method="nearest")
    text = f"{statistic(values):{style}} ({low:{style}} to {high:{style}})"
    return text.replace("inf", "never")


def interquartile_mean(values, axis=-1):
    """The mean of the middle half."""
    quarter = values.shape[axis] // 4
    return np.sort(values, axis).take(range(quarter, values.shape[axis] - quarter), axis).mean(axis)


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))
