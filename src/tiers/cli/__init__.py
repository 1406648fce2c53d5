"""The `tiers` command. What needs JAX is imported late, so that help comes at once."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from tiers.cli import commands
from tiers.cli.arguments import parse
from tiers.errors import TiersError


def main() -> NoReturn:
    # Importing and tracing make many objects and little garbage; collecting less saves a tenth.
    gc.set_threshold(200_000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A user's names may be more than the terminal's encoding has.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if "--json" in sys.argv:
        # A simulator in C writes to the descriptor itself, and may do so as late as at exit.
        sys.stdout = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)
    status = run_command(sys.argv[1:])
    if "--json" in sys.argv:
        sys.stdout = sys.stderr
    if status == commands.INTERRUPTED:
        commands.leave()
    gc.freeze()
    sys.exit(status)


def run_command(words: Sequence[str]) -> int:
    try:
        # As `python -m` does, let module:name find a module in the current folder.
        if words[:1] == ["study"] or any(":" in word for word in words):
            sys.path.append(str(Path.cwd()))
        arguments = parse(words)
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
