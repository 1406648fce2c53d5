"""A trained run: its policies, its metrics, and their evaluation."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self, overload

import numpy as np

import tiers
from tiers._system.trees import on_host
from tiers.checks import whole_number
from tiers.core.agent import Agent, stride
from tiers.core.catalogue import agent_class
from tiers.core.option_data import code_in, restored
from tiers.core.options import configured, settled
from tiers.core.protocols import Diagnosed, Reported, optional
from tiers.envs.identity import Identity
from tiers.envs.info_goals import with_info_goal
from tiers.envs.opening import EnvLike, Opener, opener_of
from tiers.envs.task import checked_arguments
from tiers.envs.wrappers import refuse_running_statistics
from tiers.errors import RunError, TaskError, log
from tiers.runs.batch_policy import BatchPolicy
from tiers.runs.diagnosis import diagnose
from tiers.runs.evaluation import score
from tiers.runs.folder import Row, RunFolder, Trained
from tiers.runs.migrations import upgraded_options
from tiers.runs.policy import Policy, PolicyProgram
from tiers.spaces.spec import Spec

LARGEST_SEED = 2**32 - 1


class Origin(NamedTuple):
    """What run.json says of where a run came from."""

    env_id: str | None
    env_name: str
    env_kwargs: dict[str, Any]
    reused: Any = None
    identity: Identity = Identity()

    @classmethod
    def of(cls, record: dict[str, Any]) -> Self:
        env_id = None if record["env"] is None else str(record["env"])
        arguments = checked_arguments(record["env_kwargs"])
        name = str(record["env_name"])
        # Of its task, a run of format 1 knows only the id.
        identity = Identity(**record.get("task", {"id": env_id and name}))
        return cls(env_id, name, arguments, record["reused"], identity)

    @property
    def importable(self) -> str | None:
        """The id, unless Gymnasium would import a module for it."""
        return None if ":" in (self.env_id or "") else self.env_id

    def choose_env(self, asked: EnvLike | None, own: EnvLike | None) -> tuple[EnvLike, Any]:
        """The environment to use, and its keywords: the run's, if it is the run's id."""
        if (env := own if asked is None else asked) is None:
            raise RunError(
                "This run trained on a function, an instance or a module:Id, which loading does "
                "not import. Name the environment with --env, or env= in Python."
            )
        ids = [name.rpartition(":")[2] for name in (env, self.env_id) if isinstance(name, str)]
        return env, self.env_kwargs if len(ids) == 2 and ids[0] == ids[1] else {}


@dataclass(frozen=True, eq=False)
class Run:
    """What `train`, `resume` and `load` return."""

    agent: Agent  # with every option resolved
    env: EnvLike | None  # None where a loaded run cannot name its environment
    origin: Origin
    steps: int  # that each seed is meant to reach
    folder: Path | None
    # Read on demand, so that a policy loads whatever has become of metrics.csv.
    read_metrics: Callable[[], list[Row]] = field(repr=False)
    trained: tuple[Trained, ...] = field(repr=False)
    read_best: Callable[[], tuple[Trained, ...]] = field(default=tuple, repr=False)

    @cached_property
    def metrics(self) -> list[Row]:
        """The rows of metrics.csv."""
        return self.read_metrics()

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(item.seed for item in self.trained)

    @overload
    def policy(self, index: int = 0) -> Policy: ...
    @overload
    def policy(self, index: int = 0, *, batch: int) -> BatchPolicy: ...
    def policy(self, index: int = 0, *, batch: int | None = None) -> Any:
        """The policy of `seeds[index]`: for one observation at a time, or for `batch` of them."""
        arguments = self.agent, self._seed(index).weights
        return Policy(*arguments) if batch is None else BatchPolicy(*arguments, batch)

    @property
    def best(self) -> Run:
        """With each seed's policy that did best in the checks of `keep_best`, for its last."""
        if not (kept := self.read_best()):
            raise RunError(
                "This run has kept no best policy. Train with --keep-best, or keep_best=True."
            )
        return replace(self, trained=kept)

    def experience(self, index: int = 0) -> dict[str, Any]:
        """What `seeds[index]` met in training: the states it visited, or the subgoals it set."""
        return optional(self.agent, Reported).experience(self._seed(index).counts)

    def diagnose(self, index: int = 0) -> list[str]:
        """If `seeds[index]` is not succeeding: which level is at fault, and what to try."""
        return diagnose(
            optional(self.agent, Diagnosed).guide,
            self.metrics_by_seed.get(self._seed(index).seed, []),
        )

    @cached_property
    def metrics_by_seed(self) -> dict[int, list[Row]]:
        return by_seed(self.metrics)

    def _repr_html_(self) -> str:
        return tiers.report(self)._repr_html_()

    def _seed(self, index: int) -> Trained:
        return self.trained[whole_number("An index in run.seeds", index, 0, len(self.trained) - 1)]

    def opener(self, env: EnvLike | None, **more: Any) -> Opener:
        """Of `env`, or else the run's own. `more` are keywords for an id."""
        source, arguments = self.origin.choose_env(env, self.env)
        opener = opener_of(source, arguments | more if isinstance(source, str) else None)
        return partial(with_info_goal, opener) if self.agent.spec.goal_in_info else opener

    def check_spaces(self, opened: Any) -> None:
        name = opened.spec.id if opened.spec else type(opened.unwrapped).__name__
        check_same_spaces(self.agent, Spec.of(opened), name)
        refuse_running_statistics(opened)

    def evaluate(
        self,
        episodes: int = 100,
        seed: int = 0,
        env: EnvLike | None = None,
        time_limit: int | None = None,
    ) -> dict[str, Any]:
        """Each seed's means on the Gymnasium environment, episode i from `reset(seed=seed + i)`.

        Episodes are cut at `time_limit` steps: by default, only those that seem endless.
        """
        episodes = whole_number("episodes", episodes, 1, 10**6)
        seed = whole_number("seed", seed, 0, LARGEST_SEED)
        asked = time_limit is not None and whole_number("time_limit", time_limit, 1, 10**9)
        with self.opener(env)() as opened:
            source = self.env if env is None else env
            name = source if isinstance(source, str) else type(opened.unwrapped).__name__
            self.check_spaces(opened)
            scores, program = [], PolicyProgram(self.agent)
            for item in self.trained:
                policy = Policy(self.agent, item.weights, program)
                scores.append(score(policy, item, opened, range(seed, seed + episodes), asked))
        if not asked and any("cut" in row for row in scores):
            log.warning(
                "%s has no time limit, and episodes that seemed endless were cut. To choose where, "
                "give --time-limit, or time_limit= in Python.",
                name,
            )
        return {"env": name, "agent": self.agent.name, "episodes": episodes, "seeds": scores}


