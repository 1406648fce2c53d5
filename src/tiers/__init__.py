"""Hierarchical reinforcement learning.

Names load on first use, so that `import tiers` and `tiers --help` do not wait for JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tiers.envs.goals import Goal
from tiers.envs.registry import register_tasks
from tiers.errors import OptionError, RunError, TaskError, TiersError, TrainingError

if TYPE_CHECKING:
    from tiers.agents.hac import HAC
    from tiers.agents.td3 import TD3
    from tiers.envs.protocol import JaxEnv, Outcome
    from tiers.running.policy import Policy
    from tiers.running.run import Run, load
    from tiers.running.training import Progress, train
    from tiers.viewing.progress import ProgressBar

__version__ = "0.1.0"
__all__ = [
    "HAC",
    "TD3",
    "Goal",
    "JaxEnv",
    "OptionError",
    "Outcome",
    "Policy",
    "Progress",
    "ProgressBar",
    "Run",
    "RunError",
    "TaskError",
    "TiersError",
    "TrainingError",
    "load",
    "train",
]

_HOMES = {
    "HAC": "agents.hac",
    "TD3": "agents.td3",
    "JaxEnv": "envs.protocol",
    "Outcome": "envs.protocol",
    "Policy": "running.policy",
    "Run": "running.run",
    "load": "running.run",
    "Progress": "running.training",
    "train": "running.training",
    "ProgressBar": "viewing.progress",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tiers' has no attribute {name!r}")
    return getattr(import_module(f"tiers.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


register_tasks()
