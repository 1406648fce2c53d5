"""The learners of an agent's levels, lowest first, with continuous actions padded to one width.

Where all are TD3's and differ only in how they explore, levels are an array axis and a loop runs
over them, so the program is no larger with six than with one. Otherwise each has its own code.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.trees import on_host, stack, take
from tiers.core import random
from tiers.core.agent import Mean
from tiers.learners.base import Learner, Transitions, by_level, repeat
from tiers.learners.schedule import updates_due
from tiers.learners.td3 import ExplorationNoise, TD3Learner, TD3State
from tiers.networks.normaliser import Normaliser, reward_unit


class StackState(NamedTuple):
    levels: Any
    owed: Array  # for each level, the fraction of an update that a round left over
    normaliser: Normaliser
    largest_reward: Any = None  # of the environment's, where they are normalised
    earned: Any = None  # updates so far, where the agent counts them by other things than steps

    @property
    def reward_unit(self) -> Any:
        return 1 if self.largest_reward is None else reward_unit(self.largest_reward)


class StackParameters(NamedTuple):
    actors: Any
    updates: Array
    normaliser: Normaliser


class _Counted(NamedTuple):
    state: Any
    updates: Any


class Stack:
    """`rates` are each level's updates for an environment step. The agent has the other options.

    Levels that are alike have critics that see actions times `units`, which is by level and entry.
    """

    def __init__(
        self,
        agent: Any,
        learners: Sequence[Learner],
        rates: tuple[float, ...],
        width: int,
        units: Any = None,
    ) -> None:
        self._units = units
        self._agent, self._learners, self._rates, self._width = agent, learners, rates, width
        self._frozen = getattr(agent, "frozen_levels", 0)
        alike = [type(one) is TD3Learner and one.without_exploration(width) for one in learners]
        self.shared: Any = alike[0] if alike.count(alike[0]) == len(alike) else False

    def init(self, generator: np.random.Generator, normalise_rewards: bool = False) -> StackState:
        if self.shared:
            levels = stack([self.shared.init(generator) for _ in self._learners])
        else:
            levels = on_host(tuple(_Counted(one.init(generator), 0) for one in self._learners))
        owed: Any = np.zeros(len(self._learners), np.float32)
        largest = np.zeros((), np.float32) if normalise_rewards else None
        return StackState(levels, owed, Normaliser.empty(self._agent.layout.size), largest)

    def policy_parameters(self, state: StackState, *, training: bool) -> StackParameters:
        if self.shared:
            actors = self.shared.policy_parameters(state.levels, training=training)
            return StackParameters(actors, state.levels.updates, state.normaliser)
        pairs = zip(self._learners, state.levels, strict=True)
        actors = tuple(one.policy_parameters(own.state, training=training) for one, own in pairs)
        return StackParameters(
            actors, stack([own.updates for own in state.levels]), state.normaliser
        )

    def of_level(self, levels: Any, level: int) -> Any:
        """One level's part of the states or the actors."""
        return take(levels, level) if self.shared else levels[level]

    def scan(
        self,
        function: Callable[..., Any],
        carry: Any,
        levels: Any,
        rows: Any,
        reverse: bool = False,
    ) -> tuple[Any, Any]:
        """As `jax.lax.scan` of `function(carry, level, own, row)`, whose results are by level.

        `levels` are the states or the actors, and `rows` is any tree with a leading axis of levels.
        """
        numbers = np.arange(len(self._learners), dtype=np.int32)
        if self.shared:
            work = numbers, levels, rows
            return jax.lax.scan(lambda carry, x: function(carry, *x), carry, work, reverse=reverse)
        results = {}
        for level in numbers[:: -1 if reverse else 1].tolist():
            carry, results[level] = function(carry, level, levels[level], take(rows, level))
        return carry, stack([results[level] for level in numbers.tolist()])

    def sample_noise(self, parameters: StackParameters, key: Array) -> Any:
        """One step's exploration, by level. A level that has not learned yet acts at random."""
        learning, untrained = (
            np.arange(len(self._learners)) >= self._frozen,
            parameters.updates == 0,
        )
        if not self.shared:
            return random.split(key, len(learning)), untrained
        deviation, share = (
            (np.array([getattr(one, name) for one in self._learners], "f4") * learning)[:, None]
            for name in ("noise", "random_actions")
        )
        noise = ExplorationNoise.sample(key, len(learning), self._width, deviation, share)
        return noise._replace(is_random=noise.is_random | untrained[:, None])

    def act(self, level: Any, actor: Any, inputs: Array) -> Array:
        """An action for each row of inputs, without exploration."""
        if self.shared:
            return self.shared.act(actor, inputs)
        return self._padded(self._learners[level].act(actor, inputs, None))

    def explore(self, level: Any, actor: Any, inputs: Array, action: Array, noise: Any) -> Array:
        """In place of the `action` for one row of inputs, by the level's part of the noise."""
        if self.shared:
            return noise(action)
        if level < self._frozen:
            return action
        keys, untrained = random.split(noise[0]), noise[1]
        [own] = self._padded(self._learners[level].act(actor, inputs, keys[0]))
        return jnp.where(untrained, random.uniform(keys[1], own.shape, -1, 1), own)

    def with_statistics(self, state: StackState, newest: Any) -> StackState:
        """After a rollout, whose transitions have an `observation` and perhaps a `reward`."""
        if not self._frozen and not getattr(self._agent, "paper", False):
            state = state._replace(normaliser=state.normaliser.update(newest.observation))
        if state.largest_reward is not None:
            largest = jnp.maximum(state.largest_reward, abs(newest.reward).max())
            state = state._replace(largest_reward=largest)
        return state

    def owing(self, state: StackState, earned: Array, ready: Array) -> StackState:
        """`earned` counts updates since the start. Each level that is `ready` owes the new ones."""
        ready &= np.arange(len(state.owed)) >= self._frozen
        return state._replace(owed=state.owed + (earned - state.earned) * ready, earned=earned)

    def learn(
        self,
        state: StackState,
        sample: Callable[[Any, Array], Transitions],
        has_data: Array,
        steps: Array,
        key: Array,
    ) -> tuple[StackState, dict[str, Mean]]:
        """The updates that are due, each on a batch from `sample(level, key)`."""
        counts, owed = updates_due(self._agent, self._rates, state.owed, steps, has_data)

        def train(_: Any, level: Any, own: Any, count: Array) -> tuple[None, Any]:
            def update(index: Array, own: Any) -> tuple[Any, Any]:
                keys = random.split(random.fold_in(key, index * len(counts) + level))
                return self._update(level, own, sample(level, keys[0]), keys[1])

            return None, repeat(update, own, count, (self.shared or self._learners[level]).metrics)

        numbers = range(len(counts))
        if self.shared:
            levels, means = self.scan(train, None, state.levels, counts)[1]
            metrics = [take(means, level) for level in numbers]
        else:
            results = [train(None, i, state.levels[i], counts[i])[1] for i in numbers]
            levels, metrics = zip(*results, strict=True)  # type: ignore[assignment]
        names = [one.metrics for one in self._learners]
        ordered = [{name: metrics[i][name] for name in names[i]} for i in numbers]
        return state._replace(levels=levels, owed=owed), by_level(ordered)

    def adopt(self, state: StackState, saved: StackState, count: int) -> StackState:
        """With the lowest `count` levels of `saved`, as their policies were kept."""

        def apart(levels: Any) -> list[_Counted]:
            if not isinstance(levels, TD3State):
                return list(levels)
            return [_Counted(take(levels, i), n) for i, n in enumerate(levels.updates)]

        lower = [
            own._replace(state=own.state.as_kept()) if isinstance(own.state, TD3State) else own
            for own in apart(saved.levels)[:count]
        ]
        levels = on_host((*lower, *apart(state.levels)[count:]))
        levels = stack([own.state for own in levels]) if self.shared else levels
        return state._replace(levels=levels, normaliser=saved.normaliser)

    def _update(self, level: Any, own: Any, batch: Transitions, key: Array) -> tuple[Any, Any]:
        sizes = np.array([one.actions for one in self._learners], np.int32)
        if self.shared:
            used = (jnp.asarray(sizes)[level] > np.arange(self._width)[None]).astype(jnp.float32)
            used = used if self._units is None else used * jnp.asarray(self._units)[level][None]
            return self.shared.update(own, batch, key, used)
        batch = batch._replace(action=batch.action[:, : sizes[level]])
        state, metrics = self._learners[level].update(own.state, batch, key)
        return _Counted(state, own.updates + 1), metrics

    def _padded(self, actions: Array) -> Array:
        return jnp.pad(actions, ((0, 0), (0, self._width - actions.shape[1])))
