"""The `tiers` command's arguments. What needs JAX is imported late, so that help comes at once."""

import argparse
import json
import re
from collections.abc import Sequence
from dataclasses import MISSING
from typing import Any, Literal, NoReturn, get_args, get_origin

import tiers
from tiers.cli import commands
from tiers.core.catalogue import AGENTS
from tiers.errors import OptionError, suggest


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


def _text_or_json(text: str) -> Any:
    is_name = re.fullmatch(r"[^\W\d][\w.:]*", text) and text not in ("true", "false", "null")
    return text if is_name else _table(text)


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="tiers", description="Hierarchical reinforcement learning.")
    parser.add_argument("--version", action="version", version=tiers.__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, handler: Any, about: str) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=about, description=about, allow_abbrev=False)
        subparser.set_defaults(handler=handler, parser=subparser)
        return subparser

    train = command("train", commands.train, "Train an agent and save the run.")
    train.epilog = "`tiers train AGENT --help` shows the agent's own options."
    train.add_argument("agent", metavar="AGENT", help=f"{', '.join(AGENTS)} or module:Class")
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
    if words[:1] == ["train"]:
        first = [word for word in words[1:2] if not word.startswith("-")]
        if names := first or [w for w in words if w in AGENTS or re.fullmatch(r"[\w.]+:[\w.]+", w)]:
            _add_agent_options(train, names[0])

    resume = command("resume", commands.resume, "Carry a run on from its checkpoints.")
    add = resume.add_argument
    add("folder", metavar="DIR")
    add("--steps", type=_number, metavar="TOTAL", help="for each seed (default: as planned)")
    _add_sources(add)
    _add_pace_options(resume)

    add = command(
        "eval", commands.evaluate, "Score a run on the Gymnasium environment."
    ).add_argument
    add("folder", metavar="DIR")
    add("--episodes", type=_number, metavar="N", default=100, help="for each seed (default: 100)")
    add("--seed", type=_number, metavar="FIRST", default=0, help="of the first reset (default: 0)")
    _add_sources(add)
    add("--time-limit", type=_number, metavar="N", help="cut episodes (default: if endless)")
    add("--json", action="store_true", help="print one JSON object")

    add = command("watch", commands.watch, "Film a run's policy as a GIF.").add_argument
    add("folder", metavar="DIR")
    _add_sources(add)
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


def _add_sources(add: Any) -> None:
    add("--env", metavar="ID", help="the environment, if the run cannot name it")
    add("--agent", metavar="module:name", help="the agent, if the run has code of yours")


def _add_pace_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workers", type=_number, metavar="N", help="processes for each seed's environments")
    add("--checkpoint-every", type=_number, metavar="SECONDS", default=30, help="(default: 30)")
    add("--tensorboard", action="store_true", help="also log to tensorboard/ in the run's folder")


def _add_agent_options(parser: argparse.ArgumentParser, name: str) -> None:
    from tiers.core.options import named_agent, options_of

    parser.epilog, source = None, named_agent(name)
    group = parser.add_argument_group(
        f"options of {name}", "A task's preset replaces these defaults: see `tiers list`."
    )
    for item in options_of(source).values():
        default = item.default if isinstance(source, type) else getattr(source, item.name)
        shown = "" if default is MISSING or default is None else getattr(default, "name", default)
        about = item.about + f" (default: {shown})" * (str(shown) not in ("", "()"))
        try:
            group.add_argument(
                "--" + item.name.replace("_", "-"),
                help=about.replace("%", "%%"),
                default=argparse.SUPPRESS,
                dest=commands.OPTION + item.name,
                **_reader(item.kind),
            )
        except argparse.ArgumentError:
            raise OptionError(
                f"The command has its own flag for {item.name}. Rename that option."
            ) from None


def _reader(kind: Any) -> dict[str, Any]:
    origin, members = get_origin(kind) or kind, get_args(kind)
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    if kind in (int, float):
        return {"type": _number, "metavar": "N" if kind is int else "X"}
    if origin is Literal:
        return {"metavar": "|".join(map(str, members))}
    if origin in (tuple, list, Sequence) and members[:1] in ((int,), (float,), (str,)):
        return _reader(members[0]) | {"nargs": "+"}
    return {"metavar": "TEXT"} if kind is str else {"type": _text_or_json, "metavar": "JSON"}
