"""h-DQN's options that depend on the task."""

from typing import Any

from tiers.agents.hdqn.finding import can_find
from tiers.envs.subgoal_fitting import check_subgoals, usual_subgoals
from tiers.envs.task import Task
from tiers.errors import OptionError, TaskError
from tiers.replay.images import replay_for
from tiers.spaces.observations import observation_bounds
from tiers.spaces.states import States, check_table

# With more states than this as its subgoals, the meta-controller needs discovery to thin them.
_FEW_STATES, _USUALLY_DISCOVERED = 16, 8
_USUALLY_FOUND, _LONGEST_HISTORY = 16, 64
# Defaults where subgoals are milestones on the way to a reward, and not just every state.
_FOR_MILESTONES = {"envs": 8, "rollout": 16, "learning_rate": 1e-3, "meta_updates_per_step": 0.03}
_FOR_MILESTONES |= {"highlights": 0.5}
# Where the inputs are a grid's codes or pixels, the first layer is nearly all of the work.
_FOR_VIEWS = {"hidden": (64, 64), "meta_hidden": (32,)}
_FOR_IMAGES = {"updates_per_step": 0.05, "meta_updates_per_step": 0.01}


def fitted_options(agent: Any, task: Task) -> dict[str, Any]:
    layout = task.spec.observations.numbered
    subgoals = agent.subgoals or (None if agent.find else usual_subgoals(task)) or ()
    find = _given(agent.find, _USUALLY_FOUND * (not subgoals))
    check_subgoals(subgoals, task)
    _check_finding(find, subgoals, task)

    states, count = States(layout), len(subgoals) + find
    are_states = not find and all(subgoal.name is None for subgoal in subgoals)
    many = are_states and agent.subgoals is None and count > _FEW_STATES
    # A network can share nothing between states that are bare numbers.
    tables = _given(agent.tables, many and len(states.shape) == 1)
    if tables:
        values = states.count * (count + 1) * (task.spec.actions.size + 1)
        check_table(agent.name, task.name, states, values)
    milestones = agent.reward_subgoal and not are_states and not tables
    history = _given(agent.history, milestones and count <= _LONGEST_HISTORY)
    if history and tables:
        raise OptionError("A history of subgoals fits no table. Set tables=False, or --no-tables.")
    if agent.discover and not subgoals:
        raise OptionError("discover thins a list of subgoals. To find some, leave it or set find.")

    is_view = any(part.codes or part.image for part in layout.parts)
    defaults: dict[str, Any] = _FOR_MILESTONES | _reach(task.time_limit) if milestones else {}
    defaults |= (_FOR_VIEWS if is_view else {}) | (_FOR_IMAGES if layout.images else {})
    return {name: value for name, value in defaults.items() if name in agent.unset} | {
        "subgoals": subgoals or None,
        "find": find,
        "discover": _given(agent.discover, many * _USUALLY_DISCOVERED),
        "tables": tables,
        "history": history,
        "leaves_loops": _given(agent.leaves_loops, is_view),
        "replay": replay_for(agent, layout, 2),
    }


def _reach(time_limit: int | None) -> dict[str, Any]:
    """Where episodes are long, milestones lie further apart."""
    horizon = min(max((time_limit or 0) // 10, 30), 100)
    return {"horizon": horizon, "controller_discount": round(1 - 0.1 * (30 / horizon) ** 0.5, 3)}


def _given(value: Any, otherwise: Any) -> Any:
    return otherwise if value is None else value


def _check_finding(find: int, subgoals: Any, task: Task) -> None:
    layout = task.spec.observations.numbered
    if not find and not subgoals:
        raise OptionError(f"{task.name} offers no subgoals, so with find=0 you must name some.")
    if find and not can_find(layout, observation_bounds(task.observation_space, numbered=True)):
        raise TaskError(
            f"No subgoals can be found in {task.name}: its observation has no flags, no images and "
            'no categories of up to 64 values. Name some, as in subgoals=[tiers.Subgoal("right", '
            """entries=[0], low=0.5)] or --subgoals '[{"name": "right", "entries": [0], """
            """"low": 0.5}]', or train dqn."""
        )
