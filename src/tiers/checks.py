"""Checks on the numbers that users give."""

from numbers import Real
from typing import Any

from tiers.errors import OptionError


def number(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise OptionError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")
    return float(value)


def whole_number(name: str, value: Any, low: float, high: float) -> int:
    """Takes `3e4` as well as `30000`."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and value == int(value)):
        raise OptionError(
            f"{name} must be a whole number from {low:,.0f} to {high:,.0f}, not {value!r}."
        )
    return int(value)
