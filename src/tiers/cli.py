"""The `tiers` command's arguments. What needs JAX is imported late, so that help comes at once."""

import argparse
import gc
import json
import os
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

import tiers
from tiers import commands
from tiers.agents import AGENTS, agent_class
from tiers.errors import OptionError, TiersError, suggest


def main() -> NoReturn:
    # Importing and tracing make many objects and little garbage; collecting less saves a tenth.
    gc.set_threshold(200_000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A user's names may be more than the terminal's encoding has.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = run_command(sys.argv[1:], own_process=True)
    if status == commands.INTERRUPTED:
        commands.leave()
    gc.freeze()
    sys.exit(status)


def run_command(words: Sequence[str], own_process: bool = False) -> int:
    try:
        arguments = _parse(words)
        # As `python -m` does, let a module:Id name a module in the current folder.
        if ":" in (getattr(arguments, "env", None) or "") or "file" in arguments:
            sys.path.append(str(Path.cwd()))
        if own_process and arguments.handler is not commands.show_list:
            from tiers.compiling import run_calls_inline

            run_calls_inline()
        arguments.handler(arguments)
    except TiersError as error:
        print(f"tiers: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        # As in `tiers list | head`. Python would complain once more when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print("tiers: interrupted.", file=sys.stderr)
        return commands.INTERRUPTED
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
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: Any, about: str) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=about, description=about, allow_abbrev=False)
        subparser.set_defaults(handler=handler, parser=subparser)
        return subparser

    train = command("train", commands.train, "Train an agent and save the run.")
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

    resume = command("resume", commands.resume, "Carry a run on from its checkpoints.")
    add = resume.add_argument
    add("folder", metavar="DIR")
    add("--steps", type=_number, metavar="TOTAL", help="for each seed (default: as planned)")
    add("--env", metavar="ID", help="the environment, if the run cannot name it")
    _add_pace_options(resume)

    add = command(
        "eval", commands.evaluate, "Score a run on the Gymnasium environment."
    ).add_argument
    add("folder", metavar="DIR")
    add("--episodes", type=_number, metavar="N", default=100, help="for each seed (default: 100)")
    add("--seed", type=_number, metavar="FIRST", default=0, help="of the first reset (default: 0)")
    add("--env", metavar="ID", help="the environment, if the run cannot name it")
    add("--time-limit", type=_number, metavar="N", help="cut episodes (default: if endless)")
    add("--json", action="store_true", help="print one JSON object")

    add = command("watch", commands.watch, "Film a run's policy as a GIF.").add_argument
    add("folder", metavar="DIR")
    add("--env", metavar="ID", help="the environment, if the run cannot name it")
    add("--out", metavar="FILE.gif", help="(default: watch.gif in DIR)")
    add("--episodes", type=_number, metavar="N", default=3, help="(default: 3)")
    add("--seed", type=_number, metavar="FIRST", default=0, help="of the first reset (default: 0)")
    add("--index", type=_number, metavar="I", default=0, help="which of its seeds (default: 0)")

    add = command("report", commands.report, "Sum up runs or studies on one page.").add_argument
    add("folders", metavar="DIR", nargs="+", help="a run, a study, or a folder that holds some")
    add("--out", metavar="FILE.html", help="(default: report.html, in DIR if there is one only)")
    add("--threshold", type=_number, metavar="X", help="the success or return that counts")
    add("--figures", metavar="DIR", help="also save each figure in this folder")
    add("--format", choices=["png", "svg"], default="png", help="of those (default: png)")

    add = command("study", commands.study, "Train and compare what a file lists.").add_argument
    add("file", metavar="FILE.toml")
    add("--out", metavar="DIR", help="(default: the study's name, under runs/)")
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster")

    command("list", commands.show_list, "Show the agents, tasks and presets.")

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
    add("--tensorboard", action="store_true", help="also log to tensorboard/ in the run's folder")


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
