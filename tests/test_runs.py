"""`train`, the run folder, `load`, policies and evaluation."""

import json
import shutil
import threading

import gymnasium
import jax
import numpy as np
import pandas
import pytest
from probes import Counter, Line

import tiers
from tiers.training.plan import make_plan

CAR, PENDULUM = "MountainCarContinuous-v0", "tiers/PendulumGoal-v0"
TINY = {"hidden": (8,), "batch": 8, "replay": 1000, "warmup": 50}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "naïve run"
    return tiers.train(tiers.HAC(levels=3, **TINY), PENDULUM, steps=1490, seeds=3, seed=4, out=out)


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved.folder, tmp_path / "copy")


def actions_of(policy, reorder=dict):
    env = gymnasium.make(PENDULUM)
    observation, actions = env.reset(seed=0)[0], []
    policy.reset()
    for _ in range(30):
        actions.append(policy(reorder(observation)))
        observation = env.step(actions[-1])[0]
    return np.array(actions).tolist()


def test_the_folder_holds_json_csv_and_safetensors(saved):
    weights = {
        f"{kind}-{seed}.safetensors" for kind in ("seed", "checkpoint") for seed in (4, 5, 6)
    }
    assert {p.name for p in saved.folder.glob("[!.]*")} == {"metrics.csv", "run.json", *weights}
    record = json.loads((saved.folder / "run.json").read_text())
    assert (record["format"], record["steps"], record["backend"]) == (2, 1500, "compiled")
    assert record["versions"]["jax"] == jax.__version__
    assert record["options"]["goal"]["high"] == pytest.approx([np.pi, 8])
    unset = {name for name, value in record["options"].items() if value is None}
    assert unset == {"learner", "network", "optimizer", "hand", "bfloat16"}
    table = pandas.read_csv(saved.folder / "metrics.csv").sort_values(["seed", "steps"])
    assert table[["seed", "steps"]].values.tolist() == [
        [s, n] for s in (4, 5, 6) for n in (1000, 1500)
    ]
    assert table["reached_2"].between(0, 1).all()


def test_a_loaded_run_is_the_same_run(saved):
    loaded = tiers.load(saved.folder)
    assert (loaded.agent, loaded.seeds, loaded.metrics) == (saved.agent, (4, 5, 6), saved.metrics)
    backwards = actions_of(loaded.policy(1), lambda parts: dict(reversed(parts.items())))
    assert backwards == actions_of(saved.policy(1)) != actions_of(saved.policy(0))


def test_a_seed_repeats_alone_and_a_longer_run_begins_as_a_shorter_one(saved):
    policies = []
    agent = tiers.HAC(levels=3, rollout=25, **TINY)
    alone = tiers.train(agent, PENDULUM, steps=1500, seed=5)
    assert actions_of(alone.policy()) == actions_of(saved.policy(1))
    short = tiers.train(agent, PENDULUM, steps=1000, seed=5)
    tiers.train(agent, PENDULUM, steps=3000, seed=5, callback=lambda p: policies.append(p.policy))
    assert actions_of(policies[0]) == actions_of(short.policy())


def test_a_policy_shows_its_subgoals_and_keeps_them_between_steps(saved):
    policy, observation = saved.policy(), gymnasium.make(PENDULUM).reset(seed=0)[0]
    assert policy.subgoals == ()
    action = policy(observation)
    assert (action.shape, action.dtype) == ((1,), np.float32)
    first = np.array(policy.subgoals)
    assert first.shape == (3, 2) and first[2].tolist() == [0, 0]
    moved = observation | {"achieved_goal": np.array([observation["achieved_goal"][0], 7.9])}
    policy(moved)
    assert (np.array(policy.subgoals) == first).all()
    policy.reset()
    policy(moved)
    assert (policy.subgoals[0] != first[0]).any()
    with pytest.raises(tiers.TaskError, match=r"env\.reset"):
        policy((observation, {}))
    with pytest.raises(tiers.OptionError, match="0 to 2"):
        saved.policy(4)


