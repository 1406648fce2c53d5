"""What the timing benchmarks share: child processes, samples, and the file that keeps them."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import NamedTuple

HERE = Path(__file__).parent
COMMAND = str(Path(sys.executable).with_name("tiers"))


class Timed(NamedTuple):
    seconds: float  # from start to exit
    megabytes: float  # at the peak
    printed: str


def time_process(words, cache):
    """A child's peak memory starts from that of its parent, so the caller must not import JAX."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    with tempfile.TemporaryFile("w+") as printed, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = subprocess.Popen(
            [*map(str, words)], env=environment, stdout=printed, stderr=errors
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        printed.seek(0), errors.seek(0)
        if status:
            raise RuntimeError(f"{words} failed:\n{errors.read()}")
        kilobytes = usage.ru_maxrss / (1000 if sys.platform == "darwin" else 1)
        return Timed(seconds, kilobytes / 1000, printed.read())


def one_core():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


class Samples(defaultdict):
    """Lists of measurements by name, which are saved as results/NAME.json."""

    def __init__(self, name):
        super().__init__(list)
        self._path = HERE / "results" / f"{name}.json"

    def add(self, figures):
        for name, value in figures.items():
            self[name].append(value)

    def show_and_save(self):
        print("| What | Median | Range |\n|---|---|---|")
        for name, values in self.items():
            print(f"| {name} | {median(values):.4g} | {min(values):.4g} to {max(values):.4g} |")
        machine = {"python": sys.version.split()[0], "jax": version("jax"), "cores": os.cpu_count()}
        rounded = {
            name: [float(f"{value:.4g}") for value in values] for name, values in self.items()
        }
        lines = [
            json.dumps({k: v}, ensure_ascii=False)[1:-1] for k, v in (machine | rounded).items()
        ]
        self._path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
