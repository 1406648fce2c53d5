"""PPO's maths, against numbers worked out by hand or by quadrature."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box
from probes import LINEAR, Constant, Corridor, Counter, Line, drive, fit, key

import tiers
from tiers.learners.ppo import PPOLearner, Samples
from tiers.networks.distributions import Beta, Categorical, Gaussian
from tiers.replay.steps import Transition

SMALL = {"hidden": (16,), "envs": 2, "rollout": 25, "batch": 25, "epochs": 4}


def test_advantages_stop_at_both_endings_and_bootstrap_past_one():
    agent = fit(tiers.PPO(discount=0.5, trace_decay=0.5, envs=2, rollout=3, hidden=[1]), Line())
    learners = agent.init(np.random.default_rng(0))[0]
    learners.state.network.weights[:] = 0
    learners.state.network.weights[-1] = 4  # every state's value
    # Each environment's latest step comes first. One is cut off midway, and the other terminates.
    middle, seen = np.array([0, 1, 0], bool), np.zeros((6, 1), np.float32)
    ends = np.r_[middle & False, middle], np.r_[middle, middle & False]
    rows = Transition(seen, seen, np.array([3, 6, 1] * 2, np.float32), seen, *ends)
    samples, returns, mean = agent.samples(learners, rows)
    expected = np.array([1, 4, -1 + 4 / 4, 1, 2, -1 + 2 / 4])
    np.testing.assert_allclose(returns.restore(samples.target)[:, 0], 4 + expected, 1e-5)
    np.testing.assert_allclose(samples.advantage[:, 0], expected, atol=1e-5)
    assert mean == pytest.approx(5.25)


@pytest.mark.parametrize(
    ("ratio", "advantage", "gain"), [(1.1, 2, 2.2), (1.5, 2, 2.4), (1.5, -2, -3), (0.5, -2, -1.6)]
)
def test_the_loss_is_the_clipped_objective_with_value_and_entropy_terms(ratio, advantage, gain):
    learner = PPOLearner(
        inputs=1,
        actions=2,
        distribution="categorical",
        actor=LINEAR,
        critic=LINEAR,
        optimizer=tiers.Optimizer(),
        deviation=1,
        clip=0.2,
        value_weight=0.5,
        entropy_weight=0.1,
        largest_gradient=1,
    )
    numbers = (np.array([x], np.float32) for x in (np.log(0.5 / ratio), advantage, [3]))
    batch = Samples(np.ones((1, 1), np.float32), np.array([1]), *numbers)
    loss, _ = learner.loss(learner.init(np.random.default_rng(0)).weights(), batch)
    assert loss == pytest.approx(0.5 * 9 - gain - 0.1 * np.log(2), abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "outputs", "span", "mean"),
    [(Gaussian, [0.5, np.log(0.3)], 4, 0.5), (Beta, np.log(np.expm1([4, 1])), 1, 3 / 7)],
)
def test_a_density_its_entropy_its_peak_and_its_samples_agree(kind, outputs, span, mean):
    points, step = np.linspace(-span, span, 20_001, dtype=np.float32, retstep=True)
    policy = kind(np.tile(np.array(outputs, np.float32), (len(points), 1)))
    logs = np.array(policy.log_probability(points[:, None]))
    mass = np.exp(logs) * step
    assert (mass.sum(), mass @ points) == pytest.approx((1, mean), abs=1e-3)
    assert policy.entropy()[0] == pytest.approx(-mass @ logs, abs=1e-3)
    assert policy.likeliest()[0, 0] == pytest.approx(points[logs.argmax()], abs=2e-3)
    drawn = np.array(policy.sample(key(0)))
    assert (drawn.mean(), (drawn**2).mean()) == pytest.approx((mean, mass @ points**2), abs=0.01)


def test_a_categorical_policy():
    policy = Categorical(np.tile(np.log([1, 3, 4], dtype=np.float32), (20_000, 1)))
    shares = np.bincount(policy.sample(key(0))) / 20_000
    np.testing.assert_allclose(shares, [1 / 8, 3 / 8, 1 / 2], atol=0.01)
    assert policy.log_probability(np.ones(20_000, int))[0] == pytest.approx(np.log(3 / 8))
    assert (policy.likeliest()[0], policy.entropy()[0]) == pytest.approx((2, 0.9743), abs=1e-4)


@pytest.mark.parametrize(("terminates", "value"), [(False, 10), (True, 1)])
def test_truncation_bootstraps_and_termination_does_not(terminates, value):
    agent = tiers.PPO(discount=0.9, learning_rate=0.01, **SMALL)
    run = tiers.train(agent, Constant(terminates), steps=4000)
    assert run.metrics[-1]["value_0"] == pytest.approx(value, rel=0.03)


@pytest.mark.parametrize("env", [Line(time_limit=17, pit=-3), Corridor()], ids=["box", "discrete"])
def test_the_two_drivers_agree(env):
    states = [drive(tiers.PPO(**SMALL), env, 150, way)[1] for way in ("compiled", "gymnasium")]
    assert states[0].learners.state.updates == 3 * 4 * 2
    for ours, theirs in zip(*map(jax.tree.leaves, states), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("distribution", ["gaussian", "beta"])
def test_actions_cover_uneven_bounds_and_never_exceed_them(distribution):
    space = Box(np.array([0, -50], np.float32), np.array([1, 10], np.float32))
    env = Counter(action_space=space)
    tiers.train(tiers.PPO(distribution=distribution, hidden=[8]), env, steps=1000)
    assert all(action in space for action in env.actions)
    assert (np.ptp(env.actions, axis=0) > [0.9, 54]).all()


def test_the_policy_stays_random_while_every_step_pays_the_same():
    agent = tiers.PPO(envs=2, rollout=32, learning_rate=0.01, hidden=(8,))
    run = tiers.train(agent, Corridor(cells=60), steps=3000)
    assert run.metrics[-1]["entropy"] == pytest.approx(np.log(2), abs=1e-3)
