"""Environments that we did not write, with no set-up."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from probes import Counter, fit
from tiny import PPO, SMALL

import tiers
from tiers.envs.success import SuccessReader
from tiers.runs.diagnosis import diagnose


class Disc(gymnasium.Env):
    """Walk into a disc, within a square of side 10 times `scale`. It says only what it pays."""

    action_space = Box(-1, 1, (2,))

    def __init__(self, scale=(1, 1), pay=(-1, 0), bound=np.inf, ends=False):
        self.scale, self.pay, self.ends = np.array(scale), pay, ends
        box = Box(-bound, bound, (2,), np.float64)
        self.observation_space = Dict(observation=box, achieved_goal=box, desired_goal=box)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.place, self.goal), self.steps = self.np_random.uniform(0, 10, (2, 2)), 0
        return self.observe(), {}

    def step(self, action):
        self.place, self.steps = np.clip(self.place + 0.5 * action, 0, 10), self.steps + 1
        seen = self.observe()
        reward = self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {})
        return seen, reward, self.ends and reward == self.pay[1], self.steps == 50, {}

    def observe(self):
        place = self.place * self.scale
        return {
            "observation": place,
            "achieved_goal": place,
            "desired_goal": self.goal * self.scale,
        }

    def compute_reward(self, achieved, desired, info):
        x, y = (achieved - desired) / self.scale  # No batches.
        return self.pay[int(x**2 + y**2 <= 0.6**2)]


class OneSided(Disc):
    def compute_reward(self, achieved, desired, info):
        return float(achieved[0] >= desired[0] and abs(achieved[1] - desired[1]) <= 2)


class Dense(Disc):
    def compute_reward(self, achieved, desired, info):
        return -np.linalg.norm(achieved - desired)


@pytest.mark.parametrize("bound", [np.inf, 1e9])
@pytest.mark.parametrize("pay", [(-1, 0), (0, 1)])
def test_bounds_are_surveyed_and_the_tolerance_is_the_square_inside_the_disc(pay, bound, caplog):
    scale = np.array([1e-3, 500])
    goal = fit(tiers.HAC(), Disc(scale, pay, bound)).goal
    assert goal.tolerance == pytest.approx(0.6 / 2**0.5 * scale, rel=1e-3)
    assert goal.low / scale == pytest.approx([-0.5, -0.5], abs=0.3)
    assert goal.high / scale == pytest.approx([10.5, 10.5], abs=0.3)
    assert not goal.strict_bounds and caplog.text.count("Inferred for Disc: --goal '{") == 1


def test_what_the_user_gives_is_kept(caplog):
    goal = fit(tiers.HAC(goal=tiers.Goal(tolerance=0.1, high=20)), Disc()).goal
    assert (goal.tolerance, goal.high) == ((0.1, 0.1), (20, 20)) and -1 < goal.low[0] < 0
    caplog.clear()
    goal = fit(tiers.HAC(goal=tiers.Goal(tolerance=1, low=0, high=9)), Disc()).goal
    assert goal.strict_bounds and not caplog.text


def test_a_test_without_a_width_gets_the_usual_tolerance():
    one_sided, dense = (fit(tiers.HAC(), kind(bound=20)).goal for kind in (OneSided, Dense))
    assert one_sided.tolerance == pytest.approx([1, 2], rel=1e-3)
    assert dense.tolerance == (1, 1)


@pytest.mark.parametrize("env", [Disc(pay=(0, 1)), Disc(), OneSided(), Dense()])
def test_the_original_goal_gives_the_original_success(env):
    judge, verdicts, rewards = SuccessReader(env), [], []
    for seed in range(20):
        judge.begin(env.reset(seed=seed)[0])
        for _ in range(30):
            observation, reward, terminated, _, info = env.step(np.sign(env.goal - env.place))
            verdicts.append(judge(observation, reward, terminated, info))
            rewards.append(reward)
    expected = [None] * 600 if isinstance(env, Dense) else [r == max(rewards) for r in rewards]
    assert verdicts == expected and len(set(rewards)) > 1


@pytest.mark.parametrize(
    ("agent", "steps"), [(tiers.HAC(), 15_000), (tiers.HIRO(), 50_000)], ids=["hac", "hiro"]
)
def test_a_goal_task_on_odd_scales_whose_success_does_not_end_it_is_learned(agent, steps, tmp_path):
    tiers.train(agent, lambda: Disc((1e-3, 500), (0, 1)), steps=steps, out=tmp_path)
    [score] = tiers.load(tmp_path).evaluate(20, env=Disc((1e-3, 500), (0, 1)))["seeds"]
    assert score["success"] >= 0.9
    # It arrives in about 10 of the 50 steps, and should then stay. One visit would pay 1.
    assert score["return"] > 15


def test_point_maze_trains_by_its_bare_id_and_loads_without_naming_it(tmp_path):
    run = tiers.train(tiers.HAC(**SMALL), "PointMaze_UMaze-v3", steps=300, out=tmp_path)
    assert run.agent.goal.tolerance == pytest.approx([0.45 / 2**0.5] * 2, rel=1e-3)
    assert tiers.load(tmp_path).evaluate(1)["seeds"][0]["success"] in (0, 1)


def test_minigrid_goes_in_with_its_codes_as_categories():
    run = tiers.train(PPO, "MiniGrid-Empty-5x5-v0", steps=100)
    assert run.agent.layout.size == 7 * 7 * 3 + 4 and run.evaluate(1)["seeds"][0]["length"] > 0
    assert run.agent.inputs.size == 7 * 7 * (11 + 6 + 4) + 4 + 7


class Cue(gymnasium.Env):
    """One step. The paying action is told by a number near 1,000, amid parts of every kind."""

    observation_space = Dict(
        cue=Box(990, 1010, (1,), np.float64),
        more=Tuple([Discrete(3, start=-1), MultiBinary(2), MultiDiscrete([2, 3])]),
        pixels=Box(0, 255, (1, 2), np.uint8),
        half=Box(0, 1, (), np.float16),
    )

    def __init__(self, discrete):
        self.action_space = Discrete(3, start=-1) if discrete else Box(-50, 10, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, draw = self.np_random.choice([-1, 1]), self.np_random.integers
        more = draw(-1, 2), draw(2, size=2, dtype=np.int8), draw([2, 3])
        pixels, cue = draw(256, size=(1, 2), dtype=np.uint8), np.array([1000 + 0.5 * self.side])
        self.seen = {"pixels": pixels, "more": more, "half": np.float16(1), "cue": cue}
        return self.seen, {}

    def step(self, action):
        assert action in self.action_space
        chosen = action if isinstance(self.action_space, Discrete) else (action[0] + 20) / 30
        return self.seen, chosen * self.side, True, False, {}


QUICK_PPO = tiers.PPO(hidden=(16,), envs=2, rollout=64, learning_rate=0.01)


@pytest.mark.parametrize(
    ("agent", "discrete"),
    [
        (tiers.TLA(), False),
        (tiers.DQN(hidden=(16,), warmup=100), True),
        (tiers.Needs(acting_agent=QUICK_PPO), True),
    ],
    ids=["tla", "dqn", "needs"],
)
def test_mixed_observations_near_1000_are_learned_from_and_load_the_same(agent, discrete, tmp_path):
    run = tiers.train(agent, lambda: Cue(discrete), steps=2000, out=tmp_path)
    score = run.evaluate(30)
    assert score["seeds"][0]["return"] > 0.8
    assert score == run.evaluate(30) == tiers.load(tmp_path).evaluate(30, env=Cue(discrete))


HEALTHY = {"success": 0.2, "reached_0": 0.5, "held_0": 0.1, "value_0": -0.5, "value_1": -0.5}


@pytest.mark.parametrize(
    ("late", "said"),
    [
        ({"success": 0.9, "reached_0": 0}, None),
        ({"reached_0": 0.02}, "Level 0 reaches only 2% of its subgoals. Try a wider tolerance"),
        ({"held_0": 0.9}, "90% of the subgoals of level 1 hold already when proposed. Try a narr"),
        ({"value_1": -0.99}, "The values of level 1 are pinned at their lower bound"),
        ({"value_0": -0.001}, "The values of level 0 are pinned at their upper bound"),
        ({"success": 0.4}, "It is still learning: success rose from 20% to 40%"),
        ({}, "Success has stalled at 20%"),
    ],
)
def test_each_symptom_names_its_level(late, said):
    findings = diagnose(tiers.HAC().guide, [HEALTHY] * 3 + [HEALTHY | late])
    assert [line[: len(said)] for line in findings] == [said] * bool(said)


def test_a_hopeless_run_is_told_from_its_own_metrics():
    def findings(subgoal):
        agent = tiers.HAC(goal=tiers.Goal(target=99), subgoal=subgoal, **SMALL)
        return " ".join(tiers.train(agent, Counter(20), steps=2000).diagnose())

    far, wide = findings(tiers.Goal(low=50, high=60)), findings(tiers.Goal(tolerance=90))
    assert "Level 1 has never seen the goal" in far and "Level 0 reaches only 0%" in far
    assert "100% of the subgoals of level 1 hold already" in wide and "hold already" not in far


def test_tasks_that_differ_only_in_their_ranges_share_no_program():
    class Numbered(Counter):
        def __init__(self, first):
            super().__init__(length=2, action_space=Discrete(2))
            self.observation_space = Box(first, first + 9, (1,), np.int64)

    visits = [
        tiers.train(tiers.QLearning(), Numbered(first), steps=50).experience()["visits"][
            "observation"
        ]
        for first in (0, -3)
    ]
    assert [np.flatnonzero(counts).tolist() for counts in visits] == [[1, 2], [4, 5]]
