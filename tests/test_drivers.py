"""Episode ends, replay and noise, through whole training loops."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box
from probes import Constant, Counter, Line, drive, fit, key, stored, untrained_policy

import tiers
from tiers.training.drivers.compiled import CompiledDriver
from tiers.training.loop import Loop

SMALL = {"hidden": (16, 16), "batch": 32, "replay": 4000, "warmup": 50}
TO_FIVE = tiers.Goal(target=5, tolerance=0.5)


@pytest.mark.parametrize(
    "agent", [tiers.HAC(levels=3, goal=TO_FIVE, envs=2, **SMALL), tiers.TD3(envs=2, **SMALL)]
)
def test_the_two_drivers_agree_on_a_deterministic_environment(agent):
    _, compiled = drive(agent, Line(time_limit=17, pit=-3), 200)
    _, stepped = drive(agent, Line(time_limit=17, pit=-3), 200, "gymnasium")
    assert compiled.learners.levels.updates.min() > 20
    for ours, theirs in zip(*map(jax.tree.leaves, (compiled, stepped)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("backend", "terminates", "value"),
    [("compiled", False, 10), ("gymnasium", False, 10), ("compiled", True, 1)],
)
def test_truncation_bootstraps_and_termination_does_not(backend, terminates, value):
    agent = tiers.TD3(discount=0.9, target_rate=0.1, critic_learning_rate=0.01, **SMALL)
    run = tiers.train(agent, Constant(terminates), steps=3000, backend=backend)
    assert run.metrics[-1]["value_0"] == pytest.approx(value, rel=0.03)


def test_hac_values_a_goal_that_is_never_reached_at_the_bottom():
    goal = tiers.Goal(target=1, tolerance=0.1)
    agent = tiers.HAC(levels=1, goal=goal, hindsight_goals=False, discount=0.8, **SMALL)
    run = tiers.train(agent, Constant(terminates=False), steps=3000)
    assert run.metrics[-1]["value_0"] == pytest.approx(-1, abs=0.02)
    assert run.metrics[-1]["reached_0"] == 0


def test_no_record_crosses_a_reset_and_only_the_finished_environment_loses_its_subgoals():
    lengths = iter([3, 3, 5])  # The first environment is only inspected.
    goal, subgoal = tiers.Goal(target=99), tiers.Goal(low=50, high=60)
    agent = tiers.HAC(
        envs=2, rollout=15, horizon=4, goal=goal, subgoal=subgoal, objects=False, **SMALL
    )
    agent, state = drive(agent, lambda: Counter(next(lengths)), 30, "gymnasium")

    def spans(level, env):
        rows = stored(agent, state.replay, level, env)
        return np.hstack([rows.observation, rows.next_observation]).tolist()

    # Counter returns one array over and over, so these also show that states are copied.
    assert spans(0, 0) == [[0, 1], [1, 2], [2, 3]] * 5
    assert spans(1, 0) == [[0, 3]] * 5
    assert spans(1, 1) == [[0, 4], [4, 5]] * 3
    goals = stored(agent, state.replay, 0, 1).goal[:, 0]
    assert (goals.reshape(3, 5)[:, :4] == goals[::5, None]).all()


def test_compiled_episodes_end_at_the_time_limit_on_the_state_before_the_reset():
    agent, state = drive(tiers.TD3(**SMALL), Line(time_limit=5), 25)
    rows = stored(agent, state.replay)
    np.testing.assert_allclose(rows.next_observation, rows.observation + rows.action, atol=1e-6)
    assert np.flatnonzero(rows.observation == 0).tolist() == [0, 5, 10, 15, 20]
    assert not rows.terminated.any()
    metrics = Loop(agent).read_tally(state.tally)
    assert (metrics["episodes"], metrics["length"], metrics["success"]) == (5, 5, None)
    assert metrics["return"] == pytest.approx(rows.reward.sum() / 5)


def test_a_level_waits_until_it_has_data():
    goal, subgoal = tiers.Goal(target=99), tiers.Goal(low=90, high=95)
    agent = tiers.HAC(horizon=60, goal=goal, subgoal=subgoal, **SMALL | {"warmup": 0})
    agent, state = drive(agent, lambda: Counter(70), 50, "gymnasium")
    untrained, _ = agent.init(np.random.default_rng(0))
    assert state.learners.levels.updates.tolist() == [12, 0]
    pairs = map(jax.tree.leaves, (state.learners.levels, untrained.levels))
    assert all((now[1] == before[1]).all() for now, before in zip(*pairs, strict=True))


@pytest.mark.parametrize("envs", [1, 8])
def test_updates_for_each_step_do_not_depend_on_the_number_of_environments(envs):
    agent = tiers.TD3(envs=envs, rollout=5, updates_per_step=1 / 16, **SMALL | {"warmup": 0})
    assert drive(agent, Line(), 400)[1].learners.levels.updates.tolist() == [25]


def test_early_updates_come_on_top_and_then_stop():
    agent = tiers.TD3(updates_per_step=0.2, early_updates=100, **SMALL)
    assert drive(agent, Line(), 400)[1].learners.levels.updates.tolist() == [75 + 100]


def test_actions_cover_uneven_bounds_and_never_exceed_them():
    space = Box(np.array([0, -50], np.float32), np.array([1, 10], np.float32))
    env = Counter(action_space=space)
    tiers.train(tiers.TD3(noise=1, **SMALL | {"warmup": 300}), env, steps=600)
    assert all(action in space for action in env.actions)
    np.testing.assert_allclose(np.min(env.actions[:300], 0), [0, -50], atol=0.05, rtol=0.03)
    np.testing.assert_allclose(np.max(env.actions[:300], 0), [1, 10], rtol=0.1)
    assert not env.closed


def test_noise_differs_between_steps_environments_levels_and_dimensions():
    agent = fit(tiers.HAC(envs=2, test_rate=0, **SMALL), "tiers/PendulumGoal-v0")
    state = (loop := Loop(agent)).initial_state(np.random.default_rng(0))
    seen = np.zeros((2, 7), np.float32)
    decide = jax.jit(lambda state: loop.decide(loop.parameters(state), state, seen)[0])
    for trained in (0, 1):
        state.learners.levels.updates[:] = trained
        state.learners.levels.actor.weights[:] = 0
        actions = [decide(state._replace(steps=np.int32(s))).carry.action for s in (0, 2, 0)]
        assert len(np.unique(actions[:2])) == 16
        assert (actions[0] == actions[2]).all()


def test_exploration_noise_has_the_deviation_asked_for():
    agent = fit(tiers.TD3(noise=0.2, **SMALL), Line())
    acting = untrained_policy(agent)
    acting.actors[:], acting.updates[:] = 0, 1
    act = jax.vmap(lambda key: agent.act(acting, agent.start(), np.zeros(1, np.float32), key)[1])
    actions = np.array(act(jax.random.split(key(0), 20_000)))
    assert actions.std() == pytest.approx(0.2, rel=0.02)
    assert (abs(actions) < 0.2).mean() == pytest.approx(0.683, abs=0.01)


def test_every_update_of_every_level_draws_its_own_random_numbers(monkeypatch):
    keys, sample = [], tiers.HAC.sample

    def spy(self, normaliser, rings, level, key):
        jax.debug.callback(lambda data: keys.append(tuple(data.tolist())), jax.random.key_data(key))
        return sample(self, normaliser, rings, level, key)

    monkeypatch.setattr(tiers.HAC, "sample", spy)
    _, state = drive(tiers.HAC(goal=TO_FIVE, **SMALL), Line(), 100)
    assert len(set(keys)) == state.learners.levels.updates.sum() > 30


def test_the_compiled_program_never_copies_replay():
    agent = fit(tiers.HAC(goal=TO_FIVE, replay=10**6), Line())
    memory = CompiledDriver(agent, Line())._program.memory_analysis()
    assert memory.alias_size_in_bytes > 5 * 10**7
    assert memory.temp_size_in_bytes < 4 * 10**6
