"""Reports, films and TensorBoard."""

import shutil
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image, ImageSequence
from playwright.sync_api import sync_playwright
from probes import Corridor, Counter, Line
from tiny import SMALL, TINY

import tiers
from tiers.cli import run_command
from tiers.reports.groups import Seed
from tiers.tasks.palette import GOAL_COLOURS

SAVED = Path(__file__).parent / "saved_runs/format-1"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    return path, tiers.report(SAVED, out=path)


def test_each_kind_of_agent_gets_its_own_figures(page):
    names = " ".join(page[1].figures)
    for wanted in [
        "hac-Goals-that-each-level-reaches",
        "hac-Where-subgoals-fall",
        "hiro-Where-subgoals-fall",
        "hierq-Where-level-0",
        "hdqn-Extrinsic-and-intrinsic",
        "hdqn-Visits-achieved_goal",
        "hdqn-Subgoals-picked-most",
        "-q-Visits",
        "needs-Signals",
        "needs-Shaped-and-true",
        "tla-How-often-the-fast-level",
        "tla-Where-the-fast-level",
    ]:
        assert wanted in names
    assert all(isinstance(figure, Figure) for figure in page[1].figures.values())


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
@pytest.mark.parametrize("width", [1400, 360])
def test_the_page_opens_offline_without_errors_and_fits_its_window(page, width):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab, messages, requests = browser.new_page(viewport={"width": width, "height": 800}), [], []
        tab.on("console", messages.append)
        tab.on("pageerror", messages.append)
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(page[0].as_uri())
        drawn = tab.evaluate("[...document.images].filter(image => image.naturalWidth).length")
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert drawn == len(page[1].figures) and not messages
    assert [url for url in requests if not url.startswith("data:")] == [page[0].as_uri()]


def test_runs_are_grouped_by_what_sets_them_apart_and_a_seed_counts_once():
    agent, env = TINY["q"]
    first, again = (tiers.train(agent, env, steps=2000, seed=seed, seeds=2) for seed in (0, 1))
    made = tiers.report(first, again, tiers.train(agent, env, steps=1000), threshold=0.5)
    rows = [(row["Agent"], row["Seeds"], row["Failed seeds"]) for row in made.summary[env]]
    assert rows == [("q steps=2000", "3", "3 below 50%"), ("q steps=1000", "1", "1 below 50%")]
    assert made.results[0]["return"] == pytest.approx(first.metrics_by_seed[0][-1]["return"])


