"""Draws docs/changing-world.png: what a level replays, with and without hindsight actions."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

import tiers
from tiers._system.stopping import Stop
from tiers.replay.buffer import Place
from tiers.spaces.goals import wrap_angle
from tiers.training.drivers.gymnasium import GymnasiumDriver
from tiers.training.plan import make_plan

ARM, PENDULUM, STEPS, SEEDS = "tiers/UR5Reacher-v0", "tiers/PendulumGoal-v0", 30_000, 20
NAMES = {False: "Without hindsight actions", True: "With hindsight actions"}


def replayed(hindsight):
    """For each of the upper level's tries, the turn that it is replayed with, and the real one."""
    # Subgoals are drawn at random, so that the same ones recur while the level below learns.
    agent = tiers.HAC(hindsight_actions=hindsight, random_subgoals=1, envs=1, warmup=1500)
    plan = make_plan(agent, ARM, 10_000, 1, 100, "gymnasium")
    agent, generator = plan.agent, np.random.default_rng(100)
    driver = GymnasiumDriver(agent, plan.task)
    state, world = driver.loop.initial_state(generator), driver.world(generator)
    with driver.open(world, 0, Stop()) as advance:
        replay = advance(state, world, plan.steps // agent.rollout)[0].replay
    replay = jax.tree.map(np.array, replay)
    tries = agent.buffer.read(replay, Place(1, 0, np.arange(replay.written[1, 0])))
    moved = agent.geometry.move(1, tries.observation, tries.next_observation)
    action = tiers.hindsight_action(tries.action, moved, tries.carried_out | (not hindsight))
    return (
        np.degrees(wrap_angle(np.array(x[:, 0]) * agent.reach * np.pi)) for x in (action, moved)
    )


figure, (*panels, curves) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
for panel, (hindsight, name) in zip(panels, NAMES.items(), strict=True):
    named, made = replayed(hindsight)
    for part, label in ((slice(60), "early in training"), (slice(-200, None), "late")):
        panel.scatter(named[part], made[part], 10, label=label, alpha=0.7)
    panel.set(title=f"UR5. {name}", xlim=(-55, 55), ylim=(-55, 55))
    panel.set(xlabel="Turn that the replayed action names, °", ylabel="Turn that followed, °")
    panel.legend(loc="upper left")

    agent = tiers.HAC(hindsight_actions=hindsight, report_every=2000)
    rows = tiers.train(agent, PENDULUM, steps=STEPS, seed=100, seeds=SEEDS).metrics
    steps = sorted({row["steps"] for row in rows})
    success = np.array([[row["success"] for row in rows if row["steps"] == at] for at in steps])
    mean, error = success.mean(1), 2 * success.std(1) / SEEDS**0.5
    [line] = curves.plot(steps, mean, label=name, color="C2" if hindsight else "C3")
    curves.fill_between(steps, mean - error, mean + error, color=line.get_color(), alpha=0.2)
curves.set(title="PendulumGoal. Success while training", xlabel="Steps", ylim=(0, 1))
curves.legend(loc="lower right")
figure.savefig(Path(__file__).parents[1] / "docs/changing-world.png", dpi=90)
