"""Mistakes are named before anything is compiled or written."""

import tracemalloc

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, MultiBinary
from probes import Corridor, Counter, Line, Plane

import tiers
from tiers.cli import run_command

CAR = "MountainCarContinuous-v0"
CRAFT = "tiers/CraftingWorld-v0"
SHARED = Counter()


class Camera(Counter):
    def __init__(self, side):
        super().__init__()
        self.observation_space = Box(0, 255, (side, side), np.uint8)


@pytest.fixture(autouse=True)
def nothing_compiled_or_written(monkeypatch, tmp_path):
    monkeypatch.setattr("tiers.training.train._driver", lambda *_: pytest.fail("compiled"))
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"train hax {CAR}", "Did you mean 'hac'?"),
        (f"train hax {CAR} --levels 3", "Did you mean 'hac'?"),
        (f"train --steps 5 tdd3 {CAR}", "Did you mean 'td3'?"),
        ("train hac MountainCarContinous-v0", f"Did you mean '{CAR}'?"),
        ("train hac PendulumGoal-v0", "Did you mean 'tiers/PendulumGoal-v0'?"),
        ("train td3 Pendulum-v0", "Did you mean 'Pendulum-v1'?"),
        ("train td3 no_such_module:Task-v0", "no_such_module"),
        ("train td3 a:b:c", "module:Id"),
        ("train hac CartPole-v1", "hierq and hdqn"),
        ("train needs Pendulum-v1 --acting-agent hac", "ignores the environment's reward"),
        ("train needs Pendulum-v1 --rewarding-agent hierq", "ignores the environment's reward"),
        ("train needs Pendulum-v1 --acting-agent needs", "cannot wrap needs"),
        ("train needs Pendulum-v1 --acting-agent pp0", "Did you mean 'ppo'?"),
        ('train needs Pendulum-v1 --acting-agent {"epochs":3}', "table of `agent`"),
        ("train needs Pendulum-v1 --rewarding-agent dqn", "Signals are continuous"),
        ("train needs Pendulum-v1 --needs safe safe", "different names"),
        ("train needs Pendulum-v1 --needs safe fed --levels 1", "no more than levels"),
        ("train needs Pendulum-v1 --needs safe --multiply-costs", "make a cost worse"),
        ("train needs Pendulum-v1 --signals const", "Did you mean 'constant'?"),
        ("train needs Pendulum-v1 --constant 2", "from 0 to 1"),
        ("train ppo CartPole-v1 --distribution beta", "does not suit the discrete"),
        ("train tla CartPole-v1", "needs continuous actions"),
        ("train hdqn Pendulum-v1", "needs discrete actions"),
        ("train dqn Pendulum-v1", "DiscretizeAction"),
        ("train q CartPole-v1", "needs discrete observations"),
        ("train q tiers/CraftingWorld-v0", "too large for memory"),
        ("train hierq tiers/CraftingWorld-v0", "too large for memory"),
        ("train hierq tiers/FourRooms-v0 --levels 5", "from 1 to 4"),
        ("train hierq tiers/FourRooms-v0 --levels 4 --horizon 100", "Lower horizon"),
        ("train hierq Taxi-v4", "no goal"),
        ("train hierq Taxi-v4 --target 500", "from [0] to [499]"),
        ("train hdqn CartPole-v1", "No subgoals can be found"),
        ("train hdqn Taxi-v4 --subgoals [500]", "outside the observation space"),
        ("train hdqn Taxi-v4 --subgoals [1.5]", "outside the observation space"),
        ("train hdqn Taxi-v4 --subgoals []", "1 to 4,096"),
        ("train hdqn Taxi-v4 --subgoals [3,3]", "twice"),
        ('train hdqn Taxi-v4 --subgoals {"a":1}', "must be a list"),
        ('train hdqn Taxi-v4 --subgoals [{"state":1}]', "Did you mean 'states'?"),
        ('train hdqn Taxi-v4 --subgoals [{"states":[1,2]}]', "name"),
        ('train hdqn Taxi-v4 --subgoals [{"name":"a"}]', "either states"),
        ("train hdqn tiers/FourRooms-v0 --subgoals [7,2]", "observation has 2"),
        ('train hdqn CartPole-v1 --subgoals [{"name":"a","entries":[0],"low":9}]', "outside"),
        ("train hac Pendulum-v1", "no goal"),
        (f"train hac {CAR} --levels 0", "levels must be a whole number from 1 to 6, not 0"),
        (f"train hac {CAR} --levels 7", "from 1 to 6"),
        (f"train hac {CAR} --levels 2.5", "whole number"),
        (f"train hac {CAR} --levels two", "levels must be"),
        (f"train hac {CAR} --level 3", "Did you mean '--levels'?"),
        (f"train hac {CAR} --steps 0", "steps must be"),
        (f"train hac {CAR} --steps -5", "steps must be"),
        (f"train hac {CAR} --steps 1e12", "steps must be"),
        (f"train hac {CAR} --steps nan", "steps must be"),
        (f"train hac {CAR} --seeds 0", "seeds must be"),
        (f"train hac {CAR} --seed -1", "seed must be"),
        (f"train hac {CAR} --backend gym", "'gymnasium'"),
        (f"train hac {CAR} --test-rate 1.5", "test_rate must be a number from 0 to 1"),
        (f"train hac {CAR} --hidden 64 0", "hidden"),
        (f"train hac {CAR} --replay 10", "one rollout"),
        (f"train hac {CAR} --goal target=1", "JSON"),
        (f'train hac {CAR} --goal {{"targt":1}}', "Did you mean 'target'?"),
        ("train td3 probes/Counter-v0 --backend compiled", "no compiled form"),
        ("train hac", "ENV"),
        ("eval nowhere", "not a run"),
        ("resume nowhere", "not a run"),
        ("watch nowhere", "not a run"),
        ("report nowhere", "no run and no study"),
        ("report . --out run.json", "end in .html"),
        ("study nowhere.toml", "Cannot read nowhere.toml"),
        (
            'train td3 Pendulum-v1 --env-kwargs {"gravity":1}',
            "unexpected keyword argument 'gravity'",
        ),
        ("train td3 Pendulum-v1 --env-kwargs [1]", "must be a table"),
        (f"train hac {CAR} --frozen-levels 1", "need a run to reuse"),
        (f"train hac {CAR} --checkpoint-every -1", "checkpoint_every must be"),
        ("train hiro Pendulum-v1 --reward sparse", "no goal"),
        ("trian", "train"),
    ],
)
def test_the_command_prints_one_line_and_fails(words, message, capsys):
    assert run_command(words.split()) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert message in printed.err


