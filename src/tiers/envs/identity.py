"""Telling one task from another, by how it was made and by a short seeded trial."""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tiers.envs import stepping
from tiers.envs.masks import has_mask, obedient
from tiers.envs.opening import Opener, layers, sharing_programs, time_limit_of
from tiers.envs.success import read_flag
from tiers.envs.wrappers import own_wrappers, running_statistics_error
from tiers.errors import TaskError
from tiers.spaces.spec import Spec

# Short walks, so that another processor's rounding has no time to grow.
_WALKS, _STEPS, _MOST_SECONDS = 8, 12, 0.5
_TOLERANCE = 0.01


class Identity(NamedTuple):
    """Saved with the run. None is unknown."""

    id: str | None = None  # as registered
    kwargs: dict[str, Any] | None = None
    time_limit: int | None = None  # 0 if it has none
    trial: str | None = None  # each step's observation as one number, and its reward
    traits: str | None = None  # a digest of its classes and their plain attributes

    def difference(self, other: Identity) -> str | None:
        """What shows that the other is another task, if anything does."""
        for name in ("id", "kwargs", "time_limit"):
            ours, theirs = getattr(self, name), getattr(other, name)
            if None not in (ours, theirs) and ours != theirs:
                return f"its {name.replace('_', ' ')} is {theirs}, not {ours}"
        if self.trial and other.trial and not _agree(*map(_numbers, (self.trial, other.trial))):
            return "the same seeds and actions give other observations or rewards"
        return None

    def is_alike(self, other: Identity) -> bool:
        """Stricter: a mended task may be resumed on, but its runs are not to be pooled."""
        traits = {self.traits, other.traits} - {None}
        return len(traits) < 2 and not self.difference(other)


def as_made(env: gymnasium.Env) -> Identity:
    """Without a trial."""
    made, limit = env.unwrapped.spec, time_limit_of(env) or 0
    if made is None:
        return Identity(time_limit=limit)
    given = {name: value for name, value in made.kwargs.items() if name != "render_mode"}
    return Identity(made.id, json.loads(json.dumps(given, default=_kind, skipkeys=True)), limit)


def identify(opener: Opener, spec: Spec, copies: int = 2) -> Identity:
    """What differs between copies of the task says nothing of it. Faults in its interface show."""
    trials, traits, envs = [], [], []
    with sharing_programs():
        for _ in range(copies):
            with opener() as env:
                identity = as_made(env)
                traits.append({*_traits(env)})
                trials.append(_trial(env, spec))
                envs.append(env.unwrapped)
                if len(trials) == 1:
                    _refuse_running_statistics(env, spec, trials[0])
    if all(_agree(trials[0], trial) for trial in trials) and len(trials[0]):
        identity = identity._replace(trial=" ".join(f"{x:.6g}" for x in trials[0].ravel()))
    if envs[0] is not envs[1]:  # An instance's attributes are those of its last episode.
        shared = json.dumps(sorted(set.intersection(*traits)))
        identity = identity._replace(traits=hashlib.sha256(shared.encode()).hexdigest()[:16])
    return identity


def _traits(env: gymnasium.Env) -> Iterator[str]:
    for layer in [*own_wrappers(env), getattr(env.unwrapped, "jax_env", env.unwrapped)]:
        yield _kind(layer)
        for name, value in vars(layer).items():
            if isinstance(value, np.ndarray | np.generic) and value.size <= 4096:
                value = value.tolist()
            with suppress(TypeError, ValueError):
                if not name.startswith(("_", "render")):
                    yield json.dumps([name, value])


def _kind(value: Any) -> str:
    return getattr(value, "__name__", type(value).__name__)


def _trial(env: gymnasium.Env, spec: Spec) -> np.ndarray:
    """Rows of an observation and a reward. Empty if it fails, as training will show."""
    spec = replace(spec, observations=spec.observations.without_text)
    env = obedient(env, spec.masked)
    generator, began, rows = np.random.default_rng(0), time.perf_counter(), []
    weights, decode = (
        generator.uniform(0.5, 1.5, spec.observations.numbered.size),
        spec.actions.decoder(),
    )
    try:
        for seed in stepping.SEEDS[:_WALKS]:
            rows.append((weights @ spec.observations.values(stepping.reset(env, seed)), 0.0))
            for _ in range(_STEPS):
                if time.perf_counter() - began > _MOST_SECONDS and len(rows) > _STEPS:
                    return np.array(rows)
                action = decode(spec.actions.random_choice(generator))
                observation, reward, terminated, truncated, info = _step(env, action)
                read_flag(info)
                rows.append((weights @ spec.observations.values(observation), reward))
                if terminated or truncated:
                    break
    except TaskError:
        raise
    except Exception:
        return np.zeros((0, 2))
    return np.array(rows)


def _step(env: gymnasium.Env, action: Any) -> Any:
    try:
        return stepping.step(env, action)
    except Exception:
        # A wrapper trips over an old signature before we can see it.
        if len([*layers(env)]) > 1:
            stepping.step(env.unwrapped, action)
        raise


def _refuse_running_statistics(env: gymnasium.Env, spec: Spec, first: np.ndarray) -> None:
    """Over a task that repeats, they change the same episodes by less each time."""
    if not own_wrappers(env) or _agree(first, second := _trial(env, spec)):
        return
    trials = [first, second, *(_trial(env, spec) for _ in range(3))]
    count = min(map(len, trials))
    changes = [np.linalg.norm(a[:count] - b[:count]) for a, b in pairwise(trials)]
    if changes[-1] < changes[0] / 4 and all(a > b > 0 for a, b in pairwise(changes)):
        bare = replace(Spec.of(env.unwrapped), masked=has_mask(env.unwrapped))
        if _agree(_trial(env.unwrapped, bare), _trial(env.unwrapped, bare)):
            raise running_statistics_error(own_wrappers(env))


def _numbers(trial: str) -> np.ndarray:
    return np.array(trial.split(), float).reshape(-1, 2)


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    """As far as both go, since a slow task's trial is cut short."""
    first, second = first[: len(second)], second[: len(first)]
    if not len(first):
        return False
    with np.errstate(invalid="ignore"):
        allowed = _TOLERANCE * first.std(0, keepdims=True) + 2e-5 * abs(first)
        return bool((abs(first - second) <= allowed).all())
