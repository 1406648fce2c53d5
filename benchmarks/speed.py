"""Speed and memory of the presets, and rates of learning, against peers timed in the same run.

Prints a table of medians and writes every sample to results/speed.json. Run it on an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from statistics import median

CAR = "MountainCarContinuous-v0"
HERE = Path(__file__).parent
COMMAND = str(Path(sys.executable).with_name("tiers"))
ROUNDS = 3
# Other presets, and how often to time each.
PRESETS = {
    "hdqn tiers/Chain-v0": ROUNDS,
    "hdqn tiers/FourRooms-v0": ROUNDS,
    "hdqn tiers/CraftingWorld-v0": 1,
    "hierq tiers/FourRooms-v0": 1,
    "ppo Pendulum-v1": 1,
    "tla Pendulum-v1": 1,
    "td3 Pendulum-v1": 1,
}
RATES = {
    "sb3": ["dqn", "td3", "ppo"],
    "rejax": ["td3", "ppo"],
    "tiers": ["dqn", "td3", "ppo"],
}


def time_process(words, cache):
    """Seconds from start to exit, and peak memory in MB."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    began = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(words, env=environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    if status:
        raise RuntimeError(f"{words} failed.")
    return seconds, usage.ru_maxrss / (10**6 if sys.platform == "darwin" else 10**3)


def whole_processes(peers, scratch, samples):
    for index in range(ROUNDS):
        yardstick = subprocess.check_output([peers, HERE / "yardstick.py"])
        samples["yardstick, s"].append(float(yardstick))
        cache = scratch / f"cache-{index}"
        for offset, state in enumerate(["empty", "warm"]):
            seed, out = str(200 + 2 * index + offset), scratch / f"{state}-{index}"
            train = [COMMAND, "train", "hac", CAR, "--seed", seed, "--out", out]
            seconds, memory = time_process(train, cache)
            samples[f"command, {state} cache, s"].append(seconds)
            samples[f"command, {state} cache, MB"].append(memory)
            score = json.loads(subprocess.check_output([COMMAND, "eval", out, "--json"]))
            samples["success of those policies"].append(score["seeds"][0]["success"])

        for state in ["empty", "warm"]:
            script = f"import tiers; tiers.train(tiers.HAC(), {CAR!r}, seed={seed})"
            seconds, _ = time_process([sys.executable, "-c", script], scratch / f"python-{index}")
            samples[f"Python script, {state} cache, s"].append(seconds)
        samples["tiers --help, s"].append(time_process([COMMAND, "--help"], cache)[0])
        samples["tiers eval, s"].append(time_process([COMMAND, "eval", out], cache)[0])


def other_presets(scratch, samples):
    for number, (job, rounds) in enumerate(PRESETS.items()):
        for index in range(rounds):
            out = scratch / f"preset-{number}-{index}"
            train = [COMMAND, "train", *job.split(), "--seed", str(200 + index), "--out", out]
            seconds, memory = time_process(train, f"{out}-cache")
            samples[f"{job}, empty cache, s"].append(seconds)
            samples[f"{job}, MB"].append(memory)


def rates(pythons, samples):
    for _ in range(ROUNDS):
        for library, agents in RATES.items():
            for agent in agents:
                rate = subprocess.check_output([pythons[library], HERE / "rate.py", library, agent])
                samples[f"{library} {agent}, steps/s"].append(float(rate))


def training_alone(samples):
    # Imported late: a child's peak memory starts from that of its parent.
    import tiers

    def seconds(**arguments):
        began = time.perf_counter()
        tiers.train(tiers.HAC(), CAR, steps=30_000, **arguments)
        return time.perf_counter() - began

    def step_time(agent, steps, **arguments):
        """Microseconds a step, over the last 20,000."""
        metrics = tiers.train(agent, CAR, steps=steps, **arguments).metrics
        return (metrics[-1]["seconds"] - metrics[-21]["seconds"]) / 20_000 * 10**6

    seconds()
    for _ in range(ROUNDS):
        samples["one seed, s"].append(seconds())
        samples["eight seeds, s"].append(seconds(seeds=8))
        for rows in (10**4, 10**6):
            # Learning starts once the ring is full, so that batches are drawn from all of it.
            agent = tiers.HAC(replay=rows, warmup=rows)
            samples[f"step, full replay of {rows:,}, µs"].append(step_time(agent, rows + 30_000))
        stepped = step_time(tiers.HAC(), 30_000, backend="gymnasium")
        samples["step, Gymnasium driver, µs"].append(stepped)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="a Python that has Stable-Baselines3")
    parser.add_argument("--rejax", required=True, help="a Python that has rejax")
    arguments = parser.parse_args()
    samples = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        whole_processes(arguments.peers, Path(scratch), samples)
        other_presets(Path(scratch), samples)
    rates({"sb3": arguments.peers, "rejax": arguments.rejax, "tiers": sys.executable}, samples)
    training_alone(samples)

    print("| What | Median | Range |\n|---|---|---|")
    for name, values in samples.items():
        print(f"| {name} | {median(values):.3g} | {min(values):.3g} to {max(values):.3g} |")
    middle = {name: median(values) for name, values in samples.items()}
    for name in middle:
        if name.endswith("cache, s"):
            share = middle[name] / middle["yardstick, s"]
            print(f"{name[:-3]}: {share:.2f} yardsticks, or 1/{1 / share:.1f}")
    print(f"eight seeds: {middle['eight seeds, s'] / middle['one seed, s']:.2f} times one")

    machine = {"python": sys.version.split()[0], "jax": version("jax"), "cores": os.cpu_count()}
    rounded = {name: [round(value, 3) for value in values] for name, values in samples.items()}
    text = json.dumps(machine | rounded, indent=1, ensure_ascii=False)
    (HERE / "results" / "speed.json").write_text(text + "\n", "utf-8")


if __name__ == "__main__":
    main()
