"""Lanes in other processes, for simulators so slow that Python's lock would leave cores idle."""

import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import pairwise
from typing import Any

import gymnasium
import numpy as np

from tiers.errors import TrainingError, log
from tiers.running.lanes import Lanes, Wiring, news_width
from tiers.running.processes import Child, Died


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
        slice(*ends) for ends in pairwise(len(seeds) * i // groups for i in range(groups + 1))
    ]
    own = shares.pop(0) if also_here else slice(0)
    if not shares:
        return Lanes(wiring, seeds, news, stack).step
    try:
        with ExitStack() as trial:
            children = [
                trial.enter_context(closing(Child(partial(_prepare, wiring, seeds[share]))))
                for share in shares
            ]
            for child, share in zip(children, shares, strict=True):
                child.send(None)
                news[share] = child.receive()
            stack.enter_context(trial.pop_all())
    except Exception as error:
        # If the fault is the environment's own, it now shows here, with its own traceback.
        lanes = Lanes(wiring, seeds, news, stack)
        log.warning("Stepping in this process, since no other can build the environment: %r", error)
        return lanes.step
    here, others = (
        Lanes(wiring, seeds[own], news[own], stack),
        [*zip(children, shares, strict=True)],
    )

    def step(choices: np.ndarray) -> None:
        for child, share in others:
            child.send(choices[share])
        here.step(choices[own])
        try:
            for child, share in others:
                news[share] = child.receive()
        except Died as error:
            raise TrainingError(f"the environment's {error}.") from None

    return step


def _prepare(wiring: Wiring, seeds: Sequence[int], stack: ExitStack) -> Callable[[Any], Any]:
    # The parent saves before it stops, and needs its workers until then.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    gymnasium.registry.update(wiring.registered)
    news = np.zeros((len(seeds), news_width(wiring.layout, wiring.signal_names)), np.float32)
    lanes = Lanes(wiring, seeds, news, stack)

    def answer(choices: np.ndarray | None) -> np.ndarray:
        if choices is not None:
            lanes.step(choices)
        return news

    return answer
