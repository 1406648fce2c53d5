"""The `tiers` command. What needs JAX is imported late, so that help and lists come at once."""

import argparse
import gc
import json
import os
import re
import secrets
import shlex
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

import tiers
from tiers.agents import AGENTS, agent_class
from tiers.envs.registry import ROBOTS, TASKS, TWINS
from tiers.errors import OptionError, TiersError, suggest
from tiers.presets import all_presets

_SEEDS_DIAGNOSED = 3


def main() -> NoReturn:
    # Importing and tracing make many objects and little garbage; collecting less saves a tenth.
    gc.set_threshold(200_000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = run_command(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def run_command(words: Sequence[str]) -> int:
    try:
        arguments = _parse(words)
        # As `python -m` does, let a module:Id name a module in the current folder.
        if ":" in (getattr(arguments, "env", None) or ""):
            sys.path.append(os.curdir)
        arguments.handler(arguments)
    except TiersError as error:
        print(f"tiers: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("tiers: interrupted.", file=sys.stderr)
        return 130
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message}. See `{self.prog} --help`.")


def _number(text: str) -> int | float:
    """Ranges are checked where the number is used. Here `3e4` and `30_000` are numbers too."""
    try:
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number") from None


def _table(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"not valid JSON ({error})") from None


def _name_or_table(text: str) -> Any:
    return _table(text) if text.lstrip().startswith("{") else text


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="tiers", description="Hierarchical reinforcement learning.")
    parser.add_argument("--version", action="version", version=tiers.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: Any, about: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        subparser.set_defaults(handler=handler, parser=subparser)
        return subparser

    train = command("train", _train, "Train an agent and save the run.")
    train.epilog = "`tiers train AGENT --help` shows the agent's own options."
    train.add_argument("agent", metavar="AGENT", help=" or ".join(AGENTS))
    train.add_argument("env", metavar="ENV", help="a Gymnasium id, or module:Id")
    add = train.add_argument
    add("--steps", type=_number, metavar="N", help="environment steps for each seed")
    add("--seeds", type=_number, metavar="N", default=1, help="how many seeds (default: 1)")
    add("--seed", type=_number, metavar="FIRST", default=0, help="the first seed (default: 0)")
    add("--out", metavar="DIR", help="a new folder for the run (default: one under runs/)")
    add("--backend", metavar="auto|compiled|gymnasium", default="auto", help="how to step ENV")
    add("--env-kwargs", type=_table, metavar="JSON", help="keywords for gymnasium.make")
    add("--reuse", metavar="DIR", help="a saved run whose lower levels to start from")
    add("--reuse-levels", type=_number, metavar="N", help="how many (default: all but its top)")
    _add_pace_options(train)
    if words[:1] == ["train"] and (name := next((w for w in words if w in AGENTS), None)):
        _add_agent_options(train, name)
    elif words[:1] == ["train"] and words[1:] and not words[1].startswith("-"):
        agent_class(words[1])

    resume = command("resume", _resume, "Carry a run on from its checkpoints.")
    add = resume.add_argument
    add("folder", metavar="DIR")
    add("--steps", type=_number, metavar="TOTAL", help="for each seed (default: as planned)")
    add("--env", metavar="ID", help="the environment, if the run cannot name it")
    _add_pace_options(resume)

    add = command("eval", _evaluate, "Score a run on the Gymnasium environment.").add_argument
    add("folder", metavar="DIR")
    add("--episodes", type=_number, metavar="N", default=100, help="for each seed (default: 100)")
    add("--seed", type=_number, metavar="FIRST", default=0, help="of the first reset (default: 0)")
    add("--env", metavar="ID", help="the environment, if the run cannot name it")
    add("--json", action="store_true", help="print one JSON object")

    command("list", _list, "Show the agents, tasks and presets.")

    arguments, unknown = parser.parse_known_args(words or ["--help"])
    if unknown:
        flags = re.findall(r"--[\w-]+", arguments.parser.format_help())
        nearest = suggest(unknown[0].partition("=")[0], flags)
        raise OptionError(f"Unknown argument {unknown[0]!r}.{nearest}")
    return arguments


def _add_pace_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workers", type=_number, metavar="N", help="processes for each seed's environments")
    add("--checkpoint-every", type=_number, metavar="SECONDS", default=30, help="(default: 30)")


def _add_agent_options(parser: argparse.ArgumentParser, name: str) -> None:
    from tiers.agents.options import Names, holds_agent, kind_of, options_of

    parser.epilog = None
    group = parser.add_argument_group(
        f"options of {name}", "A task's preset replaces these defaults: see `tiers list`."
    )
    readers: dict[Any, dict[str, Any]] = {
        bool: {"action": argparse.BooleanOptionalAction},
        int: {"type": _number, "metavar": "N"},
        float: {"type": _number, "metavar": "X"},
        tuple[int, ...]: {"type": _number, "metavar": "N", "nargs": "+"},
        Names: {"metavar": "NAME", "nargs": "+"},
    }
    for item in options_of(agent_class(name)):
        kind, shown = kind_of(item), getattr(item.default, "name", item.default)
        reader = readers.get(kind, {"type": _table, "metavar": "JSON"})
        if holds_agent(item):
            reader = {"type": _name_or_table, "metavar": "AGENT|JSON"}
        elif get_origin(kind) is Literal:
            reader = {"metavar": "|".join(get_args(kind))}
        group.add_argument(
            "--" + item.name.replace("_", "-"),
            help=item.metadata["about"] + ("" if shown in (None, ()) else f" (default: {shown})"),
            default=argparse.SUPPRESS,
            **reader,
        )


def _train(arguments: argparse.Namespace) -> None:
    from tiers.agents.options import options_of

    _dispatch_inline()
    kind = agent_class(arguments.agent)
    names = [item.name for item in options_of(kind) if item.name in arguments]
    agent = kind(**{name: getattr(arguments, name) for name in names})
    out = Path(arguments.out) if arguments.out else _fresh_folder(arguments.agent, arguments.env)
    names = ["steps", "seeds", "seed", "backend", "env_kwargs", "reuse", "reuse_levels"]
    settings = {name: getattr(arguments, name) for name in names}
    _show_training(partial(tiers.train, agent, arguments.env, out=out, **settings), out, arguments)


def _resume(arguments: argparse.Namespace) -> None:
    _dispatch_inline()
    resume = partial(tiers.resume, arguments.folder, steps=arguments.steps, env=arguments.env)
    _show_training(resume, Path(arguments.folder), arguments)


def _show_training(train: Callable[..., Any], out: Path, arguments: argparse.Namespace) -> None:
    named = ["--env", arguments.env] if ":" in (arguments.env or "") else []
    pace = {"workers": arguments.workers, "checkpoint_every": arguments.checkpoint_every}
    try:
        with tiers.ProgressBar() as bar:
            run = train(callback=bar, **pace)
    except BaseException as error:
        refused = isinstance(error, TiersError) and not isinstance(error, tiers.TrainingError)
        if not refused and (out / "run.json").exists():
            again = shlex.join(["tiers", "resume", str(out), *named])
            print(f"Saved {out} as far as it got\nCarry on with: {again}")
        raise
    for index, seed in enumerate(run.seeds):
        if found := run.experience(index).get("discovered"):
            print(f"Seed {seed} discovered", ", ".join(map(str, found)))
    _show_diagnosis(run)
    print(f"Saved {out}\nScore it with: {shlex.join(['tiers', 'eval', str(out), *named])}")


def _show_diagnosis(run: Any) -> None:
    failing = {seed: said for i, seed in enumerate(run.seeds) if (said := run.diagnose(i))}
    for seed in list(failing)[:_SEEDS_DIAGNOSED]:
        print(f"Seed {seed} is not succeeding yet:", *failing[seed], sep="\n  ")
    if more := list(failing)[_SEEDS_DIAGNOSED:]:
        print("Nor are seeds", ", ".join(map(str, more)))


def _dispatch_inline() -> None:
    """We wait for every call at once, so handing it to another thread only adds time."""
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", False)


def _fresh_folder(agent: str, env: str) -> Path:
    # The random ending keeps apart commands that start in the same second.
    words = [agent, *re.findall(r"\w+", env), time.strftime("%Y%m%d-%H%M%S"), secrets.token_hex(2)]
    return Path("runs", "-".join(words))


def _evaluate(arguments: argparse.Namespace) -> None:
    _dispatch_inline()
    run = tiers.load(arguments.folder)
    result = run.evaluate(arguments.episodes, arguments.seed, arguments.env)
    if arguments.json:
        print(json.dumps(result))
        return
    print(f"{result['agent']} on {result['env']}, means of {result['episodes']} episodes")
    line = "{:>6} {:>10} {:>10} {:>8} {:>8}".format
    more = list(result["seeds"][0])[5:]
    print(line("seed", "steps", "return", "success", "length"), *(f"{name:>12}" for name in more))
    for row in result["seeds"]:
        success = "none" if row["success"] is None else f"{row['success']:.0%}"
        figures = f"{row['steps']:,}", f"{row['return']:.1f}", success, f"{row['length']:.1f}"
        print(line(row["seed"], *figures), *(f"{row[name]:12.2f}" for name in more))
    # A policy is scored whatever has become of metrics.csv.
    with suppress(tiers.RunError):
        if any(row["success"] is not None and row["success"] < 0.5 for row in result["seeds"]):
            _show_diagnosis(run)


def _list(arguments: argparse.Namespace) -> None:
    print("Agents")
    for name, (_, about) in AGENTS.items():
        print(f"  {name:5} {about}")
    print("\nCompiled tasks (any other Gymnasium id is stepped as it is)")
    for name in [*TWINS, *TASKS]:
        print(f"  {name}")
    print("\nMuJoCo tasks (extra `mujoco`)", *ROBOTS, sep="\n  ")
    print("\nPresets")
    for preset in all_presets():
        when = "".join(f", {name} {value}" for name, value in preset.when.items())
        print(f"  {preset.agent} on {preset.env}{when}")
        for name, value in ({"steps": preset.steps} | preset.options).items():
            if value is not None:
                print(f"      {name} = {json.dumps(value)}")
