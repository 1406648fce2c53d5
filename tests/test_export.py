import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from probes import Line
from tiny import PPO, SMALL, TINY

import tiers
from tiers.cli import run_command
from tiers.runs.export import operations
from tiers.runs.export.graph import Graph
from tiers.runs.export.translation import translate

HERE = Path(__file__).parent
CAR = "MountainCarContinuous-v0"


def saved(name):
    return min(HERE.glob(f"saved_runs/*/{name}"))


def episode(run, seed):
    env, policy, steps = gymnasium.make(run.env), run.policy(), []
    observation, ended = env.reset(seed=seed)[0], False
    while not ended:
        named = observation if isinstance(observation, dict) else {"observation": observation}
        steps.append((named, policy(observation)))
        observation, _, terminated, truncated, _ = env.step(steps[-1][1])
        ended = terminated or truncated
    return steps


@pytest.mark.parametrize("name", TINY)
def test_the_file_acts_as_the_policy_does_without_jax_or_tiers(name, tmp_path):
    run = tiers.load(saved(name))
    path = tiers.export(run, tmp_path / "policy.onnx")
    onnx.checker.check_model(path)
    episodes = [episode(run, seed) for seed in (7, 8)]
    longest = max(map(len, episodes))
    steps = [[own[min(i, len(own) - 1)][0] for own in episodes] for i in range(longest)]
    space = gymnasium.make(run.env).observation_space
    spaces = space if isinstance(space, gymnasium.spaces.Dict) else {"observation": space}
    recorded = {
        key: np.array([[row[key] for row in step] for step in steps], spaces[key].dtype)
        for key in spaces
    }
    np.savez(tmp_path / "episodes", **recorded)
    words = [sys.executable, HERE / "onnx_player.py", path, tmp_path / "episodes.npz", run.env]
    played = json.loads(subprocess.run(words, capture_output=True, check=True).stdout)
    for row, own in enumerate(episodes):
        found = np.array(played["actions"])[: len(own), row]
        np.testing.assert_allclose(found, [action for _, action in own], atol=1e-4, rtol=0)
    if not run.env.startswith("tiers/"):
        assert played["return"] == pytest.approx(run.evaluate(1)["seeds"][0]["return"], rel=1e-3)


def test_the_command_writes_the_interface_of_the_design(tmp_path):
    out = tmp_path / "new" / "p.onnx"
    assert run_command(["export", str(saved("td3")), "--out", str(out)]) == 0
    session = onnxruntime.InferenceSession(out)
    ends = [(x.name, x.shape) for x in [*session.get_inputs(), *session.get_outputs()]]
    state = ["batch", ends[1][1][1]]
    assert ends == [
        ("observation", ["batch", 3]),
        ("state", state),
        ("action", ["batch", 1]),
        ("next_state", state),
    ]


def test_minigrid_a_jax_goal_and_a_network_of_the_users_are_exported(tmp_path):
    import equinox as eqx

    def network(inputs, outputs, key):
        return eqx.nn.MLP(inputs, outputs, 8, 1, jax.nn.gelu, key=key)

    goal = tiers.Goal(
        function=lambda seen: jnp.arctan2(seen[1:], seen[:1]), target=0, tolerance=0.1
    )
    for agent, env in [
        (PPO, "MiniGrid-Empty-5x5-v0"),
        (tiers.HAC(goal=goal, network=network, **SMALL), CAR),
    ]:
        assert tiers.export(tiers.train(agent, env, steps=100), tmp_path / "p.onnx").stat().st_size


def height(observation):
    return np.sin(3 * np.asarray(observation)[:1])


def test_what_cannot_be_exported_is_named_and_nothing_is_written(tmp_path):
    sorting = lambda key, inputs, outputs: jnp.ones((inputs, outputs)), lambda w, x: jnp.sort(x) @ w
    for agent, env, message in [
        (tiers.HAC(goal=tiers.Goal(function=height, target=1), **SMALL), CAR, "function height"),
        (PPO, "MiniGrid-GoToDoor-5x5-v0", "'mission' is text"),
        (tiers.TD3(network=sorting, **SMALL), "Pendulum-v1", "cannot be exported: sort"),
    ]:
        with pytest.raises(tiers.RunError, match=message):
            tiers.export(tiers.train(agent, env, steps=25), tmp_path / "p.onnx")
    with pytest.raises(tiers.OptionError, match=r"\.onnx"):
        tiers.export(saved("q"), tmp_path / "run.json")
    assert not [*tmp_path.iterdir()]


def test_a_wrong_translation_is_caught_before_it_is_written(tmp_path, monkeypatch):
    run = tiers.train(tiers.TD3(**SMALL), Line(), steps=100)
    monkeypatch.setitem(operations.RULES, "tanh", lambda graph, _, x: graph("Cos", x))
    with pytest.raises(tiers.RunError, match="Nothing was written"):
        tiers.export(run, tmp_path / "p.onnx")
    assert not [*tmp_path.iterdir()]


lax = jax.lax
OPERATIONS = {
    "gather": lambda x, i: (x[i], x[:, i], x[i, i], jax.vmap(lambda row, j: row[j])(x, i)),
    "take": lambda x, i: jnp.take(x, i * 3, axis=1, fill_value=9),
    "scatter": lambda x, i: (x.at[i * 2, 1].add(5), x.at[:, i[0]].set(0), x.at[i].max(0.1)),
    "block": lambda x, i: lax.dynamic_update_slice(x, lax.dynamic_slice(x, i[:2], (2, 2)), i[1:]),
    "pad": lambda x, i: lax.pad(x, np.float32(7), [(1, -1, 1), (0, 2, 0)])[::-1, ::2],
    "scan": lambda x, i: lax.scan(lambda c, row: (c / 2 + row, c), x[0], x, reverse=True),
    "while": lambda x, i: lax.while_loop(lambda y: y.max() < 40, lambda y: abs(y) * 2, x),
    "switch": lambda x, i: [lax.switch(j, [jnp.sin, jnp.cos, jnp.square], x) for j in i],
    "product": lambda x, i: (jnp.einsum("ab,cb->ca", x, x), jnp.einsum("ab,ab->a", x, x)),
    "whole": lambda x, i: (i % 2, (i - 2) // 2, i << 20, (i > 0) ^ (i > 1), x.argmin(0)),
    "smooth": lambda x, i: (jax.nn.softmax(x), jax.nn.elu(x), jnp.arctan2(x, x[::-1]), x.cumsum(1)),
    "convolution": lambda x, i: lax.conv(x[None, None], x[None, None, :2, :2], (1, 2), "SAME"),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_gives_what_jax_gives(name):
    given = {
        "x": np.random.default_rng(0).normal(size=(3, 4)).astype("f4"),
        "i": np.int32([2, 0, 1]),
    }
    expected = jax.tree.leaves(jax.jit(OPERATIONS[name])(*given.values()))
    names = translate(graph := Graph(), jax.make_jaxpr(OPERATIONS[name])(*given.values()), [*given])
    model = onnx.helper.make_model(
        graph.finished(given, [*zip(names, expected, strict=True)]),
        opset_imports=[onnx.helper.make_opsetid("", 18)],
        ir_version=8,
    )
    found = onnxruntime.InferenceSession(model.SerializeToString()).run(None, given)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)
