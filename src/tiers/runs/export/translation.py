"""From a traced JAX function to ONNX nodes, with its loops and branches."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxpr_as_fun

from tiers.runs.export.graph import UNKNOWN, Graph
from tiers.runs.export.operations import RULES

_FLAG, _COUNT = np.False_, np.int64(0)
# Primitives that only wrap a function, and the parameter that holds it.
_CALLS = {"jit": "jaxpr", "remat2": "jaxpr", "checkpoint": "jaxpr", "custom_vmap_call": "call"}
_CALLS |= dict.fromkeys(["eval_jaxpr", "custom_jvp_call", "custom_vjp_call"], "call_jaxpr")


def translate(graph: Graph, traced: Any, inputs: Sequence[str]) -> list[str]:
    """The names of a jaxpr's results."""
    jaxpr = getattr(traced, "jaxpr", traced)
    constants = [graph.constant(np.asarray(x)) for x in getattr(traced, "consts", ())]
    names = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(atom: Any) -> str:
        is_literal = isinstance(atom, Literal)
        return graph.constant(np.asarray(atom.val, atom.aval.dtype)) if is_literal else names[atom]

    for equation in jaxpr.eqns:
        results = _equation(graph, equation, [*map(read, equation.invars)])
        results = [results] if isinstance(results, str) else results
        names.update(zip(equation.outvars, results, strict=True))
    return [*map(read, jaxpr.outvars)]


def _equation(graph: Graph, equation: Any, inputs: list[str]) -> Any:
    name, (given, results) = (
        equation.primitive.name,
        map(_types, (equation.invars, equation.outvars)),
    )
    # Runtimes differ over empty arrays, so nothing is left to compute on them.
    if not any(like.size for like in results):
        return [graph.constant(np.zeros(like.shape, like.dtype)) for like in results]
    if name in _CALLS:
        return translate(graph, equation.params[_CALLS[name]], inputs)
    if given and name in RULES and not any(like.size for like in given):
        empty = (np.zeros(like.shape, like.dtype) for like in given)
        return graph.constant(np.asarray(equation.primitive.bind(*empty, **equation.params)))
    if name in _IN_JAX:
        rewritten = jax.make_jaxpr(partial(_IN_JAX[name], equation.params))(*given)
        return translate(graph, rewritten, inputs)
    if rule := (RULES | _CONTROL).get(name):
        with suppress(NotImplementedError):
            return rule(graph, equation, *inputs)
    return graph.several(UNKNOWN + name, len(results))


def _types(variables: Any) -> list[Any]:
    return [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in variables]


def _cond(graph: Graph, equation: Any, index: str, *inputs: str) -> list[str]:
    branches, types = equation.params["branches"], _types(equation.outvars)

    def inside(outer: Graph, build: Callable[[Graph], list[str]]) -> Any:
        inner = Graph(outer)
        return inner.finished({}, [*zip(build(inner), types, strict=True)])

    def from_branch(number: int, outer: Graph) -> list[str]:
        own = partial(translate, traced=branches[number], inputs=inputs)
        if number == len(branches) - 1:
            return own(outer)
        return outer.several(
            "If",
            len(types),
            outer("Equal", index, np.int32(number)),
            then_branch=inside(outer, own),
            else_branch=inside(outer, partial(from_branch, number + 1)),
        )

    return from_branch(0, graph)


def _while(graph: Graph, equation: Any, *inputs: str) -> list[str]:
    options, types, inner = equation.params, _types(equation.outvars), Graph(graph)
    tested, fixed = options["cond_nconsts"], options["cond_nconsts"] + options["body_nconsts"]

    def goes_on(where: Graph, carry: Sequence[str]) -> str:
        return translate(where, options["cond_jaxpr"], [*inputs[:tested], *carry])[0]

    if options["cond_jaxpr"].out_avals[0].shape:
        raise NotImplementedError
    own = {inner.name(): like for like in (_COUNT, _FLAG, *types)}
    carry = translate(inner, options["body_jaxpr"], [*inputs[tested:fixed], *[*own][2:]])
    body = inner.finished(own, [(goes_on(inner, carry), _FLAG), *zip(carry, types, strict=True)])
    start = inputs[fixed:]
    return graph.several("Loop", len(types), "", goes_on(graph, start), *start, body=body)


def _scan(options: Any, *inputs: Any) -> list[Any]:
    constants, first, sequences = map(list, options["ft_in"].update(inputs).unpack())
    length = options["length"]

    def step(number: Any, both: Any) -> Any:
        (carry, rows), index = both, length - 1 - number if options["reverse"] else number
        given = *constants, *carry, *(x[index] for x in sequences)
        results = jaxpr_as_fun(options["jaxpr"])(*given)
        pairs = zip(rows, results[len(carry) :], strict=True)
        write = partial(jax.lax.dynamic_update_index_in_dim, index=index, axis=0)
        return results[: len(carry)], [write(*pair) for pair in pairs]

    stacked = options["jaxpr"].out_avals[len(first) :]
    start = first, [jnp.zeros((length, *x.shape), x.dtype) for x in stacked]
    # With a traced count, JAX makes a plain loop of it.
    carry, rows = jax.lax.fori_loop(0, jnp.zeros((), np.int32) + length, step, start)
    return [*carry, *rows]


def _arctan2(options: Any, y: Any, x: Any) -> Any:
    angle = jnp.arctan(jnp.where((x == 0) & (y == 0), 0, y / x))
    return jnp.where(x < 0, angle + jnp.where(y < 0, -np.pi, np.pi), angle)


_CONTROL: dict[str, Any] = {"cond": _cond, "while": _while}
# Written with other primitives.
_IN_JAX: dict[str, Any] = {
    "atan2": _arctan2,
    "clamp": lambda _, low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "erfc": lambda _, x: 1 - jax.lax.erf(x),
    "exp2": lambda _, x: jnp.exp(x * np.log(np.float32(2))),
    "expm1": lambda _, x: jnp.exp(x) - 1,
    "is_finite": lambda _, x: abs(x) < np.inf,
    "log1p": lambda _, x: jnp.log(1 + x),
    "rsqrt": lambda _, x: 1 / jnp.sqrt(x),
    "scan": _scan,
    "square": lambda _, x: x * x,
}
