"""Named signals, which an environment reports in its `info`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from tiers.errors import TaskError, suggest


class AddSignals(gymnasium.Wrapper):
    """Puts signals of your own into `info`. Each is a function of the observation after a step."""

    def __init__(self, env: gymnasium.Env, **signals: Callable[[Any], Any]) -> None:
        super().__init__(env)
        self._signals = signals

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        signals = {name: signal(observation) for name, signal in self._signals.items()}
        return observation, reward, terminated, truncated, info | signals


def read_signals(names: Sequence[str], info: Mapping[str, Any], numpy: Any = np) -> list[Any]:
    """`numpy` is `jax.numpy` in compiled code."""

    def read(name: str) -> Any:
        if name not in info:
            keys = list(map(str, info))
            hint = suggest(name, keys) or f" It has: {', '.join(keys) or 'nothing'}."
            raise TaskError(
                f"The need {name!r} is missing from a step's info.{hint} Have the environment "
                "report it on every step, or add it with tiers.AddSignals."
            )
        try:
            return numpy.asarray(info[name], np.float32).reshape(())
        except (TypeError, ValueError):
            raise TaskError(f"The need {name!r} must be one number, not {info[name]!r}.") from None

    return [read(name) for name in names]
