"""Flat TD3 (Fujimoto, van Hoof and Meger, 2018)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, final

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers import chance
from tiers.agents.actor_critic import NORMALISE, Acting, ActorCritic, explore
from tiers.agents.flat import Carry, Flat, Record
from tiers.agents.options import option
from tiers.learners.normaliser import Normaliser
from tiers.learners.td3 import TD3Learner, Transitions
from tiers.memory.ring import Replay, Rings


@final
@dataclass(frozen=True, kw_only=True)
class TD3(Flat, ActorCritic):
    """One actor that maximises the environment's own reward."""

    name = "td3"

    discount: float = option(0.99, "weight of the next step's value")
    normalise_rewards: bool = option(True, NORMALISE)

    @cached_property
    def learner(self) -> TD3Learner:
        return self._learner(self.spec.observations.size, self.spec.actions.size, "free")

    @cached_property
    def memory(self) -> Replay[Record]:
        return self.rings_of(self.example)

    def act(
        self, acting: Acting, carry: Carry, observation: Array, key: Any
    ) -> tuple[Carry, Array]:
        action = self.learner.act(acting.actors[0], acting.normaliser(observation[None]))
        if key is not None:
            action = explore(acting, action.size, self.noise, self.random_actions, key)(action)
        return Carry(observation, action[0]), action[0]

    def sample(
        self, normaliser: Normaliser, rings: Rings, level: Array, key: Array, unit: Any = 1
    ) -> tuple[Transitions, Array]:
        rows = self.memory.sample(rings, level, chance.bits(key, self.batch))
        batch = Transitions(
            inputs=normaliser(rows.observation),
            action=rows.action,
            reward=rows.reward / unit,
            discount=np.float32(self.discount) * ~rows.terminated,
            next_inputs=normaliser(rows.next_observation),
        )
        return batch, jnp.ones(self.spec.actions.size, jnp.float32)
