"""Q-learning, DQN and HierQ, on tasks whose values can be worked out by hand."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from probes import LINEAR, Constant, Corridor, Counter, drive, fit, step_to, untrained_policy

import tiers
from tiers.learners.dqn import DQNLearner, QBatch
from tiers.learners.tables import TableLearner
from tiers.networks.features import Features
from tiers.networks.normaliser import Normaliser
from tiers.spaces.actions import DiscreteActions
from tiers.spaces.observations import Observations
from tiers.spaces.spec import Spec
from tiers.training.drivers.compiled import CompiledDriver

SMALL = {"hidden": (32,), "replay": 4000, "warmup": 50, "batch": 32}
AGENTS = [
    tiers.QLearning(envs=2),
    tiers.DQN(envs=2, **SMALL),
    tiers.HierQ(levels=3, target=4, envs=2),
    tiers.HDQN(envs=2, discover=1, **SMALL),
    tiers.HDQN(envs=2, tables=True, **SMALL),
]
# With a discount of 0.5 and 1 for reaching cell 4, by cell: left, right.
CORRIDOR_VALUES = [[1 / 16, 1 / 8], [1 / 16, 1 / 4], [1 / 8, 1 / 2], [1 / 4, 1]]


class OneState(Constant):
    observation_space, action_space = Discrete(1), Discrete(2)

    def observe(self, state):
        return 0


@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.name)
def test_the_two_drivers_agree(agent):
    compiled, stepped = (drive(agent, Corridor(), 300, way)[1] for way in ("compiled", "gymnasium"))
    assert compiled.learners.visits["observation"].sum() == 300
    for ours, theirs in zip(*map(jax.tree.leaves, (compiled, stepped)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("initial", [0, 3])
def test_q_learning_finds_the_exact_values_though_environments_collide(initial):
    agent = tiers.QLearning(discount=0.5, envs=64, decay_tries=0, initial_value=initial)
    table = drive(agent, Corridor(), 64 * 200)[1].learners.table
    np.testing.assert_allclose(initial + table[:4], CORRIDOR_VALUES, atol=1e-5)


@pytest.mark.parametrize("plain", [False, True])
def test_dqn_finds_the_same_values(plain):
    settings = {"double": not plain, "dueling": not plain, "action_gap": 0, "epsilon": 1}
    agent = tiers.DQN(discount=0.5, learning_rate=0.01, **settings, **SMALL)
    agent, state = drive(agent, Corridor(), 4000)
    inputs = agent.features(state.learners.scales.normaliser, np.arange(4.0)[:, None])
    values = agent.learner.values(state.learners.state.average, inputs)[:, :, 0]
    np.testing.assert_allclose(values, CORRIDOR_VALUES, atol=0.01)


def test_the_action_gap_keeps_the_best_values_and_doubles_the_gaps():
    agent = tiers.DQN(discount=0.5, learning_rate=0.01, action_gap=0.5, epsilon=1, **SMALL)
    agent, state = drive(agent, Corridor(), 4000)
    inputs = agent.features(state.learners.scales.normaliser, np.arange(4.0)[:, None])
    values = agent.learner.values(state.learners.state.average, inputs)[:, :, 0]
    # Walking into the wall for ever is worth nothing.
    expected = [[0, 1 / 8], [-1 / 8, 1 / 4], [-1 / 4, 1 / 2], [-1 / 2, 1]]
    np.testing.assert_allclose(values, expected, atol=0.01)


@pytest.mark.parametrize(("terminates", "value"), [(False, 10), (True, 1)])
@pytest.mark.parametrize(
    "agent",
    [tiers.QLearning(discount=0.9), tiers.DQN(discount=0.9, learning_rate=0.01, **SMALL)],
    ids=["q", "dqn"],
)
def test_truncation_bootstraps_and_termination_does_not(agent, terminates, value):
    run = tiers.train(agent, OneState(terminates), steps=10_000)
    assert run.metrics[-1]["value_0"] == pytest.approx(value, rel=0.03)


@pytest.mark.parametrize(("double", "allowed", "future"), [(0, 1, 5), (1, 1, 2), (1, 0, 5)])
def test_double_q_learning_values_the_online_choice_by_the_target(double, allowed, future):
    learner = DQNLearner(
        inputs=1, actions=2, network=LINEAR, optimizer=tiers.Optimizer(), double=bool(double)
    )
    state = jax.tree.map(np.array, learner.init(np.random.default_rng(0)))
    state.network.weights[-1], state.network.target[-1] = (0, 1), (5, 2)
    zero, one = np.zeros((1, 1), np.float32), np.ones((1, 1), np.float32)
    batch = QBatch(zero, np.array([[[1], [0]]]), one, one / 2, one, np.array([[1, allowed]]))
    assert learner.update(state, batch, None)[1]["critic_loss"] == (1 + future / 2) ** 2


def test_rows_that_meet_in_a_table_move_it_by_their_mean():
    learner = TableLearner(inputs=2, actions=2, optimizer=tiers.Optimizer(learning_rate=0.5))
    states, taken = np.zeros(3, np.int32), np.eye(2)[[0, 0, 1], :, None]
    batch = QBatch(states, taken, np.array([[2.0], [6.0], [8.0]]), np.zeros((3, 1)), states)
    state, _ = learner.update(jax.device_put(learner.init(None)), batch, None)
    assert state.table[:, :, 0].tolist() == [[2, 4], [0, 0]]


def test_hierq_learns_each_levels_number_of_actions_to_every_goal():
    agent = tiers.HierQ(levels=3, horizon=2, target=6, discount=0.5, learning_rate=1, epsilon=1)
    learners = drive(agent, Corridor(7, time_limit=50), 20_000)[1].learners
    distance = abs(np.arange(6)[:, None] - np.arange(7)[None])
    values = [1 + learners.shortfall.max(1)] + [table.best_value for table in learners.upper]
    for level, value in enumerate(values):
        actions = np.ceil(distance / 2**level)
        np.testing.assert_allclose(value[:6][distance > 0], 0.5 ** (actions[distance > 0] - 1))
    for table in learners.upper:
        np.testing.assert_array_equal(table.best_value, table.values.max(1))
        np.testing.assert_array_equal(table.values[0, table.best[0, 6], 6], table.best_value[0, 6])


def test_hierq_starts_optimistic_below_and_pessimistic_above():
    agent = fit(tiers.HierQ(target=4), Corridor())
    learners = agent.init(np.random.default_rng(0))[0]
    assert (1 + learners.shortfall == 1).all() and not learners.upper[0].values.any()


def test_hierq_decides_again_when_the_goal_moves():
    agent = fit(tiers.HierQ(horizon=5), tiers.FourRooms())
    seen = np.array([1, 1, 5, 5], np.float32)
    carry, _ = agent.act(untrained_policy(agent), agent.start(), seen, None)
    assert [goal.tolist() for goal in agent.current_subgoals(carry)] == [[5, 5], [5, 5]]
    assert agent.observe(carry, step_to([1, 2, 5, 5]))[0].deciding.tolist() == [True, False]
    assert agent.observe(carry, step_to([1, 2, 5, 6]))[0].deciding.tolist() == [True, True]


def test_hierq_keeps_out_of_the_holes():
    def lake():
        return gymnasium.make("FrozenLake-v1", is_slippery=False)

    run = tiers.train(tiers.HierQ(target=15), lake, steps=6000)
    assert run.evaluate(1)["seeds"][0]["return"] == 1


class Shifted(Counter):
    """Shows a random one of -1, 0 and 1, and pays for saying it back."""

    observation_space = Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.integers(-1, 2)
        return self.shown, {}

    def step(self, action):
        self.actions.append(action)
        return self.shown, float(action == self.shown), True, False, {}


@pytest.mark.parametrize("agent", [tiers.QLearning(), tiers.DQN(**SMALL)], ids=["q", "dqn"])
def test_discrete_spaces_may_start_anywhere(agent):
    env = Shifted(action_space=Discrete(3, start=-1))
    run = tiers.train(agent, env, steps=1500)
    assert set(env.actions) == {-1, 0, 1}
    assert [run.policy()(shown) for shown in (-1, 0, 1)] == [-1, 0, 1]
    assert run.experience()["visits"]["observation"].min() > 400
    with pytest.raises(tiers.TaskError, match="-1 to 1"):
        run.policy()(2)


def test_features_of_each_kind_of_observation():
    space = Dict(a=Discrete(3, start=-1), b=MultiBinary(1), c=Box(-9, 2, (), int), d=Box(0, 9))
    features = Features(Spec(Observations.of(space), DiscreteActions(0, 2)))
    found = features(Normaliser.empty(4), np.array([[1, 1, -2, 0.5]], np.float32))
    one_hot, binary, near_zero, numbers = [0, 0, 1], [1], [0, 0, 1, 1, 0], [-2, 0.5]
    assert found[0].tolist() == one_hot + binary + near_zero + numbers


@pytest.mark.parametrize(
    "agent",
    [tiers.QLearning(), tiers.HierQ(levels=3), tiers.HDQN(tables=True)],
    ids=lambda a: a.name,
)
def test_no_update_copies_a_table(agent):
    env = tiers.FourRooms()
    text = CompiledDriver(fit(agent, env), env)._program.as_text()
    copies = [line for line in text.splitlines() if " copy(" in line]
    assert copies and not [line for line in copies if "[225," in line or "[50625" in line]
