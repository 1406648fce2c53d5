"""A trained run: its policies, its metrics, and their evaluation."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tiers.agents import agent_class
from tiers.agents.base import Agent
from tiers.checks import whole_number
from tiers.envs.spaces import Spec
from tiers.envs.task import EnvLike, opener_of, time_limit_of
from tiers.errors import RunError, TaskError
from tiers.running.evaluation import FALLBACK_TIME_LIMIT, play, summarise
from tiers.running.folder import Row, RunFolder
from tiers.running.policy import Policy

LARGEST_SEED = 2**32 - 1


class Trained(NamedTuple):
    seed: int
    steps: int
    weights: Any
    counts: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Run:
    """What `train` and `load` return."""

    agent: Agent  # with every option resolved
    env: EnvLike | None  # None where a loaded run cannot name its environment
    folder: Path | None
    # Read on demand, so that a policy loads whatever has become of metrics.csv.
    read_metrics: Callable[[], list[Row]] = field(repr=False)
    trained: tuple[Trained, ...] = field(repr=False)

    @cached_property
    def metrics(self) -> list[Row]:
        """The rows of metrics.csv."""
        return self.read_metrics()

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(item.seed for item in self.trained)

    def policy(self, index: int = 0) -> Policy:
        """The policy of `seeds[index]`."""
        return Policy(self.agent, self._seed(index).weights)

    def experience(self, index: int = 0) -> dict[str, Any]:
        """What `seeds[index]` met in training: its `visits`, and for h-DQN its subgoals' fate."""
        return self.agent.experience(self._seed(index).counts)

    def _seed(self, index: int) -> Trained:
        return self.trained[whole_number("An index in run.seeds", index, 0, len(self.trained) - 1)]

    def evaluate(
        self, episodes: int = 100, seed: int = 0, env: EnvLike | None = None
    ) -> dict[str, Any]:
        """Each seed's means on the Gymnasium environment, episode i from `reset(seed=seed + i)`."""
        episodes = whole_number("episodes", episodes, 1, 10**6)
        seed = whole_number("seed", seed, 0, LARGEST_SEED)
        if (source := self.env if env is None else env) is None:
            raise RunError(
                "This run trained on a function, an instance or a module:Id, which loading does "
                "not import. Name the environment with --env, or env= in Python."
            )
        with opener_of(source)() as opened:
            name = source if isinstance(source, str) else type(opened.unwrapped).__name__
            if Spec.of(opened) != self.agent.spec:
                raise TaskError(f"{name} has other spaces than the environment of this run.")
            if (limit := time_limit_of(opened)) is None:
                limit = FALLBACK_TIME_LIMIT
                logging.getLogger("tiers").warning(
                    "%s has no time limit, so evaluation stops episodes at %d steps.", name, limit
                )
            scores = []
            for item in self.trained:
                policy = Policy(self.agent, item.weights)
                played = [play(policy, opened, seed + i, limit) for i in range(episodes)]
                scores.append({"seed": item.seed, "steps": item.steps, **summarise(played)})
        return {"env": name, "agent": self.agent.name, "episodes": episodes, "seeds": scores}


def load(path: str | Path) -> Run:
    """Opens a run folder. It imports and runs nothing that the folder names."""
    folder = RunFolder(path)
    with folder.read_record() as record:
        agent = agent_class(record["agent"])(**record["options"])
        agent = replace(agent, spec=Spec.from_json(record["spec"]))
        learners = agent.init(np.random.default_rng(0))[0]
        like = agent.acting(learners, training=False), agent.counts(learners)
        seeds = [seed for seed in record["seeds"] if folder.has_weights(seed)]
        # Gymnasium would import the module of a module:Id.
        env = record["env"] if isinstance(record["env"], str) and ":" not in record["env"] else None
    if not seeds:
        raise RunError(f"{folder.path} holds no weights: its training stopped before it saved any.")
    if missing := sorted(set(record["seeds"]) - set(seeds)):
        logging.getLogger("tiers").warning("%s has no weights for seeds %s.", folder.path, missing)
    trained = tuple(Trained(seed, *folder.read_weights(seed, *like)) for seed in seeds)
    return Run(agent, env, folder.path, folder.read_metrics, trained)
