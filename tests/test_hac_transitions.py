"""What HAC learns from, given scripted episodes on a line from -10 to 10."""

import jax
import numpy as np
import pytest
from probes import Line, drive, fit, key, step_to, stored, untrained_policy

import tiers

HORIZON = 3


def play(path, subgoal=5.0, tested=False, goal=9.0, ending=None, **options):
    """Replay after the top level proposes `subgoal` at 0, and the point then follows `path`."""
    space = tiers.Goal(target=goal, tolerance=0.25, success="task")
    options = {"reach": 1, "batch": 2000, "replay": 50, "discount": 0.9, **options}
    options = {"proposal_share": 0, "penalty_share": 0.1, **options}
    agent = fit(tiers.HAC(horizon=HORIZON, goal=space, **options), Line())
    rings = jax.device_put(agent.init(np.random.default_rng(0))[1])
    carry = agent.start()
    carry.goal[:, 0], carry.action[:, 0], carry.tested[1] = (
        (subgoal, goal),
        (1, subgoal / 10),
        tested,
    )
    for index, (before, after) in enumerate(zip([0, *path], path, strict=False)):
        carry.observation[0] = before
        flags = ending if ending and index == len(path) - 1 else {}
        carry, records = agent.observe(carry, step_to([after], **flags))
        carry = jax.tree.map(np.array, carry)
        rings = agent.store(rings, jax.tree.map(lambda x: x[None], records))
    return agent, rings


def transitions(agent, rings, level):
    """The different (start, action, end, goal, reward, discount) in a large batch."""
    rows, reward, discount = agent.relabelled(rings, np.int32(level), key(0))
    action = rows.action * (10 if level else 1)
    columns = rows.observation, action, rows.next_observation, rows.goal, reward, discount
    return set(map(tuple, np.column_stack(columns).astype(float).round(3).tolist()))


def test_one_subgoal_makes_one_upper_record():
    agent, rings = play([1, 2, 3], subgoal=3)
    rows = stored(agent, rings, level=1)
    assert (rows.observation.tolist(), rows.next_observation.tolist()) == ([[0]], [[3]])


def test_hindsight_action_is_the_state_reached():
    assert transitions(*play([1, 2, 3], hindsight_goals=False), 1) == {(0, 3, 3, 9, -1, 0.667)}


def test_a_subgoal_that_was_reached_stays_as_proposed():
    agent, rings = play([1, 2.1], subgoal=2, tested=True, hindsight_goals=False)
    assert transitions(agent, rings, 1) == {(0, 2, 2.1, 9, -1, 0.667)}


def test_without_hindsight_actions_the_proposal_is_replayed():
    agent, rings = play([1, 2, 3], hindsight_goals=False, hindsight_actions=False)
    assert transitions(agent, rings, 1) == {(0, 5, 3, 9, -1, 0.667)}


def test_a_missed_test_gives_the_penalty_beside_the_hindsight_action():
    agent, rings = play([1, 2, 3], tested=True, hindsight_goals=False)
    assert transitions(agent, rings, 1) == {(0, 3, 3, 9, -1, 0.667), (0, 5, 3, 9, -HORIZON, 0)}


def test_an_interrupted_test_is_not_a_miss():
    agent, rings = play([1, 2], tested=True, ending={"truncated": True}, hindsight_goals=False)
    assert transitions(agent, rings, 1) == {(0, 2, 2, 9, -1, 0.667)}


@pytest.mark.parametrize(("testing", "rate"), [(True, 0.3), (False, 0)])
def test_the_share_of_tested_subgoals(testing, rate):
    agent = fit(tiers.HAC(goal=tiers.Goal(target=9), subgoal_testing=testing), Line())
    roll = jax.vmap(lambda key: agent.sample_exploration(untrained_policy(agent), key)[1][1])
    assert roll(jax.random.split(key(0), 4000)).mean() == pytest.approx(rate, rel=0.1)


def test_hindsight_goals_come_from_later_in_the_attempt_and_include_the_last_state():
    expected = {
        (start, 1, start + 1, goal, *((0, 0) if goal == start + 1 else (-1, 0.9)))
        for start in range(3)
        for goal in [*range(start + 1, 4), 5]
    }
    assert transitions(*play([1, 2, 3]), 0) == expected


def test_an_episode_of_one_step_gives_its_last_state_as_a_goal():
    agent, rings = play([1], ending={"truncated": True}, hindsight_share=1)
    assert transitions(agent, rings, 0) == {(0, 1, 1, 1, 0, 0)}


def test_a_success_relabelled_away_bootstraps():
    found = transitions(*play([1, 2], subgoal=2, earlier_goals=True), 0)
    assert {row for row in found if row[0] == 1} == {(1, 1, 2, 2, 0, 0), (1, 1, 2, 1, -1, 0.9)}


def test_falling_in_a_pit_has_the_lowest_value_at_every_level():
    agent, rings = play([-1], ending={"terminated": True}, hindsight_goals=False)
    assert transitions(agent, rings, 0) == {(0, 1, -1, 5, -10, 0)}
    assert transitions(agent, rings, 1) == {(0, -1, -1, 9, -HORIZON, 0)}