def test_evaluation_is_the_plain_loop_on_gymnasiums_environment():
    run = tiers.train(tiers.TD3(**TINY), "Pendulum-v1", steps=200)
    env, policy, total = gymnasium.make("Pendulum-v1"), run.policy(), 0
    for seed in (7, 8):
        observation, _ = env.reset(seed=seed)
        for _ in range(200):
            observation, reward, *_ = env.step(policy(observation))
            total += reward
    score = {"seed": 0, "steps": 200, "return": pytest.approx(total / 2), "length": 200}
    assert run.evaluate(2, seed=7) == {
        "env": "Pendulum-v1",
        "agent": "td3",
        "episodes": 2,
        "seeds": [score | {"success": None}],
    }


@pytest.mark.parametrize(
    ("info", "success"),
    [({"success": 1.0}, 1), ({"is_success": True}, 1), ({"is_success": 0}, 0), ({}, None)],
)
def test_success_is_the_tasks_own_verdict(info, success):
    run = tiers.train(tiers.TD3(**TINY), lambda: Counter(info=info), steps=25)
    assert run.metrics[0]["success"] == run.evaluate(2)["seeds"][0]["success"] == success


def test_a_task_that_speaks_up_only_on_success_fails_its_silent_episodes():
    class Sometimes(Counter):
        def step(self, action):
            self.info = {"is_success": True} if len(self.actions) % 10 == 4 else {}
            return super().step(action)

    run = tiers.train(tiers.TD3(**TINY), Sometimes, steps=50)
    assert run.metrics[0]["success"] == run.evaluate(4)["seeds"][0]["success"] == 0.5


def test_evaluation_sets_a_time_limit_where_there_is_none(caplog):
    run = tiers.train(tiers.TD3(**TINY), Line(time_limit=None), steps=25)
    assert run.evaluate(1)["seeds"][0]["length"] == 1000
    assert "no time limit" in caplog.text


def test_the_callback_runs_on_the_callers_thread_and_environments_are_closed():
    calls, envs = [], []

    def make():
        envs.append(Counter())
        return envs[-1]

    def callback(progress):
        calls.append((progress.done, threading.current_thread()))

    tiers.train(tiers.TD3(**TINY), make, steps=2000, seeds=2, callback=callback)
    assert calls == [(done, threading.current_thread()) for done in (0.25, 0.5, 0.75, 1)]
    assert all(env.closed for env in envs)


def test_an_existing_run_is_never_overwritten(copy):
    before = {path: path.read_bytes() for path in copy.iterdir()}
    for out in (copy, copy / "run.json"):
        with pytest.raises(tiers.RunError, match="already exists"):
            tiers.train(tiers.HAC(), CAR, out=out)
    assert {path: path.read_bytes() for path in copy.iterdir()} == before


def test_an_interrupted_run_keeps_what_it_learned(tmp_path):
    def interrupt(progress):
        if progress.steps == 2000:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        agent = tiers.HAC(levels=3, **TINY)
        tiers.train(agent, PENDULUM, steps=10**8, seeds=5, out=tmp_path, callback=interrupt)
    assert max(item.steps for item in tiers.load(tmp_path).trained) >= 2000


def test_a_nan_stops_training_with_its_step_and_keeps_the_last_good_weights(tmp_path):
    with pytest.raises(tiers.TrainingError, match=r"step 1,234 .* a reward"):
        tiers.train(tiers.TD3(**TINY), lambda: Counter(nan_at=1234), steps=3000, out=tmp_path)
    run = tiers.load(tmp_path)
    assert run.trained[0].steps == 1000
    assert np.isfinite(run.policy()(np.zeros(1)))


def test_a_loss_that_overflows_is_not_blamed_on_the_environment():
    env = gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), lambda _: 3e38)
    with pytest.raises(tiers.TrainingError, match="a loss or a weight"):
        tiers.train(tiers.TD3(**TINY), env, steps=200)


