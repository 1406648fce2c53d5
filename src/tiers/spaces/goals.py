"""A goal space, as plain data that is saved with the run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tiers.checks import finite_numbers, known_names, whole_number
from tiers.errors import OptionError


@dataclass(frozen=True, kw_only=True)
class Goal:
    """Which part of the observation a level steers, and when it has arrived.

    One number in `low`, `high`, `tolerance` or `target` stands for every entry. A goal that names
    neither `entries` nor `key` takes what it leaves out from the environment's own `goal_space`.

    Attributes:
        function: From the environment's observation to a point of the goal space, in NumPy or JAX.
            It takes the place of `entries` and `key`.
        entries: Positions in the flattened observation, or in its part `key`. By default, all.
        key: A part of a dictionary observation. By default `achieved_goal`, where there is one.
        low, high: Bounds. By default those of the observation space, or of what random steps see.
        strict_bounds: Whether subgoals must lie within them. By default, unless they were inferred.
        tolerance: A goal is reached when every entry is this near. By default it is fitted to a
            sparse `compute_reward`, or else 1/40 of the range.
        angles: Those of `entries` that are angles in radians, and so wrap around.
        target: The task's fixed goal. Leave it out if the observation has a `desired_goal`.
        success: What says that the task's goal is reached: the "task", where it can tell, or the
            "tolerance". By default the task, unless the `target` is your own.
    """

    function: Callable[[Any], Any] | None = None
    entries: Sequence[int] | None = None
    key: str | None = None
    low: Sequence[float] | float | None = None
    high: Sequence[float] | float | None = None
    strict_bounds: bool | None = None
    tolerance: Sequence[float] | float | None = None
    angles: Sequence[int] | None = None
    target: Sequence[float] | float | None = None
    success: Literal["task", "tolerance"] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.strict_bounds, bool | None):
            raise OptionError(f"strict_bounds must be True or False, not {self.strict_bounds!r}.")
        if self.function is not None and not callable(self.function):
            raise OptionError(f"A goal's function must be a function, not {self.function!r}.")
        known_names("A goal's success cannot be", [self.success or "task"], ["task", "tolerance"])
        # Tuples make a goal hashable, and equal to itself after a trip through JSON.
        for name in ("entries", "angles", "low", "high", "tolerance", "target"):
            if (given := getattr(self, name)) is None:
                continue
            values: Any = finite_numbers(f"A goal's {name}", given)
            if name in ("entries", "angles"):
                values = tuple(whole_number(f"A goal's {name}", v, 0, 10**9) for v in values)
            object.__setattr__(self, name, values)


def wrap_angle(angle: Any) -> Any:
    """The same angle within ±π, for NumPy and JAX arrays alike."""
    return angle - 2 * math.pi * (angle / (2 * math.pi)).round()
