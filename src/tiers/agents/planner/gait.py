"""The lower level: what it sees, and the transitions from which it learns to follow a heading.

It sees the way to its waypoint and not where it is, so one gait serves everywhere. Ways and moves
are counted in cells.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.learners.base import Transitions
from tiers.replay.attempts import AttemptBuffer

_LARGEST_INPUT, _HEADING_GAIN, _BLUR = 4.0, 2.0, 0.05
# For a step at the pace. With much less, the optimizer's own jitter drowns what actions change.
_PAY = 4.0
_PAY_BEYOND_THE_PACE, _PAY_ON_ARRIVAL = 0.1, 0.5
_LATELY, _ODD = 25, 2.4  # steps, and deviations
_TURN = 0.08  # the deviation of the next heading from this one


class Stride(NamedTuple):
    """One step of the gait."""

    observation: Array
    way: Array
    action: Array  # as carried out
    move: Array
    next_observation: Array
    failed: Array  # the episode terminated short of the goal
    stuck_for: Array  # steps, on the last one of an episode that got stuck


class Lesson(NamedTuple):
    """What a round of learning holds fixed."""

    normaliser: Any
    weights: Array  # of the observation's entries
    pace: Array  # the progress in a step that is paid in full
    strength: Array
    stuck_penalty: Array


@dataclass(frozen=True)
class Gait:
    seen: np.ndarray  # the entries of the observation
    mapped: np.ndarray  # a flag for each axis
    reach: float
    near: float  # to a waypoint, to have arrived
    n_steps: int
    discount: float
    other_goals: float

    @property
    def input_size(self) -> int:
        return len(self.seen) + len(self.mapped) + 1

    def inputs(self, normaliser: Any, weights: Array, observations: Array, ways: Array) -> Array:
        """The heading, the body's state, and how near the waypoint is."""
        state = (normaliser(observations) * weights[None])[:, self.seen]
        length = _length(ways)[:, None]
        pieces = (
            _HEADING_GAIN * ways / (length + _BLUR),
            jnp.clip(state, -_LARGEST_INPUT, _LARGEST_INPUT),
            jnp.minimum(length / self.reach, 1) - 1,
        )
        return jnp.concatenate(pieces, axis=1)

    def lately(self, mean: Array, inputs: Array) -> tuple[Array, Array]:
        """The running mean of rows of inputs, and whether some entry of it is far from usual."""
        mean += (inputs - mean) / _LATELY
        return mean, abs(mean).max() > _ODD

    def transitions(
        self, buffer: AttemptBuffer[Any], replay: Any, place: Any, lesson: Lesson, key: Array
    ) -> Transitions:
        """Of up to `n_steps` from each of the rows at `place`."""

        def read(row: Array) -> Stride:
            return buffer.read(replay, place._replace(row=row)).stride

        end = buffer.attempt_of(replay, place)[1]
        count = jnp.minimum(end - place.row + 1, self.n_steps)
        first = last = read(place.row)
        move = first.move
        for later in range(1, self.n_steps):
            last = read(place.row + jnp.minimum(later, count - 1))
            move += last.move * (later < count)[:, None]

        way, next_way, gain, arrived = self.pursuit(first.way, move, key)
        paces = gain / lesson.pace
        reward = jnp.minimum(paces, count + _PAY_BEYOND_THE_PACE * (paces - count))
        # Only a body that could not even turn back is fined. A wall is no fault of the gait's.
        is_stuck = end - place.row < read(end).stuck_for
        reward += _PAY_ON_ARRIVAL * arrived - lesson.stuck_penalty * count * is_stuck
        return Transitions(
            inputs=self.inputs(*lesson[:2], first.observation, way),
            action=first.action / lesson.strength,
            reward=_PAY * reward,
            discount=np.float32(self.discount) ** count * ~last.failed,
            next_inputs=self.inputs(*lesson[:2], last.next_observation, next_way),
        )

    def pursuit(self, way: Array, move: Array, key: Array) -> tuple[Array, Array, Array, Array]:
        """The ways to learn from, before and after the moves; their progress; and which arrive."""
        mapped, axes = self.mapped[None], len(self.mapped)
        draws = jax.random.normal(key, (len(way), 2 * axes + 2), np.float32)
        heading, turn, rest = jax.lax.split(jax.lax.optimization_barrier(draws), (axes, axes, 2), 1)
        choice, size = jnp.split(jax.nn.sigmoid(1.7 * rest), 2, axis=1)  # Nearly uniform.
        other = _unit(heading * mapped) * (jnp.minimum(2 * size, 1) * self.reach)
        way = jnp.where(mapped & (choice < self.other_goals), other, way)

        share = jnp.clip((way * move).sum(1) / (_length(move) ** 2 + 1e-9), 0, 1)
        arrived, left = _length(way - share[:, None] * move) < self.near, way - move
        gain = jnp.where(arrived, progress(way, move), _length(way) - _length(left))
        # Arriving ends nothing, or it would not mind falling just after. A far waypoint recedes.
        goes_on = arrived | (_length(way * mapped) > 0.99 * self.reach)
        onward = _unit(jnp.where(arrived[:, None], way, left) * mapped) + _TURN * turn * mapped
        next_way = jnp.where(goes_on[:, None] & mapped, _unit(onward) * self.reach, left)
        return way, next_way, gain, arrived


def progress(way: Array, move: Array) -> Array:
    return (move * _unit(way)).sum(-1)


def _length(vectors: Array) -> Array:
    return jnp.linalg.norm(vectors, axis=-1)


def _unit(vectors: Array) -> Array:
    return vectors / (_length(vectors)[..., None] + 1e-6)
