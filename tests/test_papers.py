"""What `paper=True` selects."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from probes import Line, drive, stored

import tiers
from tiers.agents.hierq import SubgoalTable
from tiers.hierarchy.hindsight import one_of_three
from tiers.training.plan import make_plan

GOAL = tiers.Goal(target=4, tolerance=0.5)
SMALL = {"hidden": (8,), "batch": 8, "replay": 400, "warmup": 50}


def planned(agent, env):
    return make_plan(agent, env, None, 1, 0, "auto").agent


def test_the_papers_settings_replace_the_preset_but_not_the_users():
    agent = planned(tiers.HAC(paper=True, batch=32), "tiers/PendulumGoal-v0")
    assert (agent.horizon, agent.hidden, agent.updates_per_attempt) == (20, (64, 64, 64), 40)
    assert (agent.decay_updates, agent.target_rate, agent.batch) == (0, 1, 32)


def test_the_papers_hac_learns():
    run = tiers.train(tiers.HAC(paper=True, goal=GOAL), Line(), steps=3000)
    assert (run.agent.batch, run.agent.squash_values, run.agent.proposal_share) == (1024, True, 0)
    assert run.evaluate(5)["seeds"][0]["reached_target"] == 1


@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
def test_an_episode_is_one_attempt_of_the_top_level_and_earns_its_updates(backend):
    # A tolerance so fine is never met, so an attempt is 9 steps, and one more cuts it off.
    goal = tiers.Goal(target=9.9, tolerance=1e-6)
    agent = tiers.HAC(paper=True, goal=goal, horizon=3, updates_per_attempt=7, **SMALL)
    agent, state = drive(replace(agent, relative_subgoals=False), Line(), 100, backend)
    assert state.replay.written[:, 0].tolist() == [90, 30]
    assert stored(agent, state.replay).observation[::9].ravel().tolist() == [0] * 10
    assert state.learners.levels.updates.tolist() == [56, 56]  # Warm-up cost two episodes' worth.

    # The upper level has a batch, at four transitions a try, only in the round that ends at 75.
    _, state = drive(replace(agent, batch=80), Line(), 100, backend)
    assert state.learners.levels.updates.tolist() == [56, 35]


def test_an_attempt_has_three_hindsight_goals_at_most_and_its_last_is_one():
    bits = np.random.default_rng(0).integers(2**32, size=60, dtype=np.uint32)
    found = [set(one_of_three(np.int32(n), np.int32(n + 19), bits).tolist()) for n in range(200)]
    assert all(len(own) <= 3 and n <= min(own) <= max(own) == n + 19 for n, own in enumerate(found))
    assert {row - n for n, own in enumerate(found) for row in own} == set(range(20))


def test_networks_see_the_tasks_own_units():
    seen, goal = np.array([[3.0]]), np.array([[7.0]])
    hac, hiro = (planned(kind(paper=True, goal=GOAL), Line()) for kind in (tiers.HAC, tiers.HIRO))
    assert hac.geometry.inputs(None, 0, seen, goal).tolist() == [[3, 7]]
    assert hiro.geometry.inputs(None, 0, seen, goal).tolist() == [[3, 4]]


def test_hiro_pays_plain_distances_and_discounts_by_the_decision():
    agent = tiers.HIRO(paper=True, goal=tiers.Goal(target=9), horizon=5, correction=False, **SMALL)
    agent, state = drive(agent, Line(time_limit=5), 25)
    rows, bits = stored(agent, state.replay), np.arange(8, dtype=np.uint32)
    replay = jax.device_put(state.replay)
    lower = agent.sample_steps(None, replay, bits)
    assert lower.reward == pytest.approx(-abs(rows.goal - rows.next_observation)[:8, 0], abs=1e-5)
    upper = agent.sample_attempts(None, replay, bits[:5], None, None)
    assert upper.reward == pytest.approx((rows.next_observation - 9).reshape(5, 5).sum(1))
    assert upper.discount == pytest.approx([0.99] * 5)


def test_tla_sums_a_period_and_discounts_it_once():
    free = {"handover_cost": 0, "disagreement_cost": 0}
    agent, state = drive(tiers.TLA(paper=True, period=5, **free | SMALL), Line(), 25)
    fast, slow = (stored(agent, state.replay, level) for level in (0, 1))
    assert slow.reward == pytest.approx(fast.reward.reshape(5, 5).sum(1))
    assert slow.discount == pytest.approx([0.99] * 5)


def test_hierq_finds_the_next_best_subgoal_when_the_best_one_falls():
    values = np.array([[[0.9], [0.5]]], np.float32)
    table = SubgoalTable(*jax.device_put((values, values[:, 0], np.zeros((1, 1), np.int32))))
    kept, searched = (table.changes(np.zeros(1, int), 0, np.array([0.1]), 1, x) for x in (0, 1))
    assert (kept.best.values.item(), searched.best.values.item()) == (0, 1)


def test_hdqn_may_pick_a_subgoal_that_holds():
    for paper, offered in ((False, 5), (True, 6)):
        agent = planned(tiers.HDQN(paper=paper), "tiers/Chain-v0")
        choices = agent.chooser.choices(np.zeros(6, bool), None, np.array([[2.0]]))
        assert (choices[1].sum(), agent.levels[0].squashed) == (offered, not paper)


def test_needs_has_its_authors_two_agents():
    agent = planned(tiers.Needs(paper=True), "Pendulum-v1")
    acting, rewarding = agent.acting_agent, agent.rewarding_agent
    assert agent.multiply_costs and (agent.envs, agent.rollout) == (1, 2048)
    assert (acting.hidden, rewarding.hidden) == ((150,) * 2, (150,) * 4)
    assert {(x.distribution, x.epochs) for x in (acting, rewarding)} == {("beta", 10)}


@pytest.mark.parametrize(
    "agent", [tiers.HierQ(paper=True, target=6), tiers.HDQN(paper=True), tiers.Needs(paper=True)]
)
def test_the_others_train(agent):
    assert tiers.train(agent, "tiers/Chain-v0", steps=1000).metrics[-1]["episodes"] > 0
