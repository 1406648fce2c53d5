"""JAX's ways to read and write at indices, as ONNX's on the flattened array."""

import math
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode

from tiers.runs.export.graph import Graph


def dynamic_slice(graph: Graph, equation: Any, array: str, *starts: str) -> str:
    places = _block(graph, equation.invars[0].aval.shape, equation.params["slice_sizes"], starts)
    return graph("Gather", graph.reshape(array, [-1]), places)


def dynamic_update_slice(graph: Graph, equation: Any, array: str, new: str, *starts: str) -> str:
    shape, sizes = (variable.aval.shape for variable in equation.invars[:2])
    flat = (graph.reshape(x, [-1]) for x in (array, _block(graph, shape, sizes, starts), new))
    return graph.reshape(graph("ScatterElements", *flat), shape)


def gather(graph: Graph, equation: Any, array: str, indices: str) -> str:
    options, result = equation.params, equation.outvars[0].aval
    places, inside = _windows(graph, equation, indices, result.shape, options["slice_sizes"])
    found = graph("Gather", graph.reshape(array, [-1]), places)
    if options["mode"] != GatherScatterMode.FILL_OR_DROP:
        return found
    return where(graph, inside, found, np.array(options["fill_value"], result.dtype), result.dtype)


def scatter(graph: Graph, equation: Any, array: str, indices: str, new: str) -> str:
    whole, _, written = (variable.aval for variable in equation.invars)
    window, inserted, _, batched, _ = equation.params["dimension_numbers"]
    lengths = (written.shape[axis] for axis in window)
    sizes = [1 if axis in inserted + batched else next(lengths) for axis in range(whole.ndim)]
    places, inside = _windows(graph, equation, indices, written.shape, sizes)
    if equation.params["mode"] != GatherScatterMode.CLIP:
        places = graph("Where", inside, places, np.int64(whole.size))
    # What falls outside goes to a spare entry at the end.
    padded = graph("Concat", graph.reshape(array, [-1]), np.zeros(1, whole.dtype), axis=0)
    reduction = equation.primitive.name.partition("-")[2] or "none"
    flat = (graph.reshape(x, [-1]) for x in (places, new))
    padded = graph("ScatterElements", padded, *flat, reduction=reduction)
    return graph.reshape(graph("Slice", padded, [0], [whole.size]), whole.shape)


def where(graph: Graph, flags: str, yes: Any, no: Any, dtype: Any) -> str:
    if dtype != np.bool_:
        return graph("Where", flags, yes, no)
    return graph("Or", graph("And", flags, yes), graph("And", graph("Not", flags), no))


def _strides(shape: Any) -> np.ndarray:
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)


def _clamped(graph: Graph, starts: str, highest: Any) -> str:
    return graph("Min", graph("Max", starts, np.int64(0)), np.asarray(highest, np.int64))


def _block(graph: Graph, shape: Any, sizes: Any, starts: Any) -> str:
    strides = _strides(shape)
    places = graph.constant(np.tensordot(strides, np.indices(sizes), 1))
    for start, length, size, stride in zip(starts, shape, sizes, strides, strict=True):
        start = _clamped(graph, graph.cast(start, np.int64), length - size)
        places = graph("Add", places, graph("Mul", start, stride))
    return places


def _windows(graph: Graph, equation: Any, indices: str, shape: Any, sizes: Any) -> tuple[str, str]:
    """For an array of `shape`: each entry's place, and whether its window lay inside."""
    whole = equation.invars[0].aval.shape
    window, collapsed, indexed, batched, of_indices = equation.params["dimension_numbers"]
    strides, ramps = _strides(whole), np.indices(shape, np.int64, sparse=True)
    outer = [axis for axis in range(len(shape)) if axis not in window]
    spanned = [axis for axis in range(len(whole)) if axis not in collapsed + batched]
    pairs = zip([*window, *(outer[i] for i in of_indices)], [*spanned, *batched], strict=True)
    offsets = np.asarray(sum(ramps[axis] * strides[own] for axis, own in pairs), np.int64)

    asked, axes = graph.cast(indices, np.int64), list(indexed)
    starts = _clamped(graph, asked, np.subtract(whole, sizes)[axes])
    first, moved = (
        graph.reshape(
            graph("ReduceSum", x, [-1]), [1 if i in window else n for i, n in enumerate(shape)]
        )
        for x in (graph("Mul", starts, strides[axes]), graph("Abs", graph("Sub", starts, asked)))
    )
    places = graph("Expand", graph("Add", first, offsets), [*shape])
    return places, graph("Equal", moved, np.int64(0))
