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
from tiers.errors import TaskError
from tiers.running.compiling import compile_for
from tiers.running.loop import typed_like


class Policy:
    """Acts without exploration. Call `reset` at the start of each episode."""

    def __init__(self, agent: Agent, weights: Any) -> None:
        self.agent, self.weights = agent, weights
        self._decode = agent.spec.actions.decoder()
        self.reset()

    def reset(self) -> None:
        self._carry: Any = None

    def __call__(self, observation: Any) -> Any:
        try:
            flat = self.agent.layout.flatten(observation)
        except (LookupError, TypeError, ValueError) as error:
            raise TaskError(
                f"The policy takes one observation like those it trained on ({error!r}). "
                "Note that env.reset() returns the pair (observation, info)."
            ) from error
        if self._carry is None:
            self._carry, choice = self._program(self._on_device, self.agent.start(), flat, True)
        else:
            self._carry, choice = self._program(self._on_device, self._carry, flat, False)
        return self._decode(np.asarray(choice))

    @property
    def subgoals(self) -> tuple[Any, ...]:
        """What each level is pursuing, lowest first. Empty until an episode's first action."""
        return () if self._carry is None else self.agent.pursuits(self._carry)

    @property
    def figures(self) -> dict[str, float]:
        """Of the episode so far: for TLA, its `decisions` and its share of `repeated` actions."""
        return {} if self._carry is None else self.agent.episode_figures(self._carry)

    @cached_property
    def _on_device(self) -> Any:
        return jax.device_put(self.weights)

    @cached_property
    def _program(self) -> Callable[..., Any]:
        return _compile(self.agent)


@lru_cache(maxsize=16)
def _compile(agent: Agent) -> Callable[..., Any]:
    weights = agent.untrained_policy()
    observation = np.zeros(agent.layout.size, np.float32)
    return compile_for(
        partial(next_choice, agent), weights, agent.start(), observation, True, donate=1
    )


def next_choice(agent: Agent, weights: Any, carry: Any, observation: Array, first: Array) -> Any:
    """The new carry and the choice. The observation is all that it hears of its last step."""
    no = jnp.asarray(False)
    signals = jnp.zeros(len(agent.signal_names), jnp.float32)
    observed, _ = agent.observe(carry, Step(observation, jnp.float32(0), no, no, no, no, signals))
    carry = jax.tree.map(partial(jnp.where, first), carry, observed)
    chosen = agent.act(weights, carry, observation, None)
    return typed_like(chosen, (agent.start(), agent.spec.actions.no_choice()))
