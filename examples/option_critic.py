"""Option-Critic (Bacon, Harb and Precup, 2017, arXiv 1609.05140), as a new agent.

    tiers train examples.option_critic:OptionCritic tiers/FourRooms-v0 \\
        --env-kwargs '{"goal": [11, 11]}' --backend compiled

An option is a policy with a chance of ending in each state. A critic values the options, and the
agent picks among them by epsilon-greedy whenever one ends. As in the paper's deep form, one network
has all three heads, the critic learns from replay, and the options learn from the latest steps.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import tiers


class Carry(NamedTuple):
    observation: Any
    option: Any  # -1 before the first
    action: Any
    switched: Any


class Record(NamedTuple):
    chosen: Carry
    reward: Any
    next_observation: Any
    terminated: Any


class Learners(NamedTuple):
    state: Any
    normaliser: tiers.Normaliser


@dataclass(frozen=True, kw_only=True)
class OptionCritic(tiers.Agent):
    action_kinds = (tiers.DiscreteActions,)
    default_steps = 300_000

    options: int = tiers.option(4, "how many options", 1, 64)
    epsilon: float = tiers.option(0.1, "share of options that are picked at random", 0, 1)
    margin: float = tiers.option(0.01, "by which another option must be better, to end one", 0, 10)
    policy_weight: float = 0.02  # of its loss, beside the critic's
    entropy_weight: float = 0.1
    discount: float = 0.95
    learning_rate: float = 1e-3
    updates: int = 4  # after each rollout
    batch: int = 64
    replay: int = 20_000
    network: Any = tiers.MLP(hidden=(64, 64))  # noqa: RUF009
    envs: int = 8
    rollout: int = 8

    @cached_property
    def heads(self):
        outputs = self.options * (2 + self.spec.actions.size)
        return tiers.build_network(self.network, self.layout.size, outputs)

    @cached_property
    def optimizer(self):
        return tiers.Optimizer(learning_rate=self.learning_rate, target_rate=0.05)

    @cached_property
    def buffer(self):
        carry = self.start()
        example = Record(carry, np.float32(0), carry.observation, np.False_)
        return tiers.ReplayBuffer(example, self.envs, self.replay // self.envs)

    def init(self, generator):
        state = self.optimizer.init(self.heads.init(generator))
        return Learners(state, tiers.Normaliser.empty(self.layout.size)), self.buffer.init()

    def policy_parameters(self, learners, *, training):
        return learners.state.weights(training=training), learners.normaliser

    def outputs(self, weights, normaliser, observations):
        """By row and option: its value, its chance of ending, and its policy's logarithms."""
        outputs = self.heads(weights, normaliser(observations))
        outputs = outputs.reshape(len(observations), self.options, -1)
        return (
            outputs[..., 0],
            jax.nn.sigmoid(outputs[..., 1]),
            jax.nn.log_softmax(outputs[..., 2:]),
        )

    def start(self):
        return Carry(np.zeros(self.layout.size, np.float32), np.int32(-1), np.int32(0), np.False_)

    def act(self, parameters, carry, observation, key):
        [values], [endings], [policies] = self.outputs(*parameters, observation[None])
        keys = [None] * 3 if key is None else jax.random.split(key, 3)
        draw = 0.5 if key is None else jax.random.uniform(keys[0])
        ends = (carry.option < 0) | (draw < endings[carry.option])
        option = jnp.where(ends, tiers.epsilon_greedy(values, self.epsilon, keys[1]), carry.option)
        policy = policies[option]
        action = policy.argmax() if key is None else jax.random.categorical(keys[2], policy)
        return Carry(observation, option, action, ends), action

    def observe(self, carry, step):
        # A truncated episode is not over for the critic, which bootstraps past it.
        return carry, Record(carry, step.reward, step.observation, step.terminated)

    def store(self, replay, records):
        return self.buffer.append(replay, records)

    def learn(self, learners, replay, steps, key):
        latest = self.buffer.newest(replay, self.rollout)
        normaliser = learners.normaliser.update(latest.chosen.observation)

        def update(index, state):
            drawn = self.buffer.sample(
                replay, jax.random.bits(jax.random.fold_in(key, index), (self.batch,), "u4")
            )
            gradient, metrics = jax.grad(self.loss, has_aux=True)(
                state.weights(), state.network.target, normaliser, drawn, latest
            )
            return self.optimizer.update(state, gradient), metrics

        state, metrics = tiers.repeat(
            update, learners.state, self.updates, ["critic_loss", "entropy"]
        )
        return Learners(state, normaliser), metrics

    def loss(self, weights, target, normaliser, drawn, latest):
        def of_option(values, records):
            return values[np.arange(len(values)), records.chosen.option]

        def errors(records):
            """Of the option's value, by one step and what follows on arriving (the paper's U)."""
            values, _, policies = self.outputs(weights, normaliser, records.chosen.observation)
            after, endings, _ = self.outputs(target, normaliser, records.next_observation)
            ends = of_option(endings, records)
            arrival = (1 - ends) * of_option(after, records) + ends * after.max(1)
            wanted = records.reward + self.discount * ~records.terminated * arrival
            return wanted - of_option(values, records), of_option(policies, records)

        critic_loss = jnp.mean(errors(drawn)[0] ** 2)

        # The intra-option policy gradient, with the option's value as a baseline.
        advantages, policies = errors(latest)
        advantages = jax.lax.stop_gradient(advantages / (advantages.std() + 1e-3))
        taken = policies[np.arange(len(policies)), latest.chosen.action]
        entropy = -(jnp.exp(policies) * policies).sum(1).mean()
        policy_loss = -(advantages * taken).mean() - self.entropy_weight * entropy

        # The termination gradient: an option ends more often where another is better.
        after, endings, _ = self.outputs(weights, normaliser, latest.next_observation)
        lead = jax.lax.stop_gradient(of_option(after, latest) - after.max(1) + self.margin)
        ending_loss = jnp.mean(of_option(endings, latest) * lead * ~latest.terminated)

        loss = critic_loss + self.policy_weight * policy_loss + ending_loss
        return loss, {"critic_loss": critic_loss, "entropy": entropy}

    def measure(self, records):
        return {"switches": records.chosen.switched}

    def current_subgoals(self, carry):
        return (f"option {carry.option}",)

    def charts(self, experience):
        return [tiers.Curves("Steps on which an option ends", {"switches": "options"}, shares=True)]
