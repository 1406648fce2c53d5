"""Options as JSON holds them. Code is saved by its name alone, and must be given again to load."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np

import tiers
from tiers.core.options import Configured, configured, is_bundled, options_of, settled
from tiers.errors import RunError, log

# Its value is the code's name, and a digest that tells it from other code of that name.
CODE, _ARRAY = "$code", "$array"
# Their options take them back from a plain table.
_TABLES = "Goal", "Hand", "Level", "MLP", "Subgoal"


def as_data(value: Any) -> Any:
    if isinstance(value, Configured):
        own = {} if is_bundled(type(value)) else _code(type(value))
        return {"agent": value.name, **own, **_fields(settled(value))}
    if is_dataclass(value) and not callable(value):
        is_table = type(value).__name__ in _TABLES and _is_ours(type(value))
        return ({} if is_table else _code(type(value))) | _fields(value)
    if isinstance(value, Enum):
        return as_data(value.value)
    if isinstance(value, np.generic):
        return value.item()
    if hasattr(value, "__array__"):
        return {_ARRAY: np.asarray(value).tolist(), "dtype": str(value.dtype)}
    if isinstance(value, tuple | list) and not hasattr(value, "_fields"):
        return [as_data(item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: as_data(item) for key, item in value.items()}
    return value if isinstance(value, int | float | str | None) else _code(value)


def restored(saved: Any, given: Any, anywhere: list[Any]) -> Any:
    """`saved` with its code taken from the same place in `given`, or else from `anywhere`."""
    if isinstance(saved, list):
        items = [*given, *[None] * len(saved)] if isinstance(given, tuple | list) else None
        return [restored(one, items and items[i], anywhere) for i, one in enumerate(saved)]
    if not isinstance(saved, dict):
        return saved
    if _ARRAY in saved:
        return np.array(saved[_ARRAY], saved["dtype"])

    def parts(source: Any) -> dict[str, Any]:
        return {k: restored(v, _part(source, k), anywhere) for k, v in saved.items() if k != CODE}

    if CODE not in saved:
        is_table = type(given).__name__ in _TABLES and _is_ours(type(given))
        return configured(type(given), parts(given)) if is_table else parts(given)
    name = saved[CODE].partition(" ")[0]
    public = [getattr(tiers, name)] if name in tiers.__all__ else []
    found = next(
        (x for x in [given, *anywhere, *public] if x is not None and _name(x) == name), None
    )
    if found is None:
        raise RunError(
            f"This run was trained with {name}, and loading imports nothing. Give its class, or an "
            "agent with the same code in its options, as agent= in Python or --agent module:name."
        )
    is_table = len(saved) > 1
    code = type(found) if is_table and not isinstance(found, type) else found
    if _code(code)[CODE] != saved[CODE]:
        log.warning("The code of %s is not what it was when this run was trained.", name)
    if not is_table:
        return found
    options = parts(found)
    if issubclass(code, Configured):
        del options["agent"]
    return configured(found, options)


def has_code(data: Any) -> bool:
    if isinstance(data, dict):
        return CODE in data or has_code([*data.values()])
    return isinstance(data, list) and any(map(has_code, data))


def code_in(value: Any) -> Iterator[Any]:
    """The value and all that its options hold."""
    yield value
    is_agent = isinstance(value, type) and issubclass(value, Configured)
    if is_agent or (is_dataclass(value) and not callable(value)):
        for name, item in options_of(value).items():
            yield from [] if _part(value, name) is None else code_in(_part(value, name))
            yield from [item.kind] * is_dataclass(item.kind)
    elif isinstance(value, tuple | list | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from code_in(item)


def _part(source: Any, name: str) -> Any:
    if isinstance(source, type) and is_dataclass(source):
        return getattr(options_of(source).get(name), "default", None)
    return source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)


def _fields(value: Any) -> dict[str, Any]:
    return {name: as_data(getattr(value, name)) for name in options_of(value)}


def _is_ours(kind: Any) -> bool:
    return kind.__module__.startswith("tiers.")


def _name(value: Any) -> str:
    value = value.func if isinstance(value, partial) else value
    return getattr(value, "__name__", type(value).__name__)


def _code(value: Any) -> dict[str, str]:
    digest = hashlib.sha256(repr([*_traits(value, 6)]).encode()).hexdigest()
    return {CODE: f"{_name(value)} {digest[:6]}"}


def _traits(value: Any, depth: int) -> Iterator[Any]:
    """Its own instructions and the numbers that it holds, but not what it calls."""
    parts: Any = ()
    match value:
        case int() | float() | str() | bytes():
            yield value
        case CodeType():
            parts = value.co_code, value.co_names, value.co_consts
        case FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            parts = value.__code__, value.__defaults__, *cells
        case partial():
            parts = value.func, value.args, [*value.keywords.items()]
        case type():
            own = [kind for kind in value.__mro__ if not _is_ours(kind)]
            methods = [
                m for kind in own for m in vars(kind).values() if isinstance(m, FunctionType)
            ]
            parts = [m.__code__ for m in methods if not m.__name__.startswith("__")]
        case tuple() | list():
            parts = value
        case _:
            yield np.asarray(value).tobytes() if hasattr(value, "__array__") else _name(value)
    for part in parts if depth else ():
        yield from _traits(part, depth - 1)
