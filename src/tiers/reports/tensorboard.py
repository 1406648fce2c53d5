"""Metrics for TensorBoard."""

from pathlib import Path
from typing import Any, Self

from tiers.errors import OptionError
from tiers.training.train import Progress


class TensorBoard:
    """A callback for `train` that logs each seed under `folder`. Use it in a `with` statement."""

    def __init__(self, folder: str | Path) -> None:
        try:
            from tensorboard.summary import Writer
        except ImportError as error:
            raise OptionError(
                """This needs TensorBoard. In tiers' folder, run: pip install ".[tensorboard]\""""
            ) from error
        self._open, self._folder = Writer, Path(folder).expanduser()
        self._writers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._writers:
            self._writers.popitem()[1].close()

    def __call__(self, progress: Progress) -> None:
        if progress.seed not in self._writers:
            self._writers[progress.seed] = self._open(str(self._folder / f"seed-{progress.seed}"))
        writer = self._writers[progress.seed]
        for name, value in progress.metrics.items():
            if value is not None and name not in ("seed", "steps"):
                writer.add_scalar(name, value, progress.steps)
        writer.flush()
