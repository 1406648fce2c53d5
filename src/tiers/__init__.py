"""Hierarchical reinforcement learning.

Names load on first use, so that `import tiers` and `tiers --help` do not wait for JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tiers.envs.goals import Goal
from tiers.envs.registry import register_tasks
from tiers.envs.subgoals import Subgoal
from tiers.errors import OptionError, RunError, TaskError, TiersError, TrainingError

if TYPE_CHECKING:
    from tiers.agents.dqn import DQN
    from tiers.agents.hac import HAC
    from tiers.agents.hdqn import HDQN
    from tiers.agents.hierq import HierQ
    from tiers.agents.hiro import HIRO
    from tiers.agents.needs import Needs
    from tiers.agents.ppo import PPO
    from tiers.agents.q import QLearning
    from tiers.agents.td3 import TD3
    from tiers.agents.tla import TLA
    from tiers.envs.chain import Chain
    from tiers.envs.courier import Courier
    from tiers.envs.crafting import CraftingWorld, CraftingWorldScratch
    from tiers.envs.four_rooms import FourRooms
    from tiers.envs.protocol import JaxEnv, Outcome
    from tiers.envs.signals import AddSignals
    from tiers.running.policy import Policy
    from tiers.running.run import Run, load
    from tiers.running.training import Progress, resume, train
    from tiers.viewing.progress import ProgressBar
    from tiers.viewing.reporting import Report, report, study
    from tiers.viewing.tensorboard import TensorBoard
    from tiers.viewing.video import watch

__version__ = "0.1.0"
__all__ = [
    "DQN",
    "HAC",
    "HDQN",
    "HIRO",
    "PPO",
    "TD3",
    "TLA",
    "AddSignals",
    "Chain",
    "Courier",
    "CraftingWorld",
    "CraftingWorldScratch",
    "FourRooms",
    "Goal",
    "HierQ",
    "JaxEnv",
    "Needs",
    "OptionError",
    "Outcome",
    "Policy",
    "Progress",
    "ProgressBar",
    "QLearning",
    "Report",
    "Run",
    "RunError",
    "Subgoal",
    "TaskError",
    "TensorBoard",
    "TiersError",
    "TrainingError",
    "load",
    "report",
    "resume",
    "study",
    "train",
    "watch",
]

_HOMES = {
    "HAC": "agents.hac",
    "HIRO": "agents.hiro",
    "TD3": "agents.td3",
    "DQN": "agents.dqn",
    "HDQN": "agents.hdqn",
    "HierQ": "agents.hierq",
    "QLearning": "agents.q",
    "Chain": "envs.chain",
    "CraftingWorld": "envs.crafting",
    "CraftingWorldScratch": "envs.crafting",
    "FourRooms": "envs.four_rooms",
    "Needs": "agents.needs",
    "PPO": "agents.ppo",
    "TLA": "agents.tla",
    "Courier": "envs.courier",
    "AddSignals": "envs.signals",
    "JaxEnv": "envs.protocol",
    "Outcome": "envs.protocol",
    "Policy": "running.policy",
    "Run": "running.run",
    "load": "running.run",
    "Progress": "running.training",
    "resume": "running.training",
    "train": "running.training",
    "ProgressBar": "viewing.progress",
    "Report": "viewing.reporting",
    "report": "viewing.reporting",
    "study": "viewing.reporting",
    "TensorBoard": "viewing.tensorboard",
    "watch": "viewing.video",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tiers' has no attribute {name!r}")
    return getattr(import_module(f"tiers.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


register_tasks()
