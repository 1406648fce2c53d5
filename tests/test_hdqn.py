"""What h-DQN records, offers and discovers."""

from itertools import pairwise

import gymnasium
import jax
import numpy as np
import pytest
from probes import Corridor, drive, fit, key, step_to, stored, untrained_policy

import tiers
from tiers.agents.hdqn.batches import Batches
from tiers.agents.hdqn.state import CONTROLLER, META
from tiers.agents.hdqn.subgoal_book import Evidence, Standing

SMALL = {"hidden": (16,), "meta_hidden": (16,), "replay": 2000, "warmup": 50, "batch": 32}


def walk(agent, subgoal, start, steps):
    """Replay after one attempt at `subgoal`, and its last records."""
    carry, memory = agent.start(), jax.device_put(agent.init(np.random.default_rng(0))[1])
    start = np.array(start, np.float32)
    carry = carry._replace(origin=start, observation=start, subgoal=np.int32(subgoal))
    for step in steps:
        carry, records = agent.observe(carry, step)
        memory = agent.store(memory, jax.tree.map(lambda leaf: np.array(leaf)[None], records))
        carry = carry._replace(observation=step.observation)
    return memory, records


BITS = np.arange(3, dtype=np.uint32)


def sampler(agent, replay, paid=1.0):
    learners = agent.init(np.random.default_rng(0))[0]
    scales = learners.scales._replace(largest_reward=1)
    return Batches(agent, learners._replace(scales=scales, paid=paid), replay)


def batches(agent, replay):
    return sampler(agent, replay).steps(BITS), sampler(agent, replay).attempts(BITS)


THREE_STEPS = [step_to([1], reward=1), step_to([2], reward=0), step_to([3], reward=2)]


def test_one_attempt_is_one_upper_record_discounted_by_its_time():
    agent = fit(tiers.HDQN(discount=0.5, **SMALL), Corridor())
    rings = walk(agent, 3, [0], THREE_STEPS)[0].buffer
    upper = stored(agent, rings, META)
    assert rings.written[:, 0].tolist() == [3, 1]
    assert (upper.observation, upper.subgoal, upper.next_observation) == ([[0]], [3], [[3]])
    assert (upper.reward, upper.discount) == ([1 + 0 + 0.25 * 2], [0.125])


def test_a_step_pays_and_ends_each_subgoal_that_it_reaches():
    agent = fit(tiers.HDQN(controller_discount=0.75, focus=4, **SMALL), Corridor())
    lower, _ = batches(agent, walk(agent, 3, [0], THREE_STEPS)[0])
    reached = np.eye(5)[[1, 2, 3]]
    np.testing.assert_array_equal(lower.reward, reached)
    np.testing.assert_array_equal(lower.discount, 0.75 * (1 - reached))
    assert lower.weight[0].tolist() == [[1, 1, 1, 4, 1], [0] * 5]


@pytest.mark.parametrize(("on", "credited"), [(True, [3, 4]), (False, [4])])
def test_an_attempt_that_runs_out_credits_where_it_ended(on, credited):
    agent = fit(tiers.HDQN(horizon=3, hindsight=on, all_subgoals=on, **SMALL), Corridor())
    rings, records = walk(agent, 4, [0], THREE_STEPS)
    lower, upper = batches(agent, rings)
    assert records.closes and not records.reached
    assert np.flatnonzero(upper.weight[0]).tolist() == credited
    assert np.count_nonzero(lower.weight[0]) == (5 if on else 1)
    assert upper.allowed[0].tolist() == [True, True, True, False, True, True]


@pytest.mark.parametrize(("ending", "goes_on"), [("terminated", False), ("truncated", True)])
def test_only_termination_ends_bootstrapping(ending, goes_on):
    agent = fit(tiers.HDQN(**SMALL), Corridor())
    _, records = walk(agent, 4, [0], [step_to([1], **{ending: True})])
    assert records.closes
    assert (records.levels.discount > 0).tolist() == [goes_on, goes_on]


