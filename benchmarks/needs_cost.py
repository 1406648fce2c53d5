"""What a step of `needs` costs on one core, over that of its acting agent. Medians of three."""

from statistics import median

from harness import one_core
from need_tasks import Swing
from rate import of_tiers, our_agent

import tiers

one_core()
for name in ("ppo", "td3"):
    actor = our_agent(name)
    agents = (
        actor,
        tiers.Needs(acting_agent=actor),
        tiers.Needs(acting_agent=actor, rewarding_agent=actor),
    )
    rounds = [[of_tiers(name, agent, 0.5) for agent in agents] for _ in range(3)]
    default, equal = (median(rates[0] / rates[index] for rates in rounds) for index in (1, 2))
    print(f"{name}: {default:.2f} by default, {equal:.2f} with a rewarding agent of equal updates")

# Named needs and novelty, beside PPO with the options that it acts with.
for name, agent in {
    "two named needs": tiers.Needs(needs=["slow", "gentle"]),
    "novelty": tiers.Needs(signals="novelty"),
}.items():
    ratios = []
    for _ in range(3):
        run = tiers.train(agent, Swing(), steps=100_000)
        plain = tiers.train(run.agent.acting_agent, Swing(), steps=100_000)
        ratios.append(run.metrics[-1]["seconds"] / plain.metrics[-1]["seconds"])
    print(f"{name}: {median(ratios):.2f}")
