from dataclasses import replace
from functools import partial

import jax
import numpy as np
import optax
import pytest
from probes import Line, fit, key

import tiers
from tiers.learners.base import Transitions
from tiers.networks.normaliser import Normaliser


def test_network_reads_its_vector_as_documented():
    first, first_bias, second, second_bias = [1, -1, 2, 3], [0, -10], [2, 5], [0.5]
    weights = np.array(first + first_bias + second + second_bias, np.float32)
    # The hidden layer is relu(1 + 4, -1 + 6 - 10) = (5, 0).
    assert tiers.build_network(tiers.MLP(hidden=[2]), 2, 1)(
        weights, np.array([[1, 2]], np.float32)
    ).tolist() == [[10.5]]


def test_normaliser_matches_the_moments_of_all_that_it_saw():
    data = np.random.default_rng(0).normal([1000, 0], [2, 0.001], (500, 2)).astype(np.float32)
    normaliser = Normaliser.empty(2)
    for batch in np.split(data, 20):
        normaliser = normaliser.update(batch)
    np.testing.assert_allclose(normaliser(data), (data - data.mean(0)) / data.std(0), atol=0.01)


@pytest.mark.parametrize(
    ("rule", "moves"),
    [
        (None, [0.1, 0.05]),  # Under a steady gradient, Adam moves by its step size.
        ("sgd", [0.4, 0.2]),
        (partial(optax.sgd, momentum=0.5), [0.4, 0.3]),
        (optax.sgd(2.0), [8, 8]),
    ],
)
def test_an_optimizer_moves_by_its_rule_at_a_step_size_that_halves(rule, moves):
    optimizer = tiers.Optimizer(rule=rule, learning_rate=0.1, decay_updates=1)
    state, places = optimizer.init({"w": np.zeros(1, np.float32)}), [0]
    for _ in moves:
        state = optimizer.update(state, {"w": np.float32([-4])})
        places.append(state.weights()["w"].item())
    assert np.diff(places) == pytest.approx(moves, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "output"),
    [({"activation": "tanh"}, 0.5 - 3 * np.tanh(5)), ({"layer_norm": True}, 2.5)],
)
def test_the_activation_and_layer_norm(options, output):
    weights = np.array([1, -1, 2, 3, 0, -10, 2, 5, 0.5], np.float32)
    network = tiers.build_network(tiers.MLP(hidden=[2], **options), 2, 1)
    assert network(weights, np.float32([[1, 2]])).item() == pytest.approx(output, rel=1e-4)


def constant_critics(values, target_rate=0.01, **changes):
    """A learner whose critics output 0, and whose target critics output `values`."""
    learner = replace(
        fit(tiers.TD3(hidden=(4,), target_rate=target_rate), Line()).stack.shared, **changes
    )
    state = learner.init(np.random.default_rng(0))
    state.critics.weights[:], state.critics.target[:] = 0, 0
    state.critics.target[:, -1] = values
    return learner, state


def batch_with(reward, discount):
    ones = np.ones((8, 1), np.float32)
    return Transitions(ones, ones, reward * ones[:, 0], discount * ones[:, 0], ones)


@pytest.mark.parametrize(
    ("kind", "values", "reward", "target"),
    [
        ("free", (4, 2), 1, 2),
        ("clipped", (4, 2), -0.25, -0.25),
        ("clipped", (-0.5, -0.25), -0.25, -0.5),
        ("clipped", (-3, -3), -0.25, -1),
    ],
)
def test_the_target_bootstraps_from_the_lower_critic(kind, values, reward, target):
    learner, state = constant_critics(values)
    learner = replace(learner, value_range=None if kind == "free" else (-1, 0))
    _, metrics = learner.update(state, batch_with(reward, 0.5), key(0))
    assert metrics["critic_loss"] == pytest.approx(target**2)


def test_the_actor_waits_for_its_turn_and_targets_follow_at_their_rate():
    learner, state = constant_critics((0, 0), action_penalty=1.0, target_rate=0.25)
    update = jax.jit(learner.update)
    first, _ = update(state, batch_with(1, 0), key(0))
    second, _ = update(first, batch_with(1, 0), key(1))
    assert (first.actor.weights != state.actor.weights).any()
    assert (second.actor.weights == first.actor.weights).all()
    # Adam's first step is its step size.
    np.testing.assert_allclose(first.critics.weights[:, -1], 1e-3, rtol=1e-3)
    np.testing.assert_allclose(first.critics.target[:, -1], 0.25e-3, rtol=1e-3)
