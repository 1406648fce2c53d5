"""What the agents built on the TD3 learner share: its options, exploration and update schedule."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers import chance
from tiers.agents.base import Means
from tiers.agents.options import option
from tiers.agents.replaying import Replaying
from tiers.learners.descent import repeat, stack
from tiers.learners.normaliser import Normaliser, reward_unit
from tiers.learners.td3 import LearnerState, TD3Learner, Transitions, Values
from tiers.memory.ring import Replay, Rings

NORMALISE = "divide rewards so that the largest so far lies between 1 and 20"


class Learners(NamedTuple):
    """`levels` and `owed` have a leading axis of levels."""

    levels: LearnerState
    owed: Array  # the fraction of an update that a round left over
    normaliser: Normaliser
    largest_reward: Any = None  # of the environment's, where they are normalised


class Acting(NamedTuple):
    actors: Array
    updates: Array
    normaliser: Normaliser


@dataclass(frozen=True, kw_only=True)
class ActorCritic(Replaying):
    """A stack of TD3 learners of one shape, each with its own replay."""

    actor_learning_rate: float = option(1e-3, "Adam's step size for actors")
    critic_learning_rate: float = option(1e-3, "Adam's step size for critics")
    critics: int = option(2, "critics for each actor; the lowest value is the target", 1, 2)
    layer_norm: bool = option(False, "normalise the critics' hidden layers")
    target_noise: float = option(0.2, "deviation of the noise on target actions")
    policy_delay: int = option(2, "critic updates for each actor update", 1, 100)
    action_penalty: float = option(0.0, "weight of the actor's squared output in its loss", 0, 100)
    noise: float = option(0.1, "deviation of exploration noise, as a share of the half range", 0, 2)
    random_actions: float = option(0.0, "share of actions drawn uniformly while exploring")

    @property
    @abstractmethod
    def learner(self) -> TD3Learner: ...

    @property
    @abstractmethod
    def memory(self) -> Replay[Any]:
        """Its records have an `observation`, and level 0 has one for every step."""

    @abstractmethod
    def sample(
        self, normaliser: Normaliser, rings: Rings, level: Array, key: Array
    ) -> tuple[Transitions, Array]:
        """A batch for one level, and which of its actions are not padding."""

    def sampler(self, learners: Learners) -> Callable[..., tuple[Transitions, Array]]:
        """`sample` for one round of learning."""
        if learners.largest_reward is None:
            return self.sample
        return partial(self.sample, unit=reward_unit(learners.largest_reward))  # type: ignore[call-arg]

    @property
    def normalises_rewards(self) -> bool:
        """If so, `sample` also takes the `unit` to divide them by."""
        return self.uses_reward and getattr(self, "normalise_rewards", False)

    def has_data(self, memory: Rings) -> Array:
        return memory.written.max(1) > 0

    def _learner(self, inputs: int, actions: int, values: Values) -> TD3Learner:
        return TD3Learner(
            inputs=inputs,
            actions=actions,
            hidden=self.hidden,
            critics=self.critics,
            layer_norm=self.layer_norm,
            descent=self.descent,
            actor_learning_rate=self.actor_learning_rate,
            critic_learning_rate=self.critic_learning_rate,
            target_noise=self.target_noise,
            policy_delay=self.policy_delay,
            action_penalty=self.action_penalty,
            values=values,
        )

    def init(self, generator: np.random.Generator) -> tuple[Learners, Rings]:
        levels = [self.learner.init(generator) for _ in self.update_rates]
        stacked = jax.tree.map(lambda *leaves: stack(leaves), *levels)
        owed: Any = np.zeros(len(levels), np.float32)
        normaliser = Normaliser.empty(self.spec.observations.size)
        largest = np.zeros((), np.float32) if self.normalises_rewards else None
        return Learners(stacked, owed, normaliser, largest), self.memory.init()

    def acting(self, learners: Learners, *, training: bool) -> Acting:
        levels = learners.levels
        actors = levels.actor.weights if training else levels.average_actor
        return Acting(actors, levels.updates, learners.normaliser)

    def learn(
        self, learners: Learners, memory: Rings, steps: Array, key: Array
    ) -> tuple[Learners, Means]:
        newest = self.memory.newest(memory, self.rollout)
        normaliser = learners.normaliser
        if not self.frozen:
            normaliser = normaliser.update(newest.observation)
        counts, owed = self.updates_due(learners.owed, steps, self.has_data(memory))
        if (largest := learners.largest_reward) is not None:
            largest = jnp.maximum(largest, abs(newest.reward).max())
        sample = self.sampler(learners._replace(largest_reward=largest))

        def train_level(level: Any, work: tuple[LearnerState, Array]) -> tuple[Any, Any]:
            def update(index: Array, state: LearnerState) -> tuple[LearnerState, Array]:
                keys = chance.split(chance.fold_in(key, index * len(counts) + level))
                batch, used = sample(normaliser, memory, level, keys[0])
                return self.learner.update(state, batch, used, keys[1])

            return level + 1, repeat(update, *work)

        # A loop, so that the program is no larger with six levels than with one.
        levels, totals = jax.lax.scan(train_level, np.int32(0), (learners.levels, counts))[1]
        means = Means(totals.T.ravel(), jnp.tile(counts, 2).astype(jnp.float32))
        return Learners(levels, owed, normaliser, largest), means

    @property
    def learning_metrics(self) -> tuple[str, ...]:
        levels = range(len(self.update_rates))
        return tuple(f"{name}_{level}" for name in ("critic_loss", "value") for level in levels)


class Exploration(NamedTuple):
    """How each level's action is disturbed on one step. The leading axis is levels."""

    noise: Array
    is_random: Array
    random_action: Array

    def __call__(self, action: Array) -> Array:
        return jnp.where(self.is_random, self.random_action, jnp.clip(action + self.noise, -1, 1))


def explore(acting: Acting, actions: int, noise: Any, random_share: Any, key: Array) -> Exploration:
    """A level that has not learned yet acts at random."""
    draws = chance.uniform(key, (len(acting.updates), 2 * actions + 1), -1, 1)
    coin, random_action, quantile = jax.lax.split(draws, (1, actions, actions), axis=1)
    normal = chance.normal_from(quantile * 0.999999)
    is_random = (coin < 2 * random_share - 1) | (acting.updates == 0)[:, None]
    return Exploration(noise * normal, is_random, random_action)
