"""The unit of our speed figures: Stable-Baselines3's TD3 for 10,000 Pendulum steps.

Runs in the peers' own environment, and prints the seconds that learning took.
"""

import time

import torch
from stable_baselines3 import TD3

torch.set_num_threads(1)
model = TD3("MlpPolicy", "Pendulum-v1", policy_kwargs={"net_arch": [64, 64]}, seed=0, device="cpu")
began = time.perf_counter()
model.learn(10_000)
print(time.perf_counter() - began)
