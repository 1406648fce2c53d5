"""An ONNX graph under construction."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

# It stands for what cannot be translated, which matters only if the result depends on it.
UNKNOWN = "Unknown:"


class Graph:
    """Values are names. A graph inside another can read those of the outer one."""

    def __init__(self, outer: Graph | None = None) -> None:
        self._numbers: Iterator[int] = outer._numbers if outer else count()
        self._nodes: list[NodeProto] = []

    def name(self) -> str:
        return f"tiers/{next(self._numbers)}"

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """A node of one output. An input that is no name is a constant."""
        return self.several(kind, 1, *inputs, **attributes)[0]

    def several(self, kind: str, results: int, *inputs: Any, **attributes: Any) -> list[str]:
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        outputs = [self.name() for _ in range(results)]
        self._nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs

    def constant(self, value: Any) -> str:
        is_list = isinstance(value, list | tuple)
        array = np.array(value, np.int64 if is_list else None)
        return self("Constant", value=numpy_helper.from_array(array))

    def cast(self, value: str, dtype: Any) -> str:
        return self("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, value: str, shape: Sequence[int]) -> str:
        return self("Reshape", value, [*shape], allowzero=1)

    def finished(self, inputs: dict[str, Any], outputs: Sequence[tuple[str, Any]]) -> GraphProto:
        """Without the nodes that no output needs. Each name comes with its shape and dtype."""
        outputs = [(self("Identity", name), like) for name, like in outputs]
        needed, nodes = {name for name, _ in outputs}, []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(name for inner in all_nodes([node]) for name in inner.input)
        given, found = ([_declared(*pair) for pair in side] for side in (inputs.items(), outputs))
        return helper.make_graph(nodes[::-1], self.name(), given, found)


def all_nodes(nodes: Any) -> Iterator[NodeProto]:
    """Those of inner graphs too."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g.node)


def _declared(name: str, like: Any) -> Any:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(like.dtype))
    return helper.make_tensor_value_info(name, kind, like.shape)
