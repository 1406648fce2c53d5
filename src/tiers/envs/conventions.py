"""What an environment shows of itself beyond its spaces: codes, text, signals and masks."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from tiers.envs import stepping
from tiers.envs.masks import has_mask, obedient
from tiers.envs.opening import layers, time_limit_of
from tiers.spaces.observations import Observations, mission_keys
from tiers.spaces.parts import Part, TextPart
from tiers.spaces.spec import Spec

# A cell of MiniGrid's holds a kind of object, a colour, and a door's state or the agent's heading.
_MINIGRID_CODES = 11, 6, 4


def with_conventions(spec: Spec, env: gymnasium.Env, *, bundled: bool) -> Spec:
    masked = not bundled and has_mask(env)  # Asking one of our own would compile it.
    parts, keys = (
        [_with_codes(x, env) for x in spec.observations.parts],
        mission_keys(env.observation_space),
    )
    parts += [TextPart.of(key) for key in keys if _changes(key, obedient(env, masked))]
    shown: dict[str, Any] = {"signals": declared_signals(env), "masked": masked}
    return replace(spec, observations=Observations(tuple(parts)), **shown)


def is_minigrid(env: gymnasium.Env) -> bool:
    return any(kind.__module__.startswith("minigrid.") for kind in type(env.unwrapped).__mro__)


def declared_time_limit(env: gymnasium.Env) -> int | None:
    """MiniGrid keeps its own, in place of Gymnasium's wrapper."""
    own = getattr(env.unwrapped, "max_steps", None) if is_minigrid(env) else None
    return min(filter(None, (own, time_limit_of(env))), default=None)


def declared_signals(env: gymnasium.Env) -> tuple[str, ...]:
    """Those that a layer lists as its `signal_names`, if they reach the outermost one's info."""
    names = [name for layer in layers(env) for name in getattr(layer, "signal_names", None) or ()]
    if not names:
        return ()
    stepping.reset(env := obedient(env), stepping.SEEDS[0])
    info = stepping.step(env, seeded_actions(env).sample())[4]
    return tuple(name for name in dict.fromkeys(names) if np.size(info.get(name, ())) == 1)


def seeded_actions(env: gymnasium.Env) -> gymnasium.Space:
    actions = deepcopy(env.action_space)
    actions.seed(0)
    return actions


def _with_codes(part: Part, env: gymnasium.Env) -> Part:
    """Its spaces call codes and pixels alike, so only the values tell them apart."""
    if not is_minigrid(env) or len(part.shape) != 3 or part.shape[2] != len(_MINIGRID_CODES):
        return part
    cells = part.values(stepping.reset(env, stepping.SEEDS[0]), np).reshape(-1, part.shape[2])
    are_codes = cells.dtype.kind in "iu" and (cells < _MINIGRID_CODES).all()
    return replace(part, codes=_MINIGRID_CODES, ranges=(), image=()) if are_codes else part


def _changes(key: str, env: gymnasium.Env) -> bool:
    actions = seeded_actions(env)
    texts = {stepping.reset(env, seed)[key] for seed in stepping.SEEDS[:20]}
    for _ in range(20):
        observation, _, terminated, truncated, _ = stepping.step(env, actions.sample())
        texts.add(observation[key])
        if terminated or truncated:
            break
    return len(texts) > 1
