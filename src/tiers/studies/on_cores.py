"""Carrying out jobs in one process for each core, so that a crash takes only its own run."""

import math
import pickle
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from threading import Event, Lock
from typing import Any

import cloudpickle

from tiers._system.machine import take_share, usable_cores
from tiers._system.processes import Child, Died
from tiers._system.threads import interleave


def on_cores(jobs: list[Any], out: Path) -> Generator[Any]:
    """Yields each job as it ends. Closing this has the running ones save and stop."""
    waiting, children = jobs[::-1], list[Child]()
    count = min(len(jobs), usable_cores())

    seconds: dict[str, float] = {}
    picking, stopping = Lock(), Event()

    def pick() -> Any:
        with picking:
            # The last few go longest first, so that no core is left waiting for a long one.
            if len(waiting) <= 3 * count:
                waiting.sort(key=lambda job: seconds.get(job.setting.key, math.inf))
            return waiting.pop() if waiting else None

    def work(index: int) -> Generator[Any]:
        while waiting:
            with closing(Child(partial(_prepare, out, index, count))) as child:
                children.append(child)
                for job in iter(pick, None):
                    began = time.perf_counter()
                    child.send(cloudpickle.dumps(job))
                    try:
                        child.receive()
                    except Died as error:
                        if stopping.is_set():
                            return
                        job.fail(out, f"Its {error}.")
                        yield job
                        break
                    except KeyboardInterrupt:
                        stop()
                        raise
                    seconds[job.setting.key] = time.perf_counter() - began
                    yield job

    def stop() -> None:
        with picking:
            waiting.clear()
            stopping.set()
        for child in children:
            child.stop()

    yield from interleave([work(index) for index in range(count)], count, stop)


def _prepare(out: Path, index: int, count: int, stack: ExitStack) -> Callable[[bytes], None]:
    take_share(index, count)

    known: dict[str, Any] = {}
    return lambda job: pickle.loads(job).carry_out(out, known)


def provenances(settings: dict[str, Any]) -> dict[str, Any]:
    """From a fresh process. A setting that fails there is left out."""
    found = {}
    waiting = [*settings.items()]
    while waiting:
        with closing(Child(_prepare_to_look)) as child, suppress(Exception):
            while waiting:
                key, setting = waiting.pop()
                child.send(cloudpickle.dumps(setting))
                found[key] = child.receive()
    return found


def _prepare_to_look(stack: ExitStack) -> Callable[[bytes], Any]:
    from tiers.envs.goal_fitting import inferences
    from tiers.studies.provenance import provenance_of

    inferences.disabled = True
    return lambda setting: provenance_of(pickle.loads(setting))
