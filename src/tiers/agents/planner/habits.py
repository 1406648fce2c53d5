"""What training has shown of the body and the task, by which both levels size what they do."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

# In steps, or for trust in edges.
_SPEED_MEMORY, _TRUST_MEMORY, _ROUTE_MEMORY = 2000, 100, 50_000


class Habits(NamedTuple):
    speed: Array  # in cells a step, along edges that have been walked
    trust: Array  # the share of those that it walks without a miss
    longest: Array  # of the routes from a start to a goal, in cells
    # The share of observations in which each entry is not 0, which weighs it as an input.
    # Normalised alone, what is seldom there, such as a contact force, would drown the rest.
    presence: Array

    @classmethod
    def start(cls, size: int) -> Self:
        return cls._make((*np.array([0, 0.5, 0], np.float32), np.ones(size, np.float32)))

    def update(self, steps: Any, progress: Array, seen_before: Array | None) -> Habits:
        """By a rollout's records. Without a count of the observations before, inputs stay."""
        news, presence = steps.news, self.presence
        if seen_before is not None:
            share = len(progress) / (seen_before + len(progress))
            presence += share * ((steps.stride.observation != 0).mean(0) - presence)
        tried = news.is_sure & (news.crossed | news.first_miss)
        return Habits(
            _towards(self.speed, progress, news.is_sure, _SPEED_MEMORY),
            _towards(self.trust, news.crossed, tried, _TRUST_MEMORY),
            jnp.maximum(self.longest * np.exp(-len(progress) / _ROUTE_MEMORY), news.length.max()),
            presence,
        )


def _towards(mean: Array, values: Array, counted: Array, memory: int) -> Array:
    count = counted.sum()
    news = (values * counted).sum() / jnp.maximum(count, 1)
    return news + (mean - news) * jnp.exp(-count / memory)
