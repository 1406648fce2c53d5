"""One level of a hierarchy, for those whose levels differ."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tiers.checks import whole_number
from tiers.core.options import Checked, configured, option
from tiers.core.shared_options import shared
from tiers.errors import OptionError
from tiers.learners.base import Learner
from tiers.learners.td3 import TD3Learner
from tiers.spaces.goals import Goal

MOST_LEVELS = 6


@dataclass(frozen=True, kw_only=True)
class Level(Checked):
    """What is left unset comes from the agent's options."""

    goal: Goal | None = option(None, "the space of the goals that it pursues")
    learner: Learner | None = shared("learner")
    network: Any = shared("network")
    horizon: int | None = option(None, "its tries in an attempt", 1, 10**4)
    discount: float | None = option(None, "weight of its next try's value", 0, 0.9999)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learner is not None and self.network is not None:
            raise OptionError("A level's learner has networks of its own. Give it that network.")

    def over(self, **defaults: Any) -> Level:
        return replace(self, **{k: v for k, v in defaults.items() if getattr(self, k) is None})


def read_levels(name: str, value: Any) -> int | tuple[Level, ...]:
    if not isinstance(value, list | tuple):
        return whole_number(name, value, 1, MOST_LEVELS)
    if not 1 <= len(value) <= MOST_LEVELS or not all(isinstance(x, Level | dict) for x in value):
        raise OptionError(f"{name} must be a number, or list 1 to {MOST_LEVELS} of tiers.Level.")
    return tuple(x if isinstance(x, Level) else configured(Level, x) for x in value)


# In a study, a list of tables is one hierarchy, and a list of numbers several.
read_levels.is_one_value = lambda items: any(isinstance(x, Level | dict) for x in items)  # type: ignore[attr-defined]


def listed(levels: int | Sequence[Level]) -> tuple[Level, ...]:
    return (Level(),) * levels if isinstance(levels, int) else tuple(levels)


def learners_of(
    agent: Any, levels: Sequence[Level], value_range: Any = None, **td3: Any
) -> list[Learner]:
    """Sized for the agent's `geometry`. Those that no level names are TD3's, by its options."""
    geometry, learners = agent.geometry, []
    upper = {"noise": agent.subgoal_noise, "random_actions": agent.random_subgoals}
    for index, level in enumerate(levels):
        learner = level.learner or (None if level.network else agent.learner)
        learner = learner or TD3Learner.of(agent, level.network, **td3, **upper if index else {})
        sizes = {"inputs": geometry.input_size, "actions": geometry.action_sizes[index]}
        learners.append(replace(learner, **sizes, value_range=value_range))
    return learners


def lower_options(agent: Any, saved: Any, count: int, names: Sequence[str]) -> dict[str, Any]:
    """As `Reusable` has it, with the options that any stack of actor-critics needs."""
    shapes = "hidden", "activation", "layer_norm", "actor_layer_norm", "network", "critics"
    options = {name: getattr(saved, name) for name in (*shapes, "learner", "optimizer", *names)}
    # Their bounds set the networks' scale, and may be too narrow for the new task.
    lower = [
        replace(level, goal=replace(level.goal, target=None, success=None, strict_bounds=False))
        for level in saved.fitted_levels[:count]
    ]
    if not isinstance(saved.levels, int) or not isinstance(agent.levels, int):
        options["levels"] = (*lower, *listed(agent.levels)[count:])
    return options | {"subgoal": lower[-1].goal}
