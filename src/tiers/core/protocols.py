"""What an agent may add to `Agent`, by defining any of these names. Each shows its default."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np

from tiers.core.charts import Chart

Optional = TypeVar("Optional")


class Filmed:
    """For `policy.subgoals`, `policy.figures` and films. The carry is in NumPy."""

    def current_subgoals(self, carry: Any) -> tuple[Any, ...]:
        """What each level is pursuing, lowest first: a name, or numbers in the task's units."""
        return ()

    def goal_indices(self, level: int, subgoal: Any) -> Any:
        """Where those numbers lie in the flat observation, if anywhere."""
        return None

    def episode_figures(self, carry: Any) -> dict[str, float]:
        """What evaluation reports of an episode, beside return, success and length."""
        return {}


class Guide(NamedTuple):
    """What the diagnosis knows of an agent, whose metrics may have `reached_L` and `held_L`."""

    depth: int = 1  # levels that each pursue a goal
    # What to try for: unseen, unreached, held, pinned_lower, pinned_upper and stalled.
    hints: Mapping[str, str] = {}
    value_bounds: Sequence[Sequence[float]] = ()  # of `value_L`, from level 0 up
    success_metric: str = "success"


class Diagnosed:
    guide = Guide()
    # For a goal that the user chose: from flat observations, in NumPy or JAX, to which are there.
    at_target: Callable[[Any], Any] | None = None


class Reported:
    def counts(self, learners: Any, replay: Any) -> dict[str, Any]:
        """Arrays that sum up the training so far, from NumPy or JAX. They go with the policy."""
        return {}

    def experience(self, counts: dict[str, np.ndarray]) -> dict[str, Any]:
        """`counts` as `run.experience()` shows them."""
        return counts

    def charts(self, experience: dict[str, Any]) -> Sequence[Chart] | None:
        """What a report draws of one seed. None is a curve for each of its own metrics."""
        return None


class Resumed:
    def close_episodes(self, replay: Any) -> Any:
        """Replay, in NumPy, as if every open episode had been cut off."""
        return replay


@runtime_checkable
class Reusable(Protocol):
    """A hierarchy whose lower levels can serve under new upper ones. It needs all three."""

    frozen_levels: int

    def lower_options(self, saved: Any, levels: int) -> dict[str, Any]:
        """Its options, without which the lowest `levels` of `saved` would mean something else."""

    def adopt(self, learners: Any, saved: Any, levels: int) -> Any:
        """`learners` with the lowest `levels` of those `saved`. Both are in NumPy."""


class _WithDefaults:
    def __init__(self, agent: Any, defaults: Any) -> None:
        self._agent, self._defaults = agent, defaults

    def __getattr__(self, name: str) -> Any:
        return getattr(self._agent if hasattr(type(self._agent), name) else self._defaults, name)


def optional(agent: Any, protocol: type[Optional]) -> Optional:
    """The agent, with the protocol's defaults for what it leaves out."""
    return _WithDefaults(agent, protocol())  # type: ignore[return-value]
