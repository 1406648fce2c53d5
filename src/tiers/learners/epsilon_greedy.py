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
    draw, order = _draws(values, key)
    drawn_from = jnp.where(draw < epsilon, allowed, values == values.max())
    return jnp.where(drawn_from, order, -1).argmax().astype(jnp.int32)


def is_random(values: Array, epsilon: Any, key: Any) -> Array:
    """Whether `epsilon_greedy` explores with that key."""
    return _draws(values, key)[0][0] < epsilon


def _draws(values: Array, key: Array) -> Any:
    return jax.lax.split(random.uniform(key, (1 + len(values),)), (1, len(values)))


def best_allowed(values: Array, epsilon: Any, key: Any, allowed: Array | None) -> Array:
    """As `epsilon_greedy`, within a mask if there is one."""
    return epsilon_greedy(
        among(values, allowed), epsilon, key, True if allowed is None else allowed
    )


def among(values: Array, allowed: Array | None) -> Array:
    """`allowed` has the leading axes of `values`. The others' are as low as can be."""
    if allowed is None:
        return values
    return jnp.where(
        allowed.reshape(*allowed.shape, *[1] * (values.ndim - allowed.ndim)), values, -jnp.inf
    )


def annealed_epsilon(agent: Any, steps: Array) -> Array:
    """By the agent's options."""
    return jnp.maximum(agent.epsilon, 1 - steps * ((1 - agent.epsilon) / agent.epsilon_steps))
