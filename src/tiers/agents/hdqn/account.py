"""What h-DQN tells of its training: in `run.experience()`, and in a report."""

from typing import Any

import numpy as np

from tiers.agents.hdqn.state import Learners, Replay
from tiers.core.charts import Bars, Chart, Curves
from tiers.hierarchy.reporting import level_charts
from tiers.replay.visits import visit_charts

_USUALLY = 0.5  # of successful episodes


def counts_of(learners: Learners, replay: Replay) -> dict[str, Any]:
    picked, reached, _ = learners.standing
    counts = {"visits": learners.visits, "picked": picked, "reached": reached}
    counts |= {"discovered": learners.discovered}
    counts |= {"changes": learners.findings.changes} if learners.findings else {}
    return counts | ({"order": replay.order[1:]} if replay.order else {})


def experience_of(counts: dict[str, Any], labels: list[Any]) -> dict[str, Any]:
    """A label is None where no subgoal has been found yet."""

    def by_label(values: Any) -> dict[Any, Any]:
        return {k: v for k, v in zip(labels, values.tolist(), strict=False) if k is not None}

    experience: dict[str, Any] = {name: by_label(counts[name]) for name in ("picked", "reached")}
    experience["discovered"] = [k for k, v in by_label(counts["discovered"]).items() if v]
    if "order" in counts:
        passes, place_sums, wins = map(np.asarray, counts["order"])
        shares, places = by_label(passes / (wins or 1)), by_label(place_sums / (passes + 1e-9))
        usual = sorted((k for k in shares if shares[k] >= _USUALLY), key=places.__getitem__)
        experience["order"] = {label: shares[label] for label in usual}
    return experience


def charts_of(experience: dict[str, Any]) -> list[Chart]:
    rewards = {"intrinsic_return": "intrinsic", "return": "extrinsic"}
    picked = {str(label): count for label, count in experience["picked"].items()}
    places = {str(label): place for place, label in enumerate(experience.get("order", ()), 1)}
    return [
        *level_charts(1),
        Curves("Extrinsic and intrinsic reward", rewards),
        *visit_charts(experience["visits"], experience["picked"]),
        Bars("Subgoals picked most", picked),
        Bars("Each subgoal's place in successful episodes", places, places=True),
    ]
