"""What Windows, macOS and Ray do otherwise, with mocks."""

import errno
import os
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from probes import Slow
from tiny import SMALL, TINY

import tiers
from tiers._system import machine
from tiers._system.processes import Child, Died
from tiers.runs import folder
from tiers.training.plan import make_plan


def test_without_affinity_a_studys_run_keeps_to_its_share_of_the_cores(monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.delattr(os, "sched_setaffinity", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 10)
    plan = make_plan(tiers.TD3(envs=10, **SMALL), Slow, 10_000, 1, 0, "auto")
    for runs, workers in (10, 0), (3, 3):
        monkeypatch.setattr(machine, "_share", None)
        machine.take_share(0, runs)
        assert plan.workers(None) == (workers, True)


@pytest.mark.parametrize("refusals", [3, 40])
def test_a_reader_that_holds_a_file_open_stops_no_run(refusals, tmp_path, monkeypatch, caplog):
    left, replace = [], Path.replace

    def as_on_windows(self, target):
        if left and left.pop():
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(self, target)

    def open_it(progress):
        left.extend([True] * refusals * (progress.steps == 1000))

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr(folder, "_SECONDS_FOR_READERS", 0.5)
    tiers.train(*TINY["q"], steps=9000, out=tmp_path, checkpoint_every=0, callback=open_it)
    assert tiers.load(tmp_path).trained[0].steps == 9000
    assert ("Training goes on" in caplog.text) == (refusals == 40)


def test_a_dead_childs_pipe_may_be_invalid():
    def invalid(_):
        raise OSError(errno.EINVAL, "Invalid argument")

    with closing(Child(lambda _: sys.exit(3))) as child:
        child.process.wait()
        child.process.stdin = SimpleNamespace(write=invalid, close=child.process.stdin.close)
        child.send("anything")
        with pytest.raises(Died, match="status 3"):
            child.receive()


class Ray:
    """Stands in for the module, and starts nothing."""

    ObjectRef, exceptions = int, SimpleNamespace(RayError=RuntimeError)

    def __init__(self):
        self.tasks, self.most_waiting = 0, 0

    def is_initialized(self):
        return False

    def init(self, address):
        pytest.fail("Ray was started")

    def remote(self, **options):
        self.options = options
        return lambda _: SimpleNamespace(remote=self.submit)

    def submit(self, job, files):
        self.tasks += 1
        return self.tasks

    def wait(self, tasks):
        self.most_waiting = max(self.most_waiting, len(tasks))
        return tasks[:1], tasks[1:]

    def get(self, task):
        return {}


@pytest.fixture
def ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", mock := Ray())
    monkeypatch.delitem(sys.modules, "tiers.studies.on_ray", raising=False)
    yield mock
    sys.modules.pop("tiers.studies.on_ray", None)


@pytest.mark.parametrize("address", ["local", "", "auto"])
def test_no_address_starts_a_cluster(address, ray, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(tiers.OptionError, match="cluster that is running"):
        tiers.study({"envs": "tiers/Chain-v0", "agents": {"agent": "q"}}, tmp_path, ray=address)


def test_tasks_keep_off_the_gpu_and_few_checkpoints_wait(ray, monkeypatch):
    from tiers.studies.on_ray import on_ray

    module = sys.modules[on_ray.__module__]
    monkeypatch.setattr(module, "_MOST_BYTES", 250)
    monkeypatch.setattr(module, "_pack", lambda *_: {"checkpoint": bytes(100)})
    jobs = [SimpleNamespace(place=number) for number in range(9)]
    assert list(on_ray(jobs, Path())) == jobs and ray.most_waiting == 3
    assert ray.options["runtime_env"]["env_vars"]["JAX_PLATFORMS"] == "cpu"
