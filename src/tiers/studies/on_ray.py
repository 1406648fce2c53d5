"""Carrying out jobs on a Ray cluster. Files travel with each task, so no disk need be shared."""

import os
import socket
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from tiers._system.machine import keep_to
from tiers._system.processes import ON_THE_CPU
from tiers.errors import OptionError
from tiers.runs.folder import replace_file
from tiers.studies.jobs import Job

try:
    import ray
except ImportError as error:
    raise OptionError(
        """--ray needs Ray. In tiers' folder, run: pip install ".[ray]\""""
    ) from error

Files = dict[str, bytes]
# Unfinished runs go out with their checkpoints, so not all may wait in Ray's memory at once.
_MOST_WAITING, _MOST_BYTES = 1024, 2**29


@contextmanager
def connected(address: str) -> Iterator[None]:
    """A connection that the user's program has made is used, and left open."""
    if ray.is_initialized():
        yield
        return
    # Given one of these, Ray would start a cluster, which asks cloud services where it is.
    meant = os.environ.get("RAY_ADDRESS") or address if address == "auto" else address
    if meant.strip().lower() in ("", "local"):
        raise OptionError(
            f"--ray connects to a cluster that is running, and {meant!r} names none. Give its "
            "address, or leave --ray out to use this machine's cores."
        )
    try:
        # Ray itself would go on trying for minutes.
        if (place := urlsplit(address if "//" in address else f"//{address}")).port:
            socket.create_connection((place.hostname, place.port), timeout=10).close()
        ray.init(address)
    except (OSError, RuntimeError, ValueError) as error:
        raise OptionError(f"Cannot reach Ray at {address!r}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def on_ray(jobs: list[Job], out: Path) -> Generator[Job]:
    """Yields each job as it ends. Ray starts one again if its worker dies, up to three times."""
    remote = ray.remote(num_cpus=1, max_retries=3, runtime_env={"env_vars": ON_THE_CPU})(_carry_out)
    waiting, running, sizes = jobs[::-1], dict[ray.ObjectRef, Job](), dict[str, int]()
    try:
        while True:
            while waiting and len(running) < _MOST_WAITING and sum(sizes.values()) < _MOST_BYTES:
                files = _pack(job := waiting.pop(), out)
                running[remote.remote(job, files)] = job
                sizes[job.place] = sum(map(len, files.values()))
            if not running:
                return
            [task], _ = ray.wait(list(running))
            job = running.pop(task)
            del sizes[job.place]
            try:
                _unpack(ray.get(task), out)
            except ray.exceptions.RayError as error:
                job.fail(out, str(error).strip().splitlines()[-1])
            yield job
    finally:
        for task in running:
            ray.cancel(task, force=True)


def _carry_out(job: Job, files: Files) -> Files:
    keep_to(1)
    with TemporaryDirectory() as scratch:
        _unpack(files, Path(scratch))
        job.carry_out(Path(scratch))
        return _pack(job, Path(scratch))


def _pack(job: Job, out: Path) -> Files:
    """In the order in which a run writes them, with the result last."""
    patterns = "metrics.csv", "checkpoint-*.safetensors", "seed-*.safetensors", "run.json"
    paths = [path for pattern in patterns for path in (out / job.place).glob(pattern)]
    paths += out.glob(f"{job.place}.json")
    return {path.relative_to(out).as_posix(): path.read_bytes() for path in paths}


def _unpack(files: Files, out: Path) -> None:
    for name, data in files.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        replace_file(out / name, data)
