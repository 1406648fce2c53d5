"""`python do.py demo` or `python do.py test`, on any system. Each sets up .venv first."""

import subprocess
import sys
import time
import venv
from pathlib import Path

ROOT = Path(__file__).parent
BIN = ROOT / ".venv" / ("Scripts" if sys.platform == "win32" else "bin")


def run(*words):
    if status := subprocess.call([BIN / "python", "-m", *words], cwd=ROOT):
        sys.exit(status)


def install(package, stamp):
    stamp, recipes = ROOT / ".venv" / stamp, [ROOT / "pyproject.toml", ROOT / "constraints.txt"]
    if not stamp.exists() or any(path.stat().st_mtime > stamp.stat().st_mtime for path in recipes):
        if not BIN.exists():
            venv.create(ROOT / ".venv", with_pip=True, symlinks=sys.platform != "win32")
        run("pip", "install", "--quiet", "--constraint", "constraints.txt", "--editable", package)
        stamp.touch()


def demo():
    install(".", "installed")
    out = time.strftime("runs/demo-%Y%m%d-%H%M%S")
    run("tiers", "train", "hac", "MountainCarContinuous-v0", "--out", out)
    for command in ("eval", "watch", "report"):
        run("tiers", command, out)


def develop():
    install(".[dev]", "installed-dev")


def test():
    develop()
    run("ruff", "check", ".")
    run("ruff", "format", "--check", ".")
    run("mypy")
    run("pytest", "-n", "2")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (demo, develop, test)}
    if len(sys.argv) != 2 or sys.argv[1] not in jobs:
        sys.exit(f"Usage: python do.py {'|'.join(jobs)}")
    jobs[sys.argv[1]]()
