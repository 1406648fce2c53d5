"""Plays an exported policy where neither JAX nor tiers can be imported. See test_export.py."""

import json
import sys

sys.modules.update(jax=None, jaxlib=None, tiers=None)

import gymnasium  # noqa: E402
import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402

model, episodes, env_id = sys.argv[1:]
session = onnxruntime.InferenceSession(model)
width = session.get_inputs()[-1].shape[1]

# Recorded episodes, side by side, with axes of steps and episodes.
recorded = dict(np.load(episodes))
steps, rows = next(iter(recorded.values())).shape[:2]
state, actions = np.zeros((rows, width), np.float32), []
for step in range(steps):
    inputs = {name: values[step] for name, values in recorded.items()}
    action, state = session.run(["action", "next_state"], inputs | {"state": state})
    actions.append(action.tolist())

total = None
if env_id in gymnasium.registry:
    env, state = gymnasium.make(env_id), np.zeros((1, width), np.float32)
    observation, total, ended = env.reset(seed=0)[0], 0.0, False
    while not ended:
        [action], state = session.run(None, {"observation": observation[None], "state": state})
        observation, reward, terminated, truncated, _ = env.step(action)
        total, ended = total + float(reward), terminated or truncated
print(json.dumps({"actions": actions, "return": total}))
