"""Deep Q-learning, for one reward or for many at once."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.fusion import once
from tiers.learners.descent import Descent, LearnerState, Trainable
from tiers.learners.network import Network

# A squashed network starts here, which is a value of 0.12.
_STARTING_LOGIT = -2.0


class Transitions(NamedTuple):
    """Values have the axes [batch, actions, heads], and each head has its own reward."""

    inputs: Array
    weight: Array  # how much the row says about each value; 0 for actions that it did not take
    reward: Array  # [batch, heads]
    discount: Array  # likewise; zero where there is nothing to bootstrap from
    next_inputs: Array
    allowed: Array | None = None  # [batch, actions]: what can be done next, if not everything

    def among_allowed(self, values: Array) -> Array:
        if self.allowed is None:
            return values
        return jnp.where(self.allowed[:, :, None], values, -jnp.inf)

    def targets(self, future: Array) -> Array:
        return self.reward[:, None] + self.discount[:, None] * future


@dataclass(frozen=True)
class DQNLearner:
    inputs: int
    actions: int
    heads: int
    hidden: tuple[int, ...]
    learning_rate: float
    descent: Descent
    double: bool = False
    dueling: bool = False
    action_gap: float = 0
    squashed: bool = False  # values lie in [0, 1], by a sigmoid, and the loss is cross-entropy

    @property
    def _network(self) -> Network:
        return Network((self.inputs, *self.hidden, (self.actions + self.dueling) * self.heads))

    def init(self, generator: np.random.Generator) -> LearnerState:
        return LearnerState.of(self._network.init(generator))

    def values(self, weights: Array, inputs: Array) -> Array:
        return self._squash(self._outputs(weights, inputs))

    def update(self, state: LearnerState, batch: Transitions) -> tuple[LearnerState, Array]:
        """One step, and its (squared error, mean value)."""
        network = state.network
        outputs, pull_back = jax.vjp(lambda w: self._outputs(w, batch.inputs), network.weights)
        values = self._squash(outputs)
        best = values.max(1, keepdims=True)
        targets = batch.targets(self._future(network, batch)[:, None])
        if self.action_gap:
            # Both lower the worse actions further, and leave the best one the best (Bellemare et
            # al., 2016). An action that changes nothing would be taken again, so is valued as such.
            stayed = (batch.inputs == batch.next_inputs).all(1)[:, None, None]
            lowered = targets - self.action_gap * (best - values)
            targets = jnp.where(stayed, batch.targets(values), lowered)
        errors = once(values - (jnp.maximum(targets, 0) if self.squashed else targets))
        share = 1 / (len(values) * self.heads)
        # With either loss, the gradient at the outputs is the error.
        [gradient] = pull_back(share * batch.weight * errors)
        metrics = jnp.stack([share * (batch.weight * errors**2).sum(), best.mean()])
        return self.descent.advance(state, gradient, self.learning_rate), metrics

    def _outputs(self, weights: Array, inputs: Array) -> Array:
        outputs = self._network(weights, inputs).reshape(len(inputs), -1, self.heads)
        if not self.dueling:
            return outputs
        shared, own = jax.lax.split(outputs, (1, self.actions), axis=1)
        return shared + own

    def _squash(self, outputs: Array) -> Array:
        return jax.nn.sigmoid(outputs + _STARTING_LOGIT) if self.squashed else outputs

    def _future(self, network: Trainable, batch: Transitions) -> Array:
        outputs = batch.among_allowed(self._outputs(network.target, batch.next_inputs))
        if self.double:
            choosing = batch.among_allowed(self._outputs(network.weights, batch.next_inputs))
            outputs = jnp.where(choosing == choosing.max(1, keepdims=True), outputs, -jnp.inf)
        return self._squash(outputs.max(1))
