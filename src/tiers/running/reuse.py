"""Starting a run from the lower levels of a saved one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from tiers.agents.base import Agent
from tiers.agents.reusable import Reusable
from tiers.checks import whole_number
from tiers.errors import OptionError, TaskError
from tiers.running import loop
from tiers.running.folder import RunFolder
from tiers.running.run import Saved


@dataclass(frozen=True)
class Reuse:
    folder: RunFolder
    lender: Reusable
    seeds: tuple[int, ...]
    levels: int

    @classmethod
    def of(cls, path: str | Path | None, levels: int | None, agent: Any) -> Self | None:
        frozen = agent.frozen if isinstance(agent, Agent) else 0
        if path is None:
            if levels is not None or frozen:
                raise OptionError("reuse_levels and frozen_levels need a run to reuse.")
            return None
        saved = Saved.read(folder := RunFolder(path))
        if not isinstance(saved.agent, Reusable) or type(agent) is not type(saved.agent):
            raise OptionError(
                f"Levels pass between two runs of hac, hierq, hdqn or hiro, and {path} is "
                f"{saved.agent.name}. Train the same hierarchy on both."
            )
        most = min(max(saved.agent.depth - 1, 1), agent.depth - 1)
        if not most:
            raise OptionError("Reuse needs a new level to train on top. Raise levels.")
        levels = whole_number("reuse_levels", most if levels is None else levels, 1, most)
        whole_number("frozen_levels, which are among those reused,", frozen, 0, levels)
        return cls(folder, saved.agent, saved.seeds, levels)

    def imposed_on(self, agent: Agent) -> Agent:
        """The agent with the options that give the reused levels their meaning."""
        options = self.lender.lower_options(self.levels)
        for name in sorted(options.keys() & agent.given.keys()):
            if agent.given[name] != options[name]:
                raise OptionError(f"{name} comes from the reused run. Leave it unset.")
        return type(agent)(**agent.given | options)

    def check(self, agent: Agent, task_name: str) -> None:
        if agent.spec != self.lender.spec:
            raise TaskError(
                f"The levels of {self.folder.path} learned on other spaces than those of "
                f"{task_name}. Reuse needs the same observations and actions."
            )
        if not self._fits(agent):
            raise TaskError(
                f"The levels of {self.folder.path} do not fit this agent: its goal has another "
                "number of entries or of angles. Give both runs goals of one shape."
            )

    def _fits(self, agent: Agent) -> bool:
        learners, _ = agent.init(np.random.default_rng(0))
        try:
            lent = self.lend(agent, learners, 0)
        except ValueError:  # Levels of two shapes make no stack.
            return False
        return jax.tree.map(np.shape, lent) == jax.tree.map(np.shape, learners)

    def lend(self, agent: Any, learners: Any, index: int) -> Any:
        """The new run's seeds take the saved ones in turn."""
        like = loop.initial_state(self.lender, np.random.default_rng(0))._replace(memory=None)
        saved = self.folder.read_checkpoint(self.seeds[index % len(self.seeds)], like, None)
        return agent.adopt(learners, saved.state.learners, self.levels)
