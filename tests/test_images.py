"""Images go through a CNN, and replay keeps them as bytes."""

from functools import partial

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from probes import fit, stored

import tiers
from tiers.networks.adapters import build_network
from tiers.networks.cnn import CNN
from tiers.spaces.observations import Observations

PICTURE = Box(0, 255, (16, 16, 3), np.uint8)


class Spot(gymnasium.Env):
    """One step: say whether a spot, which may be anywhere, is red or green."""

    action_space = Discrete(2)

    def __init__(self, space=PICTURE):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        row, column, self.colour = self.np_random.integers([13, 13, 2])
        self.image = np.zeros(PICTURE.shape, np.uint8)
        self.image[row : row + 3, column : column + 3, self.colour] = 255
        if self.observation_space is not PICTURE:
            self.image = self.observation_space.sample()
        return self.image, {}

    def step(self, action):
        return self.image, float(np.all(action == self.colour)), True, False, {}


FEW = {"warmup": 100, "replay": 3000, "envs": 4, "updates_per_step": 0.1, "epsilon_steps": 1000}
AGENTS = tiers.DQN(**FEW), tiers.HDQN(**FEW), tiers.PPO(rollout=32), tiers.Needs(rollout=32)


@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.name)
def test_it_learns_from_pixels_and_the_run_loads(agent, tmp_path):
    tiers.train(agent, Spot, steps=3000, out=tmp_path)
    run = tiers.load(tmp_path)
    assert run.evaluate(50, env=Spot)["seeds"][0]["return"] > 0.9
    if agent.name in ("hdqn", "ppo"):
        tiers.export(run, env=Spot)  # It plays the file against the policy.


@pytest.mark.parametrize(
    ("shape", "high", "image"),
    [
        ((84, 84, 4), 255, (0, 255)),
        ((4, 84, 84), 1, (1, 1)),
        ((4, 40, 30, 1), 255, (1, 255)),
        ((20, 20), 255, (0, 255)),
        ((20, 20), 9, ()),
        ((7, 7, 3), 255, ()),
        ((20, 20, 5), 255, ()),
    ],
)
def test_what_counts_as_an_image(shape, high, image):
    assert Observations.of(Box(0, high, shape)).parts[0].image == image


@pytest.mark.parametrize("shape", [(85, 85, 3), (84, 84, 5)])
def test_an_image_past_the_limit_is_named(shape):
    with pytest.raises(tiers.TaskError, match=r"84 x 84 x 4.*ResizeObservation"):
        fit(tiers.DQN(), partial(Spot, Box(0, 255, shape, np.uint8)))


def test_an_agent_without_a_cnn_refuses_a_large_image():
    env = Spot(Box(0, 255, (84, 84, 3), np.uint8))
    env.action_space = Box(-1, 1, (1,))
    with pytest.raises(tiers.TaskError, match="for hdqn, dqn, ppo and needs"):
        fit(tiers.TD3(), env)


def test_replay_keeps_images_as_bytes_and_gives_everything_back():
    space = Dict(a=Box(-9, 9, (2,)), b=PICTURE, c=Discrete(3), d=Box(0, 1, (2, 12, 12)))
    agent = fit(tiers.DQN(replay=30), partial(Spot, space))
    samples = [space.sample() for _ in range(2)]
    before, after = (agent.layout.flatten(x | {"d": np.round(x["d"] * 255) / 255}) for x in samples)
    record = agent.start().example()._replace(observation=before, next_observation=after)
    replay = jax.device_put(agent.buffer.init())
    replay = agent.store(replay, jax.tree.map(lambda leaf: leaf[None], record))
    assert (replay.pixels.nbytes, replay.transitions.shape[-1]) == (30 * 2 * (768 + 288), 10)
    kept = stored(agent, replay)
    np.testing.assert_allclose([*kept.observation, *kept.next_observation], [before, after], 1e-6)


@pytest.mark.parametrize("channels_first", [False, True])
def test_the_network_is_three_convolutions(channels_first):
    generator = np.random.default_rng(0)
    image = generator.random((1, 37, 45, 3), np.float32)
    given = image.transpose(0, 3, 1, 2) if channels_first else image
    cnn = CNN(Observations.of(Box(0, 1, given.shape[1:])).images, tiers.MLP(hidden=(4,)))
    network = build_network(cnn, image.size, 1)
    [layers], _ = network.init(generator)
    (first, _), (second, _), (third, _) = layers
    first = first.reshape(3, 4, 4, 16).transpose(1, 2, 0, 3) if channels_first else first
    values = np.pad(image, [(0, 0), (0, 3), (0, 3), (0, 0)])
    for matrix, side, stride, margin in [(first, 4, 4, 0), (second, 2, 2, 0), (third, 3, 2, 1)]:
        kernel = matrix.reshape(side, side, values.shape[-1], -1)
        how = (stride, stride), [(margin, margin)] * 2, None, None, ("NHWC", "HWIO", "NHWC")
        values = np.maximum(jax.lax.conv_general_dilated(values, kernel, *how), 0)
    found = network._encoders[0](layers, given.reshape(1, -1))
    np.testing.assert_allclose(found, values.reshape(1, -1), atol=1e-4)
