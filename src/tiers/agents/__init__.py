"""One file for each algorithm: who decides when, what is recorded, how it is relabelled."""

from importlib import import_module
from typing import TYPE_CHECKING

from tiers.errors import OptionError, suggest

if TYPE_CHECKING:
    from tiers.agents.base import Agent

# By name, the class and a line about it. Listing them does not import JAX.
AGENTS = {
    "hac": ("HAC", "Hierarchical actor-critic: 1 to 6 levels that learn a goal task by hindsight"),
    "hierq": ("HierQ", "Hierarchical Q-learning: 1 to 4 levels of tables, for discrete goal tasks"),
    "hdqn": ("HDQN", "Hierarchical DQN: a meta-controller picks subgoals for a controller"),
    "hiro": ("HIRO", "Two TD3 levels with an off-policy correction, for a goal or a reward"),
    "needs": (
        "Needs",
        "A hierarchy of needs: signals, nested by priority, shape an agent's reward",
    ),
    "tla": ("TLA", "Temporally layered TD3: slow actions that are held, and fast ones on demand"),
    "q": ("QLearning", "Flat tabular Q-learning, for discrete observations and actions"),
    "dqn": ("DQN", "Flat DQN, for discrete actions"),
    "td3": ("TD3", "Flat TD3, for continuous actions and an ordinary reward"),
    "ppo": ("PPO", "Flat PPO, for continuous or discrete actions and an ordinary reward"),
}


def agent_class(name: str) -> type["Agent"]:
    if name not in AGENTS:
        raise OptionError(
            f"Unknown agent {name!r}.{suggest(name, AGENTS)} The agents are {', '.join(AGENTS)}."
        )
    return getattr(import_module(f"tiers.agents.{name}"), AGENTS[name][0])
