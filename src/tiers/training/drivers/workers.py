"""Other processes, for simulators so slow that Python's lock would leave cores idle."""

import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import pairwise
from threading import Event, Thread
from typing import Any

import numpy as np

from tiers._system.processes import Child
from tiers._system.stopping import PATIENCE_SECONDS, Stop
from tiers.envs.opening import register
from tiers.errors import log
from tiers.training.drivers.vector_env import VectorEnv, Wiring, step_buffer_width


def open_envs(
    wiring: Wiring,
    seeds: Sequence[int],
    step_buffer: np.ndarray,
    stack: ExitStack,
    *,
    workers: int,
    also_here: bool,
    stop: Stop,
) -> Callable[[np.ndarray, np.ndarray], None]:
    """A function that steps every environment. Where one runs makes no difference to it."""
    groups = min(workers + also_here, len(seeds))
    shares = [
        slice(*ends) for ends in pairwise(len(seeds) * i // groups for i in range(groups + 1))
    ]
    own = shares.pop(0) if also_here else slice(0)
    if not shares:
        return VectorEnv(wiring, seeds, step_buffer, stack).step
    try:
        with ExitStack() as trial:
            children = [
                trial.enter_context(closing(Child(partial(_prepare, wiring, seeds[share]))))
                for share in shares
            ]
            trial.callback((closed := Event()).set)
            Thread(target=_end_if_hung, args=(children, stop, closed), daemon=True).start()
            for child, share in zip(children, shares, strict=True):
                child.send(None)
                step_buffer[share] = child.receive()
            stack.enter_context(trial.pop_all())
    except Exception as error:
        if stop.asked:
            return lambda *_: None
        # If the fault is the environment's own, it now shows here, with its own traceback.
        envs = VectorEnv(wiring, seeds, step_buffer, stack)
        log.warning("Stepping in this process, since no other can build the environment: %r", error)
        return envs.step
    here, others = (
        VectorEnv(wiring, seeds[own], step_buffer[own], stack),
        [*zip(children, shares, strict=True)],
    )

    def step(choices: np.ndarray, cuts: np.ndarray) -> None:
        for child, share in others:
            child.send((choices[share], cuts[share]))
        here.step(choices[own], cuts[own])
        for child, share in others:
            step_buffer[share] = child.receive()

    return step


def _end_if_hung(children: list[Child], stop: Stop, closed: Event) -> None:
    """A run that is told to stop can save only once it is rid of a step that never returns."""
    while not closed.wait(0.2):
        if stop.asked and not closed.wait(PATIENCE_SECONDS / 2):
            for child in children:
                child.process.kill()


def _prepare(wiring: Wiring, seeds: Sequence[int], stack: ExitStack) -> Callable[[Any], Any]:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then closes us.
    register(wiring.registered)
    step_buffer = np.zeros(
        (len(seeds), step_buffer_width(wiring.layout, wiring.signal_names)), np.float32
    )
    envs = VectorEnv(wiring, seeds, step_buffer, stack)

    def answer(orders: tuple[np.ndarray, np.ndarray] | None) -> np.ndarray:
        if orders is not None:
            envs.step(*orders)
        return step_buffer

    return answer
