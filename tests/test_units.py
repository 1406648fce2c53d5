"""No default depends on the units of rewards, observations or goals."""

import jax.numpy as jnp
import pytest
from gymnasium.spaces import Box, Discrete

import tiers


class Hill(tiers.JaxEnv):
    """A line, where a step pays exp(-(x - 2)²). At 0.2 a step, the best return is 44.9."""

    observation_space = Box(-jnp.inf, jnp.inf, (1,))
    time_limit = 50

    def __init__(self, unit, discrete=False):
        self.unit = unit
        self.action_space = Discrete(3, start=-1) if discrete else Box(-1, 1, (1,))

    def reset(self, key):
        return jnp.zeros(1)

    def step(self, state, action, key):
        state = jnp.clip(state + 0.2 * action, -4, 4)
        return state, tiers.Outcome(self.unit * jnp.exp(-((state[0] - 2) ** 2)))

    def observe(self, state):
        return self.unit * state


@pytest.mark.parametrize("unit", [1e-9, 1e6])
@pytest.mark.parametrize(
    ("agent", "steps"),
    [
        (tiers.TD3(), 8000),
        (tiers.TLA(), 8000),
        (tiers.HIRO(), 20_000),
        (tiers.PPO(), 40_000),
        (tiers.DQN(), 30_000),
    ],
    ids=["td3", "tla", "hiro", "ppo", "dqn"],
)
def test_rewards_and_observations(agent, steps, unit):
    run = tiers.train(agent, Hill(unit, agent.name == "dqn"), steps=steps)
    assert run.evaluate(1)["seeds"][0]["return"] / unit > 41


@pytest.mark.parametrize("unit", [1e-9, 1e6])
def test_goals(unit):
    goal = tiers.Goal(target=3 * unit, tolerance=0.2 * unit)
    run = tiers.train(tiers.HAC(goal=goal), Hill(unit), steps=8000)
    assert run.evaluate(1)["seeds"][0]["reached_target"] == 1
