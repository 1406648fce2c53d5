"""Scoring a policy on the real Gymnasium environment."""

from itertools import count
from statistics import fmean
from typing import NamedTuple

import gymnasium
import numpy as np

from tiers.envs.verdicts import judge_of
from tiers.running.policy import Policy

FALLBACK_TIME_LIMIT = 1000


class Episode(NamedTuple):
    total: float
    success: bool | None
    length: int


def play(policy: Policy, env: gymnasium.Env, seed: int, time_limit: int) -> Episode:
    """An episode succeeds if the task says so on any of its steps."""
    judge = judge_of(env)
    observation, _ = env.reset(seed=seed)
    policy.reset()
    total, success = 0.0, None
    for length in count(1):
        observation, reward, terminated, truncated, info = env.step(policy(observation))
        total += np.asarray(reward).item()
        if (verdict := judge(terminated, info)) is not None:
            success = success or verdict
        if terminated or truncated or length == time_limit:
            break
    return Episode(total, success, length)


def summarise(episodes: list[Episode]) -> dict[str, float | None]:
    totals, verdicts, lengths = zip(*episodes, strict=True)
    # As in training, silence counts as failure once the task has given any verdict.
    judged = any(verdict is not None for verdict in verdicts)
    success = fmean(map(bool, verdicts)) if judged else None
    return {"return": fmean(totals), "success": success, "length": fmean(lengths)}
