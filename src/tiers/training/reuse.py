"""Starting a run from the lower levels of a saved one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from tiers.checks import whole_number
from tiers.core.agent import Agent
from tiers.core.options import configured, given
from tiers.core.protocols import Diagnosed, Reusable, optional
from tiers.errors import OptionError, TaskError
from tiers.runs.folder import RunFolder
from tiers.runs.run import Saved
from tiers.training.loop import Loop


@dataclass(frozen=True)
class Reuse:
    folder: RunFolder
    lender: Agent
    seeds: tuple[int, ...]
    levels: int

    @classmethod
    def of(cls, path: str | Path | None, levels: int | None, agent: Any) -> Self | None:
        frozen = getattr(agent, "frozen_levels", 0)
        if path is None:
            if levels is not None or frozen:
                raise OptionError("reuse_levels and frozen_levels need a run to reuse.")
            return None
        saved = Saved.read(folder := RunFolder(path), agent, must_be_it=False)
        if not isinstance(saved.agent, Reusable) or not isinstance(agent, type(saved.agent)):
            raise OptionError(
                f"Levels pass between two runs of hac, hierq, hdqn, hiro or planner, and {path} is "
                f"{saved.agent.name}. Train the same hierarchy on both."
            )
        theirs, ours = (optional(one, Diagnosed).guide.depth for one in (saved.agent, agent))
        most = min(max(theirs - 1, 1), ours - 1)
        if not most:
            raise OptionError("Reuse needs a new level to train on top. Raise levels.")
        levels = whole_number("reuse_levels", most if levels is None else levels, 1, most)
        whole_number("frozen_levels, which are among those reused,", frozen, 0, levels)
        return cls(folder, saved.agent, saved.seeds, levels)

    def imposed_on(self, agent: Any) -> Agent:
        """The agent with the options that give the reused levels their meaning."""
        options = agent.lower_options(self.lender, self.levels)
        for name in sorted(options.keys() & given(agent).keys() - {"levels"}):
            if getattr(agent, name) != options[name]:
                raise OptionError(f"{name} comes from the reused run. Leave it unset.")
        return configured(agent, options)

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
        except AttributeError, ValueError:  # Levels of two shapes make no stack.
            return False
        return jax.tree.map(np.shape, lent) == jax.tree.map(np.shape, learners)

    def lend(self, agent: Any, learners: Any, index: int) -> Any:
        """The new run's seeds take the saved ones in turn."""
        like = Loop(self.lender).blank_state(np.random.default_rng(0))._replace(replay=None)
        saved = self.folder.read_checkpoint(self.seeds[index % len(self.seeds)], like, None)
        return agent.adopt(learners, saved.state.learners, self.levels)
