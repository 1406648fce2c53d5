"""`python do.py demo` or `python do.py test`, on any system. Each sets up .venv first."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent
BIN = ROOT / ".venv" / ("Scripts" if sys.platform == "win32" else "bin")


def run(*words):
    if status := subprocess.call([BIN / "python", "-m", *words], cwd=ROOT):
        sys.exit(status)


def install(stamp, *requests):
    stamp, recipes = ROOT / ".venv" / stamp, [ROOT / "pyproject.toml", ROOT / "constraints.txt"]
    if not stamp.exists() or any(path.stat().st_mtime > stamp.stat().st_mtime for path in recipes):
        if not BIN.exists():
            # ONNX Runtime, Ray and the MuJoCo that the robots need have no build for a later one.
            name = "python" + (ROOT / ".python-version").read_text().strip()
            python = shutil.which(name) or sys.executable
            subprocess.run([python, "-m", "venv", ".venv"], cwd=ROOT, check=True)
        for words in requests:
            run("pip", "install", "--quiet", "--constraint", "constraints.txt", *words)
        stamp.touch()


def demo():
    install("installed", ["--editable", "."])
    out = time.strftime("runs/demo-%Y%m%d-%H%M%S")
    run("tiers", "train", "hac", "MountainCarContinuous-v0", "--out", out)
    for command in ("eval", "watch", "report"):
        run("tiers", command, out)


def develop():
    # OGBench pulls in labmaze, which its mazes do not use and which has no build for Python 3.14.
    install("installed-dev", ["--editable", ".[dev]"], ["--no-deps", "ogbench", "tqdm"])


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
