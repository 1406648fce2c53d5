"""A hierarchy whose lower levels can serve under new upper ones."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from tiers.agents.base import Agent
from tiers.agents.options import option


@dataclass(frozen=True, kw_only=True)
class Reusable(Agent):
    frozen_levels: int = option(0, "how many of the reused levels stay as they are", 0, 5)

    @property
    def frozen(self) -> int:
        return self.frozen_levels

    @abstractmethod
    def lower_options(self, levels: int) -> dict[str, Any]:
        """The options without which this agent's lowest `levels` would mean something else."""

    @abstractmethod
    def adopt(self, learners: Any, saved: Any, levels: int) -> Any:
        """`learners` with the lowest `levels` of `saved`. Both are in NumPy."""
