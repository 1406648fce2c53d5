"""Scoring a policy on the real Gymnasium environment."""

from itertools import count
from statistics import fmean
from typing import NamedTuple

import gymnasium
import numpy as np

from tiers.envs.signals import read_signals
from tiers.envs.verdicts import Judge
from tiers.running.policy import Policy

FALLBACK_TIME_LIMIT = 1000


class Episode(NamedTuple):
    total: float
    success: bool | None
    length: int
    figures: dict[str, float]  # the agent's own, and whether each need was met throughout


def play(policy: Policy, env: gymnasium.Env, seed: int, time_limit: int) -> Episode:
    """An episode succeeds if the task says so on any of its steps."""
    judge = Judge(env)
    observation, _ = env.reset(seed=seed)
    policy.reset()
    judge.begin(observation)
    total, success = 0.0, None
    met: dict[str, float] = {}
    for length in count(1):
        observation, reward, terminated, truncated, info = env.step(policy(observation))
        total += np.asarray(reward).item()
        if (verdict := judge(observation, terminated, info)) is not None:
            success = success or verdict
        for name in policy.agent.signal_names:
            if name in info:
                met[f"met_{name}"] = met.get(f"met_{name}", True) and read_signals(
                    [name], info
                ) == [1]
        if terminated or truncated or length == time_limit:
            break
    return Episode(total, success, length, policy.figures | met)


def summarise(episodes: list[Episode]) -> dict[str, float | None]:
    totals, verdicts, lengths, figures = zip(*episodes, strict=True)
    # As in training, silence counts as failure once the task has given any verdict.
    judged = any(verdict is not None for verdict in verdicts)
    success = fmean(map(bool, verdicts)) if judged else None
    more = {name: fmean(episode.get(name, 0) for episode in figures) for name in figures[0]}
    return {"return": fmean(totals), "success": success, "length": fmean(lengths), **more}
