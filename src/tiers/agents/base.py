"""What the drivers ask of an agent."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jax import Array

from tiers.agents.options import Configured, option
from tiers.envs.actions import Actions
from tiers.envs.protocol import Step
from tiers.envs.spaces import Observations, Spec
from tiers.envs.task import Task
from tiers.errors import TaskError


class Means(NamedTuple):
    """Metrics on their way to being averaged. A metric with a count of zero has no value."""

    totals: Array
    counts: Array


@dataclass(frozen=True, kw_only=True)
class Agent(Configured, ABC):
    """An algorithm: an immutable configuration with pure methods.

    It keeps three kinds of state apart. *Learners* are shared by all environments, a small *carry*
    lasts an episode, and *memory* is large. `start`, `act` and `observe` see one environment;
    `store` and `measure` get records with a leading axis of environments.
    """

    default_steps: ClassVar[int] = 100_000
    action_kinds: ClassVar[tuple[type, ...]] = (Actions,)
    uses_reward: ClassVar[bool] = True
    tabular: ClassVar[bool] = False
    # What to try, for each symptom that running/diagnosis.py knows.
    mends: ClassVar[dict[str, str]] = {}

    envs: int = option(1, "environments stepped side by side", 1, 4096)
    rollout: int = option(25, "steps of each environment between rounds of learning", 1, 10_000)
    report_every: int = option(1000, "steps between rows of metrics", 1, 10**9)

    # Set by `fitted`. The methods below need it.
    spec: Spec = field(default=None, repr=False)  # type: ignore[assignment]

    def fitted(self, task: Task) -> Self:
        """This agent with everything that depends on the task filled in and checked."""
        if not isinstance(task.spec.actions, self.action_kinds):
            raise TaskError(
                f"{self.name} needs discrete actions, and those of {task.name} are continuous. "
                "Train hac, td3 or ppo, or wrap it in gymnasium.wrappers.DiscretizeAction."
                if isinstance(task.spec.actions, Actions)
                else f"{self.name} needs continuous actions, and those of {task.name} are "
                "discrete. Discrete actions are for hierq and hdqn, or the flat q, dqn and ppo."
            )
        return replace(self, spec=task.spec, **self.resolved(task))

    def resolved(self, task: Task) -> dict[str, Any]:
        """The options that depend on the task."""
        return {}

    @property
    def stride(self) -> int:
        """Steps between reports."""
        return self.rounded_up(self.report_every)

    def rounded_up(self, steps: int) -> int:
        """To a whole rollout of every environment."""
        rollout = self.envs * self.rollout
        return math.ceil(steps / rollout) * rollout

    @property
    def depth(self) -> int:
        """Levels that each pursue a goal, set by the one above or by the task."""
        return 1

    @property
    def frozen(self) -> int:
        """How many of the lowest levels do not learn."""
        return 0

    @property
    def value_bounds(self) -> tuple[tuple[float, float], ...]:
        """The range of `value_L`, for those of the lowest levels that have one."""
        return ()

    @property
    def has_own_target(self) -> bool:
        """Whether it pursues a goal that the user chose, which `at_target` then tests."""
        return False

    def at_target(self, observations: Any) -> Any:
        """For each flat observation, in NumPy or JAX."""
        raise NotImplementedError

    @property
    def success_metric(self) -> str:
        """The metric by which the diagnosis judges it."""
        return "reached_target" if self.has_own_target else "success"

    @property
    def layout(self) -> Observations:
        """How an observation becomes the vector that `act` and `observe` get."""
        return self.spec.observations

    @property
    def signal_names(self) -> tuple[str, ...]:
        """What `observe` wants from each step's info, as `Step.signals`."""
        return ()

    @abstractmethod
    def init(self, generator: np.random.Generator) -> tuple[Any, Any]:
        """Learners and memory, as NumPy arrays. Memory is all zeros."""

    @abstractmethod
    def acting(self, learners: Any, *, training: bool) -> Any:
        """The part of the learners that `act` needs: in training, or as a policy to keep."""

    def untrained_policy(self) -> Any:
        """Weights with the names and shapes of a kept policy."""
        return self.acting(self.init(np.random.default_rng(0))[0], training=False)

    @abstractmethod
    def start(self) -> Any:
        """The carry at the start of an episode, as NumPy arrays."""

    @abstractmethod
    def act(self, acting: Any, carry: Any, observation: Array, key: Any) -> tuple[Any, Array]:
        """The new carry, and an action: values in [-1, 1], or the index of a discrete one.

        With None for `key` it does not explore.
        """

    @abstractmethod
    def observe(self, carry: Any, step: Step) -> tuple[Any, Any]:
        """The new carry, and the step's records."""

    @abstractmethod
    def store(self, memory: Any, records: Any) -> Any:
        """Memory with the records in it."""

    def close_episodes(self, memory: Any) -> Any:
        """Memory, in NumPy, as if every open episode had been cut off."""
        return memory

    @abstractmethod
    def learn(self, learners: Any, memory: Any, steps: Array, key: Array) -> tuple[Any, Means]:
        """The learners after the rollout that ended at `steps`, and the `learning_metrics`."""

    @property
    @abstractmethod
    def learning_metrics(self) -> tuple[str, ...]:
        """The names of what `learn` reports."""

    @property
    def record_metrics(self) -> tuple[str, ...]:
        """The names of what `measure` reports."""
        return ()

    def measure(self, records: Any) -> Means:
        return Means._make(np.zeros((2, 0), np.float32))

    def pursuits(self, carry: Any) -> tuple[Any, ...]:
        """What each level is pursuing, lowest first, in the environment's units."""
        return ()

    def imagined(self, level: int, pursuit: Any, observation: np.ndarray) -> Any:
        """The flat observation as it would be at one of `pursuits`; or the pursuit's name."""
        if isinstance(pursuit, str):
            return pursuit
        imagined = observation.copy()
        imagined[self.steered(level, pursuit)] = pursuit
        return imagined

    def steered(self, level: int, pursuit: Any) -> Any:
        """Where the entries of a pursuit lie in the flat observation."""
        raise NotImplementedError

    def episode_figures(self, carry: Any) -> dict[str, float]:
        """What evaluation reports of a policy's episode, beside return, success and length."""
        return {}

    def counts(self, learners: Any, memory: Any) -> dict[str, Any]:
        """Arrays that sum up the training so far. They are saved beside the policy."""
        return {}

    def experience(self, counts: dict[str, np.ndarray]) -> dict[str, Any]:
        """`counts`, by the environment's own states and names."""
        return counts
