"""Proximal policy optimisation (Schulman, Wolski, Dhariwal, Radford and Klimov, 2017)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers import chance
from tiers.agents.base import Agent, Means
from tiers.agents.flat import Carry, Flat, Record
from tiers.agents.options import inherited, option
from tiers.agents.replaying import Replaying
from tiers.envs.actions import Actions, Choices
from tiers.envs.task import Task
from tiers.errors import OptionError
from tiers.learners.descent import Descent, LearnerState, repeat
from tiers.learners.normaliser import Normaliser
from tiers.learners.ppo import PPOLearner, Samples, advantages
from tiers.memory.ring import Replay, Rings


class Learners(NamedTuple):
    state: LearnerState
    normaliser: Normaliser
    returns: Normaliser  # the critic predicts them normalised, whatever the reward's scale
    first_reward: Array
    informed: Array  # some step has paid another reward than that, or has terminated


class Acting(NamedTuple):
    weights: Array
    normaliser: Normaliser


@final
@dataclass(frozen=True, kw_only=True)
class PPO(Flat):
    """A stochastic policy that learns from each rollout for a few epochs, and then forgets it."""

    name = "ppo"
    default_steps = 300_000
    action_kinds = (Actions, Choices)

    distribution: Literal["gaussian", "beta", "categorical"] | None = option(
        None, "of actions; if unset, gaussian or categorical as the task needs"
    )
    deviation: float = option(0.6, "a Gaussian's at the start, in half ranges", 1e-6, 10)
    hidden: tuple[int, ...] = option((64, 64), "widths of the actor's hidden layers", 1, 4096)
    critic_hidden: tuple[int, ...] | None = option(None, "the critic's, if they differ", 1, 4096)
    epochs: int = option(10, "passes over each rollout", 1, 1000)
    batch: int = option(128, "steps in one update, if a rollout has so many", 1, 65_536)
    learning_rate: float = option(4e-4, "Adam's step size")
    decay_updates: int = inherited(Replaying, "decay_updates", 10_000)
    averaging: float = inherited(Replaying, "averaging", 0.002)
    discount: float = option(0.99, "weight of the next step's value")
    trace_decay: float = option(0.95, "the λ of generalised advantage estimation")
    clip: float = option(0.2, "how far an action's probability may change, as a ratio", 0, 10)
    value_weight: float = option(0.5, "of the critic's squared error in the loss", 0, 100)
    entropy_weight: float = option(0.01, "of the policy's entropy in the objective", 0, 100)
    largest_gradient: float = option(0.5, "the norm to which longer gradients are cut", 1e-6, 1e9)

    envs: int = inherited(Agent, "envs", 8)
    rollout: int = inherited(Agent, "rollout", 128)

    def resolved(self, task: Task) -> dict[str, Any]:
        discrete = isinstance(task.spec.actions, Choices)
        distribution = self.distribution or ("categorical" if discrete else "gaussian")
        if discrete != (distribution == "categorical"):
            raise OptionError(
                f"A {distribution} distribution does not suit the "
                f"{'discrete' if discrete else 'continuous'} actions of {task.name}. Unset it."
            )
        return {"distribution": distribution}

    @cached_property
    def learner(self) -> PPOLearner:
        names = "deviation", "learning_rate", "clip", "value_weight", "entropy_weight"
        return PPOLearner(
            inputs=self.layout.size,
            actions=self.spec.actions.size,
            distribution=str(self.distribution),
            hidden=self.hidden,
            critic_hidden=self.critic_hidden or self.hidden,
            descent=Descent(self.decay_updates, 1, self.averaging),
            largest_gradient=self.largest_gradient,
            **{name: getattr(self, name) for name in names},
        )

    @cached_property
    def memory(self) -> Replay[Record]:
        return Replay(self.example, 1, self.envs, self.rollout)

    def init(self, generator: np.random.Generator) -> tuple[Learners, Rings]:
        normalisers = Normaliser.empty(self.layout.size), Normaliser.empty(1)
        arrays = self.learner.init(generator), *normalisers, np.zeros((), np.float32), np.False_
        return Learners._make(arrays), self.memory.init()

    def acting(self, learners: Learners, *, training: bool) -> Acting:
        return Acting(learners.state.weights(training=training), learners.normaliser)

    def act(
        self, acting: Acting, carry: Carry, observation: Array, key: Any
    ) -> tuple[Carry, Array]:
        policy = self.learner.policy(acting.weights, acting.normaliser(observation[None]))
        [action] = policy.likeliest() if key is None else policy.sample(key)
        bounded = jnp.clip(action, -1, 1) if self.distribution == "gaussian" else action
        return Carry(observation, action), bounded

    def learn(
        self, learners: Learners, memory: Rings, steps: Array, key: Array
    ) -> tuple[Learners, Means]:
        rows = self.memory.newest(memory, self.rollout)
        samples, returns, value = self.samples(learners, rows)
        first_reward = jnp.where(
            learners.normaliser.count > 0, learners.first_reward, rows.reward[0]
        )
        informed = learners.informed | ((rows.reward != first_reward) | rows.terminated).any()
        # Until then all policies are alike, and following the critic's noise would end exploration.
        samples = samples._replace(advantage=samples.advantage * informed)
        size = self.envs * self.rollout
        batch = min(self.batch, size)
        # A fixed shuffle, turned at random and applied again, costs far less than a sort.
        shuffle = jnp.asarray(np.random.default_rng(0).permutation(size), jnp.int32)
        turns = (chance.bits(key, self.epochs) % size).astype(jnp.int32)

        def update(index: Array, state: LearnerState) -> tuple[LearnerState, Array]:
            epoch, place = jnp.divmod(index, size // batch)
            piece = jax.lax.dynamic_slice_in_dim(shuffle, place * batch, batch)
            chosen = shuffle[(piece + turns[epoch]) % size]
            return self.learner.update(state, jax.tree.map(lambda x: x[chosen], samples))

        count = self.epochs * (size // batch)
        state, totals = repeat(update, learners.state, np.int32(count), metrics=3)
        # Updated last, so that the policy that is learned from is the one that acted.
        normaliser = learners.normaliser.update(rows.observation)
        means = Means(jnp.append(totals / count, value), jnp.ones(4, jnp.float32))
        return Learners(state, normaliser, returns, first_reward, informed), means

    def samples(self, learners: Learners, rows: Record) -> tuple[Samples, Normaliser, Array]:
        """What a rollout teaches; the returns' new moments; and their mean in this rollout."""
        weights, returns = learners.state.network.weights, learners.returns
        inputs = learners.normaliser(jnp.concatenate([rows.observation, rows.next_observation]))
        values = returns.restore(self.learner.value(weights, inputs)[:, None])[:, 0]
        # Before it has seen a return, the critic's noise must not drown small rewards.
        values *= jnp.where(returns.count > 0, 1, jnp.minimum(100 * abs(rows.reward).max(), 1))
        (inputs, _), (value, next_value) = jnp.split(inputs, 2), jnp.split(values, 2)
        errors = rows.reward + np.float32(self.discount) * ~rows.terminated * next_value - value
        decay = np.float32(self.discount * self.trace_decay) * ~(rows.terminated | rows.truncated)
        advantage = advantages(*(x.reshape(self.envs, -1).T for x in (errors, decay))).T.ravel()

        targets, spread = (value + advantage)[:, None], advantage.std()
        returns = returns.update(targets)
        samples = Samples(
            inputs=inputs,
            action=rows.action,
            log_probability=self.learner.policy(weights, inputs).log_probability(rows.action),
            advantage=(advantage - advantage.mean())
            / (spread + jnp.clip(1e-4 * spread, 1e-30, 1e-8)),
            target=returns(targets)[:, 0],
        )
        return samples, returns, targets.mean()

    @property
    def learning_metrics(self) -> tuple[str, ...]:
        return "critic_loss_0", "entropy", "clipped", "value_0"
