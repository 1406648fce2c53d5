"""`tiers.watch`: a GIF of a trained policy, with what each level is pursuing."""

import io
from collections.abc import Callable
from contextlib import suppress
from itertools import count, cycle
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tiers._system.machine import choose_opengl
from tiers.checks import whole_number
from tiers.core.charts import Lines
from tiers.core.protocols import Filmed, optional
from tiers.envs import stepping
from tiers.envs.adapter import GymnasiumAdapter, build
from tiers.envs.masks import mask_reader
from tiers.envs.opening import EnvLike
from tiers.envs.wrappers import is_as_released
from tiers.errors import OptionError, TaskError
from tiers.reports.groups import Group
from tiers.runs.evaluation import step_limit
from tiers.runs.folder import blame, replace_file
from tiers.runs.policy import Policy
from tiers.runs.run import LARGEST_SEED, Run, load
from tiers.spaces.goals import Goal
from tiers.tasks.palette import GOAL_COLOURS, LINE_STYLES
from tiers.tasks.registry import COMPILED, TWINS

_MOST_FRAMES, _NARROWEST, _WIDEST, _LINE = 240, 360, 520, 19
_USUAL_NAME, _FRAMES_IN_A_REPORT = "watch.gif", 50

# From what each level is pursuing, as a name or as an observation, to a picture
# and the levels that are marked in it.
Painter = Callable[[list[Any]], tuple[Image.Image, list[int]]]


def watch(
    run: Run | str | Path,
    out: str | Path | None = None,
    *,
    env: EnvLike | None = None,
    episodes: int = 3,
    seed: int = 0,
    index: int = 0,
) -> Path:
    """Films `run.policy(index)` for some episodes, from `reset(seed=seed)`, and returns the file.

    `out` is by default watch.gif in the run's folder.
    """
    run = run if isinstance(run, Run) else load(run)
    episodes = whole_number("episodes", episodes, 1, 20)
    seed = whole_number("seed", seed, 0, LARGEST_SEED)
    path = (run.folder or Path()) / _USUAL_NAME if out is None else Path(out).expanduser()
    if path.suffix.lower() != ".gif":
        raise OptionError(f"The film is a GIF, so its name must end in .gif, not {path.name!r}.")
    gif = _gif(run, env, range(seed, seed + episodes), index, _MOST_FRAMES)
    with blame("write", path):
        path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, gif)
    return path


def film_of(group: Group, may_make: bool) -> tuple[bytes, str] | None:
    """For a report: a run's watch.gif and its caption, or a new film where that is quick."""
    runs = [seed.run for seed in group.seeds if seed.run]
    for path in (run.folder / _USUAL_NAME for run in runs if run.folder):
        with suppress(OSError), Image.open(path) as film:
            return path.read_bytes(), film.info.get("comment", b"").decode(errors="replace")
    if may_make and runs and (run := runs[0].run) and run.trained and run.origin.env_id in COMPILED:
        with suppress(TaskError):
            return _gif(run, None, range(1), 0, _FRAMES_IN_A_REPORT), _caption(run, 0)
    return None


def _caption(run: Run, index: int) -> str:
    return f"The policy of seed {run.seeds[index]}, after {run.trained[index].steps:,} steps."