def test_the_controller_looks_past_the_end_of_a_task_that_it_cannot_see():
    agent = fit(tiers.HDQN(**SMALL), tiers.FourRooms())
    _, won = walk(agent, 9, [1, 1, 1, 2], [step_to([1, 2, 1, 2], terminated=True)])
    _, lost = walk(agent, 9, [1, 1, 5, 5], [step_to([1, 2, 5, 5], terminated=True)])
    assert (won.won, lost.won) == (True, False)
    assert (won.levels.discount > 0).tolist() == [True, False]
    assert not lost.levels.discount.any()


def test_the_meta_controller_decides_again_when_the_goal_moves():
    agent = fit(tiers.HDQN(**SMALL), tiers.FourRooms())
    assert not walk(agent, 9, [1, 1, 5, 5], [step_to([1, 2, 5, 5])])[1].closes
    assert walk(agent, 9, [1, 1, 5, 5], [step_to([1, 2, 5, 6])])[1].closes


def test_no_subgoal_is_picked_that_already_holds_and_every_other_is():
    agent = fit(tiers.HDQN(**SMALL), Corridor())
    acting, here = jax.device_put(untrained_policy(agent)), np.array([2], np.float32)
    picks = jax.vmap(lambda key: agent.act(acting, agent.start(), here, key)[0].subgoal)
    assert set(picks(jax.random.split(key(0), 200)).tolist()) == {0, 1, 3, 4, 5}


def test_the_controller_explores_by_its_subgoals_rate_of_success():
    agent = fit(tiers.HDQN(controller_epsilon=0.8, least_controller_epsilon=0.2), Corridor())
    acting, here = jax.device_put(untrained_policy(agent)), np.array([2], np.float32)
    acting = acting._replace(success_rate=jax.numpy.array([0, 0.5, 0, 1, 0, 0]))
    for subgoal, epsilon in [(0, 0.8), (1, 0.5), (3, 0.2)]:
        carry = agent.start()._replace(tries=np.int32(1), subgoal=np.int32(subgoal))
        act = jax.vmap(agent.act, (None, None, None, 0))
        actions = act(acting, carry, here, jax.random.split(key(0), 8000))[1]
        strays = (actions != agent.act(acting, carry, here, None)[1]).mean()
        assert strays == pytest.approx(epsilon / 2, abs=0.02)


def test_a_subgoals_standing_follows_its_attempts():
    closed = np.array([[1, 0], [1, 0], [0, 0]], bool)
    standing = Standing.empty(2).add(closed, np.array([True, False, False]))
    assert (standing.picked.tolist(), standing.reached.tolist()) == ([2, 0], [1, 0])
    np.testing.assert_allclose(standing.success_rate, [0.19 * 0.5, 0], rtol=1e-5)


def test_the_meta_controller_sees_what_is_left_to_do_and_the_controller_no_task():
    agent = fit(tiers.HDQN(history=False), tiers.CraftingWorld())
    seen, _ = gymnasium.make("tiers/CraftingWorld-v0").reset(seed=0)

    def inputs(level, wanted, done):
        flags = {"wanted": np.isin(range(9), wanted), "done": np.isin(range(9), done)}
        flat = agent.layout.flatten(seen | flags)[None]
        return agent.inputs(level, untrained_policy(agent).normaliser, flat).tolist()

    assert inputs(META, [1, 2], [2, 5]) == inputs(META, [1], []) != inputs(META, [1, 2], [])
    assert inputs(CONTROLLER, [1, 2], [3]) == inputs(CONTROLLER, [], [])


def test_the_critic_reads_lists_of_states_and_ranges():
    subgoals = [
        tiers.Subgoal("corners", states=[(1, 1), (13, 13)]),
        tiers.Subgoal("south", entries=[0], low=8),
        {"name": "goal in the north west", "key": "desired_goal", "high": 6},
        (7, 2),
    ]
    critic = fit(tiers.HDQN(subgoals=subgoals), tiers.FourRooms()).critic
    seen = np.array([[1, 1, 6, 6], [13, 13, 6, 7], [1, 13, 9, 1], [7, 2, 1, 1]], np.float32)
    holds = [[1, 0, 1, 0], [1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 1, 1]]
    assert critic.holds(seen).tolist() == holds


