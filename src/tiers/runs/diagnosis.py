"""Telling a run that is broken from one that is still learning, by its metrics."""

from collections.abc import Sequence
from statistics import fmean, pstdev

from tiers.core.protocols import Guide, Symptom
from tiers.runs.folder import Row

_SOLVED, _RISING = 0.5, 0.1
_SELDOM, _MOSTLY = 0.1, 0.5
_NEAR_BOUND, _ALLOWANCE, _FEWEST_ROWS = 0.03, 0.1, 8
_NOVELTY = "paying for what is new, with `tiers train needs ENV --signals novelty`"


def diagnose(guide: Guide, rows: list[Row]) -> list[str]:
    """What is wrong with one seed, level by level, and what to try. Empty if nothing is."""
    return alarms(guide, rows[-1:]) + _of_failure(guide, rows) + unmet_needs(guide, rows)


def unmet_needs(guide: Guide, rows: list[Row]) -> list[str]:
    late, findings = rows[-max(len(rows) // 4, 1) :], []
    at_edge: list[str] = []
    for name, slack in guide.needs:
        if (met := _mean(late, f"met_{name}")) is not None and met < 1 - slack - _ALLOWANCE:
            cause = "No higher need is in its way. Try more steps, or a signal that fades gradually"
            if at_edge:
                cause = f"{at_edge[-1]!r} is higher and at its edge, so is likely in its way"
            findings.append(f"The need {name!r} is met in {met:.0%} of episodes. {cause}.")
        # One that not even exploration breaks has room to spare.
        if _mean(late, f"signal_{name}") not in (1, None):
            at_edge.append(name)
    return findings


def alarms(guide: Guide, rows: list[Row]) -> list[str]:
    """What cannot wait for the end of training."""
    return _shown([symptom for symptom in guide.symptoms if symptom[-1]], rows)


def _shown(symptoms: Sequence[Symptom], rows: list[Row]) -> list[str]:
    return [
        finding.format(value)
        for metric, (low, high), finding, _ in symptoms
        if (value := _mean(rows, metric)) is not None and not low <= value <= high
    ]


def _of_failure(guide: Guide, rows: list[Row]) -> list[str]:
    quarter = max(len(rows) // 4, 1)
    late, earlier = rows[-quarter:], rows[-2 * quarter : -quarter]
    top = guide.depth - 1
    # A target of the user's own is what it pursues, whatever the task calls success.
    names = "reached_target", guide.success_metric, f"reached_{top}"
    score = next((name for name in names if _mean(rows, name) is not None), None)
    if score is None:
        return _of_returns(guide, rows)

    now, before = _mean(late, score), _mean(earlier, score)
    if now is None or now >= _SOLVED:
        return []
    findings = []
    if not _mean(rows, score):
        findings.append(_finding(guide, "unseen", f"Level {top} has never seen the goal"))
    for level in range(top):
        reached, held = _mean(late, f"reached_{level}"), _mean(late, f"held_{level}")
        if reached is not None and reached < _SELDOM:
            fact = f"Level {level} reaches only {reached:.0%} of its subgoals"
            findings.append(_finding(guide, "unreached", fact))
        if held is not None and held > _MOSTLY:
            fact = f"{held:.0%} of the subgoals of level {level + 1} hold already when proposed"
            findings.append(_finding(guide, "held", fact))
    for level, bounds in enumerate(guide.value_bounds):
        if (value := _mean(late, f"value_{level}")) is not None:
            for side, gap in (("lower", value - bounds[0]), ("upper", bounds[1] - value)):
                if gap < _NEAR_BOUND:
                    fact = f"The values of level {level} are pinned at their {side} bound"
                    findings.append(_finding(guide, f"pinned_{side}", fact))
    findings = _shown([x for x in guide.symptoms if not x[-1]], late)[:1] or findings
    findings += _unrewarded(guide, rows) * (not _mean(rows, score))
    if before is not None and now - before >= _RISING:
        trend = f"It is still learning: success rose from {before:.0%} to {now:.0%}."
        return [f"{trend} Give it more steps, with `tiers resume --steps`.", *findings]
    stalled = f"Success has stalled at {now:.0%}, with no one level at fault"
    return findings or [_finding(guide, "stalled", stalled)]


def _of_returns(guide: Guide, rows: list[Row]) -> list[str]:
    """Where the task does not say what success is."""
    returns = [row["return"] for row in rows if row["return"] is not None]
    if len(set(returns)) == 1:
        if len(rows) <= 3 or returns[0] > 0:
            return []
        fact = f"Every episode returned {returns[0]:g}"
        return [_finding(guide, "unseen", fact), *_unrewarded(guide, rows)]
    if len(returns) < _FEWEST_ROWS or guide.needs:
        return []
    late = returns[-len(returns) // 4 :]
    if fmean(late) > returns[0] + pstdev(late):
        return []
    fact = f"The return has not risen: it began at {returns[0]:.4g}, and is {fmean(late):.4g}"
    return [_finding(guide, "stalled", fact)]


def _unrewarded(guide: Guide, rows: list[Row]) -> list[str]:
    hint = guide.hints.get("unrewarded", _NOVELTY)
    is_paid = any((row.get("return") or 0) > 0 for row in rows)
    return [f"It has never seen a reward. Try {hint}."] if hint and not is_paid else []


def reached_by_level(means: dict[str, float]) -> list[float]:
    return [means[name] for level in range(10) if (name := f"reached_{level}") in means]


def _finding(guide: Guide, symptom: str, fact: str) -> str:
    return f"{fact}. Try {guide.hints.get(symptom, 'more steps, or more exploration')}."


def _mean(rows: list[Row], name: str) -> float | None:
    values = [row[name] for row in rows if row.get(name) is not None]
    return fmean(values) if values else None
