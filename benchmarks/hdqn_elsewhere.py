"""h-DQN on tasks that give it no subgoals, with general defaults, on seeds it was not tuned on.

It prints a table, and writes every seed to results/hdqn_elsewhere.csv. Rows already there are
kept. It needs minigrid.
"""

import argparse

import gymnasium
from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper
from tables import measure_missing, print_medians

import tiers

COLUMNS = ["task", "agent", "seed", "steps", "return", "success", "found"]
EMPTY, DOOR, KEY, BALL = 1, 4, 5, 6
OPEN, LOCKED = 0, 2


class Withheld(tiers.CraftingWorld):
    """From scratch, without its subgoals or its preset."""

    def __init__(self):
        super().__init__(objects={"bread": 0, "house": 0, "sticks": 0})
        self.subgoals = None


def pixels():
    return ImgObsWrapper(RGBImgPartialObsWrapper(gymnasium.make("MiniGrid-DoorKey-5x5-v0")))


def taxi():
    """A wrapper of the observation leaves the task as it is, and without its preset."""
    return gymnasium.wrappers.TransformObservation(gymnasium.make("Taxi-v4"), int, None)


def ahead(observation):
    return observation["image"][3, 5]


def in_hand(observation):
    return observation["image"][3, 6, 0]


CORRIDOR = [
    tiers.Subgoal("key", holds=lambda seen: in_hand(seen) == KEY),
    tiers.Subgoal("lock", holds=lambda seen: ahead(seen)[2] == LOCKED and in_hand(seen) == KEY),
    tiers.Subgoal("at the ball", holds=lambda seen: ahead(seen)[0] == BALL),
    tiers.Subgoal("free", holds=lambda seen: ahead(seen)[0] == BALL and in_hand(seen) == EMPTY),
]
OPEN_DOOR = tiers.Subgoal("open door", holds=lambda x: ahead(x)[0] == DOOR and ahead(x)[2] == OPEN)
USELESS = [tiers.Subgoal("far right", holds=lambda seen: seen[0] > 2)]
HDQN, DQN, PPO = tiers.HDQN(), tiers.DQN(), tiers.PPO()

# By task: the environment, steps, episodes, and each agent with its number of seeds.
TASKS = {
    "DoorKey-8x8": (
        "MiniGrid-DoorKey-8x8-v0",
        99_000,
        100,
        {"hdqn": (HDQN, 5), "dqn": (DQN, 3), "ppo": (PPO, 3)},
    ),
    "KeyCorridorS3R3": (
        "MiniGrid-KeyCorridorS3R3-v0",
        400_000,
        100,
        {"hdqn": (HDQN, 5), "dqn": (DQN, 1), "ppo": (PPO, 3)},
    ),
    "Crafting": (Withheld(), 1_000_000, 500, {"hdqn": (HDQN, 5)}),
    "Pixels": (pixels, 60_000, 100, {"hdqn": (HDQN, 5), "ppo": (PPO, 5)}),
    "Taxi": (taxi, 300_000, 1000, {"hdqn": (HDQN, 5)}),
    "CartPole": (
        "CartPole-v1",
        100_000,
        100,
        {"hdqn": (tiers.HDQN(subgoals=USELESS), 5), "dqn": (DQN, 5)},
    ),
    "KeyCorridorS6R3": (
        "MiniGrid-KeyCorridorS6R3-v0",
        1_500_000,
        100,
        {"hdqn": (tiers.HDQN(subgoals=CORRIDOR), 3)},
    ),
    "S6R3 (any door)": (
        "MiniGrid-KeyCorridorS6R3-v0",
        1_999_000,
        100,
        {"hdqn": (tiers.HDQN(subgoals=[CORRIDOR[0], OPEN_DOOR, *CORRIDOR[2:]]), 1)},
    ),
}


def measure(job):
    env, steps, episodes, agents = TASKS[job[0]]
    run = tiers.train(agents[job[1]][0], env, steps=steps, seed=job[2], workers=0)
    [score] = run.evaluate(episodes)["seeds"]
    found = len(run.experience().get("discovered", ()))
    return [*job, score["steps"], round(score["return"], 4), score["success"], found]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "rows", nargs="*", default=[""], help="only those that begin so: Pixels,ppo"
    )
    starts = tuple(parser.parse_args().rows)
    pairs = {(task, name): n for task in TASKS for name, (_, n) in TASKS[task][3].items()}
    wanted = [pair for pair in pairs if ",".join(pair).startswith(starts)]
    jobs = [(*pair, seed) for pair in wanted for seed in range(100, 100 + pairs[pair])]
    rows = measure_missing("hdqn_elsewhere", COLUMNS, {job: job for job in jobs}, measure)
    print("| Task | Agent | Seeds | Return | Success | Subgoals found |")
    print_medians(rows, pairs, COLUMNS[4:])
