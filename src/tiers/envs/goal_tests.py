"""Finding a goal task's own test of arrival, by asking its methods about goals that we make up."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any

import gymnasium
import numpy as np

from tiers.envs.opening import layers
from tiers.spaces.observations import in_order

# From an achieved goal, a desired one and a step's info, to whether that is success.
GoalTest = Callable[[Any, Any, Any], bool]
Method = Callable[[Any, Any, Any], float]
Ray = Callable[[float], float]

_DISTANCES = [0.0, *(2.0 ** np.arange(-34, 35)).tolist()]
_MOST_AXES = 4


def has_goal(space: gymnasium.Space) -> bool:
    return isinstance(space, Mapping) and {"achieved_goal", "desired_goal"} <= set(space.keys())


def goal_test_of(env: gymnasium.Env, start: Any, info: Any) -> GoalTest | None:
    """`start` is an episode's first observation. None if no method tells arrival from the rest."""
    if not has_goal(env.observation_space):
        return None
    achieved, desired = start["achieved_goal"], start["desired_goal"]
    for name, find in (("compute_terminated", _by_termination), ("compute_reward", _by_reward)):
        for method in _ways_to_call(env, name):
            # The method may take only batches, or only goals that can occur.
            with suppress(Exception), np.errstate(all="ignore"):
                # It may also keep a state, and then tells us nothing.
                first, _, again = (method(achieved, g, info) for g in (desired, achieved, desired))
                if first == again and (test := find(method, achieved, desired, info)):
                    return test
                break
    return None


def flat(goal: Any) -> np.ndarray:
    """A goal may be a number, an array, or a dictionary or tuple of those."""
    if isinstance(goal, Mapping):
        goal = tuple(goal[key] for key in in_order(goal))
    if isinstance(goal, tuple):
        return np.concatenate([flat(part) for part in goal])
    return np.ravel(goal).astype(float)


def moved(goal: Any, offset: np.ndarray) -> Any:
    """By an offset that is laid out as `flat` has it. Whole numbers stay whole."""
    entries = iter(offset)

    def move(part: np.ndarray) -> Any:
        change = np.fromiter(entries, float, part.size).reshape(part.shape)
        return part + (change if part.dtype.kind == "f" else change.round().astype(int))

    return _map(move, goal)


def _map(function: Callable[[np.ndarray], Any], goal: Any) -> Any:
    if isinstance(goal, Mapping):
        return {key: _map(function, goal[key]) for key in in_order(goal)}
    if isinstance(goal, tuple):
        return tuple(_map(function, part) for part in goal)
    return function(np.asarray(goal))


def _ways_to_call(env: gymnasium.Env, name: str) -> Iterator[Method]:
    def batch(goal: Any) -> Any:
        return _map(lambda part: part[None], goal)

    for layer in layers(env):
        if callable(method := getattr(layer, name, None)):
            break
        if isinstance(layer, gymnasium.ObservationWrapper):
            return  # What lies beneath counts in other units.
    else:
        return
    for arguments in (
        lambda achieved, desired, info: (achieved, desired, info),
        lambda achieved, desired, info: (batch(achieved), batch(desired), np.array([info])),
        lambda achieved, desired, info: (batch(achieved), batch(desired), info),
        lambda achieved, desired, info: (achieved, desired),
    ):
        yield lambda *given, form=arguments: float(np.asarray(method(*form(*given))).item())


def _by_termination(ends: Method, achieved: Any, desired: Any, info: Any) -> GoalTest | None:
    """A task may also end far from its goal, so arrival is where it ends all the way to that."""

    def goes_on_somewhere(achieved: Any, info: Any) -> bool:
        return any(ray(d) == 0 for ray in _rays(ends, achieved, info) for d in _DISTANCES)

    def test(achieved: Any, desired: Any, info: Any) -> bool:
        if not ends(achieved, desired, info):
            return False
        way = flat(desired) - flat(achieved)
        nearer = (moved(achieved, way * share) for share in np.arange(8) / 8)
        return all(ends(achieved, goal, info) for goal in nearer) and goes_on_somewhere(
            achieved, info
        )

    return test if test(achieved, achieved, info) else None


def _by_reward(pays: Method, achieved: Any, desired: Any, info: Any) -> GoalTest | None:
    """Arrival is where the reward jumps.

    It counts from what the step would have paid had the goal been where it ended, so that any
    cost drops out.
    """

    def here(achieved: Any, side: int) -> Any:
        # A one-sided test may want a little more than equality.
        return moved(achieved, side * 1e-6 * (abs(flat(achieved)) + 1e-6)) if side else achieved

    side = max((0, 1, -1), key=lambda side: pays(achieved, here(achieved, side), info))
    best = pays(achieved, here(achieved, side), info)
    rays = _rays(pays, achieved, info, here(achieved, side))
    if not (jumps := [jump for ray in rays if (jump := _first_jump(ray))]):
        return None
    inside, outside = min(jump[0] for jump in jumps), max(jump[1] for jump in jumps)
    allowance = best - inside + (inside - outside) / (20 if inside == best else 2)

    def test(achieved: Any, desired: Any, info: Any) -> bool:
        return (
            pays(achieved, desired, info) >= pays(achieved, here(achieved, side), info) - allowance
        )

    # Where a dense reward jumps beyond the start, that is a fine for straying.
    return (
        test if inside > outside and (inside == best or not test(achieved, desired, info)) else None
    )


def _rays(method: Method, achieved: Any, info: Any, centre: Any = None) -> Iterator[Ray]:
    """The method's values as the goal moves off in some directions: NaN where it refuses."""
    size, origin = len(flat(achieved)), achieved if centre is None else centre

    def ray(direction: np.ndarray, distance: float) -> float:
        with suppress(Exception):
            return method(achieved, moved(origin, distance * direction), info)
        return np.nan

    for axis in [np.ones(size), *np.eye(min(size, _MOST_AXES) * (size > 1), size)]:
        for direction in (axis, -axis):
            yield lambda distance, direction=direction: ray(direction, distance)  # type: ignore[misc]


def _first_jump(ray: Ray) -> tuple[float, float] | None:
    """The values on either side of the nearest sheer drop."""
    points = [(distance, ray(distance)) for distance in _DISTANCES]
    for (near, high), (far, low) in pairwise(points):
        least = max((high - low) / 10, (points[0][1] - low) / 100)
        # A slope shrinks with its interval, and a jump does not.
        for _ in range(16):
            if not high - low > least >= 0:
                break
            value = ray(middle := (near + far) / 2)
            if high - value >= value - low:
                far, low = middle, value
            else:
                near, high = middle, value
        else:
            # Rounding makes a staircase of any slope.
            steps = {ray(far * 1.5**power) for power in range(16)}
            if ray(far * 1.01) < low or len({x for x in steps if x == x}) <= 4:
                return high, low
    return None
