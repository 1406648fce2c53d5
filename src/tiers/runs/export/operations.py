"""JAX's primitives on arrays, in ONNX. A rule takes the graph, the equation and its inputs."""

import math
from typing import Any

import numpy as np

from tiers.runs.export import indexing
from tiers.runs.export.graph import Graph

_SAME = "abs acos add asin atan ceil cos cosh div erf exp floor log max min mul neg sign sin sinh"
_RENAMED = {name: name.capitalize() for name in f"{_SAME} sqrt sub tan tanh".split()} | {
    "add_any": "Add",
    "copy": "Identity",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "logistic": "Sigmoid",
    "lt": "Less",
    "eq": "Equal",
    "pow": "Pow",
    "stop_gradient": "Identity",
}


def _result(equation: Any) -> Any:
    return equation.outvars[0].aval


def _renamed(graph: Graph, equation: Any, *inputs: str) -> str:
    kind = _RENAMED[equation.primitive.name]
    if equation.invars[0].aval.dtype == np.bool_:  # ONNX does no arithmetic on flags.
        found = graph(kind, *(graph.cast(x, np.int32) for x in inputs))
        return graph.cast(found, np.bool_)
    return graph(kind, *inputs)


def _logic(graph: Graph, equation: Any, *inputs: str) -> str:
    prefix = "Bitwise" * (_result(equation).dtype != np.bool_)
    return graph(prefix + equation.primitive.name.capitalize(), *inputs)


def _shift(graph: Graph, equation: Any, *inputs: str) -> str:
    direction = "LEFT" if equation.primitive.name == "shift_left" else "RIGHT"
    shifted = graph("BitShift", *(graph.cast(x, np.uint32) for x in inputs), direction=direction)
    return graph.cast(shifted, _result(equation).dtype)


def _round(graph: Graph, equation: Any, value: str) -> str:
    if equation.params["rounding_method"].name == "TO_NEAREST_EVEN":
        return graph("Round", value)
    size = graph("Floor", graph("Add", graph("Abs", value), np.float32(0.5)))
    return graph("Mul", graph("Sign", value), size)


def _integer_pow(graph: Graph, equation: Any, value: str) -> str:
    result, power = graph.constant(np.ones((), _result(equation).dtype)), equation.params["y"]
    for _ in range(abs(power)):
        result = graph("Mul" if power > 0 else "Div", result, value)
    return graph("Expand", result, [*_result(equation).shape])


def _select(graph: Graph, equation: Any, which: str, result: str, *others: str) -> str:
    is_flag, like = equation.invars[0].aval.dtype == np.bool_, _result(equation)
    for index, case in enumerate(others, 1):
        flags = which if is_flag else graph("Equal", graph.cast(which, np.int32), np.int32(index))
        result = indexing.where(graph, flags, case, result, like.dtype)
    return result


def _broadcast(graph: Graph, equation: Any, value: str) -> str:
    shape = _result(equation).shape
    sizes = dict(
        zip(equation.params["broadcast_dimensions"], equation.invars[0].aval.shape, strict=True)
    )
    return graph(
        "Expand", graph.reshape(value, [sizes.get(i, 1) for i in range(len(shape))]), shape
    )


def _transposed(graph: Graph, value: str, order: Any) -> str:
    return value if [*order] == sorted(order) else graph("Transpose", value, perm=[*order])


def _reshape(graph: Graph, equation: Any, value: str) -> str:
    if equation.primitive.name == "reshape":
        value = _transposed(graph, value, equation.params["dimensions"] or ())
    return graph.reshape(value, _result(equation).shape)


def _slice(graph: Graph, equation: Any, value: str) -> str:
    options, axes = equation.params, [*range(_result(equation).ndim)]
    bounds = [*options["start_indices"]], [*options["limit_indices"]]
    return (
        graph("Slice", value, *bounds, axes, options["strides"] or [1] * len(axes))
        if axes
        else value
    )


def _reverse(graph: Graph, value: str, axes: Any) -> str:
    back, far = [-1] * len(axes), [-(2**62)] * len(axes)
    return graph("Slice", value, back, far, [*axes], back)


def _split(graph: Graph, equation: Any, value: str) -> list[str]:
    ends, axis = np.cumsum(sizes := equation.params["sizes"]), equation.params["axis"]
    return [
        graph("Slice", value, [end - n], [end], [axis]) for n, end in zip(sizes, ends, strict=True)
    ]


def _stack(graph: Graph, equation: Any, *values: str) -> str:
    axis = equation.params["axis"]
    return graph("Concat", *(graph("Unsqueeze", x, [axis]) for x in values), axis=axis)


def _unstack(graph: Graph, equation: Any, value: str) -> list[str]:
    axis = equation.params["axis"]
    return [graph("Gather", value, np.int64(i), axis=axis) for i in range(len(equation.outvars))]


