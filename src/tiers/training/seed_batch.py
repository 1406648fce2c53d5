"""A batch of seeds from checkpoint to last step: reporting, checking for NaN, and saving."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from tiers._system.stopping import Stop, saving
from tiers.core.agent import Agent, stride
from tiers.core.protocols import Diagnosed, optional
from tiers.errors import RunError, TrainingError, log
from tiers.runs.diagnosis import alarms
from tiers.runs.folder import Checkpoint, InUse, Row, RunFolder, Trained
from tiers.training.drivers.base import Driver, Halted, kept_on_host
from tiers.training.loop import Advance, Loop, State, fault_causes

# A compiled call cannot be interrupted, so each is kept short. Its steps are capped as well,
# since they slow down many times over when learning starts.
_SECONDS_A_CALL = 0.5
_STEPS_A_CALL = 8192

Report = tuple[Trained, Row]


@dataclass(frozen=True)
class Orders:
    """What all seed batches of a run share."""

    driver: Driver
    total: int
    folder: RunFolder | None
    checkpoint_every: float
    stop: Stop
    failures: dict[int, TrainingError] = field(default_factory=dict)
    alarms: set[str] = field(default_factory=set)  # those already given


class SeedBatch:
    """Seeds that have taken the same number of steps, and go on together."""

    def __init__(self, orders: Orders, seeds: Sequence[int], starts: Sequence[Checkpoint]) -> None:
        self._orders, self._driver, self._agent = orders, orders.driver, orders.driver.agent
        self._live = dict(enumerate(seeds))
        self._state, self._world = self._driver.gather(starts)
        self._steps = self._saved_steps = int(starts[0].state.steps)
        self._saved_at = time.perf_counter()
        self._began = self._saved_at - starts[0].seconds
        self._unsaved: dict[int, Trained] = {}
        self._rollouts_a_call = 1

    def run(self) -> Generator[Report]:
        """Yields each report. Stopping or closing it saves; an error keeps the last checkpoint."""
        orders, every = self._orders, stride(self._agent)
        try:
            with (
                self._failing(*self._live),
                self._driver.open(self._world, self._steps, orders.stop) as advance,
                suppress(GeneratorExit),
            ):
                while self._live and self._steps < orders.total and not orders.stop.asked:
                    report_at = min(self._steps - self._steps % every + every, orders.total)
                    self._advance(advance, report_at)
                    if self._steps == report_at:
                        yield from self._report()
                    if time.perf_counter() - self._saved_at >= orders.checkpoint_every:
                        self._save_if_free()
            self._save()
        finally:
            # What cannot be resumed can still be used.
            with suppress(RunError):
                while orders.folder and self._unsaved:
                    orders.folder.save_policy(self._unsaved.popitem()[1])

    def _advance(self, advance: Advance, limit: int) -> None:
        rollout, called = self._agent.envs * self._agent.rollout, time.perf_counter()
        count = min(self._rollouts_a_call, (limit - self._steps) // rollout)
        halt = None
        try:
            self._state, self._world = advance(self._state, self._world, count)
        except Halted as halted:
            halt, self._state = halted.args
        self._steps = int(np.array(self._state.steps).flat[0])
        affordable = int(count * _SECONDS_A_CALL / (time.perf_counter() - called))
        most = min(4 * self._rollouts_a_call, _STEPS_A_CALL // rollout)
        self._rollouts_a_call = max(min(affordable, most), 1)
        if (faults := np.array(self._state.faults)).any():
            for index in list(self._live):
                with self._failing(index):
                    _check_environment(self._agent, self._driver.member(faults, index))
        if halt:
            self._save()
            raise TrainingError(halt)

    def _report(self) -> list[Report]:
        tallies: Any = np.array(self._state.tally)
        reports = []
        kept, seconds = self._driver.kept(self._state), time.perf_counter() - self._began
        all_finite = _is_finite(tallies, kept[0])
        for index, seed in list(self._live.items()):
            (weights, *rest), tally = self._driver.member((kept, tallies), index)
            with self._failing(index):
                if not all_finite:
                    _check_finite(self._steps, tally, weights)
                row = metrics_row(self._driver.loop, seed, self._steps, seconds, tally)
                if self._orders.folder:
                    self._orders.folder.append_metrics(row)
                for alarm in alarms(optional(self._agent, Diagnosed).guide, [row]):
                    if alarm not in self._orders.alarms:
                        self._orders.alarms.add(alarm)
                        log.warning("Seed %d at step %s: %s", seed, f"{self._steps:,}", alarm)
                self._unsaved[seed] = Trained(seed, self._steps, weights, *rest)
                reports.append((self._unsaved[seed], row))
        # A last row off the stride leaves its sums, for a longer run to add to.
        if self._steps % stride(self._agent) == 0:
            self._state = self._state._replace(tally=np.zeros_like(tallies))
        return reports

    def _save_if_free(self) -> None:
        try:
            self._save()
        except InUse as error:
            log.warning("%s Training goes on, and will try again.", error)
            self._saved_at = time.perf_counter()

    @saving()
    def _save(self) -> None:
        seconds = time.perf_counter() - self._began
        if (folder := self._orders.folder) and self._live and self._steps > self._saved_steps:
            on_host = jax.tree.map(np.asarray, (self._state, self._world))
            for index, seed in list(self._live.items()):
                state, world = self._driver.member(on_host, index)
                with self._failing(index):
                    _check_finite(self._steps, state.tally, state.learners)
                    folder.save(
                        trained_from(self._agent, seed, state), Checkpoint(state, world, seconds)
                    )
                    self._unsaved.pop(seed, None)
        self._saved_steps, self._saved_at = self._steps, time.perf_counter()

    @contextmanager
    def _failing(self, *indices: int) -> Iterator[None]:
        """A `TrainingError` stops these seeds, and no others."""
        try:
            yield
        except TrainingError as error:
            for index in self._live.keys() & indices:
                self._orders.failures[self._live.pop(index)] = error


def trained_from(agent: Agent, seed: int, state: State) -> Trained:
    return Trained(seed, int(state.steps), *kept_on_host(agent, state))


def metrics_row(loop: Loop, seed: int, steps: int, seconds: float, tally: Any) -> Row:
    metrics = loop.read_tally(tally)
    return {"seed": seed, "steps": steps, "seconds": round(seconds, 4), **metrics}


def _check_environment(agent: Agent, faults: np.ndarray) -> None:
    if faults.any():
        step = faults[faults > 0].min()
        causes = fault_causes(agent)
        raise TrainingError(
            f"at step {step:,} the environment returned {causes[(faults == step).argmax()]}. "
            "Mend the environment."
        )


def _is_finite(*trees: Any) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(trees))


def _check_finite(steps: int, *trees: Any) -> None:
    if not _is_finite(*trees):
        raise TrainingError(
            f"a loss or a weight became NaN or infinite by step {steps:,}. "
            "Lower the learning rates, or find its source with JAX_DEBUG_NANS=true."
        )
