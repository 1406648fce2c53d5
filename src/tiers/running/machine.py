"""What this machine can give a run."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tiers.agents.base import Agent
from tiers.errors import OptionError

# Reading a checkpoint takes up to this many copies of one seed's state.
_COPIES_TO_RESUME = 2
_MOST_ON_A_DEVICE = 4096


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_memory() -> float:
    # Windows has no sysconf, but it refuses to allocate what it cannot back.
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError, ValueError):  # A container's, where there is one.
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text("ascii")))
    return min(limits)


def check_memory(agent: Agent, seeds: int) -> None:
    mend = "Lower replay, levels or seeds, or make the observation smaller."
    try:
        # Zeros take no memory until they are written.
        learners, memory = agent.init(np.random.default_rng(0))
    except MemoryError as error:
        raise OptionError(f"This run does not fit in memory ({error}). {mend}") from None
    at_once = min(seeds, usable_cores())
    state, policy = _bytes((learners, memory)), _bytes(agent.acting(learners, training=False))
    needed = (at_once + _COPIES_TO_RESUME) * state + seeds * policy
    if needed > usable_memory():
        raise OptionError(
            f"This run does not fit in memory: it needs {needed / 1e9:,.1f} GB of "
            f"{usable_memory() / 1e9:,.1f}, at {state / 1e9:,.1f} GB for each of the {at_once} "
            f"seeds that run at once and for {_COPIES_TO_RESUME} copies to resume. {mend}"
        )


def seeds_that_fit_a_device(agent: Agent, devices: int) -> int:
    room = (jax.local_devices()[0].memory_stats() or {}).get(
        "bytes_limit", usable_memory() / devices
    )
    state = _bytes(agent.init(np.random.default_rng(0)))
    # Half is left for what a step works on. Resuming gathers every member on the host, twice.
    each = min(room / 2, usable_memory() / devices / 3) // state
    return int(np.clip(each, 1, _MOST_ON_A_DEVICE))


def _bytes(tree: Any) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))
