"""HAC's three kinds of transition, as pure functions. Every argument has a row for each try."""

import jax.numpy as jnp
import numpy as np
from jax import Array


def hindsight_action(proposed: Array, achieved: Array, as_proposed: Array) -> Array:
    """The subgoal that was really reached, as though the level below were already perfect."""
    return jnp.where(as_proposed[:, None], proposed, achieved)


def hindsight_goal(
    goal: Array, reached: Array, later: Array, reaches_later: Array, chosen: Array
) -> tuple[Array, Array]:
    """The goals and whether each is reached, with a state that the attempt came to where chosen."""
    return jnp.where(chosen[:, None], later, goal), jnp.where(chosen, reaches_later, reached)


def one_of_three(first: Array, last: Array, bits: Array) -> Array:
    """Of an attempt's tries: its last, or one of two that never change. `bits` are random."""
    slot = bits % 3
    mixed = (3 * first.astype(np.uint32) + slot) * np.uint32(2654435761) >> 12
    return jnp.where(slot == 0, last, first + mixed.astype(np.int32) % (last - first + 1))


def subgoal_test(
    reward: Array, discount: Array, penalised: Array, lowest_value: Array
) -> tuple[Array, Array]:
    """The rewards and discounts, with the lowest value for a proposal that failed its test."""
    return jnp.where(penalised, lowest_value, reward), discount * ~penalised


def goal_reward(
    reached: Array, failed: Array, discount: Array, lowest_value: Array
) -> tuple[Array, Array]:
    """The rewards and discounts of tries: -1 until the goal, which ends bootstrapping."""
    # Merely ending the bootstrap at a failure would make crashing the cheapest way out.
    reward = jnp.where(failed & ~reached, lowest_value, reached - np.float32(1))
    return reward, discount * ~(reached | failed)
