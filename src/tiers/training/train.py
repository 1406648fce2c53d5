"""`tiers.train` and `tiers.resume`: every seed of a plan, side by side."""

from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tiers._system.machine import usable_cores
from tiers._system.stopping import stop_on_signals
from tiers._system.threads import interleave
from tiers.checks import number, whole_number
from tiers.core.agent import Agent, stride
from tiers.core.option_data import has_code
from tiers.envs.opening import EnvLike
from tiers.errors import TaskError, TrainingError
from tiers.runs.folder import FORMAT, Checkpoint, Row, RunFolder, Trained
from tiers.runs.policy import Policy, PolicyProgram
from tiers.runs.run import Origin, Run, Saved
from tiers.runs.summary import chart_notes
from tiers.training.demonstrations import Demonstrations, replay_of
from tiers.training.drivers.base import Driver
from tiers.training.drivers.batched import BatchedDriver, suits_this_machine
from tiers.training.drivers.compiled import CompiledDriver
from tiers.training.drivers.gymnasium import GymnasiumDriver
from tiers.training.keeping_best import BestKeeper
from tiers.training.plan import Plan, keeping_best, make_plan, plan_to_resume
from tiers.training.reuse import Reuse
from tiers.training.seed_batch import Orders, Report, SeedBatch, metrics_row, trained_from


@dataclass(frozen=True)
class Progress:
    """What the callback gets, about every `report_every` steps of each seed."""

    seed: int
    steps: int  # of this seed
    done: float  # the share of the whole run's steps
    metrics: Row  # the new row of metrics.csv
    policy: Policy  # this seed's policy as it is now
    trained: Trained = field(repr=False)  # and all that is saved with it


Callback = Callable[[Progress], object]


def train(
    agent: Agent,
    env: EnvLike,
    *,
    steps: int | None = None,
    seeds: int = 1,
    seed: int = 0,
    out: str | Path | None = None,
    backend: str = "auto",
    env_kwargs: dict[str, Any] | None = None,
    reuse: str | Path | None = None,
    reuse_levels: int | None = None,
    demonstrations: Demonstrations | None = None,
    keep_best: bool = False,
    workers: int | None = None,
    checkpoint_every: float = 30,
    callback: Callback | None = None,
) -> Run:
    """Trains `agent` on `env`, once for each of the seeds `seed`, `seed + 1`, and so on.

    Args:
        agent: Such as `tiers.HAC(levels=3)`. The task's preset fills the options left unset.
        env: A Gymnasium id, a function that makes an environment, an instance, or a `JaxEnv`.
        steps: Environment steps for each seed, rounded up to a whole rollout.
        out: A new or empty folder to save the run in. Without it, nothing is saved.
        backend: "compiled" or "gymnasium". "auto" is compiled wherever it can be.
        env_kwargs: Keywords for `gymnasium.make`, where `env` is an id.
        reuse: A saved run whose lower levels to start from. See the agent's `frozen_levels`.
        reuse_levels: How many of them. By default, all but its top.
        demonstrations: What replay starts from: a function from an observation to an action, or
            episodes that each have `observations` and `actions`.
        keep_best: Also keep the policy that does best in periodic checks, as `run.best`.
        workers: Processes that step each seed's environments. By default, as their speed asks.
        checkpoint_every: Seconds between checkpoints.
        callback: Called on this thread with each `Progress`.
    """
    pace = _checked(workers, checkpoint_every)
    folder = None if out is None else RunFolder(out)
    if folder:
        folder.check_unused()
    lender = Reuse.of(reuse, reuse_levels, agent)
    plan = make_plan(agent, env, steps, seeds, seed, backend, env_kwargs, lender)
    plan = keeping_best(plan, keep_best)
    record, replay = plan.record(), None
    if demonstrations is not None:
        replay, record["demonstrations"] = replay_of(plan.agent, plan.task, demonstrations)
    driver = _driver(plan, pace.workers)
    start = partial(_first_checkpoint, plan, driver, replay=replay)
    with folder.locked() if folder else nullcontext():
        if folder:
            _keep_charts(folder, record, plan.agent)
            starts = zip(plan.seeds, map(start, plan.seeds), strict=True)
            pairs = ((trained_from(plan.agent, seed, s.state), s) for seed, s in starts)
            folder.create(record, _columns(driver), pairs)
        try:
            return _carry_out(plan, driver, folder, start, {}, [], pace, callback)
        except TaskError:
            if folder and not folder.has_progress:
                folder.discard()
            raise


