"""What moves an object, as plain data that is saved with the run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tiers.checks import finite_numbers, whole_number
from tiers.errors import OptionError


@dataclass(frozen=True, kw_only=True)
class Hand:
    """Where the thing is that must touch an object to move it. What is left out is measured.

    Attributes:
        entries: Its position, in the flattened observation or in the part `key`. It must be in the
            frame and units of the goal.
        moves: For each entry, which of the goal's it matches, counted from 0. By default, in order.
        horizon: Steps between subgoals. By default 1/25 of the time limit, from 2 to 20.
        reach: How far from the object a subgoal can lie: thrice the hand's way in those steps.
        held: The entries of the action that do not move the hand, such as a grip.
    """

    entries: Sequence[int] = ()
    key: str | None = None
    moves: Sequence[int] | None = None
    horizon: int | None = None
    reach: float | None = None
    held: Sequence[int] | None = None

    def __post_init__(self) -> None:
        for name in ("entries", "moves", "held"):
            given: Any = getattr(self, name)
            if given is not None and not (isinstance(given, list | tuple) and not given):
                given = finite_numbers(f"A hand's {name}", given)
            if given is not None:
                values = tuple(whole_number(f"A hand's {name}", x, 0, 10**9) for x in given)
                if len(set(values)) < len(values):
                    raise OptionError(f"A hand's {name} must differ, and {values} do not.")
                object.__setattr__(self, name, values)
        if not self.entries or len(self.moves or self.entries) != len(self.entries):
            raise OptionError("A hand needs entries, and as many of moves if it has those.")
        if self.horizon is not None:
            whole_number("A hand's horizon", self.horizon, 1, 1000)
        if self.reach is not None and finite_numbers("A hand's reach", self.reach)[0] <= 0:
            raise OptionError(f"A hand's reach must be above 0, not {self.reach}.")
