"""The command, in processes of its own."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import tiers

CAR = "MountainCarContinuous-v0"
TERMINAL = {"TTY_COMPATIBLE": "1", "TERM": "xterm"}
COMMAND = str(Path(sys.executable).with_name("tiers"))


def command(*words, cwd=None, **environment):
    done = subprocess.run(
        [COMMAND, *words], cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize(("word", "shown"), [("--help", "train"), ("list", f"hac on {CAR}")])
def test_help_and_list_do_not_import_jax(word, shown):
    done = command(word, PYTHONPROFILEIMPORTTIME="1")
    assert shown in done.stdout
    assert "tiers.cli" in done.stderr and "jax" not in done.stderr


def test_an_agents_help_shows_its_options():
    assert "--no-subgoal-testing" in command("train", "hac", "--help").stdout


def test_the_main_job_and_that_another_seed_does_not_compile(tmp_path):
    cache = tmp_path / "cache"
    first = command("train", "hac", CAR, cwd=tmp_path, XDG_CACHE_HOME=str(cache))
    assert re.search(
        r"100% +0:00:00 left +success +\d+% +reached by level \d+% \d+%\n$", first.stderr
    )
    assert "\x1b" not in first.stderr
    [folder], programs = (tmp_path / "runs").iterdir(), set(cache.rglob("*-cache"))
    assert len(programs) == 1

    again = "train", "hac", CAR, "--seed", "9", "--seeds", "2", "--steps", "2e3"
    terminal = command(*again, cwd=tmp_path, XDG_CACHE_HOME=str(cache), **TERMINAL)
    assert set(cache.rglob("*-cache")) == programs
    assert len(list((tmp_path / "runs").iterdir())) == 2
    assert "━" in terminal.stderr

    result = json.loads(command("eval", str(folder), "--episodes", "10", "--json").stdout)
    assert result == tiers.load(folder).evaluate(10)
    assert result["seeds"][0]["success"] == 1
    assert "100%" in command("eval", str(folder), "--episodes", "10").stdout


def test_a_module_in_the_current_folder_and_options_of_every_kind(tmp_path):
    env, out = "probes:probes/Counter-v0", str(tmp_path / "run")
    options = "--levels 6 --hidden 8 4 --no-hindsight-actions --noise 0.5 --steps 300".split()  # noqa: SIM905
    here = Path(__file__).parent
    command("train", "hac", env, *options, "--goal", '{"target": 4}', "--out", out, cwd=here)
    agent = tiers.load(out).agent
    assert (agent.levels, agent.hidden, agent.hindsight_actions) == (6, (8, 4), False)
    assert (agent.noise, agent.goal.target) == (0.5, (4,))
    assert "unknown" in command("eval", out, "--env", env, "--episodes", "1", cwd=here).stdout


def test_a_signal_saves_and_stops(tmp_path):
    words = [COMMAND, "train", "hac", CAR, "--steps", "1e8", "--seeds", "2", "--out", str(tmp_path)]
    environment = os.environ | TERMINAL
    with subprocess.Popen(words, stderr=subprocess.PIPE, env=environment) as process:
        while (shown := process.stderr.read1()) and b"%" not in shown:
            pass
        process.send_signal(signal.SIGTERM)
        _, printed = process.communicate(timeout=60)
    assert process.returncode == 130
    assert b"Traceback" not in printed
    assert tiers.load(tmp_path).trained[0].steps >= 1000
