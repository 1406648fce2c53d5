"""Times us and our peers. Run it on an idle machine.

Each part prints a table of medians, and writes every sample to results/PART.json.
"""

import argparse
import csv
import json
import sys
import tempfile
from itertools import count, product
from pathlib import Path

from harness import COMMAND, HERE, Samples, time_process
from wide import JOBS

from tiers.presets import ANY_TASK, all_presets

CAR, GOAL, ROOMS = "MountainCarContinuous-v0", "tiers/PendulumGoal-v0", "tiers/FourRooms-v0"
CRAFTING = "tiers/CraftingWorld-v0"
PENDULUM, POLE, MAZE = "Pendulum-v1", "CartPole-v1", "PointMaze_UMaze-v3"
PRESETS = [
    f"hiro {GOAL}",
    "hdqn tiers/Chain-v0",
    f"hdqn {ROOMS}",
    f"hdqn {CRAFTING}",
    f"hierq {ROOMS}",
    *(f"{agent} {PENDULUM}" for agent in ("ppo", "tla", "td3")),
]
RATES = {"sb3": ["dqn", "td3", "ppo", "her"], "rejax": ["td3", "ppo"]}
RATES["tiers"] = RATES["sb3"]
RACES = [
    *product(["tiers"], [PENDULUM], ["td3"]),
    *product(["stable_baselines3", "sbx", "rejax"], [PENDULUM], ["sac"]),
    *product(["tiers", "stable_baselines3", "sbx", "rejax"], [POLE], ["ppo"]),
    ("tiers", MAZE, "hac"),
    *product(["stable_baselines3", "sbx"], [MAZE], ["sac"]),
]
TASKS = dict.fromkeys(["hac", "hiro"], GOAL) | dict.fromkeys(["hierq", "hdqn", "q", "dqn"], ROOMS)
TASKS |= dict.fromkeys(["needs", "tla", "td3", "ppo"], PENDULUM)


def sized(agent, large):
    """Options that nothing was tuned for."""
    options = {"envs": 256, "rollout": 4} if large else {"envs": 1, "rollout": 64}
    if agent not in ("hierq", "q", "needs"):
        options |= {"hidden": [160, 160], "batch": 192} if large else {"hidden": [24], "batch": 24}
    if agent not in ("hierq", "q", "needs", "ppo"):
        options |= {"replay": 200_000 if large else 20_000, "early_updates": 0}
        options |= {"updates_per_step": 0.02}
    return options | ({"subgoal_updates_per_step": 0.002} if agent in ("hac", "hiro") else {})


def preset_jobs():
    """Each agent, task and variant that has a preset, and Needs on the presets that it borrows."""
    jobs = [(preset.agent, preset.env, preset.when) for preset in all_presets()]
    jobs = [job for job in jobs if job[1] != ANY_TASK]
    jobs += [("needs", PENDULUM, {"acting_agent": name}) for name in ("ppo", "td3", "tla")]
    jobs += [("needs", "tiers/Courier-v0", {"needs": ["safe", "charged", "on_time"]})]
    return {f"{job[0]} {job[1]} {job[2] or ''}".strip(): job for job in jobs}


