"""Any network behind one interface: the bundled MLP, an (init, apply) pair, or Equinox's."""

from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.trees import on_host
from tiers.core.options import configured
from tiers.errors import OptionError
from tiers.networks.cnn import CNN, ConvolutionalNetwork
from tiers.networks.mlp import MLP, FlatNetwork


class Network(Protocol):
    def init(self, generator: np.random.Generator) -> Any:
        """Its weights, as a tree of arrays."""

    def __call__(self, weights: Any, inputs: Array) -> Array:
        """From [batch, inputs] to [batch, outputs]."""


def build_network(network: Any, inputs: int, outputs: int) -> Network:
    """From any value of an agent's option `network`."""
    if isinstance(network, CNN):
        return ConvolutionalNetwork(network, inputs, outputs)
    if isinstance(network := checked_network("network", network), MLP):
        return FlatNetwork(network, inputs, outputs)
    return (_Pair if isinstance(network, tuple) else _Module)(network, inputs, outputs)


def network_of(agent: Any, **changes: Any) -> Any:
    """The agent's own, or else the MLP that its options describe, behind a CNN for images."""
    options = {name: getattr(agent, name) for name in ("hidden", "activation", "layer_norm")}
    network = agent.network or MLP(**options | changes)
    images = agent.spec.observations.images if agent.sees_images else ()
    return CNN(images, network) if images and isinstance(network, MLP) else network


def checked_network(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return configured(MLP, value)
    if isinstance(value, list | tuple) and len(value) == 2 and all(map(callable, value)):
        return tuple(value)
    is_built = is_dataclass(value) and any(map(_is_weight, jax.tree.leaves(value)))
    if isinstance(value, MLP) or (callable(value) and not is_built):
        return value
    raise OptionError(
        f"{name} must be a tiers.MLP, a pair (init, apply), or what makes an Equinox module from "
        f"(inputs, outputs, key=), such as its class. Each seed, actor and critic needs its own."
    )


@dataclass(frozen=True)
class _Pair:
    """`init(key, inputs, outputs)` gives the weights, and `apply(weights, row)` takes one row."""

    network: Any
    inputs: int
    outputs: int

    def init(self, generator: np.random.Generator) -> Any:
        return on_host(self._weights(jax.random.key(generator.integers(2**31))))

    def __call__(self, weights: Any, inputs: Array) -> Array:
        outputs = jax.vmap(self._apply, (None, 0))(weights, inputs)
        if outputs.size != len(inputs) * self.outputs:
            raise OptionError(
                f"The network was asked for {self.outputs} outputs, and gives {outputs.shape[1:]}."
            )
        return outputs.reshape(len(inputs), self.outputs).astype(jnp.float32)

    def _weights(self, key: Array) -> Any:
        return self.network[0](key, self.inputs, self.outputs)

    def _apply(self, weights: Any, row: Array) -> Array:
        return self.network[1](weights, row)


class _Module(_Pair):
    """Its weights are the floating arrays of the module, by their paths."""

    @cached_property
    def _example(self) -> Any:
        with jax.ensure_compile_time_eval():
            return self.network(self.inputs, self.outputs, key=jax.random.key(0))

    def _weights(self, key: Array) -> Any:
        leaves = jax.tree.leaves_with_path(self.network(self.inputs, self.outputs, key=key))
        return {_name(path): leaf for path, leaf in leaves if _is_weight(leaf)}

    def _apply(self, weights: Any, row: Array) -> Array:
        return jax.tree.map_with_path(lambda p, x: weights.get(_name(p), x), self._example)(row)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _is_weight(leaf: Any) -> bool:
    return isinstance(leaf, Array | np.ndarray) and jnp.issubdtype(leaf.dtype, jnp.inexact)
