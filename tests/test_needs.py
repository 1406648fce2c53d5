import json
from itertools import product

import gymnasium
import jax
import numpy as np
import pytest
from probes import Constant, Corridor, Counter, Line, drive, key, stored

import tiers
from tiers.agents.needs.agent import shaped
from tiers.cli import run_command

COURIER = "tiers/Courier-v0"
SMALL = {"hidden": (16,), "batch": 25, "envs": 1, "rollout": 25}
PPO, TD3 = tiers.PPO(epochs=2, **SMALL), tiers.TD3(warmup=50, replay=2000, **SMALL)


def test_the_equation_is_the_papers_for_gains():
    r1, r2, r3 = signals = np.array([0.5, 0.25, 0.75], np.float32)
    assert shaped(np.float32(2), signals[:1]) == 2 * r1 + 2
    assert shaped(np.float32(2), signals) == 2 * (r1 * (r2 * r3 + r2) + r1) + 2
    assert shaped(np.float32(-2), signals, multiply_costs=True) == -shaped(np.float32(2), signals)
    assert shaped(np.float32(-6), np.array([1, 1, 0], np.float32)) == -2


@pytest.mark.parametrize("reward", [-3, 0, 3])
def test_meeting_a_need_never_lowers_the_reward_or_changes_its_sign(reward):
    grid = np.array([*product([0, 0.3, 1], repeat=4)], np.float32)
    rewards = np.array(jax.vmap(shaped, (None, 0))(np.float32(reward), grid)).reshape(3, 3, 3, 3)
    assert (np.sign(rewards) == np.sign(reward)).all()
    assert all((np.diff(rewards, axis=axis) >= 0).all() for axis in range(4))
    assert (rewards[0] == reward).all()


def test_the_actor_learns_from_the_shaped_reward_and_the_rewarder_from_the_true_one():
    agent, state = drive(tiers.Needs(acting_agent=TD3, levels=2), Line(), 100)
    own, other = (
        stored(agent.actor, state.replay.acting),
        stored(agent.rewarder, state.replay.rewarding),
    )
    np.testing.assert_allclose(other.reward, -abs(own.next_observation[:, 0] - 3), atol=1e-6)
    first, second = (other.action.T + 1) / 2
    np.testing.assert_allclose(own.reward, other.reward / (1 + first * (1 + second)), rtol=1e-5)
    assert (own.observation == other.observation).all() and (own.action != other.action).all()
    assert (state.learners.acting.levels.updates, state.learners.rewarding.levels.updates) == (
        75,
        37,
    )


def test_signals_of_zero_give_exactly_the_plain_agent():
    wrapped = drive(tiers.Needs(acting_agent=PPO, signals="constant", constant=0), Line(), 100)[1]
    plain = drive(PPO, Line(), 100)[1]
    pairs = map(jax.tree.leaves, (wrapped.learners.acting, plain.learners))
    assert all(np.allclose(a, b, atol=1e-5) for a, b in zip(*pairs, strict=True))


def test_an_untrained_rewarder_gives_signals_but_never_changes():
    agent, state = drive(tiers.Needs(acting_agent=PPO, signals="untrained"), Line(), 100)
    untrained = agent.init(np.random.default_rng(0))[0].rewarding.state.network.weights
    assert (state.learners.rewarding.state.network.weights == untrained).all()
    assert len(np.unique(state.carry.signals)) == 3


def test_the_return_is_the_environments_own_and_the_shaped_one_is_beside_it():
    agent = tiers.Needs(acting_agent=PPO, signals="constant", levels=2)
    [row] = tiers.train(agent, Constant(terminates=False), steps=100).metrics
    assert (row["return"], row["shaped_return"]) == (5, 5 * 1.75)
    assert (row["signal_learned_1"], row["signal_learned_2"]) == (0.5, 0.5)


def test_named_and_learned_signals_mix_in_the_order_given():
    env = tiers.AddSignals(
        Counter(info={"calm": 0.5}), early=lambda seen: seen[0] <= 2, fed=lambda _: 1
    )
    agent = tiers.Needs(
        acting_agent=PPO,
        needs=["early", "learned", "calm", "fed"],
        signals="constant",
        constant=1,
        ranked=False,
    )
    run = tiers.train(agent, env, steps=100)
    [row] = run.metrics
    assert row["shaped_return"] == 2 * (1 + 1 + 1 + 0.5 + 0.5) + 3
    assert (row["signal_early"], row["met_early"], row["met_fed"]) == pytest.approx((0.4, 0, 1))
    [score] = run.evaluate(2)["seeds"]
    assert (score["return"], score["met_early"], score["met_fed"]) == (5, 0, 1)


