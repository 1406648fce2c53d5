"""Studies: the file, the runs, and what is left to do."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pandas
import psutil
import pytest
from tiny import same_run

import tiers
from tiers.cli import run_command
from tiers.studies.design import Design

BIN = Path(sys.executable).parent
CAR = """
name = "café"
envs = ["MountainCarContinuous-v0"]
seeds = 5
steps = 30000
[[agents]]
agent = "hac"
levels = [1, 2, 3]
"""
CHAIN = {
    "name": "../<b>chain</b>",
    "envs": [{"id": "tiers/Chain-v0", "name": "=1+1"}],
    "seeds": 2,
    "steps": 2000,
    "episodes": 10,
    "check_every": 1000,
    "check_episodes": 2,
    "agents": [{"agent": "q", "name": "../../$q$", "report_every": 1000, "epsilon": [0.1, 1]}],
}


def runs_in(out):
    return [tiers.load(path.parent) for path in sorted(out.glob("runs/*/*/run.json"))]


def without_times(report):
    return [row | {"seconds": 0} for row in report.results]


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return tiers.study(CHAIN, tmp_path_factory.mktemp("study") / "out")


def test_a_file_as_people_save_it_is_the_same_study(tmp_path):
    (tmp_path / "clean.toml").write_text(CAR, "utf-8")
    (tmp_path / "saved.toml").write_text(CAR.replace("30000", "3e4"), "utf-8-sig", newline="\r\n")
    design = Design.read(tmp_path / "clean.toml")
    assert design == Design.read(tmp_path / "saved.toml") and design.name == "café"
    assert [(s.label, s.steps, s.seeds) for s in design.settings] == [
        (f"hac levels={levels}", 30_000, range(5)) for levels in (1, 2, 3)
    ]


def test_a_list_is_a_grid_unless_the_option_takes_one():
    agents = [
        {"agent": "ppo", "hidden": [8, 8], "epochs": [1, 2], "only": "CartPole-v1"},
        {"agent": "ppo", "name": "wide", "hidden": [[16], [32]], "steps": 2048, "envs": 4},
    ]
    envs = ["CartPole-v1", {"id": "Pendulum-v1", "kwargs": {"g": 1}, "seeds": 2}]
    settings = Design.read({"envs": envs, "steps": 1024, "agents": agents}).settings
    assert [(s.env_name, s.label, s.steps, len(s.seeds), s.backend) for s in settings] == [
        ("CartPole-v1", "ppo hidden=[8, 8] epochs=1", 1024, 5, "compiled"),
        ("CartPole-v1", "ppo hidden=[8, 8] epochs=2", 1024, 5, "compiled"),
        ("CartPole-v1", "wide hidden=[16]", 2048, 5, "compiled"),
        ("CartPole-v1", "wide hidden=[32]", 2048, 5, "compiled"),
        ("Pendulum-v1 g=1", "wide hidden=[16]", 2048, 2, "gymnasium"),
        ("Pendulum-v1 g=1", "wide hidden=[32]", 2048, 2, "gymnasium"),
    ]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("seeds", "sedes", "no key 'sedes'. Did you mean 'seeds'?"),
        ("levels", "levles", "Agent 1: hac has no option 'levles'. Did you mean 'levels'?"),
        ("[[agents]]", "[[agent]]", "Did you mean 'agents'?"),
        ('agent = "hac"', 'agnet = "hac"', "Did you mean 'agent'?"),
        ('"hac"', '"hca"', "Did you mean 'hac'?"),
        ("Continuous", "Continous", "Did you mean 'MountainCarContinuous-v0'?"),
        ("3]", "7]", "hac levels=7 on MountainCarContinuous-v0: levels must be"),
        ("3]", "2]", "twice"),
        ("[1, 2, 3]", "[]", "1 to 100,000 settings"),
        ("seeds = 5", "seeds = [0, 1]", "seeds must be a whole number"),
        ("30000", "30,000", "line 5"),
        ("30000", "2027-01-02", "steps must be"),
        ("Continuous", "", "needs continuous actions"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(right, wrong, message, tmp_path, capsys):
    (path := tmp_path / "study.toml").write_text(CAR.replace(right, wrong), "utf-8")
    assert run_command(["study", str(path), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[1].glob("studies/*.toml")), ids=str)
def test_the_papers_studies_are_valid(path):
    assert Design.read(path).settings


def test_results_are_each_runs_own_on_the_same_episodes_and_names_stay_text(local):
    assert [path.name for path in local.folder.parent.iterdir()] == ["out"]
    table = pandas.read_csv(local.folder / "results.csv")
    assert set(table["env"]) == {"'=1+1"} and set(table["status"]) == {"done"}
    scores = {
        (f"../../$q$ epsilon={run.agent.epsilon:g}", *run.seeds): run.evaluate(10)["seeds"][0][
            "return"
        ]
        for run in runs_in(local.folder)
    }
    assert table.set_index(["agent", "seed"])["return"].to_dict() == pytest.approx(scores)
    page = (local.folder / "report.html").read_text("utf-8")
    assert "&lt;b&gt;chain" in page and "<b>" not in page


def test_run_again_it_does_only_what_is_missing(local, tmp_path, capsys):
    tiers.study(CHAIN | {"seeds": 1, "steps": 1000}, tmp_path)
    again = tiers.study(CHAIN, tmp_path)
    assert without_times(again) == without_times(local)
    assert all(map(same_run, runs_in(tmp_path), runs_in(local.folder), strict=True))
    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/**/*")}
    capsys.readouterr()
    assert tiers.study(CHAIN, tmp_path).results == again.results
    assert capsys.readouterr().err == "4 runs, 0 to do\n"
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}
    with pytest.raises(tiers.RunError, match="more than are now asked for"):
        tiers.study(CHAIN | {"steps": 1000}, tmp_path)


def test_an_error_and_a_crash_stop_no_other_run_and_a_program_compiles_once(tmp_path):
    (tmp_path / "study.toml").write_text("""
        envs = [
            { id = "probes:probes/Fragile-v0", kwargs = { at = 30 }, name = "raises" },
            { id = "probes:probes/Fragile-v0", kwargs = { at = 300, dies = true }, name = "dies" },
            { id = "probes:probes/Counter-v0", name = "sound", seeds = 3 },
        ]
        steps = 500
        seeds = 1
        episodes = 1
        agents = [{ agent = "td3", hidden = [4], replay = 50 }]""")
    done = subprocess.run(
        [BIN / "tiers", "study", tmp_path / "study.toml", "--out", tmp_path / "out"],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)},
    )
    assert done.returncode == 2 and "2 of 5 runs failed" in done.stderr
    table = pandas.read_csv(tmp_path / "out/results.csv")
    assert table["status"].tolist() == ["failed"] * 2 + ["done"] * 3
    assert "simulator broke" in table["error"][0] and "status 7" in table["error"][1]
    assert "simulator broke" in (tmp_path / "out/report.html").read_text("utf-8")
    # The driver's two, and the policy's.
    assert len(list(tmp_path.glob("tiers/*-cache"))) == 3


def test_ray_gives_the_same_results_though_a_worker_is_killed(
    local, tmp_path, tmp_path_factory, monkeypatch
):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # Even so, Ray would report that they are off. No request can be made of this.
    monkeypatch.setenv("RAY_USAGE_STATS_REPORT_URL", "nowhere")
    # Keeps Ray on loopback. It is read on import.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    # Without this file, Ray asks the clouds' metadata services where it is, statistics or not.
    monkeypatch.setenv("HOME", str(home := tmp_path_factory.mktemp("home")))
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    import ray
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 2, "node_ip_address": "127.0.0.1", "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"object_store_memory": 10**8})
    killed = []

    def kill_a_worker():
        while not killed and not (tmp_path / "report.html").exists():
            time.sleep(0.02)
            for worker in (
                ours.children(recursive=True) if any(tmp_path.glob("runs/*/*.json")) else ()
            ):
                if (
                    not killed
                    and worker.is_running()
                    and "_carry_out" in " ".join(worker.cmdline())
                ):
                    worker.send_signal(signal.SIGKILL)
                    killed.append(worker)

    ours = psutil.Process()
    threading.Thread(target=kill_a_worker, daemon=True).start()
    try:
        remote = tiers.study(CHAIN, tmp_path, ray=cluster.address)
    finally:
        cluster.shutdown()
    assert killed and not ray.is_initialized()
    assert without_times(remote) == without_times(local)
    assert all(map(same_run, runs_in(tmp_path), runs_in(local.folder), strict=True))
