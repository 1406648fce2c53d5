"""Options: the fields of an agent, checked by their types and ranges."""

import re
import sys
from annotationlib import Format, get_annotations
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields, is_dataclass, replace
from enum import Enum
from math import inf
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, NamedTuple, Self, Union, get_args, get_origin

import numpy as np

from tiers.checks import known_names, number, whole_number
from tiers.core.catalogue import AGENTS, agent_class, imported
from tiers.errors import OptionError


class Unset:
    """Marks a default, which a preset may replace. Otherwise it is the number or text it seems."""


class _UnsetInt(Unset, int): ...


class _UnsetFloat(Unset, float): ...


class _UnsetText(Unset, str): ...


class _UnsetTuple(Unset, tuple[Any, ...]): ...


class _UnsetBool(Unset, int):
    def __repr__(self) -> str:
        return repr(bool(self))


_MARKED = {
    int: _UnsetInt,
    float: _UnsetFloat,
    str: _UnsetText,
    tuple: _UnsetTuple,
    bool: _UnsetBool,
}
_PLAIN = {marked: plain for plain, marked in _MARKED.items()}


def option(default: Any, about: str, low: float = -inf, high: float = inf, read: Any = None) -> Any:
    """A field with help and a range. `read(name, value)` may check it in place of its type."""
    marked = _MARKED[type(default)](default) if type(default) in _MARKED else default
    return field(default=marked, metadata={"about": about, "low": low, "high": high, "read": read})


def is_unset(value: Any) -> bool:
    return value is None or isinstance(value, Unset)


class Option(NamedTuple):
    name: str
    kind: Any  # its type, less None
    optional: bool
    default: Any
    about: str = ""
    low: float = -inf
    high: float = inf
    read: Any = None


def options_of(owner: Any) -> dict[str, Option]:
    """Of a dataclass, or of an instance of one."""
    owner = owner if isinstance(owner, type) else type(owner)
    return {
        item.name: _option(owner, item)
        for item in fields(owner)
        if item.init and not (item.name == "spec" and issubclass(owner, Configured))
    }


def _option(owner: type, item: Field[Any]) -> Option:
    kind: Any = item.type
    if isinstance(kind, str):
        home = next(
            c for c in owner.__mro__ if item.name in get_annotations(c, format=Format.STRING)
        )
        try:
            kind = eval(kind, getattr(sys.modules.get(home.__module__), "__dict__", {}))
        except Exception:  # It names what only a type checker, or a function's body, can see.
            kind = Any
    members = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    kinds = [member for member in members if member is not NoneType]
    default = item.default if item.default_factory is MISSING else item.default_factory()
    known = {name: value for name, value in item.metadata.items() if name in Option._fields}
    optional = default is None or len(kinds) < len(members)
    return Option(item.name, kinds[0] if len(kinds) == 1 else Any, optional, default, **known)


@dataclass(frozen=True, kw_only=True)
class Checked:
    """A dataclass that checks its fields."""

    def __new__(cls, *positional: Any, **given: Any) -> Self:
        if positional:
            raise OptionError(f"{cls.__name__} takes its options by name.")
        known_names(f"{cls.__name__} has no option", given, [item.name for item in fields(cls)])
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, item in options_of(self).items():
            object.__setattr__(self, name, checked(item, getattr(self, name)))


def _unset_names(self: Any) -> frozenset[str]:
    return frozenset(name for name, value in vars(self).items() if isinstance(value, Unset))


@dataclass(frozen=True, kw_only=True)
class Configured(Checked):
    name: ClassVar[str]  # by default, that of its class

    # A preset tells a default from the same value set on purpose, so `==` must too.
    unset: frozenset[str] = field(default=property(_unset_names), init=False, repr=False)  # type: ignore[arg-type]

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__


def is_bundled(kind: type[Configured]) -> bool:
    return kind.name in AGENTS and agent_class(kind.name) is kind


def given(agent: Configured) -> dict[str, Any]:
    """The options that were set on purpose."""
    values = {name: getattr(agent, name) for name in options_of(agent)}
    return {name: value for name, value in values.items() if not is_unset(value)}


def settled(agent: Any) -> Any:
    """With its defaults as plain values."""
    values = {name: getattr(agent, name) for name in agent.unset}
    plain = {name: _PLAIN[type(value)](value) for name, value in values.items()}
    return configured(agent, plain)


