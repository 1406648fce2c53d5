"""Reading a goal that the user gives a policy, in place of the task's."""

from typing import Any, NamedTuple

import numpy as np

from tiers.checks import finite_numbers
from tiers.core.agent import Agent
from tiers.core.protocols import Aimed, optional
from tiers.errors import OptionError, TaskError

_DESIRED = "desired_goal"


class Aim(NamedTuple):
    columns: np.ndarray | None  # of the flat observation; None if it replaces the agent's target
    values: np.ndarray


def fixed_target(agent: Agent) -> np.ndarray:
    """Empty unless the agent has one that can be replaced."""
    aimed = optional(agent, Aimed)
    return np.array(aimed.target if aimed.with_target and aimed.target is not None else (), "f4")


def read_goal(agent: Agent, weights: Any, goal: Any) -> Aim:
    """It is a whole `desired_goal`, or a number for each entry of the agent's own goal space."""
    layout, target = agent.layout, fixed_target(agent)
    parts = [part for part in layout.parts if part.path[:1] == (_DESIRED,)]
    columns, entries = layout.positions(_DESIRED), getattr(getattr(agent, "goal", 0), "entries", ())
    if not parts and not target.size:
        raise OptionError(f"This {agent.name} policy pursues no goal, so reset() takes none.")
    if not isinstance(goal, dict):
        numbers = np.array(finite_numbers("A goal", goal), np.float32)
        whole = target.size or sum(int(np.prod(part.shape)) for part in parts)
        some = 0 if target.size else len(entries or ())
        if len(numbers) not in (whole, some or whole):
            counts = " or ".join(map(str, sorted({whole, some} - {0})))
            raise OptionError(f"A goal of this policy has {counts} numbers, not {len(numbers)}.")
        chosen = numbers[list(entries)] if some and len(numbers) == whole else numbers
        optional(agent, Aimed).check_goal(weights, chosen)
        if target.size or len(numbers) != whole:
            return Aim(None if target.size else columns[list(entries)], numbers)
    try:
        pieces = [piece for part in parts for piece in part.flatten({_DESIRED: goal}, np)]
        return Aim(columns, np.concatenate(pieces, dtype=np.float32))
    except TaskError, ValueError:
        raise OptionError(f"The goal {goal!r} does not fit this policy's goal space.") from None
