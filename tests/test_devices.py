"""The driver for accelerators, on simulated CPU devices."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from tiny import TINY

import tiers

# Five seeds leave a spare place on one of two devices.
ON_TWO_DEVICES = """
import sys, tiers
from tiny import TINY, same_run
name, out = sys.argv[1:]
whole = tiers.train(*TINY[name], steps=1500, seeds=5, out=out + "/whole")
tiers.train(*TINY[name], steps=700, seeds=5, out=out + "/part")
assert same_run(whole, tiers.resume(out + "/part", steps=1500))
tiers.train(*TINY[name], steps=100, seeds=5, out=out + "/brief")
"""


@pytest.mark.parametrize("name", ["hac", "hdqn", "hierq", "needs"])
def test_seeds_split_over_devices_are_the_same_seeds_and_resume(name, tmp_path):
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    words = [sys.executable, "-c", ON_TWO_DEVICES, name, tmp_path]
    subprocess.run(words, cwd=Path(__file__).parent, env=os.environ | settings, check=True)
    split, threaded = tiers.load(tmp_path / "brief"), tiers.train(*TINY[name], steps=100, seeds=5)
    for ours, theirs in zip(*map(jax.tree.leaves, (split.trained, threaded.trained)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
