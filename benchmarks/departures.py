"""Puts each of HAC's departures from the paper back, one at a time, on PendulumGoal.

Prints a table and writes every seed to results/departures.csv. Rows already there are kept, so
delete the file to measure again.
"""

import math

import gymnasium
import numpy as np
from tables import measure_missing, with_interval

import tiers
from tiers.runs.evaluation import score

PENDULUM, STEPS = "tiers/PendulumGoal-v0", 20_000
SEEDS = range(100, 120)
EPISODES = 100
COLUMNS = ["env", "setting", "seed", "steps", "success", "length", "steps_to_90"]

DEPARTURES = {
    "absolute subgoals": {"relative_subgoals": False},
    "sigmoid values": {"squash_values": True},
    "penalty as often as the hindsight action": {"penalty_share": 0.5},
    "earlier goals, 3 in 4": {"earlier_goals": True, "hindsight_share": 0.75},
    "no target networks": {"target_rate": 1},
    "constant step size of 0.001": {
        "actor_learning_rate": 1e-3,
        "critic_learning_rate": 1e-3,
        "decay_updates": 0,
    },
    "no averaging": {"averaging": 1},
}

SETTINGS = {"defaults": {}, **DEPARTURES}


def reaches_90(report, env):
    failures = 0
    for seed in range(EPISODES):
        failures += not score(report.policy, report.trained, env, [seed], None)["success"]
        if failures > EPISODES // 10:
            return False
    return True


def measure(job):
    (name, setting, seed), reports = job, []
    agent = tiers.HAC(**SETTINGS[setting])
    run = tiers.train(agent, name, steps=STEPS, seed=seed, callback=reports.append)
    [final] = run.evaluate(EPISODES)["seeds"]
    env = gymnasium.make(name)
    first = next((report.steps for report in reports if reaches_90(report, env)), math.inf)
    return [name, setting, seed, final["steps"], final["success"], final["length"], first]


def main():
    jobs = [(PENDULUM, setting, seed) for setting in SETTINGS for seed in SEEDS]
    results = measure_missing("departures", COLUMNS, {job: job for job in jobs}, measure)

    print("| Setting | Seeds at 95% | Mean success | Steps to 90% | Episode length |")
    print("|---|---|---|---|---|")
    for setting in SETTINGS:
        rows = [row for row in results if row["setting"] == setting]
        success, length, first = (np.array([float(r[c]) for r in rows]) for c in COLUMNS[4:])
        cells = [
            setting,
            f"{(success >= 0.95).sum()} of {len(rows)}",
            with_interval(success, np.mean, ".1%"),
            with_interval(first, np.median, ",.0f"),
            with_interval(length, np.mean, ".0f"),
        ]
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
