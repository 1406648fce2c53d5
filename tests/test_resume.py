"""Checkpoints and `resume`, within one process."""

import json
import os
import shutil
import signal

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import Counter, Fragile, Line, drive
from tiny import SMALL, TINY, same_run

import tiers
from tiers.replay.buffer import Place
from tiers.runs import tensor_files

TD3 = tiers.TD3(**SMALL)


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    return tiers.train(*TINY["hac"], steps=1500, seeds=2, out=tmp_path_factory.mktemp("short"))


@pytest.fixture
def copy(short, tmp_path):
    return shutil.copytree(short.folder, tmp_path / "copy")


def interrupt_at(steps):
    def callback(progress):
        if progress.steps == steps:
            os.kill(os.getpid(), signal.SIGINT)

    return callback


@pytest.mark.parametrize("name", TINY)
def test_extended_and_interrupted_runs_are_the_unbroken_one_bit_for_bit(name, tmp_path):
    whole = tiers.train(*TINY[name], steps=3000, out=tmp_path / "whole")
    part = tiers.train(*TINY[name], steps=700, out=tmp_path / "part")
    assert not same_run(whole, part)
    with pytest.raises(KeyboardInterrupt):
        tiers.resume(part.folder, steps=3000, callback=interrupt_at(2000))
    assert tiers.load(part.folder).trained[0].steps == 2000
    resumed = tiers.resume(part.folder)
    assert same_run(whole, resumed)
    assert [row["steps"] for row in resumed.metrics] == [1000, 2000, 3000]


def test_resuming_a_finished_run_changes_nothing_and_cannot_shorten_it(short, copy):
    assert same_run(short, tiers.resume(copy))
    with pytest.raises(tiers.OptionError, match="from 1,500"):
        tiers.resume(copy, steps=1000)
    with pytest.raises(tiers.TaskError, match="other spaces"):
        tiers.resume(copy, steps=2000, env="Pendulum-v1")
    assert same_run(short, tiers.load(copy))
    with pytest.raises(tiers.RunError, match="not a run"):
        tiers.resume(copy / "nowhere")
    assert not (copy / "nowhere").exists()


def test_a_gymnasium_run_closes_its_open_episodes_and_carries_on(tmp_path):
    agent = tiers.HAC(goal=tiers.Goal(target=99), levels=1, horizon=50, **SMALL | {"warmup": 0})
    tiers.train(agent, lambda: Counter(40), steps=25, out=tmp_path)
    with pytest.raises(tiers.RunError, match="--env"):
        tiers.resume(tmp_path, steps=75)
    run = tiers.resume(tmp_path, steps=75, env=lambda: Counter(40))
    assert [(row["steps"], row["episodes"], row["length"]) for row in run.metrics] == [(75, 1, 40)]
    assert run.trained[0].weights.updates.tolist() == [18]

    agent, state = drive(agent, lambda: Counter(40), 25, "gymnasium")
    rings = agent.close_episodes(state.replay)
    assert (rings.closed.item(), rings.opened_at.item()) == (1, 25)
    place = Place(0, np.zeros(1, int), np.array([20]))
    assert agent.buffer.attempt_of(rings, place) == (0, 24)


def test_a_resumed_gymnasium_run_meets_new_episodes(tmp_path):
    seeds = []

    class Noting(Counter):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    tiers.train(TD3, Noting, steps=25, out=tmp_path)
    met = set(seeds)
    tiers.resume(tmp_path, steps=50, env=Noting)
    assert len(set(seeds) - met) == 1


@pytest.mark.parametrize("at", [3, 1500])
def test_after_an_exception_in_the_environment_the_run_resumes(at, tmp_path):
    with pytest.raises(ZeroDivisionError):
        tiers.train(TD3, Fragile(at), steps=3000, out=tmp_path)
    assert tiers.load(tmp_path).trained[0].steps == at // 1000 * 1000
    run = tiers.resume(tmp_path, env=Counter())
    assert [row["steps"] for row in tiers.load(tmp_path).metrics] == [1000, 2000, 3000]
    assert run.metrics == tiers.load(tmp_path).metrics


def test_a_nan_stops_its_own_seed_and_never_replaces_a_good_checkpoint(tmp_path):
    class Unlucky(Counter):
        def reset(self, *, seed=None, options=None):
            self.nan_at = self.nan_at if seed is None else 1234 * (seed == unlucky)
            return super().reset(seed=seed)

    unlucky = np.random.default_rng(1).spawn(2)[1].integers(2**31, 2**32) % 2**30 + 2**30
    with pytest.raises(tiers.TrainingError, match=r"^Seed 1: at step 1,234 .* a reward") as caught:
        tiers.train(TD3, Unlucky, steps=2000, seeds=2, out=tmp_path, checkpoint_every=0)
    assert [(item.seed, item.steps) for item in caught.value.run.trained] == [(0, 2000)]
    assert 1000 <= tiers.load(tmp_path).trained[1].steps < 1234
    run = tiers.resume(tmp_path, env=Counter)
    assert np.isfinite(run.policy(1)(np.zeros(1))) and len(run.metrics) == 4


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-len(data) // 4] ^= 1
    path.write_bytes(data)


