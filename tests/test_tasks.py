"""The twins against Gymnasium's own environments, and the bundled tasks."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from probes import key

import tiers  # noqa: F401
from tiers.envs.adapter import build
from tiers.tasks.registry import TASKS, TWINS

STATE_BOUNDS = {
    "CartPole-v1": ([-2.6, -3, -0.25, -3], [2.6, 3, 0.25, 3]),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "Pendulum-v1": ([-np.pi, -8], [np.pi, 8]),
}


@pytest.mark.parametrize("name", TWINS)
def test_a_twin_steps_as_gymnasium_does(name):
    twin, real = build(TWINS[name]), gymnasium.make(name).unwrapped
    draw = np.random.default_rng(0)
    states = draw.uniform(*STATE_BOUNDS[name], (3000, len(STATE_BOUNDS[name][0]))).astype(
        np.float32
    )
    actions = draw.uniform(-2.5, 2.5, (3000, 1)).astype(np.float32)
    if name == "CartPole-v1":
        actions = draw.integers(2, size=3000)
    after, outcomes = jax.vmap(twin.step, (0, 0, None))(states, actions, key(0))
    expected = []
    for state, action in zip(states, actions, strict=True):
        real.state, real.steps_beyond_terminated = state, None
        expected.append(real.step(action)[:3])
    observations, rewards, terminated = map(np.array, zip(*expected, strict=True))
    np.testing.assert_allclose(jax.vmap(twin.observe)(after), observations, atol=2e-6)
    np.testing.assert_allclose(outcomes.reward, rewards, atol=1e-5)
    np.testing.assert_array_equal(outcomes.terminated, terminated)


@pytest.mark.parametrize("name", TWINS)
def test_a_twin_has_the_same_starts_spaces_and_time_limit(name):
    twin, real = build(TWINS[name]), gymnasium.make(name)
    ours = jax.vmap(lambda key: twin.observe(twin.reset(key)))(jax.random.split(key(0), 4000))
    theirs = np.array([real.reset(seed=seed)[0] for seed in range(4000)])
    for column, expected in zip(np.array(ours).T, theirs.T, strict=True):
        # The Kolmogorov-Smirnov distance; 0.045 is its 0.1% critical value.
        below = [np.searchsorted(np.sort(x), expected, "right") for x in (column, expected)]
        assert abs(below[0] - below[1]).max() / 4000 < 0.045
    assert twin.time_limit == real.spec.max_episode_steps
    assert (twin.observation_space, twin.action_space) == (
        real.observation_space,
        real.action_space,
    )


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize(
    ("name", "limit"), [*zip(TASKS, [200, 60, 100, 100, 90, 400], strict=True)]
)
def test_a_task_passes_gymnasiums_checks_and_renders(name, limit):
    env = gymnasium.make(name, render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    assert len(np.unique(env.render().reshape(-1, 3), axis=0)) >= 4
    assert env.spec.max_episode_steps == env.unwrapped.jax_env.time_limit == limit
    assert "is_success" in env.step(env.action_space.sample())[4]


def test_pendulum_goal_starts_at_rest_at_least_45_degrees_from_upright():
    env = gymnasium.make("tiers/PendulumGoal-v0")
    angles, speeds = np.array([env.reset(seed=i)[0]["achieved_goal"] for i in range(500)]).T
    assert not speeds.any()
    assert 45 <= np.degrees(abs(angles)).min() < 47
    assert (angles > 0).mean() == pytest.approx(0.5, abs=0.07)


def test_pendulum_goal_has_pendulums_dynamics_and_ends_on_its_goal():
    env, real = gymnasium.make("tiers/PendulumGoal-v0"), gymnasium.make("Pendulum-v1").unwrapped
    real.state = env.reset(seed=1)[0]["achieved_goal"]
    for torque in np.random.default_rng(0).uniform(-2, 2, (30, 1)).astype(np.float32):
        observation, reward, terminated, _, info = env.step(torque)
        np.testing.assert_allclose(observation["observation"], real.step(torque)[0], atol=1e-3)
        assert (reward, terminated, info) == (-1, False, {"is_success": False})
    env.unwrapped.state = np.array([0.05, 0], np.float32)
    assert env.step(np.zeros(1, np.float32))[1:] == (0, True, False, {"is_success": True})


def test_pendulum_goal_reward_takes_batches_and_wraps_the_angle():
    achieved = [[0.16, 0.59], [0.17, 0], [0, -0.61], [2 * np.pi - 0.1, 0]]
    reward = gymnasium.make("tiers/PendulumGoal-v0").unwrapped.compute_reward
    assert reward(achieved, np.zeros((4, 2)), {}).tolist() == [0, -1, -1, 0]
