"""Named signals, which an environment reports in its `info`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from tiers.checks import signature_of
from tiers.errors import OptionError, TaskError, suggest

_GIVEN = "observation", "action", "reward", "info"


class AddSignals(gymnasium.Wrapper):
    """Puts signals of your own into `info`. Each is a function of a step.

    A parameter named observation, action, reward or info gets that. Any other that needs a value
    gets the one in its place in that list.
    """

    def __init__(self, env: gymnasium.Env, **signals: Callable[..., Any]) -> None:
        super().__init__(env)
        self.signal_names = tuple(signals)
        self._signals = [(name, one, *_wanted(name, one)) for name, one in signals.items()]

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        given, extended = (observation, action, reward, info), dict(info)
        for name, signal, places, keywords in self._signals:
            extended[name] = signal(
                *[given[i] for i in places], **{key: given[i] for key, i in keywords}
            )
        return observation, reward, terminated, truncated, extended


def _wanted(name: str, signal: Any) -> tuple[list[int], list[tuple[str, int]]]:
    """Places in `_GIVEN`: of its positional arguments, and of its keywords."""
    if not callable(signal):
        raise OptionError(f"The signal {name!r} must be a function, not {signal!r}.")
    try:
        parameters = [*signature_of(signal).parameters.values()]
    except ValueError:  # A built-in may not say.
        return [0], []
    places, keywords = [], []
    for index, one in enumerate(parameters):
        by_name = _GIVEN.index(one.name) if one.name in _GIVEN else None
        is_needed = one.default is one.empty and one.kind not in (
            one.VAR_POSITIONAL,
            one.VAR_KEYWORD,
        )
        if one.kind is not one.KEYWORD_ONLY and (index == 0 or is_needed) and index < len(_GIVEN):
            places.append(index if by_name is None else by_name)
        elif is_needed and by_name is not None:
            keywords.append((one.name, by_name))
        elif is_needed:
            raise OptionError(
                f"The signal {name!r} asks for {one.name!r}. It can have: {', '.join(_GIVEN)}."
            )
    return places, keywords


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
        except TypeError, ValueError:
            raise TaskError(f"The need {name!r} must be one number, not {info[name]!r}.") from None

    return [read(name) for name in names]
