"""What the endings of episodes show of a task that does not say when it has succeeded.

*Evidence* is a vector that only grows, by `maximum`. The functions take NumPy or JAX arrays.
"""

from typing import Any

import numpy as np

from tiers.spaces.observations import Observations

_PAID_MIDWAY, _PAID_ENDING, _UNPAID_ENDING, _NEAR_ENDING, _FAR_ENDING, _LONGEST = range(6)
# As a share of how far episodes start from their goal.
_NEAR = 0.4


def no_evidence() -> np.ndarray:
    return np.zeros(_LONGEST + 1, np.float32)


def is_near(layout: Observations, spread: tuple[float, ...], observations: Any) -> Any:
    """For each flat observation. `spread` is that of `Spec`."""
    if not any(spread):
        return np.zeros(len(observations), bool)
    moves = np.flatnonzero(spread)
    achieved, desired = (layout.positions(key)[moves] for key in ("achieved_goal", "desired_goal"))
    way = (observations[:, desired] - observations[:, achieved]) / np.array(spread, "f4")[
        None, moves
    ]
    return (way**2).mean(1) <= _NEAR**2


def with_steps(
    evidence: Any, reward: Any, terminated: Any, truncated: Any, near: Any, length: Any
) -> Any:
    """The arguments have an entry for each step. `length` is that of its episode so far."""
    numpy, ended, pays = reward.__array_namespace__(), terminated | truncated, reward > 0
    signs = [
        ~terminated & pays,
        terminated & pays,
        ended & ~pays,
        terminated & near,
        terminated & ~near,
        ended * length,
    ]
    return numpy.maximum(evidence, numpy.stack(signs, dtype=np.float32).max(1))


def success_of(evidence: Any, reward: Any, terminated: Any) -> tuple[Any, Any]:
    """Whether the evidence says what success is; and if so, which of these steps succeeded."""
    seen = evidence > 0
    # Only some endings pay, and nothing else does.
    by_pay = seen[_PAID_ENDING] & seen[_UNPAID_ENDING] & ~seen[_PAID_MIDWAY]
    # Every termination falls near the goal.
    by_place = seen[_NEAR_ENDING] & ~seen[_FAR_ENDING]
    return by_pay | by_place, terminated & (by_place | (by_pay & (reward > 0)))


def longest_episode(evidence: Any) -> int:
    """0 if none has ended."""
    return int(evidence[_LONGEST])
