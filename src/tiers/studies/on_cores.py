"""Carrying out jobs in one process for each core, so that a crash takes only its own run."""

import math
import os
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

from tiers.running.processes import Child, Died
from tiers.running.threads import interleave


def on_cores(jobs: list[Any], out: Path) -> Generator[Any, None, None]:
    """Yields each job as it ends. Closing this has the running ones save and stop."""
    # Imported here, since a child must be held to its cores before JAX counts them.
    from tiers.running.machine import usable_cores

    waiting, children = jobs[::-1], list[Child]()
    count = min(len(jobs), usable_cores())

    seconds: dict[str, float] = {}
    picking = Lock()

    def pick() -> Any:
        with picking:
            # The last few go longest first, so that no core is left waiting for a long one.
            if len(waiting) <= 3 * count:
                waiting.sort(key=lambda job: seconds.get(job.setting.key, math.inf))
            return waiting.pop() if waiting else None

    def work(index: int) -> Generator[Any, None, None]:
        while waiting:
            with closing(Child(partial(_prepare, out, index, count))) as child:
                children.append(child)
                for job in iter(pick, None):
                    began = time.perf_counter()
                    child.send(job)
                    try:
                        child.receive()
                    except Died as error:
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
        for child in children:
            child.process.terminate()

    yield from interleave([work(index) for index in range(count)], count, stop)


def _prepare(out: Path, index: int, count: int, stack: ExitStack) -> Callable[[Any], None]:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[index::count])
    parent = os.getppid()

    def stop_if_orphaned() -> None:
        if os.getppid() != parent:
            raise KeyboardInterrupt

    return lambda job: job.carry_out(out, stop_if_orphaned)
