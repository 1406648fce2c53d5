"""Stopping between two steps, where the state is whole, and not wherever a signal lands."""

import math
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
# A signal that comes again after this long means that the user will not wait for the save.
PATIENCE_SECONDS = 2
# A process that is told to stop, and neither does nor saves for this long, is stuck.
_GRACE_SECONDS = 5

# When each thread last saved, or infinity while it does.
_saved_at: dict[int, float] = {}


@dataclass
class Stop:
    asked: bool = False

    def ask(self) -> None:
        self.asked = True


@contextmanager
def stop_on_signals() -> Iterator[Stop]:
    """Ctrl-C and SIGTERM ask to stop, and have their usual effect once the block is left."""
    stop, caught = Stop(), list[tuple[int, float]]()
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    usual = {n: h for n in numbers if (h := signal.getsignal(n)) not in (None, signal.SIG_IGN)}
    fatal = [number for number, handler in usual.items() if handler == signal.SIG_DFL]

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def catch(number: int, _: Any) -> None:
        stop.ask()
        caught.append((number, time.monotonic()))
        if caught[-1][1] - caught[0][1] > PATIENCE_SECONDS:
            restore()
            signal.raise_signal(number)

    for number in usual:
        signal.signal(number, catch)
    try:
        with deadline_after(fatal, lambda number: os._exit(128 + number)):
            yield stop
    finally:
        restore()
    if caught:
        signal.raise_signal(caught[0][0])


@contextmanager
def deadline_after(numbers: Collection[int], leave: Callable[[int], object]) -> Iterator[None]:
    """Calls `leave` on another thread if one of these signals does not end the block in time.

    Python's own handlers wait for a compiled call or a simulator, which may take for ever.
    """

    def watch() -> None:
        number, since = 0, math.inf
        while time.monotonic() < since + PATIENCE_SECONDS or not is_stuck(since):
            with suppress(TimeoutError):
                if not (byte := reader.recv(1)):
                    return
                if byte[0] not in numbers:
                    with suppress(OSError):  # An event loop may be waiting for it.
                        os.write(usual, byte)
                    continue
                reader.settimeout(0.1)
                number, since = byte[0], min(since, time.monotonic())
                if time.monotonic() > since + PATIENCE_SECONDS:
                    break
        leave(number)

    with ExitStack() as stack:
        if numbers and threading.current_thread() is threading.main_thread():
            reader, writer = map(stack.enter_context, socket.socketpair())
            writer.setblocking(False)
            usual = signal.set_wakeup_fd(writer.fileno())
            (watcher := threading.Thread(target=watch, daemon=True)).start()
            stack.callback(watcher.join)
            stack.callback(writer.shutdown, socket.SHUT_WR)
            stack.callback(signal.set_wakeup_fd, usual)
        yield


@contextmanager
def saving() -> Iterator[None]:
    """No deadline passes meanwhile."""
    _saved_at[threading.get_ident()] = math.inf
    try:
        yield
    finally:
        _saved_at[threading.get_ident()] = time.monotonic()


def is_stuck(told_at: float) -> bool:
    return time.monotonic() > max([told_at, *_saved_at.copy().values()]) + _GRACE_SECONDS
