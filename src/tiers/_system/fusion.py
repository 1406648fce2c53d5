"""Telling XLA where to stop fusing, and where to make one kernel."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import jaxpr_as_fun

# What XLA is known to put in a joined kernel. Anything else may abort the process.
_JOINABLE = frozenset(
    """
    abs add and argmax argmin atan2 bitcast_convert_type broadcast_in_dim ceil clamp concatenate
    cond convert_element_type copy cos cumsum custom_jvp_call div dot_general dynamic_slice
    dynamic_update_slice eq erf erf_inv exp expm1 floor gather ge gt integer_pow iota is_finite jit
    le log log1p logistic lt max min mul ne neg not optimization_barrier or pad pow random_bits
    random_fold_in random_split random_unwrap random_wrap reduce_and reduce_max reduce_min
    reduce_or reduce_sum rem reshape rev round rsqrt scan select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin slice split sqrt square squeeze stack
    stop_gradient sub tanh tile transpose unstack while xor
    """.split()  # noqa: SIM905
)


def once[Tree](tree: Tree) -> Tree:
    """The same values, worked out in a kernel of their own.

    On a CPU, XLA would copy a long chain of cheap operations into every kernel that reads its
    result, and compile and run each copy.
    """
    return jax.lax.optimization_barrier(tree) if jax.default_backend() == "cpu" else tree


def inner_jaxprs(equation: Any) -> Iterator[Any]:
    for value in equation.params.values():
        for item in value if isinstance(value, tuple) else [value]:
            if hasattr(item, "eqns"):
                yield getattr(item, "jaxpr", item)


def can_be_joined(jaxpr: Any, scatters: bool) -> bool:
    """With `scatters`, XLA picks the loops to join, and leaves out those that have one."""
    return all(
        (
            equation.primitive.name in _JOINABLE
            or (scatters and "scatter" in equation.primitive.name)
        )
        and all(can_be_joined(inner, scatters) for inner in inner_jaxprs(equation))
        for equation in jaxpr.eqns
    )


def as_one_kernel(jaxpr: Any, *arguments: Any) -> Array:
    """The jaxpr must give one vector of int32."""
    leaves = jax.tree.leaves(arguments)

    def kernel(*filled: Array) -> Array:
        given = iter(filled)
        inputs = [next(given) if x.size else jnp.zeros(x.shape, x.dtype) for x in leaves]
        [result] = jaxpr_as_fun(jaxpr)(*inputs)
        # XLA aborts if it can simplify an argument away. No square has its second bit set, which
        # it does not know.
        total: Any = sum(leaf.ravel()[0].astype(jnp.int32) for leaf in filled)
        return result | (total * total & 2)

    result = jax.jit(kernel)(*(leaf for leaf in leaves if leaf.size))
    return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")
