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
from tiers.cli import run_command

CAR = "MountainCarContinuous-v0"
TERMINAL = {"TTY_COMPATIBLE": "1", "TERM": "xterm"}
COMMAND = str(Path(sys.executable).with_name("tiers"))


def command(*words, cwd=None, **environment):
    done = subprocess.run(
        [COMMAND, *words], cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize(("word", "shown"), [("--help", "train"), ("list hac", f"hac on {CAR}")])
def test_help_and_list_do_not_import_jax(word, shown):
    done = command(*word.split(), PYTHONPROFILEIMPORTTIME="1")
    assert shown in done.stdout
    assert "tiers.cli" in done.stderr and "jax" not in done.stderr


def test_an_agents_help_shows_its_options():
    shown = command("train", "hac", "--help").stdout
    assert "--no-subgoal-testing" in shown and "--levels N" in "".join(shown.splitlines()[:22])


def test_the_list_fits_one_screen(capsys):
    assert run_command(["list"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 23 and max(map(len, lines)) <= 80


@pytest.mark.parametrize(
    ("agent", "flag", "ours"),
    [
        ("ppo", "--lr", "--learning-rate"),
        ("td3", "--learning-rate", "--actor-learning-rate and --critic-learning-rate"),
        ("dqn", "--buffer_size", "--replay"),
        ("ppo", "--total-timesteps=5", "--steps"),
    ],
)
def test_other_libraries_names_are_pointed_to_ours(agent, flag, ours, capsys):
    assert run_command(["train", agent, CAR, flag, "1"]) == 2
    assert f"Here that is {ours}." in capsys.readouterr().err
    with pytest.raises(tiers.OptionError, match="Here that is discount"):
        tiers.PPO(gamma=0.9)


@pytest.mark.parametrize(
    ("env", "first"),
    [
        (CAR, "hac"),
        ("CartPole-v1", "ppo"),
        ("Taxi-v4", "q"),
        ("tiers/FourRooms-v0", "hierq"),
        ("tiers/Courier-v0", "needs"),
        ("MiniGrid-DoorKey-8x8-v0", "needs"),
    ],
)
def test_check_finds_no_fault_in_a_sound_task_and_suggests_a_command(env, first, capsys):
    assert run_command(["check", env]) == 0
    shown = capsys.readouterr().out
    assert "No fault found" in shown and f"tiers train {first} {env}" in shown


def test_check_names_what_is_wrong(capsys):
    keywords = json.dumps({"length": 10**9, "nan_at": 7})
    assert run_command(["check", "probes:probes/Counter-v0", "--env-kwargs", keywords]) == 0
    shown = capsys.readouterr().out
    assert all(x in shown for x in ("reward is NaN", "outside observation_space", "no time limit"))


def test_what_a_simulator_prints_does_not_spoil_json(tmp_path):
    (tmp_path / "loud.py").write_text(
        "import ctypes, gymnasium\n"
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "print('loaded')\n"
        "ctypes.CDLL(None).puts(b'from C')\n"
        "gymnasium.register('Loud-v0', CartPoleEnv, max_episode_steps=5)\n"
    )
    run = Path(__file__).parent / "saved_runs/format-1/ppo"
    done = command("eval", str(run), "--env", "loud:Loud-v0", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["seeds"][0]["length"] == 5
    assert "loaded" in done.stderr and "from C" in done.stderr


def test_the_main_job_and_that_another_seed_does_not_compile(tmp_path):
    cache = tmp_path / "cache"
    first = command("train", "hac", CAR, cwd=tmp_path, XDG_CACHE_HOME=str(cache))
    assert re.search(
        r"100% +step [\d,]+ +[\d,]+ steps/s +0:00:00 left +success.*L0 \d+%, L1 \d+%\n$",
        first.stderr,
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
