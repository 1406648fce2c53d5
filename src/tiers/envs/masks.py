"""Action masks, from `info["action_mask"]` or a method `action_masks()`."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from tiers.envs import stepping
from tiers.errors import TaskError
from tiers.spaces.observations import Observations

KEY, METHOD = "action_mask", "action_masks"


def has_mask(env: gymnasium.Env) -> bool:
    if not isinstance(actions := env.action_space, gymnasium.spaces.Discrete):
        return False
    read, info = _reader(env, int(actions.n)), stepping.begin(env, stepping.SEEDS[0])[1]
    if read(info) is not None:
        return True
    try:
        return env.step(int(actions.start))[4].get(KEY) is not None
    except Exception:  # The task's trial names any fault in its interface.
        return False


def mask_reader(env: gymnasium.Env, layout: Observations) -> Callable[[Mapping[str, Any]], Any]:
    """From the latest info to the mask: None if there is none, or if the layout has no use for it.

    An episode's last step need allow nothing, so it is not to be asked about that.
    """
    return _reader(env, layout.parts[-1].size) if layout.mask else lambda info: None


def obedient(env: gymnasium.Env, masked: bool | None = None) -> gymnasium.Env:
    """For probes with random actions, which must not take a masked one either."""
    return _Obedient(env) if (has_mask(env) if masked is None else masked) else env


class _Obedient(gymnasium.Wrapper):
    def reset(self, **keywords: Any) -> Any:
        observation, self._info = self.env.reset(**keywords)
        return observation, self._info

    def step(self, action: Any) -> Any:
        actions: Any = self.action_space
        if (mask := _reader(self.env, int(actions.n))(self._info)) is not None:
            allowed = actions.start + np.flatnonzero(mask)
            action = int(action if action in allowed else allowed[action % len(allowed)])
        *outcome, self._info = self.env.step(action)
        return *outcome, self._info


def _reader(env: gymnasium.Env, size: int) -> Callable[[Mapping[str, Any]], Any]:
    method = env.get_wrapper_attr(METHOD) if env.has_wrapper_attr(METHOD) else None

    def read(info: Mapping[str, Any]) -> Any:
        mask = info.get(KEY)
        mask = method() if mask is None and callable(method) else mask
        return None if mask is None else checked_mask(mask, (size,))

    return read


def checked_mask(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    values = np.asarray(mask)
    if values.shape != shape or values.dtype.kind not in "biuf":
        raise TaskError(
            f"An action mask must have a flag for each of the {shape[-1]} actions, in an array of "
            f"shape {shape}, not {mask!r:.80}."
        )
    flags = values == 1
    if (flags != values).any():
        raise TaskError(f"An action mask must hold only 0 and 1, not {mask!r:.80}.")
    if not flags.any(-1).all():
        raise NothingAllowed("An action mask allows no action. Allow one, or end the episode.")
    return flags


class NothingAllowed(TaskError):
    """Which is no fault once an episode has ended."""