class Bench:
    def __init__(self, scratch, pythons, rounds):
        self._scratch, self._numbers = Path(scratch), count()
        self._pythons, self._rounds = pythons, range(rounds)

    def _fresh(self):
        return self._scratch / str(next(self._numbers))

    def _script(self, name, *words, library="tiers", cache=None):
        """What a script prints, as JSON, and how its process went."""
        python = self._pythons.get(library, sys.executable)
        timed = time_process([python, HERE / name, *words], cache or self._fresh())
        return json.loads(timed.printed.splitlines()[-1]), timed

    def _phases(self, agent, env, options, cache=None, **arguments):
        words = agent, env, json.dumps(options), json.dumps(arguments)
        return self._script("phases.py", *words, cache=cache)

    def presets(self, samples):
        for index in self._rounds:
            samples["yardstick, s"].append(self._script("yardstick.py", library="sb3")[0])
            cache, other_cache = self._fresh(), self._fresh()
            for offset, state in enumerate(["empty", "warm"]):
                seed, out = 200 + 2 * index + offset, self._fresh()
                timed = time_process(
                    [COMMAND, "train", "hac", CAR, "--seed", seed, "--out", out], cache
                )
                samples.add(
                    {
                        f"hac, {state} cache, s": timed.seconds,
                        f"hac, {state} cache, MB": timed.megabytes,
                    }
                )
                timed = time_process([COMMAND, "eval", out, "--json"], cache)
                success = json.loads(timed.printed)["seeds"][0]["success"]
                samples.add({"tiers eval, s": timed.seconds, "success of those policies": success})
                phases, timed = self._phases("hac", CAR, {}, other_cache)
                phases["whole"] = timed.seconds
                samples.add({f"hac in Python, {state} cache, {k}, s": v for k, v in phases.items()})
            samples["tiers --help, s"].append(time_process([COMMAND, "--help"], cache).seconds)
        for job in PRESETS:
            timed = time_process(
                [COMMAND, "train", *job.split(), "--seed", 200, "--out", self._fresh()],
                self._fresh(),
            )
            samples.add({f"{job}, s": timed.seconds, f"{job}, MB": timed.megabytes})

    def starts(self, samples):
        for _ in self._rounds:
            samples["yardstick, s"].append(self._script("yardstick.py", library="sb3")[0])
            for name, job in preset_jobs().items():
                empty, _ = self._phases(*job, steps=1)
                samples[f"{name}, trace and compile, s"].append(empty["trace"] + empty["compile"])

    def rates(self, samples):
        for _, (library, agents) in product(self._rounds, RATES.items()):
            for agent in agents:
                rate, _ = self._script("rate.py", library, agent, library=library)
                samples[f"{library} {agent}, steps/s"].append(rate)
        samples.add(self._script("matrix_share.py")[0])

    def wide(self, samples):
        for index, job, cores in product(self._rounds, JOBS, (1, 2)):
            for library in ("tiers", "sbx", "stable_baselines3"):
                # One core is for TD3 alone. SB3 is far behind on that, so it is timed once.
                is_td3, is_first = job.startswith("td3"), job == "td3" and not index
                if (cores == 1 and not is_td3) or (
                    library not in ("tiers", "sbx") and is_td3 and not is_first
                ):
                    continue
                home = "tiers" if library == "tiers" else "sb3"
                rate, _ = self._script("wide.py", library, job, cores, library=home)
                samples[f"{job}, {cores} cores, {library}, steps/s"].append(rate)

    def overheads(self, samples):
        cache = self._fresh()
        for _, part in product(self._rounds, ["calls", "scaling", "files", "ant"]):
            samples.add(self._script("overheads.py", part, cache=cache)[0])

    def races(self, samples):
        for index, (library, env, agent) in product(self._rounds, RACES):
            # A peer that is far behind is timed once.
            if index and samples[f"{env}, {library} {agent}, s"][0] > 20:
                continue
            home = library if library in ("tiers", "rejax") else "sb3"
            result, _ = self._script("race.py", library, env, agent, 200 + index, library=home)
            samples.add({f"{env}, {library} {agent}, {k}": v for k, v in result.items()})

    def sizes(self, samples):
        """Python with an empty cache, and then the command with the cache that it left."""
        for (agent, env), backend, large in product(
            TASKS.items(), ["compiled", "gymnasium"], [False, True]
        ):
            options = sized(agent, large)
            seeds = 32 if large and backend == "compiled" else 1
            arguments = {"steps": 20_000 if large else 2000, "seeds": seeds, "backend": backend}
            name, cache = f"{agent}, {backend}, {'large' if large else 'small'}", self._fresh()
            phases, timed = self._phases(agent, env, options, cache, **arguments)
            parts = "import", "prepare", "trace", "compile", "run"
            samples.add({f"{name}, {k}, s": phases[k] for k in parts})
            flags = [
                word
                for key, value in (options | arguments | {"out": self._fresh()}).items()
                for word in [
                    "--" + key.replace("_", "-"),
                    *(value if isinstance(value, list) else [value]),
                ]
            ]
            warm = time_process([COMMAND, "train", agent, env, *flags], cache)
            samples.add(
                {
                    f"{name}, MB": timed.megabytes,
                    f"{name}, command with warm cache, s": warm.seconds,
                }
            )

    def growth(self, samples):
        """With a warm cache, since the compiler's memory would hide the run's."""
        cache = self._fresh()
        for agent, env in TASKS.items():
            options = sized(agent, large=False)
            cases = {
                "base": (options, 50_000, 1),
                "10 times the steps": (options, 500_000, 1),
                "32 seeds": (options, 50_000, 32),
            }
            if "replay" in options:
                cases["10 times the steps and replay"] = options | {"replay": 200_000}, 500_000, 1
            for case, (options, steps, seeds) in cases.items():
                self._phases(agent, env, options, cache, steps=1)
                phases, timed = self._phases(agent, env, options, cache, steps=steps, seeds=seeds)
                samples[f"{agent}, {case}, s"].append(phases["run"])
                samples[f"{agent}, {case}, MB"].append(timed.megabytes)

    def accelerator(self, samples):
        for agent, env, arguments in [
            ("hac", CAR, {"seeds": 512, "steps": 40_000}),
            ("hdqn", CRAFTING, {"seeds": 256}),
            ("needs", PENDULUM, {"seeds": 256}),
        ]:
            phases, _ = self._phases(agent, env, {}, seed=200, **arguments)
            samples.add({f"{agent}, {k}, s": v for k, v in phases.items()})

    def studies(self, samples):
        out, path = self._fresh(), self._scratch / "study.toml"
        agents = '[{ agent = "hac", levels = [1, 2, 3] }]'
        path.write_text(
            f'envs = ["{CAR}"]\nseeds = 5\nseed = 200\nsteps = 30000\nagents = {agents}'
        )
        timed = time_process([COMMAND, "study", path, "--out", out], self._fresh())
        total = sum(
            float(row["seconds"])
            for row in csv.DictReader((out / "results.csv").read_text().splitlines())
        )
        samples.add({"study, s": timed.seconds, "its runs' total, s": total})

        many = self._fresh()
        time_process([sys.executable, HERE / "many_runs.py", many], self._fresh())
        for runs, folder in ((100, many / "0"), (1000, many)):
            timed = time_process([COMMAND, "report", folder], self._fresh())
            samples.add(
                {f"report on {runs}, s": timed.seconds, f"report on {runs}, MB": timed.megabytes}
            )


def main():
    parts = [
        "presets",
        "starts",
        "rates",
        "wide",
        "overheads",
        "races",
        "sizes",
        "growth",
        "studies",
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=parts, help=f"accelerator, or by default: {', '.join(parts)}"
    )
    for name in ("peers", "rejax"):
        python = f".venv-{name}/bin/python"
        parser.add_argument(f"--{name}", default=python, help=f"a Python with {name}.txt installed")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(
                scratch, {"sb3": arguments.peers, "rejax": arguments.rejax}, arguments.rounds
            )
            getattr(bench, part)(samples := Samples(part))
        samples.show_and_save()


if __name__ == "__main__":
    main()
