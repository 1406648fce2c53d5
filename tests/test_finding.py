"""h-DQN's subgoals that are functions, indices, or found by itself."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from probes import Corridor, fit

import tiers
from tiers.agents.hdqn.subgoal_book import Order
from tiers.cli import run_command
from tiers.learners.retries import Retries
from tiers.replay.buffer import Place, ReplayState
from tiers.replay.highlights import Highlights

SMALL = {"hidden": (32,), "meta_hidden": (16,), "replay": 20_000, "epsilon_steps": 10_000}
DOOR_KEY = "MiniGrid-DoorKey-5x5-v0"


class Vault(tiers.JaxEnv):
    """A key lies at 1, and opens the door at 8, past which 11 pays. Rain comes and goes."""

    observation_space = Dict(
        place=Box(0, 11, (1,)), key=Discrete(2), door=Discrete(2), rain=Discrete(2)
    )
    action_space, time_limit = Discrete(3), 100

    def reset(self, key):
        return {"place": jnp.full(1, 4.0), **dict.fromkeys(["key", "door", "rain"], jnp.int32(0))}

    def step(self, state, action, key):
        place, uses = state["place"], action == 2
        place = jnp.clip(place + (action == 1) - (action == 0), 0, 8 + 3 * state["door"])
        state = {
            "place": place,
            "key": state["key"] | (uses & (place[0] == 1)),
            "door": state["door"] | (state["key"] & uses & (place[0] == 8)),
            "rain": state["rain"] ^ (jax.random.uniform(key) < 0.02),
        }
        return state, tiers.Outcome(1.0 * (won := place[0] == 11), won)

    def observe(self, state):
        return state


def test_it_finds_what_it_can_bring_about_and_not_the_weather(tmp_path):
    run = tiers.train(tiers.HDQN(**SMALL), Vault(), steps=40_000, out=tmp_path)
    experience = tiers.load(tmp_path).experience()
    assert {"key becomes 1", "door becomes 1"} <= {*experience["discovered"]}
    assert "rain becomes 1" in experience["picked"]
    assert "rain becomes 1" not in experience["discovered"]
    order = [name for name in experience["order"] if name.startswith(("key", "door"))]
    assert order == ["key becomes 1", "door becomes 1"]
    assert run.evaluate(10)["seeds"][0]["return"] == 1
    assert "place in successful episodes" in tiers.report(run)._repr_html_()
    tiers.export(run)  # It plays the file against the policy.


def test_the_command_prints_the_key_and_the_door_of_a_partial_view(tmp_path, capsys):
    options = ["--steps", "20000", "--updates-per-step", "0.02", "--out", str(tmp_path)]
    assert run_command(["train", "hdqn", DOOR_KEY, *options]) == 0
    [found] = [line for line in capsys.readouterr().out.splitlines() if "discovered" in line]
    assert "image[3, 5, 2] goes from 2 to 0 by action 5" in found
    assert "image[3, 6, 0]" in found


def test_the_order_is_that_of_first_passes_in_episodes_that_are_won():
    order, step = jax.device_put(Order.empty(1, 3)), np.eye(3, dtype=bool)[:, None]
    for path, wins in [([2, 0, 2], True), ([1, 0], False)]:
        for index, passed in enumerate(path):
            flags = np.array([[index == 0], [wins and index == len(path) - 1]])
            order = order.add(step[passed], *flags)
    assert (order.passes.tolist(), order.place_sums.tolist()) == ([1, 0, 1], [2, 0, 1])


@pytest.mark.parametrize(
    "subgoal",
    [
        tiers.Subgoal("key", key="image", entries=[(3, 6, 0)], states=5),
        tiers.Subgoal("key", entries=[[3, 6, 0]], low=5, high=5),
        tiers.Subgoal("key", key="image", entries=(3, 6, 0), states=5),
        tiers.Subgoal("key", holds=lambda seen: seen["image"][3, 6, 0] == 5),
        tiers.Subgoal("key", holds=lambda seen: jnp.asarray(seen["image"])[3, 6, 0] == 5),
    ],
)
def test_carrying_the_key_can_be_said_in_many_ways(subgoal):
    agent = fit(tiers.HDQN(subgoals=[subgoal]), DOOR_KEY)
    seen = gymnasium.make(DOOR_KEY).reset(seed=0)[0]
    rows = [agent.layout.flatten(seen)]
    seen["image"][3, 6, 0] = 5
    rows.append(agent.layout.flatten(seen))
    assert agent.critic.holds(np.array(rows)).tolist() == [[False], [True]]


@pytest.mark.parametrize(
    ("holds", "backend"), [(lambda x: x == 4, "compiled"), (lambda x: int(x) in {4}, "gymnasium")]
)
def test_a_run_with_a_function_loads_when_it_is_given_again(holds, backend, tmp_path):
    agent = tiers.HDQN(subgoals=[tiers.Subgoal("end", holds=holds)], **SMALL)
    run = tiers.train(agent, Corridor(), steps=3000, out=tmp_path)
    assert f'"backend": "{backend}"' in (tmp_path / "run.json").read_text()
    assert 0 < run.experience()["reached"]["end"] <= run.experience()["visits"]["observation"][4]
    with pytest.raises(tiers.RunError, match="loading imports nothing"):
        tiers.load(tmp_path)
    resumed = tiers.resume(tmp_path, steps=5000, agent=agent, env=Corridor())
    assert resumed.agent == run.agent and resumed.policy()(3) == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"holds": lambda seen: seen["imgae"]}, "'mine' raised KeyError"),
        ({"holds": lambda seen: None}, "'mine' must return one True or False, not None"),
        ({"holds": lambda seen: seen["direction"]}, "one True or False"),
        ({"holds": lambda seen: seen["image"] == 5}, "one True or False"),
        ({"holds": 3}, "must have a function"),
        ({"holds": bool, "low": 1}, "no other field"),
        ({"entries": [(7, 0, 0)], "low": 1}, r"image has the shape \(7, 7, 3\)"),
        ({"entries": [(1, 1)], "low": 1}, "must lie in one array"),
    ],
)
def test_a_faulty_subgoal_is_named(fields, message):
    with pytest.raises(tiers.TiersError, match=message):
        fit(tiers.HDQN(subgoals=[tiers.Subgoal("mine", **fields)]), DOOR_KEY)


def test_an_action_is_valued_less_only_where_it_was_tried():
    retries, values = jax.device_put(Retries.start(2)), np.float32([1, 0.85])
    for _ in range(2):
        retries = retries.after(np.int32(7), 0)
    np.testing.assert_allclose(retries.lowered(np.int32(7), values), [0.8, 0.85])
    np.testing.assert_allclose(retries.lowered(np.int32(7 + 61), values), values)


@pytest.mark.parametrize(("written", "share"), [(900, 0.5 / 4), (5000, 0)])
def test_highlights_replay_the_steps_before_an_event_while_replay_has_them(written, share):
    events, rows = np.array([[False], [True]]), np.int32([40, 500])
    highlights = jax.device_put(Highlights.empty(1)).add(events, rows)
    replay = ReplayState(np.zeros((1, 2, 1000, 1)), jnp.full((1, 2), written))
    bits = np.random.default_rng(0).integers(2**32, size=8000, dtype=np.uint32)
    place = highlights.instead(Place(0, 0, 0), bits, replay, 0.5, 10)
    moved = np.array(place.env == 1)
    assert moved.mean() == pytest.approx(share, abs=0.02)
    assert set(place.row[moved].tolist()) == set(range(491, 501) if share else ())
