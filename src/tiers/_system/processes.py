"""A child process that answers messages. This does not import JAX.

It is a fresh interpreter. Forking is unsafe once JAX has threads, and `multiprocessing` would run
the user's script again. Closing its pipe stops it, on any system, so it outlives no parent.
"""

import ctypes
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from _thread import interrupt_main
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO, Any

import cloudpickle

from tiers._system.stopping import is_stuck

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop()); "
    "from tiers._system.processes import serve; serve()"
)
_SECONDS_TO_EXIT = 5
_PR_SET_PDEATHSIG = 1
# JAX claims most of an accelerator's memory, so a second process would find none.
ON_THE_CPU = {"JAX_PLATFORMS": "cpu"}


class Died(Exception):
    """The child is gone."""


class Child:
    """`prepare` runs in the child, with a stack for what to close, and returns the answerer."""

    def __init__(self, prepare: Callable[[ExitStack], Callable[[Any], Any]]) -> None:
        job, pipe = cloudpickle.dumps(prepare), subprocess.PIPE
        words = [sys.executable, "-c", _START, json.dumps([*map(str, sys.path)])]
        self.process: Any = subprocess.Popen(
            words, stdin=pipe, stdout=pipe, env=os.environ | ON_THE_CPU
        )
        self.send(job)

    def send(self, message: Any) -> None:
        # A dead child's pipe is broken, or on Windows invalid, or closed by `stop`.
        with suppress(OSError, ValueError):  # `receive` says why.
            _send(message, self.process.stdin)

    def receive(self) -> Any:
        try:
            reply = pickle.load(self.process.stdout)
        except EOFError, OSError, pickle.UnpicklingError:
            raise Died(f"process died, with status {self.process.wait()}") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def stop(self) -> None:
        """If it is at work, it is interrupted as by Ctrl-C, and has time to save."""
        with suppress(OSError):
            self.process.stdin.close()

    def close(self) -> None:
        self.stop()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_SECONDS_TO_EXIT)
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


def serve() -> None:
    # What the user's code prints or reads must not touch the pipes.
    requests: Any = os.fdopen(os.dup(0), "rb")
    replies, busy = os.fdopen(os.dup(1), "wb"), threading.Event()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if sys.platform == "linux":  # A simulator that hangs may keep `_watch` from running.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=_watch, args=(requests, busy), daemon=True).start()
    with ExitStack() as stack, suppress(OSError, KeyboardInterrupt):
        try:
            job = pickle.load(requests)
            busy.set()
            answer = pickle.loads(job)(stack)
            while requests.peek(1):
                _send(answer(pickle.load(requests)), replies)
        except Exception as error:
            _send(_portable(error), replies)
        finally:
            busy.clear()


def _watch(requests: Any, busy: threading.Event) -> None:
    """Looks at the pipe only now and then, so that it costs a step nothing."""
    busy.wait()
    while requests.peek(1):
        time.sleep(0.2)
    told_at = time.monotonic()
    time.sleep(0.1)  # If it was idle, it leaves by itself.
    if busy.is_set():
        interrupt_main()
    while not is_stuck(told_at):
        time.sleep(0.1)
    os._exit(1)


def _send(message: Any, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message, 5))
    pipe.flush()


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, or a plain one if it would not survive the pipe."""
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(repr(error))
    copy.add_note("In a worker process:\n" + "".join(traceback.format_exception(error)))
    return copy
