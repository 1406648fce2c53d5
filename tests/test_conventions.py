"""Ordinary environments are read as Gymnasium has them, and their faults are named."""

import struct
from collections import OrderedDict

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text
from probes import Corridor, Counter, fit
from tiny import PPO, SMALL

import tiers

TD3 = tiers.TD3(**SMALL)


def test_every_seed_fits_a_c_int_and_is_none_of_evaluations(tmp_path):
    seeds = []

    class Native(Counter):
        def reset(self, *, seed=None, options=None):
            seeds.extend([] if seed is None else struct.unpack("i", struct.pack("i", seed)))
            return super().reset(seed=seed)

    agent = tiers.HIRO(envs=8, subgoal=tiers.Goal(strict_bounds=False), **SMALL)
    tiers.train(agent, Native, steps=200, seed=2**32 - 1, out=tmp_path)
    tiers.resume(tmp_path, steps=400, env=Native)
    assert min(seeds) > 10**9


class Showing(gymnasium.Env):
    """Shows `first`, and from its 200th step on, `later`."""

    action_space = Discrete(2)

    def __init__(self, space, first, later=None):
        self.observation_space, self.shown, self.steps = space, (first, later), 0

    def reset(self, *, seed=None, options=None):
        return self.shown[0], {}

    def step(self, action):
        self.steps += 1
        return self.shown[self.steps >= 200], 0.0, False, True, {}


@pytest.mark.parametrize(
    ("space", "first", "later", "message"),
    [
        (Discrete(3), 0, 3, "holds 3, but"),
        (Discrete(3), 0, 1.5, "holds 1.5, but"),
        (MultiDiscrete([2, 2]), [0, 0], [0, -1], "holds -1, but"),
        (Box(0, 1, (2,)), np.zeros(2), np.zeros(3), "does not fit"),
        (Dict(a=Box(0, 1)), {"a": np.zeros(1)}, {"b": np.zeros(1)}, "does not fit"),
    ],
)
def test_an_observation_outside_its_space_is_refused_however_late(space, first, later, message):
    with pytest.raises(tiers.TaskError, match=message):
        tiers.train(PPO, lambda: Showing(space, first, later), steps=500)


def test_so_is_a_compiled_environments():
    class Beyond(Corridor):
        def step(self, state, action, key):
            return state + 1, tiers.Outcome(jnp.zeros(1))

    with pytest.raises(tiers.TrainingError, match=r"step 15 .* outside its observation_space"):
        tiers.train(tiers.QLearning(), Beyond(15), steps=25)


def test_keys_of_several_types_and_constant_text_go_in(tmp_path):
    space = Dict(OrderedDict([("b", Discrete(2)), (10, Box(0, 1)), (2, Box(0, 1)), ("t", Text(5))]))
    seen = {"b": 1, 10: np.ones(1), 2: np.zeros(1), "t": "go"}
    tiers.train(PPO, lambda: Showing(space, seen, seen), steps=100, out=tmp_path)
    assert tiers.load(tmp_path).agent.layout.flatten(seen).tolist() == [0, 1, 0, 1]


class FourValues(Counter):
    def step(self, action):
        return self.count, 0.0, True, {}


class NoInfo(Counter):
    def reset(self, *, seed=None, options=None):
        return self.count


class NoSeed(Counter):
    def reset(self):
        return self.count, {}


class TwoRewards(Counter):
    def step(self, action):
        return self.count, np.ones(2), False, False, {}


class Demanding(Counter):
    def __init__(self, size):
        super().__init__()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("registered", [False, True])
@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (FourValues, "terminated, truncated"),
        (NoInfo, r"\(observation, info\)"),
        (NoSeed, "keywords seed and options"),
        (TwoRewards, "must be one number"),
        (Demanding, "'size'"),
    ],
)
def test_an_old_or_odd_interface_is_named(kind, message, registered, monkeypatch):
    entry = gymnasium.envs.registration.EnvSpec("Odd-v0", kind, max_episode_steps=9)
    monkeypatch.setitem(gymnasium.registry, "Odd-v0", entry)
    with pytest.raises(tiers.TaskError, match=message):
        tiers.train(TD3, "Odd-v0" if registered else kind, steps=25)


def test_a_vector_environment_is_told_of_envs():
    with pytest.raises(tiers.TaskError, match="set the agent's envs"):
        tiers.train(PPO, gymnasium.make_vec("CartPole-v1", 2))


def test_a_wrapper_may_offer_the_goal_space():
    env = gymnasium.Wrapper(Counter())
    env.goal_space = tiers.Goal(target=4)
    assert fit(tiers.HAC(), wrappers.ClipReward(env, 0, 1)).goal.target == (4,)


class Centred(gymnasium.ObservationWrapper):
    total = count = 0

    def observation(self, observation):
        self.total, self.count = self.total + observation, self.count + 1
        return observation - self.total / self.count


class Noisy(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation + np.random.default_rng().normal(0, 0.1, 3).astype(np.float32)


@pytest.mark.parametrize("wrap", [wrappers.NormalizeObservation, wrappers.NormalizeReward, Centred])
def test_running_statistics_are_refused(wrap):
    with pytest.raises(tiers.TaskError, match=f"{wrap.__name__} .* normalises"):
        tiers.train(TD3, lambda: wrap(gymnasium.make("Pendulum-v1")), steps=25)


def test_noise_and_frozen_statistics_are_part_of_the_task():
    env = Noisy(frozen := wrappers.NormalizeObservation(gymnasium.make("Pendulum-v1")))
    frozen.update_running_mean = False
    assert tiers.train(TD3, env, steps=25).metrics


def test_fetch_builds_and_trains_with_no_set_up():
    run = tiers.train(tiers.HAC(**SMALL), "FetchReach-v4", steps=100)
    assert run.agent.goal.tolerance == pytest.approx([0.05 / 3**0.5] * 3, rel=1e-3)
    assert run.evaluate(1)["seeds"][0]["success"] in (0, 1)


def test_a_mujoco_that_cannot_build_it_is_named(monkeypatch):
    # From 3.12 on, no joint's type equals its name.
    monkeypatch.setattr("mujoco.mjtJoint.mjJNT_SLIDE", None)
    with pytest.raises(tiers.TaskError, match=r"mujoco<3\.12"):
        tiers.train(tiers.HAC(), "FetchReach-v4")
