"""A trained policy, for the environment's own observations and actions."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.agents.base import Agent
from tiers.envs.protocol import Step
from tiers.envs.spaces import ActionDecoder
from tiers.errors import TaskError
from tiers.running.compiling import compile_for


class Policy:
    """Acts without exploration. Call `reset` at the start of each episode."""

    def __init__(self, agent: Agent, weights: Any) -> None:
        self._agent, self._weights = agent, weights
        self._decode = ActionDecoder(agent.spec.actions)
        self.reset()

    def reset(self) -> None:
        self._carry: Any = None

    def __call__(self, observation: Any) -> Any:
        try:
            flat = self._agent.spec.observations.flatten(observation)
        except (LookupError, TypeError, ValueError) as error:
            raise TaskError(
                f"The policy takes one observation like those it trained on ({error!r}). "
                "Note that env.reset() returns the pair (observation, info)."
            ) from error
        if self._carry is None:
            self._carry, choice = self._program(self._on_device, self._agent.start(), flat, True)
        else:
            self._carry, choice = self._program(self._on_device, self._carry, flat, False)
        return self._decode(np.asarray(choice))

    @property
    def subgoals(self) -> tuple[np.ndarray, ...]:
        """What each level is pursuing, lowest first. Empty until an episode's first action."""
        return () if self._carry is None else self._agent.subgoals(self._carry)

    @cached_property
    def _on_device(self) -> Any:
        return jax.device_put(self._weights)

    @cached_property
    def _program(self) -> Callable[..., Any]:
        return _compile(self._agent)


@lru_cache(maxsize=16)
def _compile(agent: Agent) -> Callable[..., Any]:
    weights = agent.untrained_policy()
    observation = np.zeros(agent.spec.observations.size, np.float32)
    return compile_for(partial(_act, agent), weights, agent.start(), observation, True, donate=1)


def _act(agent: Agent, weights: Any, carry: Any, observation: Array, first: Array) -> Any:
    # An observation is all that a deployed policy hears of its last step.
    no = jnp.asarray(False)
    observed, _ = agent.observe(carry, Step(observation, jnp.float32(0), no, no, no, no))
    carry = jax.tree.map(partial(jnp.where, first), carry, observed)
    return agent.act(weights, carry, observation, None)
