"""Finding subgoals while training: rare, lasting changes that the agent can bring about.

A change of one entry of the observation becomes a *candidate* in either of two ways:

- The entry seldom takes the new value, hardly ever starts with it, and keeps it for long.
- An action seldom does anything, and when it does, it changes that entry of a grid or an image.
  This finds what lasts in the world but not in a view, such as a door that is opened and left.

A candidate is *found* once it proves likelier after some action, or while it is pursued.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import xlogy

from tiers.learners.dqn import one_hot
from tiers.spaces.observations import Observations
from tiers.spaces.parts import Part
from tiers.spaces.spec import Spec

_MOST_CATEGORIES, _MOST_NUMBERS, _FEW_VALUES = 64, 16, 4
# Shares of the steps on which anything changes, so that standing still makes nothing last.
_RARE, _LEFT, _AT_START = 0.05, 0.3, 0.1
_SELDOM_USEFUL = 0.3
_LEAST_ARRIVALS, _LEAST_HELD, _LEAST_USES, _LEAST_EFFECTS = 3, 20, 100, 16
_EVIDENCE, _ODDS = 9.0, 2.0  # a log likelihood ratio; and the least effect that counts


class Changes(NamedTuple):
    """An entry's coming to a value. With an action, only by that and from the value `before`."""

    column: Array  # -1 where there is no candidate yet
    before: Array
    after: Array
    action: Array  # or -1

    @classmethod
    def none(cls, *shape: int) -> Changes:
        kinds = np.int32, np.float32, np.float32, np.int32
        return cls._make(np.full(shape, -1, kind) for kind in kinds)

    def possible(self, observations: Array) -> Array:
        """By [observation, candidate]: it is one, and its entry does not have the value yet."""
        is_unmet = (observations[:, self.column] != self.after[None]) | (self.action >= 0)[None]
        return is_unmet & (self.column >= 0)[None]

    def happen(self, before: Array, action: Array, after: Array) -> Array:
        """By [step, candidate]."""
        is_so = (before[:, self.column] == self.before[None]) & (
            action[:, None] == self.action[None]
        )
        arrives = self.possible(before) & (after[:, self.column] == self.after[None])
        return arrives & (is_so | (self.action < 0)[None])


class Findings(NamedTuple):
    changes: Changes
    found: Array
    # By [chances, times it happened], candidate, and cause: each action, and being pursued.
    trials: Array
    flags: Array  # rows of arrivals, leavings, steps held and starts, for each value of an entry
    unexplained: Array  # likewise: arrivals since the last candidate, on steps that none stands for
    totals: Array  # steps on which anything changed, and episodes
    uses: Array  # by action, of the random steps: rows of all, and of those that changed anything
    effects: Array  # [actions, columns]: steps that changed the entry
    useful: Array  # [actions]: steps that changed any


