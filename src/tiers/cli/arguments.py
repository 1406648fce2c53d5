"""The `tiers` command's arguments. What needs JAX is imported late, so that help comes at once."""

import argparse
import json
import re
from collections.abc import Sequence
from dataclasses import MISSING
from functools import partial
from typing import Any, Literal, NoReturn, get_args, get_origin

import tiers
from tiers.cli import agent_help, commands
from tiers.core.catalogue import AGENTS
from tiers.errors import OptionError, suggest
from tiers.other_names import our_names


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

    add = command("check", commands.check, "Say what a task is, and what to try.").add_argument
    add("env", metavar="ENV", help="a Gymnasium id, or module:Id")
    add("--env-kwargs", type=_table, metavar="JSON", help="keywords for gymnasium.make")

    train = command("train", commands.train, "Train an agent and save the run.")
    train.usage = "tiers train AGENT ENV [options]"
    train.epilog = "`tiers train AGENT --help` shows the agent's own options."
    groups = {title: train.add_argument_group(title) for title in agent_help.GROUPS}
    train.add_argument("agent", metavar="AGENT", help=f"{', '.join(AGENTS)} or module:Class")
    train.add_argument("env", metavar="ENV", help="a Gymnasium id, or module:Id")
    add = groups[agent_help.MAIN].add_argument
    add("--steps", type=_number, metavar="N", help="environment steps for each seed")
    add("--seeds", type=_number, metavar="N", default=1, help="how many seeds (default: 1)")
    add("--out", metavar="DIR", help="a new folder for the run (default: one under runs/)")
    add = groups[agent_help.RUN].add_argument
    add("--seed", type=_number, metavar="FIRST", default=0, help="the first seed (default: 0)")
    add("--keep-best", action="store_true", help="also keep the policy that does best in checks")
    add("--backend", metavar="auto|compiled|gymnasium", default="auto", help="how to step ENV")
    add("--env-kwargs", type=_table, metavar="JSON", help="keywords for gymnasium.make")
    add("--reuse", metavar="DIR", help="a saved run whose lower levels to start from")
    add("--reuse-levels", type=_number, metavar="N", help="how many (default: all but its top)")
    add(
        "--demonstrations",
        metavar="MODULE:NAME",
        help="a scripted policy, or a list of episodes, to start replay from",
    )
    _add_pace_options(add)
    if words[:1] == ["train"]:
        first = [word for word in words[1:2] if not word.startswith("-")]
        if names := first or [w for w in words if w in AGENTS or re.fullmatch(r"[\w.]+:[\w.]+", w)]:
            _add_agent_options(train, groups, names[0])

    resume = command("resume", commands.resume, "Carry a run on from its checkpoints.")
    add = resume.add_argument
    add("folder", metavar="DIR")
    add("--steps", type=_number, metavar="TOTAL", help="for each seed (default: as planned)")
    _add_sources(add)
    _add_pace_options(add)

    add = command(
        "eval", commands.evaluate, "Score a run on the Gymnasium environment."
    ).add_argument
    add("folder", metavar="DIR")
    add("--episodes", type=_number, metavar="N", default=100, help="for each seed (default: 100)")
    add("--seed", type=_number, metavar="FIRST", default=0, help="of the first reset (default: 0)")
    _add_sources(add)
    add("--time-limit", type=_number, metavar="N", help="cut episodes (default: if endless)")
    _add_best(add)
    add("--json", action="store_true", help="print one JSON object")

    add = command("watch", commands.watch, "Film a run's policy as a GIF.").add_argument
    add("folder", metavar="DIR")
    _add_sources(add)
    add("--out", metavar="FILE.gif", help="(default: watch.gif in DIR)")
    add("--episodes", type=_number, metavar="N", default=3, help="(default: 3)")
    add("--seed", type=_number, metavar="FIRST", default=0, help="of the first reset (default: 0)")
    _add_best(add)
    _add_index(add)

    add = command("export", commands.export, "Write a run's policy as an ONNX file.").add_argument
    add("folder", metavar="DIR")
    add("--out", metavar="FILE.onnx", help="(default: policy.onnx in DIR)")
    _add_sources(add)
    _add_best(add)
    _add_index(add)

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

    add = command("list", commands.show_list, "Show the agents and tasks.").add_argument
    add("agent", metavar="AGENT", nargs="?", help="show this agent's presets instead")

    arguments, unknown = parser.parse_known_args(words or ["--help"])
    if unknown:
        flag = next((word for word in unknown if word.startswith("-")), unknown[0])
        raise OptionError(f"Unknown argument {flag!r}.{_nearest(flag, arguments.parser)}")
    return arguments


def _nearest(word: str, parser: argparse.ArgumentParser) -> str:
    flags = re.findall(r"(?m)(?:^  |, )--([\w-]+)", parser.format_help())
    names = {flag.replace("-", "_"): f"--{flag}" for flag in flags if flag != "help"}
    typed = word.partition("=")[0].lstrip("-").replace("-", "_")
    if typed in ("env", "env_id", "algo"):
        return f" It takes no flag: see `{parser.prog} --help`."
    if ours := our_names(typed, names):
        return f" Here that is {' and '.join(names[name] for name in ours)}."
    nearest = suggest(typed, names) and suggest(f"--{typed}", names.values())
    return nearest or f" See `{parser.prog} --help`."


def _add_best(add: Any) -> None:
    add("--best", action="store_true", help="the policy that --keep-best kept, not the last")


def _add_index(add: Any) -> None:
    add("--index", type=_number, metavar="I", default=0, help="which of its seeds (default: 0)")


def _add_sources(add: Any) -> None:
    add("--env", metavar="ID", help="the environment, if the run cannot name it")
    add("--agent", metavar="module:name", help="the agent, if the run has code of yours")


def _add_pace_options(add: Any) -> None:
    add("--workers", type=_number, metavar="N", help="processes for each seed's environments")
    add("--checkpoint-every", type=_number, metavar="SECONDS", default=30, help="(default: 30)")
    add("--tensorboard", action="store_true", help="also log to tensorboard/ in the run's folder")


def _add_agent_options(parser: argparse.ArgumentParser, groups: Any, name: str) -> None:
    from tiers.core.options import named_agent, options_of

    source = named_agent(name)
    parser.usage = f"tiers train {name} ENV [options]".replace("%", "%%")
    parser.description = agent_help.opening(name)
    parser.epilog = f"A task's preset replaces these defaults: see `tiers list {name}`."
    parser.formatter_class = partial(argparse.RawDescriptionHelpFormatter, max_help_position=32)
    for item in options_of(source).values():
        default = item.default if isinstance(source, type) else getattr(source, item.name)
        shown = "" if default is MISSING or default is None else getattr(default, "name", default)
        about = item.about + f" (default: {shown})" * (str(shown) not in ("", "()"))
        counts = item.kind is Any and isinstance(default, int)
        try:
            groups[agent_help.group_of(name, item.name)].add_argument(
                "--" + item.name.replace("_", "-"),
                help=about.replace("%", "%%"),
                default=argparse.SUPPRESS,
                dest=commands.OPTION + item.name,
                # Such as --levels, which is mostly a count, though it takes a list too.
                **_reader(item.kind) | ({"metavar": "N"} if counts else {}),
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
