"""Reading what earlier formats saved, so that those runs act and resume as they were trained."""

from typing import Any

import numpy as np

# Options that format 1 lacks, with the values that give its behaviour.
_ADDED = dict.fromkeys(["td3", "tla", "hiro"], {"normalise_rewards": False})  # noqa: RUF024


def upgraded_options(agent: str, options: dict[str, Any]) -> dict[str, Any]:
    """They stay on disk as they were saved, since every other file holds their digest."""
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
    for name in like.keys() & {"state.evidence", "state.faults", "evidence"}:
        tensors[name] = np.zeros(like[name].shape, like[name].dtype)
    for name in [name for name in tensors if name.endswith(".variance") and name in like]:
        # Its normalisers added this to a variance of any size.
        variance, mean = tensors[name], tensors[name.removesuffix("variance") + "mean"]
        tensors[name] = variance + np.float32(1e-12) * (variance + mean**2 < 1e-6)
    return tensors
