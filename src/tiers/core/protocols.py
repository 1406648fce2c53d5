"""What an agent may add to `Agent`, by defining any of these names. Each shows its default."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from tiers.core.charts import Chart, Lines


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

    def sketch(self, parameters: Any, carry: Any) -> Lines | None:
        """What a film draws beside the task."""
        return None


class Aimed:
    """For `policy.reset(goal=)`. An observation's `desired_goal` is replaced without any of it."""

    target: Any = None  # The fixed goal that it pursues, if it has one.
    # From another, which is traced, to a copy of the agent that pursues that.
    with_target: Callable[[Any], Any] | None = None

    def check_goal(self, parameters: Any, goal: np.ndarray) -> None:
        """Raises `OptionError` for one that it cannot pursue."""


class Symptom(NamedTuple):
    """A metric that is amiss when it lies outside a range."""

    metric: str
    sound: tuple[float, float]
    finding: str  # `{}` stands for its mean late in training
    urgent: bool = False  # It is said as soon as it shows, and even of a run that succeeds.


class Guide(NamedTuple):
    """What the diagnosis knows of an agent, whose metrics may have `reached_L` and `held_L`."""

    depth: int = 1  # levels that each pursue a goal
    # What to try for: unseen, unreached, held, pinned_lower, pinned_upper, stalled and unrewarded.
    hints: Mapping[str, str] = {}
    value_bounds: Sequence[Sequence[float]] = ()  # of `value_L`, from level 0 up
    success_metric: str = "success"
    symptoms: Sequence[Symptom] = ()  # The first that shows is the diagnosis.
    needs: Sequence[tuple[str, float]] = ()  # in order, each with its slack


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


class Practising:
    """Each takes the carry after `act`, in training."""

    gives_up: Callable[[Any], Any] | None = None  # Cut the episode off after that action.
    is_practice: Callable[[Any], Any] | None = None  # Leave it out of return, length and success.


class Taught:
    """For `train(demonstrations=)`."""

    # From (carry, observation, action, later) to the carry that `act` would have given with that
    # action. `later(n)` is the observation after n steps of the episode, and the action before it.
    imitate: Callable[..., Any] | None = None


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


def optional[Optional](agent: Any, protocol: type[Optional]) -> Optional:
    """The agent, with the protocol's defaults for what it leaves out."""
    return _WithDefaults(agent, protocol())  # type: ignore[return-value]
