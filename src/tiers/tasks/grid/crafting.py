"""Crafting World, after Devin et al. (2019): tools, things to use them on, and a list of tasks."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from jax import Array

from tiers.checks import known_names, whole_number
from tiers.core import random
from tiers.core.env import JaxEnv, Outcome
from tiers.errors import OptionError
from tiers.spaces.subgoals import Subgoal
from tiers.tasks.grid import crafting_art
from tiers.tasks.grid.grids import MOVES, centre, different_cells

SIZE = 10
KINDS = ("nothing", "sticks", "axe", "hammer", "rock", "tree", "bread", "house", "wheat")
NOTHING, STICKS, AXE, HAMMER, ROCK, TREE, BREAD, HOUSE, WHEAT = range(len(KINDS))
PORTABLE = STICKS, AXE, HAMMER
PICK_UP, DROP = 4, 5

# Stepping onto the first while holding the second (None: whatever) leaves the third.
RECIPES = {
    "ChopTree": (TREE, AXE, STICKS),
    "ChopRock": (ROCK, HAMMER, NOTHING),
    "MakeBread": (WHEAT, AXE, BREAD),
    "BuildHouse": (STICKS, HAMMER, HOUSE),
    "EatBread": (BREAD, None, NOTHING),
    "GoToHouse": (HOUSE, None, HOUSE),
}
ERRANDS = {"MoveAxe": AXE, "MoveHammer": HAMMER, "MoveSticks": STICKS}
TASKS = (*RECIPES, *ERRANDS)
DEFAULT_TASKS = ("MakeBread", "EatBread", "BuildHouse", "GoToHouse")

_ONTO, _TOOL, _RESULT = np.array(
    [[-1 if kind is None else kind for kind in recipe] for recipe in RECIPES.values()], np.int32
).T


class State(NamedTuple):
    place: Array  # the agent's (row, column)
    places: Array  # each object's; for the one in hand, where it was picked up
    kinds: Array
    in_hand: Array  # a flag for each object
    stepped_onto: Array  # on the last step, and as it was before
    dropped: Array  # on the last step, somewhere new
    wanted: Array
    done: Array


class CraftingWorld(JaxEnv):
    """Actions are up, right, down, left, pick up and drop.

    Args:
        tasks: The names of the wanted tasks; or several such lists, to draw one for each episode.
        objects: How many of a kind there are at the start, where that is not the usual number.
        view: "full", or "underfoot" to see only the kind that was just stepped onto.
    """

    action_space = Discrete(6)
    time_limit = 100
    task_names = TASKS
    usual_objects: ClassVar[dict[str, int]] = dict.fromkeys(KINDS[1:], 1)

    def __init__(
        self,
        tasks: Sequence[Any] = DEFAULT_TASKS,
        objects: Mapping[str, int] | None = None,
        view: str = "full",
    ) -> None:
        known_names("Crafting World has no view", [view], ["full", "underfoot"])
        self.view = view
        self._task_lists = _task_lists(tasks)
        self._kinds = _starting_kinds(self.usual_objects, {} if objects is None else objects)
        key = "stepped_onto" if view == "full" else None
        self.subgoals = [Subgoal(KINDS[k], key=key, states=k) for k in range(1, len(KINDS))]
        if view == "underfoot":
            self.observation_space = Discrete(len(KINDS))
            return
        self.subgoals += [
            Subgoal(f"{key} {KINDS[kind]}", key=key, states=kind)
            for key in ("holding", "dropped")
            for kind in PORTABLE
        ]
        self.observation_space = Dict(
            stepped_onto=Discrete(len(KINDS)),
            offsets=Box(1 - SIZE, SIZE - 1, (len(KINDS) - 1, 2), np.int32),
            present=MultiBinary(len(KINDS) - 1),
            holding=Discrete(1 + len(PORTABLE)),
            dropped=Discrete(1 + len(PORTABLE)),
            wanted=MultiBinary(len(TASKS)),
            done=MultiBinary(len(TASKS)),
        )

    def reset(self, key: Array) -> State:
        cell_key, task_key = random.split(key)
        cells = different_cells(cell_key, 1 + len(self._kinds), SIZE * SIZE)
        places = jnp.stack([cells // SIZE, cells % SIZE], axis=1)
        choice = random.bits(task_key) % len(self._task_lists)
        return State(
            place=places[0],
            places=places[1:],
            kinds=jnp.asarray(self._kinds),
            in_hand=jnp.zeros(len(self._kinds), bool),
            stepped_onto=jnp.int32(NOTHING),
            dropped=jnp.int32(NOTHING),
            wanted=jnp.asarray(self._task_lists)[choice],
            done=jnp.zeros(len(TASKS), bool),
        )

    def step(self, state: State, action: Array, key: Array) -> tuple[State, Outcome]:
        held = _held(state)
        move = jnp.asarray(np.pad(MOVES, ((0, 2), (0, 0))))[action]
        ahead = jnp.clip(state.place + move, 0, SIZE - 1)
        there = (state.places == ahead[None]).all(1) & (state.kinds != NOTHING)
        lying = there & ~state.in_hand
        kind = (state.kinds * lying).sum()

        blocked = ((kind == TREE) & (held != AXE)) | ((kind == ROCK) & (held != HAMMER))
        stepped_onto = jnp.where((ahead != state.place).any() & ~blocked, kind, NOTHING)
        made = (stepped_onto == _ONTO) & ((held == _TOOL) | (_TOOL < 0))
        picks_up = (action == PICK_UP) & (held == NOTHING) & (kind <= max(PORTABLE))
        drops = (action == DROP) & (kind == NOTHING)
        dropped = jnp.where(drops & ~there.any(), held, NOTHING)

        done = state.done | jnp.concatenate([made, dropped == np.array([*ERRANDS.values()])])
        reward = (state.wanted & done & ~state.done).sum(dtype=jnp.float32)
        finished = (done | ~state.wanted).all()
        state = State(
            place=jnp.where(blocked, state.place, ahead),
            places=jnp.where((state.in_hand & drops)[:, None], ahead[None], state.places),
            kinds=jnp.where(lying & made.any(), (made * _RESULT).sum(), state.kinds),
            in_hand=(state.in_hand & ~drops) | (lying & picks_up),
            stepped_onto=stepped_onto,
            dropped=dropped,
            wanted=state.wanted,
            done=done,
        )
        return state, Outcome(reward, finished, finished)

    def observe(self, state: State) -> Any:
        if self.view == "underfoot":
            return state.stepped_onto
        offsets = state.places - state.place[None]
        is_kind = state.kinds[None] == np.arange(1, len(KINDS))[:, None]
        # The object in hand counts as the nearest of its kind.
        distance = jnp.where(state.in_hand, -1, abs(offsets).sum(1))
        nearest = jnp.where(is_kind, distance[None], 2 * SIZE).argmin(1)
        present = is_kind.any(1)
        return {
            "stepped_onto": state.stepped_onto,
            "offsets": offsets[nearest] * present[:, None],
            "present": present,
            "holding": _held(state),
            "dropped": state.dropped,
            "wanted": state.wanted,
            "done": state.done,
        }

    def render(self, state: State) -> np.ndarray:
        state = jax.device_get(state)
        lying = zip(state.kinds * ~state.in_hand, state.places, strict=True)
        objects = [(KINDS[kind], place) for kind, place in lying]
        return crafting_art.draw(SIZE, objects, state.place, KINDS[_held(state)])

    def locate(self, state: State, subgoal: Any) -> tuple[float, float] | None:
        """The nearest thing of the kind that the subgoal names. One in hand is below the map."""
        if not isinstance(subgoal, str) or (name := subgoal.split()[-1]) not in KINDS:
            return None
        state = jax.device_get(state)
        places = np.where(state.in_hand[:, None], (SIZE, 0), state.places)
        distance = abs(places - np.asarray(state.place)).sum(1)
        things = np.flatnonzero(state.kinds == KINDS.index(name))
        return centre(*places[things[distance[things].argmin()]]) if len(things) else None


class CraftingWorldScratch(CraftingWorld):
    """The bread, the house and the sticks must all be made."""

    usual_objects = CraftingWorld.usual_objects | {"bread": 0, "house": 0, "sticks": 0}


def _held(state: State) -> Array:
    return (state.kinds * state.in_hand).sum()


def _task_lists(tasks: Any) -> np.ndarray:
    def as_list(given: Any) -> list[Any]:
        if not isinstance(given, str | list | tuple | set) or not given:
            raise OptionError(f"tasks must list at least one of {', '.join(TASKS)}, not {given!r}.")
        return [given] if isinstance(given, str) else list(given)

    items = as_list(tasks)
    lists = [items] if all(isinstance(item, str) for item in items) else list(map(as_list, items))
    for names in lists:
        known_names("Crafting World has no task", names, TASKS)
    return np.array([np.isin(TASKS, names) for names in lists])


def _starting_kinds(usual: dict[str, int], objects: Mapping[str, int]) -> np.ndarray:
    if not isinstance(objects, Mapping):
        raise OptionError(
            f"objects must give counts by kind, as in {{'tree': 3}}, not {objects!r}."
        )
    known_names("Crafting World has no object", objects, usual)
    counts = [
        whole_number(f"The count of {kind}", objects.get(kind, count), 0, 10**9)
        for kind, count in usual.items()
    ]
    if not 1 <= sum(counts) < SIZE * SIZE:
        raise OptionError(
            f"Crafting World has {SIZE * SIZE} cells, so beside the agent it holds 1 to "
            f"{SIZE * SIZE - 1} objects, not {sum(counts):,}."
        )
    return np.repeat(np.arange(1, len(KINDS), dtype=np.int32), counts)