def resume(
    path: str | Path,
    *,
    steps: int | None = None,
    env: EnvLike | None = None,
    agent: Any = None,
    workers: int | None = None,
    checkpoint_every: float = 30,
    callback: Callback | None = None,
) -> Run:
    """Carries a saved run on from its checkpoints, to `steps` in all: by default, as planned.

    `env` and `agent` are needed where the run cannot name them, as for `load`.
    The rest is as for `train`.
    """
    pace, folder = _checked(workers, checkpoint_every), RunFolder(path)
    with folder.read_record():  # Before the lock, which would make a folder that is not there.
        pass
    with folder.locked():
        saved = Saved.read(folder, agent)
        plan, agent = plan_to_resume(saved, env, steps), saved.agent
        driver = _driver(plan, pace.workers)
        _keep_charts(folder, saved.record, agent)
        like = _first_checkpoint(plan, driver, 0)[:2]

        def start(seed: int) -> Checkpoint:
            return folder.read_checkpoint(seed, *like)

        # Every file is read and checked before any is changed.
        latest = {seed: trained_from(agent, seed, start(seed).state) for seed in plan.seeds}
        reached = {seed: trained.steps for seed, trained in latest.items()}
        whole_number("steps, the total with those done,", plan.steps, max(reached.values()), 2e9)
        total = plan.steps if plan.steps == saved.steps else -1
        metrics = folder.read_metrics(reached, stride(agent), total)
        folder.sweep()
        for trained in latest.values():
            folder.save_policy(trained)
        folder.write_record(saved.record | {"format": FORMAT, "steps": plan.steps})
        folder.write_metrics(_columns(driver), metrics)
        return _carry_out(plan, driver, folder, start, latest, metrics, pace, callback)


@dataclass(frozen=True)
class _Pace:
    workers: int | None
    checkpoint_every: float


def _checked(workers: Any, checkpoint_every: Any) -> _Pace:
    workers = None if workers is None else whole_number("workers", workers, 0, 1024)
    return _Pace(workers, number("checkpoint_every", checkpoint_every, 0, 1e9))


def _driver(plan: Plan, workers: int | None) -> Driver:
    if plan.backend == "gymnasium":
        spare_core = usable_cores() > len(plan.seeds)
        return GymnasiumDriver(plan.agent, plan.task, *plan.workers(workers), spare_core)
    assert plan.task.compiled is not None
    if suits_this_machine():
        return BatchedDriver(plan.agent, plan.task.compiled, len(plan.seeds))
    return CompiledDriver(plan.agent, plan.task.compiled)


def _first_checkpoint(plan: Plan, driver: Driver, seed: int, replay: Any = None) -> Checkpoint:
    agent_generator, env_generator = np.random.default_rng(seed).spawn(2)
    state = driver.loop.initial_state(agent_generator)
    if replay is not None:
        state = state._replace(replay=jax.tree.map(np.copy, replay))
    if plan.reuse:
        learners = plan.reuse.lend(plan.agent, state.learners, seed - plan.seeds[0])
        state = state._replace(learners=learners)
    return Checkpoint(state, driver.world(env_generator), 0.0)


def _columns(driver: Driver) -> list[str]:
    return list(metrics_row(driver.loop, 0, 0, 0, np.zeros((2, len(driver.loop.metric_names)))))


def _keep_charts(folder: RunFolder, record: Row, agent: Agent) -> None:
    """A report cannot ask an agent that it does not import."""
    if has_code(record["options"]):
        folder.policy_notes = partial(chart_notes, agent)


def _carry_out(
    plan: Plan,
    driver: Driver,
    folder: RunFolder | None,
    start: Callable[[int], Checkpoint],
    latest: dict[int, Trained],
    metrics: list[Row],
    pace: _Pace,
    callback: Callback | None,
) -> Run:
    """Adds to `latest` and `metrics` as the seeds report."""
    steps_done = sum(trained.steps for trained in latest.values())
    by_steps: dict[int, list[int]] = {}
    for seed in plan.seeds:
        by_steps.setdefault(latest[seed].steps if seed in latest else 0, []).append(seed)
    by_steps.pop(plan.steps, None)
    width, program = driver.width, PolicyProgram(plan.agent)
    seed_batches = [
        own[i : i + width] for own in by_steps.values() for i in range(0, len(own), width)
    ]

    with stop_on_signals() as stop, ExitStack() as stack:
        keeper = BestKeeper(plan, folder, stack)
        for trained in latest.values():
            keeper.recall(trained)
        orders = Orders(driver, plan.steps, folder, pace.checkpoint_every, stop)

        def job(seeds: list[int]) -> Generator[Report]:
            if not stop.asked:
                yield from SeedBatch(orders, seeds, [start(seed) for seed in seeds]).run()

        with closing(interleave([*map(job, seed_batches)], driver.at_once, stop.ask)) as reports:
            for trained, row in reports:
                before = latest.get(trained.seed)
                steps_done += trained.steps - (before.steps if before else 0)
                latest[trained.seed] = trained
                metrics.append(row)
                policy = Policy(plan.agent, trained.weights, program)
                if plan.keeps_best and not stop.asked:
                    keeper.consider(trained, policy)
                if callback:
                    done = steps_done / (plan.steps * len(plan.seeds))
                    callback(
                        Progress(trained.seed, trained.steps, done, dict(row), policy, trained)
                    )

    failures = orders.failures
    sound = tuple(latest[seed] for seed in plan.seeds if seed in latest and seed not in failures)
    path = folder.path if folder else None
    origin = Origin.of(plan.record())
    best = tuple(keeper.kept[seed].trained for seed in plan.seeds if seed in keeper.kept)
    run = Run(
        plan.agent, plan.env, origin, plan.steps, path, metrics.copy, sound, partial(tuple, best)
    )
    if failures:
        error = TrainingError(" ".join(f"Seed {s}: {failures[s]}" for s in sorted(failures)[:3]))
        error.run = run if sound else None
        raise error
    return run
