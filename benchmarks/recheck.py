"""Trains some seeds of every published learning result again, and compares them with results/.

A run is the same to the last bit on the same processor and versions, so this shows whether a change
to the code has left the tables true. It exits with 1 if any row differs.
"""

import argparse
import math
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import groupby
from multiprocessing import get_context
from pathlib import Path

import departures
import discrete
import needs
import needs_elsewhere
from tables import RESULTS, read, settings_of

from tiers._system.machine import usable_cores
from tiers.studies.jobs import Job, read_result


def from_row(measure, row):
    """By the script that made the table."""
    env, name, seed = list(row.values())[:3]
    return dict(zip(list(row)[3:], measure((env, name, int(seed)))[3:], strict=True))


def from_study(study, row):
    job = Job(settings_of(study)[row["env"], row["agent"]], int(row["seed"]))
    with tempfile.TemporaryDirectory() as out:
        job.carry_out(Path(out))
        score = read_result(Path(out), job.place)["score"]
    return {name: score[name] for name in ("steps", "return", "success", "length")}


TABLES = {
    "hac": partial(from_study, "hac"),
    "own_tasks": partial(from_study, "own_tasks"),
    "departures": partial(from_row, departures.measure),
    "discrete": partial(from_row, discrete.measure),
    "needs": partial(from_row, needs.measure_return),
    "mazes": partial(from_study, "mazes"),
    "planner_choices": partial(from_study, "planner_choices"),
    "needs_elsewhere": partial(from_row, needs_elsewhere.measure),
    "ranked": partial(from_row, needs.measure_ranked),
}


def differences(table, row):
    def same(cell, value):
        # A study's table has eight digits.
        return cell == "" if value is None else math.isclose(float(cell), value, rel_tol=1e-7)

    measured = TABLES[table](row)
    return {name: (row[name], new) for name, new in measured.items() if not same(row[name], new)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=[*TABLES], help="by default, all")
    parser.add_argument("--seeds", type=int, default=1, help="of each setting (default: 1)")
    parser.add_argument("--skip", type=int, default=0, help="seeds to leave out before those")
    arguments = parser.parse_args()
    jobs = [
        (table, row)
        for table in arguments.tables
        for _, rows in groupby(read(RESULTS / f"{table}.csv"), lambda row: [*row.values()][:2])
        for row in [*rows][arguments.skip :][: arguments.seeds]
    ]
    differing = 0
    with ProcessPoolExecutor(usable_cores(), get_context("spawn")) as pool:
        outcomes = pool.map(differences, *zip(*jobs, strict=True))
        for (table, row), found in zip(jobs, outcomes, strict=True):
            print(table, *[*row.values()][:3], found or "same", sep=" | ", flush=True)
            differing += bool(found)
    print(f"{differing} of {len(jobs)} runs differ")
    return differing > 0


if __name__ == "__main__":
    sys.exit(main())
