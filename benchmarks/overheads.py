"""`overheads.py PART` prints, as JSON, what our own work adds to what cannot be avoided."""

import json
import sys
import tempfile
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import gymnasium
import jax
import numpy as np

import tiers
from tiers._system.compiling import Recipe, compile_all, home
from tiers._system.machine import usable_cores
from tiers.runs.folder import RunFolder
from tiers.training.loop import Loop

CAR = "MountainCarContinuous-v0"
SEEN = np.zeros(8, np.float32)


class Idle(gymnasium.Env):
    observation_space, action_space = (gymnasium.spaces.Box(-1, 1, (size,)) for size in (8, 2))

    def reset(self, **_):
        return SEEN, {}

    def step(self, action):
        return SEEN, 0.0, False, False, {}


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def microseconds(function):
    return median(timeit.repeat(function, number=1000, repeat=9)) * 1000


def pace(run):
    """The median microseconds a step, between reports."""
    steps, times = np.diff([[row["steps"], row["seconds"]] for row in run.metrics], axis=0).T
    return float(np.median(times / steps)) * 10**6


def calls():
    [bare] = compile_all(Recipe(lambda x: x + 1, (SEEN,)))
    figures = {"bare jit round trip, µs": microseconds(lambda: np.asarray(bare(SEEN)))}
    goal = tiers.Goal(entries=[0, 1], target=1)
    for agent in (tiers.TD3(warmup=10**9), tiers.HAC(warmup=10**9, goal=goal)):
        run = tiers.train(agent, Idle(), steps=20_000)
        figures[f"{agent.name} step without learning, µs"] = pace(run)
        figures[f"{agent.name} policy(obs), µs"] = microseconds(partial(run.policy(), SEEN))
        of_many = partial(run.policy(batch=256), np.tile(SEEN, (256, 1)))
        figures[f"{agent.name} policy of 256, µs"] = microseconds(of_many)
    return figures


def scaling():
    def hac(steps, agent=None, **arguments):
        return tiers.train(agent or tiers.HAC(), CAR, steps=steps, **arguments)

    hac(1)
    figures = {f"hac, {n} seeds, s": seconds(lambda n=n: hac(30_000, seeds=n)) for n in (1, 8)}
    for rows in (10**4, 10**6):
        # Learning starts once the ring is full, so that batches are drawn from all of it.
        metrics = hac(rows + 30_000, tiers.HAC(replay=rows, warmup=rows)).metrics
        taken = metrics[-1]["seconds"] - metrics[-21]["seconds"]
        figures[f"hac step, full replay of {rows:,}, µs"] = taken / 20_000 * 10**6
    return figures | {"hac step, Gymnasium driver, µs": pace(hac(30_000, backend="gymnasium"))}


def files():
    saves, save = [], RunFolder.save
    RunFolder.save = lambda *arguments: saves.append(seconds(lambda: save(*arguments)))
    with tempfile.TemporaryDirectory() as scratch:
        out, full = Path(scratch, "car"), Path(scratch, "full")
        tiers.train(tiers.HAC(), CAR, out=out)
        figures = {"both checkpoints of the hac preset, s": sum(saves)}
        tiers.train(tiers.HAC(replay=10**6, warmup=10**9), CAR, steps=10**6, out=full)
        return figures | {
            "a checkpoint of 10⁶ steps, s": saves[-1],
            "resume from it, s": seconds(lambda: tiers.resume(full, steps=10**6 + 1)),
            "load, s": seconds(lambda: tiers.load(out)),
            "evaluate 100 episodes, s": seconds(tiers.load(out).evaluate),
            "watch, s": seconds(lambda: tiers.watch(out)),
        }


def ant():
    name, steps = "tiers/AntFourRooms-v0", 30_000
    run = tiers.train(tiers.HAC(report_every=2000), name, steps=steps)
    agent, cores = run.agent, usable_cores()

    def physics(_):
        import mujoco

        env = gymnasium.make(name).unwrapped
        env.reset(seed=0)
        actions = np.random.default_rng(0).uniform(-1, 1, (5000, 8))
        began = time.perf_counter()
        for action in actions:
            env.data.ctrl[:] = action
            mujoco.mj_step(env.model, env.data, 15)
        return (time.perf_counter() - began) / len(actions) * 10**6

    with ThreadPoolExecutor(cores) as pool:
        bare_physics = max(pool.map(physics, range(cores))) / cores
    state = (
        (loop := Loop(agent))
        .initial_state(np.random.default_rng(0))
        ._replace(steps=np.int32(steps))
    )
    state.replay.written[:] = 1000
    [learn] = compile_all(Recipe(lambda state: loop.learn(state).learners, (state,)))
    state = jax.device_put(state, home())
    rounds = timeit.repeat(lambda: jax.block_until_ready(learn(state)), number=1, repeat=40)
    updates = median(rounds) / (agent.envs * agent.rollout) * 10**6
    return {
        "ant training, µs": pace(run),
        "ant physics, µs": bare_physics,
        "ant updates, µs": updates,
    }


if __name__ == "__main__":
    print(
        json.dumps({"calls": calls, "scaling": scaling, "files": files, "ant": ant}[sys.argv[1]]())
    )