def by_seed(metrics: list[Row]) -> dict[int, list[Row]]:
    rows: dict[int, list[Row]] = {}
    for row in metrics:
        rows.setdefault(row["seed"], []).append(row)
    return rows


def check_same_spaces(agent: Agent, spec: Spec, env_name: str) -> None:
    ours, theirs = ((x.observations.without_text, x.actions) for x in (agent.spec, spec))
    if ours != theirs:
        raise TaskError(f"{env_name} has other spaces than the environment of this run.")


class Saved(NamedTuple):
    """run.json, checked."""

    record: dict[str, Any]
    agent: Agent
    origin: Origin
    steps: int
    seeds: tuple[int, ...]

    @classmethod
    def read(cls, folder: RunFolder, given: Any = None, must_be_it: bool = True) -> Self:
        """`given` is an agent or its class, from which any code comes."""
        with folder.read_record() as record:
            name, options = record["agent"], upgraded_options(record["agent"], record["options"])
            agent = restored({"agent": name, **options}, given, [*code_in(given)])
            if isinstance(agent, dict):
                agent = configured(agent_class(agent.pop("agent")), agent)
            kind = given if isinstance(given, type) else type(given)
            if must_be_it and given is not None and kind not in map(type, code_in(agent)):
                raise RunError(f"{folder.path} was trained by {name}, not by {kind.__name__}.")
            return cls(
                record,
                settled(replace(agent, spec=Spec.from_json(record["spec"]))),
                Origin.of(record),
                whole_number("steps", record["steps"], 1, 2e9),
                tuple(
                    whole_number("A seed", seed, 0, 2 * LARGEST_SEED) for seed in record["seeds"]
                ),
            )


def load(path: str | Path, agent: Any = None) -> Run:
    """Opens a run folder. It imports and runs nothing that the folder names.

    So for a run with code of yours, `agent` is its class, or an agent whose options hold that code.
    The saved options apply.
    """
    saved = Saved.read(folder := RunFolder(path), agent)
    with folder.blaming_record():
        learners, replay = on_host((agent := saved.agent).init(np.random.default_rng(0)))
        counts = optional(agent, Reported).counts(learners, replay)
        like = on_host((agent.policy_parameters(learners, training=False), counts))
    trained = tuple(folder.read_policy(seed, *like) for seed in saved.seeds)
    reached = {item.seed: item.steps for item in trained}
    read = partial(folder.read_metrics, reached, stride(agent), saved.steps)

    def read_best() -> tuple[Trained, ...]:
        kept = (folder.read_best(seed, *like) for seed in saved.seeds)
        return tuple(best.trained for best in kept if best)

    place = saved.origin.importable, saved.origin, saved.steps, folder.path
    return Run(agent, *place, read, trained, read_best)
