"""Running seeds side by side. JAX releases the GIL while it computes, so threads are enough."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from queue import SimpleQueue
from threading import Event
from typing import Any


class Errand:
    """Runs one call at a time: on a thread of its own if `aside`, or else when it is waited for."""

    def __init__(self, aside: bool) -> None:
        self._pool = ThreadPoolExecutor(1) if aside else None
        self._result: Callable[[], Any] | None = None

    def start(self, call: Callable[[], Any]) -> None:
        self._result = self._pool.submit(call).result if self._pool else call

    def wait(self) -> Any:
        """The result of the call, or None if there has been none since the last wait."""
        result, self._result = self._result, None
        return result and result()

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()


def interleave[Item](
    jobs: Sequence[Generator[Item]], at_once: int, on_exit: Callable[[], object]
) -> Generator[Item]:
    """Runs jobs on threads, and yields their items on the caller's thread as they come.

    An error in a job, or closing this generator, stops each job at its next item. `on_exit` is
    called before the wait for that, to hasten it.
    """
    workers = min(len(jobs), at_once)
    if workers <= 1:
        # Some environments work on the main thread only.
        for job in jobs:
            yield from job
        return

    inbox: SimpleQueue[Item | Future[None]] = SimpleQueue()
    stopping = Event()

    def drain(job: Generator[Item]) -> None:
        with closing(job):
            for item in job:
                inbox.put(item)
                if stopping.is_set():
                    return

    pool = ThreadPoolExecutor(workers)
    try:
        for job in jobs:
            pool.submit(drain, job).add_done_callback(inbox.put)
        for _ in jobs:
            while not isinstance(item := inbox.get(), Future):
                yield item
            item.result()
    finally:
        stopping.set()
        on_exit()
        pool.shutdown(cancel_futures=True)
