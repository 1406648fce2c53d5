"""Every discrete agent obeys an action mask."""

from functools import partial

import gymnasium
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Discrete

import tiers
from tiers.learners.dqn import QBatch
from tiers.learners.optimizer import Optimizer
from tiers.learners.tables import TableLearner


class Gates(gymnasium.Env):
    """From cell n, action n % 3 leads on and the next one stays. The third is masked, and raises.

    Each step costs, so an action that was never tried would look best.
    """

    observation_space, action_space = Discrete(5), Discrete(3, start=10)

    def __init__(self, in_info=True):
        self.in_info = in_info
        if not in_info:
            self.action_masks = self.mask

    def mask(self):
        return [int(self.cell < 4 and action != (self.cell + 2) % 3) for action in range(3)]

    def info(self):
        return {"action_mask": self.mask()} if self.in_info else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = self.steps = 0
        return 0, self.info()

    def step(self, action):
        assert self.mask()[action - 10], "a masked action"
        self.cell += int(action - 10 == self.cell % 3)
        self.steps += 1
        return self.cell, -1.0, self.cell == 4, self.steps == 30, self.info()


NETWORK = {"hidden": (32,), "warmup": 100, "epsilon_steps": 1000}
AGENTS = {
    "q": tiers.QLearning(epsilon_steps=1000),
    "hierq": tiers.HierQ(target=4),
    "dqn": tiers.DQN(**NETWORK),
    "hdqn": tiers.HDQN(**NETWORK),
    "hdqn with tables": tiers.HDQN(tables=True, **NETWORK),
    "ppo": tiers.PPO(envs=2, rollout=64, learning_rate=1e-3),
    "needs": tiers.Needs(signals="novelty", envs=2),
}


@pytest.mark.parametrize("name", AGENTS)
def test_no_masked_action_is_taken_and_the_policy_needs_no_mask(name):
    run = tiers.train(AGENTS[name], partial(Gates, name != "dqn"), steps=4000)
    assert run.evaluate(2)["seeds"][0]["return"] == -4
    policy = run.policy()
    assert [policy(cell) for cell in range(4)] == [10, 11, 12, 10]
    assert [policy(0, mask) for mask in np.eye(3)] == [10, 11, 12]
    assert run.policy(batch=3)([0, 0, 0], np.eye(3)).tolist() == [10, 11, 12]


def test_an_exported_policy_takes_a_mask_or_does_without(tmp_path):
    run = tiers.train(AGENTS["q"], Gates, steps=2000)
    session = onnxruntime.InferenceSession(tiers.export(run, tmp_path / "a.onnx"))
    state = np.zeros((2, session.get_inputs()[-1].shape[1]), np.float32)
    inputs = {"observation": np.array([0, 1]), "state": state}
    assert session.run(None, inputs)[0].tolist() == [10, 11]
    mask = np.array([[0, 1, 0], [0, 0, 1]], bool)
    assert session.run(None, inputs | {"mask": mask})[0].tolist() == [11, 12]


def test_a_target_is_the_best_of_what_is_allowed():
    learner = TableLearner(inputs=2, actions=2, optimizer=Optimizer(learning_rate=1))
    state = learner.init(None)
    state.table[1] = [[5], [3]]
    one, allowed = np.ones((1, 1), np.float32), np.array([[False, True]])
    batch = QBatch(np.array([0]), np.array([[[1], [0]]]), one, one / 2, np.array([1]), allowed)
    state = state._replace(table=jnp.asarray(state.table))
    assert learner.update(state, batch, None)[0].table[0].tolist() == [[2.5], [0]]


@pytest.mark.parametrize(
    ("mask", "message"),
    [([1, 1], "each of the 3 actions"), ([0, 0, 0], "allows no action"), ([1, 2, 0], "0 and 1")],
)
@pytest.mark.parametrize("resets", [0, 60])
def test_a_faulty_mask_is_named_whenever_it_comes(mask, message, resets):
    class Faulty(Gates):
        left = resets

        def reset(self, **keywords):
            self.left -= 1
            observation, info = super().reset(**keywords)
            return observation, {"action_mask": mask} if self.left < 0 else info

    with pytest.raises(tiers.TaskError, match=message):
        tiers.train(AGENTS["q"], Faulty, steps=2000)


def test_a_policy_that_knows_no_mask_refuses_one():
    with pytest.raises(tiers.OptionError, match="without an action mask"):
        tiers.train(AGENTS["q"], "FrozenLake-v1", steps=100).policy()(0, [1, 1, 1, 0])
