"""A child process that answers messages. This does not import JAX.

It is a fresh interpreter. Forking is unsafe once JAX has threads, and `multiprocessing` would run
the user's script again. It exits when its pipe closes, so it does not outlive a killed parent.
"""

import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO, Any

import cloudpickle

_START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from tiers.running.processes import serve; serve()"
)
_SECONDS_TO_EXIT = 5
# JAX claims most of an accelerator's memory, so a second process would find none.
_ON_THE_CPU = {"JAX_PLATFORMS": "cpu"}


class Died(Exception):
    """The child is gone."""


class Child:
    """`prepare` runs in the child, with a stack for what to close, and returns the answerer."""

    def __init__(self, prepare: Callable[[ExitStack], Callable[[Any], Any]]) -> None:
        job, pipe = cloudpickle.dumps(prepare), subprocess.PIPE
        self.process: Any = subprocess.Popen(
            [sys.executable, "-c", _START], stdin=pipe, stdout=pipe, env=os.environ | _ON_THE_CPU
        )
        self.send(sys.path)
        self.send(job)

    def send(self, message: Any) -> None:
        with suppress(BrokenPipeError):  # `receive` says why.
            _send(message, self.process.stdin)

    def receive(self) -> Any:
        try:
            reply = pickle.load(self.process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise Died(f"process died, with status {self.process.wait()}") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.communicate(timeout=_SECONDS_TO_EXIT)
        self.process.kill()
        self.process.wait()


def serve() -> None:
    # What the user's code prints must not land in the pipe.
    requests: Any = sys.stdin.buffer
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with ExitStack() as stack, suppress(BrokenPipeError, KeyboardInterrupt):
        try:
            answer = pickle.loads(pickle.load(requests))(stack)
            while requests.peek(1):
                _send(answer(pickle.load(requests)), replies)
        except Exception as error:
            _send(_portable(error), replies)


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
