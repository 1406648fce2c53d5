"""Runs survive what happens to real processes."""

import os
import random
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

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
