"""What the drivers ask of an agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from jax import Array

from tiers.core.env import Step
from tiers.core.options import Configured, option, settled
from tiers.errors import TaskError
from tiers.spaces.actions import BoxActions
from tiers.spaces.observations import Observations, check_size
from tiers.spaces.spec import Spec

if TYPE_CHECKING:
    from tiers.envs.task import Task


class Mean(NamedTuple):
    """A metric on its way to being averaged. Arrays are summed, and a count of 0 is no value."""

    total: Any
    count: Any


# By name. A plain number or array stands for its own mean.
Metrics = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Agent(Configured, ABC):
    """An algorithm: immutable options, and pure methods over three kinds of state.

    *Learners* are shared by all environments, a small *carry* lasts an episode, and *replay* is
    large. Each is a tree of arrays. `start`, `act` and `observe` see one environment; `store` and
    `measure` get records with a leading axis of environments. `protocols` has what it may add.
    """

    default_steps: ClassVar[int] = 100_000
    action_kinds: ClassVar[tuple[type, ...]] = (BoxActions,)
    uses_reward: ClassVar[bool] = True
    tabular: ClassVar[bool] = False  # It multiplies no matrices.
    sees_images: ClassVar[bool] = False  # So it may be given larger arrays.

    envs: int = option(1, "environments stepped side by side", 1, 4096)
    rollout: int = option(25, "steps of each environment between rounds of learning", 1, 10_000)
    report_every: int = option(1000, "steps between rows of metrics", 1, 10**9)
    bfloat16: bool | None = option(
        None, "round the factors of large products while learning; if unset, in bundled code"
    )

    # The task's spaces, which training sets. Every method below `resolved` may read them.
    spec: Spec = field(default=None, repr=False)  # type: ignore[assignment]

    def resolved(self, task: Task) -> dict[str, Any]:
        """The options that depend on the task. They are saved with the others."""
        return {}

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
        """The learners, and empty replay."""

    @abstractmethod
    def policy_parameters(self, learners: Any, *, training: bool) -> Any:
        """The part of the learners that `act` needs: in training, or as a policy to keep."""

    @abstractmethod
    def start(self) -> Any:
        """The carry at the start of an episode."""

    @abstractmethod
    def act(self, parameters: Any, carry: Any, observation: Array, key: Any) -> tuple[Any, Array]:
        """The new carry, and an action: values in [-1, 1], or the index of a discrete one.

        With None for `key` it does not explore.
        """

    @abstractmethod
    def observe(self, carry: Any, step: Step) -> tuple[Any, Any]:
        """The new carry, and the step's records."""

    @abstractmethod
    def store(self, replay: Any, records: Any) -> Any:
        """Replay with the records in it."""

    @abstractmethod
    def learn(self, learners: Any, replay: Any, steps: Array, key: Array) -> tuple[Any, Metrics]:
        """The learners after the rollout that ended at `steps`, and what to report of that."""

    def measure(self, records: Any) -> Metrics:
        """What to report of a step."""
        return {}

    def fitted(self, task: Task) -> Self:
        """This agent with every option settled, and the task's spaces."""
        if not isinstance(task.spec.actions, self.action_kinds):
            raise TaskError(
                f"{self.name} needs discrete actions, and those of {task.name} are continuous. "
                "Train hac, td3 or ppo, or wrap it in gymnasium.wrappers.DiscretizeAction."
                if isinstance(task.spec.actions, BoxActions)
                else f"{self.name} needs continuous actions, and those of {task.name} are "
                "discrete. Discrete actions are for hierq and hdqn, or the flat q, dqn and ppo."
            )
        for image in () if self.sees_images else task.spec.observations.images:
            check_size(image.shape)
        return settled(replace(self, spec=task.spec, **self.resolved(task)))


def signals_read(agent: Agent) -> tuple[str, ...]:
    """Its own, and then the task's others, which are only reported."""
    return tuple(dict.fromkeys([*agent.signal_names, *agent.spec.signals]))


def whole_rollouts(agent: Agent, steps: int) -> int:
    """Rounded up to a rollout of every environment."""
    rollout = agent.envs * agent.rollout
    return -(-steps // rollout) * rollout


def stride(agent: Agent) -> int:
    """Steps between reports."""
    return whole_rollouts(agent, agent.report_every)
