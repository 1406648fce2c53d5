"""Reading what earlier formats saved, so that those runs act and resume as they were trained."""

import re
from typing import Any

import numpy as np

# Options that earlier runs lack, with the values that give its behaviour.
_ADDED: dict[str, Any] = {name: {"normalise_rewards": False} for name in ("td3", "tla", "hiro")}
_ADDED["ppo"] = {"recalls_action": False, "leaves_loops": False}
_ADDED["hdqn"] = {"find": 0, "reward_subgoal": False, "history": False}
_ADDED["needs"] = {"ranked": False}
for _name in ("hac", "hiro", "td3", "tla", "dqn", "hdqn", "planner"):
    _ADDED[_name] = _ADDED.get(_name, {}) | {"overlap": False}
# Of the state's fields.
_RENAMED = {
    "memory": "replay",
    "rings": "buffer",
    "rows": "transitions",
    "optimiser": "optimizer",
    "judged": "has_success",
}


def upgraded_options(agent: str, options: dict[str, Any]) -> dict[str, Any]:
    """They stay on disk as they were saved, since every other file holds their digest."""
    if isinstance(goal := options.get("goal"), dict) and "success" not in goal and "key" in goal:
        options = options | {"goal": goal | {"success": "task"}}
    return _ADDED.get(agent, {}) | {
        name: upgraded_options(value["agent"], value)
        if isinstance(value, dict) and "agent" in value
        else value
        for name, value in options.items()
    }


def upgraded(
    tensors: dict[str, Any], like: dict[str, Any], notes: dict[str, str]
) -> dict[str, Any]:
    """A file's tensors by name. `like` has the names and shapes of today."""
    if "format" in notes:
        return tensors
    tensors = {_renamed(name): tensor for name, tensor in tensors.items()}
    for name in like.keys() & {"state.evidence", "state.faults", "evidence"}:
        tensors[name] = np.zeros(like[name].shape, like[name].dtype)
    for name in [name for name in tensors if name.endswith(".variance") and name in like]:
        # Its normalisers added this to a variance of any size.
        variance, mean = tensors[name], tensors[name.removesuffix("variance") + "mean"]
        tensors[name] = variance + np.float32(1e-12) * (variance + mean**2 < 1e-6)
    return tensors


def _renamed(name: str) -> str:
    if not name.startswith("state.") or ".visits." in name:  # The user names those.
        return name
    return re.sub(r"[a-z_]+", lambda word: _RENAMED.get(word[0], word[0]), name)
