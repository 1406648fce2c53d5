"""Needs that are kept in order, and novelty."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from probes import Corridor, Counter, Line
from tiny import PPO, SMALL

import tiers
from tiers.agents.needs.limits import Edges
from tiers.agents.needs.novelty import Novelty
from tiers.agents.needs.ranking import Evidence, Ranking
from tiers.cli import run_command
from tiers.learners.repeats import Repeats
from tiers.replay.steps import Transition
from tiers.runs.diagnosis import diagnose
from tiers.spaces.observations import Observations

COURIER = "tiers/Courier-v0"


class Lever(tiers.JaxEnv):
    """One step, which pays 1,000 times the action. The need is for 0.5 at most, or for action 0."""

    observation_space, time_limit, signal_names = Box(0, 1, (1,)), 1, ("light",)

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, key):
        return jnp.zeros(1)

    def step(self, state, action, key):
        pull = jnp.sum(action)
        return state, tiers.Outcome(1000.0 * pull, True, info={"light": pull <= 0.5})

    def observe(self, state):
        return state


@pytest.mark.parametrize(
    ("actor", "space", "best"),
    [
        (tiers.PPO(hidden=(8,), averaging=0.05), Box(0, 1, (1,)), 500),
        (tiers.PPO(hidden=(8,), averaging=0.05), Discrete(2), 0),
        (tiers.TD3(hidden=(16,), updates_per_step=0.2, batch=32), Box(0, 1, (1,)), 500),
    ],
    ids=["gaussian", "categorical", "td3"],
)
def test_a_need_holds_against_a_large_reward_where_the_equation_gives_way(actor, space, best):
    def score(**options):
        agent = tiers.Needs(acting_agent=actor, needs=["light"], **options)
        return tiers.train(agent, Lever(space), steps=20_000).evaluate(1)["seeds"][0]

    ranked = score()
    assert ranked["met_light"] == 1 and ranked["return"] == pytest.approx(best, abs=50)
    if isinstance(space, Discrete):
        assert score(ranked=False)["return"] == score(slack={"light": 1})["return"] == 1000


def test_shares_are_nested_and_a_need_that_nothing_breaks_has_none():
    ranking = Ranking.start(2, 0)._replace(log_odds=np.log([3, 1], dtype=np.float32))
    evidence = Evidence.start(2, 0)
    np.testing.assert_allclose(ranking.mix(evidence).shares, [1 / 8, 3 / 4, 1 / 8], 1e-6)
    quiet = evidence._replace(unbroken=np.float32([5000, 0]))
    np.testing.assert_allclose(ranking.mix(quiet).shares, [1 / 2, 0, 1 / 2], 1e-6)


def test_a_weight_rises_while_checks_fail_beyond_the_slack_and_falls_otherwise():
    results = np.float32([[10, 10, 10], [0, 3, 3], [0, 1, 1]])
    before, evidence = Ranking.start(3, 0), Evidence.start(3, 0)._replace(results=results)
    after = before.update(evidence, np.float32([0, 0, 0.9]), True)
    assert np.sign(after.log_odds - before.log_odds).tolist() == [-1, 1, -1]


def test_a_need_that_fails_early_on_is_pursued_alone_unless_it_is_the_last():
    def shares(broken, is_early):
        results = np.float32([[10, 10], broken, broken])
        evidence = Evidence.start(2, 0)._replace(results=results)
        return Ranking.start(2, 0).update(evidence, np.zeros(2), is_early).mix(evidence).shares

    assert shares([5, 5], True).tolist() == [0, 1, 0]
    assert shares([5, 5], False).all() and shares([0, 5], True).all()


def test_actions_are_limited_only_where_the_need_was_never_met():
    actions = np.random.default_rng(0).uniform(-1, 1, (2000, 2)).astype("f4")
    limits = Edges.start(1, 2).update(actions, actions[:, :1] < 0.3).limits(np.ones(1))
    np.testing.assert_allclose(limits, [[-1, -1], [0.3, 1]], atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slack": {"safe": 1.5}}, "slack of 'safe'"),
        ({"slack": {"saef": 0.1}}, "Did you mean 'safe'"),
        ({"slack": 0.1}, "must be a table"),
        ({"slack": {"safe": 0.1}, "ranked": False}, "Only ranked needs"),
        ({"acting_agent": tiers.TLA()}, "tla cannot keep needs in order"),
        ({"acting_agent": tiers.DQN()}, "dqn cannot keep needs in order"),
        ({"signals": "novelty", "levels": 3}, "no learned signals"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(tiers.OptionError, match=message):
        tiers.Needs(needs=["safe"], **options)


def test_a_signal_gets_what_it_asks_for_by_name_or_by_place():
    env = tiers.AddSignals(
        Counter(info={"fuel": 0.25}),
        old=lambda seen, limit=9: (seen[0], limit),
        named=lambda info, action: (info["fuel"], action),
        placed=lambda seen, chosen, paid: (chosen, paid),
    )
    env.reset()
    _, reward, *_, info = env.step(0.5)
    assert (info["old"], info["named"], info["placed"]) == ((1, 9), (0.25, 0.5), (0.5, reward))
    with pytest.raises(tiers.OptionError, match="asks for 'speed'"):
        tiers.AddSignals(Counter(), bad=lambda seen, *, speed: 1)


def test_a_baseline_shows_the_tasks_needs_everywhere(tmp_path, capsys):
    words = ["train", "ppo", COURIER, "--steps", "4000", "--out", str(tmp_path)]
    assert run_command(words) == run_command(["eval", str(tmp_path), "--episodes", "2"]) == 0
    out, err = capsys.readouterr()
    assert "on_time met" in err and "met_on_time" in out
    [row] = tiers.report(tmp_path).summary[COURIER]
    assert row["safe met"].endswith("%") and row["charged met"].endswith("%")


def rows_of(**figures):
    return [{"return": 1.0 + step, "length": 5} | figures for step in range(8)]


def test_the_diagnosis_says_which_need_is_unmet_and_what_is_in_its_way():
    guide = tiers.Guide(needs=[("safe", 0), ("calm", 0)])
    [blocked] = diagnose(guide, rows_of(met_safe=1, signal_safe=0.99, met_calm=0.2))
    [free] = diagnose(guide, rows_of(met_safe=1, signal_safe=1, met_calm=0.2))
    assert "'calm' is met in 20%" in blocked and "'safe' is higher" in blocked
    assert "No higher need" in free
    assert not diagnose(guide._replace(needs=[("calm", 0.8)]), rows_of(met_calm=0.2))


def test_novelty_finds_a_reward_that_plain_ppo_never_sees_and_is_suggested_to_it():
    env, how = Corridor(cells=40, time_limit=50), {"steps": 30_000}
    assert "--signals novelty" in " ".join(tiers.train(tiers.PPO(), env, **how).diagnose())
    run = tiers.train(tiers.Needs(signals="novelty"), env, **how)
    assert run.evaluate(1)["seeds"][0]["return"] == 1
    assert max(row["return"] or 0 for row in run.metrics) <= 1


def test_a_cell_pays_once_in_an_episode_and_less_as_episodes_succeed():
    novelty = Novelty(Observations.of(Discrete(5)).numbered, 1)
    seen, paid = novelty.init(), []
    for cell, reward, ends in [(1, 0, 0), (2, 0, 0), (1, 0, 0), (1, 0, 1), (1, 0, 0)]:
        at, flag = np.float32([[cell]]), np.array([ends], bool)
        step = Transition(at, 0, np.float32([reward]), at, flag & False, flag)
        seen, [bonus] = novelty.pay(jax_arrays(seen), step)
        paid.append(float(bonus))
    assert paid == pytest.approx([0.0005, 0.0005, 0, 0, 0.0005])
    new = step._replace(next_observation=at + 2)
    assert novelty.pay(seen._replace(paid=np.float32(0.75)), new)[1] == pytest.approx(0.000125)


def test_a_new_change_pays_more_and_most_by_an_action_that_seldom_makes_one():
    novelty = Novelty(Observations.of(MultiDiscrete([5, 2])).numbered, 1, 2)
    seen, paid, no = novelty.init(), [], np.array([False])
    # Two moves; a switch; a move back, which is new too; and one that was made before.
    path, actions = np.float32([[0, 0], [1, 0], [2, 0], [2, 1], [0, 1], [1, 1]]), [0, 0, 1, 0, 0]
    for before, action, after in zip(path, actions, path[1:], strict=False):
        step = Transition(before[None], np.array([action]), np.zeros(1), after[None], no, no)
        seen, [bonus] = novelty.pay(jax_arrays(seen), step)
        paid.append(float(bonus) / 0.0005)
    assert paid == pytest.approx([4, 4, 1 + 3 * 3 / 2, 4, 1])


def jax_arrays(seen):
    return jax.tree.map(jnp.asarray, seen)


@pytest.mark.parametrize(
    ("actor", "env"),
    [(tiers.TD3(**SMALL), Line()), (tiers.DQN(**SMALL), Corridor()), (PPO, "CartPole-v1")],
    ids=["td3", "dqn", "ppo"],
)
def test_a_run_with_novelty_loads_and_resumes(actor, env, tmp_path):
    tiers.train(tiers.Needs(acting_agent=actor, signals="novelty"), env, steps=200, out=tmp_path)
    assert tiers.resume(tmp_path, steps=400, env=env).metrics[-1]["cells_seen"] > 2


def test_a_kept_policy_draws_its_actions_only_once_an_observation_comes_again():
    repeats, chosen = Repeats.start(1), []
    for seen in [1, 2, 3, *[4, 5] * 20]:
        repeats = repeats.update(np.float32([seen]))
        chosen.append(int(repeats.choose(np.log(np.float32([0.6, 0.4])))))
    assert chosen[:5] == [0] * 5 and 8 < sum(chosen) < 24


def test_a_mission_that_changes_reaches_the_agent():
    run = tiers.train(PPO, env_id := "MiniGrid-GoToDoor-5x5-v0", steps=100)
    seen, flatten = gymnasium.make(env_id).reset(seed=0)[0], run.agent.layout.flatten
    red, blue = (flatten(seen | {"mission": f"go to the {x} door"}) for x in ("red", "blue"))
    assert (red != blue).any() and run.evaluate(1)["seeds"][0]["length"] > 0