@pytest.mark.parametrize(
    ("actor", "env"),
    [(tiers.TLA(warmup=50, **SMALL), Line()), (PPO, Corridor()), (tiers.QLearning(), Corridor())],
    ids=["tla", "categorical ppo", "q"],
)
def test_a_wrapped_agent_is_saved_and_acts_the_same_when_loaded(actor, env, tmp_path):
    run = tiers.train(tiers.Needs(acting_agent=actor), env, steps=200, out=tmp_path)
    loaded = tiers.load(tmp_path)
    assert loaded.agent == run.agent
    assert loaded.evaluate(1, env=env) == run.evaluate(1)


def test_the_command_takes_the_acting_agent_with_its_options_and_preset(tmp_path, capsys):
    actor = json.dumps({"agent": "ppo", "hidden": [8]})
    train = ["train", "needs", COURIER, "--steps", "1", "--out", str(tmp_path), "--envs", "4"]
    assert run_command([*train, "--acting-agent", actor, "--needs", "safe", "on_time"]) == 0
    agent = tiers.load(tmp_path).agent
    assert (agent.actor.hidden, agent.actor.envs, agent.actor.rollout) == ((8,), 4, 64)
    assert (agent.levels, agent.rewarding_agent) == (2, None)
    assert run_command(["eval", str(tmp_path), "--episodes", "2"]) == 0
    assert "met_on_time" in capsys.readouterr().out


class Overfull(tiers.Courier):
    def step(self, state, action, key):
        state, outcome = super().step(state, action, key)
        return state, outcome._replace(info=outcome.info | {"charged": 1.5})


@pytest.mark.parametrize(
    ("env", "needs", "message"),
    [
        (COURIER, ["safe", "charge"], "'charge' is missing.*Did you mean 'charged'"),
        (Line(), ["safe"], "'safe' is missing.*It has: nothing"),
        (Counter(info={"safe": 1}), ["saef"], "Did you mean 'safe'"),
        (Counter(info={"safe": "yes"}), ["safe"], "'safe' must be one number"),
        (Counter(info={"safe": np.nan}), ["safe"], r"step 1 .*'safe' that is outside \[0, 1\]"),
        (Overfull(), ["safe", "charged"], r"'charged' that is outside \[0, 1\]"),
        (lambda: Counter(info={"safe": 1}, nan_at=7), ["safe"], "step 7 .* a reward that is NaN"),
    ],
)
def test_a_bad_signal_is_named_and_a_missing_one_leaves_no_run(env, needs, message, tmp_path):
    with pytest.raises(tiers.TiersError, match=message) as caught:
        tiers.train(tiers.Needs(acting_agent=PPO, needs=needs), env, steps=50, out=tmp_path / "run")
    assert (tmp_path / "run").exists() == (caught.type is tiers.TrainingError)


@pytest.mark.parametrize(
    ("action", "met"),
    [([1, 0.4, 0], [1, 0, 1]), ([0.4, 0.4, 0], [1, 1, 0]), ([0.63, 1, 0], [0, 1, 1])],
)
def test_a_courier_can_meet_any_two_needs(action, met):
    env = gymnasium.make(COURIER)
    for seed in range(5):
        env.reset(seed=seed)
        while not (step := env.step(np.array(action, np.float32)))[2]:
            assert step[1] == 0
        assert step[1] == pytest.approx(1 + 0.02 * action[1])
        assert [step[4][need] == 1 for need in ("safe", "charged", "on_time")] == met


def test_no_courier_meets_all_three():
    env, draw = tiers.Courier(), np.random.default_rng(0)
    actions = draw.uniform(size=(4000, 1, 3)) + draw.normal(0, 0.1, (4000, 100, 3))

    def last(key, actions):
        step = lambda state, action: (env.step(state, action, None)[0], None)  # noqa: E731
        return jax.lax.scan(step, env.reset(key), actions)[0]

    states = np.array(jax.vmap(last)(jax.random.split(key(0), 4000), actions))
    assert 1 / 0.7 <= states[:, 1:4].prod(1).min() < 1.5
