"""Learning curves on the chain, where a final score alone says little. Prints a table."""

from statistics import fmean

import numpy as np
from tables import with_interval

import tiers

ENDS = 5000, 10_000, 20_000, 40_000, 60_000

print("| Agent |", " | ".join(f"To {end:,}" for end in ENDS), "|")
for name, agent in {
    "hdqn": tiers.HDQN(),
    "dqn": tiers.DQN(),
    "q": tiers.QLearning(),
    "q, starting at 0": tiers.QLearning(initial_value=0),
}.items():
    run, cells = tiers.train(agent, "tiers/Chain-v0", seed=100, seeds=10), [name]
    for start, end in zip((0, *ENDS), ENDS, strict=False):
        rows = [row for row in run.metrics if start < row["steps"] <= end]
        by_seed = [[row for row in rows if row["seed"] == seed] for seed in run.seeds]
        means = [fmean([r["return"] for r in own], [r["episodes"] for r in own]) for own in by_seed]
        cells.append(with_interval(np.array(means), np.mean, ".3f"))
    print("|", " | ".join(cells), "|")
