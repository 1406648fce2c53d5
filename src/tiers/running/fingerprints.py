"""A digest of all the code and data that a function of ours can reach.

It reads the live objects and not their files, so it sees a patch, a reload and an edit alike.
"""

import hashlib
import marshal
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cached_property, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

# Whose code is known by its name and version.
LIBRARIES = ("jax", "jaxlib", "filelock", "gymnasium", "numpy")
_PYTHONS_FOLDER = sysconfig.get_path("stdlib")


class _Foreign(Exception):
    """A user's code, which may read anything: a file, the clock or its command line."""


def fingerprint(subject: Any) -> str | None:
    """None if any of that code is neither ours nor a library's."""
    digest, waiting = hashlib.sha256(), [subject]
    met: dict[int, tuple[int, Any]] = {}  # It holds each object, so that no id is used again.
    while waiting:
        value = waiting.pop()
        if value is None or type(value) in (bool, int, float, str):
            digest.update(f"{value!r},".encode())
        elif isinstance(value, bytes):
            digest.update(hashlib.sha256(value).digest())
        elif id(value) in met:
            digest.update(f"#{met[id(value)][0]},".encode())
        else:
            # Only these can lead back to themselves. Whether the rest are shared means nothing.
            if isinstance(value, FunctionType | type | ModuleType):
                met[id(value)] = len(met), value
            try:
                parts = list(_parts(value))
            except _Foreign:
                return None
            digest.update(f"{type(value).__name__}:{len(parts)},".encode())
            waiting += parts
    return digest.hexdigest()


def _parts(value: Any) -> Iterable[Any]:
    match value:
        case FunctionType():
            return _of_function(value)
        case type():
            own = (value.__bases__, _members(value)) if _is_ours(value.__module__) else ()
            return value.__module__, value.__qualname__, *own
        case ModuleType():
            return value.__name__, _is_ours(value.__name__) and _members(value)
        case tuple() | list():
            return type(value), *value
        case set() | frozenset():
            return sorted(value, key=repr)
        case MethodType():
            return value.__func__, value.__self__
        case partial():
            return value.func, value.args, value.keywords
        case property():
            return (value.fget,)
        case cached_property():
            return (value.func,)
    if not _is_ours(type(value).__module__):
        return _of_library_object(value)
    if is_dataclass(value):  # Its other attributes are worked out from these, when first asked for.
        return type(value), *(getattr(value, item.name) for item in fields(value))
    return type(value), vars(value)


def _of_function(function: FunctionType) -> Iterator[Any]:
    home = function.__globals__
    yield from (home["__name__"], function.__qualname__)
    yield [cell.cell_contents for cell in function.__closure__ or ()]
    if _is_ours(home["__name__"]):
        # Later formats mark shared objects, which differ from run to run.
        yield marshal.dumps(function.__code__, 2)
        yield function.__defaults__, function.__kwdefaults__
        yield {name: home[name] for name in _names(function.__code__) if name in home}


def _of_library_object(value: Any) -> Iterable[Any]:
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if hasattr(value, "__wrapped__"):
        return (value.__wrapped__,)
    if hasattr(value, "__array__"):
        return str(value.dtype), value.shape, np.asarray(value).tobytes()
    return (repr(value).partition(" at 0x")[0],)


def _members(holder: Any) -> dict[str, Any]:
    """Without Python's own bookkeeping."""
    return {
        name: member
        for name, member in vars(holder).items()
        if not name.startswith("__") or isinstance(member, FunctionType)
    }


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _is_ours(module: str) -> bool:
    package = module.partition(".")[0]
    if package not in ("tiers", *LIBRARIES) and not _is_pythons(package):
        raise _Foreign(module)
    return package == "tiers"


def _is_pythons(package: str) -> bool:
    """The name is not enough: a user's task may be in a `wave.py`."""
    file = getattr(sys.modules.get(package), "__file__", None)
    return package in sys.stdlib_module_names and (not file or file.startswith(_PYTHONS_FOLDER))
