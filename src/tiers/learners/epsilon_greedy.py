"""Exploration among discrete actions."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tiers.core import random

EPSILON_HINTS = {"unseen": "a higher --epsilon or more --epsilon-steps"}


def epsilon_greedy(values: Array, epsilon: Any, key: Any, allowed: Any = True) -> Array:
    """The best action. With a key, ties fall at random, and with chance `epsilon` any allowed."""
    if key is None:
        return values.argmax().astype(jnp.int32)
    draw, order = jax.lax.split(random.uniform(key, (1 + len(values),)), (1, len(values)))
    drawn_from = jnp.where(draw < epsilon, allowed, values == values.max())
    return jnp.where(drawn_from, order, -1).argmax().astype(jnp.int32)


def annealed_epsilon(agent: Any, steps: Array) -> Array:
    """By the agent's options."""
    return jnp.maximum(agent.epsilon, 1 - steps * ((1 - agent.epsilon) / agent.epsilon_steps))
