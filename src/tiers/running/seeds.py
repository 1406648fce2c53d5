"""One seed from its checkpoint to its last step: reporting, checking for NaN, and saving."""

import time
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from tiers.agents.base import Agent
from tiers.errors import RunError, TrainingError
from tiers.running import loop
from tiers.running.compiled_driver import CompiledDriver
from tiers.running.folder import Checkpoint, Row, RunFolder, Trained
from tiers.running.gymnasium_driver import GymnasiumDriver
from tiers.running.stopping import Stop

Driver = CompiledDriver | GymnasiumDriver

# A compiled call cannot be interrupted, so each is kept short. Its steps are capped as well,
# since they slow down many times over when learning starts.
_SECONDS_A_CALL = 0.5
_STEPS_A_CALL = 8192


@dataclass(frozen=True)
class SeedTrainer:
    agent: Agent
    driver: Driver
    total: int
    folder: RunFolder | None
    checkpoint_every: float
    stop: Stop

    def run(self, seed: int, start: Checkpoint) -> Generator[tuple[Trained, Row], None, None]:
        """Yields each report. Stopping it or closing it saves; an error keeps the last save."""
        agent, stride, rollout = self.agent, self.agent.stride, self.agent.envs * self.agent.rollout
        steps = saved = int(start.state.steps)
        state = jax.device_put(self.driver.resumed(start.state) if steps else start.state)
        world, seconds, reported = start.world, start.seconds, None
        del start
        rollouts, saved_at = 1, time.perf_counter()
        began = saved_at - seconds
        try:
            with self.driver.open(world, steps, self.stop) as advance, suppress(GeneratorExit):
                while steps < self.total and not self.stop.asked:
                    report_at = min(steps - steps % stride + stride, self.total)
                    count, called = (
                        min(rollouts, (report_at - steps) // rollout),
                        time.perf_counter(),
                    )
                    state, world = advance(state, world, count)
                    steps, now = int(state.steps), time.perf_counter()
                    affordable = int(count * _SECONDS_A_CALL / (now - called))
                    rollouts = max(min(affordable, 4 * rollouts, _STEPS_A_CALL // rollout), 1)
                    _check_environment(agent, np.array(state.faults))
                    if steps == report_at:
                        trained, tally = trained_from(agent, seed, state), np.array(state.tally)
                        _check_finite(steps, tally, trained.weights)
                        row = metrics_row(agent, seed, steps, now - began, tally)
                        if self.folder:
                            self.folder.append_metrics(row)
                        # A last row off the stride leaves its sums, for a longer run to add to.
                        if steps % stride == 0:
                            state = state._replace(tally=loop.empty_tally(agent))
                        reported = trained
                        yield trained, row
                    if now - saved_at >= self.checkpoint_every:
                        self._save(seed, Checkpoint(state, world, now - began))
                        saved, saved_at = steps, now
            if steps > saved:
                self._save(seed, Checkpoint(state, world, time.perf_counter() - began))
        except Exception:
            if self.folder and reported and reported.steps > saved:
                with suppress(RunError):
                    self.folder.save_policy(reported)
            raise

    def _save(self, seed: int, checkpoint: Checkpoint) -> None:
        if self.folder:
            state = checkpoint.state
            _check_finite(int(state.steps), state.tally, state.learners)
            self.folder.save(trained_from(self.agent, seed, state), checkpoint)


def trained_from(agent: Agent, seed: int, state: loop.State) -> Trained:
    kept = agent.acting(state.learners, training=False), agent.counts(state.learners, state.memory)
    # Copies, because the next call reuses the state's memory.
    return Trained(seed, int(state.steps), *jax.tree.map(np.array, kept))


def metrics_row(agent: Agent, seed: int, steps: int, seconds: float, tally: np.ndarray) -> Row:
    metrics = loop.read_tally(agent, tally)
    return {"seed": seed, "steps": steps, "seconds": round(seconds, 4), **metrics}


def _check_environment(agent: Agent, faults: np.ndarray) -> None:
    if faults.any():
        step = faults[faults > 0].min()
        causes = [f"{what} that is NaN or infinite" for what in ("an observation", "a reward")]
        causes += [f"a signal for {name!r} that is outside [0, 1]" for name in agent.signal_names]
        raise TrainingError(
            f"at step {step:,} the environment returned {causes[(faults == step).argmax()]}. "
            "Mend the environment."
        )


def _check_finite(steps: int, *trees: Any) -> None:
    if not all(np.isfinite(np.asarray(leaf)).all() for leaf in jax.tree.leaves(trees)):
        raise TrainingError(
            f"a loss or a weight became NaN or infinite by step {steps:,}. "
            "Scale the rewards down, or lower the learning rates."
        )
