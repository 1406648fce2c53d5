"""Finding an agent by its name. Importing this does not import JAX."""

import pkgutil
from importlib import import_module
from typing import Any

from tiers.errors import OptionError, suggest

# By name, the class and a line about it. Listing them does not import JAX.
AGENTS = {
    "hac": ("HAC", "Hierarchical actor-critic: levels that learn a goal task by hindsight"),
    "hierq": ("HierQ", "Hierarchical Q-learning: levels of tables, for discrete goal tasks"),
    "hdqn": ("HDQN", "Hierarchical DQN: a meta-controller picks subgoals for a controller"),
    "hiro": ("HIRO", "Two TD3 levels with an off-policy correction, for a goal or a reward"),
    "planner": ("Planner", "Maps a goal space and searches it, above a learned gait: for mazes"),
    "needs": ("Needs", "Keeps your needs in their order, or pays an agent for what is new"),
    "tla": ("TLA", "Temporally layered TD3: slow actions that are held, and fast ones"),
    "q": ("QLearning", "Flat tabular Q-learning, for discrete observations and actions"),
    "dqn": ("DQN", "Flat DQN, for discrete actions"),
    "td3": ("TD3", "Flat TD3, for continuous actions and an ordinary reward"),
    "ppo": ("PPO", "Flat PPO, for continuous or discrete actions and an ordinary reward"),
}


def check_agent_name(name: str) -> None:
    if name not in AGENTS:
        raise OptionError(
            f"Unknown agent {name!r}.{suggest(name, AGENTS)} The agents are {', '.join(AGENTS)}; "
            "for one of your own, write module:Class."
        )


def agent_class(name: str) -> Any:
    """A bundled one."""
    check_agent_name(name)
    return getattr(import_module(f"tiers.agents.{name}"), AGENTS[name][0])


def imported(name: str) -> Any:
    """What `module:name` stands for. Only a command or a study may ask, and never a run folder."""
    module, _, path = name.partition(":")
    try:
        return pkgutil.resolve_name(f"{module}:{path}")
    except (AttributeError, ImportError, ValueError) as error:
        raise OptionError(f"Cannot import {name!r}: {error}.") from error
