"""The run folder: run.json, metrics.csv, and one safetensors file of weights for each seed."""

import csv
import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from tiers.errors import OptionError, RunError

FORMAT = 1
_LIBRARIES = ("tiers", "jax", "jaxlib", "optax", "gymnasium", "numpy", "safetensors")

Row = dict[str, Any]


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self._record = self.path / "run.json"
        self._metrics = self.path / "metrics.csv"

    def check_unused(self) -> None:
        with self._blame("write", self.path):
            if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
                raise RunError(
                    f"{self.path} already exists, and a run never overwrites. Choose another out."
                )

    def create(self, record: dict[str, Any], columns: list[str]) -> None:
        versions = {"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES}
        text = json.dumps({"format": FORMAT, **record, "versions": versions}, indent=2)
        with self._blame("write", self.path):
            self._made_folder = not self.path.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            # Exclusive creation decides between two processes that both found the folder unused.
            with self._record.open("x", encoding="utf-8") as file:
                file.write(text + "\n")
        self.append_metrics(columns)

    def discard(self) -> None:
        """Undoes `create`, so that a run which never began does not block its next try."""
        with suppress(OSError):
            self._metrics.unlink()
            self._record.unlink()
            if self._made_folder:
                self.path.rmdir()

    def append_metrics(self, values: list[Any]) -> None:
        with (
            self._blame("write", self._metrics),
            self._metrics.open("a", encoding="utf-8", newline="") as file,
        ):
            csv.writer(file).writerow(values)

    def write_weights(self, seed: int, steps: int, weights: Any, counts: Any) -> None:
        path = self._weights(seed)
        data = safetensors.numpy.save(_by_name(weights, counts), {"steps": str(steps)})
        with self._blame("write", path):
            # Renamed into place, so that a reader or a crash never meets half a file.
            unfinished = path.with_suffix(".partial")
            unfinished.write_bytes(data)
            unfinished.replace(path)

    @contextmanager
    def read_record(self) -> Iterator[dict[str, Any]]:
        """Whatever goes wrong while the caller picks the record apart is blamed on the file."""
        if not self._record.is_file():
            raise RunError(f"{self.path} is not a run: it has no run.json.")
        damage = AttributeError, LookupError, OptionError, TypeError, ValueError
        with self._blame("read", self._record, *damage):
            record = json.loads(self._record.read_bytes())
            if record["format"] != FORMAT:
                raise RunError(
                    f"{self.path} has format {record['format']!r}, and this version of tiers "
                    f"reads format {FORMAT}. Upgrade tiers."
                )
            yield record

    def read_metrics(self) -> list[Row]:
        with (
            self._blame("read", self._metrics, TypeError, ValueError),
            self._metrics.open(encoding="utf-8-sig", newline="") as file,
        ):
            rows = csv.DictReader(file)
            return [{k: json.loads(v) if v else None for k, v in row.items()} for row in rows]

    def has_weights(self, seed: int) -> bool:
        return self._weights(seed).exists()

    def read_weights(self, seed: int, *like: Any) -> tuple[int, Any, Any]:
        """The steps that a seed trained for, and its weights and counts, shaped as `like` is."""
        path = self._weights(seed)
        with (
            self._blame("read", path, safetensors.SafetensorError, KeyError, TypeError, ValueError),
            safetensors.safe_open(path, "numpy") as file,
        ):
            steps = int(file.metadata()["steps"])
            leaves = [file.get_tensor(name) for name in _by_name(*like)]
        for leaf, (name, expected) in zip(leaves, _by_name(*like).items(), strict=True):
            if (leaf.shape, leaf.dtype) != (expected.shape, expected.dtype):
                raise RunError(f"{name} in {path} does not fit the agent in run.json.")
        weights, counts = jax.tree.unflatten(jax.tree.structure(like), leaves)
        return steps, weights, counts

    def _weights(self, seed: int) -> Path:
        return self.path / f"seed-{seed:d}.safetensors"

    @staticmethod
    @contextmanager
    def _blame(verb: str, path: Path, *also: type[Exception]) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(f"Cannot {verb} {path}: {error.strerror or error}.") from error
        except also as error:
            raise RunError(f"{path} is damaged or was edited: {error!r}.") from error


def _by_name(weights: Any, counts: Any) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(weights) + jax.tree.leaves_with_path({"counts": counts})
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