def test_the_page_opens_with_its_answer_and_claims_nothing_from_one_seed(tmp_path):
    agent, env = TINY["q"]
    runs = [tiers.train(agent, env, steps=steps) for steps in (1000, 2000)]
    tiers.report(*runs, out=tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text("utf-8")
    assert "too few seeds to say" in text.split("<h2>")[0] and "Which is better" not in text


def test_a_run_displays_itself_with_its_film():
    shown = tiers.load(SAVED / "q")._repr_html_()
    assert shown.startswith("<iframe srcdoc=") and "data:image/gif" in shown


def test_a_run_without_a_success_flag_that_earns_nothing_has_failed():
    run = tiers.train(TINY["q"][0], Corridor(cells=60), steps=5000)
    assert tiers.report(run).summary["Corridor"][0]["Failed seeds"] == "1 not learning"


def test_a_label_has_only_what_differs_in_an_agent_within():
    agents = (tiers.Needs(acting_agent=replace(TINY["ppo"][0], epochs=n)) for n in (1, 2))
    runs = [tiers.train(replace(x, signals="constant"), Line(), steps=100) for x in agents]
    labels = [row["Agent"] for row in tiers.report(*runs).summary["Line"]]
    assert labels == ["needs acting_agent.epochs=1", "needs acting_agent.epochs=2"]


def test_a_curve_weighs_rows_by_their_episodes():
    seed = Seed(0)
    values = [(1, 0), (3, 1)] * 8
    seed.rows = [{"steps": i, "episodes": n, "success": x} for i, (n, x) in enumerate(values, 1)]
    assert np.array(seed.curve("success")).tolist() == [[2, 4, 6, 8, 10, 12, 14, 16], [0.75] * 8]
    assert (seed.steps_to("success", 0.7), seed.steps_to("success", 0.8)) == (2, np.inf)
    checks = {str(i): {"success": x} for i, x in enumerate([0.9, 0.2, 0.6, 0.8, 0.7, 0.9], 1)}
    assert Seed(0, result={"checks": checks}).steps_to("success", 0.8) == 4


@pytest.mark.parametrize("kind", ["png", "svg"])
def test_the_command_saves_the_page_and_the_figures(kind, tmp_path, capsys):
    words = ["report", SAVED / "q", "--out", tmp_path / "q.html", "--figures", tmp_path / "f"]
    assert run_command([*map(str, words), "--format", kind]) == 0
    assert "| Agent " in capsys.readouterr().out and (tmp_path / "q.html").exists()
    assert [path.suffix for path in (tmp_path / "f").iterdir()] == [f".{kind}"] * 2


def frames_of(path):
    with Image.open(path) as film:
        return [np.array(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(film)]


def shows(picture, colour):
    return (abs(picture - np.array(colour)[None, None]).max(2) < 12).sum() > 20


@pytest.mark.parametrize("name", TINY)
def test_a_film_draws_each_levels_subgoal(name, tmp_path, capfd):
    saved = min(SAVED.parent.glob(f"*/{name}"))
    frames = frames_of(tiers.watch(saved, tmp_path / "film.gif", episodes=1))
    levels = {"hac": 3, "planner": 2, "hiro": 2, "hierq": 2, "hdqn": 1}.get(name, 0)
    scene = frames[0][: -19 * (levels + 1) - 8]
    assert len(frames) > 1 and all(shows(scene, colour) for colour in GOAL_COLOURS[:levels])
    assert not shows(scene, GOAL_COLOURS[max(levels, 1)])
    # XLA complains there if a policy cannot be one kernel.
    assert not capfd.readouterr().err


def test_a_subgoal_is_marked_where_the_thing_would_be():
    rooms, crafting = tiers.FourRooms(), gymnasium.make("tiers/CraftingWorld-v0").unwrapped
    assert rooms.locate(None, np.array([7, 2, 1, 1])) == (240, 80)
    crafting.reset(seed=0)
    row, column = crafting.state.places[1].tolist()
    assert crafting.jax_env.locate(crafting.state, "holding axe") == (
        32 * row + 16,
        32 * column + 16,
    )


@pytest.mark.parametrize("env", ["tiers/AntFourRooms-v0", "MountainCarContinuous-v0"])
def test_robots_and_twins_are_filmed_with_markers(env, tmp_path):
    keywords = {"max_episode_steps": 3}
    run = tiers.train(tiers.HAC(**SMALL | {"envs": 1}), env, steps=25, env_kwargs=keywords)
    try:
        scene = frames_of(tiers.watch(run, tmp_path / "film.gif", episodes=1))[0][:-65]
    except tiers.TaskError as error:
        if "MuJoCo cannot draw" not in str(error):
            raise
        pytest.skip(str(error))
    assert (scene[..., 2] - scene[..., 0] > 80).sum() > 20


def test_other_environments_give_their_own_frames_or_say_why_not(tmp_path):
    run = tiers.train(tiers.QLearning(), "FrozenLake-v1", steps=25)
    assert frames_of(tiers.watch(run, tmp_path / "lake.gif", episodes=1))[0].shape[0] > 256
    for env in (Counter(), Line()):
        with pytest.raises(tiers.TaskError, match="cannot draw"):
            tiers.watch(tiers.train(tiers.TD3(**SMALL), env, steps=25), tmp_path / "none.gif")
    with pytest.raises(tiers.OptionError, match=r"\.gif"):
        tiers.watch(run, tmp_path / "run.json")


def test_tensorboard_gets_every_metric(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    with tiers.TensorBoard(tmp_path) as board:
        run = tiers.train(*TINY["q"], steps=2000, callback=board)
    events = EventAccumulator(str(tmp_path / "seed-0")).Reload().Tensors("return")
    logged = {event.step: make_ndarray(event.tensor_proto).item() for event in events}
    assert logged == pytest.approx({row["steps"]: row["return"] for row in run.metrics})
