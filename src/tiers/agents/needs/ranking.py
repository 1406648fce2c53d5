"""The weights that keep needs in their order, and the episodes by which they are set.

Exploration breaks needs that the policy itself would meet. So some episodes are *checks*, played
without it, and a need's weight rises while those break it more often than they have to.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.agents.needs.limits import PROBED, Edges, no_limits
from tiers.core import random
from tiers.learners.base import Mix

_CHECKED = 0.2  # of episodes
_LONGEST_CHECK = 1000  # steps, so that an endless task has them too
# A need's weight against all below it, as a logarithm. The last need's starts at 0.
_FIRST, _LEAST, _MOST = 2.0, -2.0, 4.5
_RISE, _FALL, _SLOWING = 0.2, 0.08, 10  # in a round, at the most; and see `Ranking.caution`
_TOLERANCE = 0.02  # The weight falls while fewer checks fail.
_STRUGGLING = 0.1  # the share of failed checks at which lower needs may not limit the actions
_SLACK_USED = 0.6  # what it aims at, to stay within the whole
_MEMORY, _WORSE = 30, 1.05  # in checks; and the ratio to its best at which a need is worse
_CHECKS_A_ROUND = 4  # that count towards that memory, since the policy needs rounds to answer
_QUIET = 2000  # steps
_HEAD_START = 150  # checks


class Check(NamedTuple):
    """An episode so far."""

    is_on: Array
    steps: Array
    shortfall: Array  # for each need, the sum of 1 - signal
    action: Array  # the latest, as carried out
    probed: Array  # That lay beyond the limits.

    @classmethod
    def start(cls, count: int, no_action: np.ndarray) -> Self:
        shortfall = np.zeros(count, np.float32)
        return cls._make((np.False_, np.int32(0), shortfall, no_action, np.False_))

    def drawn(self, key: Array) -> tuple[Check, Array]:
        """Also whether this step ignores the limits."""
        draws = random.uniform(key, (2,))
        is_on = jnp.where(self.steps == 0, draws[0] < _CHECKED, self.is_on)
        return self._replace(is_on=is_on), ~is_on & (draws[1] < PROBED)

    def observe(self, signals: Array, ended: Array) -> tuple[Check, Note]:
        steps, shortfall = self.steps + 1, self.shortfall + (1 - signals)
        is_over = ended | (steps == _LONGEST_CHECK)
        results = jnp.stack([jnp.ones_like(shortfall), shortfall > 0, shortfall / steps])
        check = self._replace(steps=steps * ~is_over, shortfall=shortfall * ~is_over)
        return check, Note(results * (is_over & self.is_on), self.action, signals == 1, self.probed)


class Note(NamedTuple):
    """Of a step."""

    results: Array  # Zeros until a check ends; see `Evidence`.
    action: Array
    met: Array
    probed: Array


class Evidence(NamedTuple):
    steps: Array  # into this rollout
    # Of its checks, for each need: their count, those that broke it, and their mean shortfalls.
    results: Array
    unbroken: Array  # steps since each need was broken
    edges: Any  # of continuous actions

    @classmethod
    def start(cls, count: int, actions: int) -> Self:
        zeros = np.zeros((3, count), np.float32), np.zeros(count, np.float32)
        return cls._make((np.int32(0), *zeros, Edges.start(count, actions) if actions else None))

    def update(self, notes: Note, rollout: int) -> Evidence:
        results = self.results * (self.steps > 0) + notes.results.sum(0)
        edges = self.edges and self.edges.update(notes.action, notes.met)
        unbroken = (self.unbroken + len(notes.met)) * (notes.met | notes.probed[:, None]).all(0)
        return Evidence((self.steps + 1) % rollout, results, unbroken, edges)


class Ranking(NamedTuple):
    log_odds: Array  # of each need's weight against all below it
    # It divides the fall, and grows with each rise, so that the weight comes to rest. The first
    # climb does not count, since the policy then had everything to learn.
    caution: Array
    checks: Array
    recent: Array  # rows of the share of checks that broke each need, and their mean shortfall
    best: Array  # likewise, as far as the greatest weight has brought them; 0 until then
    pressed: Array  # It has needed that weight, so no lower need may limit the actions.
    alone: Array  # It has a head start: nothing below it is pursued yet.
    limits: Any

    @classmethod
    def start(cls, count: int, actions: int) -> Self:
        weights = np.array([_FIRST] * (count - 1) + [0], np.float32), np.zeros(count, np.float32)
        levels = np.zeros((2, 2, count), np.float32)
        rest = *np.zeros((2, count), bool), no_limits(actions) if actions else None
        return cls._make((*weights, np.float32(0), *levels, *rest))

    @property
    def weights(self) -> Array:
        return 1 / (1 + jnp.exp(-self.log_odds))

    def mix(self, evidence: Evidence) -> Mix:
        """By w₁A₁ + (1 - w₁)(w₂A₂ + (1 - w₂)(… A))."""
        # While nothing breaks a need, all that its value can add is noise.
        weights = jnp.where(self.alone, 1, self.weights) * (evidence.unbroken < _QUIET)
        left = jnp.cumprod(jnp.append(np.float32(1), 1 - weights))
        return Mix(jnp.append(left[-1], left[:-1] * weights), self.pressed)

    def update(self, evidence: Evidence, slack: np.ndarray, is_early: Array) -> Ranking:
        count = evidence.results[0, 0]
        means, checks = evidence.results[1:] / jnp.maximum(count, 1), self.checks + count
        rate = jnp.minimum(count, _CHECKS_A_ROUND) / _MEMORY
        rate = jnp.maximum(rate, count / jnp.maximum(checks, 1))
        recent = self.recent + rate * (means - self.recent)
        at_most = self.log_odds > _MOST - _RISE
        best = jnp.minimum(self.best + at_most[None] * rate * (recent - self.best), recent)

        unmet = means[0] - np.maximum(_SLACK_USED * slack, _TOLERANCE) - (slack == 1)
        worse = (recent / (best + 1e-9)).max(0) - _WORSE
        error = jnp.where(best[0] > _TOLERANCE, jnp.minimum(unmet, worse), unmet)
        # Within a slack, checks are meant to fail, so a rise is no warning.
        fall = jnp.where(slack > 0, _FALL + _RISE * slack, _FALL / jnp.maximum(self.caution, 1))
        move = jnp.clip(_RISE * count * error, -fall, _RISE)
        move *= jnp.cumsum(self.alone) == self.alone
        log_odds = jnp.clip(self.log_odds + move, _LEAST, _MOST)
        risen = _SLOWING * jnp.maximum(log_odds - self.log_odds, 0)
        caution = jnp.where(self.caution > 0, self.caution + risen, move < 0)

        pressed = self.pressed | at_most
        fails = (recent[0] > slack + _STRUGGLING) | (checks == 0)
        # However light, a lower need can lead the policy away before it finds a higher one's best.
        alone = (fails & is_early & (checks < _HEAD_START)).at[-1].set(False)
        struggles = pressed | fails
        heeded = (slack == 0) & (jnp.cumsum(struggles) == struggles)
        limits = evidence.edges and evidence.edges.limits(heeded)
        return Ranking(log_odds, caution, checks, recent, best, pressed, alone, limits)