def _pad(graph: Graph, equation: Any, value: str, filler: str) -> str:
    shape = [*equation.invars[0].aval.shape]
    for axis, (before, _, between) in enumerate(equation.params["padding_config"]):
        length, wanted = shape[axis], _result(equation).shape[axis]
        source, remainder = np.divmod(np.arange(wanted) - before, between + 1)
        source = np.where((remainder == 0) & (source >= 0) & (source < length), source, length)
        spare = graph("Expand", filler, [*shape[:axis], 1, *shape[axis + 1 :]])
        value = graph("Gather", graph("Concat", value, spare, axis=axis), source, axis=axis)
        shape[axis] = wanted
    return value


def _reduce(graph: Graph, equation: Any, value: str) -> str:
    name, dtype = equation.primitive.name.removeprefix("reduce_"), _result(equation).dtype
    kind = "Reduce" + {"and": "min", "or": "max"}.get(name, name).capitalize()
    value = graph.cast(value, np.int32) if dtype == np.bool_ else value
    found = graph(kind, value, equation.params["axes"], keepdims=0, noop_with_empty_axes=1)
    return graph.cast(found, dtype)


def _extreme(graph: Graph, equation: Any, value: str) -> str:
    kind, [axis] = "Arg" + equation.primitive.name[3:].capitalize(), equation.params["axes"]
    value = graph.cast(value, np.int32) if equation.invars[0].aval.dtype == np.bool_ else value
    return graph.cast(graph(kind, value, axis=axis, keepdims=0), _result(equation).dtype)


def _product(graph: Graph, equation: Any, *inputs: str) -> str:
    matrices, like = [], _result(equation)
    sides = zip(inputs, equation.invars, *equation.params["dimension_numbers"], strict=True)
    for side, (value, variable, summed, batched) in enumerate(sides):
        shape = variable.aval.shape
        free = [axis for axis in range(len(shape)) if axis not in (*summed, *batched)]
        groups = [batched] * bool(batched) + ([summed, free] if side else [free, summed])
        value = _transposed(graph, value, [axis for group in groups for axis in group])
        sizes = [math.prod(shape[axis] for axis in group) for group in groups]
        matrices.append(graph.reshape(graph.cast(value, like.dtype), sizes))
    return graph.reshape(graph("MatMul", *matrices), like.shape)


def _convolution(graph: Graph, equation: Any, image: str, kernel: str) -> str:
    options = equation.params
    if set(options["lhs_dilation"]) != {1} or options["batch_group_count"] != 1:
        raise NotImplementedError
    of_image, of_kernel, of_result = options["dimension_numbers"]
    found = graph(
        "Conv",
        _transposed(graph, image, of_image),
        _transposed(graph, kernel, of_kernel),
        strides=options["window_strides"],
        pads=np.transpose(options["padding"]).ravel().tolist(),
        dilations=options["rhs_dilation"],
        group=options["feature_group_count"],
    )
    return _transposed(graph, found, np.argsort(of_result).tolist())


def _iota(graph: Graph, equation: Any) -> str:
    like = _result(equation)
    ramp = np.indices(like.shape, like.dtype, sparse=True)[equation.params["dimension"]]
    return graph("Expand", ramp, like.shape)


def _each(names: str, rule: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), rule)


RULES: dict[str, Any] = {
    **dict.fromkeys(_RENAMED, _renamed),
    **_each("and or not xor", _logic),
    **_each("shift_left shift_right_logical", _shift),
    **_each("reshape squeeze", _reshape),
    **_each("reduce_and reduce_or reduce_max reduce_min reduce_prod reduce_sum", _reduce),
    **_each("argmax argmin", _extreme),
    **_each("scatter scatter-add scatter-mul scatter-max scatter-min", indexing.scatter),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda g, e, *x: g("Concat", *x, axis=e.params["dimension"]),
    "conv_general_dilated": _convolution,
    "convert_element_type": lambda g, e, x: g.cast(x, _result(e).dtype),
    "cumsum": lambda g, e, x: g(
        "CumSum", x, np.int64(e.params["axis"]), reverse=int(e.params["reverse"])
    ),
    "dot_general": _product,
    "dynamic_slice": indexing.dynamic_slice,
    "dynamic_update_slice": indexing.dynamic_update_slice,
    "gather": indexing.gather,
    "integer_pow": _integer_pow,
    "iota": _iota,
    "ne": lambda g, e, *x: g("Not", g("Equal", *x)),
    "optimization_barrier": lambda g, e, *x: [*x],
    "pad": _pad,
    "rem": lambda g, e, *x: g("Mod", *x, fmod=1),
    "rev": lambda g, e, x: _reverse(g, x, e.params["dimensions"]),
    "round": _round,
    "select_n": _select,
    "slice": _slice,
    "split": _split,
    "stack": _stack,
    "tile": lambda g, e, x: g("Tile", x, e.params["reps"]),
    "transpose": lambda g, e, x: _transposed(g, x, e.params["permutation"]),
    "unstack": _unstack,
}
