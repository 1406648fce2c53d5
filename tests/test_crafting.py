"""Crafting World, against a plain reading of its rules."""

import gymnasium
import jax
import numpy as np
import pytest
from probes import key

import tiers
from tiers.tasks.grid.crafting import KINDS, TASKS
from tiers.tasks.grid.grids import tile_at

CROWDED = dict.fromkeys(KINDS[1:], 8)


class Rules:
    """The task's table of rules, on a dictionary of cells."""

    def __init__(self, state):
        self.place, self.held, self.taken_from, self.done = tuple(state.place), None, None, set()
        self.cells = {tuple(p): KINDS[k] for p, k in zip(state.places, state.kinds, strict=True)}

    def step(self, action):
        here = self.cells.get(self.place)
        if action == 4 and not self.held and here in ("sticks", "axe", "hammer"):
            self.held, self.taken_from = self.cells.pop(self.place), self.place
        elif action == 5 and self.held and not here:
            if self.place != self.taken_from:
                self.done.add("Move" + self.held.title())
            self.cells[self.place], self.held = self.held, None
        elif action < 4:
            return self.move(*[(-1, 0), (0, 1), (1, 0), (0, -1)][action])
        return "nothing"

    def move(self, down, right):
        ahead = self.place[0] + down, self.place[1] + right
        kind = self.cells.get(ahead) or "nothing"
        needs = {"tree": "axe", "rock": "hammer"}.get(kind, self.held)
        if min(ahead) < 0 or max(ahead) > 9 or needs != self.held:
            return "nothing"
        self.place = ahead
        task, result = {
            ("tree", "axe"): ("ChopTree", "sticks"),
            ("rock", "hammer"): ("ChopRock", None),
            ("wheat", "axe"): ("MakeBread", "bread"),
            ("sticks", "hammer"): ("BuildHouse", "house"),
            ("bread", self.held): ("EatBread", None),
            ("house", self.held): ("GoToHouse", "house"),
        }.get((kind, self.held), (None, self.cells.get(ahead)))
        self.done |= {task} - {None}
        self.cells[ahead] = result
        return kind

    def distance_to(self, kind):
        places = [self.taken_from] if kind == self.held else []
        places = places or [place for place, there in self.cells.items() if there == kind]
        return min((abs(np.subtract(place, self.place)).sum() for place in places), default=None)


@pytest.mark.parametrize("objects", [None, CROWDED])
def test_random_play_follows_the_rules(objects):
    env, draw, seen_done = tiers.CraftingWorld(objects=objects), np.random.default_rng(0), set()
    wanted = {"MakeBread", "EatBread", "BuildHouse", "GoToHouse"}

    @jax.jit
    def play(state, actions):
        def step(state, action):
            state, outcome = env.step(state, action, None)
            return state, (env.observe(state), outcome, state.place)

        return jax.lax.scan(step, state, actions)[1]

    for episode in range(12):
        start, actions = jax.jit(env.reset)(key(episode)), draw.integers(6, size=300)
        rules, (seen, outcomes, places) = jax.device_get((start, play(start, actions)))
        rules = Rules(rules)
        for index, action in enumerate(actions):
            before = len(rules.done & wanted)
            assert KINDS[seen["stepped_onto"][index]] == rules.step(action)
            assert tuple(places[index]) == rules.place
            assert KINDS[seen["holding"][index]] == (rules.held or "nothing")
            assert set(np.compress(seen["done"][index], TASKS)) == rules.done
            assert outcomes.reward[index] == len(rules.done & wanted) - before
            assert outcomes.terminated[index] == outcomes.success[index] == (wanted <= rules.done)
            if index % 10 == 0:
                pairs = zip(seen["offsets"][index], seen["present"][index], strict=True)
                distances = [abs(offset).sum() if there else None for offset, there in pairs]
                assert distances == [rules.distance_to(kind) for kind in KINDS[1:]]
        seen_done |= rules.done
    assert seen_done == set(TASKS) or objects is None


def test_everything_starts_on_a_cell_of_its_own_and_scratch_lacks_three_kinds():
    state = tiers.CraftingWorld(objects={"tree": 92}).reset(key(0))
    assert len(np.unique([state.place, *state.places], axis=0)) == 100
    present = gymnasium.make("tiers/CraftingWorldScratch-v0").reset(seed=0)[0]["present"]
    assert set(np.compress(present == 0, KINDS[1:])) == {"bread", "house", "sticks"}


def test_each_episode_draws_one_of_several_task_lists():
    env = gymnasium.make("tiers/CraftingWorld-v0", tasks=[["ChopRock"], ["MoveAxe", "EatBread"]])
    drawn = {tuple(np.compress(env.reset(seed=i)[0]["wanted"], TASKS)) for i in range(20)}
    assert drawn == {("ChopRock",), ("EatBread", "MoveAxe")}


def test_the_underfoot_view_shows_only_a_kind():
    env = gymnasium.make("tiers/CraftingWorld-v0", view="underfoot", objects={"house": 92})
    env.reset(seed=0)
    assert KINDS.index("house") in [env.step(action)[0] for action in (0, 1, 2, 3)]
    assert env.observation_space == gymnasium.spaces.Discrete(9)


def test_every_kind_has_a_picture_of_its_own():
    env = tiers.CraftingWorld()
    state = env.reset(key(0))
    picture = env.render(state)
    tiles = np.array([tile_at(picture, *place) for place in [state.place, *state.places]], float)
    differing = (abs(tiles[:, None] - tiles[None]).max(-1) > 40).mean((2, 3))
    assert differing[~np.eye(9, dtype=bool)].min() > 0.12
