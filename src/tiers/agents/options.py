"""Options: the fields of an agent, each with its help text and its range."""

from collections.abc import Sequence
from dataclasses import Field, asdict, dataclass, field, fields, is_dataclass
from typing import Any, ClassVar, Literal, Self, get_args, get_origin

import numpy as np

from tiers.agents import agent_class
from tiers.checks import known_names, number, whole_number
from tiers.envs.goals import Goal
from tiers.envs.subgoals import State, Subgoals, as_state, as_subgoals
from tiers.errors import OptionError

Names = tuple[str, ...]


def option(default: Any, about: str, low: float = 0, high: float = 1) -> Any:
    return field(default=default, metadata={"about": about, "low": low, "high": high})


def inherited(parent: type, name: str, default: Any, more: str = "") -> Any:
    """A parent's option with another default, and perhaps `more` help."""
    metadata = next(item.metadata for item in fields(parent) if item.name == name)
    return field(default=default, metadata={**metadata, "about": metadata["about"] + more})


def options_of(agent: Any) -> list[Field[Any]]:
    return [item for item in fields(agent) if item.metadata]


def kind_of(item: Field[Any]) -> Any:
    """The option's type, less the None that means "work it out from the task"."""
    return get_args(item.type)[0] if item.default is None else item.type


@dataclass(frozen=True, kw_only=True)
class Configured:
    """Checks its options, and remembers which the user set so that a preset can fill the rest."""

    name: ClassVar[str]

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


def as_data(value: Any) -> Any:
    """An option's value, as JSON can hold it and as the option takes it back."""
    if isinstance(value, Configured):
        options = {item.name: as_data(getattr(value, item.name)) for item in options_of(value)}
        return {"agent": value.name, **options}
    if isinstance(value, tuple):
        return [as_data(item) for item in value]
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value


def is_grid(item: Field[Any], value: Any) -> bool:
    """Whether a study's list is several values of the option, and not one."""
    if not isinstance(value, list) or (kind := kind_of(item)) == Subgoals:
        return False
    takes_list = get_origin(kind) is tuple
    return not takes_list or (bool(value) and all(isinstance(one, list | tuple) for one in value))


def holds_agent(item: Field[Any]) -> bool:
    return isinstance(kind := kind_of(item), type) and issubclass(kind, Configured)


def _as_agent(name: str, value: Any) -> Configured:
    if isinstance(value, Configured):
        return value
    options = dict(value) if isinstance(value, dict) else {"agent": value}
    if not isinstance(agent := options.pop("agent", None), str):
        raise OptionError(
            f"{name} must be an agent, its name, or a table of `agent` and options, not {value!r}."
        )
    return agent_class(agent)(**options)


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
    if get_origin(kind) is Literal:
        known_names(f"{name} cannot be", [value], get_args(kind))
        return value
    if holds_agent(item):
        return _as_agent(name, value)
    if kind == Names:
        if not isinstance(value, list | tuple) or not all(isinstance(v, str) for v in value):
            raise OptionError(f"{name} must be a list of names, not {value!r}.")
        return tuple(value)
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
