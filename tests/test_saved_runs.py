"""Runs saved in each released format must keep opening and acting as they did.

Never regenerate these folders. `actions.json` is what the policy did when its run was saved.
"""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import tiers

FOLDERS = sorted(Path(__file__).parent.glob("saved_runs/format-*/*"))


def first_actions(run):
    env, policy = gymnasium.make(run.env), run.policy()
    observation, actions = env.reset(seed=0)[0], []
    for _ in range(20):
        actions.append(policy(observation))
        observation, _, terminated, *_ = env.step(actions[-1])
        if terminated:
            observation = env.reset()[0]
            policy.reset()
    return np.ravel(actions).tolist()


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_saved_run_opens_whole(folder):
    run = tiers.load(folder)
    assert [row["steps"] for row in run.metrics] == [1000, 2000]
    expected = json.loads((folder / "actions.json").read_text())
    assert first_actions(run) == pytest.approx(expected, abs=1e-3)