class Finder:
    def __init__(self, layout: Observations, actions: int, count: int) -> None:
        self._layout, self._actions, self._count = layout, actions, count
        values = [own for part in layout.parts for own in _values(part)]
        self._flag_columns = np.repeat(np.arange(layout.size), [len(own) for own in values])
        self._flag_values = np.array([value for own in values for value in own], np.float32)
        views = [len(part.shape) > 1 and not part.ranges for part in layout.parts]
        self._in_view = np.repeat(views, [part.size for part in layout.parts])
        self._is_simple = np.array([0 < len(own) <= _FEW_VALUES for own in values])

    def init(self) -> Findings:
        count, actions, flags = self._count, self._actions, len(self._flag_values)
        shapes = (2, count, actions + 1), (4, flags), flags, 2, (2, actions)
        zeros = (np.zeros(x, np.float32) for x in (*shapes, (actions, self._layout.size), actions))
        return Findings._make((Changes.none(count), np.zeros(count, bool), *zeros))

    def update(self, findings: Findings, steps: Any, pursued: Array) -> Findings:
        """By some of the controller's records. `pursued` numbers the candidates from 0."""
        size = self._layout.size
        before, after = steps.observation[:, :size], steps.next_observation[:, :size]
        action, differs = one_hot(steps.action, self._actions).astype("f4"), before != after
        moves = differs.any(1)
        was, now = (x[:, self._flag_columns] == self._flag_values[None] for x in (before, after))
        flags = now & ~was, was & ~now, was & moves[:, None], was & steps.first[:, None]
        # A policy learns when an action is of use, so only random ones tell how seldom that is.
        uses = jnp.stack([steps.random, steps.random & moves]).astype("f4") @ action
        happen = findings.changes.happen(before, steps.action, after)
        findings = findings._replace(
            flags=findings.flags + jnp.stack([x.sum(0) for x in flags]),
            totals=findings.totals + jnp.stack([moves.sum(), steps.first.sum()]),
            uses=findings.uses + uses,
            effects=findings.effects + action.T @ differs.astype("f4"),
            useful=findings.useful + moves.astype("f4") @ action,
        )
        chances = jnp.stack([findings.changes.possible(before), happen]).astype("f4")
        by_pursuit = (chances * one_hot(pursued, self._count)[None]).sum(1)[..., None]
        trials = findings.trials + jnp.append(chances.swapaxes(1, 2) @ action, by_pursuit, 2)
        findings = findings._replace(trials=trials, found=findings.found | _is_caused(*trials))

        # A step that some candidate already stands for gives no other.
        is_open = ~happen.any(1)
        new = self._by_action(findings, differs & is_open[:, None], before, steps.action, after)
        unexplained = findings.unexplained + (flags[0] & is_open[:, None]).sum(0)
        if len(self._flag_values):
            lasting = self._lasting(findings, unexplained)
            new = Changes(
                *(jnp.where(lasting.column >= 0, *x) for x in zip(lasting, new, strict=True))
            )
        is_free = findings.changes.column < 0
        here = is_free & (jnp.cumsum(is_free) == 1) & (new.column >= 0)
        changes = (jnp.where(here, *x) for x in zip(new, findings.changes, strict=True))
        return findings._replace(changes=Changes(*changes), unexplained=unexplained * ~here.any())

    def _lasting(self, findings: Findings, unexplained: Array) -> Changes:
        (arrivals, leavings, held, starts), (moves, episodes) = findings.flags, findings.totals
        fits = (unexplained >= _LEAST_ARRIVALS) & (held >= _LEAST_HELD)
        fits &= (arrivals < _RARE * moves) & (starts <= _AT_START * episodes)
        # Among so many values, some would seem to last by chance.
        left = (leavings + 2 * leavings**0.5) / (held + 1)
        best = jnp.where(fits := fits & (left < _LEFT), left, np.inf).argmin()
        column = jnp.where(fits.any(), jnp.asarray(self._flag_columns, np.int32)[best], -1)
        return Changes(column, jnp.float32(-1), jnp.asarray(self._flag_values)[best], jnp.int32(-1))

    def _by_action(
        self, findings: Findings, differs: Array, before: Array, action: Array, after: Array
    ) -> Changes:
        (uses, hits), effects = findings.uses, findings.effects
        sure = effects / (findings.useful[:, None] + 1e-9)
        fits = (hits / (uses + 1))[:, None] < _SELDOM_USEFUL * sure**2
        fits &= (uses >= _LEAST_USES)[:, None] & (effects >= _LEAST_EFFECTS) & self._in_view[None]
        # Of the entries that it changes as surely, it takes one with few values, and the steadiest.
        steadiness = 1 - effects.sum(0) / (findings.totals[0] + 1)
        merit = fits * (sure + 0.01 * (self._is_simple + steadiness)[None])
        merit = differs * merit[action]
        step, column = jnp.divmod(merit.argmax(), self._layout.size)
        values = before[step, column], after[step, column], action[step]
        return Changes(jnp.where(merit.max() > 0, column, -1).astype(np.int32), *values)


def _is_caused(chances: Array, times: Array) -> Array:
    """Whether a candidate is much likelier with one of its causes than without."""
    all_chances, all_times = (x[:, :-1].sum(1, keepdims=True) for x in (chances, times))
    expected, others = all_times * chances / (all_chances + 1e-9), all_times - times
    ratio = xlogy(times, times / (expected + 1e-9))
    ratio += xlogy(others, others / jnp.maximum(all_times - expected, 1e-9))
    is_likelier = times * (all_chances - chances) > _ODDS * others * chances
    return (is_likelier & (ratio > _EVIDENCE)).any(1)


def _values(part: Part) -> list[range]:
    """For each entry, those that are watched. Any number may be a flag."""
    if part.image or part.is_text:
        return [range(0)] * part.size
    if part.codes:
        return [range(count) for count in part.codes] * (part.size // len(part.codes))
    most = _MOST_CATEGORIES if part.categories else _MOST_NUMBERS
    spans = part.categories or part.ranges or [(0, 2)] * part.size
    return [range(first, first + count * (count <= most)) for first, count in spans]


def can_find(layout: Observations, bounds: np.ndarray) -> bool:
    """`bounds` are those of its first columns. Of plain numbers, it trusts only those in [0, 1]."""
    counted = (x for x in layout.parts if x.categories or x.ranges or x.codes)
    has_values = any(own for part in counted for own in _values(part))
    return has_values or bool(layout.images) or bool((bounds.T == [[0, 1]]).all(1).any())


def names_of(changes: Changes, spec: Spec) -> list[str | None]:
    """In the observation's own terms. None where there is no candidate."""
    layout, first_action = spec.observations.numbered, getattr(spec.actions, "first", 0)

    def name(column: int, before: float, after: float, action: int) -> str:
        part = next(part for part in layout.parts if column in layout.columns(part))
        index = np.unravel_index(column - layout.columns(part)[0], part.shape)
        entry = part.name + f"[{', '.join(map(str, index))}]" * bool(index)
        if action < 0:
            return f"{entry} becomes {after:g}"
        return f"{entry} goes from {before:g} to {after:g} by action {first_action + action}"

    rows = zip(*(np.ravel(x).tolist() for x in changes), strict=True)
    return [name(*row) if row[0] >= 0 else None for row in rows]
