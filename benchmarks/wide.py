"""`wide.py LIBRARY JOB CORES` prints the steps that it learns from in a second, at robots' sizes.

Every library has the same layers, batches and updates, and its own defaults otherwise. For images
it has its own CNN too. Imports, compiling and warm-up are left out.
"""

import os
import sys
import time
from importlib import import_module

PIXELS = "MiniGrid-DoorKey-5x5-v0"
# The agent, the task, the width of both layers, and the steps to time.
JOBS = {
    "td3": ("td3", "Ant-v5", 256, 1000),
    "td3 elsewhere": ("td3", "Walker2d-v5", 256, 1000),
    "td3 512": ("td3", "Ant-v5", 512, 400),
    "td3 128": ("td3", "Ant-v5", 128, 2000),
    "ppo": ("ppo", "Ant-v5", 256, 8192),
    "dqn": ("dqn", "Acrobot-v1", 256, 4000),
    "ppo images": ("ppo", PIXELS, 64, 2048),
    "dqn images": ("dqn", PIXELS, 64, 1000),
}
BATCH, WARMUP, PPO_ENVS, PPO_ROLLOUT = 256, 200, 8, 256


def make(name):
    import gymnasium

    if name != PIXELS:
        return gymnasium.make(name)
    from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper

    return ImgObsWrapper(RGBImgPartialObsWrapper(gymnasium.make(name)))


def of_tiers(agent, env, width, steps):
    from tiers import train
    from tiers.core.catalogue import agent_class

    options = {"hidden": (width, width), "batch": BATCH, "report_every": steps // 2}
    if agent == "ppo":
        options |= {"envs": PPO_ENVS, "rollout": PPO_ROLLOUT, "epochs": 10}
    else:
        options |= {"warmup": WARMUP, "updates_per_step": 1 if agent == "td3" else 0.25}
    # Asked for a long run, as a user would, so that it weighs its second core as for one.
    rows = []

    def note(progress):
        rows.append(progress.metrics)
        if progress.steps - rows[0]["steps"] >= steps:
            raise InterruptedError

    try:
        train(agent_class(agent)(**options), lambda: make(env), steps=10**6, callback=note)
    except InterruptedError:
        first, *_, last = rows
    return (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])


def of_peer(library, agent, env, width, steps):
    from stable_baselines3.common.env_util import make_vec_env

    options = {"batch_size": BATCH, "policy_kwargs": {"net_arch": [width, width]}}
    if agent == "ppo":
        options |= {"n_steps": PPO_ROLLOUT, "n_epochs": 10}
    else:
        options |= {"learning_starts": WARMUP, "buffer_size": 20_000}
    envs = make_vec_env(lambda: make(env), PPO_ENVS if agent == "ppo" else 1)
    kind = getattr(import_module(library), agent.upper())
    model = kind("CnnPolicy" if env == PIXELS else "MlpPolicy", envs, seed=0, **options)
    model.learn(WARMUP + 50)
    began = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return steps / (time.perf_counter() - began)


if __name__ == "__main__":
    library, job, cores = sys.argv[1:]
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    print(of_tiers(*JOBS[job]) if library == "tiers" else of_peer(library, *JOBS[job]))
