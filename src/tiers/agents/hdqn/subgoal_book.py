"""h-DQN's account of its subgoals: how each has fared, and which are worth offering."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# The weight of one attempt in a subgoal's recent rate of success.
_RECENCY = 0.1
_OF_A_PICK = 0.1
_ORDER_RECENCY = 0.01


class Standing(NamedTuple):
    picked: Array
    reached: Array
    success_rate: Array

    @classmethod
    def empty(cls, subgoals: int) -> Self:
        return cls._make(np.zeros(subgoals, kind) for kind in (np.int32, np.int32, np.float32))

    def practice(self) -> Array:
        """Times reached. Misses count a little, so that a hopeless subgoal does not take over."""
        return self.reached.astype("f4") + np.float32(_OF_A_PICK) * self.picked.astype("f4")

    def add(self, closed: Array, reached: Array) -> Standing:
        """`closed` flags the subgoal, if any, whose attempt each environment has just ended."""
        attempts, successes = closed.sum(0), (closed & reached[:, None]).sum(0)
        kept = (1 - _RECENCY) ** attempts
        rate = kept * self.success_rate + (1 - kept) * successes / jnp.maximum(attempts, 1)
        return Standing(self.picked + attempts, self.reached + successes, rate)


class Order(NamedTuple):
    """When successful episodes first pass each subgoal. Recent ones count for more."""

    places: Array  # by environment: in its open episode, from 1; or 0
    passes: Array
    place_sums: Array
    wins: Array

    @classmethod
    def empty(cls, envs: int, subgoals: int) -> Self:
        return cls._make(
            np.zeros(x, np.float32) for x in ((envs, subgoals), subgoals, subgoals, ())
        )

    def add(self, arrivals: Array, first: Array, won: Array) -> Order:
        """One step of each environment."""
        places = self.places * ~first[:, None]
        places += (arrivals & (places == 0)) * (places.max(1, keepdims=True) + 1)
        kept, counted = (1 - _ORDER_RECENCY) ** won.sum(), places * won[:, None]
        gains = (counted > 0).sum(0), counted.sum(0), won.sum()
        return Order(places, *(kept * x + gain for x, gain in zip(self[1:], gains, strict=True)))


class Evidence(NamedTuple):
    """For finding subgoals in successful episodes (after McGovern and Barto, 2001)."""

    passed: Array  # by each environment's open episode
    passages: Array  # successful episodes that went through each candidate
    entrances: Array  # [to, from]: whether one has ever led straight to the other
    pay: Array  # reward and successes on arriving, summed
    endings: Array  # episodes that terminated there

    @classmethod
    def empty(cls, envs: int, candidates: int) -> Self:
        passages, pay, endings = np.zeros((3, candidates), np.float32)
        passed, entrances = (np.zeros((rows, candidates), bool) for rows in (envs, candidates))
        return cls._make((passed, passages, entrances, pay, endings))

    def add(
        self, before: Array, after: Array, reward: Array, won: Array, stops: Array, ended: Array
    ) -> Evidence:
        """One step of each environment. `before` and `after` flag the candidates that hold."""
        arrives, leaves = after & ~before, before & ~after
        to = arrives.argmax(1)
        # An arrival from no candidate is filed as one from itself.
        origin = jnp.where(leaves.any(1), leaves.argmax(1), to)
        return Evidence(
            passed=(self.passed | arrives) & ~ended[:, None],
            passages=self.passages + (self.passed & won[:, None]).sum(0),
            entrances=self.entrances.at[to, origin].max(arrives.any(1)),
            pay=self.pay + (arrives * (jnp.maximum(reward, 0) + won)[:, None]).sum(0),
            endings=self.endings + (arrives & stops[:, None]).sum(0),
        )

    def bottlenecks(self, count: int) -> Array:
        """The cells on either side of a door see all of its traffic, but over more ways in."""
        return _best(self.passages / jnp.maximum(self.entrances.sum(1), 1), count)

    def payers(self, count: int) -> Array:
        """Where every step costs, ending the episode is the only pay."""
        return _best(jnp.where(self.pay > 0, 1 + self.pay, 1 - 1 / (1 + self.endings)), count)


def _best(scores: Array, count: int) -> Array:
    """Flags up to `count` of the scores that are above zero."""
    highest, where = jax.lax.top_k(scores, min(count, len(scores)))
    return jnp.zeros(len(scores), bool).at[where].set(highest > 0)
