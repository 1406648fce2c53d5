"""Checking that a task's states fit in a table."""

from tiers.envs.states import States, check_exact
from tiers.envs.task import Task
from tiers.errors import TaskError

MOST_VALUES = 10**9


def check_table(agent: str, task: Task, states: States, values: int) -> None:
    """`values` is how many numbers the agent's tables would hold."""
    if not states.count:
        raise TaskError(
            f"{agent} keeps a table, so it needs discrete observations, and those of {task.name} "
            "are not. Train dqn or hdqn, or use gymnasium.wrappers.DiscretizeObservation."
        )
    if values > MOST_VALUES:
        raise TaskError(
            f"The table of {agent} on {task.name} is too large for memory: "
            f"{_rounded(states.count)} states need {_rounded(4 * values // 10**6)} MB. Use a "
            "network, as dqn and hdqn do, or make the observation smaller."
        )
    check_exact(zip(states.first, states.shape, strict=True))


def _rounded(count: int) -> str:
    return f"{count:,}" if count < 10**12 else f"over 10^{len(str(count)) - 1}"
