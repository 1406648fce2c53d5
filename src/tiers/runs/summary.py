"""What a report needs of a run. For one with the user's code, it is saved as data."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from tiers.core.agent import Agent, stride
from tiers.core.charts import KINDS, Chart
from tiers.core.option_data import as_data, has_code
from tiers.core.protocols import Diagnosed, Guide, Reported, optional
from tiers.runs.folder import Row, RunFolder, Trained
from tiers.runs.run import Origin, Run, by_seed, load


class Summary(NamedTuple):
    options: dict[str, Any]  # with `agent`, its name
    origin: Origin
    steps: int  # that each seed is meant to reach
    reached: dict[int, int]  # by seed
    metrics: dict[int, list[Row]]  # likewise
    guide: Guide
    charts: Callable[[int], Sequence[Chart] | None]  # likewise
    folder: Path | None
    run: Run | None = None  # unless it has code that was not given

    @classmethod
    def of(cls, run: Run) -> Self:
        trained, guide = (
            {item.seed: item for item in run.trained},
            optional(run.agent, Diagnosed).guide,
        )
        reached = {seed: item.steps for seed, item in trained.items()}
        parts = as_data(run.agent), run.origin, run.steps, reached, run.metrics_by_seed, guide
        return cls(*parts, lambda seed: _charts(run.agent, trained[seed]), run.folder, run)

    @classmethod
    def read(cls, path: Path) -> Self:
        with (folder := RunFolder(path)).read_record() as record:
            if not has_code(record["options"]):
                return cls.of(load(path))
            notes = {int(seed): folder.read_policy_notes(int(seed)) for seed in record["seeds"]}
            reached, shown = (
                {seed: int(own["steps"]) for seed, own in notes.items()},
                record["shown"],
            )
            metrics = by_seed(folder.read_metrics(reached, shown["stride"], record["steps"]))
            options, guide = {"agent": record["agent"], **record["options"]}, Guide(*shown["guide"])
            parts = options, Origin.of(record), record["steps"], reached, metrics, guide
            return cls(*parts, lambda seed: _from_text(notes[seed]["charts"]), path)


def shown(agent: Agent) -> dict[str, Any]:
    """For run.json."""
    return {"stride": stride(agent), "guide": optional(agent, Diagnosed).guide}


def chart_notes(agent: Agent, trained: Trained) -> dict[str, str]:
    """For a seed's file."""
    charts = _charts(agent, trained)
    named: Any = None if charts is None else [[type(chart).__name__, *chart] for chart in charts]
    return {"charts": json.dumps(named, default=lambda array: np.asarray(array).tolist())}


def _charts(agent: Agent, trained: Trained) -> Sequence[Chart] | None:
    reported = optional(agent, Reported)
    return reported.charts(reported.experience(trained.counts))


def _from_text(text: str) -> Sequence[Chart] | None:
    named = json.loads(text)
    return named and [KINDS[kind](*fields) for kind, *fields in named]
