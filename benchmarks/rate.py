"""`rate.py LIBRARY AGENT` prints the steps that it learns from in a second, on one core.

Layers are 64, 64. DQN and TD3 make an update a step, of 64 and 100 rows. PPO makes 10 epochs of
batches of 64 on 2,048 steps of one environment. "her" is TD3 with hindsight on PointMaze, which is
one level of HAC. Imports, compiling and warm-up are left out.
Each library is imported where it is used, since each may live in an environment of its own.
"""

import sys
import time

from harness import one_core


def task(agent):
    tasks = {"dqn": "CartPole-v1", "her": "gymnasium_robotics:PointMaze_UMaze-v3"}
    return tasks.get(agent, "Pendulum-v1")


def our_agent(name):
    import tiers

    return {
        "dqn": tiers.DQN(batch=64, updates_per_step=1),
        "td3": tiers.TD3(batch=100, updates_per_step=1, hidden=(64, 64), envs=1, early_updates=0),
        "her": tiers.HAC(
            levels=1, batch=100, updates_per_step=1, critics=2, policy_delay=2, target_noise=0.2
        ),
        "ppo": tiers.PPO(batch=64, epochs=10, envs=1, rollout=2048),
    }[name]


def of_tiers(name, agent=None, share=1):
    import tiers

    steps = (200_000 if name == "ppo" else 20_000) * share
    first, *_, last = tiers.train(agent or our_agent(name), task(name), steps=steps).metrics
    return (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])


def of_stable_baselines(name):
    import gymnasium
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    options = {
        "dqn": {"batch_size": 64, "train_freq": 1},
        "td3": {"batch_size": 100},
        "her": {
            "batch_size": 100,
            "replay_buffer_class": stable_baselines3.HerReplayBuffer,
            "learning_starts": 301,
        },
        "ppo": {"batch_size": 64, "n_epochs": 10, "n_steps": 2048},
    }[name]
    kind, layers = (
        getattr(stable_baselines3, name.replace("her", "td3").upper()),
        {"net_arch": [64, 64]},
    )
    policy, env = "MultiInputPolicy" if name == "her" else "MlpPolicy", gymnasium.make(task(name))
    model = kind(policy, env, policy_kwargs=layers, seed=0, device="cpu", **options)
    model.learn(400)
    steps, began = 4096 if name == "ppo" else 2048, time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return steps / (time.perf_counter() - began)


def of_rejax(name):
    import jax
    import rejax

    relu = {"activation": "relu"}
    options = {
        "td3": {"batch_size": 100, "fill_buffer": 100, "buffer_size": 16_384, "actor_kwargs": relu},
        "ppo": {"num_steps": 2048, "num_minibatches": 32, "num_epochs": 10, "agent_kwargs": relu},
    }[name] | ({"critic_kwargs": dict(relu)} if name == "td3" else {})
    steps = 2048 * (50 if name == "ppo" else 8)
    length = {"total_timesteps": steps, "eval_freq": steps, "skip_initial_evaluation": True}
    agent = getattr(rejax, name.upper()).create(env=task(name), num_envs=1, **length, **options)
    key = jax.random.PRNGKey(0)
    train = jax.jit(agent.replace(eval_callback=lambda *_: ()).train).lower(key).compile()
    began = time.perf_counter()
    jax.block_until_ready(train(key))
    return steps / (time.perf_counter() - began)


if __name__ == "__main__":
    one_core()
    library, agent = sys.argv[1:]
    print({"tiers": of_tiers, "sb3": of_stable_baselines, "rejax": of_rejax}[library](agent))
