"""Runs survive what happens to real processes."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from tiny import TINY, same_run

import tiers

COMMAND = str(Path(sys.executable).with_name("tiers"))
SLOW = "probes:probes/Slow-v0"


@contextmanager
def start(*words, **options):
    options |= {"stderr": subprocess.PIPE, "text": True, "cwd": Path(__file__).parent}
    with subprocess.Popen([COMMAND, *map(str, words)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_thirty_kills_lose_nothing_and_double_no_row(tmp_path):
    out, chance, steps = tmp_path / "killed", random.Random(0), []
    tiers.train(*TINY["q"], steps=50, seeds=2, out=out)
    for _ in range(30):
        # The first thing that resuming rewrites. From there on, it saves all the time.
        before = (first := out / "seed-0.safetensors").stat().st_mtime_ns
        with start("resume", out, "--steps", 10**9, "--checkpoint-every", 0) as process:
            wait_until(lambda: first.stat().st_mtime_ns != before, process)  # noqa: B023
            time.sleep(chance.choice([0.005, 0.15]) * chance.random())
            process.kill()
        run = tiers.load(out)
        steps.append([item.steps for item in run.trained])
        assert len(run.metrics) == sum(count // 1000 for count in steps[-1])
    total = max(steps[-1]) + 5000
    assert total > 10_000
    resumed = tiers.resume(out, steps=total)
    assert same_run(resumed, tiers.train(*TINY["q"], steps=total, seeds=2, out=tmp_path / "whole"))
    assert len((out / "metrics.csv").read_text().splitlines()) == 1 + len(resumed.metrics)
    assert sorted(os.listdir(out)) == sorted(os.listdir(tmp_path / "whole"))  # noqa: PTH208


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint(tmp_path):
    out = tmp_path / "full"
    tiers.train(*TINY["q"], steps=1000, out=out)
    largest = max(path.stat().st_size for path in out.iterdir()) + 1000

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest, largest))

    with start(
        "resume", out, "--steps", 10**9, "--checkpoint-every", 0, preexec_fn=limit
    ) as process:
        assert "Cannot write" in process.communicate(timeout=120)[1]
    assert process.returncode == 2
    total = tiers.load(out).trained[0].steps + 2000
    whole = tiers.train(*TINY["q"], steps=total, out=tmp_path / "whole")
    assert total > 5000 and same_run(whole, tiers.resume(out, steps=total))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_between_reports_and_a_second_writer_is_refused(number, tmp_path):
    options = "--report-every", 10**9, "--envs", 2, "--hidden", 8, "--workers", 1, "--rollout", 5
    words = "train", "td3", SLOW, "--steps", 10**8, *options, "--out", tmp_path / "run"
    with start(*words, "--checkpoint-every", 1, stdout=subprocess.PIPE) as process:
        wait_until((tmp_path / "run/run.json").exists, process)
        with pytest.raises(tiers.RunError, match="Another process"):
            tiers.resume(tmp_path / "run", env=SLOW)
        wait_until(lambda: tiers.load(tmp_path / "run").trained[0].steps, process)
        before = tiers.load(tmp_path / "run").trained[0].steps
        time.sleep(0.3)
        process.send_signal(number)
        printed, errors = process.communicate(timeout=20)
    assert process.returncode == 130 and "Traceback" not in errors
    assert f"tiers resume {tmp_path / 'run'} --env {SLOW}" in printed
    assert tiers.load(tmp_path / "run").trained[0].steps > before


def test_a_worker_that_dies_is_named_and_its_seed_is_saved(tmp_path):
    options = "--env-kwargs", '{"at": 310, "dies": true}', "--hidden", 8, "--workers", 1
    words = "train", "td3", "probes:probes/Fragile-v0", *options, "--out", tmp_path
    with start(*words, stdout=subprocess.PIPE) as process:
        printed, errors = process.communicate(timeout=120)
    assert process.returncode == 2 and "died" in errors and "Traceback" not in errors
    assert "at step 300" in printed and tiers.load(tmp_path).trained[0].steps == 300


@pytest.mark.parametrize(
    ("workers", "number", "said"),
    [
        (1, signal.SIGKILL, ""),
        (1, signal.SIGTERM, "at step 275"),
        (0, signal.SIGTERM, "no progress"),
    ],
)
def test_a_simulator_that_hangs_keeps_no_process_alive(workers, number, said, tmp_path):
    options = "--env-kwargs", json.dumps({"sign": str(tmp_path / "hung")}), "--workers", workers
    words = "train", "td3", "probes:probes/Hanging-v0", "--hidden", 8, *options
    with start(*words, "--out", tmp_path / "run", stdout=subprocess.PIPE) as process:
        wait_until((tmp_path / "hung").exists, process)
        children = psutil.Process(process.pid).children()
        process.send_signal(number)
        # The pipes stay open for as long as a worker lives.
        assert said in process.communicate(timeout=30)[0] and len(children) == workers


def test_a_signal_ends_a_compiled_call_that_would_take_an_hour(tmp_path):
    options = "--envs", 4096, "--updates-per-step", 1000, "--hidden", 8, "--early-updates", 0
    with start("train", "td3", "Pendulum-v1", *options, "--out", tmp_path) as process:
        wait_until((tmp_path / "run.json").exists, process)
        time.sleep(0.5)
        process.terminate()
        assert "long step" in process.communicate(timeout=30)[1]
    assert process.returncode == 130 and tiers.load(tmp_path).trained[0].steps == 0


def test_a_study_that_is_stopped_saves_its_runs(tmp_path):
    (tmp_path / "s.toml").write_text('envs = "tiers/Chain-v0"\nsteps = 1e9\nagents = {agent = "q"}')
    with start("study", tmp_path / "s.toml", "--out", tmp_path / "out") as process:
        wait_until(lambda: any(p.stat().st_size > 300 for p in tmp_path.rglob("*.csv")), process)
        process.terminate()
        assert "Traceback" not in process.communicate(timeout=30)[1]
    runs = [tiers.load(path.parent) for path in tmp_path.rglob("run.json")]
    assert process.returncode == 130 and max(run.trained[0].steps for run in runs) >= 5000
