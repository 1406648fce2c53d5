"""`many_runs.py DIR` fills ten folders with 100 runs each, of 30 reports, for a report to read."""

import sys
from itertools import product
from pathlib import Path

import tiers

for levels, index in product((1, 2, 3, 4), range(250)):
    agent = tiers.HAC(levels=levels, report_every=25, warmup=10**6, replay=1000)
    out = Path(sys.argv[1], str(index % 10), f"{levels}-{index}")
    tiers.train(agent, "tiers/PendulumGoal-v0", steps=750, seed=index, out=out)
