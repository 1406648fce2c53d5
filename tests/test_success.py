"""Success is read from what the task offers, and is otherwise unknown."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TransformReward
from probes import Counter, Line, fit, step_to
from tiny import PPO, SMALL

import tiers
from tiers.envs.success import SuccessReader


def distance(achieved, desired):
    return np.linalg.norm(np.subtract(achieved, desired), axis=-1)


class Square(gymnasium.Env):
    """Arrival is within 0.15. Subclasses pay for it in their own ways."""

    action_space = point = Box(-1, 1, (2,))
    observation_space = Dict(observation=point, achieved_goal=point, desired_goal=point)

    def __init__(self, ends=False, pit=None):
        self.ends, self.pit = ends, pit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.at, self.to), self.steps = self.np_random.uniform(-0.9, 0.9, (2, 2)), 0
        return self.look(), {}

    def step(self, action):
        self.at, self.steps = np.clip(self.at + 0.1 * action, -1, 1), self.steps + 1
        ends = (self.ends and self.arrived()) or (self.pit is not None and self.at[0] < self.pit)
        info = {"effort": np.square(action).sum()}
        return self.look(), -distance(self.at, self.to), ends, self.steps == 40, info

    def arrived(self):
        return distance(self.at, self.to) < 0.15

    def look(self):
        at, to = np.float32(self.at), np.float32(self.to)
        return {"observation": at, "achieved_goal": at, "desired_goal": to}


def batches_only(achieved, desired, infos):
    return -1.0 * (np.linalg.norm(achieved - desired, axis=1) >= 0.15) - infos[0]["effort"]


def verdicts_and_truth(env):
    reader, pairs = SuccessReader(env), []
    for seed in range(10):
        reader.begin(env.reset(seed=seed)[0])
        for _ in range(30):
            task = env.unwrapped
            observation, reward, terminated, _, info = env.step(np.sign(task.to - task.at) / 2)
            pairs.append((reader(observation, reward, terminated, info), task.arrived()))
    return zip(*pairs, strict=True)


def with_method(name, method, env=None):
    setattr(env := env or Square(), name, method)
    return env


@pytest.mark.parametrize(
    "pays",
    [
        lambda a, d, info: -1.0 * (distance(a, d) >= 0.15) - 0.3 * info["effort"],
        lambda a, d, info: 1e-6 * (distance(a, d) < 0.15) - 1e-5 * a[0],
        lambda a, d, info: 10 * (distance(a, d) < 0.15) - distance(a, d),
        lambda a, d, info: 0.5 * (distance(a, d) < 0.15) + 0.5 * (distance(a, d) < 0.6),
        lambda a, d, info: np.array([distance(a, d) < 0.15]),
        lambda a, d: distance(a, d) < 0.15,
        batches_only,
    ],
    ids=["effort", "place", "bonus", "stages", "array", "no info", "batches"],
)
def test_a_reward_that_jumps_on_arrival_is_read_whatever_else_it_pays(pays):
    verdicts, truth = verdicts_and_truth(with_method("compute_reward", pays))
    assert verdicts == truth and 0 < sum(truth) < len(truth)


@pytest.mark.parametrize(
    "pays",
    [
        lambda a, d, info: -distance(a, d),
        lambda a, d, info: np.exp(-(np.float32(distance(a, d)) ** 2)),
        lambda a, d, info: -round(float(distance(a, d)), 2),
        lambda a, d, info: max(0, 1 - distance(a, d)),
        lambda a, d, info: -distance(a, d) - 100 * (distance(a, d) > 5),
        lambda a, d, info: np.random.default_rng().random(),
    ],
    ids=["distance", "bell", "rounded", "cone", "fine", "random"],
)
def test_a_reward_that_only_slopes_says_nothing(pays):
    assert set(next(verdicts_and_truth(with_method("compute_reward", pays)))) == {None}


@pytest.mark.parametrize("strays", [np.inf, 1])
def test_compute_terminated_is_read_from_a_wrapper_too(strays):
    def ends(achieved, desired, info):
        return not 0.15 <= distance(achieved, desired) < strays

    env = with_method("compute_terminated", ends, gymnasium.Wrapper(Square()))
    verdicts, truth = verdicts_and_truth(env)
    assert verdicts == truth


def test_a_goal_may_be_a_dictionary():
    class Parts(Square):
        goal = Dict(x=Box(-1, 1, ()), y=Box(-1, 1, (1, 1)))
        observation_space = Dict(achieved_goal=goal, desired_goal=goal)

        def look(self):
            goals = {"achieved_goal": self.at, "desired_goal": self.to}
            return {name: {"y": np.array([[y]]), "x": x} for name, (x, y) in goals.items()}

        def compute_reward(self, a, d, info):
            return float(np.hypot(a["x"] - d["x"], a["y"][0, 0] - d["y"][0, 0]) < 0.15)

    verdicts, truth = verdicts_and_truth(Parts())
    assert verdicts == truth
    assert fit(tiers.HAC(), Parts()).goal.tolerance == pytest.approx([0.15 / 2**0.5] * 2, rel=1e-3)


@pytest.mark.parametrize("flag", [0.01, 2, np.nan, "False", [True, False], np.zeros(0)])
def test_a_flag_that_is_neither_true_nor_false_is_refused_by_name(flag):
    with pytest.raises(tiers.TaskError, match=r"info\['is_success'\] must be true or false"):
        tiers.train(tiers.TD3(**SMALL), Counter(info={"is_success": flag}), steps=25)


def test_such_a_flag_stops_a_compiled_run_however_late():
    class Graded(Line):
        def step(self, state, action, key):
            return state + 1, tiers.Outcome(0.0, False, jnp.where(state[0] == 19, 0.5, 0))

    with pytest.raises(tiers.TrainingError, match=r"step 20 .* neither true nor false"):
        tiers.train(tiers.TD3(**SMALL), Graded(), steps=25)


def test_terminations_that_all_fall_near_the_goal_are_arrivals():
    run = tiers.train(tiers.HIRO(), lambda: Square(ends=True), steps=12_000)
    env, policy, arrivals = Square(ends=True), run.policy(), 0
    for seed in range(30):
        observation, ends = env.reset(seed=seed)[0], []
        policy.reset()
        while not any(ends):
            observation, _, *ends, _ = env.step(policy(observation))
        arrivals += env.arrived()
    assert run.evaluate(30)["seeds"][0]["success"] == arrivals / 30 >= 0.85
    assert run.metrics[-1]["success"] > 0.7


def test_where_some_fall_far_away_success_is_unknown():
    run = tiers.train(tiers.TD3(**SMALL), lambda: Square(ends=True, pit=-0.8), steps=2000)
    assert run.metrics[-1]["success"] is run.evaluate(5)["seeds"][0]["success"] is None


@pytest.mark.parametrize("agent", [tiers.HAC(levels=1), tiers.HIRO()], ids=["hac", "hiro"])
@pytest.mark.parametrize(
    ("place", "success", "failed"), [(0.3, None, False), (0.3, False, True), (0.9, None, True)]
)
def test_an_ending_is_punished_only_if_it_is_known_to_be_no_arrival(agent, place, success, failed):
    agent = fit(agent, Square())
    step = step_to([place, 0, 0, 0, place, 0], terminated=True, success=success)
    records = agent.observe(agent.start(), step)[1][0]
    assert records.failed.all() == failed


class Coin(gymnasium.Env):
    """Three steps. The last pays `prize` in episodes with an odd seed."""

    observation_space, action_space = Discrete(4), Discrete(2)

    def __init__(self, prize, otherwise, each):
        self.pay = [otherwise, prize], each

    def reset(self, *, seed=None, options=None):
        self.time, self.odd = 0, not self.odd if seed is None else seed % 2
        return 0, {}

    def step(self, action):
        self.time += 1
        ends = self.time == 3
        return self.time, self.pay[0][self.odd] if ends else self.pay[1], ends, False, {}


@pytest.mark.parametrize(
    ("pay", "success"),
    [((1, 0, 0), 0.5), ((20, -9, -1), 0.5), ((1, 0, 1), None), ((2, 1, 0), None)],
)
def test_a_termination_that_pays_is_success_where_nothing_else_does(pay, success):
    run = tiers.train(tiers.QLearning(rollout=6, report_every=60), Coin(*pay), steps=120)
    assert run.metrics[-1]["success"] == run.evaluate(4)["seeds"][0]["success"] == success


def test_what_training_showed_is_saved_for_a_score_that_shows_too_little(tmp_path):
    tiers.train(tiers.QLearning(), Coin(1, 0, 0), steps=50, out=tmp_path)
    scores = [tiers.load(tmp_path).evaluate(1, seed, Coin(1, 0, 0)) for seed in (0, 1)]
    assert [score["seeds"][0]["success"] for score in scores] == [0, 1]


def test_minigrid_fails_where_it_is_never_paid_unless_a_wrapper_pays():
    def hard():
        return gymnasium.make("minigrid:MiniGrid-DoorKey-8x8-v0", max_steps=5)

    run = tiers.train(PPO, hard, steps=100)
    assert run.metrics[0]["success"] == run.evaluate(1)["seeds"][0]["success"] == 0
    assert run.evaluate(1, env=TransformReward(hard(), np.exp))["seeds"][0]["success"] is None


@pytest.mark.parametrize("kind", [tiers.HAC, tiers.HIRO])
def test_a_target_of_ones_own_is_pursued_and_judged_though_the_task_has_a_flag(kind):
    class Flagged(Line):
        def step(self, state, action, key):
            state, _ = super().step(state, action, key)
            return state, tiers.Outcome(0.0, state[0] > 2, state[0] > 2)

    run = tiers.train(kind(goal=tiers.Goal(target=-6, tolerance=0.7)), Flagged(), steps=8000)
    [score] = run.evaluate(1)["seeds"]
    assert (score["reached_target"], score["success"], run.diagnose()) == (1, 0, [])


@pytest.mark.parametrize(("length", "steps", "scored"), [(1500, 1500, 1500), (0, 1500, 3000)])
def test_only_an_episode_that_seems_endless_is_cut_and_the_score_says_so(length, steps, scored):
    class Long(Counter):
        observation_space = Box(0, np.inf, (1,))

    run = tiers.train(tiers.TD3(**SMALL), lambda: Long(length), steps=steps)
    [score], [short] = run.evaluate(1)["seeds"], run.evaluate(1, time_limit=7)["seeds"]
    assert (score["length"], score.get("cut")) == (scored, None if length else 1)
    assert (short["length"], short["cut"]) == (7, 1)
