"""Proximal policy optimisation (Schulman, Wolski, Dhariwal, Radford and Klimov, 2017)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.trees import take
from tiers.core import random
from tiers.core.agent import Agent, Metrics
from tiers.core.charts import Chart
from tiers.core.env import Step
from tiers.core.options import option
from tiers.core.shared_options import Activation, Widths, shared, widths
from tiers.envs.task import Task
from tiers.errors import OptionError
from tiers.learners.base import Mix, repeat
from tiers.learners.optimizer import NetworkState, Optimizer
from tiers.learners.ppo import PPOLearner, Samples, advantages
from tiers.learners.repeats import Repeats
from tiers.networks.adapters import network_of
from tiers.networks.features import Inputs
from tiers.networks.normaliser import Normaliser
from tiers.replay.buffer import ReplayBuffer, ReplayState
from tiers.replay.images import buffer_for
from tiers.replay.steps import LastAction, Transition
from tiers.spaces.actions import BoxActions, DiscreteActions
from tiers.spaces.observations import Observations

# Among ranked needs the best action changes with their weights, so none may die out.
# It fades, since noise hides a best way that has no room to spare.
_RANKED_BARRIER, _BARRIER_UPDATES = 0.05, 4000
_FOR_IMAGES = {"epochs": 4, "learning_rate": 1e-3}


class Learners(NamedTuple):
    state: NetworkState
    normaliser: Normaliser
    returns: Normaliser  # the critic predicts them normalised, whatever the reward's scale
    first_reward: Array
    informed: Array  # some step has paid another reward than that, or has terminated
    spreads: Any = None  # of each need's advantages, at their largest


class Parameters(NamedTuple):
    weights: Any
    normaliser: Normaliser


@dataclass(frozen=True, kw_only=True)
class PPO(Agent):
    """A stochastic policy that learns from each rollout for a few epochs, and then forgets it."""

    name = "ppo"
    default_steps = 300_000
    action_kinds = (BoxActions, DiscreteActions)
    sees_images = True

    distribution: Literal["gaussian", "beta", "categorical"] | None = option(
        None, "of actions; if unset, gaussian or categorical as the task needs"
    )
    deviation: float = option(0.6, "a Gaussian's at the start, in half ranges", 1e-6, 10)
    critic_hidden: Widths | None = option(
        None, "the critic's `hidden`, if they differ", read=widths
    )
    epochs: int = option(10, "passes over each rollout (K)", 1, 1000)
    batch: int = option(128, "steps in one update, if a rollout has so many", 1, 65_536)
    trace_decay: float = option(0.95, "of generalised advantage estimation (lambda)", 0, 1)
    clip: float = option(0.2, "how far a probability may change, as a ratio (epsilon)", 0, 10)
    value_weight: float = option(0.5, "of the critic's squared error in the loss", 0, 100)
    entropy_weight: float = option(0.01, "of the policy's entropy in the objective", 0, 100)
    largest_gradient: float = option(0.5, "the norm to which longer gradients are cut", 1e-6, 1e9)
    recalls_action: bool | None = option(
        None, "show it its last discrete action; if unset, only on MiniGrid's codes"
    )
    leaves_loops: bool | None = option(
        None, "have the kept policy draw its discrete actions once an observation comes again"
    )

    discount: float = shared("discount")
    learning_rate: float = shared("learning_rate", 4e-4)
    hidden: Widths = shared("hidden")
    activation: Activation = shared("activation")
    layer_norm: bool = shared("layer_norm")
    network: Any = shared("network")
    optimizer: Any = shared("optimizer")
    decay_updates: int = shared("decay_updates", 10_000)
    averaging: float = shared("averaging")
    envs: int = shared("envs", 8)
    rollout: int = shared("rollout", 128)

    def resolved(self, task: Task) -> dict[str, Any]:
        discrete = isinstance(task.spec.actions, DiscreteActions)
        distribution = self.distribution or ("categorical" if discrete else "gaussian")
        if discrete != (distribution == "categorical"):
            raise OptionError(
                f"A {distribution} distribution does not suit the "
                f"{'discrete' if discrete else 'continuous'} actions of {task.name}. Unset it."
            )
        has_codes = any(part.codes for part in task.spec.observations.parts)
        recalls = has_codes if self.recalls_action is None else self.recalls_action
        defaults = _FOR_IMAGES if task.spec.observations.images else {}
        return {
            **{name: value for name, value in defaults.items() if name in self.unset},
            "distribution": distribution,
            "recalls_action": discrete and recalls,
            "leaves_loops": discrete and self.leaves_loops is not False,
        }

    @cached_property
    def layout(self) -> Observations:
        return self.spec.with_mask(self.spec.observations)

    @cached_property
    def inputs(self) -> Inputs:
        recalled = self.spec.actions.size * bool(self.recalls_action)
        return Inputs(self.spec.observations, recalled, self.layout.size)

    @cached_property
    def learner(self) -> PPOLearner:
        names = "deviation", "clip", "value_weight", "entropy_weight", "largest_gradient"
        return PPOLearner(
            inputs=self.inputs.size,
            objectives=1 + self.spec.needs,
            actions=self.spec.actions.size,
            distribution=str(self.distribution),
            actor=network_of(self),
            critic=network_of(self, hidden=self.critic_hidden or self.hidden),
            optimizer=Optimizer.of(self, self.learning_rate),
            **{name: getattr(self, name) for name in names},
        )

    @cached_property
    def buffer(self) -> ReplayBuffer[Transition]:
        return buffer_for(self, self.start().example(self.spec.needs), capacity=self.rollout)

    def init(self, generator: np.random.Generator) -> tuple[Learners, ReplayState]:
        normalisers = Normaliser.empty(self.inputs.size), Normaliser.empty(1 + self.spec.needs)
        arrays = self.learner.init(generator), *normalisers, np.zeros((), np.float32), np.False_
        spreads = np.zeros(self.spec.needs, np.float32) if self.spec.needs else None
        return Learners._make((*arrays, spreads)), self.buffer.init()

    def policy_parameters(self, learners: Learners, *, training: bool) -> Parameters:
        weights = self.learner.policy_parameters(learners.state, training=training)
        return Parameters(weights, learners.normaliser)

    def start(self) -> LastAction:
        seen = np.zeros(self.layout.size + bool(self.recalls_action), np.float32)
        repeats = Repeats.start(len(seen)) if self.leaves_loops else None
        return LastAction._make((seen, self.spec.actions.no_choice(), repeats))

    def act(
        self, parameters: Parameters, carry: LastAction, observation: Array, key: Any
    ) -> tuple[LastAction, Array]:
        observation = self._with_action(observation, carry)
        inputs = self.inputs(parameters.normaliser, observation[None])
        allowed = self.layout.allowed(observation[None])
        repeats = carry.repeats and carry.repeats.update(observation)
        if repeats and key is None:
            policy: Any = self.learner.policy(parameters.weights, inputs, allowed)
            action = repeats.choose(policy.logs[0])
        else:
            [action] = self.learner.act(parameters.weights, inputs, key, allowed)
        bounded = jnp.clip(action, -1, 1) if self.distribution == "gaussian" else action
        return LastAction(observation, action, repeats), bounded

    def observe(self, carry: LastAction, step: Step) -> tuple[LastAction, Transition]:
        step = step._replace(observation=self._with_action(step.observation, carry))
        return carry, carry.completed(step)

    def _with_action(self, observation: Array, carry: LastAction) -> Array:
        if not self.recalls_action:
            return observation
        return jnp.append(observation, carry.action.astype(np.float32))

    def store(self, replay: ReplayState, records: Transition) -> ReplayState:
        return self.buffer.append(replay, records)

    def learn(
        self,
        learners: Learners,
        replay: ReplayState,
        steps: Array,
        key: Array,
        mix: Mix | None = None,
        barrier: Any = None,
    ) -> tuple[Learners, Metrics]:
        """`barrier` is the weight of a term that keeps discrete actions from dying out."""
        rollout = self.buffer.newest(replay, self.rollout)
        first_reward = jnp.where(
            learners.normaliser.count > 0, learners.first_reward, rollout.reward[0]
        )
        informed = learners.informed | ((rollout.reward != first_reward) | rollout.terminated).any()
        # Until then all policies are alike, and following the critic's noise would end exploration.
        samples, returns, value = self.samples(learners, rollout)
        if mix is None:
            advantage, spreads = _standard(samples.advantage[:, 0]) * informed, None
        else:
            mix = mix._replace(shares=mix.shares.at[0].multiply(informed))
            advantage, spreads = _mixed(samples, mix, learners.spreads)
        samples = samples._replace(advantage=advantage)
        size = self.envs * self.rollout
        batch = min(self.batch, size)
        # A fixed shuffle, turned at random and applied again, costs far less than a sort.
        shuffle = jnp.asarray(np.random.default_rng(0).permutation(size), jnp.int32)
        turns = (random.bits(key, self.epochs) % size).astype(jnp.int32)

        def update(index: Array, state: NetworkState) -> tuple[NetworkState, Metrics]:
            epoch, place = jnp.divmod(index, size // batch)
            piece = jax.lax.dynamic_slice_in_dim(shuffle, place * batch, batch)
            chosen = shuffle[(piece + turns[epoch]) % size]
            weight = barrier
            if mix is not None:
                fading = _RANKED_BARRIER / (1 + (state.updates / _BARRIER_UPDATES) ** 2)
                weight = fading if barrier is None else jnp.maximum(barrier, fading)
            return self.learner.update(state, take(samples, chosen)._replace(barrier=weight), key)

        count = self.epochs * (size // batch)
        state, means = repeat(update, learners.state, np.int32(count), self.learner.metrics)
        # Updated last, so that the policy that is learned from is the one that acted.
        normaliser = self.inputs.update(learners.normaliser, rollout.observation)
        metrics = {name: mean.total / count for name, mean in means.items()} | {"value_0": value}
        return Learners(state, normaliser, returns, first_reward, informed, spreads), metrics

    def samples(self, learners: Learners, rollout: Transition) -> tuple[Samples, Normaliser, Array]:
        """With an advantage for each objective; the returns' new moments; and the mean return."""
        weights, returns, rewards = (
            learners.state.network.weights,
            learners.returns,
            rollout.objectives(),
        )
        both = jnp.concatenate([rollout.observation, rollout.next_observation])
        inputs = self.inputs(learners.normaliser, both)
        values = returns.restore(self.learner.value(weights, inputs))
        # Before it has seen a return, the critic's noise must not drown small rewards.
        values *= jnp.where(returns.count > 0, 1, jnp.minimum(100 * abs(rewards).max(0), 1))[None]
        (inputs, _), (value, next_value) = jnp.split(inputs, 2), jnp.split(values, 2)
        goes_on, ended = ~rollout.terminated[:, None], rollout.terminated | rollout.truncated
        errors = rewards + np.float32(self.discount) * goes_on * next_value - value
        decay = np.float32(self.discount * self.trace_decay) * ~ended[:, None]
        by_time = (x.reshape(self.envs, self.rollout, -1).swapaxes(0, 1) for x in (errors, decay))
        advantage = advantages(*by_time).swapaxes(0, 1).reshape(errors.shape)

        targets = value + advantage
        returns, action = returns.update(targets), rollout.action
        allowed = self.layout.allowed(rollout.observation)
        chance = self.learner.policy(weights, inputs, allowed).log_probability(action)
        rest = returns(targets), rollout.explored, allowed
        samples = Samples(inputs, action, chance, advantage, *rest)
        return samples, returns, targets[:, 0].mean()

    def charts(self, experience: dict[str, Any]) -> list[Chart]:
        return []


def _mixed(samples: Samples, mix: Mix, spreads: Array) -> tuple[Array, Array]:
    """One advantage from those of all objectives, and the needs' new `spreads`."""
    advantage, counted = samples.advantage, samples.weight
    now = advantage[:, 1:].std(0, where=counted[:, None])
    # Against its largest, a need counts for less as it comes to be met, and lets lower ones lead.
    spreads = jnp.fmax(spreads * ~mix.pressing, now)
    shares = mix.shares.at[1:].multiply(now / (spreads + 1e-30))
    each = jax.vmap(_standard, (1, None), 1)(advantage, counted)
    return _standard(each @ shares, counted), spreads


def _standard(values: Array, counted: Any = None) -> Array:
    """With a mean of 0 and a deviation of 1; or 0 where a row does not count."""
    spread = values.std(where=counted)
    found = (values - values.mean(where=counted)) / (spread + jnp.clip(1e-4 * spread, 1e-30, 1e-8))
    return found if counted is None else jnp.where(counted, found, 0)
