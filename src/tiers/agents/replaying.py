"""What the agents that train networks from replay share: their options and update schedule."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.agents.base import Agent
from tiers.agents.options import option
from tiers.errors import OptionError
from tiers.learners.descent import Descent
from tiers.memory.ring import Replay


@dataclass(frozen=True, kw_only=True)
class Replaying(Agent):
    hidden: tuple[int, ...] = option((64, 64), "widths of the hidden layers", 1, 4096)
    batch: int = option(128, "transitions in one update", 1, 65_536)
    updates_per_step: float = option(1.0, "updates for each environment step", 0, 1000)
    early_updates: int = option(0, "extra updates, one a step from when learning starts", 0, 10**9)
    warmup: int = option(1000, "steps of random actions before learning starts", 0, 10**9)
    replay: int = option(200_000, "rows that each level remembers", 1, 10**7)
    decay_updates: int = option(0, "updates by which step sizes have halved; 0 is never", 0, 10**9)
    averaging: float = option(
        0.002, "how fast the kept policy follows training; 1 is at once", 1e-6
    )
    target_rate: float = option(0.01, "how fast target networks follow; 1 means none", 1e-6)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.spec is not None and self.replay < self.envs * self.rollout:
            raise OptionError(
                f"replay ({self.replay:,}) must hold one rollout of every environment "
                f"({self.envs * self.rollout:,} rows). Raise it, or lower envs or rollout."
            )

    @property
    def update_rates(self) -> tuple[float, ...]:
        """For each level, its updates per environment step."""
        return (self.updates_per_step,)

    @property
    def descent(self) -> Descent:
        return Descent(self.decay_updates, self.target_rate, self.averaging)

    @property
    def capacity(self) -> int:
        """Rows in each ring."""
        return self.replay // self.envs

    def rings_of(self, example: Any) -> Replay[Any]:
        return Replay(example, len(self.update_rates), self.envs, self.capacity)

    def updates_due(self, owed: Array, steps: Array, has_data: Array) -> tuple[Array, Array]:
        """Each level's updates for this round, and the fraction of one that is left over."""
        # A level without data takes no update at all: even a zero gradient would move Adam.
        earned: Any = np.array(self.update_rates, np.float32) * (self.envs * self.rollout)
        if self.early_updates:
            earned = earned + (steps - self.warmup < self.early_updates) * np.float32(
                self.envs * self.rollout
            )
        learns = np.arange(len(self.update_rates)) >= self.frozen
        owed += ((steps >= self.warmup) & has_data & learns) * earned
        counts = owed.astype(jnp.int32)
        return counts, owed - counts