@pytest.mark.parametrize(
    ("end", "success", "outcome"), [(1, True, (0, 0)), (9, False, (-1, 0.667)), (9, None, (0, 0))]
)
def test_the_tasks_verdict_outranks_the_tolerance(end, success, outcome):
    agent, rings = play(
        [end], ending={"success": success, "truncated": True}, hindsight_goals=False
    )
    assert transitions(agent, rings, 1) == {(0, end, end, 9, *outcome)}


def test_success_that_ends_the_episode_is_no_failure_for_the_level_below():
    agent, rings = play([1], ending={"success": True, "terminated": True}, hindsight_goals=False)
    assert transitions(agent, rings, 0) == {(0, 1, 1, 5, -1, 0.9)}


def test_subgoals_take_the_short_way_round_an_angle():
    geometry = fit(tiers.HAC(reach=1), "tiers/PendulumGoal-v0").geometry
    here = np.array([[3, 0, 0, 0, 0, 0, 0]], np.float32)
    across = np.array([[-3, 4]], np.float32)
    action = geometry.actions(1, here, across)
    np.testing.assert_allclose(action, [[(2 * np.pi - 6) / np.pi, 0.5]], atol=1e-5)
    np.testing.assert_allclose(geometry.subgoals(1, here, action), across, atol=1e-5)
    near = np.array([[3.1, 0], [2.9, 0]], np.float32)
    reached = geometry.subgoal_space(1).reached(near, np.array([[-3.1, 0]], np.float32))
    assert reached.tolist() == [True, False]


def test_absolute_subgoals_name_a_point_of_the_bounds():
    goal = tiers.Goal(target=1, low=0, high=8)
    geometry = fit(tiers.HAC(goal=goal, relative_subgoals=False), Line()).geometry
    here, actions = np.ones((3, 1), np.float32), np.array([[-1], [0.5], [1]], np.float32)
    assert geometry.subgoals(1, here, actions).tolist() == [[0], [6], [8]]


def test_a_share_of_missed_subgoals_is_replayed_as_proposed():
    agent, rings = play([1, 2, 3], hindsight_goals=False, proposal_share=0.7)
    assert transitions(agent, rings, 1) == {(0, 3, 3, 9, -1, 0.667), (0, 5, 3, 9, -1, 0.667)}
    rows, *_ = agent.relabelled(rings, np.int32(1), key(0))
    assert (rows.action == 0.5).mean() == pytest.approx(0.7, abs=0.03)


def test_the_penalty_is_the_value_of_never_arriving():
    played = play([1, 2, 3], tested=True, hindsight_goals=False, subgoal_discount=0.9)
    assert (0, 5, 3, 9, -10, 0) in transitions(*played, 1)


@pytest.mark.parametrize("practice", [True, False])
def test_after_a_success_that_ends_nothing_it_practises_other_goals(practice):
    goal = tiers.Goal(target=0, tolerance=1)
    agent = tiers.HAC(levels=1, horizon=4, goal=goal, practice=practice, warmup=999, replay=200)
    rows = stored((driven := drive(agent, Line(time_limit=10), 200))[0], driven[1].replay)
    goals = rows.goal.reshape(20, 10)
    # Every episode begins on the task's goal, and its first step cannot leave it.
    assert (goals[:, 0] == 0).all() and rows.reached[::10].all()
    assert (goals[:, 1] != 0).all() if practice else (goals == 0).all()
    assert (rows.reached == (abs(rows.next_observation - rows.goal)[:, 0] <= 1)).all()


def test_an_action_that_changed_nothing_is_reversed():
    policy = tiers.Policy(
        agent := fit(tiers.HAC(goal={"target": 9}, stall=0.1), Line()), untrained_policy(agent)
    )
    first, *rest = (policy(np.array([place])).item() for place in (2, 3, 3.05, 3.1))
    assert max(abs(first), abs(rest[0])) < 0.1 and rest[1:] == [-np.sign(rest[0]), np.sign(rest[0])]


YES_NO = np.array([True, False])


def test_a_hindsight_action_replaces_the_proposal():
    actions = tiers.hindsight_action(np.array([[5, 5], [6, 6]]), np.array([[1, 2], [3, 4]]), YES_NO)
    assert actions.tolist() == [[5, 5], [3, 4]]


def test_a_hindsight_goal_brings_its_own_success():
    goals, later = np.array([[9], [9]]), np.array([[2], [3]])
    goal, reached = tiers.hindsight_goal(goals, YES_NO, later, ~YES_NO, chosen=YES_NO)
    assert (goal.tolist(), reached.tolist()) == ([[2], [9]], [False, False])


def test_a_failed_test_and_a_failure_get_the_lowest_value_and_no_bootstrap():
    reached, failed = np.array([[0, 1, 0, 1, 0], [0, 0, 1, 1, 0]], bool)
    outcome = tiers.goal_reward(reached, failed, 0.5, -20)
    reward, discount = tiers.subgoal_test(*outcome, np.arange(5) == 4, -20)
    assert (reward.tolist(), discount.tolist()) == ([-1, 0, -20, 0, -20], [0.5, 0, 0, 0, 0])
