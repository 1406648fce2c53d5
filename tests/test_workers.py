"""Environments that are stepped in other processes."""

import os
import threading

import gymnasium
import pytest
from probes import Counter, Fragile, Slow
from tiny import SMALL, TINY, same_run

import tiers
from tiers.training.plan import make_plan

TD3 = tiers.TD3(envs=2, **SMALL)


def test_workers_change_nothing_in_a_run(tmp_path):
    def train(workers):
        agent, env = TINY["td3"][0], lambda: gymnasium.make("Pendulum-v1")
        return tiers.train(agent, env, steps=500, workers=workers, out=tmp_path / str(workers))

    assert same_run(train(0), train(2))


def test_a_slow_simulator_gets_every_core_and_a_quick_one_no_worker(monkeypatch):
    monkeypatch.setattr("tiers.training.plan.usable_cores", lambda: 4)

    def workers(env, seeds):
        return make_plan(TD3, env, 10_000, seeds, 0, "auto").workers(None)

    assert workers(Counter, 1) == (0, True)
    assert [workers(Slow, seeds) for seeds in (1, 2, 8)] == [(3, True), (2, False), (1, False)]


def test_an_id_that_only_this_process_has_registered_is_stepped_in_another():
    gymnasium.register("local/Slow-v0", entry_point=Slow, kwargs={"seconds": 0})
    [row] = tiers.train(TD3, "local/Slow-v0", steps=50, workers=1).metrics
    assert row["return"] / 5 != pytest.approx(os.getpid(), abs=0.1)


def test_what_cannot_be_sent_is_stepped_here(caplog):
    lock = threading.Lock()
    [row] = tiers.train(TD3, lambda: lock and Slow(0), steps=50, workers=1).metrics
    assert row["return"] / 5 == pytest.approx(os.getpid(), rel=1e-6)
    assert "Stepping in this process" in caplog.text


def test_an_error_in_a_worker_is_raised_with_its_traceback():
    with pytest.raises(ZeroDivisionError, match="simulator broke") as caught:
        tiers.train(TD3, lambda: Fragile(3), steps=50, workers=1)
    assert "probes.py" in caught.value.__notes__[0]


def test_a_worker_that_dies_stops_its_seed():
    with pytest.raises(tiers.TrainingError, match="died, with status 7"):
        tiers.train(TD3, lambda: Fragile(300, dies=True), steps=1000, workers=1)
