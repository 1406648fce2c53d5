"""Hierarchical reinforcement learning.

Names load on first use, so that `import tiers` and `tiers --help` do not wait for JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tiers.tasks.registry import register_tasks

# For type checkers, the same as `_NAMES`.
if TYPE_CHECKING:
    from tiers.agents.dqn import DQN
    from tiers.agents.hac import HAC
    from tiers.agents.hdqn import HDQN
    from tiers.agents.hierq import HierQ
    from tiers.agents.hiro import HIRO
    from tiers.agents.needs import Needs
    from tiers.agents.planner import Planner
    from tiers.agents.ppo import PPO
    from tiers.agents.q import QLearning
    from tiers.agents.td3 import TD3
    from tiers.agents.tla import TLA
    from tiers.core.agent import Agent, Mean
    from tiers.core.charts import Bars, Curves, Grid, Lines, Points
    from tiers.core.env import JaxEnv, Outcome, Step
    from tiers.core.options import option
    from tiers.core.protocols import Guide, Symptom
    from tiers.core.shared_options import shared
    from tiers.envs.goal_fitting import fit_end_goal
    from tiers.envs.signals import AddSignals
    from tiers.errors import AgentError, OptionError, RunError, TaskError, TiersError, TrainingError
    from tiers.hierarchy.goal_levels import GoalLevels
    from tiers.hierarchy.hindsight import (
        goal_reward,
        hindsight_action,
        hindsight_goal,
        subgoal_test,
    )
    from tiers.hierarchy.levels import Level
    from tiers.learners.base import Learner, Transitions, repeat
    from tiers.learners.epsilon_greedy import epsilon_greedy
    from tiers.learners.optimizer import Optimizer
    from tiers.learners.stack import Stack
    from tiers.learners.td3 import TD3Learner
    from tiers.networks.adapters import build_network
    from tiers.networks.mlp import MLP
    from tiers.networks.normaliser import Normaliser
    from tiers.replay.attempts import AttemptBuffer
    from tiers.replay.buffer import ReplayBuffer
    from tiers.reports.progress import ProgressBar
    from tiers.reports.reporting import Report, report, study
    from tiers.reports.tensorboard import TensorBoard
    from tiers.reports.video import watch
    from tiers.runs.batch_policy import BatchPolicy
    from tiers.runs.export.exporting import export
    from tiers.runs.policy import Policy
    from tiers.runs.run import Run, load
    from tiers.spaces.actions import BoxActions, DiscreteActions
    from tiers.spaces.goals import Goal
    from tiers.spaces.hands import Hand
    from tiers.spaces.subgoals import Subgoal
    from tiers.tasks.classic.courier import Courier
    from tiers.tasks.grid.chain import Chain
    from tiers.tasks.grid.crafting import CraftingWorld, CraftingWorldScratch
    from tiers.tasks.grid.four_rooms import FourRooms
    from tiers.training.checking import check_agent
    from tiers.training.train import Progress, resume, train

__version__ = "0.1.0"

_NAMES = {
    "agents.dqn": "DQN",
    "agents.hac": "HAC",
    "agents.hdqn": "HDQN",
    "agents.hierq": "HierQ",
    "agents.hiro": "HIRO",
    "agents.needs": "Needs",
    "agents.planner": "Planner",
    "agents.ppo": "PPO",
    "agents.q": "QLearning",
    "agents.td3": "TD3",
    "agents.tla": "TLA",
    "core.agent": "Agent Mean",
    "core.charts": "Bars Curves Grid Lines Points",
    "core.env": "JaxEnv Outcome Step",
    "core.options": "option",
    "core.protocols": "Guide Symptom",
    "core.shared_options": "shared",
    "envs.goal_fitting": "fit_end_goal",
    "envs.signals": "AddSignals",
    "errors": "AgentError OptionError RunError TaskError TiersError TrainingError",
    "hierarchy.goal_levels": "GoalLevels",
    "hierarchy.hindsight": "goal_reward hindsight_action hindsight_goal subgoal_test",
    "hierarchy.levels": "Level",
    "learners.base": "Learner Transitions repeat",
    "learners.epsilon_greedy": "epsilon_greedy",
    "learners.optimizer": "Optimizer",
    "learners.stack": "Stack",
    "learners.td3": "TD3Learner",
    "networks.adapters": "build_network",
    "networks.mlp": "MLP",
    "networks.normaliser": "Normaliser",
    "replay.attempts": "AttemptBuffer",
    "replay.buffer": "ReplayBuffer",
    "reports.progress": "ProgressBar",
    "reports.reporting": "Report report study",
    "reports.tensorboard": "TensorBoard",
    "reports.video": "watch",
    "runs.batch_policy": "BatchPolicy",
    "runs.export.exporting": "export",
    "runs.policy": "Policy",
    "runs.run": "Run load",
    "spaces.actions": "BoxActions DiscreteActions",
    "spaces.goals": "Goal",
    "spaces.hands": "Hand",
    "spaces.subgoals": "Subgoal",
    "tasks.classic.courier": "Courier",
    "tasks.grid.chain": "Chain",
    "tasks.grid.crafting": "CraftingWorld CraftingWorldScratch",
    "tasks.grid.four_rooms": "FourRooms",
    "training.checking": "check_agent",
    "training.train": "Progress resume train",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tiers' has no attribute {name!r}")
    return getattr(import_module(f"tiers.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


register_tasks()
