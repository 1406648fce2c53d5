"""The errors that a user's mistake raises. Each message names the cause and the mend."""

import logging
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

# What the user should read goes out as a warning, the lowest level that Python shows unasked.
log = logging.getLogger("tiers")


class TiersError(Exception):
    """The base of every error that `tiers` raises on purpose."""


class OptionError(TiersError):
    """An argument or option is unknown, of the wrong type or out of range."""


class TaskError(TiersError):
    """The environment cannot be found, or does not suit the agent."""


class AgentError(TiersError):
    """An agent does not do what the drivers ask of it."""


class RunError(TiersError):
    """A run folder cannot be written or read."""


class TrainingError(TiersError):
    """Training met a NaN, an infinity, or a signal out of range.

    From `train` and `resume`, its `run` holds the seeds that finished.
    """

    run: Any = None


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
