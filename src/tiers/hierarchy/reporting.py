"""What the hierarchies tell a report and the diagnosis."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from tiers.core.agent import Mean
from tiers.core.charts import Chart, Curves, Points

GOAL_HINTS = {
    "unseen": "checking --goal, or more --random-subgoals and --random-actions",
    "unreached": "a wider tolerance or fewer entries in --subgoal, or a shorter --reach",
    "held": "a narrower tolerance in --subgoal, or a longer --reach",
    "pinned_lower": "a longer --horizon, or discounts nearer to 1",
    "pinned_upper": "a narrower tolerance, since nearly every state counts as its goal",
}


def measure_attempts(closes: Array, reached: Array, held: Array) -> dict[str, Mean]:
    """`reached_L` and `held_L`, from flags by environment and level."""
    levels = closes.shape[1]
    # Where the task's goal holds too, staying put is right.
    closes = jnp.hstack([closes, closes[:, :-1] & ~held[:, -1:]])
    totals, counts = (closes & jnp.hstack([reached, held[:, :-1]])).sum(0), closes.sum(0)
    names = [f"{name}_{level}" for name in ("reached", "held") for level in range(levels)]
    return {name: Mean(totals[i], counts[i]) for i, name in enumerate(names[:-1])}


def level_charts(levels: int, subgoals: Any = None) -> list[Chart]:
    """`subgoals` are by [level, point, entry]."""
    lines = {f"reached_{level}": f"level {level}" for level in range(levels)}
    charts: list[Chart] = [Curves("Goals that each level reaches", lines, shares=True)]
    if subgoals is not None:
        series = {f"pursued by level {level}": own[:, :2] for level, own in enumerate(subgoals)}
        axes = ["entry 0", "entry 1"][: subgoals.shape[2]]
        charts.append(Points("Where subgoals fall, late in training", series, axes))
    return charts
