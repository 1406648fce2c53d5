"""The MuJoCo tasks, against the figures that define them."""

import subprocess
import sys

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from probes import drive, stored
from tiny import SMALL

import tiers
from tiers.tasks.robots.ant import AntReacher

UR5, REACHER, ROOMS = (f"tiers/{name}-v0" for name in ("UR5Reacher", "AntReacher", "AntFourRooms"))


def starts_and_goals(name):
    env = gymnasium.make(name)
    firsts = [env.reset(seed=seed)[0] for seed in range(300)]
    return (np.array([first[part] for first in firsts]) for part in ("observation", "desired_goal"))


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.parametrize(
    ("name", "limit", "seconds", "tolerance"),
    [
        (UR5, 600, 0.03, np.radians([10, 10, 10])),
        (REACHER, 500, 0.3, [0.5, 0.5, 0.2]),
        (ROOMS, 700, 0.3, [0.4, 0.4, 0.2]),
    ],
)
def test_a_robot_is_a_gymnasium_goal_task(name, limit, seconds, tolerance):
    env = gymnasium.make(name, integrator="rk4")
    bare, still = env.unwrapped, np.zeros(env.action_space.shape, np.float32)
    check_env(bare, skip_render_check=True)
    env.reset(seed=0)
    observation, *outcome = env.step(still)
    assert outcome == [-1, False, False, {"is_success": False}]
    assert (env.spec.max_episode_steps, bare.data.time) == (limit, pytest.approx(seconds))
    misses = np.vstack([np.multiply(tolerance, 0.99), np.diag(tolerance) * 1.01])
    assert bare.compute_reward(misses, np.zeros((4, 3)), {}).tolist() == [0, -1, -1, -1]
    bare.goal = observation["achieved_goal"]
    assert env.step(still)[1:] == (0, True, False, {"is_success": True})


def test_the_arm_and_its_goals():
    starts, goals = starts_and_goals(UR5)
    assert abs(starts[:, 0]).max() == pytest.approx(np.pi / 8, rel=0.05)
    assert abs(goals[:, 0]).min() > np.pi / 4 and goals[:, 1].min() > -np.pi / 4
    arm = gymnasium.make(UR5).unwrapped
    assert arm.model.body_mass[1:].tolist() == [3.7, 8.393, 2.275]
    assert arm.action_space.high.tolist() == pytest.approx([3.15, 5, 3.15])
    for goal in goals:
        arm.data.qpos[:] = goal
        mujoco.mj_forward(arm.model, arm.data)
        elbow, wrist = arm.data.body("forearm").xpos, arm.data.site("wrist").xpos
        np.testing.assert_allclose(arm.points(goal), [elbow, wrist], atol=1e-9)
        assert elbow[2] > 0.05 and wrist[2] > 0.15


def test_the_ants_starts_and_goals():
    starts, goals = starts_and_goals(REACHER)
    assert np.linalg.norm(starts[:, :2] - goals[:, :2], axis=1).min() > 8
    assert 9.3 < abs(goals[:, :2]).max() < 9.5 and abs(goals[:, 2] - 0.5).max() < 0.05
    assert starts[0, 2:15].tolist() == [0.55, 1, 0, 0, 0, 0, 1, 0, -1, 0, -1, 0, 1]
    starts, goals = (places[:, :2] for places in starts_and_goals(ROOMS))
    assert abs(abs(np.array([starts, goals])) - 4.75).max() < 1.75
    rooms = {(*np.sign(start), *np.sign(goal)) for start, goal in zip(starts, goals, strict=True)}
    assert len(rooms) == 12 and all(pair[:2] != pair[2:] for pair in rooms)


@pytest.mark.parametrize(
    ("name", "place", "blocked"),
    [
        *((ROOMS, place, True) for place in [(0, 3), (-3, 0), (0, -7), (7, 0), (8.2, 4)]),
        *((ROOMS, place, False) for place in [(0, 5), (-5, 0), (0, -3.6), (6.4, 0), (7.9, 4)]),
        (REACHER, (0, 11.9), False),
        (REACHER, (0, -12.1), True),
    ],
)
def test_the_walls(name, place, blocked):
    ant = gymnasium.make(name).unwrapped
    boxes = ant.model.geom_type == mujoco.mjtGeom.mjGEOM_BOX
    inside = abs(ant.model.geom_pos - (*place, 1.9)) < ant.model.geom_size
    assert inside[boxes].all(1).any() == blocked and ant.model.geom_conaffinity[boxes].all()


def test_an_unstable_simulation_ends_its_episode_and_puts_no_nan_into_replay(caplog):
    class Shaken(AntReacher):
        def step(self, action):
            if self.data.time > 1:
                self.data.qvel[0] = np.nan if self.unstable_episodes % 2 else 1e30
            return super().step(action)

    agent, state = drive(tiers.HAC(objects=False, **SMALL), Shaken, 25, "gymnasium")
    rows = stored(agent, state.replay)
    assert (
        np.isfinite(state.replay.transitions).all()
        and not state.faults.any()
        and not rows.failed.any()
    )
    assert abs(rows.next_observation - rows.observation)[:, :2].max() < 1
    assert caplog.text.count("went unstable") == 5 and "(5 so far)" in caplog.text


def test_without_mujoco_the_error_says_what_to_install():
    program = f"""
import sys
sys.modules["mujoco"] = None
from tiers.cli import run_command
sys.exit(run_command(["train", "hac", "{UR5}"]))"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 2 and 'pip install ".[mujoco]"' in done.stderr


def test_hac_learns_the_arm():
    assert tiers.train(tiers.HAC(), UR5, steps=30_000).evaluate(20)["seeds"][0]["success"] >= 0.8
