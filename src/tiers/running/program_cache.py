"""Compiled programs on disk.

JAX's cache spares compiling, but it finds a program only by tracing it. So on a CPU, programs that
are all our own are kept under their fingerprint instead, which spares the tracing too.
"""

import os
import pickle
import platform
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
from filelock import FileLock
from jax.experimental import serialize_executable
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from tiers.running.fingerprints import LIBRARIES, fingerprint

_SETTINGS = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
# For another process, which may have been suspended.
_LONGEST_WAIT_SECONDS = 20


@contextmanager
def jax_cache(*, on: bool) -> Iterator[None]:
    """Turns JAX's cache on or off for our programs alone, and leaves its settings as they were."""
    usual = [jax.config.values[name] for name in _SETTINGS]
    _configure(_folder() if on else None, 0)
    try:
        yield
    finally:
        _configure(*usual)


def place_of(recipe: Any) -> Path | None:
    """Where the programs are kept that come of all that `recipe` holds, if anywhere."""
    on_one_cpu = [device.platform for device in jax.devices()] == ["cpu"]
    if not (on_one_cpu and jax.config.values["jax_enable_compilation_cache"]) or "://" in _folder():
        return None
    software = sys.version, [sys.modules[name].__version__ for name in LIBRARIES]
    settings = repr(jax.config.values), os.environ.get("XLA_FLAGS")
    name = fingerprint((recipe, _processor(), software, settings))
    return Path(_folder(), f"{name}.programs") if name else None


def kept_or_made(place: Path, make: Callable[[], list[Any]]) -> list[Any]:
    """A cache that is damaged, or cannot be written, only costs time.

    `make` must compile afresh: a program from JAX's cache would be saved without its kernels.
    """
    with ExitStack() as stack:
        # Whoever comes second waits, and then finds them there.
        with suppress(OSError):
            place.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(place.with_suffix(".lock"), _LONGEST_WAIT_SECONDS))
        with suppress(OSError, zlib.error):
            kept = pickle.loads(zlib.decompress(place.read_bytes()))
            return [serialize_executable.deserialize_and_load(*parts) for parts in kept]
        programs = make()
        data = pickle.dumps([serialize_executable.serialize(program) for program in programs])
        with suppress(OSError):
            place.write_bytes(zlib.compress(data, 1))
        return programs


def _processor() -> str:
    """Machines may share a home folder, and one's instructions would crash another."""
    with suppress(OSError, StopIteration), Path("/proc/cpuinfo").open(encoding="utf-8") as lines:
        return next(line for line in lines if line.startswith(("flags", "Features")))
    return platform.node()


def _folder() -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return jax.config.values[_SETTINGS[0]] or str(Path(caches, "tiers"))


def _configure(*values: Any) -> None:
    for name, value in zip(_SETTINGS, values, strict=True):
        jax.config.update(name, value)
    reset_cache()
