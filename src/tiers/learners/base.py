"""What all learners do: start, act, and update on a batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.trees import typed_like
from tiers.core.agent import Mean


class Mix(NamedTuple):
    """How an agent within `Needs` is to weigh its objectives."""

    shares: Array  # of the reward, and then of each need
    pressing: Array  # flags the needs that count in full, however little is left to gain


class Transitions(NamedTuple):
    """A batch for a learner of continuous actions."""

    inputs: Array
    action: Array
    reward: Array
    discount: Array  # zero where there is nothing to bootstrap from
    next_inputs: Array


@dataclass(frozen=True, kw_only=True)
class Learner(ABC):
    """It knows nothing of environments, goals or replay. Its agent sets these three fields."""

    metrics: ClassVar[tuple[str, ...]] = ("critic_loss", "value")

    inputs: int = 0
    actions: int = 0
    value_range: tuple[float, float] | None = None  # of all returns, where that is known

    @abstractmethod
    def init(self, generator: np.random.Generator) -> Any:
        """Its state, as a tree of arrays."""

    @abstractmethod
    def policy_parameters(self, state: Any, *, training: bool) -> Any:
        """The part of the state that `act` needs."""

    @abstractmethod
    def act(self, parameters: Any, inputs: Array, key: Any) -> Array:
        """An action for each row of inputs. With None for `key` it does not explore."""

    @abstractmethod
    def update(self, state: Any, batch: Any, key: Array) -> tuple[Any, Mapping[str, Array]]:
        """The state after one step of learning, and a number for each of `metrics`."""


def repeat(
    update: Callable[[Array, Any], tuple[Any, Mapping[str, Array]]],
    state: Any,
    count: Any,
    metrics: Sequence[str],
) -> tuple[Any, dict[str, Mean]]:
    """The state after `count` turns of `update(index, state)`, and the means of its `metrics`."""

    def turn(index: Array, loop: tuple[Any, Array]) -> tuple[Any, Array]:
        state, measured = update(index, loop[0])
        values = jnp.array([measured[name] for name in metrics], jnp.float32)
        return typed_like(state, loop[0]), loop[1] + values

    state, totals = jax.lax.fori_loop(
        np.int32(0), count, turn, (state, np.zeros(len(metrics), "f4"))
    )
    return state, {name: Mean(totals[index], count) for index, name in enumerate(metrics)}


def by_level(levels: Sequence[Mapping[str, Mean]]) -> dict[str, Mean]:
    """Each level's metrics, as NAME_LEVEL."""
    names = dict.fromkeys(name for own in levels for name in own)
    return {f"{n}_{level}": own[n] for n in names for level, own in enumerate(levels) if n in own}
