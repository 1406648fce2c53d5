"""Stochastic policies. Each reads a network's outputs, whose last axis is its parameters."""

import math
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import betaln, digamma

from tiers.core import random

_HALF_LOG_TAU = 0.5 * math.log(math.tau)
_EDGE = 1e-6
_NEVER = -1e30  # as a log probability, which can still be multiplied by 0


class Distribution(Protocol):
    def __init__(self, outputs: Array) -> None: ...
    def sample(self, key: Array) -> Array: ...
    def likeliest(self) -> Array: ...
    def log_probability(self, action: Array) -> Array: ...
    def entropy(self) -> Array: ...


class Gaussian:
    """Means, then log deviations. Samples are unbounded, and are clipped only when carried out."""

    def __init__(self, outputs: Array) -> None:
        self.mean, self.log_deviation = jnp.split(outputs, 2, axis=-1)

    def sample(self, key: Array) -> Array:
        return self.mean + jnp.exp(self.log_deviation) * random.normal(key, self.mean.shape)

    def likeliest(self) -> Array:
        return self.mean

    def log_probability(self, action: Array) -> Array:
        score = (action - self.mean) * jnp.exp(-self.log_deviation)
        return -(score**2 / 2 + self.log_deviation + _HALF_LOG_TAU).sum(-1)

    def entropy(self) -> Array:
        return (self.log_deviation + (0.5 + _HALF_LOG_TAU)).sum(-1)


class Beta:
    """Stretched over [-1, 1]. Both shapes stay above 1, so it has one peak."""

    def __init__(self, outputs: Array) -> None:
        self.alpha, self.beta = jnp.split(1 + jax.nn.softplus(outputs), 2, axis=-1)

    def sample(self, key: Array) -> Array:
        return 2 * jax.random.beta(key, self.alpha, self.beta, dtype=jnp.float32) - 1

    def likeliest(self) -> Array:
        # The peak, unlike the mean, can reach a bound.
        return (self.alpha - self.beta) / jnp.maximum(self.alpha + self.beta - 2, _EDGE)

    def log_probability(self, action: Array) -> Array:
        share = jnp.clip((action + 1) / 2, _EDGE, 1 - _EDGE)
        shape = (self.alpha - 1) * jnp.log(share) + (self.beta - 1) * jnp.log1p(-share)
        return (shape - betaln(self.alpha, self.beta) - math.log(2)).sum(-1)

    def entropy(self) -> Array:
        a, b = self.alpha, self.beta
        spread = (a + b - 2) * digamma(a + b) - (a - 1) * digamma(a) - (b - 1) * digamma(b)
        return (betaln(a, b) + spread + math.log(2)).sum(-1)


class Categorical:
    log_allowed: Array

    def __init__(self, outputs: Array) -> None:
        self.logs = jax.nn.log_softmax(outputs)

    def within(self, allowed: Array) -> Categorical:
        """Its `log_allowed` is that of the probability which those actions had."""
        logs = jnp.where(allowed, self.logs, _NEVER)
        within = Categorical(logs)
        within.log_allowed = jax.nn.logsumexp(logs, -1)
        return within

    def sample(self, key: Array) -> Array:
        return jax.random.categorical(key, self.logs).astype(jnp.int32)

    def likeliest(self) -> Array:
        return self.logs.argmax(-1).astype(jnp.int32)

    def log_probability(self, action: Array) -> Array:
        return (self.logs * jax.nn.one_hot(action, self.logs.shape[-1], dtype=jnp.float32)).sum(-1)

    def entropy(self) -> Array:
        return -(jnp.exp(self.logs) * self.logs).sum(-1)


DISTRIBUTIONS: dict[Any, type[Distribution]] = {
    "gaussian": Gaussian,
    "beta": Beta,
    "categorical": Categorical,
}
