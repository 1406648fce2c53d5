"""The ONNX model of a policy: its inputs, its state, and one row's graph run for each row."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from gymnasium import spaces
from jax import Array
from onnx.numpy_helper import from_array

import tiers
from tiers._system.trees import on_host
from tiers.errors import RunError
from tiers.runs.export.graph import UNKNOWN, Graph, all_nodes
from tiers.runs.export.translation import translate
from tiers.runs.policy import Policy, next_choice
from tiers.spaces.actions import BoxActions
from tiers.spaces.observations import leaves_of
from tiers.spaces.parts import ComputedPart
from tiers.spaces.spec import Spec

_OPSET, _IR_VERSION = 18, 8
MASK = "mask"
_OWN_NAMES = "state", "action", "next_state"
_HALF = 2**16


class Tensor(NamedTuple):
    shape: tuple[Any, ...]
    dtype: Any


def input_paths(space: spaces.Space, spec: Spec) -> dict[str, tuple[Any, ...]]:
    """By each input's name, where it lies in the observation."""
    if spec.goal_in_info:
        return {"observation": ("achieved_goal",), "goal": ("desired_goal",)}
    paths = {}
    for path, _ in leaves_of(space):
        is_named = (
            path
            and isinstance(path[0], str)
            and path[0] not in (*_OWN_NAMES, *[MASK] * spec.masked)
        )
        paths[".".join(map(str, path if is_named else ("observation", *path)))] = path
    return paths


def model_of(policy: Policy, space: spaces.Space) -> onnx.ModelProto:
    agent, leaves = policy.agent, dict(leaves_of(space))
    paths = input_paths(space, agent.spec)
    given = {name: Tensor(leaves[at].shape, leaves[at].dtype) for name, at in paths.items()}
    if mask := agent.layout.mask:
        given[MASK] = Tensor((mask.stop - mask.start,), np.bool_)
    given["state"] = state = Tensor(_packed(on_host(agent.start())).shape, np.float32)
    is_box = isinstance(actions := agent.spec.actions, BoxActions)
    action = Tensor(actions.shape, actions.dtype) if is_box else Tensor((), np.int64)  # type: ignore[union-attr]

    traced = [Tensor(x.shape, _traced_type(x.dtype)) for x in given.values()]
    examples = (np.zeros(*like) for like in traced)
    jaxpr = jax.make_jaxpr(partial(_step, policy, space, [*paths.values()]))(*examples)
    row = Graph(graph := Graph())
    own = {row.name(): like for like in given.values()}
    inputs = [row.cast(name, like.dtype) for name, like in zip(own, traced, strict=True)]
    chosen, next_state = translate(row, jaxpr, inputs)
    body = row.finished(own, [(row.cast(chosen, action.dtype), action), (next_state, state)])
    if unknown := {x.op_type for x in all_nodes(body.node) if x.op_type.startswith(UNKNOWN)}:
        names = ", ".join(sorted(name.removeprefix(UNKNOWN) for name in unknown))
        raise RunError(f"This policy uses JAX operations that cannot be exported: {names}.")

    def batched(like: Tensor) -> Tensor:
        return Tensor(("batch", *like.shape), like.dtype)

    scanned = {name: name for name in given}
    if mask:
        rows = graph("Concat", graph("Shape", "state", end=1), [1], axis=0)
        scanned[MASK] = graph("Expand", MASK, rows)
    results = graph.several("Scan", 2, *scanned.values(), body=body, num_scan_inputs=len(given))
    outputs = [*zip(results, map(batched, (action, state)), strict=True)]
    whole = graph.finished({name: batched(like) for name, like in given.items()}, outputs)
    for name, node, output in zip(_OWN_NAMES[1:], whole.node[-2:], whole.output, strict=True):
        node.output[0] = output.name = name
    if mask:  # An input with an initializer may be left out.
        whole.input[-2].type.tensor_type.shape.dim[0].dim_param = "batch_or_1"
        whole.initializer.append(from_array(np.ones((1, *given[MASK].shape), bool), MASK))
    return onnx.helper.make_model(
        whole,
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="tiers",
        producer_version=tiers.__version__,
    )


def _traced_type(dtype: Any) -> Any:
    return {"b": np.bool_, "f": np.float32}.get(np.dtype(dtype).kind, np.int32)


def _step(policy: Policy, space: spaces.Space, paths: list[Any], *inputs: Array) -> Any:
    agent, state = policy.agent, inputs[-1]
    observation = _assembled(space, dict(zip(paths, inputs, strict=False)))
    for part in agent.layout.parts:
        if part.is_text:
            raise RunError(f"The observation's {part.path[0]!r} is text, which cannot be exported.")
        if isinstance(part, ComputedPart) and not part.can_be_traced(observation):
            name = getattr(part.function, "__name__", part.function)
            raise RunError(f"The function {name} cannot be exported. Write it with jax.numpy.")
    first, start = state[0] == 0, on_host(agent.start())
    carry = jax.tree.map(partial(jnp.where, first), start, _unpacked(state, start))
    weights = jax.tree.map(jnp.asarray, policy.weights)
    flat = agent.layout.flatten(observation, jnp)
    if mask := agent.layout.mask:
        flat = jnp.concatenate([flat[: mask.start], inputs[-2]], dtype=np.float32)
    carry, choice = next_choice(agent, weights, carry, flat, first)
    actions = agent.spec.actions
    return actions.decoder()(choice, jnp), _packed(carry)


def _assembled(space: Any, leaves: dict[Any, Array], path: tuple[Any, ...] = ()) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _assembled(part, leaves, (*path, key)) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_assembled(part, leaves, (*path, i)) for i, part in enumerate(space))
    return leaves.get(path)


def _packed(carry: Any) -> Array:
    """A 1, for having started, and the carry. A float holds only half of a whole number."""
    pieces = [np.ones(1)]
    for leaf in jax.tree.leaves(carry):
        is_whole = (leaf := leaf.ravel()).dtype.kind in "iu"
        pieces += divmod(leaf.astype(np.int32), _HALF) if is_whole else [leaf]
    return jnp.concatenate(pieces, dtype=np.float32)


def _unpacked(state: Array, example: Any) -> Any:
    position = 1

    def read(like: np.ndarray) -> Array:
        nonlocal position
        position += like.size
        return state[position - like.size : position].reshape(like.shape)

    def leaf(like: np.ndarray) -> Array:
        if like.dtype.kind not in "iu":
            return read(like).astype(like.dtype)
        return (read(like).astype(np.int32) * _HALF + read(like).astype(np.int32)).astype(
            like.dtype
        )

    return jax.tree.map(leaf, example)
