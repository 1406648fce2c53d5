"""The cores, memory and graphics that this process may use. Importing this does not import JAX."""

import math
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

_share: int | None = None


def usable_cores() -> int:
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(own, _share or own)


def usable_memory() -> float:
    # Windows has no sysconf, but it refuses to allocate what it cannot back.
    limits = [math.inf]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError, ValueError):  # A container's, where there is one.
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text("ascii")))
    with suppress(ImportError):  # As `ulimit -v` or a cluster's scheduler sets it.
        import resource

        limits += [limit for limit in resource.getrlimit(resource.RLIMIT_AS)[:1] if limit > 0]
    return min(limits)


@cache
def multiplies_bfloat16() -> bool:
    """Only Linux is asked. Without these instructions, such a product is the slower one."""
    with suppress(OSError):
        return "avx512_bf16" in Path("/proc/cpuinfo").read_text("ascii", "replace")
    return False


def take_share(index: int, count: int) -> None:
    """For one of `count` processes that work side by side."""
    keep_to(len(range(usable_cores())[index::count]))
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[index::count])


def keep_to(cores: int) -> None:
    """Only Linux can hold a process to its cores, so we count for ourselves."""
    global _share
    _share = cores


def choose_opengl() -> str | None:
    """MuJoCo's default needs a display on Linux. EGL does not, and draws in software if it must."""
    if sys.platform == "linux" and "DISPLAY" not in os.environ:
        os.environ.setdefault("MUJOCO_GL", "egl")
    return os.environ.get("MUJOCO_GL")
