"""HAC with another rule for hindsight: sooner states of an attempt are likelier goals.

tiers train examples.nearby_hindsight:NearbyHAC tiers/PendulumGoal-v0 --patience 0.7
"""

from dataclasses import dataclass

import jax.numpy as jnp

import tiers


@dataclass(frozen=True, kw_only=True)
class NearbyHAC(tiers.HAC):
    patience: float = tiers.option(0.8, "the chance of looking one try further", 0.01, 0.99)

    def hindsight_try(self, first, own, last, bits):
        draw = (bits.astype(jnp.float32) + 1) / 2.0**32
        ahead = jnp.log(draw) / jnp.log(self.patience)  # A geometric distribution.
        return jnp.minimum(own + ahead.astype(jnp.int32), last)
