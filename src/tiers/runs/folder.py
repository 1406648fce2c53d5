"""The run folder. A crash at any moment leaves each file as it was, or as it should be.

The order of writing does the rest: a seed's rows of metrics, then its checkpoint, then its policy.
"""

import csv
import hashlib
import io
import json
import os
import platform
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from tiers.envs.endings import no_evidence
from tiers.errors import OptionError, RunError
from tiers.runs import tensor_files
from tiers.runs.migrations import upgraded

FORMAT = 2
_LIBRARIES = ("tiers", "jax", "jaxlib", "gymnasium", "numpy", "safetensors")
# What the weights mean nothing without.
_SEALED = ("agent", "options", "spec", "backend", "seeds")

_SECONDS_FOR_READERS = 5

Row = dict[str, Any]


class InUse(RunError):
    """A file cannot be written for now."""


class Trained(NamedTuple):
    seed: int
    steps: int
    weights: Any
    counts: dict[str, Any]
    evidence: Any


class Best(NamedTuple):
    trained: Trained
    score: list[float]


class Checkpoint(NamedTuple):
    """All that one seed needs to carry on."""

    state: Any
    world: Any  # the driver's own
    seconds: float


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self._record = self.path / "run.json"
        self._metrics = self.path / "metrics.csv"
        self._lock = self.path / ".lock"
        self._appending = Lock()
        self.policy_notes: Callable[[Trained], dict[str, str]] = lambda _: {}
        self.has_progress = False  # Whether anything learned was saved through this object.

    def is_run(self) -> bool:
        return self._record.is_file()

    def check_unused(self) -> None:
        with blame("write", self.path):
            if self.path.exists() and (
                not self.path.is_dir() or set(self.path.iterdir()) - {self._lock}
            ):
                raise RunError(
                    f"{self.path} already exists, and a run never overwrites. Choose another out, "
                    "or carry that run on with `tiers resume`."
                )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder if need be. The system frees the lock when its process dies."""
        lock = FileLock(self._lock, timeout=0)
        with blame("write", self.path):
            made = not self.path.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise RunError(f"Another process is writing {self.path}. Stop it first.") from None
        try:
            yield
        finally:
            lock.release()
            if made and not self._record.exists():
                with suppress(OSError):
                    self._lock.unlink(missing_ok=True)
                    self.path.rmdir()

    def create(
        self, record: Row, columns: list[str], starts: Iterable[tuple[Trained, Checkpoint]]
    ) -> None:
        """run.json comes last, so a folder that has one is a whole run."""
        self.check_unused()
        versions = {"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES}
        self._seal = _seal_of(json.dumps(record))
        try:
            self.write_metrics(columns, [])
            for start in starts:
                self.save(*start)
            self.write_record({"format": FORMAT, **record, "versions": versions})
        except BaseException:
            self.discard()
            raise

    def discard(self) -> None:
        """Undoes `create`, so that a run which never began does not block its next try."""
        self.sweep()
        for path in [self._record, self._metrics, *self.path.glob("*.safetensors")]:
            with suppress(OSError):
                path.unlink()

    def sweep(self) -> None:
        """Removes what a kill left half written: by us, or by safetensors."""
        for path in [*self.path.glob("*.partial"), *self.path.glob(".tmp??????")]:
            with suppress(OSError):
                path.unlink()

    def write_record(self, record: Row) -> None:
        replace_file(self._record, (json.dumps(record, indent=2) + "\n").encode())

    @contextmanager
    def read_record(self) -> Iterator[Row]:
        """Whatever goes wrong while the caller picks the record apart is blamed on the file."""
        if not self.is_run():
            raise RunError(f"{self.path} is not a run: it has no run.json.")
        with self.blaming_record():
            record = json.loads(text := self._record.read_bytes())
            if record["format"] not in range(1, FORMAT + 1):
                raise RunError(
                    f"{self.path} has format {record['format']!r}, and this version of tiers "
                    f"reads up to {FORMAT}. Upgrade tiers."
                )
            self._seal = _seal_of(text)
            yield record

    def blaming_record(self) -> AbstractContextManager[None]:
        damage = AttributeError, LookupError, OptionError, TypeError, ValueError
        return blame("read", self._record, *damage)

    def write_metrics(self, columns: list[str], rows: list[Row]) -> None:
        replace_file(self._metrics, _as_csv([columns, *([*row.values()] for row in rows)]))

    def append_metrics(self, row: Row) -> None:
        with self._appending, blame("write", self._metrics):
            size = self._metrics.stat().st_size
            try:
                with _when_free(self._metrics, partial(self._metrics.open, "ab")) as file:
                    file.write(_as_csv([[*row.values()]]))
            except OSError:
                os.truncate(self._metrics, size)
                raise

    def read_metrics(self, reached: dict[int, int], stride: int, total: int) -> list[Row]:
        """The rows up to the steps that each seed has `reached`. Later ones will be made again."""
        with blame("read", self._metrics, csv.Error, LookupError, TypeError, ValueError):
            # A last line without an ending was still being written.
            lines = self._metrics.read_text("utf-8-sig").split("\n")[:-1]
            rows = [
                {name: json.loads(cell) if cell != "" else None for name, cell in row.items()}
                for row in csv.DictReader(lines)
            ]
            due = {
                (seed, steps)
                for seed, last in reached.items()
                for steps in [*range(stride, last + 1, stride), *[total] * (last == total)]
            }
            rows = [row for row in rows if (row["seed"], row["steps"]) in due]
            if not len(rows) == len(due) == len({(row["seed"], row["steps"]) for row in rows}):
                raise ValueError("rows are missing, doubled or cut off")
        return rows

    def save(self, trained: Trained, checkpoint: Checkpoint) -> None:
        reopen = partial(self._metrics.open, "ab")
        with blame("write", self._metrics), _when_free(self._metrics, reopen) as file:
            os.fsync(file.fileno())
        tree = {"state": checkpoint.state, "world": checkpoint.world}
        notes = self._notes(trained) | {"seconds": repr(checkpoint.seconds)}
        with replacing(self._file("checkpoint", trained.seed)) as path:
            tensor_files.write(path, tree, notes, sparse=True)
        self.save_policy(trained)

    def save_policy(self, trained: Trained) -> None:
        self._write_policy("seed", trained, self.policy_notes(trained))

    def save_best(self, best: Best) -> None:
        self._write_policy("best", best.trained, {"score": json.dumps(best.score)})

    def _write_policy(self, kind: str, trained: Trained, notes: dict[str, str]) -> None:
        tree = {"policy": trained.weights, "counts": trained.counts, "evidence": trained.evidence}
        with replacing(self._file(kind, trained.seed)) as path:
            tensor_files.write(path, tree, self._notes(trained) | notes, sparse=False)
        self.has_progress |= trained.steps > 0

    def read_policy(self, seed: int, weights: Any, counts: Any) -> Trained:
        """Shaped as `weights` and `counts` are."""
        return self._read_policy("seed", seed, weights, counts)[0]

    def read_best(self, seed: int, weights: Any, counts: Any) -> Best | None:
        if not self._file("best", seed).exists():
            return None
        trained, notes = self._read_policy("best", seed, weights, counts)
        return Best(trained, json.loads(notes["score"]))

    def _read_policy(self, kind: str, seed: int, weights: Any, counts: Any) -> tuple[Trained, Any]:
        like = {"policy": weights, "counts": counts, "evidence": no_evidence()}
        tree, notes = self._read(kind, seed, like)
        return Trained(seed, int(notes["steps"]), *(tree[name] for name in like)), notes

    def read_policy_notes(self, seed: int) -> dict[str, str]:
        return self._read("seed", seed, None)[1]

    def saved_steps(self) -> list[int]:
        """Of each checkpoint."""
        with blame("read", self.path, LookupError, ValueError):
            paths = self.path.glob("checkpoint-*.safetensors")
            return [int(tensor_files.read_notes(path)["steps"]) for path in paths]

    def read_checkpoint(self, seed: int, state: Any, world: Any) -> Checkpoint:
        """Likewise. A part that is None is not returned."""
        tree, notes = self._read("checkpoint", seed, {"state": state, "world": world})
        return Checkpoint(tree["state"], tree["world"], float(notes["seconds"]))

    def _read(self, kind: str, seed: int, like: Any) -> tuple[Any, dict[str, str]]:
        path = self._file(kind, seed)
        with blame("read", path, ValueError):
            tree, notes = tensor_files.read(path, like, upgraded)
        if (notes["run"], notes["seed"]) != (self._seal, str(seed)):
            raise RunError(
                f"{path} does not fit {self._record}: one was edited, or comes from another run."
            )
        return tree, notes

    def _notes(self, trained: Trained) -> dict[str, str]:
        notes = {"format": FORMAT, "run": self._seal, "seed": trained.seed, "steps": trained.steps}
        return {name: str(value) for name, value in notes.items()}

    def _file(self, kind: str, seed: int) -> Path:
        return self.path / f"{kind}-{seed:d}.safetensors"


def _seal_of(text: str | bytes) -> str:
    # Some programs write 1.0 as 1, which is no edit.
    record = json.loads(text, parse_int=float)
    sealed = json.dumps([record[name] for name in _SEALED], sort_keys=True)
    return hashlib.sha256(sealed.encode()).hexdigest()[:16]


def _as_csv(rows: list[list[Any]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue().encode()


def replace_file(path: Path, data: bytes) -> None:
    with replacing(path) as unfinished:
        unfinished.write_bytes(data)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Lends a path to write, which then takes the place of `path` all at once."""
    unfinished = path.with_name(f"{path.name}.partial")
    with blame("write", path):
        try:
            unfinished.touch()
            mode = unfinished.stat().st_mode
            yield unfinished
            unfinished.chmod(mode)  # safetensors makes its files private.
            with unfinished.open("ab") as file:
                os.fsync(file.fileno())
            _when_free(path, partial(unfinished.replace, path))
        finally:
            unfinished.unlink(missing_ok=True)


def _when_free(path: Path, action: Callable[[], Any]) -> Any:
    """Windows lets nobody replace a file while a reader has it open."""
    deadline = time.monotonic() + _SECONDS_FOR_READERS
    while True:
        try:
            return action()
        except PermissionError as error:
            if time.monotonic() > deadline:
                raise InUse(
                    f"Cannot write {path}: {error.strerror}. Is it open elsewhere?"
                ) from error
            time.sleep(0.02)


@contextmanager
def blame(verb: str, path: Path, *also: type[Exception]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot {verb} {path}: {error.strerror or error}.") from error
    except also as error:
        cause = error if isinstance(error, ValueError) else repr(error)
        raise RunError(f"{path} is damaged or was edited: {cause}.") from error
