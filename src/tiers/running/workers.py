"""Lanes in other processes, for simulators so slow that Python's lock would leave cores idle.

A worker is a fresh interpreter. Forking is unsafe once JAX has threads, and `multiprocessing`
would run the user's script again. It exits when its pipe closes, so it never outlives a kill.
"""

import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import IO, Any

import cloudpickle
import gymnasium
import numpy as np

from tiers.errors import TrainingError, log
from tiers.running.lanes import Lanes, Wiring

_START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from tiers.running.workers import serve; serve()"
)


def open_lanes(
    wiring: Wiring,
    seeds: Sequence[int],
    news: np.ndarray,
    stack: ExitStack,
    *,
    workers: int,
    also_here: bool,
) -> Callable[[np.ndarray], None]:
    """A function that steps every lane. Where a lane runs makes no difference to its news."""
    groups = min(workers + also_here, len(seeds))
    shares = [
        slice(len(seeds) * i // groups, len(seeds) * (i + 1) // groups) for i in range(groups)
    ]
    own = shares.pop(0) if also_here else slice(0)
    if not shares:
        return Lanes(wiring, seeds, news, stack).step
    try:
        with ExitStack() as trial:
            others = [_Worker(wiring, seeds[share], trial) for share in shares]
            for worker, share in zip(others, shares, strict=True):
                news[share] = worker.receive()
            stack.enter_context(trial.pop_all())
    except Exception as error:
        # If the fault is the environment's own, it now shows here, with its own traceback.
        lanes = Lanes(wiring, seeds, news, stack)
        log.warning("Stepping in this process, since no other can build the environment: %r", error)
        return lanes.step
    here = Lanes(wiring, seeds[own], news[own], stack)

    def step(choices: np.ndarray) -> None:
        for worker, share in zip(others, shares, strict=True):
            worker.send(choices[share])
        here.step(choices[own])
        for worker, share in zip(others, shares, strict=True):
            news[share] = worker.receive()

    return step


class _Worker:
    def __init__(self, wiring: Wiring, seeds: Sequence[int], stack: ExitStack) -> None:
        job = cloudpickle.dumps((wiring, seeds))
        pipe = subprocess.PIPE
        self._process: Any = subprocess.Popen(
            [sys.executable, "-c", _START], stdin=pipe, stdout=pipe
        )
        stack.callback(self._close)
        self.send(sys.path)
        self._process.stdin.write(job)
        self._process.stdin.flush()

    def send(self, message: Any) -> None:
        with suppress(BrokenPipeError):  # `receive` says why.
            _send(message, self._process.stdin)

    def receive(self) -> np.ndarray:
        try:
            reply = pickle.load(self._process.stdout)
        except EOFError:
            status = self._process.wait()
            raise TrainingError(f"the environment's process died, with status {status}.") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _close(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=2)
        self._process.kill()
        self._process.wait()


def _send(message: Any, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message, 5))
    pipe.flush()


def serve() -> None:
    # The parent saves before it stops, and needs its workers until then.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    # What the environment prints must not land in the pipe.
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with ExitStack() as stack, suppress(BrokenPipeError):
        try:
            wiring, seeds = pickle.load(requests)
            gymnasium.registry.update(wiring.registered)
            news = np.zeros((len(seeds), wiring.width), np.float32)
            lanes = Lanes(wiring, seeds, news, stack)
            _send(news, replies)
            while requests.peek(1):  # type: ignore[attr-defined]
                lanes.step(pickle.load(requests))
                _send(news, replies)
        except Exception as error:
            _send(_portable(error), replies)


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, or a plain one if it would not survive the pipe."""
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(repr(error))
    copy.add_note("In the environment's process:\n" + "".join(traceback.format_exception(error)))
    return copy
