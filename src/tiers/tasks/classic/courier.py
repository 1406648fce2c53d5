"""A delivery on which any two of three needs can be met, but never all three."""

import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jax import Array

from tiers.core import random
from tiers.core.env import JaxEnv, Outcome
from tiers.tasks.grid.grids import AGENT, FLOOR

NEEDS = ("safe", "charged", "on_time")
PACE = 0.1  # of the road in one step: at full speed, unladen and on the inside
# However one drives, the shares used of the three budgets multiply to at least 1 / ROOM.
RISK_BUDGET, ROOM = 2.0, 0.7


class Courier(JaxEnv):
    """The state is (road covered, risk, energy and time as shares of their budgets, deadline, fee).

    The actions are speed, how near to the cliff edge to cut the bends, and freight to tow.
    """

    observation_space = Box(0, np.array([1, 2, 10, 10, 11, 1.2], np.float32))
    action_space = Box(np.array([0.2, 0, 0], np.float32), np.ones(3, np.float32))
    time_limit = 60
    signal_names = NEEDS

    def reset(self, key: Array) -> Array:
        deadline = random.uniform(key, (), 8, 11)
        return jnp.zeros(6, jnp.float32).at[4].set(deadline)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Outcome]:
        speed, edge, freight = jnp.clip(action, self.action_space.low, self.action_space.high)
        covered, deadline = state[0], state[4]
        pace = PACE * speed * (1 + edge) / (1 + freight)
        arrived = covered + pace >= 1
        distance = jnp.where(arrived, 1 - covered, pace)
        time = distance / pace
        risk = distance * (1 + edge) ** 2 / RISK_BUDGET
        energy = time * speed**2 * (RISK_BUDGET * deadline * PACE**2 / ROOM)
        fee = distance * (1 + 0.02 * edge + 0.15 * freight)
        state += jnp.stack([distance, risk, energy, time / deadline, 0, fee])
        state = jnp.minimum(state, self.observation_space.high)
        # A need is met while its budget holds, and fades past it.
        signals = dict(zip(NEEDS, jnp.maximum(state[1:4], 1) ** -2, strict=True))
        return state, Outcome(arrived * state[5], arrived, arrived, signals)

    def observe(self, state: Array) -> Array:
        return state

    def render(self, state: Array) -> np.ndarray:
        """The road; then risk, energy and time, which turn red past the mark of their budget."""
        covered, *shares = np.asarray(state)[:4]
        picture = np.full((128, 320, 3), FLOOR, np.uint8)
        picture[14:26, 10:310] = 190
        place = 10 + round(284 * covered)
        picture[8:32, place : place + 16] = AGENT
        for row, share in zip((48, 74, 100), shares, strict=True):
            colour = (70, 160, 90) if share <= 1 else (215, 50, 50)
            picture[row : row + 16, 10 : 10 + round(150 * min(share, 2))] = colour
        picture[42:122, 159:161] = 40
        return picture
