"""Compiling for a short wait: lighter optimisation, side by side, and only what is not on disk.

Every program is traced anew, so it is always the code as written. JAX's cache spares the rest.
"""

import gc
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from tiers._system.fusion import as_one_kernel, can_be_joined
from tiers._system.stopping import stop_on_signals
from tiers.errors import TiersError

Program = Callable[..., Any]

_CPU_OPTIONS: dict[str, Any] = {
    # Compiles faster than the default level, and runs as fast.
    "xla_backend_optimization_level": 1,
    # Our kernels are too small to gain from a second core, which is better spent on another seed.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
# XLA can join a whole call or loop into one kernel, which spares a task for each operation. Such a
# kernel can hold no call into a library.
_JOINING = _CPU_OPTIONS | {"xla_cpu_experimental_ynn_fusion_type": ""}
_PASSES_LEFT_OUT = (
    "cse_barrier_expander",  # It would undo `fusion.once`.
    "small-while-loop-hoisting",  # It joins.
    "while-loop-invariant-code-motion",  # It makes a kernel of each constant that it lifts.
)
_NOT_JOINING = _CPU_OPTIONS | {"xla_disable_hlo_passes": ",".join(_PASSES_LEFT_OUT)}
# Products that do not depend on each other, such as two critics', may then run side by side.
_SHARING = {name: value for name, value in _NOT_JOINING.items() if "scheduler" not in name}
_POOL_SIZE = "PJRT_NPROC"
_CACHE_SETTINGS = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"

# Compiling changes settings of the whole process for a while.
_lock = RLock()
_compiling_processes: set[int] = set()


class Recipe(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]  # or any of the same shapes and types
    donate: int | None = None  # the argument whose memory the program reuses
    # The function returns one vector of int32, and then what it packed there, which is dropped
    # unless JAX is looking for NaN.
    packed: bool = False
    # It is packed, and for one observation: a CPU gets it as one kernel. That is several times as
    # fast, but far slower for a product of two matrices.
    small: bool = False
    tabular: bool = False  # It multiplies no matrices, so its loops gain from being joined.
    threaded: bool = False  # Its products are large enough to share among cores.


def is_debugging() -> bool:
    """These settings belong to one thread, and are honoured by `jax.jit` alone."""
    return any(jax.config.values[f"jax_{x}"] for x in ("disable_jit", "debug_nans", "debug_infs"))


def home(threaded: bool = False) -> Any:
    """The device that our programs run on, or None for JAX's default."""
    on_cpu = jax.default_backend() == "cpu" and not is_debugging()
    return _inline_device(threaded) if on_cpu else None


@cache
def _inline_device(threaded: bool) -> Any:
    """The CPU, by a client of our own that runs each call on the caller's thread.

    A hand-over to another thread takes longer than a step, and JAX's own setting for it would
    change the user's JAX too. What leaves this device goes by way of NumPy.
    """
    try:
        from jaxlib.xla_client import make_cpu_client

        with nullcontext() if threaded else _one_thread():
            return cast(Any, make_cpu_client(asynchronous=False)).devices()[0]
    except ImportError, TypeError:  # jaxlib does not promise it, and it only buys speed.
        return None


@contextmanager
def _one_thread() -> Iterator[None]:
    """A new client sizes its pool by this. Waking a thread can cost more than a small product."""
    with _lock:
        usual, os.environ[_POOL_SIZE] = os.environ.get(_POOL_SIZE), "1"
        try:
            yield
        finally:
            del os.environ[_POOL_SIZE]
            os.environ.update({} if usual is None else {_POOL_SIZE: usual})


def _at_home(threaded: bool = False) -> Any:
    return jax.default_device(device) if (device := home(threaded)) else nullcontext()


def _claim_process() -> None:
    if _compiling_processes - {os.getpid()}:
        raise TiersError(
            "This process was forked from one that had started JAX, so it would hang. Start it "
            'with multiprocessing.get_context("spawn"), or train several seeds with seeds=.'
        )
    _compiling_processes.add(os.getpid())
    # Having freed a block so large, glibc stops handing back smaller ones. XLA's products would
    # otherwise fault in their scratch memory on every call, which can take 20 times as long.
    np.empty(30 * 2**20, np.uint8)


def compile_all(*recipes: Recipe) -> list[Program]:
    """Each is traced while those before it compile, so the largest should come first."""
    _claim_process()
    if is_debugging():
        return [partial(_call_plainly, jax.jit(recipe.function), recipe) for recipe in recipes]
    # An exception that left XLA compiling on another thread could crash the interpreter.
    with _lock, stop_on_signals(), _no_collecting(), _disk_cache(), ThreadPoolExecutor() as pool:
        futures = [_start(recipe, pool) for recipe in recipes]
        return [future.result() for future in futures]


def jit_with_cache(function: Program) -> Program:
    """`jax.jit`, whose first call goes through the cache on disk."""
    jitted, called = jax.jit(function), False

    def call(*arguments: Any) -> Any:
        nonlocal called
        if called:
            with _at_home():
                return jitted(*arguments)
        _claim_process()
        called = True
        with _lock, _disk_cache(), _at_home():
            return jitted(*arguments)

    return call


def _call_plainly(function: Program, recipe: Recipe, *arguments: Any) -> Any:
    arguments = jax.tree.map(jnp.array, arguments)
    try:
        result = function(*arguments)
    except FloatingPointError:
        with jax.disable_jit():  # JAX would blame the loop, and not the line in it.
            function(*arguments)
        raise
    return result[0] if recipe.packed else result


def _start(recipe: Recipe, pool: ThreadPoolExecutor) -> Future[Program]:
    """Traces on this thread, since some of JAX's settings belong to one."""

    def function(*arguments: Any) -> Any:
        result = recipe.function(*arguments)
        return result[0] if recipe.packed else result

    traced = jax.jit(function, donate_argnums=recipe.donate).trace(*recipe.arguments)
    options = {}
    if jax.default_backend() == "cpu":
        joined = (recipe.small or recipe.tabular) and can_be_joined(traced.jaxpr, recipe.tabular)
        options = _JOINING if joined else _SHARING if recipe.threaded else _NOT_JOINING
        if joined and recipe.small:
            traced = jax.jit(partial(as_one_kernel, traced.jaxpr)).trace(*recipe.arguments)
    with _at_home(recipe.threaded):
        return pool.submit(_compile, traced.lower(), options)


def _compile(lowered: Any, options: dict[str, Any]) -> Program:
    try:
        return lowered.compile(options)
    except Exception:
        # Options come and go between releases of XLA, and only ever buy speed.
        accepted = {name: value for name, value in options.items() if _is_accepted(name, value)}
        if accepted == options:
            raise
    return lowered.compile(accepted)


def _is_accepted(name: str, value: Any) -> bool:
    try:
        jax.jit(jnp.negative).lower(np.float32(0)).compile({name: value})
    except Exception:
        return False
    return True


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


@contextmanager
def _disk_cache() -> Iterator[None]:
    """Turns JAX's cache on for our programs alone, and leaves its settings as they were."""

    def configure(*values: Any) -> None:
        for name, value in zip(_CACHE_SETTINGS, values, strict=True):
            jax.config.update(name, value)
        reset_cache()

    usual = [jax.config.values[name] for name in _CACHE_SETTINGS]
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    configure(usual[0] or str(Path(caches, "tiers")), 0)
    try:
        yield
    finally:
        configure(*usual)
