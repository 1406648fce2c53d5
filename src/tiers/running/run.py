"""A trained run: its policies, its metrics, and their evaluation."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from tiers.agents import agent_class
from tiers.agents.base import Agent
from tiers.checks import whole_number
from tiers.envs.opening import EnvLike, Opener, opener_of, time_limit_of
from tiers.envs.spaces import Spec
from tiers.envs.task import checked_arguments
from tiers.errors import RunError, TaskError, log
from tiers.running.diagnosis import diagnose
from tiers.running.evaluation import FALLBACK_TIME_LIMIT, play, summarise
from tiers.running.folder import Row, RunFolder, Trained
from tiers.running.policy import Policy

LARGEST_SEED = 2**32 - 1


@dataclass(frozen=True, eq=False)
class Run:
    """What `train`, `resume` and `load` return."""

    agent: Agent  # with every option resolved
    env: EnvLike | None  # None where a loaded run cannot name its environment
    env_kwargs: dict[str, Any]
    steps: int  # that each seed is meant to reach
    folder: Path | None
    # Read on demand, so that a policy loads whatever has become of metrics.csv.
    read_metrics: Callable[[], list[Row]] = field(repr=False)
    trained: tuple[Trained, ...] = field(repr=False)
    env_id: str | None = None  # as it was saved, even where loading would not import it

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
        """What `seeds[index]` met in training: the states it visited, or the subgoals it set."""
        return self.agent.experience(self._seed(index).counts)

    def diagnose(self, index: int = 0) -> list[str]:
        """If `seeds[index]` is not succeeding: which level is at fault, and what to try."""
        return diagnose(self.agent, self.metrics_by_seed.get(self._seed(index).seed, []))

    @cached_property
    def metrics_by_seed(self) -> dict[int, list[Row]]:
        rows: dict[int, list[Row]] = {}
        for row in self.metrics:
            rows.setdefault(row["seed"], []).append(row)
        return rows

    def _seed(self, index: int) -> Trained:
        return self.trained[whole_number("An index in run.seeds", index, 0, len(self.trained) - 1)]

    def opener(self, env: EnvLike | None, **more: Any) -> Opener:
        """Of `env`, or else the run's own. `more` are keywords for an id."""
        source, arguments = choose_env(env, self.env, self.env_id, self.env_kwargs)
        return opener_of(source, arguments | more if isinstance(source, str) else None)

    def check_spaces(self, opened: Any) -> None:
        if Spec.of(opened) != self.agent.spec:
            name = opened.spec.id if opened.spec else type(opened.unwrapped).__name__
            raise TaskError(f"{name} has other spaces than the environment of this run.")

    def evaluate(
        self, episodes: int = 100, seed: int = 0, env: EnvLike | None = None
    ) -> dict[str, Any]:
        """Each seed's means on the Gymnasium environment, episode i from `reset(seed=seed + i)`."""
        episodes = whole_number("episodes", episodes, 1, 10**6)
        seed = whole_number("seed", seed, 0, LARGEST_SEED)
        with self.opener(env)() as opened:
            source = self.env if env is None else env
            name = source if isinstance(source, str) else type(opened.unwrapped).__name__
            self.check_spaces(opened)
            if (limit := time_limit_of(opened)) is None:
                limit = FALLBACK_TIME_LIMIT
                log.warning(
                    "%s has no time limit, so evaluation stops episodes at %d steps.", name, limit
                )
            scores = []
            for item in self.trained:
                policy = Policy(self.agent, item.weights)
                played = [play(policy, opened, seed + i, limit) for i in range(episodes)]
                scores.append({"seed": item.seed, "steps": item.steps, **summarise(played)})
        return {"env": name, "agent": self.agent.name, "episodes": episodes, "seeds": scores}


def choose_env(
    asked: EnvLike | None, own: EnvLike | None, own_id: str | None, arguments: dict[str, Any]
) -> tuple[EnvLike, dict[str, Any]]:
    """The environment to use, and its keywords: the run's, if it is the run's environment."""
    if asked is None and own is None:
        raise RunError(
            "This run trained on a function, an instance or a module:Id, which loading does "
            "not import. Name the environment with --env, or env= in Python."
        )
    if own is not None and asked is None:
        return own, arguments
    assert asked is not None
    ids = [name.rpartition(":")[2] for name in (asked, own_id or own) if isinstance(name, str)]
    return asked, arguments if len(ids) == 2 and ids[0] == ids[1] else {}


class Saved(NamedTuple):
    """run.json, checked."""

    record: dict[str, Any]
    agent: Agent
    env_id: str | None
    env_kwargs: dict[str, Any]
    steps: int
    seeds: tuple[int, ...]

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        with folder.read_record() as record:
            agent = agent_class(record["agent"])(**record["options"])
            return cls(
                record,
                replace(agent, spec=Spec.from_json(record["spec"])),
                None if record["env"] is None else str(record["env"]),
                checked_arguments(record["env_kwargs"]),
                whole_number("steps", record["steps"], 1, 2e9),
                tuple(
                    whole_number("A seed", seed, 0, 2 * LARGEST_SEED) for seed in record["seeds"]
                ),
            )

    @property
    def env(self) -> str | None:
        # Gymnasium would import the module of a module:Id.
        return None if ":" in (self.env_id or "") else self.env_id


def load(path: str | Path) -> Run:
    """Opens a run folder. It imports and runs nothing that the folder names."""
    saved = Saved.read(folder := RunFolder(path))
    with folder.read_record():
        learners, memory = (agent := saved.agent).init(np.random.default_rng(0))
        like = agent.acting(learners, training=False), agent.counts(learners, memory)
    trained = tuple(folder.read_policy(seed, *like) for seed in saved.seeds)
    reached = {item.seed: item.steps for item in trained}
    read = partial(folder.read_metrics, reached, agent.stride, saved.steps)
    env = saved.env, saved.env_kwargs
    return Run(agent, *env, saved.steps, folder.path, read, trained, saved.env_id)
