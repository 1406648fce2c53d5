"""Stopping between two steps, where the state is whole, and not wherever a signal lands."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

# A signal that comes again after this long means that the user will not wait for the save.
_PATIENCE_SECONDS = 2


@dataclass
class Stop:
    asked: bool = False

    def ask(self) -> None:
        self.asked = True


@contextmanager
def stop_on_signals() -> Iterator[Stop]:
    """Ctrl-C and SIGTERM ask to stop, and have their usual effect once the block is left."""
    stop, caught = Stop(), list[tuple[int, float]]()
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    usual = {n: h for n in numbers if (h := signal.getsignal(n)) not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def catch(number: int, _: Any) -> None:
        stop.ask()
        caught.append((number, time.monotonic()))
        if caught[-1][1] - caught[0][1] > _PATIENCE_SECONDS:
            restore()
            signal.raise_signal(number)

    for number in usual:
        signal.signal(number, catch)
    try:
        yield stop
    finally:
        restore()
    if caught:
        signal.raise_signal(caught[0][0])
