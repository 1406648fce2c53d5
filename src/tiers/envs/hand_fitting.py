"""Telling from random actions whether a goal is an object, and what moves it."""

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import cycle, islice
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from tiers.envs import stepping
from tiers.envs.goal_fitting import inferences, positions
from tiers.envs.task import Task
from tiers.errors import TaskError
from tiers.spaces.goals import Goal
from tiers.spaces.hands import Hand

# In tolerances: a step shorter than this is no change, and a whole walk within five is none.
STILL = 0.02
_SETTLING = 4  # steps, in which an object may drop into place
_FIRST_WALKS, _STILL_WALKS = 8, 2
_MOST_STEPS, _ENOUGH_TOUCHES, _FEWEST_TOUCHES = 30_000, 10, 3
# At a touch, a hand is within this share of its usual distance from the object, at that quantile.
_CLOSE, _MOSTLY = 0.45, 0.8
# Correlations of an action with the hand's step: the least that counts, and as a share of the best.
_CLEAR_EFFECT, _WEAK_EFFECT = 0.2, 0.2


class Walk(NamedTuple):
    seen: np.ndarray  # flat observations
    choices: np.ndarray  # one fewer


def fit_objects(
    goal: Any, hand: Hand | None, task: Task, search: bool, known: bool
) -> tuple[bool, Hand | None]:
    """Whether the fitted goal lies still until it is touched, and the hand: given, or found.

    With `known`, the user has said that it does.
    """
    task = task.with_function(goal.function)
    if hand and None not in (hand.moves, hand.horizon, hand.reach, hand.held):
        return True, _checked(hand, goal, task)
    columns = positions(goal, task.spec.observations)

    def in_tolerances(walk: Walk) -> np.ndarray:
        return walk.seen[_SETTLING:, columns] / goal.tolerance

    _ = task.identity  # Its trial names any fault in the environment's interface.
    with task.open() as env:
        more = _walks(env, task)
        walks = [*islice(more, _FIRST_WALKS)]
        if hand:
            return True, _measured(_checked(hand, goal, task), walks, task)
        paths = [path for path in map(in_tolerances, walks) if len(path) > _SETTLING]
        still = sum(np.ptp(path, axis=0).max() < 5 * STILL for path in paths)
        if still < _STILL_WALKS and not known:
            return False, None
        if not search:
            return True, None
        touches = [_touches(walk, in_tolerances(walk)) for walk in walks]
        steps, touched = sum(len(x.choices) for x in walks), sum(int(x.any()) for x in touches)
        while steps < _MOST_STEPS and touched < _ENOUGH_TOUCHES:
            walks.append(walk := next(more))
            touches.append(_touches(walk, in_tolerances(walk)))
            steps, touched = steps + len(walk.choices), touched + int(touches[-1].any())
    hand = _paired(walks, touches, goal, task) if touched >= _FEWEST_TOUCHES else None
    if hand is None:
        inferences.warning(
            "The goal of %s moved in %d of %d random episodes, which do not show what moves it. "
            """Name that, as in --hand '{"key": "observation", "entries": [0, 1, 2]}'.""",
            *(task.name, touched, len(walks)),
        )
        return True, None
    hand = _measured(hand, walks, task)
    found = json.dumps(asdict(hand))
    inferences.warning("Inferred for %s in %s steps: --hand '%s'", task.name, f"{steps:,}", found)
    return True, hand


def hand_columns(hand: Hand, layout: Any) -> np.ndarray:
    """Where it lies in the flat observation."""
    return positions(Goal(key=hand.key, entries=hand.entries), layout)


def _walks(env: gymnasium.Env, task: Task) -> Iterator[Walk]:
    """Without end, and always the same. Actions are held for a while, as random ones cancel out."""
    generator, actions = np.random.default_rng(0), task.spec.actions
    decode, flatten = actions.decoder(), task.spec.observations.flatten
    for seed, hold in zip(stepping.SEEDS, cycle([2, 4, 3, 6])):
        seen = [flatten(stepping.reset(env, seed))]
        choices: list[np.ndarray] = []
        for step in range(min(task.time_limit or 200, 200)):
            choices.append(choices[-1] if step % hold else actions.random_choice(generator))
            observation, _, terminated, truncated, _ = stepping.step(env, decode(choices[-1]))
            seen.append(flatten(observation))
            if terminated or truncated:
                break
        yield Walk(np.nan_to_num(np.array(seen, float)), np.array(choices))


