"""A study file, checked whole and spread into its settings."""

import hashlib
import json
import math
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, Self

from tiers._system.machine import usable_cores
from tiers.checks import known_names, number, whole_number
from tiers.core.agent import Agent
from tiers.core.option_data import CODE, as_data
from tiers.core.options import (
    configured,
    given,
    is_bundled,
    is_grid,
    named_agent,
    options_of,
    with_imports,
)
from tiers.envs.opening import register, registration_of
from tiers.envs.task import Task, describe
from tiers.errors import OptionError, TiersError
from tiers.runs.run import LARGEST_SEED
from tiers.training.limits import check_memory
from tiers.training.plan import Plan, make_plan

MOST_RUNS = 100_000

# Each may be set for the study, for an environment or for an agent. The last of those wins.
_SHARED: dict[str, Any] = {
    "steps": None,
    "seeds": 5,
    "seed": 0,
    "backend": "auto",
    "episodes": 100,
    "eval_seed": 0,
    "check_every": None,
    "check_episodes": 20,
    "threshold": None,
    "time_limit": None,
}
_WHOLE = {"episodes": (1, 10**6), "check_episodes": (1, 10**6), "eval_seed": (0, LARGEST_SEED)}


@dataclass(frozen=True)
class Setting:
    """One agent with its options on one environment."""

    label: str
    env_name: str
    agent: Agent
    env: str
    env_kwargs: dict[str, Any]
    steps: int
    seeds: range
    backend: str
    episodes: int
    eval_seed: int
    check_every: int | None
    check_episodes: int
    threshold: float | None
    time_limit: int | None
    # The id's entry in Gymnasium's registry, which another process may lack.
    registered: dict[str, Any] = field(compare=False)

    def plan(self) -> Plan:
        register(self.registered)
        return make_plan(self.agent, self.env, self.steps, 1, 0, self.backend, self.env_kwargs)

    @property
    def key(self) -> str:
        """Its folder's name. It changes with what is trained, and no user's name is in it."""
        what = [self.env, self.env_kwargs, self.backend, self.agent.name, _given(self.agent)]
        what += [] if is_bundled(kind := type(self.agent)) else [kind.__module__, kind.__qualname__]
        digest = hashlib.sha256(json.dumps(what, sort_keys=True).encode()).hexdigest()
        return f"{slug(self.agent.name)}-{slug(self.env)}-{digest[:10]}"


@dataclass(frozen=True)
class Design:
    name: str
    settings: tuple[Setting, ...]

    @classmethod
    def read(cls, source: str | Path | Mapping[str, Any]) -> Self:
        """From a TOML file, or from the same as a dictionary."""
        table = dict(source) if isinstance(source, Mapping) else _read(Path(source).expanduser())
        known_names("A study has no key", table, ["name", "envs", "agents", *_SHARED])
        name = _text("name", table.get("name", "study"))
        envs = [_env(item) for item in _listed("envs", table.get("envs"))]
        shared = _SHARED | {key: table[key] for key in table.keys() & _SHARED}
        entries = []
        for index, entry in enumerate(_listed("[[agents]]", table.get("agents")), 1):
            with _blame(f"Agent {index}"):
                entries.append(_Entry(entry, envs, shared))
        if (runs := sum(entry.runs for entry in entries)) > MOST_RUNS:
            raise OptionError(f"A study may have {MOST_RUNS:,} runs, not {runs:,}. Split it.")
        settings: list[Setting] = []
        tasks: dict[str, Task] = {}
        for index, entry in enumerate(entries, 1):
            with _blame(f"Agent {index}"):
                settings += entry.settings(tasks)
        for same in (lambda s: s.key, lambda s: (s.env_name, s.label)):
            seen: dict[Any, Setting] = {}
            for setting in settings:
                if seen.setdefault(same(setting), setting) is not setting:
                    raise OptionError(
                        f"{setting.label} on {setting.env_name} is in the study twice. Remove "
                        "one, or give it other options and another name."
                    )
        return cls(name, tuple(settings))


def slug(name: str) -> str:
    """Safe as one part of a path."""
    return "-".join(re.findall(r"\w+", name))[:60] or "study"


def _read(path: Path) -> dict[str, Any]:
    try:
        return {"name": path.stem} | tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise OptionError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise OptionError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise OptionError(f"{path} is not valid TOML: {error}.") from None


def _env(item: Any) -> dict[str, Any]:
    env = dict(item) if isinstance(item, Mapping) else {"id": item}
    known_names("An environment has no key", env, ["id", "name", "kwargs", *_SHARED])
    env_id, arguments = _text("An environment's id", env.get("id")), env.get("kwargs", {})
    if not isinstance(arguments, Mapping):
        raise OptionError(f"An environment's kwargs must be a table, not {arguments!r}.")
    name = _text("An environment's name", env.get("name", labelled(env_id, arguments)))
    return env | {"name": name, "kwargs": arguments}


