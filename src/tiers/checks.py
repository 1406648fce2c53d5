"""Checks on the numbers and names that users give."""

import math
from annotationlib import Format
from collections.abc import Collection, Iterable
from inspect import Signature, signature
from numbers import Real
from typing import Any

import numpy as np

from tiers.errors import OptionError, suggest
from tiers.other_names import our_names


def number(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise OptionError(f"{name} must be a number{_range(low, high, 'g')}, not {value!r}.")
    return float(value)


def whole_number(name: str, value: Any, low: float, high: float) -> int:
    """Takes `3e4` as well as `30000`."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and value % 1 == 0):
        limits = _range(low, high, ",.0f")
        raise OptionError(f"{name} must be a whole number{limits}, not {value!r}.")
    return int(value)


def _range(low: float, high: float, style: str) -> str:
    return f" from {low:{style}} to {high:{style}}" * math.isfinite(min(-low, high))


def known_names(complaint: str, names: Iterable[Any], known: Collection[str]) -> None:
    for name in names:
        if not isinstance(name, str) or name not in known:
            ours = our_names(str(name), known)
            hint = f" Here that is {' and '.join(ours)}." if ours else suggest(str(name), known)
            hint = hint or f" There are: {', '.join(known) or 'none'}."
            raise OptionError(f"{complaint} {name!r}.{hint}")


def finite_numbers(name: str, given: Any) -> tuple[float, ...]:
    try:
        values = tuple(np.asarray(given, float).ravel().tolist())
    except TypeError, ValueError:
        values = (math.nan,)
    if not all(map(math.isfinite, values)):
        raise OptionError(f"{name} must be finite numbers, not {given!r}.")
    return values


def signature_of(function: Any) -> Signature:
    """A user's annotations may name what only a type checker imports."""
    return signature(function, annotation_format=Format.STRING)
