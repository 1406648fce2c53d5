"""When the attempts of a stack of levels end. Arrays have one entry a level, lowest first."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array


class Sweep(NamedTuple):
    stopped: Array  # the attempt was reached or cut short, whatever its tries
    closes: Array
    finished: Array  # the level's action, so that it must choose another
    tries: Array


def sweep_up(reached: Array, interrupted: Array, tries: Array, horizon: Any) -> Sweep:
    # An attempt stops when its goal or a higher one is reached, or when the task ends or moves.
    level = np.arange(len(tries))
    at_or_above = level[None] >= level[:, None]
    stopped = (reached[None] & at_or_above).any(1) | interrupted
    # It also closes on its last try, once the attempts of all the levels below have closed.
    due = stopped | (tries + 1 == horizon)
    closes = (due[None] | ~at_or_above.T).all(1)
    finished = from_below(closes, True)
    return Sweep(stopped, closes, finished, jnp.where(closes, 0, tries + finished))


def from_below(flags: Array, lowest: bool) -> Array:
    """For each level, the flag of the level below it."""
    return jnp.concatenate([np.array([lowest]), flags[:-1]])


def natural_horizon(time_limit: int | None, levels: int, share: float, most: int = 100) -> int:
    """Tries with which one attempt of the top level can last that share of an episode."""
    return min(max(math.ceil(((time_limit or 1000) * share) ** (1 / levels)), 3), most)
