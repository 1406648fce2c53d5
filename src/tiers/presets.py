"""Looking up `presets.toml`. Importing this does not import JAX."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

ANY_TASK = "any task"


class Preset(NamedTuple):
    agent: str
    env: str
    when: dict[str, Any]  # the options that it is for
    steps: int | None
    options: dict[str, Any]


@cache
def all_presets() -> list[Preset]:
    rows = tomllib.loads(files("tiers").joinpath("presets.toml").read_text("utf-8"))["preset"]
    return [
        Preset(**{"when": {}, "steps": None, "options": {}, **row, "agent": agent, "env": env})
        for row in rows
        for agent in _listed(row["agent"])
        for env in _listed(row["env"])
    ]


def _listed(names: str | list[str]) -> list[str]:
    return [names] if isinstance(names, str) else names


def look_up(agent: str, env: str | None, chosen: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """The preset options and steps (or None) for an agent whose options are now `chosen`."""
    options: dict[str, Any] = {}
    steps = None
    for preset in all_presets():
        matches = all((chosen.get(k) or False) == v for k, v in preset.when.items())
        if preset.agent == agent and preset.env in (env, ANY_TASK) and matches:
            options |= preset.options
            steps = preset.steps or steps
    return options, steps
