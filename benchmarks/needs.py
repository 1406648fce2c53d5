"""PPO, TD3, TLA and Needs, on seeds that no setting was tuned on.

`needs.py returns` runs studies/needs.toml, with quicker scoring than `tiers study` has. `needs.py
ranked` tries every order of Courier's needs. Each prints tables and writes every seed to results/.
Rows already there are kept, so delete the file to measure again.
"""

import argparse
from dataclasses import replace
from functools import cache, partial
from itertools import permutations
from statistics import fmean

import gymnasium
import jax
import numpy as np
from tables import measure_missing, settings_of, with_interval

import tiers
from tiers.presets import all_presets
from tiers.reports.statistics import interquartile_mean
from tiers.runs.policy import next_choice
from tiers.tasks.classic.courier import NEEDS

PENDULUM, OPTIMUM = "Pendulum-v1", -135.5
HEADLINES = "td3", "ours: plain", "ours: three levels", "tla", "needs on tla"


@cache
def pendulum_starts():
    env = gymnasium.make(PENDULUM).unwrapped
    return np.array([(env.reset(seed=seed), env.state)[1] for seed in range(1000)]).T


@cache
def batched(agent):
    return jax.jit(jax.vmap(partial(next_choice, agent), (None, 0, 0, None)))


def on_pendulum(policy):
    """What `run.evaluate(1000)` gives, sooner: Gymnasium's own code steps all starts at once."""
    env, agent = gymnasium.make(PENDULUM).unwrapped, policy.agent
    env.state = pendulum_starts()
    carry = jax.tree.map(lambda leaf: np.stack([leaf] * 1000), agent.start())
    observations, total = env._get_obs(), 0
    for step in range(200):
        carry, choices = batched(agent)(policy.weights, carry, observations.T, step == 0)
        observations, rewards, *_ = env.step(env.max_torque * np.array(choices).T)
        total += rewards.mean()
    carry = jax.device_get(carry)
    episodes = [
        agent.episode_figures(jax.tree.map(lambda x, i=i: x[i], carry)) for i in range(1000)
    ]
    return {"return": total} | {name: fmean(e[name] for e in episodes) for name in episodes[0]}


def measure_return(job):
    env, name, seed = job
    setting = settings_of("needs")[env, name]
    run = tiers.train(setting.agent, env, steps=setting.steps, seed=seed)
    score = (
        on_pendulum(run.policy()) if env == PENDULUM else run.evaluate(setting.episodes)["seeds"][0]
    )
    area = fmean(row["return"] for row in run.metrics if row["episodes"])
    figures = score["return"], area, score.get("decisions"), score.get("repeated")
    return [*job, run.metrics[-1]["steps"], *(value and round(value, 3) for value in figures)]


def returns():
    jobs = [(*row, seed) for row, setting in settings_of("needs").items() for seed in setting.seeds]
    columns = ["env", "setting", "seed", "steps", "return", "area", "decisions", "repeated"]
    results = measure_missing("needs", columns, {job: job for job in jobs}, measure_return)

    def column(env, name, figure):
        rows = [row for row in results if (row["env"], row["setting"]) == (env, name)]
        return np.array([float(row[figure]) for row in rows if row[figure]])

    def middle(values, style=".1f"):
        return with_interval(values, interquartile_mean, style) if len(values) else ""

    print("| Agent | Steps | Gap | Worst | Decisions | Repeated |")
    for name in HEADLINES:
        of = partial(column, PENDULUM, name)
        gaps, rest = (
            OPTIMUM - of("return"),
            [middle(of("decisions")), middle(of("repeated"), ".0%")],
        )
        cells = [name, f"{of('steps')[0]:,.0f}", middle(gaps), f"{gaps.max():.1f}", *rest]
        print("|", " | ".join(cells), "|")
    print("| Task | Setting | Steps | Final return | Less plain's | Area | Spread |")
    for env, name in settings_of("needs"):
        if ":" in name:
            of = partial(column, env, name)
            plain = column(env, name.split(":")[0] + ": plain", "return")
            gain = of("return") - plain[: len(of("return"))]
            cells = [env, name, f"{of('steps')[0]:,.0f}", middle(of("return"))]
            cells += [with_interval(gain, np.mean, "+.1f") if "plain" not in name else ""]
            cells += [middle(of("area")), with_interval(of("return"), np.std, ".1f")]
            print("|", " | ".join(cells), "|")


class WeightedSum(tiers.Courier):
    """On arrival it pays the fee plus each signal times its weight."""

    def __init__(self, weights):
        self.weights = dict(zip(NEEDS, weights, strict=True))

    def step(self, state, action, key):
        state, outcome = super().step(state, action, key)
        bonus = sum(weight * outcome.info[need] for need, weight in self.weights.items())
        return state, outcome._replace(reward=outcome.reward + outcome.terminated * bonus)


COURIER = "tiers/Courier-v0"
RANKED = {", ".join(order): (tiers.Needs(needs=order), COURIER) for order in permutations(NEEDS)}
RANKED |= {
    f"equation: {name}": (replace(agent, ranked=False), COURIER)
    for name, (agent, _) in RANKED.items()
}
RANKED["R alone"] = tiers.PPO(), COURIER
RANKED |= {f"sum {w}": (None, WeightedSum(w)) for w in [(1, 1, 1), (3, 2, 1)]}


def measure_ranked(job):
    agent, env = RANKED[job[1]]
    # A subclass has no preset, so it borrows Courier's.
    [preset] = [row for row in all_presets() if row.env == COURIER]
    agent = agent or tiers.PPO(**preset.options)
    policy = tiers.train(agent, env, steps=preset.steps, seed=job[2]).policy()
    env, ends = gymnasium.make(COURIER), []
    for seed in range(200):
        observation, ended = env.reset(seed=seed)[0], False
        policy.reset()
        while not ended:
            observation, fee, terminated, truncated, info = env.step(policy(observation))
            ended = terminated or truncated
        # A spent budget stays spent, so the last step tells of the whole episode.
        ends.append([fee, *(terminated and info[need] == 1 for need in NEEDS)])
    return [*job, *np.mean(ends, 0).round(4)]


def ranked():
    jobs = [(COURIER, name, seed) for name in RANKED for seed in range(100, 110)]
    columns = ["env", "setting", "seed", "fee", *NEEDS]
    results = measure_missing("ranked", columns, {job: job for job in jobs}, measure_ranked)
    print("| Reward | Fee |", " | ".join(NEEDS), "|")
    for name in RANKED:
        rows = np.array([[*row.values()][3:] for row in results if row["setting"] == name], float)
        cells = [
            f"{rows[:, 0].mean():.2f}",
            *(with_interval(x, np.mean, ".0%") for x in rows.T[1:]),
        ]
        print("|", " | ".join([name, *cells]), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["returns", "ranked"])
    {"returns": returns, "ranked": ranked}[parser.parse_args().study]()
