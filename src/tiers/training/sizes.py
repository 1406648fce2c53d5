"""How much memory an agent takes, worked out without building it."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from tiers._system.fusion import inner_jaxprs
from tiers._system.trees import on_host
from tiers.core.agent import Agent
from tiers.core.random import ShapesOnly, as_key


class Sizes(NamedTuple):
    """In bytes, for one seed."""

    shapes: tuple[Any, Any]  # of the learners and replay
    state: int
    policy: int
    most_for_an_update: int  # far above the truth

    @classmethod
    def of(cls, agent: Agent) -> Self:
        found: list[Any] = []

        # Networks are abstract while JAX traces, and zeros take no memory until they are written.
        def build(kind: type[np.random.Generator]) -> None:
            own = replace(agent)  # What it works out meanwhile must not be kept.
            learners, replay = on_host(own.init(kind(np.random.PCG64(0))))
            arrays = learners, replay, own.policy_parameters(learners, training=False)
            found.extend(jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arrays))

        try:
            jax.eval_shape(lambda: build(ShapesOnly))
        except jax.errors.JAXTypeError:  # Its `init` needs their values.
            build(np.random.Generator)
        learners, replay, policy = found
        rows = getattr(agent, "batch", 0) * 100 + agent.envs * agent.rollout
        return cls((learners, replay), _bytes(found[:2]), _bytes(policy), rows * _bytes(learners))


def working_bytes(agent: Agent, sizes: Sizes) -> int:
    """The most that learning holds at once in activations and gradients."""

    def learn(learners: Any, replay: Any, steps: Any, key_data: Any) -> Any:
        return agent.learn(learners, replay, steps, as_key(key_data))

    traced = jax.make_jaxpr(learn)(*sizes.shapes, np.int32(0), np.zeros(2, np.uint32))
    return _peak(traced.jaxpr) * 5 // 4  # XLA also keeps some transposed copies.


def _peak(jaxpr: Any) -> int:
    last_use = {id(x): index for index, equation in enumerate(jaxpr.eqns) for x in equation.invars}
    last_use |= {id(x): len(jaxpr.eqns) for x in jaxpr.outvars}
    live: dict[int, int] = {}
    peak = 0
    for index, equation in enumerate(jaxpr.eqns):
        inner = max(map(_peak, inner_jaxprs(equation)), default=0)
        made = {id(x): _bytes(x.aval) for x in equation.outvars if hasattr(x.aval, "shape")}
        peak = max(peak, sum(live.values()) + max(inner, sum(made.values())))
        live = {x: size for x, size in (live | made).items() if last_use.get(x, 0) > index}
    return peak


def _bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
