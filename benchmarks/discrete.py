"""Runs studies/hdqn.toml, and also measures path lengths, discovery and held-out task lists.

Prints a table and writes every seed to results/discrete.csv. Rows already there are kept, so delete
the file to measure again. Words on the command line keep only the rows whose names hold them all.
"""

import math
import sys
from dataclasses import replace
from functools import cache, partial
from itertools import combinations

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from tables import measure_missing, settings_of, with_interval

import tiers
from tiers.envs.task import describe
from tiers.runs.policy import next_choice
from tiers.tasks.grid.crafting import TASKS

COLUMNS = ["task", "agent", "seed", "steps", "success", "return", "detour", "steps_to_80", "found"]

# Of the lists of two to four tasks, one in five is for testing, and another was for tuning.
LISTS = [names for count in (1, 2, 3, 4) for names in combinations(TASKS, count)]
HELD_OUT, TUNED_ON = LISTS[len(TASKS) :: 5], LISTS[len(TASKS) + 2 :: 5]
TRAINED_ON = [names for names in LISTS if names not in HELD_OUT + TUNED_ON]


@cache
def settings():
    """The study's, and one that a study file cannot say."""
    study = settings_of("hdqn")
    lists = {"env_kwargs": {"tasks": TRAINED_ON}, "backend": "compiled"}
    return study | {("Held-out lists", "hdqn"): replace(study["Crafting", "hdqn"], **lists)}


@cache
def quick_success(agent, env):
    """A compiled function from weights to their share of successes over 200 fixed episodes."""

    def episode(weights, key):
        def step(loop):
            state, carry, elapsed, _, _ = loop
            observation = agent.layout.flatten(env.observe(state), jnp)
            carry, action = next_choice(agent, weights, carry, observation, elapsed == 0)
            state, outcome = env.step(state, action, jax.random.fold_in(key, elapsed))
            return state, carry, elapsed + 1, outcome.terminated, outcome.success

        start = env.reset(key), agent.start(), 0, False, False
        return jax.lax.while_loop(lambda x: (x[2] < env.time_limit) & ~x[3], step, start)[4]

    keys = jax.random.split(jax.random.key(0, impl="philox4x32"), 200)
    return jax.jit(lambda weights: jax.vmap(partial(episode, weights))(keys).mean())


class Detour(gymnasium.Wrapper):
    """Adds up, over the episodes that succeed, the steps taken and the fewest that would do."""

    taken = fewest = 0

    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        free = ~self.unwrapped.jax_env.walls
        near = np.zeros_like(free)
        near[tuple(observation["achieved_goal"])] = True
        self.steps = self.distance = 0
        while not near[tuple(observation["desired_goal"])]:
            near = free & np.any([np.roll(near, by, axis) for by in (1, -1) for axis in (0, 1)], 0)
            self.distance += 1
        return observation, info

    def step(self, action):
        result = self.env.step(action)
        self.steps += 1
        if result[4]["is_success"]:
            self.taken, self.fewest = self.taken + self.steps, self.fewest + self.distance
        return result


def measure(job):
    task, name, seed = job
    setting, first = settings()[task, name], []
    keywords = {"tasks": HELD_OUT} if task == "Held-out lists" else setting.env_kwargs
    env = test_env = describe(setting.env, keywords, compiled_anyway=True).compiled

    def check(progress):
        policy = progress.policy
        if not first and quick_success(policy.agent, test_env)(policy.weights) >= 0.8:
            first.append(progress.steps)

    timed = task != "Chain"
    how = {"steps": setting.steps, "backend": setting.backend, "env_kwargs": setting.env_kwargs}
    run = tiers.train(
        setting.agent, setting.env, seed=seed, callback=check if timed else None, **how
    )
    detour = found = None
    if rooms := isinstance(env, tiers.FourRooms):
        test_env = Detour(gymnasium.make("tiers/FourRooms-v0", size=len(env.walls)))
    [score] = run.evaluate(setting.episodes, setting.eval_seed, test_env)["seeds"]
    if rooms:
        detour = round(test_env.taken / test_env.fewest, 4)
        if discovered := run.experience().get("discovered"):
            found = len(set(discovered) & set(env.hallways))
    first = min(first, default=math.inf) if timed else None
    return [*job, score["steps"], score["success"], round(score["return"], 4), detour, first, found]


def main():
    pairs = [pair for pair in settings() if all(word in " ".join(pair) for word in sys.argv[1:])]
    jobs = {(*pair, seed): (*pair, seed) for pair in pairs for seed in settings()[pair].seeds}
    results = measure_missing("discrete", COLUMNS, jobs, measure)

    print("| Task | Agent | Steps | Success | Return | Detour | Steps to 80% | Hallways | Worst |")
    print("|---" * 9 + "|")
    styles = [(np.mean, ".1%"), (np.mean, ".3f"), (np.mean, ".3f"), (np.median, ",.0f")]
    for pair in pairs:
        rows = [row for row in results if (row["task"], row["agent"]) == pair]
        columns = [np.array([float(r[name]) for r in rows if r[name]]) for name in COLUMNS[4:]]
        cells = [
            with_interval(values, *style) if len(values) else ""
            for values, style in zip(columns, styles, strict=False)
        ]
        found = f"{(columns[4] == 4).sum()} of {len(rows)}" if len(columns[4]) else ""
        worst = ", ".join(f"{values.min():.3f}" for values in columns[:2] if len(values))
        print("|", " | ".join([*pair, f"{int(rows[0]['steps']):,}", *cells, found, worst]), "|")


if __name__ == "__main__":
    main()
