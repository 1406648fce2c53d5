"""Draws docs/changing-world.png: what a level replays, with and without hindsight actions."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

import tiers
from tiers._system.stopping import Stop
from tiers.replay.buffer import Place
from tiers.spaces.goals import wrap_angle
from tiers.training.drivers.compiled import CompiledDriver
from tiers.training.plan import make_plan

PENDULUM, STEPS, SEEDS = "tiers/PendulumGoal-v0", 30_000, 20
NAMES = {False: "Without hindsight actions", True: "With hindsight actions"}


def replayed(hindsight):
    """For each of the upper level's tries, the turn that it is replayed with, and the real one."""
    plan = make_plan(tiers.HAC(hindsight_actions=hindsight), PENDULUM, STEPS, 1, 100, "compiled")
    agent, generator = plan.agent, np.random.default_rng(100)
    driver = CompiledDriver(agent, plan.task.compiled)
    state, world = driver.loop.initial_state(generator), driver.world(generator)
    with driver.open(world, 0, Stop()) as advance:
        replay = jax.tree.map(np.array, advance(state, world, STEPS // agent.rollout)[0].replay)
    tries = agent.buffer.read(replay, Place(1, 0, np.arange(replay.written[1, 0])))
    moved = agent.geometry.move(1, tries.observation, tries.next_observation)
    action = tiers.hindsight_action(tries.action, moved, tries.carried_out | (not hindsight))
    return (
        np.degrees(wrap_angle(np.array(x[:, 0]) * agent.reach * np.pi)) for x in (action, moved)
    )


figure, (*panels, curves) = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
for panel, (hindsight, name) in zip(panels, NAMES.items(), strict=True):
    named, made = replayed(hindsight)
    for part, label in ((slice(300), "its first 300 tries"), (slice(-300, None), "its last 300")):
        panel.scatter(named[part], made[part], 6, label=label, alpha=0.7)
    panel.set(title=name, xlim=(-130, 130), ylim=(-130, 130))
    panel.set(xlabel="Turn that the replayed action names, °", ylabel="Turn that followed, °")
    panel.legend(loc="upper left")

    agent = tiers.HAC(hindsight_actions=hindsight, report_every=2000)
    rows = tiers.train(agent, PENDULUM, steps=STEPS, seed=100, seeds=SEEDS).metrics
    steps = sorted({row["steps"] for row in rows})
    success = np.array([[row["success"] for row in rows if row["steps"] == at] for at in steps])
    mean, error = success.mean(1), 2 * success.std(1) / SEEDS**0.5
    [line] = curves.plot(steps, mean, label=name, color="C2" if hindsight else "C3")
    curves.fill_between(steps, mean - error, mean + error, color=line.get_color(), alpha=0.2)
curves.set(title=f"Success while training, {SEEDS} seeds", xlabel="Steps", ylim=(0, 1))
curves.legend(loc="lower right")
figure.savefig(Path(__file__).parents[1] / "docs/changing-world.png", dpi=90)
