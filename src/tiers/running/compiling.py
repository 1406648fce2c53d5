"""Compiling for a short wait: lighter optimisation, side by side, and only what is not on disk."""

import gc
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from threading import Lock
from typing import Any, NamedTuple, TypeVar

import jax
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata

from tiers.agents.base import Agent
from tiers.running import program_cache

Built = TypeVar("Built")
Program = Callable[..., Any]

_CPU_OPTIONS: dict[str, Any] = {
    # Compiles faster than the default level, and runs as fast.
    "xla_backend_optimization_level": 1,
    # Our kernels are too small to gain from a second core, which is better spent on another seed.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
# XLA can join a whole call or loop into one kernel, which spares a task for each operation. Such a
# kernel can hold no call into a library, and before JAX 0.12 a barrier in it aborts the process.
_JOINING = _CPU_OPTIONS | {"xla_cpu_experimental_ynn_fusion_type": ""}
_PASSES_LEFT_OUT = (
    "cse_barrier_expander",  # It would undo `fusion.once`.
    "small-while-loop-hoisting",  # It joins.
    "while-loop-invariant-code-motion",  # It makes a kernel of each constant that it lifts.
)
_NOT_JOINING = _CPU_OPTIONS | {"xla_disable_hlo_passes": ",".join(_PASSES_LEFT_OUT)}

# Compiling changes settings of the whole process for a while.
_lock = Lock()


class Recipe(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # or any of the same shapes and types
    donate: int | None = None  # the argument whose memory the program reuses
    # For one observation and one array out: a CPU gets it as one kernel. That is several times as
    # fast, but far slower for a product of two matrices.
    small: bool = False
    tabular: bool = False  # It multiplies no matrices, so its loops gain from being joined.


def compile_all(*recipes: Recipe) -> list[Program]:
    """Each is traced while those before it compile, so the largest should come first."""
    with _lock, _no_collecting():
        place = program_cache.place_of((_compile, [_outline(recipe) for recipe in recipes]))
        with program_cache.jax_cache(on=place is None):
            make = partial(_compile, recipes)
            return program_cache.kept_or_made(place, make) if place else make()


def _compile(recipes: Sequence[Recipe]) -> list[Program]:
    with ThreadPoolExecutor() as pool:
        futures = [_start(recipe, pool) for recipe in recipes]
        for index, recipe in enumerate(recipes):
            # XLA refuses a single kernel with a scatter.
            if recipe.small and futures[index].exception():
                futures[index] = _start(recipe._replace(small=False), pool)
    return [future.result() for future in futures]


def _start(recipe: Recipe, pool: ThreadPoolExecutor) -> Future[Program]:
    """Traces on this thread, since some of JAX's settings belong to one."""
    function, options = recipe.function, None
    if jax.default_backend() == "cpu":
        options = _JOINING if recipe.small or recipe.tabular else _NOT_JOINING
        function = partial(_as_one_kernel, function) if recipe.small else function
    lowered = jax.jit(function, donate_argnums=recipe.donate).lower(*recipe.arguments)
    return pool.submit(lowered.compile, options)


def _as_one_kernel(function: Callable[..., Array], *arguments: Any) -> Array:
    result = jax.jit(function)(*arguments)
    return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")


def _outline(recipe: Recipe) -> Recipe:
    return recipe._replace(
        arguments=jax.tree.map(lambda leaf: f"{leaf.dtype}{leaf.shape}", recipe.arguments)
    )


@contextmanager
def _no_collecting() -> Iterator[None]:
    """Tracing makes many objects and little garbage."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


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