def test_discovery_prefers_the_door_to_the_busier_cell_before_it():
    evidence, cell = jax.device_put(Evidence.empty(1, 8)), np.eye(8, dtype=bool)[:, None]
    # 0, 1 and 2 open onto 3, which leads through the door, 4, to the goal, 5. 6 leads to a pit.
    for path in [[0, 3, 4, 5], [1, 3, 4, 5], [2, 3, 1, 3, 4, 5], *[[0, 6, 7]] * 5]:
        for before, after in pairwise(path):
            won, ended = np.array([after == 5]), np.array([after == path[-1]])
            evidence = evidence.add(cell[before], cell[after], 1.0 * won, won, ended, ended)
    assert evidence.passages.tolist() == [0, 1, 0, 3, 3, 0, 0, 0]
    assert np.flatnonzero(evidence.bottlenecks(1)).tolist() == [4]
    assert np.flatnonzero(evidence.payers(1)).tolist() == [5]
    assert np.flatnonzero(evidence.payers(3)).tolist() == [5, 7]


def test_no_attempt_crosses_a_reset():
    agent, state = drive(
        tiers.HDQN(envs=2, subgoals=[4], reward_subgoal=False, **SMALL), Corridor(time_limit=3), 300
    )
    upper = stored(agent, state.replay.buffer, META, env=1)
    assert upper.observation.ravel().tolist() == [0] * 50


def test_subgoals_and_experience_are_saved_with_the_run(tmp_path):
    subgoals = [tiers.Subgoal("near the start", states=[0, 1]), 4]
    run = tiers.train(
        tiers.HDQN(subgoals=subgoals, envs=1, **SMALL), Corridor(), steps=4000, out=tmp_path
    )
    loaded = tiers.load(tmp_path)
    assert loaded.agent == run.agent
    experience = loaded.experience()
    assert list(experience["picked"]) == ["near the start", 4, "the task's reward"]
    assert 0 < experience["reached"][4] <= experience["picked"][4]
    assert experience["visits"]["observation"].sum() == 4000
    assert experience["visits"]["observation"][4] >= experience["reached"][4]
    rows = loaded.metrics
    intrinsic = sum(row["intrinsic_return"] * row["episodes"] for row in rows)
    assert intrinsic == pytest.approx(sum(experience["reached"].values()), abs=5)
    policy = loaded.policy()
    assert policy(0) == 1 and policy.subgoals in [(4,), ("the task's reward",)]


@pytest.mark.parametrize(("paid", "each"), [(1.0, 0.5), (0.01, 0.25)])
def test_the_earner_sums_three_steps_and_hurries_where_few_pay(paid, each):
    agent = fit(tiers.HDQN(discount=0.5, sparse_discount=0.25, **SMALL), Corridor())
    batch = sampler(agent, walk(agent, 4, [0], THREE_STEPS)[0], paid).earnings(BITS)
    assert batch.reward.ravel().tolist() == [1 + 2 * each**2, 2 * each, 2]
    assert batch.discount.ravel().tolist() == [each**3, each**2, each]


def test_the_earners_returns_end_with_their_episode():
    agent = tiers.HDQN(discount=0.5, subgoals=[4], **SMALL)
    agent, state = drive(agent, Corridor(time_limit=2), 50)
    batch = sampler(agent, jax.device_put(state.replay)).earnings(np.arange(50, dtype=np.uint32))
    assert set(batch.discount.ravel().tolist()) == {0.5, 0.25}
    assert set(batch.discount.ravel()[1::2].tolist()) == {0.5}


def test_a_history_holds_what_the_episode_has_reached():
    agent = fit(tiers.HDQN(subgoals=[1, 2, 4], history=True, **SMALL), Corridor())
    carry, weights = agent.start(), jax.device_put(untrained_policy(agent))
    for before, after in pairwise([0, 1, 2, 3]):
        carry, _ = agent.act(weights, carry, np.float32([before]), None)
        carry, records = agent.observe(carry, step_to([after]))
    assert records.levels.next_observation[CONTROLLER].tolist() == [3, 1, 1, 0]


def test_a_useless_subgoal_does_not_keep_it_from_the_reward():
    agent = tiers.HDQN(subgoals=[tiers.Subgoal("home", states=0)], epsilon_steps=3000, **SMALL)
    [score] = tiers.train(agent, Corridor(), steps=8000).evaluate(3)["seeds"]
    assert (score["return"], score["length"]) == (1, 4)
