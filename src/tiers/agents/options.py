"""Options: the fields of an agent, each with its help text and its range."""

from collections.abc import Sequence
from dataclasses import Field, dataclass, field, fields
from typing import Any, Self, get_args

import numpy as np

from tiers.checks import known_names, number, whole_number
from tiers.envs.goals import Goal
from tiers.envs.subgoals import State, Subgoals, as_state, as_subgoals
from tiers.errors import OptionError


def option(default: Any, about: str, low: float = 0, high: float = 1) -> Any:
    return field(default=default, metadata={"about": about, "low": low, "high": high})


def inherited(parent: type, name: str, default: Any) -> Any:
    """A parent's option with another default."""
    metadata = next(item.metadata for item in fields(parent) if item.name == name)
    return field(default=default, metadata=metadata)


def options_of(agent: Any) -> list[Field[Any]]:
    return [item for item in fields(agent) if item.metadata]


def kind_of(item: Field[Any]) -> Any:
    """The option's type, less the None that means "work it out from the task"."""
    return get_args(item.type)[0] if item.default is None else item.type


@dataclass(frozen=True, kw_only=True)
class Configured:
    """Checks its options, and remembers which the user set so that a preset can fill the rest."""

    def __new__(cls, *positional: Any, **given: Any) -> Self:
        if positional:
            raise OptionError(f"{cls.__name__} takes its options by name.")
        known_names(f"{cls.__name__} has no option", given, [item.name for item in fields(cls)])
        self = super().__new__(cls)
        vars(self)["_given"] = {name for name, value in given.items() if value is not None}
        return self

    def __post_init__(self) -> None:
        for item in options_of(self):
            value = getattr(self, item.name)
            if value is not None or item.default is not None:
                object.__setattr__(self, item.name, _checked(item, value))

    @property
    def given(self) -> dict[str, Any]:
        """The options that were set on purpose."""
        return {name: getattr(self, name) for name in vars(self)["_given"]}


def _checked(item: Field[Any], value: Any) -> Any:
    name, kind, limits = item.name, kind_of(item), (item.metadata["low"], item.metadata["high"])
    if kind is int:
        return whole_number(name, value, *limits)
    if kind is float:
        return number(name, value, *limits)
    if kind is bool:
        if not isinstance(value, bool | np.bool_):
            raise OptionError(f"{name} must be True or False, not {value!r}.")
        return bool(value)
    if kind == Subgoals:
        return as_subgoals(value)
    if kind == State:
        return as_state(name, value)
    if kind is Goal:
        if isinstance(value, dict):
            known_names("A goal has no field", value, [part.name for part in fields(Goal)])
            return Goal(**value)
        if not isinstance(value, Goal):
            raise OptionError(f"{name} must be a tiers.Goal or a table of its fields.")
        return value
    if not isinstance(value, Sequence) or not 1 <= len(value) <= 8:
        raise OptionError(f"{name} must list 1 to 8 widths, as in (64, 64), not {value!r}.")
    return tuple(whole_number(f"Each of {name}", width, *limits) for width in value)