def test_a_run_that_never_began_leaves_no_folder(tmp_path):
    class Outdated(Counter):
        def reset(self, **arguments):
            return super().reset(**arguments)[0]

    with pytest.raises(tiers.TaskError, match=r"must return \(observation, info\)"):
        tiers.train(tiers.TD3(**TINY), Outdated(), steps=25, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def edit_record(folder, **changes):
    path = folder / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("name", ["run.json", "seed-5.safetensors"])
def test_a_file_that_was_cut_off_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-40])
    with pytest.raises(tiers.RunError, match=name):
        tiers.load(copy)


def test_a_newer_format_and_weights_that_do_not_fit_are_refused(copy):
    options = json.loads((copy / "run.json").read_text())["options"]
    edit_record(copy, options=options | {"levels": 2})
    with pytest.raises(tiers.RunError, match="does not fit"):
        tiers.load(copy)
    edit_record(copy, format=3)
    with pytest.raises(tiers.RunError, match="Upgrade"):
        tiers.load(copy)


def test_files_saved_again_by_windows_programs_load_the_same(saved, copy):
    for name in ("run.json", "metrics.csv"):
        (copy / name).write_text((copy / name).read_text(), "utf-8-sig", newline="\r\n")
    assert (tiers.load(copy).agent, tiers.load(copy).metrics) == (saved.agent, saved.metrics)


def test_a_module_that_the_folder_names_is_not_imported(copy):
    edit_record(copy, env="no_such_module:Task-v0")
    run = tiers.load(copy)
    with pytest.raises(tiers.RunError, match="--env"):
        run.evaluate(1)
    with pytest.raises(tiers.TaskError, match="other spaces"):
        run.evaluate(1, env=CAR)
    assert len(run.evaluate(1, env=PENDULUM)["seeds"]) == 3


def plan_for(agent, env):
    return make_plan(agent, env, None, 1, 0, "auto")


def test_a_preset_fills_only_what_was_left_unset():
    default = float(tiers.HAC().subgoal_updates_per_step)
    assert plan_for(tiers.HAC(), CAR).agent.subgoal_updates_per_step != default
    chosen = plan_for(tiers.HAC(subgoal_updates_per_step=default), CAR).agent
    assert (chosen.subgoal_updates_per_step, chosen.goal.entries) == (default, (0,))


def test_a_goal_takes_what_it_leaves_out_from_the_environments_own():
    subgoal = plan_for(tiers.HAC(subgoal=tiers.Goal(tolerance=1)), PENDULUM).agent.subgoal
    assert (subgoal.tolerance, subgoal.angles) == ((1, 1), (0,))


def test_only_an_id_trains_on_the_twin():
    assert plan_for(tiers.HAC(), CAR).backend == "compiled"
    assert plan_for(tiers.HAC(), gymnasium.make(CAR)).backend == "gymnasium"
    assert plan_for(tiers.HAC(), lambda: gymnasium.make(CAR)).backend == "gymnasium"


def test_a_presets_goal_is_not_applied_to_changed_observations():
    mirrored = gymnasium.wrappers.TransformObservation(gymnasium.make(CAR), np.negative, None)
    with pytest.raises(tiers.TaskError, match="no goal"):
        plan_for(tiers.HAC(), mirrored)


def test_training_leaves_jaxs_settings_alone():
    before = dict(jax.config.values)
    tiers.train(tiers.TD3(**TINY), Line(), steps=25)
    assert jax.config.values == before


@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
@pytest.mark.parametrize("agent", [tiers.HAC(**TINY), tiers.TD3(**TINY)])
def test_training_works_with_64_bit_jax(agent, backend):
    with jax.enable_x64(True):
        run = tiers.train(agent, CAR, steps=100, backend=backend)
        assert run.policy()(np.zeros(2)).dtype == np.float32


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        (tiers.HDQN(discover=1, hidden=[8]), "tiers/CraftingWorld-v0"),
        (tiers.Needs(needs=["safe", "learned"]), "tiers/Courier-v0"),
    ],
    ids=["hdqn", "needs"],
)
def test_wide_sums_and_literals_do_not_break_64_bit_jax(agent, env):
    with jax.enable_x64(True):
        assert tiers.train(agent, env, steps=1).evaluate(1)["seeds"][0]["length"] > 0
