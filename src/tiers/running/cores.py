"""The cores that this process may use. Importing this does not import JAX."""

import os

_share: int | None = None


def usable_cores() -> int:
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(own, _share or own)


def take_share(index: int, count: int) -> None:
    """For one of `count` processes that work side by side."""
    keep_to(len(range(usable_cores())[index::count]))
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[index::count])


def keep_to(cores: int) -> None:
    """Only Linux can hold a process to its cores, so we count for ourselves."""
    global _share
    _share = cores