class _Entry:
    """One of the file's [[agents]]."""

    def __init__(self, entry: Any, envs: list[dict[str, Any]], shared: dict[str, Any]) -> None:
        if not isinstance(entry, Mapping) or "agent" not in entry:
            known_names("it has no key", entry if isinstance(entry, Mapping) else (), ["agent"])
            raise OptionError('it must be a table that names its agent, as in agent = "hac".')
        kind: Any = entry["agent"]
        if not issubclass(kind if isinstance(kind, type) else type(kind), Agent):
            kind = named_agent(_text("agent", kind))
        self._kind = kind
        self._name = _text("name", entry["name"]) if "name" in entry else None
        self._fields = fields = options_of(kind)
        if taken := fields.keys() & {"agent", "name", "only", *_SHARED}:
            raise OptionError(f"a study has its own key for {min(taken)}. Rename that option.")
        known_names(
            f"{kind.name} has no option", entry, [*fields, "agent", "name", "only", *_SHARED]
        )
        self._options = {name: value for name, value in entry.items() if name in fields}
        self._grids = {k: v for k, v in self._options.items() if is_grid(fields[k], v)}
        if not 1 <= (count := math.prod(map(len, self._grids.values()))) <= MOST_RUNS:
            raise OptionError(f"its lists must make 1 to {MOST_RUNS:,} settings.")
        only = _listed("only", entry.get("only", [env["name"] for env in envs]))
        known_names("there is no environment", only, [env["name"] for env in envs])
        self._envs = [
            (env, shared | {k: table[k] for table in (env, entry) for k in table.keys() & _SHARED})
            for env in envs
            if env["name"] in only
        ]
        self.runs = count * sum(
            whole_number("seeds", own["seeds"], 1, 10_000) for _, own in self._envs
        )

    def settings(self, tasks: dict[str, Task]) -> Iterator[Setting]:
        """`tasks` keeps each one that has been described."""

        def described(*arguments: Any) -> Task:
            if (key := repr(arguments)) not in tasks:
                tasks[key] = describe(*arguments)
            return tasks[key]

        for (env, own), values in product(self._envs, product(*self._grids.values())):
            varied = dict(zip(self._grids, values, strict=True))
            options = self._options | varied
            label = (
                labelled(self._name, varied) if self._name else labelled(self._kind.name, options)
            )
            with _blame(f"{label} on {env['name']}"):
                agent = configured(
                    self._kind, {k: with_imports(self._fields[k], v) for k, v in options.items()}
                )
                steps, seeds, seed, backend = (
                    own[k] for k in ("steps", "seeds", "seed", "backend")
                )
                plan = make_plan(
                    agent, env["id"], steps, seeds, seed, backend, env["kwargs"], None, described
                )
                yield _setting(label, env, agent, plan, own)


def _setting(
    label: str, env: dict[str, Any], agent: Agent, plan: Plan, own: dict[str, Any]
) -> Setting:
    if len(plan.seeds) < usable_cores():
        check_memory(plan.agent, usable_cores())
    numbers: Any = {name: whole_number(name, own[name], *limits) for name, limits in _WHOLE.items()}
    for name in ("check_every", "time_limit"):
        numbers[name] = None if own[name] is None else whole_number(name, own[name], 1, 10**9)
    threshold = own["threshold"]
    return Setting(
        label,
        env["name"],
        agent,
        env["id"],
        plan.task.arguments,
        plan.steps,
        range(plan.seeds[0], plan.seeds[-1] + 1),
        plan.backend,
        registered=registration_of(env["id"]),
        threshold=None if threshold is None else number("threshold", threshold, -1e30, 1e30),
        **numbers,
    )


def labelled(name: str, options: Mapping[str, Any]) -> str:
    def show(value: Any) -> str:
        if isinstance(value, dict):
            if set(value) == {CODE}:
                return value[CODE]
            own = {key: x for key, x in value.items() if key != "agent" and x not in (None, [], ())}
            return show(value.get("agent", "")) + f"({', '.join(pairs(own))})" * bool(
                own or "agent" not in value
            )
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(show, value))}]"
        return value if isinstance(value, str) else json.dumps(value)

    def pairs(table: Mapping[str, Any]) -> list[str]:
        return [f"{key.lstrip('$')}={show(value)}" for key, value in table.items()]

    return " ".join([name, *pairs({key: _as_given(value) for key, value in options.items()})])


def _as_given(value: Any) -> Any:
    if not isinstance(value, Agent):
        return as_data(value)
    return {"agent": value.name} | {name: _as_given(x) for name, x in given(value).items()}


def _given(agent: Agent) -> dict[str, Any]:
    return {
        name: [value.name, _given(value)] if isinstance(value, Agent) else as_data(value)
        for name, value in given(agent).items()
    }


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise OptionError(f"{name} must be text, not {value!r}.")
    return value


def _listed(name: str, value: Any) -> list[Any]:
    if isinstance(value, str | Mapping):
        return [value]
    if not isinstance(value, list | tuple) or not value:
        raise OptionError(f"{name} must list at least one entry.")
    return list(value)


@contextmanager
def _blame(where: str) -> Iterator[None]:
    try:
        yield
    except TiersError as error:
        raise type(error)(f"{where}: {error}") from None
