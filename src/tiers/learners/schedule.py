"""When an agent that learns from replay makes its updates."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array


def updates_due(
    agent: Any, rates: tuple[float, ...], owed: Array, steps: Array, has_data: Array
) -> tuple[Array, Array]:
    """Each level's updates for this round, and the fraction of one that is left over.

    `rates` are each level's updates for an environment step. The rest is in the agent's options.
    """
    earned: Any = np.array(rates, np.float32) * (agent.envs * agent.rollout)
    if agent.early_updates:
        early = steps - agent.warmup < agent.early_updates
        earned = earned + early * np.float32(agent.envs * agent.rollout)
    # A level without data takes no update at all: even a zero gradient would move Adam.
    learns = np.arange(len(rates)) >= getattr(agent, "frozen_levels", 0)
    owed += ((steps >= agent.warmup) & has_data & learns) * earned
    counts = owed.astype(jnp.int32)
    return counts, owed - counts