def _touches(walk: Walk, path: np.ndarray) -> np.ndarray:
    """Flags the observations in which the object has just begun to move."""
    moving = (abs(np.diff(path, axis=0)) > STILL).any(1)
    begins = moving[1:] & ~moving[:-1]
    return np.pad(begins, (len(walk.seen) - len(begins), 0))


def _paired(walks: list[Walk], touches: list[np.ndarray], goal: Any, task: Task) -> Hand | None:
    """For each entry of the goal, the one that is far from it as a rule, and near at a touch."""
    layout = task.spec.observations
    seen, touching = np.concatenate([walk.seen for walk in walks]), np.concatenate(touches)
    ratios = np.full((len(goal.entries), layout.size), np.inf)
    for row, column, tolerance in zip(ratios, positions(goal, layout), goal.tolerance, strict=True):
        apart = abs(seen - seen[:, [column]])
        usual, at_touch = (np.quantile(x, _MOSTLY, axis=0) for x in (apart, apart[touching]))
        np.divide(at_touch, usual, out=row, where=usual > tolerance / 2)
    changes = np.concatenate([abs(np.diff(walk.seen, axis=0)) for walk in walks])
    ratios[:, (changes > STILL * min(goal.tolerance)).mean(0) < 0.3] = np.inf
    pairs = {}
    while ratios.min() < _CLOSE:
        entry, column = np.unravel_index(ratios.argmin(), ratios.shape)
        pairs[int(entry)] = int(column)
        ratios[entry], ratios[:, column] = np.inf, np.inf
    if not pairs:
        return None
    columns, part = np.array([pairs[x] for x in sorted(pairs)]), layout.positions("observation")
    key, start = ("observation", part[0]) if np.isin(columns, part).all() else (None, 0)
    return Hand(key=key, entries=(columns - start).tolist(), moves=sorted(pairs))


def _measured(hand: Hand, walks: list[Walk], task: Task) -> Hand:
    length = task.time_limit or max(len(walk.choices) for walk in walks)
    horizon = hand.horizon or min(max(round(length / 25), 2), 20)
    paths = [walk.seen[:, hand_columns(hand, task.spec.observations)] for walk in walks]
    ways = [abs(path[horizon:] - path[:-horizon]).max(initial=0) for path in paths]
    if not (reach := hand.reach or float(f"{3 * np.median(ways):.3g}")):
        raise TaskError(f"Actions do not move the hand's entries {hand.entries}. Name others.")
    steps = np.concatenate([np.diff(path, axis=0) for path in paths])
    choices = np.concatenate([walk.choices for walk in walks])
    slopes = np.linalg.lstsq(choices - choices.mean(0), steps)[0]
    effects = (abs(slopes) * choices.std(0)[:, None] / (steps.std(0) + 1e-30)).max(1)
    idle = (effects < _WEAK_EFFECT * effects.max()) & (effects.max() > _CLEAR_EFFECT)
    held = np.flatnonzero(idle).tolist() if hand.held is None else hand.held
    return replace(hand, horizon=horizon, reach=reach, held=held)


def _checked(hand: Hand, goal: Any, task: Task) -> Hand:
    moves = hand.moves or range(len(hand.entries))
    try:
        hand_columns(hand, task.spec.observations)
    except IndexError:
        raise TaskError(f"The hand's entries {hand.entries} lie outside the observation.") from None
    if max(moves) >= len(goal.entries):
        raise TaskError(f"The hand moves entry {max(moves)}, of a goal of {len(goal.entries)}.")
    if max(hand.held or [0]) >= task.spec.actions.size:
        raise TaskError(f"The hand holds {hand.held}, of {task.spec.actions.size} action entries.")
    return replace(hand, moves=list(moves))
