"""What a JAX environment provides, and what one step of any environment tells an agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tiers.spaces.goals import Goal

if TYPE_CHECKING:
    from jax import Array
    from jax.typing import ArrayLike


class Outcome(NamedTuple):
    """What a JAX environment says of a step. `success` is None if it has no such notion."""

    reward: ArrayLike
    terminated: ArrayLike = False
    success: ArrayLike | None = None
    info: Mapping[str, ArrayLike] | None = None  # numbers by name, such as the signals of needs


class JaxEnv(ABC):
    """One environment as pure functions of a state, which may be any tree of arrays.

    The driver batches it, resets it and enforces `time_limit`.
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    time_limit: int | None = None
    # The task's goal space, for agents that were given none.
    goal_space: Goal | None = None
    # Its subgoals for h-DQN, likewise.
    subgoals: Sequence[Any] | None = None
    # A name for each entry of an observation's `wanted` and `done`.
    task_names: Sequence[str] | None = None
    # The entries of its info that are needs, which are then reported for any agent.
    signal_names: Sequence[str] = ()

    @abstractmethod
    def reset(self, key: Array) -> Any:
        """A starting state."""

    @abstractmethod
    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, Outcome]:
        """The next state, and how the step went."""

    @abstractmethod
    def observe(self, state: Any) -> Any:
        """What the agent sees, laid out as `observation_space` says."""

    def render(self, state: Any) -> np.ndarray:
        """An RGB picture of the state."""
        raise NotImplementedError(f"{type(self).__name__} does not render.")

    def locate(self, state: Any, subgoal: Any) -> tuple[float, float] | None:
        """The (row, column) of that picture at which to mark a subgoal, if it has a place.

        The subgoal is a name, or the flat observation as it would be there.
        """
        return None

    def compute_reward(self, achieved_goal: Any, desired_goal: Any) -> Any:
        """For goal tasks: the reward of reaching `achieved_goal`. Takes batches."""
        raise NotImplementedError(f"{type(self).__name__} is not a goal task.")


class Step(NamedTuple):
    """One step as an agent sees it, whichever driver made it."""

    observation: Array  # flat, and from before any reset
    reward: Array
    terminated: Array
    truncated: Array
    has_success: Array  # whether the task said on this step if it has succeeded
    is_success: Array
    signals: Array  # the entries of info that the agent asked for