def test_a_run_too_large_for_the_machine_is_refused_with_the_estimate(monkeypatch):
    monkeypatch.setattr("tiers.training.limits.usable_memory", lambda: 1e9)
    monkeypatch.setattr("tiers.training.limits.usable_cores", lambda: 8)
    # 3 levels of a million rows of 15 numbers, for 8 seeds and 2 copies, and then the networks.
    with pytest.raises(tiers.OptionError, match=r"needs 1\.8 GB of 1\.0"):
        tiers.train(tiers.HAC(levels=3, replay=10**6), CAR, seeds=8, out="run")


def with_goal(env, **fields):
    return lambda: tiers.train(tiers.HAC(goal=tiers.Goal(**fields)), env, out="run")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: tiers.HAC(level=3), "Did you mean 'levels'"),
        (lambda: tiers.Needs(needs="safe"), "must be a list"),
        (lambda: tiers.HAC(3), "by name"),
        (lambda: tiers.HAC(levels=True), "whole number"),
        (lambda: tiers.HAC(subgoal_testing="no"), "True or False"),
        (lambda: tiers.TD3(hidden=64), "widths"),
        (lambda: tiers.train("hac", CAR), r"tiers\.HAC\(\)"),
        (lambda: tiers.train(tiers.TD3(), 5), "Gymnasium id"),
        (lambda: tiers.train(tiers.TD3(), lambda: None), "must return"),
        (lambda: tiers.train(tiers.TD3(), Counter(), seeds=2), "function"),
        (lambda: tiers.train(tiers.TD3(envs=2), Counter()), "function"),
        (lambda: tiers.train(tiers.TD3(), Counter(action_space=Box(0, np.inf))), "finite bounds"),
        (lambda: tiers.train(tiers.TD3(), lambda: SHARED, seeds=2), "a new one"),
        (lambda: tiers.train(tiers.TD3(replay=10**7, hidden=[1]), Camera(100)), "fit in memory"),
        (lambda: tiers.train(tiers.TD3(), Camera(101)), "ResizeObservation"),
        (lambda: tiers.train(tiers.TD3(), Counter, env_kwargs={"length": 1}), "must be an id"),
        (lambda: tiers.train(tiers.TD3(), CAR, env_kwargs={"a": object()}), "JSON can hold"),
        (lambda: gymnasium.make(CRAFT, tasks=["EatBred"]), "Did you mean 'EatBread'"),
        (lambda: gymnasium.make(CRAFT, tasks=[]), "at least one"),
        (lambda: gymnasium.make(CRAFT, objects={"tree": 93}), "99 objects, not 100"),
        (lambda: gymnasium.make(CRAFT, objects={"trees": 2}), "Did you mean 'tree'"),
        (lambda: gymnasium.make(CRAFT, task=["EatBread"]), "Did you mean 'tasks'"),
        (lambda: gymnasium.make("tiers/FourRooms-v0", size=3), "size must be"),
        (lambda: gymnasium.make("tiers/Chain-v0").unwrapped.step(2), "not in Discrete"),
        (lambda: tiers.train(tiers.HierQ(), tiers.FourRooms(101)), "too large for memory"),
        (lambda: tiers.train(tiers.HDQN(), tiers.FourRooms(101)), "4,096"),
        (lambda: tiers.train(tiers.QLearning(), Corridor(10**12)), "too large for memory"),
        (lambda: tiers.train(tiers.DQN(), Corridor(10**12)), "values"),
        (lambda: tiers.train(tiers.DQN(), Counter(action_space=MultiBinary(2))), "TransformAction"),
        (with_goal(Plane(), key="observation"), "desired_goal"),
        (with_goal(Plane(), key="observaton", target=1000), "Did you mean 'observation'"),
        (with_goal(Line(), entries=[1], target=0), "from 0 to 0"),
        (with_goal(Line(), angles=[1], target=0), "among its entries"),
        (with_goal(Line(), target=[1, 2]), "has 2 of target"),
        (with_goal(Line(), target=50), "outside"),
        (with_goal(Line(), target=0, tolerance=0), "tolerance above 0"),
        (with_goal(Line(), target=np.nan), "finite"),
    ],
)
def test_python_raises_a_tiers_error(mistake, message):
    with pytest.raises(tiers.TiersError, match=message):
        mistake()


def test_activations_count_and_nothing_is_built_to_count_them(monkeypatch, request):
    monkeypatch.setattr("tiers.training.limits.usable_memory", lambda: 8e9)
    tracemalloc.start()
    request.addfinalizer(tracemalloc.stop)
    # XLA's own count of this update is 8.9 GB.
    with pytest.raises(tiers.OptionError, match=r"(9|1\d)\.\d GB for each one's update"):
        tiers.train(tiers.TD3(hidden=(4096, 4096), batch=65_536, replay=70_000), CAR)
    with pytest.raises(tiers.OptionError, match="fit in memory"):
        tiers.train(tiers.HAC(levels=6, hidden=[4096] * 8), CAR)
    assert tracemalloc.get_traced_memory()[1] < 2e8


def test_a_study_is_counted_before_any_setting_is_planned(monkeypatch):
    monkeypatch.setattr("tiers.studies.design.make_plan", lambda *_: pytest.fail("planned"))
    agent = {"agent": "q", "epsilon_steps": list(range(1, 50_001))}
    with pytest.raises(tiers.OptionError, match="not 250,000"):
        tiers.study({"envs": "tiers/Chain-v0", "agents": [agent]})
