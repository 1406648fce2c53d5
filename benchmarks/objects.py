"""HAC's general defaults on the Fetch tasks. `objects.py [WORD...]` runs the rows with those words.

Prints a table and writes every seed to results/objects.csv. Rows already there are kept. The peer
needs its own Python, which is named by the variable PEERS or else is .venv-peers/bin/python.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

PUSH, PICK, SLIDE = "FetchPush-v4", "FetchPickAndPlace-v4", "FetchSlide-v4"
STEPS = {PUSH: 200_000, PICK: 400_000, SLIDE: 1_000_000}
TWO, ONE, SHOWN, PEER = "two levels", "one level", "20 demonstrations", "SAC with hindsight"
SEEDS = {(PUSH, TWO): 5, (PICK, TWO): 5, (PICK, SHOWN): 3, (PUSH, ONE): 1, (PICK, ONE): 1}
SEEDS |= {(SLIDE, TWO): 1, (PUSH, PEER): 1, (PICK, PEER): 1}
FIGURES = ["steps", "success", "held", "steps_to_90", "seconds"]
CHECK_EVERY, CHECK_EPISODES = 5000, 50


def pick_and_place(observation):
    """A scripted policy: above the block, down, grip, and to the goal."""
    hand, block = observation["observation"][:3], observation["achieved_goal"]
    way, opening = block - hand, observation["observation"][9:11].sum()
    if np.linalg.norm(way) < 0.015:
        way, grip = (observation["desired_goal"] - block if opening < 0.06 else way), -1
    else:
        way, grip = way + np.array([0, 0, 0.06]) * (np.linalg.norm(way[:2]) > 0.015), 1
    return np.array([*np.clip(20 * way, -1, 1), grip], np.float32)


def score(env, start, seeds, allowed_failures=100):
    """The shares of episodes in which any step succeeds, and the last. `start` gives a policy."""
    outcomes = []
    for seed in seeds:
        observation, act, flags, ended = env.reset(seed=seed)[0], start(), [], False
        while not ended:
            observation, _, _, ended, info = env.step(act(observation))
            flags.append(info["is_success"])
        outcomes.append((max(flags), flags[-1]))
        if sum(not ever for ever, _ in outcomes) > allowed_failures:
            return [0, 0]
    return np.mean(outcomes, 0, float).tolist()


def make(name):
    import gymnasium

    return gymnasium.make(f"gymnasium_robotics:{name}")


def measure(job):
    import tiers

    (name, setting, seed), policies = job, {}
    if setting == PEER:
        return [*job, *ask_peer(name, seed)]
    steps, began = 100_000 if setting == SHOWN else STEPS[name], time.perf_counter()
    tiers.train(
        tiers.HAC(levels=1 if setting == ONE else 2, report_every=CHECK_EVERY),
        name,
        steps=steps,
        seed=seed,
        demonstrations=pick_and_place if setting == SHOWN else None,
        callback=lambda progress: policies.update({progress.steps: progress.policy}),
    )
    seconds, env = round(time.perf_counter() - began), make(name)

    def scored(at, *arguments):
        return score(env, lambda: policies[at].reset() or policies[at], *arguments)

    check = range(1000, 1000 + CHECK_EPISODES), CHECK_EPISODES // 10
    first = next((at for at in policies if scored(at, *check)[0]), "inf")
    return [*job, steps, *scored(steps, range(100)), first, seconds]


def ask_peer(name, seed):
    from tables import RESULTS, read

    rows = read(RESULTS / "objects.csv")
    seconds = max(int(x["seconds"]) for x in rows if (x["env"], x["setting"]) == (name, TWO))
    python = os.environ.get("PEERS", Path(__file__).parents[1] / ".venv-peers/bin/python")
    words = [python, __file__, "--as-peer", name, str(seed), str(seconds)]
    return json.loads(subprocess.check_output(words).splitlines()[-1])


def as_peer(name, seed, seconds):
    """On one core, for as long as our slowest seed took.

    The rates are RL Zoo's for Fetch. Its sizes would allow only a few thousand steps, so these
    are near to ours.
    """
    import torch
    from stable_baselines3 import SAC, HerReplayBuffer

    torch.set_num_threads(1)
    options = {"gamma": 0.95, "learning_rate": 1e-3, "tau": 0.05}
    options |= {"batch_size": 256, "policy_kwargs": {"net_arch": [128, 128]}, "train_freq": 4}
    end = time.perf_counter() + float(seconds)
    model = SAC(
        "MultiInputPolicy",
        make(name),
        replay_buffer_class=HerReplayBuffer,
        seed=int(seed),
        **options,
    )
    model.learn(10**7, lambda *_: time.perf_counter() < end)
    final = score(make(name), lambda: lambda x: model.predict(x, deterministic=True)[0], range(100))
    print(json.dumps([model.num_timesteps, *final, "", int(seconds)]))


def main(words):
    from tables import measure_missing, print_medians

    for is_peer in (False, True):  # The peer's time comes from ours.
        settings = [x for x in SEEDS if (x[1] == PEER) == is_peer]
        jobs = [(*x, seed) for x in settings for seed in range(100, 100 + SEEDS[x])]
        jobs = {job: job for job in jobs if all(word in str(job) for word in words)}
        rows = measure_missing("objects", ["env", "setting", "seed", *FIGURES], jobs, measure, 1)
    print_medians(rows, SEEDS, FIGURES)


if __name__ == "__main__":
    as_peer(*sys.argv[2:]) if sys.argv[1:2] == ["--as-peer"] else main(sys.argv[1:])
