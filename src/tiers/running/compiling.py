"""Compiling for a short wait: lighter optimisation, and JAX's cache on disk."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

_CPU_OPTIONS: dict[str, Any] = {
    # Compiles faster than the default level, and runs as fast.
    "xla_backend_optimization_level": 1,
    # Our kernels are too small to gain from a second core, which is better spent on another seed.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}

_CACHE_SETTINGS = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
_settings_lock = Lock()


def compile_for(
    function: Callable[..., Any], *arguments: Any, donate: int | None = None
) -> Callable[..., Any]:
    """`function`, compiled for arguments like these. It reuses the memory of argument `donate`."""
    lowered = jax.jit(function, donate_argnums=donate).lower(*arguments)
    with _settings_lock, _disk_cache():
        return lowered.compile(_CPU_OPTIONS if jax.default_backend() == "cpu" else None)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tiers"


def own_the_process() -> None:
    """Settings for a process that runs nothing but us."""
    # We wait for every call at once, so handing it to another thread only adds time.
    jax.config.update("jax_cpu_enable_async_dispatch", False)


@contextmanager
def _disk_cache() -> Iterator[None]:
    """Turns the cache on for our programs alone, and leaves JAX's settings as they were."""
    folder, threshold = (getattr(jax.config, name) for name in _CACHE_SETTINGS)
    _configure(folder or str(cache_folder()), 0)
    try:
        yield
    finally:
        _configure(folder, threshold)


def _configure(*values: Any) -> None:
    for name, value in zip(_CACHE_SETTINGS, values, strict=True):
        jax.config.update(name, value)
    reset_cache()
