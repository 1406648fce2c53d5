"""Subgoals for h-DQN, which are saved with the run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from itertools import islice
from typing import Any

from tiers.checks import finite_numbers, known_names, whole_number
from tiers.errors import OptionError

MOST_SUBGOALS = 4096

State = tuple[float, ...]


@dataclass(frozen=True)
class Subgoal:
    """A condition on the observation: it `holds`, is one of `states`, or lies within bounds.

    Attributes:
        name: What reports and `policy.subgoals` call it. One state can go without.
        holds: A function from the environment's own observation to True or False.
        states: Each is a number, or a list with one for every entry.
        low, high: Bounds, both included. One number stands for every entry; either may be left out.
        key: A part of a dictionary observation. By default `achieved_goal`, where there is one.
        entries: Positions in that part, or indices such as (3, 6, 0). By default, all.
    """

    name: str | None = None
    _: KW_ONLY
    holds: Any = None
    states: Any = None
    low: Sequence[float] | float | None = None
    high: Sequence[float] | float | None = None
    key: str | None = None
    entries: Any = None

    def __post_init__(self) -> None:
        # Tuples make a subgoal hashable, and equal to itself after a trip through JSON.
        tidy: dict[str, Any] = {
            name: finite_numbers(f"A subgoal's {name}", given)
            for name in ("low", "high")
            if (given := getattr(self, name)) is not None
        }
        if self.entries is not None:
            entries = self.entries if isinstance(self.entries, Iterable) else [self.entries]
            tidy["entries"] = tuple(map(_entry, entries))
        if self.states is not None:
            states = self.states if isinstance(self.states, Iterable) else [self.states]
            tidy["states"] = tuple(as_state("A subgoal's state", state) for state in states)
        vars(self).update(tidy)
        if self.holds is not None and (tidy or self.key or not callable(self.holds)):
            raise OptionError(
                f"The subgoal {self.name!r} must have a function as `holds`, and then no other "
                "field but its name."
            )
        if self.holds is None and bool(self.states) == ("low" in tidy or "high" in tidy):
            raise OptionError(
                f"The subgoal {self.name!r} needs either states, or low or high, or holds."
            )
        if not isinstance(self.name, str) and (self.name, len(self.states or ())) != (None, 1):
            raise OptionError(
                f"A subgoal that is more than one state needs text as its name, not {self.name!r}."
            )

    @property
    def label(self) -> Any:
        """Its name, or else its state."""
        if self.name is not None:
            return self.name
        [state] = self.states
        return state[0] if len(state) == 1 else state


Subgoals = tuple[Subgoal, ...]


def _entry(given: Any) -> Any:
    index = tuple(whole_number("An entry", v, 0, 10**9) for v in finite_numbers("An entry", given))
    return index if isinstance(given, Iterable) else index[0]


def as_state(name: str, given: Any) -> State:
    return tuple(int(v) if v.is_integer() else v for v in finite_numbers(name, given))


def as_subgoals(given: Any) -> Subgoals:
    """From a list of subgoals, tables of their fields, or bare states."""
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise OptionError(f"subgoals must be a list of tiers.Subgoal or of states, not {given!r}.")
    subgoals = tuple(map(_as_subgoal, islice(given, MOST_SUBGOALS + 1)))
    if not 1 <= len(subgoals) <= MOST_SUBGOALS:
        raise OptionError(f"subgoals must list 1 to {MOST_SUBGOALS:,} subgoals.")
    seen = set()
    for subgoal in subgoals:
        if subgoal.label in seen:
            raise OptionError(f"The subgoal {subgoal.label!r} is listed twice.")
        seen.add(subgoal.label)
    return subgoals


def read_subgoals(name: str, given: Any) -> Subgoals:
    return as_subgoals(given)


# In a study, their list is never a grid.
read_subgoals.is_one_value = lambda items: True  # type: ignore[attr-defined]


def _as_subgoal(given: Any) -> Subgoal:
    if isinstance(given, Mapping):
        known_names("A subgoal has no field", given, [part.name for part in fields(Subgoal)])
        return Subgoal(**given)
    return given if isinstance(given, Subgoal) else Subgoal(states=[given])
