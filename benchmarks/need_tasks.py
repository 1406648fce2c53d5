"""Tasks on which needs conflict. They are compiled, and none has a preset."""

import gymnasium
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

import tiers
from tiers.core import random
from tiers.tasks.classic.pendulum import Pendulum

# Deep Sea Treasure's Pareto front: the best treasure within so many steps.
FRONT = {1: 1, 3: 2, 5: 3, 7: 5, 8: 8, 9: 16, 13: 24, 14: 50, 17: 74, 19: 124}


class Swing(Pendulum):
    """Pendulum-v1 with two needs. With `weights`, its reward has their weighted sum too."""

    signal_names = "slow", "gentle"

    def __init__(self, scale=1, sparse=False, most=2, weights=None):
        self.scale, self.sparse, self.most, self.weights = scale, sparse, most, weights or {}

    def step(self, state, action, key):
        action = jnp.clip(action, -self.most, self.most)
        state, outcome = super().step(state, action, key)
        reward = self.scale * ((abs(state[0]) < 0.3) if self.sparse else outcome.reward)
        info = {"slow": abs(state[1]) <= 4, "gentle": abs(action[0]) <= 1}
        return state, tiers.Outcome(reward + _summed(self.weights, info), info=info)


class Gamble(tiers.JaxEnv):
    """One step: surely meet the first need, or all three with a chance of 90% and else none."""

    observation_space, action_space, time_limit = Box(0, 1, (1,)), Discrete(2), 1
    signal_names = "first", "second", "third"

    def __init__(self, weights=None):
        self.weights = weights or {}

    def reset(self, key):
        return jnp.zeros(1)

    def step(self, state, action, key):
        wins = (action == 1) & (random.uniform(key, ()) < 0.9)
        info = dict(zip(self.signal_names, [(action == 0) | wins, wins, wins], strict=True))
        return state, tiers.Outcome(1 + _summed(self.weights, info), True, info=info)

    def observe(self, state):
        return state


def _summed(weights, info):
    return sum((weight * info[name] for name, weight in weights.items()), np.float32(0))


class Treasure(gymnasium.Wrapper):
    """MO-Gymnasium's concave Deep Sea Treasure, paying the treasure, with a deadline as a need."""

    signal_names = ("on_time",)

    def __init__(self, deadline, weights=None):
        import mo_gymnasium

        super().__init__(mo_gymnasium.make("deep-sea-treasure-concave-v0"))
        self.deadline, self.weights = deadline, weights or {}

    def reset(self, **keywords):
        self.steps = 0
        return self.env.reset(**keywords)

    def step(self, action):
        observation, (treasure, _), terminated, truncated, _ = self.env.step(action)
        self.steps += 1
        info = {"on_time": self.steps <= self.deadline}
        late = {"on_time": -(not info["on_time"])}
        return observation, treasure + _summed(self.weights, late), terminated, truncated, info
