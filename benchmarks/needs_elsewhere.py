"""Ranked needs and novelty on tasks that have no preset, and on seeds that nothing was tuned on.

It prints a table, and writes every seed to results/needs_elsewhere.csv. Rows already there are
kept. It needs minigrid and mo-gymnasium.
"""

import argparse
from functools import partial

import gymnasium
from need_tasks import FRONT, Gamble, Swing, Treasure
from tables import measure_missing, print_medians

import tiers

COLUMNS = ["task", "setting", "seed", "steps", "return", "success", "met_1", "met_2"]
NOVELTY, PPO = tiers.Needs(signals="novelty"), tiers.PPO()
SETTINGS = {}  # By task and name: agent, environment, needs, steps, seeds and episodes.


def compare(task, make, needs, weights, steps=300_000, seeds=(10, 3), episodes=100):
    """`make(weights=)` gives the task, with that weighted sum in its reward."""
    for name, agent, env, count in [
        ("ranked", tiers.Needs(needs=needs), make(), seeds[0]),
        ("equation", tiers.Needs(needs=needs, ranked=False), make(), seeds[1]),
        ("sum", PPO, make(weights=dict(zip(needs, weights, strict=True))), seeds[1]),
    ]:
        SETTINGS[task, name] = agent, env, needs, steps, count, episodes, make()


def add(task, name, agent, env, steps, seeds, needs=()):
    SETTINGS[task, name] = agent, env, needs, steps, seeds, 100, env


# A sum has one weight for all three rewards, which would do on the first.
for task, keywords in {"": {}, ", sparse": {"sparse": True}, ", x1000": {"scale": 1000}}.items():
    compare(f"gentle{task}", partial(Swing, **keywords), ["gentle"], [10])
add("gentle", "clipped", PPO, Swing(most=1), 300_000, 10, ["gentle"])
add("gentle, sparse", "clipped", PPO, Swing(sparse=True, most=1), 300_000, 10, ["gentle"])
ON_TD3 = tiers.Needs(needs=["gentle"], acting_agent=tiers.TD3())
add("gentle", "ranked, td3", ON_TD3, Swing(), 40_000, 3, ["gentle"])
compare("slow, gentle", Swing, ["slow", "gentle"], [20, 10])
add(
    "slow, gentle",
    "slow alone",
    tiers.Needs(needs=["slow"]),
    Swing(),
    300_000,
    5,
    ["slow", "gentle"],
)
compare("gamble", Gamble, ["first", "second", "third"], [3, 2, 1], 100_000, episodes=200)

for task, steps in {
    "DoorKey-8x8": 59_000,
    "KeyCorridorS3R3": 198_000,
    "MultiRoom-N6": 198_000,
}.items():
    add(task, "novelty", NOVELTY, f"MiniGrid-{task}-v0", steps, 5)
    add(task, "ppo", PPO, f"MiniGrid-{task}-v0", steps, 1)
for task, steps in {
    "MountainCarContinuous-v0": 49_000,
    "Pendulum-v1": 300_000,
    "CartPole-v1": 100_000,
}.items():
    # A wrapper of the observation leaves the task as it is, and without its preset.
    env = partial(lambda name: gymnasium.wrappers.FlattenObservation(gymnasium.make(name)), task)
    for name, agent in {"novelty": NOVELTY, "ppo": PPO}.items():
        add(task, name, agent, env, steps, 10 if steps < 50_000 else 5)

for task, steps in {"ObstructedMaze-2Dlh": 1_000_000, "KeyCorridorS6R3": 4_000_000}.items():
    add(task, "novelty", NOVELTY, f"MiniGrid-{task}-v0", steps, 5)

for deadline in FRONT:
    make = partial(lambda deadline, **more: partial(Treasure, deadline, **more), deadline)
    compare(f"treasure, {deadline}", make, ["on_time"], [10], seeds=(3, 1), episodes=1)


def measure(job):
    agent, env, needs, steps, _, episodes, scored = SETTINGS[job[:2]]
    run = tiers.train(agent, env, steps=steps, seed=job[2], workers=0)
    [score] = run.evaluate(episodes, env=scored)["seeds"]
    met = [score[f"met_{name}"] for name in needs] + [None] * 2
    return [*job, score["steps"], round(score["return"], 4), score["success"], *met[:2]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[""], help="only those whose names begin so")
    starts = tuple(parser.parse_args().tasks)
    jobs = [
        (*key, seed)
        for key, setting in SETTINGS.items()
        for seed in range(100, 100 + setting[4] * key[0].startswith(starts))
    ]
    rows = measure_missing("needs_elsewhere", COLUMNS, {job: job for job in jobs}, measure)
    print("| Task | Setting | Seeds | Return | Success | First need | Second |")
    print_medians(rows, SETTINGS, COLUMNS[4:])
