"""Showing progress: a bar on a terminal, plain lines anywhere else."""

import time
from datetime import timedelta
from statistics import fmean
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar
from rich.table import Column

from tiers.runs.diagnosis import reached_by_level
from tiers.training.train import Progress

_SECONDS_BETWEEN_BARS, _SECONDS_BETWEEN_LINES = 0.2, 30


class ProgressBar:
    """A callback for `train` that writes to standard error. The bar needs a `with` statement."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._bar = Bar(
            BarColumn(bar_width=16),
            TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold")),
            console=self._console,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not self._console.is_interactive,
        )
        self._task = self._bar.add_task("starting", total=None)
        self._latest: dict[str, dict[int, float]] = {}
        self._steps: dict[int, int] = {}
        self._gained = 0  # steps of all seeds, between their reports
        self._first: tuple[float, float] | None = None
        self._shown_at, self._shown_tenths = time.monotonic(), 0

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        # A bar that never moved is wiped, so that an error stands alone.
        self._bar.live.transient = self._first is None
        self._bar.live.stop()

    def __call__(self, progress: Progress) -> None:
        now = time.monotonic()
        for name, value in progress.metrics.items():
            if value is not None:
                self._latest.setdefault(name, {})[progress.seed] = value
        self._gained += progress.steps - self._steps.get(progress.seed, progress.steps)
        self._steps[progress.seed] = progress.steps
        # Timed from the first report, so that compiling does not count towards the pace.
        self._first = self._first or (now, progress.done)
        # A line takes every seed's figures, so one for each report would cost the square of seeds.
        live, tenths = self._bar.live.is_started, int(progress.done * 10)
        pause = _SECONDS_BETWEEN_BARS if live else _SECONDS_BETWEEN_LINES
        if tenths == self._shown_tenths and now - self._shown_at < pause:
            return
        self._shown_at, self._shown_tenths = now, tenths

        began, done_then = self._first
        speed = ""
        left = "0:00:00" if progress.done == 1 else "-:--:--"
        if progress.done > done_then:
            pace = (now - began) / (progress.done - done_then)
            left = str(timedelta(seconds=round(pace * (1 - progress.done))))
            speed = f"{self._gained / (now - began):,.0f} steps/s  " if now > began else ""
        steps = round(fmean(self._steps.values()))
        line = f"{progress.done:4.0%}  step {steps:,}  {speed}{left} left  {self._figures()}"
        if live:
            self._bar.update(self._task, description=line, completed=progress.done, total=1)
        else:
            self._console.out(line)

    def _figures(self) -> str:
        """Each figure is the mean over seeds of its latest value."""
        means = {name: fmean(by_seed.values()) for name, by_seed in self._latest.items()}
        figures = []
        if "reached_target" in means:
            figures.append(f"at target {means['reached_target']:4.0%}")
        elif "success" in means:
            figures.append(f"success {means['success']:4.0%}")
        elif "return" in means:
            figures.append(f"return {means['return']:.1f}")
        figures += [f"{k[4:]} met {x:.0%}" for k, x in means.items() if k.startswith("met_")]
        if reached := [f"L{i} {share:.0%}" for i, share in enumerate(reached_by_level(means))]:
            figures.append("goals reached: " + ", ".join(reached))
        return "  ".join(figures)
