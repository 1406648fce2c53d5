"""Gymnasium environments that write what happens to them into rows of an array, the *step buffer*.

A row holds the observation before and after any reset, the signals, and then reward, terminated,
truncated, has_success and is_success. Worker processes import this, so it does not import JAX.
"""

import struct
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tiers.envs import stepping
from tiers.envs.masks import NothingAllowed, mask_reader
from tiers.envs.opening import Opener, sharing_programs
from tiers.envs.signals import read_signals
from tiers.envs.success import SuccessReader
from tiers.spaces.actions import BoxActions, DiscreteActions
from tiers.spaces.observations import Observations

SCALARS = 5
_FLAGS = struct.Struct("4f")


class Wiring(NamedTuple):
    """All that an environment's slot knows of the run."""

    opener: Opener
    layout: Observations
    actions: BoxActions | DiscreteActions
    signal_names: tuple[str, ...]
    registered: dict[str, Any]  # the task's entry in Gymnasium's registry, which a worker may lack


def step_buffer_width(layout: Observations, signal_names: Sequence[str]) -> int:
    return 2 * layout.size + len(signal_names) + SCALARS


class VectorEnv:
    """One environment for each seed, stepped in turn. `stack` closes them."""

    def __init__(
        self, wiring: Wiring, seeds: Sequence[int], step_buffer: np.ndarray, stack: ExitStack
    ) -> None:
        with sharing_programs():
            self._slots = [
                _Slot(stack.enter_context(wiring.opener()), wiring, seed, row)
                for seed, row in zip(seeds, step_buffer, strict=True)
            ]

    def step(self, choices: np.ndarray, cuts: np.ndarray) -> None:
        """Where `cuts` is set, the episode is truncated after this step."""
        for index, cut in enumerate(cuts.tolist()):
            self._slots[index].step(choices[index], cut)


class _Slot:
    def __init__(self, env: gymnasium.Env, wiring: Wiring, seed: int, row: np.ndarray) -> None:
        self._env, self._read_success, self._decode = (
            env,
            SuccessReader(env),
            wiring.actions.decoder(),
        )
        size = wiring.layout.size
        self._arrival, self._departure, self._signals, self._reward, flags = np.split(
            row, [size, 2 * size, -SCALARS, 1 - SCALARS]
        )
        self._arrive, self._depart = map(wiring.layout.writer, (self._arrival, self._departure))
        self._mask, self._read_mask = wiring.layout.mask, mask_reader(env, wiring.layout)
        self._flags = flags.data
        self._signal_names = wiring.signal_names
        self._reset(seed)

    def step(self, choice: np.ndarray, cut: int) -> None:
        observation, reward, terminated, truncated, info = stepping.step(
            self._env, self._decode(choice)
        )
        truncated = truncated or bool(cut)
        self._arrive(observation)
        if self._mask and not terminated:
            self._write_mask(self._arrival, info, truncated)
        is_success = self._read_success(observation, reward, terminated, info)
        if self._signal_names:
            self._signals[:] = read_signals(self._signal_names, info)
        self._reward[...] = reward
        _FLAGS.pack_into(
            self._flags, 0, terminated, truncated, is_success is not None, bool(is_success)
        )
        if terminated or truncated:
            self._reset(None)
        else:
            self._departure[:] = self._arrival

    def _reset(self, seed: int | None) -> None:
        observation, info = stepping.begin(self._env, seed)
        self._depart(observation)
        self._write_mask(self._departure, info, False)
        self._read_success.begin(observation)

    def _write_mask(self, observation: np.ndarray, info: Any, is_last: bool) -> None:
        with suppress(*[NothingAllowed] * is_last):
            if (mask := self._read_mask(info)) is not None:
                observation[self._mask] = mask
