"""Checking each seed's policy now and then, and keeping the one that did best."""

from contextlib import ExitStack
from functools import cached_property

import gymnasium

from tiers.core.agent import stride
from tiers.core.protocols import Diagnosed, optional
from tiers.runs.evaluation import score
from tiers.runs.folder import Best, RunFolder, Trained
from tiers.runs.policy import Policy
from tiers.training.plan import Plan

_CHECKS, _EPISODES = 20, 20
# Below the seeds of training's episodes, and far above those of evaluation's.
_FIRST_SEED = 2**29


class BestKeeper:
    """`stack` closes its environment."""

    def __init__(self, plan: Plan, folder: RunFolder | None, stack: ExitStack) -> None:
        self._plan, self._folder, self._stack = plan, folder, stack
        self.kept: dict[int, Best] = {}

    def recall(self, latest: Trained) -> None:
        """What an earlier part of the run has kept."""
        best = self._folder and self._folder.read_best(latest.seed, latest.weights, latest.counts)
        if best:
            self.kept[latest.seed] = best

    def consider(self, trained: Trained, policy: Policy) -> None:
        agent, total = self._plan.agent, self._plan.steps
        if trained.steps * _CHECKS // total == (trained.steps - stride(agent)) * _CHECKS // total:
            return
        row = score(policy, trained, self._env, range(_FIRST_SEED, _FIRST_SEED + _EPISODES), None)
        needs = optional(agent, Diagnosed).guide.needs
        found = [min(row.get(f"met_{name}", 0), 1 - slack) for name, slack in needs]
        found += [row.get("reached_target", row["success"]) or 0, row["return"]]
        # Of equals, the later has learned more.
        if trained.seed not in self.kept or found >= self.kept[trained.seed].score:
            self.kept[trained.seed] = best = Best(trained, found)
            if self._folder:
                self._folder.save_best(best)

    @cached_property
    def _env(self) -> gymnasium.Env:
        return self._stack.enter_context(self._plan.task.open())
