"""What buys speed at robots' sizes must leave results right: the lag, and bfloat16."""

import importlib
from dataclasses import dataclass

import jax
import numpy as np
import pytest
from probes import Counter
from tiny import SMALL, same_run

import tiers
from tiers._system import products
from tiers.core.agent import Agent


@dataclass(frozen=True, kw_only=True)
class Tally(Agent):
    """Its action is a tenth of the rounds that it has learned for."""

    overlap: bool = True

    def init(self, generator):
        return np.zeros(1, np.float32), ()

    def policy_parameters(self, learners, *, training):
        return learners

    def start(self):
        return ()

    def act(self, parameters, carry, observation, key):
        return carry, parameters / 10

    def observe(self, carry, step):
        return carry, step.reward

    def store(self, replay, records):
        return replay

    def learn(self, learners, replay, steps, key):
        return learners + 1, {"rounds": learners[0] + 1}


@pytest.mark.parametrize(("overlap", "rounds"), [(True, [0, 0, 1, 2, 3, 4]), (False, range(6))])
def test_it_acts_exactly_one_rollout_behind(overlap, rounds):
    env = Counter()
    run = tiers.train(Tally(overlap=overlap, rollout=5, report_every=15), env, steps=30)
    assert np.ravel(env.actions[-30::5]) * 10 == pytest.approx(list(rounds))
    assert [row["rounds"] for row in run.metrics] == [2, 5]


def test_a_spare_core_changes_no_result(tmp_path, monkeypatch):
    training, runs = importlib.import_module("tiers.training.train"), []
    for cores in (1, 2):
        monkeypatch.setattr(training, "usable_cores", lambda cores=cores: cores)
        agent, out = tiers.TD3(envs=2, early_updates=0, **SMALL), tmp_path / str(cores)
        runs.append(tiers.train(agent, "Pendulum-v1", steps=3000, backend="gymnasium", out=out))
    assert same_run(*runs)


def test_a_rounded_product_and_its_gradients_are_within_bfloat16s_precision():
    rows, matrix, pull = np.random.default_rng(0).normal(size=(3, 48, 48)).astype("f4")
    result, pull_back = jax.vjp(products.rounded_product, rows, matrix)
    exact = rows @ matrix, pull @ matrix.T, rows.T @ pull
    for ours, right in zip((result, *pull_back(pull)), exact, strict=True):
        assert 1e-4 < np.std(ours - right) / np.std(right) < 2**-8
    # Cutting the bits off, in place of rounding, would shrink this by 0.5%.
    sizes = products.rounded_product(abs(rows), abs(matrix)).sum() / (abs(rows) @ abs(matrix)).sum()
    assert sizes == pytest.approx(1, abs=5e-4)


def test_only_large_products_are_rounded_and_only_when_asked(monkeypatch):
    monkeypatch.setattr(products, "multiplies_bfloat16", lambda: True)

    def rounds(wanted, size):
        square = np.zeros((size, size), np.float32)
        with products.rounding_factors(wanted):
            return "bf16" in str(jax.make_jaxpr(lambda x: products.product(x, x))(square))

    assert [rounds(True, 256), rounds(False, 256), rounds(True, 128)] == [True, False, False]
