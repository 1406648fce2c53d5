"""Installed from a wheel or a git URL, away from the checkout, the package runs its main job."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "--quiet"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains(source, tmp_path):
    def run(*words, **options):
        return subprocess.check_output(words, cwd=tmp_path, text=True, **options)

    if source == "wheel":
        run(*PIP, "wheel", "--no-deps", "--no-build-isolation", ROOT)
        [package] = tmp_path.glob("*.whl")
    elif shutil.which("git") and (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    site = tmp_path / "site"
    run(*PIP, "install", "--no-deps", "--no-build-isolation", "--target", site, package)

    env = os.environ | {"PYTHONPATH": str(site)}
    assert str(site) in run(sys.executable, "-c", "import tiers; print(tiers.__file__)", env=env)
    command = site / "bin" / "tiers"
    run(command, "train", "hac", "MountainCarContinuous-v0", "--out", "run", env=env)
    score = json.loads(run(command, "eval", "run", "--episodes", "10", "--json", env=env))
    assert score["seeds"][0]["success"] >= 0.9
