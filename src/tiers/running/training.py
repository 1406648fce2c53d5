"""`tiers.train`: every seed through a driver, with progress, metrics and saving."""

import math
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import jax
import numpy as np

from tiers.agents.base import Agent
from tiers.envs.task import EnvLike
from tiers.errors import TrainingError
from tiers.running import loop
from tiers.running.compiled_driver import CompiledDriver
from tiers.running.folder import Row, RunFolder
from tiers.running.gymnasium_driver import GymnasiumDriver
from tiers.running.plan import Plan, make_plan
from tiers.running.policy import Policy
from tiers.running.run import Run, Trained
from tiers.running.threads import interleave

SECONDS_BETWEEN_SAVES = 30

Driver = CompiledDriver | GymnasiumDriver

_compiled_driver = lru_cache(maxsize=8)(CompiledDriver)


@dataclass(frozen=True)
class Progress:
    """What the callback gets, about every `report_every` steps of each seed."""

    seed: int
    steps: int  # of this seed
    done: float  # the share of the whole run's steps
    metrics: Row  # the new row of metrics.csv
    policy: Policy  # this seed's policy as it is now


def train(
    agent: Agent,
    env: EnvLike,
    *,
    steps: int | None = None,
    seeds: int = 1,
    seed: int = 0,
    out: str | Path | None = None,
    backend: str = "auto",
    callback: Callable[[Progress], object] | None = None,
) -> Run:
    """Trains `agent` on `env`, once for each of the seeds `seed`, `seed + 1`, and so on.

    Args:
        agent: Such as `tiers.HAC(levels=3)`. The task's preset fills the options left unset.
        env: A Gymnasium id, a function that makes an environment, an instance, or a `JaxEnv`.
        steps: Environment steps for each seed, rounded up to a whole rollout.
        out: A new or empty folder to save the run in. Without it, nothing is saved.
        backend: "compiled" or "gymnasium". "auto" is compiled wherever it can be.
        callback: Called on this thread with each `Progress`.
    """
    plan = make_plan(agent, env, steps, seeds, seed, backend)
    folder = None if out is None else RunFolder(out)
    if folder:
        folder.check_unused()
    driver = _driver(plan)
    if folder:
        folder.create(plan.record(), list(_row(plan.agent, 0, 0, 0, loop.empty_tally(plan.agent))))

    metrics: list[Row] = []
    latest: dict[int, Trained] = {}
    unsaved: dict[int, Trained] = {}
    steps_done, saved_at = 0, time.monotonic()

    def save() -> None:
        while folder and unsaved:
            folder.write_weights(*unsaved.popitem()[1])

    reports = interleave([_train_seed(plan, driver, seed) for seed in plan.seeds])
    with closing(reports):
        try:
            for trained, row in reports:
                before = latest.get(trained.seed)
                steps_done += trained.steps - (before.steps if before else 0)
                latest[trained.seed] = unsaved[trained.seed] = trained
                metrics.append(row)
                if folder:
                    folder.append_metrics(list(row.values()))
                if time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES:
                    save()
                    saved_at = time.monotonic()
                if callback:
                    done = steps_done / (plan.steps * len(plan.seeds))
                    policy = Policy(plan.agent, trained.weights)
                    callback(Progress(trained.seed, trained.steps, done, dict(row), policy))
        finally:
            # Also after Ctrl-C or an error, so that what was learned so far is kept.
            save()
            if folder and not latest:
                folder.discard()
    finished = tuple(latest[seed] for seed in plan.seeds)
    return Run(plan.agent, env, folder.path if folder else None, metrics.copy, finished)


def _driver(plan: Plan) -> Driver:
    if plan.backend == "gymnasium":
        return GymnasiumDriver(plan.agent, plan.task.open)
    assert plan.task.compiled is not None
    # Only bundled environments are known not to change between two runs.
    build = _compiled_driver if plan.task.id else CompiledDriver
    return build(plan.agent, plan.task.compiled)


def _train_seed(
    plan: Plan, driver: Driver, seed: int
) -> Generator[tuple[Trained, Row], None, None]:
    agent, began = plan.agent, time.perf_counter()
    rollout = agent.envs * agent.rollout
    stride = math.ceil(agent.report_every / rollout) * rollout
    agent_generator, env_generator = np.random.default_rng(seed).spawn(2)
    state = jax.device_put(loop.initial_state(agent, agent_generator))
    with driver.open(env_generator) as advance:
        for start in range(0, plan.steps, stride):
            steps = min(start + stride, plan.steps)
            state = advance(
                state._replace(tally=loop.empty_tally(agent)), (steps - start) // rollout
            )
            # Copies, because the next call reuses the state's memory.
            kept = agent.acting(state.learners, training=False), agent.counts(state.learners)
            weights, counts = jax.tree.map(np.array, kept)
            tally = np.array(state.tally)
            _check_finite(
                agent, seed, steps, np.array(state.faults), [tally, *jax.tree.leaves(weights)]
            )
            row = _row(agent, seed, steps, time.perf_counter() - began, tally)
            yield Trained(seed, steps, weights, counts), row


def _row(agent: Agent, seed: int, steps: int, seconds: float, tally: np.ndarray) -> Row:
    metrics = loop.read_tally(agent, tally)
    return {"seed": seed, "steps": steps, "seconds": round(seconds, 4), **metrics}


def _check_finite(
    agent: Agent, seed: int, steps: int, faults: np.ndarray, learned: list[np.ndarray]
) -> None:
    if faults.any():
        step = faults[faults > 0].min()
        causes = [f"{what} that is NaN or infinite" for what in ("an observation", "a reward")]
        causes += [f"a signal for {name!r} that is outside [0, 1]" for name in agent.signal_names]
        raise TrainingError(
            f"Seed {seed}: at step {step:,} the environment returned "
            f"{causes[(faults == step).argmax()]}. Mend the environment."
        )
    if not all(np.isfinite(array).all() for array in learned):
        raise TrainingError(
            f"Seed {seed}: a loss or a weight became NaN or infinite by step {steps:,}. "
            "Scale the rewards down, or lower the learning rates."
        )
