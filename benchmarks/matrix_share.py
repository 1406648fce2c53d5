"""Prints, as JSON, each network agent's rate of arithmetic on one core, and NumPy's at its sizes.

Only the products of matrices in updates are counted, against the time of whole training steps.
"""

import json
import timeit
from itertools import pairwise

from harness import one_core

one_core()

import numpy as np  # noqa: E402

import tiers  # noqa: E402


def passes(sizes, rows, *, forward=1.0, backward=0.0, learns=0.0):
    """Products as ((rows, inner, columns), how often): outputs, and both kinds of gradient."""
    for index, (inputs, outputs) in enumerate(pairwise(sizes)):
        yield (rows, inputs, outputs), forward
        yield (inputs, rows, outputs), learns
        yield (rows, outputs, inputs), backward + learns * (index > 0)


def update_rates(agent):
    """Of one level, or two."""
    names = [f"{level}updates_per_step" for level in ("", "subgoal_", "slow_", "meta_")]
    return [getattr(agent, name) for name in names if hasattr(agent, name)]


def actor_critic(agent, learner):
    actor = learner.inputs, *agent.hidden, learner.actions
    critic = learner.inputs + learner.actions, *agent.hidden, 1
    rate, share, critics = sum(update_rates(agent)), 1 / agent.policy_delay, agent.critics
    yield from passes(actor, agent.batch, forward=rate * (1 + share), learns=rate * share)
    often = {"forward": rate * (2 * critics + share), "backward": rate * share}
    yield from passes(critic, agent.batch, learns=rate * critics, **often)


def q_network(agent, learner, rate):
    forward = 2 + learner.double
    sizes = (
        learner.inputs,
        *learner.network.hidden,
        (learner.actions + learner.dueling) * learner.heads,
    )
    return passes(sizes, agent.batch, forward=rate * forward, learns=rate)


def products(agent):
    """For each environment step."""
    if agent.name == "needs":
        return [*products(agent.actor), *products(agent.rewarder)]
    if agent.name == "ppo":
        rate, inputs = agent.epochs / agent.batch, agent.layout.size
        networks = (inputs, *agent.hidden, agent.spec.actions.size), (inputs, *agent.hidden, 1)
        return [
            x for sizes in networks for x in passes(sizes, agent.batch, forward=rate, learns=rate)
        ]
    if agent.name in ("dqn", "hdqn"):
        learners = [agent.learner] if agent.name == "dqn" else agent.levels
        work = zip(learners, update_rates(agent), strict=True)
        return [x for learner, rate in work for x in q_network(agent, learner, rate)]
    found = list(actor_critic(agent, agent.stack.shared))
    if agent.name == "hiro":
        actor = agent.stack.shared.inputs, *agent.hidden, agent.stack.shared.actions
        found += passes(actor, agent.batch * agent.horizon, forward=10 * update_rates(agent)[1])
    if agent.name == "tla":
        found += q_network(agent, agent.gate, update_rates(agent)[1])
    return found


def sgemm_seconds(rows, inner, columns):
    left, right, out = (
        np.ones(s, np.float32) for s in [(rows, inner), (inner, columns), (rows, columns)]
    )
    return min(timeit.repeat(lambda: np.matmul(left, right, out=out), number=100, repeat=3)) / 100


JOBS = [
    (tiers.HAC(), "tiers/PendulumGoal-v0", 20_000),
    (tiers.HIRO(), "tiers/PendulumGoal-v0", 10_000),
    (tiers.HDQN(), "tiers/CraftingWorld-v0", 100_000),
    (tiers.Needs(), "Pendulum-v1", 200_000),
    (tiers.TLA(), "Pendulum-v1", 100_000),
    (tiers.DQN(), "CartPole-v1", 30_000),
    (tiers.TD3(early_updates=0), "Pendulum-v1", 40_000),
    (tiers.PPO(), "Pendulum-v1", 300_000),
]

figures = {}
for agent, env, steps in JOBS:
    run = tiers.train(agent, env, steps=steps)
    first, last = run.metrics[1], run.metrics[-1]
    ours = (last["seconds"] - first["seconds"]) / (last["steps"] - first["steps"])
    found = [(shape, often) for shape, often in products(run.agent) if often]
    operations = sum(2 * np.prod(shape) * often for shape, often in found)
    numpys = sum(sgemm_seconds(*shape) * often for shape, often in found)
    figures[f"{agent.name}, operations a step"] = operations
    figures[f"{agent.name}, GFLOP/s"] = operations / ours / 1e9
    figures[f"{agent.name}, share of sgemm"] = numpys / ours
print(json.dumps(figures))
