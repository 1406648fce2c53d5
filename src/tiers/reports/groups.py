"""Finding runs, and grouping their seeds by environment and setting."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np

from tiers.errors import RunError, log
from tiers.runs.diagnosis import diagnose
from tiers.runs.run import Run
from tiers.runs.summary import Summary
from tiers.studies.conducting import MANIFEST
from tiers.studies.design import labelled
from tiers.studies.jobs import read_result

USUAL_SUCCESS = 0.8
# A training curve is averaged until each point has about so many episodes.
_EPISODES_A_POINT, _MOST_POINTS, _FEWEST_POINTS = 10, 60, 8

Curve = tuple[np.ndarray, np.ndarray]


@dataclass
class Seed:
    seed: int
    run: Summary | None = None
    result: dict[str, Any] = field(default_factory=dict)  # a study's
    fault: str | None = None  # why it has no final score

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        return self.run.metrics.get(self.seed, []) if self.run else []

    @property
    def steps(self) -> int:
        return self.rows[-1]["steps"] if self.rows else 0

    @property
    def seconds(self) -> float:
        return self.result.get("seconds", self.rows[-1]["seconds"] if self.rows else 0)

    @cached_property
    def findings(self) -> list[str]:
        return diagnose(self.run.guide, self.rows) if self.run else []

    def training_curve(self, name: str) -> Curve:
        """A metric while exploring. An episode's figures weigh by the episodes in their row."""
        rows = [row for row in self.rows if row.get(name) is not None]
        if not rows:
            return np.zeros(0), np.zeros(0)
        steps, values, episodes = np.array([[r["steps"], r[name], r["episodes"]] for r in rows]).T
        weights = episodes if episodes.all() else np.ones(len(rows))
        wanted = np.clip(episodes.sum() // _EPISODES_A_POINT, _FEWEST_POINTS, _MOST_POINTS)
        starts = np.linspace(0, len(rows), min(int(wanted), len(rows)), endpoint=False).astype(int)
        totals, counts = np.add.reduceat([values * weights, weights], starts, axis=1)
        return np.maximum.reduceat(steps, starts), totals / counts

    def curve(self, measure: str) -> Curve:
        """By the policy's checks, where a study made them."""
        if not (checks := self.result.get("checks")):
            return self.training_curve(measure)
        return tuple(np.array(sorted((int(at), c[measure] or 0) for at, c in checks.items())).T)

    def final(self, measure: str) -> float | None:
        if "score" in self.result:
            return self.result["score"].get(measure)
        steps, values = self.training_curve(measure)
        return float(values[steps > 0.9 * steps[-1]].mean()) if len(steps) else None

    def steps_to(self, measure: str, threshold: float) -> float:
        """One point may get there by luck, so its mean with the next two must as well."""
        steps, values = self.curve(measure)
        lasting = [min(value, fmean(values[i : i + 3])) for i, value in enumerate(values)]
        return float(min(steps[np.round(lasting, 9) >= threshold], default=math.inf))


@dataclass
class Group:
    """The seeds of one agent and its options."""

    label: str
    seeds: list[Seed] = field(default_factory=list)

    @property
    def sound(self) -> list[Seed]:
        return [seed for seed in self.seeds if seed.fault is None]

    def finals(self, measure: str) -> list[float]:
        return [score for seed in self.sound if (score := seed.final(measure)) is not None]


@dataclass
class Arena:
    """The groups on one environment, which can be compared."""

    name: str
    groups: list[Group] = field(default_factory=list)
    chosen_threshold: float | None = None

    @property
    def seeds(self) -> list[Seed]:
        return [seed for group in self.groups for seed in group.seeds]

    @cached_property
    def needs(self) -> list[str]:
        """As columns: `met_NAME`."""
        rows = (x for seed in self.seeds for x in (seed.result.get("score", {}), *seed.rows[:1]))
        return [*dict.fromkeys(name for row in rows for name in row if name.startswith("met_"))]

    @cached_property
    def measure(self) -> str:
        """Success where the task says what that is, unless the threshold can only be a return."""
        has_success = any(seed.final("success") is not None for seed in self.seeds)
        return "success" if has_success and 0 <= (self.chosen_threshold or 0) <= 1 else "return"

    @cached_property
    def threshold(self) -> float | None:
        if self.chosen_threshold is not None:
            return self.chosen_threshold
        if self.measure == "success":
            return USUAL_SUCCESS
        ids = (seed.run.origin.env_id for seed in self.seeds if seed.run)
        return getattr(gymnasium.registry.get(next(ids, None) or ""), "reward_threshold", None)


def gather(sources: Iterable[str | Path | Run]) -> tuple[list[str], list[Arena]]:
    """The names of the studies among `sources`, and all their seeds."""
    names, arenas, plain = [], list[Arena](), list[Summary]()
    for source in (found for given in sources for found in _search(given)):
        if isinstance(source, Summary):
            plain.append(source)
        else:
            names.append(_add_study(source, arenas))
    return names, arenas + [Arena(name, _grouped(runs)) for name, runs in _by_task(plain).items()]


def _by_task(runs: list[Summary]) -> dict[str, list[Summary]]:
    """Tasks of one name that are not the same are numbered."""
    tasks: dict[str, list[Summary]] = {}
    for run in runs:
        origin = run.origin
        for name in _numbered(labelled(origin.env_name, origin.env_kwargs)):
            if name not in tasks or tasks[name][0].origin.identity.is_alike(origin.identity):
                tasks.setdefault(name, []).append(run)
                break
    return tasks


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name} ({number})" for number in count(2))