def cut_off(path):
    path.write_bytes(path.read_bytes()[:-9])


def take_the_other_seeds(path):
    shutil.copy(path.with_name(path.name.replace("1", "0")), path)


def double_a_row(path):
    path.write_text(path.read_text() + path.read_text().splitlines()[1] + "\n")


def change_a_rate(path):
    record = json.loads(path.read_text())
    record["options"]["actor_learning_rate"] = 0.5
    path.write_text(json.dumps(record))


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        *(("checkpoint-1.safetensors", harm) for harm in (flip_a_bit, cut_off, os.remove)),
        ("checkpoint-1.safetensors", take_the_other_seeds),
        ("metrics.csv", cut_off),
        ("metrics.csv", double_a_row),
        ("run.json", change_a_rate),
    ],
)
def test_a_harmed_file_is_named_and_nothing_is_written(copy, name, harm):
    harm(copy / name)
    before = {path: path.read_bytes() for path in copy.iterdir()}
    with pytest.raises(tiers.RunError, match=name):
        tiers.resume(copy)
    assert {path: path.read_bytes() for path in copy.iterdir()} == before


def test_a_policy_needs_no_checkpoint_and_notices_a_flipped_bit(copy):
    for path in copy.glob("checkpoint-*"):
        path.unlink()
    assert tiers.load(copy).seeds == (0, 1)
    flip_a_bit(copy / "seed-0.safetensors")
    with pytest.raises(tiers.RunError, match="checksum"):
        tiers.load(copy)


def test_unwritten_replay_takes_no_room(tmp_path):
    tree = {"sparse": np.zeros((3, 100_001), "f4"), "full": np.ones(70_000, "i4"), "one": np.True_}
    tree["sparse"][[0, 1, 2], [0, 5000, -1]] = -0.0, 2, 3
    tensor_files.write(path := tmp_path / "file", tree, {"a": "b"}, sparse=True)
    back, notes = tensor_files.read(path, tree)
    assert notes == {"a": "b"} and path.stat().st_size < 280_000 + 3 * 2**14 + 1000
    assert all(back[name].tobytes() == tree[name].tobytes() for name in tree)


def test_a_jax_environment_may_keep_a_random_key_in_its_state(tmp_path):
    class Windy(Line):
        def reset(self, key):
            return {"place": jnp.zeros(1), "key": key}

        def step(self, state, action, _):
            key, gust = jax.random.split(state["key"])
            place = state["place"] + action + jax.random.normal(gust, (1,))
            return {"place": place, "key": key}, tiers.Outcome(-abs(place[0]))

        def observe(self, state):
            return state["place"]

    whole = tiers.train(TD3, Windy(), steps=100, out=tmp_path / "whole")
    tiers.train(TD3, Windy(), steps=50, out=tmp_path / "part")
    assert same_run(whole, tiers.resume(tmp_path / "part", steps=100, env=Windy()))
    assert whole.evaluate(1)["seeds"][0]["length"] == 30


def test_keywords_are_saved_and_used_again(tmp_path):
    keywords = {"max_episode_steps": 7, "g": 1.0}
    tiers.train(TINY["td3"][0], "Pendulum-v1", env_kwargs=keywords, steps=50, out=tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["backend"] == "gymnasium"
    assert tiers.resume(tmp_path, steps=100).metrics[-1]["length"] == 7
    assert tiers.load(tmp_path).evaluate(1)["seeds"][0]["length"] == 7
    assert (
        tiers.load(tmp_path).evaluate(1, env=gymnasium.make("Pendulum-v1"))["seeds"][0]["length"]
        == 200
    )


def test_a_saved_keyword_cannot_name_code(copy):
    record = json.loads((copy / "run.json").read_text())
    (copy / "run.json").write_text(json.dumps(record | {"env_kwargs": {"env": "this:s"}}))
    with pytest.raises(tiers.OptionError, match="no bundled task"):
        tiers.load(copy).evaluate(1)


def test_a_mistake_that_shows_late_keeps_the_checkpoints_before_the_first_report(tmp_path):
    class Forgetful(Counter):
        def reset(self, **arguments):
            return super().reset(**arguments) if len(self.actions) < 100 else None

    with pytest.raises(tiers.TaskError, match="reset"):
        tiers.train(TD3, Forgetful, steps=500, out=tmp_path, checkpoint_every=0)
    assert tiers.load(tmp_path).trained[0].steps > 0