def configured(source: Any, options: Mapping[str, Any]) -> Any:
    """From a dataclass or an instance of one, and options as JSON or a command has them."""
    known, kind = options_of(source), source if isinstance(source, type) else type(source)
    known_names(f"{kind.__name__} has no option", options, known)
    values = {name: checked(known[name], value) for name, value in options.items()}
    if source is not kind:
        return replace(source, **values)
    if missing := [n for n, item in known.items() if item.default is MISSING and n not in values]:
        raise OptionError(f"{kind.__name__} needs the option {missing[0]}.")
    return kind(**values)


def named_agent(name: str) -> Any:
    """A bundled class; or for `module:name`, a class or an instance."""
    found = imported(name) if ":" in name else agent_class(name)
    if not issubclass(found if isinstance(found, type) else type(found), Configured):
        raise OptionError(f"{name} is not an agent. Derive it from tiers.Agent.")
    return found


def with_imports(item: Option, value: Any) -> Any:
    """In a command or a study, `module:name` stands for what JSON cannot hold."""
    if holds_agent(item) and isinstance(value, str | Mapping):
        options = dict(value) if isinstance(value, Mapping) else {"agent": value}
        if isinstance(options.get("agent"), str):
            known = options_of(source := named_agent(options.pop("agent")))
            own = {k: with_imports(known[k], v) for k, v in options.items() if k in known}
            return configured(source, options | own)
    is_text = item.kind is str or get_origin(item.kind) is Literal or str in get_args(item.kind)
    return value if is_text else _with_code(value)


def _with_code(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {k: v if k in ("name", "key") else _with_code(v) for k, v in value.items()}
    if isinstance(value, list):
        return [_with_code(one) for one in value]
    is_code = isinstance(value, str) and re.fullmatch(r"[^\W\d][\w.]*:[^\W\d][\w.]*", value)
    return imported(value) if is_code else value


def holds_agent(item: Option) -> bool:
    return isinstance(item.kind, type) and issubclass(item.kind, Configured)


def is_grid(item: Option, value: Any) -> bool:
    """Whether a study's list is several values of the option, and not one."""
    if not isinstance(value, list):
        return False
    if (is_one := getattr(item.read, "is_one_value", None)) is not None:
        return not is_one(value)
    takes_list = (get_origin(item.kind) or item.kind) in (tuple, list, Sequence)
    return not takes_list or (bool(value) and all(isinstance(one, list | tuple) for one in value))


def checked(item: Option, value: Any) -> Any:
    """What JSON has as lists and tables becomes the option's own type."""
    name, kind, origin = item.name, item.kind, get_origin(item.kind) or item.kind
    if isinstance(value, Unset) or (value is None and item.optional):
        return value
    if item.read:
        return item.read(name, value)
    if kind in (int, float):
        return (whole_number if kind is int else number)(name, value, item.low, item.high)
    if kind in (bool, str):
        if not isinstance(value, (bool | np.bool_) if kind is bool else str):
            what = "True or False" if kind is bool else "text"
            raise OptionError(f"{name} must be {what}, not {value!r}.")
        return kind(value)
    if origin is Literal or (isinstance(kind, type) and issubclass(kind, Enum)):
        choices = {str(x): x for x in get_args(kind)} or {str(x.value): x for x in kind}
        known_names(f"{name} cannot be", [key := str(getattr(value, "value", value))], choices)
        return choices[key]
    if origin in (tuple, list, Sequence):
        if not isinstance(value, list | tuple | np.ndarray):
            raise OptionError(f"{name} must be a list, not {value!r}.")
        kinds = {*get_args(kind)} - {...}
        each = item._replace(name=f"Each of {name}", kind=kinds.pop() if len(kinds) == 1 else Any)
        return (list if origin is list else tuple)(checked(each, one) for one in value)
    if holds_agent(item):
        return _as_agent(name, value)
    if isinstance(kind, type) and is_dataclass(kind) and not isinstance(value, kind):
        if not isinstance(value, Mapping):
            raise OptionError(f"{name} must be a {kind.__name__} or a table of its fields.")
        known_names(f"{name} has no field", value, options_of(kind))
        return kind(**value)
    return tuple(value) if isinstance(value, list) and isinstance(item.default, tuple) else value


def _as_agent(name: str, value: Any) -> Configured:
    if isinstance(value, Configured):
        return value
    options = dict(value) if isinstance(value, Mapping) else {"agent": value}
    if not isinstance(agent := options.pop("agent", None), str):
        raise OptionError(
            f"{name} must be an agent, its name, or a table of `agent` and options, not {value!r}."
        )
    return configured(agent_class(agent), options)
