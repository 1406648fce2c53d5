"""Compiling for a short wait: lighter optimisation, and JAX's cache on disk."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar

import jax
from jax import Array
from jax.experimental.compilation_cache.compilation_cache import reset_cache
from jax.experimental.xla_metadata import set_xla_metadata

from tiers.agents.base import Agent

Built = TypeVar("Built")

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
    return _compile(jax.jit(function, donate_argnums=donate).lower(*arguments), _CPU_OPTIONS)


def compile_small(function: Callable[..., Array], *arguments: Any) -> Callable[..., Array]:
    """For one observation: a CPU gets it as one kernel, and not as a task for each operation.

    That is several times as fast, but far slower for a product of two matrices.
    """

    def whole(*arguments: Any) -> Array:
        result = jax.jit(function)(*arguments)
        return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")

    if jax.default_backend() == "cpu":
        # Such a kernel cannot call into a library, and XLA refuses one with a scatter.
        options = _CPU_OPTIONS | {"xla_cpu_experimental_ynn_fusion_type": ""}
        with suppress(jax.errors.JaxRuntimeError):
            return _compile(jax.jit(whole).lower(*arguments), options)
    return compile_for(function, *arguments)


def _compile(lowered: Any, cpu_options: dict[str, Any]) -> Callable[..., Any]:
    with _settings_lock, _disk_cache():
        return lowered.compile(cpu_options if jax.default_backend() == "cpu" else None)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tiers"


def once_for_each_agent(build: Callable[[Agent], Built]) -> Callable[[Agent], Built]:
    """Remembers the last few. Equal agents may differ in the ranges of their whole numbers."""
    remembered = lru_cache(maxsize=16)(lambda agent, _: build(agent))
    return lambda agent: remembered(agent, repr(agent.spec))


@cache
def start_jax() -> None:
    """If JAX has not started yet, has it run calls on the caller's thread.

    We wait for every call at once, so a hand-over would only add time. JAX reads this setting
    once, when it starts, and it changes no result.
    """
    name = "jax_cpu_enable_async_dispatch"
    usual = jax.config.values[name]
    jax.config.update(name, False)
    try:
        jax.devices()
    finally:
        jax.config.update(name, usual)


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