def _search(source: str | Path | Run) -> Iterator[Summary | Path]:
    """Runs, and the folders of studies."""
    if isinstance(source, Run):
        yield Summary.of(source)
        return

    def inside(folder: Path) -> list[Path]:
        if (folder / MANIFEST).is_file() or (folder / "run.json").is_file():
            return [folder]
        below = (path for path in sorted(folder.iterdir()) if path.is_dir())
        return [found for path in below if not path.is_symlink() for found in inside(path)]

    top = Path(source).expanduser()
    if not (folders := inside(top) if top.is_dir() else []):
        raise RunError(f"{top} holds no run and no study.")
    for folder in folders:
        yield folder if (folder / MANIFEST).is_file() else Summary.read(folder)


def _add_study(out: Path, arenas: list[Arena]) -> str:
    own: dict[str, Arena] = {}
    try:
        manifest = json.loads((out / MANIFEST).read_bytes())
        for setting in manifest["settings"]:
            arena = own.setdefault(setting["env"], Arena(setting["env"], [], setting["threshold"]))
            runs = setting["runs"].items()
            seeds = [_study_seed(out, int(seed), place, setting["request"]) for seed, place in runs]
            arena.groups.append(Group(setting["agent"], seeds))
        arenas += own.values()
        return manifest["name"]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise RunError(f"{out / MANIFEST} is damaged ({error!r}). Run the study again.") from None


def _study_seed(out: Path, number: int, place: str, request: list[int]) -> Seed:
    result = read_result(out, place)
    done = "score" in result and result["request"] == request
    seed = Seed(number, result=result, fault=result.get("error", None if done else "Unfinished."))
    if (out / place / "run.json").exists():
        try:
            run = Summary.read(out / place)
            seed.run = run if run.metrics else None
        except RunError as error:
            seed.fault = seed.fault or str(error)
    return seed


def _grouped(runs: list[Summary]) -> list[Group]:
    """A label has the agent, and what sets its runs apart from the same agent's others."""
    options: list[dict[str, Any]] = [
        _opened(run.options) | {"steps": run.steps, "reused": run.origin.reused} for run in runs
    ]
    values: dict[tuple[str, str], set[str]] = {}
    for own in options:
        for name, value in own.items():
            values.setdefault((own["agent"], name), set()).add(repr(value))
    groups: dict[str, dict[int, Seed]] = {}
    for run, own in zip(runs, options, strict=True):
        varied = {name: value for name, value in own.items() if len(values[own["agent"], name]) > 1}
        for number, steps in run.reached.items():
            fault = None if steps == run.steps else f"Stopped at step {steps:,}."
            seed = Seed(number, run, fault=fault)
            for label in _numbered(labelled(own["agent"], varied)):
                if (earlier := groups.setdefault(label, {}).setdefault(seed.seed, seed)) is seed:
                    break
                if _without_times(earlier) == _without_times(seed):
                    log.warning("Seed %d of %s comes twice, and counts once.", seed.seed, label)
                    break
    return [Group(label, list(seeds.values())) for label, seeds in groups.items()]


def _opened(options: dict[str, Any]) -> dict[str, Any]:
    """The options of an agent within stand beside the rest, so that only what differs shows."""
    opened = {}
    for name, value in options.items():
        if isinstance(value, dict) and "agent" in value:
            inner = _opened(value)
            opened[name] = inner.pop("agent")
            opened |= {f"{name}.{key}": x for key, x in inner.items()}
        else:
            opened[name] = value
    return opened


def _without_times(seed: Seed) -> list[dict[str, Any]]:
    return [row | {"seconds": 0} for row in seed.rows]
