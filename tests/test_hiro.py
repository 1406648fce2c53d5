"""HIRO's records, rewards and correction, against values worked out by hand."""

import jax
import numpy as np
import pytest
from probes import Constant, Line, drive, fit, key, step_to
from tiny import SMALL

import tiers
from tiers.agents.hiro import Record, candidates_for
from tiers.networks.normaliser import Normaliser

# Line runs from -10 to 10, so an upper action of 1 is a move of 2.
PLAIN = {"reach": 0.2, "horizon": 3, "subgoal_discount": 0.5, "correction": False} | SMALL
AS_IT_IS = Normaliser.empty(1)
BITS = np.arange(8, dtype=np.uint32)


def walked(agent, steps, subgoal=2.0):
    """Replay after these steps from 0, in pursuit of one subgoal."""
    rings, carry = jax.device_put(agent.buffer.init()), agent.start()
    carry = carry._replace(goals=np.array([[subgoal], agent.geometry.end_goal(np.zeros(1))], "f4"))
    for step in steps:
        carry, records = agent.observe(carry, step)
        rings = agent.store(rings, jax.tree.map(lambda leaf: np.asarray(leaf)[None], records))
        carry = carry._replace(observation=step.observation)
    return rings


def upper_batch(agent, rings):
    return agent.sample_attempts(AS_IT_IS, rings, BITS, None, key(0))


@pytest.mark.parametrize(
    ("ending", "discount"), [({}, 0.125), ({"truncated": True}, 0.125), ({"terminated": True}, 0)]
)
def test_three_steps_are_one_upper_record_with_their_rewards_discounted(ending, discount):
    agent = fit(tiers.HIRO(**PLAIN), Line())
    steps = [step_to([1], reward=1), step_to([2]), step_to([3], reward=2, **ending)]
    # The fourth opens an attempt, which must not be drawn.
    batch = upper_batch(agent, walked(agent, [*steps, step_to([4], reward=100)]))
    seen = [
        batch.inputs[:, 0],
        batch.action[:, 0],
        batch.reward,
        batch.discount,
        batch.next_inputs[:, 0],
    ]
    np.testing.assert_allclose(np.transpose(seen), [[0, 1, 1.5, discount, 3]] * 8, atol=1e-6)


def test_the_lower_level_pays_its_distance_from_the_subgoal_and_looks_past_an_ending():
    agent = fit(tiers.HIRO(discount=0.9, **PLAIN), Line())
    rings = walked(agent, [step_to([0.5]), step_to([3], terminated=True)])
    batch = agent.sample_steps(AS_IT_IS, rings, BITS[:2])
    np.testing.assert_allclose([batch.reward, batch.discount], [[-0.75, -0.5], [0.9, 0.9]], 1e-6)


@pytest.mark.parametrize(
    ("reward", "end", "expected"),
    [
        ("distance", 5, -0.4),
        ("sparse", 5, -1),
        ("distance", -2, -0.4 - 0.35 - 1),
        ("sparse", -2, -2.5),
    ],
)
def test_goal_rewards_and_that_a_pit_is_worst(reward, end, expected):
    agent = fit(tiers.HIRO(goal=tiers.Goal(target=5), reward=reward, **PLAIN), Line())
    batch = upper_batch(agent, walked(agent, [step_to([1]), step_to([end], terminated=True)]))
    np.testing.assert_allclose(batch.reward, expected, 1e-6)


def test_the_correction_picks_the_subgoal_that_a_known_policy_acted_on():
    agent = fit(tiers.HIRO(**PLAIN), Line())
    # Inputs are (state, 0.4 times the way left, subgoal / 10). The actor is tanh of the second.
    first, last = np.zeros((4, 8), "f4"), np.zeros((9, 1), "f4")
    first[1, :2], last[:2, 0] = (1, -1), (1, -1)
    actor = np.concatenate([first.ravel(), last.ravel()])

    def attempt(subgoal):
        places = [0.0]
        for _ in range(2):
            places.append(places[-1] + np.tanh(0.4 * (subgoal - places[-1])))
        return np.array(places), np.tanh(0.4 * (subgoal - np.array(places)))

    places, actions = np.array([attempt(2), attempt(-2), attempt(0)], "f4").swapaxes(0, 1)[
        ..., None
    ]
    rows = Record(places, None, actions, *[None] * 4)
    candidates = np.repeat(np.array([-1, 0, 1], "f4")[:, None, None], 3, axis=1)
    chosen = agent.likeliest(
        jax.device_put(candidates), rows, np.ones((3, 3), bool), AS_IT_IS, actor
    )
    assert (2 * chosen[:, 0]).tolist() == [2, -2, 0]


def test_the_ten_candidates():
    original, moved = np.full((5000, 1), 0.9, "f4"), np.zeros((5000, 1), "f4")
    candidates = np.array(candidates_for(original, moved, key(0)))
    assert len(candidates) == 10 and (candidates[:2] == [original, moved]).all()
    # A deviation of a half puts 68% within it, and 4.6% at the bounds.
    assert (abs(candidates[2:]) < 0.5).mean() == pytest.approx(0.683, abs=0.01)
    assert (abs(candidates[2:]) == 1).mean() == pytest.approx(0.0455, abs=0.005)


def test_attempts_are_whole_after_replay_has_lapped():
    agent = tiers.HIRO(envs=3, rollout=3, horizon=4, **SMALL | {"replay": 30})
    agent, state = drive(agent, Line(time_limit=7), 180)
    rings = jax.device_put(state.replay)
    rows, counts = agent.buffer.read_attempts(rings, 0, np.arange(30, dtype="u4"), 4)
    assert set(counts.sum(1).tolist()) <= {3, 4} and (rows.goal == rows.goal[:, :1]).all()
    assert (rows.observation[:, 1:] == rows.next_observation[:, :-1])[counts[:, 1:]].all()


def test_the_two_drivers_agree():
    agent = tiers.HIRO(envs=2, **SMALL)
    both = [
        drive(agent, Line(17, pit=-3), 200, backend)[1] for backend in ("compiled", "gymnasium")
    ]
    assert both[0].learners.levels.updates.min() > 5
    for ours, theirs in zip(*map(jax.tree.leaves, both), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


def test_truncation_bootstraps():
    rates = {"subgoal_updates_per_step": 1, "critic_learning_rate": 0.01, "target_rate": 0.1}
    agent = tiers.HIRO(subgoal_discount=0.9, reward_scale=1, horizon=3, **rates | SMALL)
    run = tiers.train(agent, Constant(terminates=False), steps=3000)
    assert run.metrics[-1]["value_1"] == pytest.approx(10, rel=0.03)


def test_it_learns_a_task_with_a_reward_and_no_goal():
    run = tiers.train(tiers.HIRO(), Line(), steps=15_000)
    policy = run.policy()
    policy(np.zeros(1))
    # Going straight to 3 and staying returns -3, and standing still -90.
    assert run.evaluate(1)["seeds"][0]["return"] > -20 and len(policy.subgoals) == 1
