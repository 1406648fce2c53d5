import json
from dataclasses import asdict

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import tiers
from tiers.spaces.actions import actions_of
from tiers.spaces.observations import Observations, observation_bounds
from tiers.spaces.spec import Spec

NESTED = spaces.Dict(
    a=spaces.Box(-1, 1, (2, 2), np.float64),
    b=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
    c=spaces.MultiDiscrete([2, 3], start=[5, 0]),
    d=spaces.Box(0, 255, (), np.uint8),
    seed=0,
)


@pytest.mark.parametrize("numpy", [np, jnp])
def test_flattening_matches_gymnasiums_whatever_the_order_of_keys(numpy):
    layout = Observations.of(NESTED)
    for _ in range(10):
        observation = NESTED.sample()
        flat = layout.flatten(dict(reversed(observation.items())), numpy)
        np.testing.assert_allclose(flat, spaces.flatten(NESTED, observation), rtol=1e-6)
    assert layout.size == observation_bounds(NESTED).shape[1] == 15
    assert layout.positions("c").tolist() == [9, 10, 11, 12, 13]


@pytest.mark.parametrize("actions", [spaces.Box(-0.1, 0.3, (2, 3)), spaces.Discrete(3, start=-1)])
def test_a_spec_survives_json(actions):
    spec = Spec(Observations.of(NESTED), actions_of(actions))
    assert Spec.from_json(json.loads(json.dumps(asdict(spec)))) == spec


def test_the_largest_float_counts_as_unbounded():
    box = spaces.Box(0, np.finfo(np.float32).max, (1,))
    assert observation_bounds(box).tolist() == [[0], [np.inf]]


def test_observations_of_text_alone_are_refused():
    with pytest.raises(tiers.TaskError, match="holds no numbers"):
        Observations.of(gymnasium.spaces.Dict(mission=spaces.Text(5)))
