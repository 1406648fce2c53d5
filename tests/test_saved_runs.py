"""Runs saved in each released format must keep opening, acting and resuming as they did.

Never regenerate these folders. `actions.json` is what the policy did when its run was saved.
"""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import tiers
from tiers.core.catalogue import AGENTS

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


def test_every_agent_has_one():
    assert {folder.name for folder in FOLDERS} == set(AGENTS)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_saved_run_opens_whole(folder, tmp_path):
    run = tiers.load(folder)
    assert [row["steps"] for row in run.metrics] == [1000, 2000]
    expected = json.loads((folder / "actions.json").read_text())
    assert first_actions(run) == pytest.approx(expected, abs=1e-3)
    resumed = tiers.resume(shutil.copytree(folder, tmp_path / "copy"), steps=3000)
    assert resumed.metrics[:2] == run.metrics and resumed.trained[0].steps == 3000
