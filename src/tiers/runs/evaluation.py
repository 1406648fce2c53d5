"""Scoring a policy on the real Gymnasium environment."""

from collections.abc import Iterator
from itertools import count
from statistics import fmean
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tiers.core.agent import Agent, signals_read
from tiers.core.protocols import Diagnosed, optional
from tiers.envs import endings, stepping
from tiers.envs.conventions import declared_signals
from tiers.envs.masks import mask_reader
from tiers.envs.opening import time_limit_of
from tiers.envs.signals import read_signals
from tiers.envs.success import SuccessReader
from tiers.runs.folder import Trained
from tiers.runs.policy import Policy

_SHORTEST_LIMIT, _LONGEST_IF_NONE_ENDED, _MARGIN = 1000, 10_000, 10


class Episode(NamedTuple):
    total: float
    success: bool | None
    length: int
    cut: bool
    figures: dict[str, float]  # the agent's own, and whether each need was met throughout
    ending: tuple[float, bool]  # its last reward, and whether it terminated
    evidence: np.ndarray


def step_limit(agent: Agent, trained: Trained, env: gymnasium.Env) -> int:
    """Past which an episode seems endless."""
    if longest := max(endings.longest_episode(trained.evidence), time_limit_of(env) or 0):
        return max(_MARGIN * longest, _SHORTEST_LIMIT)
    return min(max(2 * trained.steps // agent.envs, _SHORTEST_LIMIT), _LONGEST_IF_NONE_ENDED)


def score(
    policy: Policy, trained: Trained, env: gymnasium.Env, seeds: range, time_limit: int | None
) -> dict[str, Any]:
    episodes = _play(policy, env, seeds, time_limit or step_limit(policy.agent, trained, env))
    return {"seed": trained.seed, "steps": trained.steps, **_means([*episodes], trained.evidence)}


def _play(policy: Policy, env: gymnasium.Env, seeds: range, limit: int) -> Iterator[Episode]:
    """An episode succeeds if the task says so on any of its steps."""
    agent, reader = policy.agent, SuccessReader(env)
    at_target = optional(agent, Diagnosed).at_target
    needs = [*dict.fromkeys([*signals_read(agent), *declared_signals(env)])]
    mask_of = mask_reader(env, agent.layout)
    for seed in seeds:
        observation, info = stepping.begin(env, seed)
        reader.begin(observation)
        policy.reset()
        total, success, most = 0.0, None, -np.inf
        figures: dict[str, Any] = {}
        for length in count(1):
            observation, reward, terminated, truncated, info = stepping.step(
                env, policy(observation, mask_of(info))
            )
            total += reward
            if (flag := reader(observation, reward, terminated, info)) is not None:
                success = success or flag
            for name in needs:
                if name in info and figures.get(f"met_{name}", True):
                    figures[f"met_{name}"] = read_signals([name], info) == [1]
            if at_target and not figures.get("reached_target"):
                figures["reached_target"] = at_target(agent.layout.flatten(observation)[None])[0]
            if terminated or truncated or length == limit:
                break
            most = max(most, reward)
        # The step that paid most stands for all before the last.
        last = agent.layout.flatten(observation)[None]
        near = endings.is_near(agent.layout, agent.spec.goal_spread, last)
        steps = [most, reward], [False, terminated], [False, truncated], [False, *near], [0, length]
        evidence = endings.with_steps(endings.no_evidence(), *map(np.array, steps))
        cut = not (terminated or truncated)
        figures = policy.figures | figures
        yield Episode(total, success, length, cut, figures, (reward, terminated), evidence)


def _means(episodes: list[Episode], evidence: np.ndarray) -> dict[str, float | None]:
    """`evidence` is that of training."""
    totals, flags, lengths, cuts, figures, last_steps, seen = zip(*episodes, strict=True)
    # As in training, silence counts as failure once the task has said anything.
    if not (known := any(flag is not None for flag in flags)):
        rewards, terminated = map(np.array, zip(*last_steps, strict=True))
        known, flags = endings.success_of(np.max([evidence, *seen], 0), rewards, terminated)
    success = fmean(map(bool, flags)) if known else None
    more = {name: fmean(episode.get(name, 0) for episode in figures) for name in figures[0]}
    more |= {"cut": fmean(cuts)} if any(cuts) else {}
    return {"return": fmean(totals), "success": success, "length": fmean(lengths), **more}