def _gif(run: Run, env: EnvLike | None, seeds: range, index: int, most: int) -> bytes:
    choose_opengl()
    with run.opener(env)() as opened:
        run.check_spaces(opened)
        name = type(opened.unwrapped).__name__
        own_frames = "rgb_array" in opened.metadata.get("render_modes", ()) and not _twin(opened)
    with run.opener(env, **{"render_mode": "rgb_array"} if own_frames else {})() as opened:
        paint, frames, durations = _painter(opened), [], []
        policy, limit = run.policy(index), step_limit(run.agent, run.trained[index], opened)
        try:
            for seed in seeds:
                film = _film(policy, opened, seed, limit, paint, most // len(seeds))
                frames += film
                durations += [int(np.clip(4000 / len(film), 40, 300))] * (len(film) - 1) + [900]
        except (gymnasium.error.DependencyNotInstalled, NotImplementedError) as error:
            raise TaskError(
                f"{name} cannot draw: {error} Gymnasium's own tasks need tiers' extra `render`; "
                'others need render_mode="rgb_array".'
            ) from None
    frames[0].save(
        gif := io.BytesIO(),
        "GIF",
        save_all=True,
        append_images=frames[1:],
        duration=durations,
        loop=0,
        comment=_caption(run, index),
    )
    return gif.getvalue()


def _film(
    policy: Policy, env: gymnasium.Env, seed: int, limit: int, paint: Painter, most: int
) -> list[Image.Image]:
    """A long episode keeps every second frame, then every fourth, and so on."""
    agent, (observation, info) = policy.agent, stepping.begin(env, seed)
    mask_of = mask_reader(env, agent.layout)
    policy.reset()
    frames, stride, total, ended = list[Image.Image](), 1, 0.0, False
    for step in count():
        if not ended:
            action = policy(observation, mask_of(info))
        if ended or step % stride == 0:
            subgoals, now = policy.subgoals, agent.layout.flatten(observation)
            marks = [
                _as_observation(agent, level, goal, now) for level, goal in enumerate(subgoals)
            ]
            picture, marked = paint(marks)
            status = f"step {step}   return {total:.4g}"
            frames.append(_captioned(_with_sketch(picture, policy.sketch), policy, status, marked))
        if ended:
            break
        if len(frames) > most and len(frames) % 2:
            frames, stride = frames[::2], 2 * stride
        observation, reward, terminated, truncated, info = stepping.step(env, action)
        total, ended = total + reward, terminated or truncated or step + 1 == limit
    return frames


def _as_observation(agent: Any, level: int, subgoal: Any, now: np.ndarray) -> Any:
    """The flat observation as it would be at the subgoal; or else its name."""
    indices = (
        None if isinstance(subgoal, str) else optional(agent, Filmed).goal_indices(level, subgoal)
    )
    if indices is None or max(indices) >= agent.spec.observations.size:  # It is a function's value.
        return str(subgoal)
    there = now.copy()
    there[indices] = subgoal
    return there


def _twin(env: gymnasium.Env) -> str | None:
    return TWINS.get(env.unwrapped.spec.id) if env.unwrapped.spec and is_as_released(env) else None


def _painter(env: gymnasium.Env) -> Painter:
    bare: Any = env.unwrapped
    # A twin draws Gymnasium's own state, so that no pygame is needed.
    artist = bare.jax_env if isinstance(bare, GymnasiumAdapter) else (t := _twin(env)) and build(t)

    def with_rings(marks: list[Any]) -> tuple[Image.Image, list[int]]:
        assert artist
        picture, marked = Image.fromarray(artist.render(bare.state)), []
        for level, goal in reversed(list(enumerate(marks))):
            if (place := artist.locate(bare.state, goal)) is not None:
                ring = place[::-1], 12 + 4 * level
                ImageDraw.Draw(picture).circle(*ring, outline=_colour(level, len(marks)), width=3)
                marked.append(level)
        return picture, marked

    def own(marks: list[Any]) -> tuple[Image.Image, list[int]]:
        marked = []
        if isinstance(getattr(bare, "subgoal_space", None), Goal) and hasattr(bare, "mark"):
            marked = [level for level, mark in enumerate(marks) if not isinstance(mark, str)]
            bare.mark([marks[level] for level in marked])
        if not isinstance(frame := env.render(), np.ndarray):
            raise NotImplementedError("it returns no picture.")
        return Image.fromarray(frame).convert("RGB"), marked

    return with_rings if artist else own


def _colour(level: int, levels: int) -> tuple[int, int, int]:
    return GOAL_COLOURS[(levels - 1 - level) % len(GOAL_COLOURS)]


def _with_sketch(picture: Image.Image, sketch: Lines | None) -> Image.Image:
    """The agent's own drawing goes to the right, fitted to its first series."""
    picture.thumbnail((_WIDEST, _WIDEST))
    if sketch is None or not len(points := np.reshape(next(iter(sketch.series.values())), (-1, 2))):
        return picture
    side = max(picture.height, _NARROWEST)
    both = Image.new("RGB", (picture.width + side, side), "white")
    both.paste(picture, (0, (side - picture.height) // 2))
    middle, extent = (points.min(0) + points.max(0)) / 2, np.ptp(points, axis=0)
    # Axes of like length are taken to have the same units.
    extent = np.where(extent > extent.max() / 4, extent.max(), np.maximum(extent, 1e-9))
    draw, centre = ImageDraw.Draw(both), (picture.width + side / 2, side / 2)
    for ends, (colour, width) in zip(sketch.series.values(), cycle(LINE_STYLES)):
        pixels = (np.reshape(ends, (-1, 2, 2)) - middle) / extent * (0.9 * side, -0.9 * side)
        for line in (pixels + centre).reshape(-1, 4).tolist():
            draw.line(line, colour, width)
    return both


def _captioned(picture: Image.Image, policy: Policy, status: str, marked: list[int]) -> Image.Image:
    subgoals, width = policy.subgoals, max(picture.width, _NARROWEST)
    frame = Image.new("RGB", (width, picture.height + _LINE * (1 + len(subgoals)) + 8), "white")
    frame.paste(picture, ((width - picture.width) // 2, 0))
    draw, font = ImageDraw.Draw(frame), ImageFont.load_default(13)
    status += "".join(f"   {name} {value:.3g}" for name, value in policy.figures.items())
    draw.text((8, picture.height + 4), status, "black", font)
    for level, goal in enumerate(subgoals):
        top = picture.height + 4 + _LINE * (len(subgoals) - level)
        shown = goal if isinstance(goal, str) else ", ".join(f"{x:.3g}" for x in np.ravel(goal))
        if level in marked:
            draw.circle((14, top + 8), 6, outline=_colour(level, len(subgoals)), width=3)
        draw.text((28 if marked else 8, top), f"level {level} pursues {shown}", "black", font)
    return frame.quantize(128, Image.Quantize.FASTOCTREE)
