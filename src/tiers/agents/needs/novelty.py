"""A rewarding agent that counts what the acting agent has seen, and pays for what is new.

An observation falls in a *cell*. The first visit to a cell in an episode earns a bonus, which
fades as episodes come to end in a reward. It is larger for a *feat*: a change of the discrete
entries that is new to the episode too. Opening a door is one; dropping a key once more is not.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.networks.normaliser import Normaliser
from tiers.replay.steps import Transition
from tiers.spaces.observations import Observations
from tiers.spaces.parts import MaskPart

_SLOT_BITS, _EPISODE_SLOTS = 18, 4096
_MOST_AXES, _CELLS_IN_A_DEVIATION, _MOST_VALUES = 4, 3, 64
# The bonus, in mean and in largest sizes of the reward. The first outweighs what every step costs,
# but shrinks as episodes come to the cell. The second lasts, and is too small to rival the reward.
_OF_MEAN, _OF_LARGEST = 3.0, 0.0005
# A feat's worth in lasting bonuses. It is so many times more as its action has fewer to its name.
_FEAT, _MOST_TIMES = 3, 40
_BARRIER = 0.02
_STEPS_MEMORY, _EPISODES_MEMORY = 5000, 20


class Seen(NamedTuple):
    visits: Array  # by slot: the episodes that came to its cells
    marks: Array  # by environment and slot: a hash of the latest cell, and of its episode
    episodes: Array  # by environment
    moments: Normaliser  # of the continuous entries
    mean_reward: Array  # in size
    largest_reward: Array
    paid: Array  # the share of recent episodes that ended in a reward
    feats: Array  # by discrete action


class Novelty:
    def __init__(self, layout: Observations, envs: int, discrete_actions: int = 0) -> None:
        self._envs, self._actions, generator = envs, discrete_actions, np.random.default_rng(0)
        kinds = np.concatenate([_kinds(part) for part in layout.parts])
        self._exact, self._continuous = np.flatnonzero(kinds == 0), np.flatnonzero(kinds == 1)
        count = len(self._continuous)
        # Among many entries every step would be new, so a few random mixes stand for them.
        self._axes = np.eye(count, dtype=np.float32)
        if count > _MOST_AXES:
            self._axes = (generator.normal(size=(count, _MOST_AXES)) / count**0.5).astype("f4")
        size = len(self._exact) + self._axes.shape[1] + count
        self._factors = generator.integers(2**32, size=size, dtype=np.uint32) | 1

    def init(self) -> Seen:
        tables = np.zeros(2**_SLOT_BITS, "f4"), np.zeros((self._envs, _EPISODE_SLOTS), np.uint32)
        rest = np.ones(self._envs, np.uint32), Normaliser.empty(len(self._continuous))
        return Seen._make((*tables, *rest, *np.zeros(3, "f4"), np.ones(self._actions, "f4")))

    def pay(self, seen: Seen, step: Transition) -> tuple[Seen, Array]:
        """The bonus for one step of each environment."""
        moments = seen.moments.update(step.next_observation[:, self._continuous])
        cell = self._cells(moments, step.next_observation)
        slot, worth, feats = cell >> (32 - _SLOT_BITS), jnp.ones(self._envs), seen.feats
        marks, is_new = _marked(seen.marks, cell, seen.episodes)
        if self._actions:
            marks, is_feat = _marked(marks, self._changes(step), seen.episodes)
            feats = feats.at[step.action].add(is_feat & is_new)
            worth += _FEAT * is_feat * jnp.minimum(feats.max() / feats[step.action], _MOST_TIMES)

        size, ended = abs(step.reward), step.terminated | step.truncated
        rate = self._envs / jnp.minimum(moments.count, max(_STEPS_MEMORY, self._envs))
        mean = seen.mean_reward + rate * (size.mean() - seen.mean_reward)
        largest = jnp.maximum(seen.largest_reward, size.max())
        change = (ended * ((step.terminated & (step.reward > 0)) - seen.paid)).sum()
        paid = seen.paid + change / jnp.maximum(ended.sum(), _EPISODES_MEMORY)
        unit = jnp.where(largest > 0, largest, 1)
        bonus = _OF_MEAN * mean / (seen.visits[slot] + 1) + _OF_LARGEST * unit * worth
        tables = seen.visits.at[slot].add(is_new), marks
        seen = Seen(*tables, seen.episodes + ended, moments, mean, largest, paid, feats)
        return seen, bonus * is_new * (1 - paid)

    def barrier(self, seen: Seen) -> Array:
        """For PPO. An action that is of use only deep in the task must not die out before then."""
        # Noise slows an easy task, so it starts lower.
        return _BARRIER * (1 - seen.paid) * jnp.minimum(0.4 + seen.moments.count / 1e6, 1)

    def close_episodes(self, seen: Seen) -> Seen:
        return seen._replace(episodes=seen.episodes + 1)

    def _cells(self, moments: Normaliser, observations: Array) -> Array:
        # Scales are powers of two, so that cells stay put while the moments drift.
        powers = jnp.round(jnp.log2(moments.variance + 1e-30) / 2)[None]
        places = (observations[:, self._continuous] * 2**-powers) @ self._axes
        places = jnp.floor(jnp.clip(_CELLS_IN_A_DEVIATION * places, -1e9, 1e9))
        pieces = observations[:, self._exact], places, jnp.tile(powers, (len(places), 1))
        return self._hash(jnp.concatenate(pieces, axis=1))

    def _changes(self, step: Transition) -> Array:
        before, after = step.observation[:, self._exact], step.next_observation[:, self._exact]
        return self._hash((before != after) * (_MOST_VALUES * before + after)) + 1

    def _hash(self, rows: Array) -> Array:
        values = rows.astype(np.int32).astype(np.uint32)
        total = (values * self._factors[None, : rows.shape[1]]).sum(1, dtype=np.uint32)
        return (total ^ (total >> 15)) * np.uint32(0x9E3779B1)


def _marked(marks: Array, hashes: Array, episodes: Array) -> tuple[Array, Array]:
    """With a hash for each environment; and whether that is new to its episode."""
    place = np.arange(len(hashes)), hashes % _EPISODE_SLOTS
    return marks.at[place].set(hashes + episodes), marks[place] != hashes + episodes


def _kinds(part: Any) -> np.ndarray:
    """For each entry: 0 if it must match exactly, 1 if it is continuous, and 2 for text."""
    if part.ranges:
        return np.array([count > _MOST_VALUES for _, count in part.ranges], int)
    return np.full(
        part.size,
        0 if part.categories or part.codes or isinstance(part, MaskPart) else 1 + part.is_text,
    )
