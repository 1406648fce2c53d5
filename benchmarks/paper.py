"""HAC and HIRO as their papers have them. `paper.py [WORD...]` runs the rows with those words.

Prints a table and writes every seed to results/paper.csv. Rows already there are kept.
"""

import sys
from contextlib import suppress

import gymnasium
from tables import measure_missing, print_medians

import tiers
from tiers.runs.evaluation import score

CAR, PENDULUM, ARM = "MountainCarContinuous-v0", "tiers/PendulumGoal-v0", "tiers/UR5Reacher-v0"
# HAC trains for so many episodes, as the authors count; HIRO, with an update a step, by steps.
EPISODES, HIRO_STEPS = {CAR: 500, PENDULUM: 250, ARM: 700}, 50_000
AGENTS = {
    "1 level": (tiers.HAC(paper=True, levels=1), 2),
    "2 levels": (tiers.HAC(paper=True), 10),
    "3 levels": (tiers.HAC(paper=True, levels=3), 2),
    "HIRO": (tiers.HIRO(paper=True), 2),
}
FIGURES = ["steps", "success", "steps_to_80", "episodes_to_80"]
CHECKS = 25


def measure(job):
    (name, setting, seed), reports = job, []

    def note(progress):
        episodes = progress.metrics["episodes"] + (reports[-1][0] if reports else 0)
        reports.append((episodes, progress))
        if setting != "HIRO" and episodes >= EPISODES[name]:
            raise InterruptedError

    with suppress(InterruptedError):
        steps = HIRO_STEPS if setting == "HIRO" else 10**7
        tiers.train(AGENTS[setting][0], name, steps=steps, seed=seed, callback=note)
    env, last = gymnasium.make(name), reports[-1][1]

    def success(report, seeds):
        return score(report.policy, report.trained, env, seeds, None)["success"]

    checked = reports[:: -max(len(reports) // CHECKS, 1)][::-1]
    passing = ((x.steps, n) for n, x in checked if success(x, range(1000, 1010)) >= 0.8)
    return [*job, last.steps, success(last, range(100)), *next(passing, ("inf", "inf"))]


if __name__ == "__main__":
    settings = [(name, setting) for name in EPISODES for setting in AGENTS]
    jobs = [(*x, seed) for x in settings for seed in range(100, 100 + AGENTS[x[1]][1])]
    jobs = {job: job for job in jobs if all(word in str(job) for word in sys.argv[1:])}
    rows = measure_missing("paper", ["env", "setting", "seed", *FIGURES], jobs, measure)
    print_medians(rows, settings, FIGURES)
