"""What each command does. What needs JAX is imported late, so that a list comes at once."""

import argparse
import json
import os
import re
import secrets
import shlex
import shutil
import sys
import textwrap
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import tiers
from tiers._system.stopping import STOP_SIGNALS, deadline_after
from tiers.core.catalogue import AGENTS, check_agent_name, imported
from tiers.errors import TiersError
from tiers.presets import all_presets
from tiers.tasks.registry import ROBOTS, TASKS, TWINS

INTERRUPTED = 130
OPTION = "option "  # It begins the name of each of an agent's, among the arguments.
_SEEDS_DIAGNOSED = 3


def leave() -> NoReturn:
    """At once. Python's own exit could crash, or wait, while XLA is at work on another thread."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(INTERRUPTED)


def train(arguments: argparse.Namespace) -> None:
    from tiers.core.options import configured, named_agent, options_of, with_imports

    known = options_of(source := named_agent(arguments.agent))
    given = {k.removeprefix(OPTION): v for k, v in vars(arguments).items() if k.startswith(OPTION)}
    agent = configured(source, {k: with_imports(known[k], v) for k, v in given.items()})
    out = Path(arguments.out) if arguments.out else _fresh_folder(arguments.agent, arguments.env)
    names = [
        "steps",
        "seeds",
        "seed",
        "backend",
        "env_kwargs",
        "reuse",
        "reuse_levels",
        "keep_best",
    ]
    settings = {name: getattr(arguments, name) for name in names}
    if arguments.demonstrations:
        settings["demonstrations"] = imported(arguments.demonstrations)
    _show_training(partial(tiers.train, agent, arguments.env, out=out, **settings), out, arguments)


def resume(arguments: argparse.Namespace) -> None:
    carry_on = partial(
        tiers.resume,
        arguments.folder,
        steps=arguments.steps,
        env=arguments.env,
        agent=_agent(arguments),
    )
    _show_training(carry_on, Path(arguments.folder), arguments)


def _agent(arguments: argparse.Namespace) -> Any:
    from tiers.core.options import named_agent

    return arguments.agent and named_agent(arguments.agent)


def _show_training(work: Callable[..., Any], out: Path, arguments: argparse.Namespace) -> None:
    named = ["--env", arguments.env] if ":" in (arguments.env or "") else []
    named += ["--agent", arguments.agent] if ":" in (arguments.agent or "") else []
    pace = {"workers": arguments.workers, "checkpoint_every": arguments.checkpoint_every}
    bar = tiers.ProgressBar()

    def give_up(_: int) -> None:
        bar.__exit__()
        _show_saved(out, named)
        print("tiers: interrupted, in the middle of a long step.", file=sys.stderr)
        leave()

    try:
        with deadline_after(STOP_SIGNALS, give_up), ExitStack() as stack:
            sinks: list[Any] = (
                [tiers.TensorBoard(out / "tensorboard")] if arguments.tensorboard else []
            )
            sinks = [stack.enter_context(sink) for sink in [*sinks, bar]]
            run = work(callback=lambda progress: [sink(progress) for sink in sinks], **pace)
    except BaseException as error:
        refused = isinstance(error, TiersError) and not isinstance(error, tiers.TrainingError)
        if not refused:
            _show_saved(out, named)
        raise
    for index, seed in enumerate(run.seeds):
        experience = run.experience(index)
        if found := experience.get("discovered"):
            joint = "; " if "changes" in run.trained[index].counts else ", "
            print(f"Seed {seed} discovered", joint.join(map(str, found)))
        if order := experience.get("order"):
            print("  Its successful episodes pass:", "; then ".join(map(str, order)))
    _show_diagnosis(run)
    print(f"Saved {out}\nScore it with: {shlex.join(['tiers', 'eval', str(out), *named])}")
    if run.read_best():
        print("Add --best for the policy that did best in the checks.")


def _show_saved(out: Path, named: list[str]) -> None:
    from tiers.runs.folder import RunFolder

    with suppress(tiers.RunError):
        if (folder := RunFolder(out)).is_run() and (steps := folder.saved_steps()):
            reached = " to ".join(f"{count:,}" for count in sorted({min(steps), max(steps)}))
            print(f"Saved {out} at step {reached}" if max(steps) else f"{out} has no progress yet")
            print("Carry on with:", shlex.join(["tiers", "resume", str(out), *named]))


def _show_diagnosis(run: Any) -> None:
    failing = {seed: said for i, seed in enumerate(run.seeds) if (said := run.diagnose(i))}
    for seed in list(failing)[:_SEEDS_DIAGNOSED]:
        print(f"Seed {seed} falls short:", *map(_wrapped, failing[seed]), sep="\n")
    if more := list(failing)[_SEEDS_DIAGNOSED:]:
        print("Nor are seeds", ", ".join(map(str, more)))


def _wrapped(text: str, first: str = "  ") -> str:
    """Between words, and only on a terminal: elsewhere a line is better whole."""
    width = shutil.get_terminal_size().columns - 1 if sys.stdout.isatty() else sys.maxsize
    indents = {"initial_indent": first, "subsequent_indent": " " * len(first)}
    return textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False, **indents)  # type: ignore[arg-type]


def _load(arguments: argparse.Namespace) -> Any:
    run = tiers.load(arguments.folder, _agent(arguments))
    return run.best if arguments.best else run


def check(arguments: argparse.Namespace) -> None:
    from tiers.cli.examining import examine

    with redirect_stdout(sys.stderr):
        facts, faults, command = examine(arguments.env, arguments.env_kwargs)
    print(arguments.env, *(_wrapped(x, f"  {name:14}") for name, x in facts.items()), sep="\n")
    print("\nTo mend:" if faults else "\nNo fault found.", *map(_wrapped, faults), sep="\n")
    print(f"\nTry first:\n  {command}")


def export(arguments: argparse.Namespace) -> None:
    settings = {"index": arguments.index, "env": arguments.env}
    print("Saved", tiers.export(_load(arguments), arguments.out, **settings))


def _fresh_folder(agent: str, env: str) -> Path:
    # The random ending keeps apart commands that start in the same second.
    words = [
        *re.findall(r"\w+", f"{agent} {env}"),
        time.strftime("%Y%m%d-%H%M%S"),
        secrets.token_hex(2),
    ]
    return Path("runs", "-".join(words))


def evaluate(arguments: argparse.Namespace) -> None:
    asked = arguments.episodes, arguments.seed, arguments.env, arguments.time_limit
    with redirect_stdout(sys.stderr):  # What a simulator prints is no part of the result.
        result = (run := _load(arguments)).evaluate(*asked)
    if arguments.json:
        print(json.dumps(result))
        return
    print(f"{result['agent']} on {result['env']}, means of {result['episodes']} episodes")
    line = "{:>6} {:>10} {:>10} {:>8} {:>8}".format
    more = list(dict.fromkeys(name for row in result["seeds"] for name in row))[5:]
    print(line("seed", "steps", "return", "success", "length"), *(f"{name:>14}" for name in more))
    for row in result["seeds"]:
        success = "unknown" if row["success"] is None else f"{row['success']:.0%}"
        total = format(row["return"], ".1f" if abs(row["return"]) >= 10 else "#.3g")
        figures = f"{row['steps']:,}", total, success, f"{row['length']:.1f}"
        styles = {name: "14.0%" if name.startswith("met_") else "14.2f" for name in more}
        print(line(row["seed"], *figures), *(format(row.get(x, 0), styles[x]) for x in more))
    # A policy is scored whatever has become of metrics.csv.
    with suppress(tiers.RunError):
        scores = [row.get("reached_target", row["success"]) for row in result["seeds"]]
        scores += [x for row in result["seeds"] for k, x in row.items() if k.startswith("met_")]
        if any(score is None or score < 0.5 for score in scores):
            _show_diagnosis(run)


def show_list(arguments: argparse.Namespace) -> None:
    if arguments.agent:
        return _show_presets(arguments.agent)
    print("Agents", *(f"  {name:8}{about}" for name, (_, about) in AGENTS.items()), sep="\n")
    tasks = {"Compiled tasks": [*TWINS, *TASKS], "MuJoCo tasks (extra `mujoco`)": [*ROBOTS]}
    for title, names in tasks.items():
        lines = textwrap.wrap("  ".join(names), 77, break_on_hyphens=False)
        print(title, *lines, sep="\n  ")
    print("Any other Gymnasium id works too: start with `tiers check ENV`.")
    print("`tiers list AGENT` shows its presets.")


def _show_presets(agent: str) -> None:
    check_agent_name(agent)
    presets = [preset for preset in all_presets() if preset.agent == agent]
    for preset in presets:
        when = "".join(f", {name} {value}" for name, value in preset.when.items())
        options = {"steps": preset.steps} | preset.options
        shown = [
            f"{k}={json.dumps(x, separators=(',', ':'))}"
            for k, x in options.items()
            if x is not None
        ]
        print(f"{agent} on {preset.env}{when}", _wrapped("  ".join(shown)), sep="\n")
    if not presets:
        print(f"{agent} has no presets.", "Its acting agent's apply." * (agent == "needs"))


def watch(arguments: argparse.Namespace) -> None:
    settings = {name: getattr(arguments, name) for name in ("env", "episodes", "seed", "index")}
    print("Saved", tiers.watch(_load(arguments), arguments.out, **settings))


def report(arguments: argparse.Namespace) -> None:
    first, *more = arguments.folders
    out = Path(arguments.out or Path("." if more else first, "report.html"))
    made = tiers.report(*arguments.folders, out=out, threshold=arguments.threshold)
    if arguments.figures:
        made.save_figures(arguments.figures, arguments.format)
    _show_summary(made)
    print("Saved", out, *["and figures in", arguments.figures] * bool(arguments.figures))


def study(arguments: argparse.Namespace) -> None:
    made = tiers.study(arguments.file, arguments.out, arguments.ray)
    _show_summary(made)
    folder = Path(made.folder or "")
    print("Saved", folder / "report.html", "and", folder / "results.csv")
    if failed := sum(row["status"] != "done" for row in made.results):
        raise tiers.TrainingError(
            f"{failed} of {len(made.results)} runs failed, and the report says why. Run the study "
            "again to retry them."
        )


def _show_summary(made: Any) -> None:
    """As Markdown, which reads well enough on a terminal."""
    for env, rows in made.summary.items():
        lines = [list(rows[0]), *(list(row.values()) for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=False)]
        lines.insert(1, ["-" * width for width in widths])
        print(env)
        for line in lines:
            print("|", " | ".join(map(str.ljust, line, widths, strict=True)), "|")
        print()
