"""Options that several agents have, so that each is described once."""

from dataclasses import MISSING
from typing import Any, Literal

from tiers.checks import whole_number
from tiers.core.options import option
from tiers.errors import OptionError

Activation = Literal["relu", "tanh", "elu", "gelu", "silu"]
Widths = tuple[int, ...]


def widths(name: str, value: Any) -> Widths:
    if not isinstance(value, list | tuple) or not 1 <= len(value) <= 8:
        raise OptionError(f"{name} must list 1 to 8 widths, as in (64, 64), not {value!r}.")
    return tuple(whole_number(f"Each of {name}", width, 1, 4096) for width in value)


def _network(name: str, value: Any) -> Any:
    from tiers.networks.adapters import checked_network

    return checked_network(name, value)


def _optimizer(name: str, value: Any) -> Any:
    from tiers.learners.optimizer import checked_optimizer

    return checked_optimizer(name, value)


_SHARED: dict[str, tuple[Any, ...]] = {
    "envs": (1, "environments stepped side by side", 1, 4096),
    "rollout": (25, "steps of each environment between rounds of learning", 1, 10_000),
    "report_every": (1000, "steps between rows of metrics", 1, 10**9),
    "discount": (0.99, "weight of the next step's value (gamma)", 0, 1),
    "paper": (False, "the paper's algorithm and settings, with none of our departures"),
    # Networks
    "hidden": ((64, 64), "widths of the hidden layers", 1, 4096, widths),
    "activation": ("relu", "of the hidden layers"),
    "layer_norm": (False, "normalise the hidden layers; of an actor-critic, the critics'"),
    "actor_layer_norm": (False, "and the actors'"),
    "network": (None, "your own, in place of those layers: module:name", 0, 0, _network),
    "optimizer": (None, "one of Optax's in place of Adam: a name or module:name", 0, 0, _optimizer),
    "learning_rate": (1e-3, "the optimizer's step size (alpha)", 0, 1),
    "decay_updates": (0, "updates by which step sizes have halved; 0 is never", 0, 10**9),
    "averaging": (0.002, "how fast the kept policy follows training; 1 is at once", 1e-6, 1),
    "target_rate": (0.01, "how fast target networks follow (tau); 1 means none", 1e-6, 1),
    # Replay
    "batch": (128, "transitions in one update", 1, 65_536),
    "updates_per_step": (1.0, "updates for each environment step", 0, 1000),
    "early_updates": (0, "extra updates, one a step from when learning starts", 0, 10**9),
    "overlap": (True, "act one rollout behind, so that a simulator runs while it learns"),
    "warmup": (1000, "steps of random actions before learning starts", 0, 10**9),
    "replay": (200_000, "transitions that each level remembers", 1, 10**7),
    # Actor-critics
    "learner": (None, "a tiers.Learner in place of TD3's: module:name"),
    "actor_learning_rate": (1e-3, "the step size for actors", 0, 1),
    "critic_learning_rate": (1e-3, "the step size for critics", 0, 1),
    "critics": (2, "critics for each actor; the lowest value is the target", 1, 2),
    "target_noise": (0.2, "deviation of the noise on target actions", 0, 1),
    "policy_delay": (2, "critic updates for each actor update (d)", 1, 100),
    "action_penalty": (0.0, "weight of the actor's squared output in its loss", 0, 100),
    "noise": (0.1, "deviation of exploration noise (sigma), in half ranges", 0, 2),
    "random_actions": (0.0, "share of actions drawn uniformly while exploring", 0, 1),
    "normalise_rewards": (True, "divide rewards so that the largest lies between 1 and 20"),
    # Values of discrete actions
    "epsilon": (0.05, "share of random choices, once it has fallen from 1", 0, 1),
    "epsilon_steps": (20_000, "steps over which it falls", 1, 10**9),
    "double": (True, "choose the next action by one network and value it by the other"),
    "dueling": (True, "learn a value for the state, and add one for each action"),
    "action_gap": (0.5, "how much further to lower the worse actions' values", 0, 0.99),
    # Hierarchies
    "frozen_levels": (0, "how many of the reused levels stay as they are", 0, 5),
    "goal": (None, "the task's goal space: the fields of tiers.Goal"),
    "subgoal": (None, "the space of subgoals, if not that of the goal"),
    "subgoal_updates_per_step": (0.25, "`updates_per_step` above level 0", 0, 1000),
    "subgoal_noise": (0.03, "`noise` above level 0", 0, 2),
    "random_subgoals": (0.1, "`random_actions` above level 0", 0, 1),
    "stall": (0.0, "reverse an action that changed no observation by so many deviations", 0, 1),
}


def shared(name: str, default: Any = MISSING) -> Any:
    """The field of that name, perhaps with another default."""
    usual, *rest = _SHARED[name]
    return option(usual if default is MISSING else default, *rest)
