import jax
import numpy as np
import pytest
from gymnasium.spaces import Box
from probes import Counter, Line, drive, fit, step_to, untrained_policy

import tiers
from tiers.agents.tla import FAST, SLOW

SMALL = {"hidden": (16, 16), "batch": 32, "replay": 4000, "warmup": 50}


def play(rewards, handed_over, **last):
    """Each step's action and records, where the slow level says 0 and the fast one 0.5."""
    agent = tiers.TLA(period=3, discount=0.5, handover_cost=2, disagreement_cost=4, **SMALL)
    agent = fit(agent, Counter(action_space=Box(-1, 3, (1,))))
    acting, carry, history = untrained_policy(agent), agent.start(), []
    acting.stack.actors[:], acting.gate[:], acting.stack.updates[:] = 0, 0, 1
    acting.stack.actors[FAST, -1], acting.gate[-1] = np.arctanh(0.5), 2 * handed_over - 1
    for index, reward in enumerate(rewards):
        carry, action = agent.act(acting, carry, np.array([index], np.float32), None)
        ending = last if index == len(rewards) - 1 else {}
        carry, records = agent.observe(carry, step_to([index + 1], reward=reward, **ending))
        history.append((action[0], records))
    return history, agent.episode_figures(carry)


def test_a_held_period_is_one_decision_and_one_slow_record():
    history, figures = play([1, 0, 2, 0], handed_over=False)
    assert [(action, records.closes) for action, records in history] == [
        (0, 0),
        (0, 0),
        (0, 1),
        (0, 0),
    ]
    slow = jax.tree.map(lambda leaf: leaf[SLOW].tolist(), history[2][1].levels)
    assert (slow.observation, slow.next_observation) == ([0], [3])
    assert (slow.reward, slow.discount) == (1.5, 0.125)
    assert figures == {"decisions": 2, "repeated": 0.75}


def test_handing_over_costs_the_slow_level_once_and_disagreeing_costs_both_each_step():
    history, figures = play([1, 0, 2], handed_over=True)
    # A choice of 0.5 is 1 away from the middle, and the largest action is 3.
    rewards = np.array([1, 0, 2]) - 4 / 3
    assert [records.levels.reward[FAST] for _, records in history] == pytest.approx(rewards)
    slow = history[2][1].levels.reward[SLOW]
    assert slow == pytest.approx(rewards @ [1, 0.5, 0.25] - 2 * 3)
    assert history[2][1].levels.action[:, 0].tolist() == pytest.approx([0.5, 0])
    assert figures["decisions"] == 3


@pytest.mark.parametrize(
    ("ending", "discounts"), [("terminated", [0, 0]), ("truncated", [0.5, 0.25])]
)
def test_an_ending_closes_the_period(ending, discounts):
    records = play([1, 1], False, **{ending: True})[0][-1][1]
    assert records.closes and records.levels.discount.tolist() == discounts


def test_the_two_drivers_agree():
    agent, env = tiers.TLA(envs=2, **SMALL), Line(time_limit=17, pit=-3)
    states = [drive(agent, env, 200, way)[1] for way in ("compiled", "gymnasium")]
    assert states[0].learners.gate.updates == 100
    for ours, theirs in zip(*map(jax.tree.leaves, states), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


class Zigzag(Line):
    """Pays for pushing right on even steps and left on odd ones, which no held action can do."""

    def reset(self, key):
        return super().reset(key) + 1

    def step(self, state, action, key):
        return -state, tiers.Outcome(state[0] * action[0])


@pytest.mark.parametrize(("cost", "decisions"), [(0.1, 30), (3, 5)])
def test_the_gate_hands_over_only_where_that_is_worth_its_cost(cost, decisions):
    agent = tiers.TLA(handover_cost=cost, disagreement_cost=0, discount=0.9, **SMALL)
    run = tiers.train(agent, Zigzag(), steps=6000)
    assert run.evaluate(1)["seeds"][0]["decisions"] == decisions
    assert run.metrics[-1]["decisions"] == pytest.approx(decisions, abs=3)
