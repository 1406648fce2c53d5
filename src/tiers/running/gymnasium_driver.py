"""Training on Gymnasium environments: one small compiled call a step, and a large one a rollout.

A call costs by the arrays that cross it. So the small call sees neither the learners nor memory,
and all that changes from step to step goes in as one vector and comes out as one.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.agents.base import Agent
from tiers.envs.protocol import Step
from tiers.envs.signals import read_signals
from tiers.envs.task import Opener
from tiers.envs.verdicts import judge_of
from tiers.running import loop
from tiers.running.compiling import compile_for
from tiers.running.packing import Packer

# An environment's row of news holds its observation before and after any reset, the signals, and
# then these: reward, terminated, truncated, judged, success.
_SCALARS = 5


class GymnasiumDriver:
    """Compiles once; any number of seeds and threads then share the programs."""

    def __init__(self, agent: Agent, opener: Opener) -> None:
        self._agent, self._opener = agent, opener
        state = loop.initial_state(agent, np.random.default_rng(0))
        self._news_shape = agent.envs, 2 * agent.layout.size + len(agent.signal_names) + _SCALARS
        news = np.zeros(self._news_shape, np.float32)
        self._small = Packer(_small_part(state))
        self._records = Packer(
            jax.eval_shape(jax.vmap(agent.observe), state.carry, _read_news(agent, news)[0])[1]
        )
        small, acting = np.zeros(self._small.size, np.int32), loop.acting(agent, state)
        self._tick = compile_for(self._digest_and_decide, acting, self._inbox())
        records = np.zeros((agent.rollout, self._records.size), np.int32)
        large = state.learners, state.memory
        self._settle = compile_for(self._store_and_learn, large, small, records, donate=0)

    @contextmanager
    def open(self, generator: np.random.Generator) -> Iterator[loop.Advance]:
        """Lends a function that advances one seed by a number of rollouts."""
        agent, inbox = self._agent, self._inbox()
        position, small, news = self._open_inbox(inbox)
        records = np.zeros((agent.rollout, self._records.size), np.int32)
        no_choice = agent.spec.actions.no_choice()
        records_end = len(small) + self._records.size

        def collect(acting: Any) -> None:
            for index in range(agent.rollout + 1):
                position[0] = index
                # Fetching the result waits for the call, so the inbox is then free to change.
                outbox = np.asarray(self._tick(acting, inbox))
                small[:] = outbox[: len(small)]
                if index > 0:
                    records[index - 1] = outbox[len(small) : records_end]
                if index < agent.rollout:
                    choices = (
                        outbox[records_end:].view(no_choice.dtype).reshape(-1, *no_choice.shape)
                    )
                    for lane, choice in zip(lanes, choices, strict=True):
                        lane.step(choice)

        def advance(state: loop.State, rollouts: int) -> loop.State:
            small[:] = self._small.pack(_small_part(state))
            for _ in range(rollouts):
                collect(loop.acting(agent, state))
                large, small[:] = self._settle((state.learners, state.memory), small, records)
                state = state._replace(learners=large[0], memory=large[1])
            return self._with_small_part(state.learners, state.memory, small.copy())

        with ExitStack() as stack:
            envs = [stack.enter_context(self._opener()) for _ in news]
            lanes = [_Lane(e, agent, row, generator) for e, row in zip(envs, news, strict=True)]
            yield advance

    def _inbox(self) -> np.ndarray:
        return np.zeros(1 + self._small.size + np.prod(self._news_shape), np.int32)

    def _open_inbox(self, inbox: Any) -> tuple[Any, Any, Any]:
        """Views of the position in the rollout, the small part of the state, and the news."""
        news = inbox[1 + self._small.size :].view(np.float32).reshape(self._news_shape)
        return inbox[:1], inbox[1 : 1 + self._small.size], news

    def _with_small_part(self, learners: Any, memory: Any, small: Any) -> loop.State:
        return self._small.unpack(small)._replace(learners=learners, memory=memory)

    def _digest_and_decide(self, acting: Any, inbox: Array) -> Array:
        """A rollout's first call has no step to digest; its last leaves deciding to new weights."""
        agent = self._agent
        position, small, news = self._open_inbox(inbox)
        step, observations = _read_news(agent, news)
        state, records = loop.digest(agent, self._small.unpack(small), step)
        small = jnp.where(position > 0, self._small.pack(state, jnp), small)
        state, choices = loop.decide(agent, acting, self._small.unpack(small), observations)
        small = jnp.where(position < agent.rollout, self._small.pack(state, jnp), small)
        packed = self._records.pack(records, jnp)
        return jnp.concatenate([small, packed, choices.ravel().view(np.int32)])

    def _store_and_learn(self, large: tuple[Any, Any], small: Array, records: Array) -> Any:
        def store(memory: Any, packed: Array) -> tuple[Any, None]:
            return loop.store(self._agent, memory, self._records.unpack(packed)), None

        learners, memory = large
        memory, _ = jax.lax.scan(store, memory, records)
        state = loop.learn(self._agent, self._with_small_part(learners, memory, small))
        return (state.learners, state.memory), self._small.pack(_small_part(state), jnp)


class _Lane:
    """One environment, which writes what happens to it into its row of the news."""

    def __init__(
        self, env: gymnasium.Env, agent: Agent, row: np.ndarray, generator: np.random.Generator
    ) -> None:
        self._env, self._judge = env, judge_of(env)
        self._flatten, self._decode = agent.layout.flatten, agent.spec.actions.decoder()
        size = agent.layout.size
        self._arrival, self._departure, self._signals, self._scalars = np.split(
            row, [size, 2 * size, -_SCALARS]
        )
        self._signal_names = agent.signal_names
        # Far above the small seeds that evaluation uses.
        seed = int(generator.integers(2**31, 2**32))
        self._departure[:] = self._flatten(env.reset(seed=seed)[0])

    def step(self, choice: np.ndarray) -> None:
        observation, reward, terminated, truncated, info = self._env.step(self._decode(choice))
        verdict = self._judge(terminated, info)
        self._arrival[:] = self._flatten(observation)
        if self._signal_names:
            self._signals[:] = read_signals(self._signal_names, info)
        self._scalars[:1] = reward
        self._scalars[1:] = bool(terminated), bool(truncated), verdict is not None, bool(verdict)
        ended = terminated or truncated
        self._departure[:] = self._flatten(self._env.reset()[0]) if ended else self._arrival


def _read_news(agent: Agent, news: Any) -> tuple[Step, Any]:
    """The last step, and the observations to act on next."""
    size = agent.layout.size
    flags = news[:, 1 - _SCALARS :].T > 0
    step = Step._make((news[:, :size], news[:, -_SCALARS], *flags, news[:, 2 * size : -_SCALARS]))
    return step, news[:, size : 2 * size]


def _small_part(state: loop.State) -> loop.State:
    return state._replace(learners=None, memory=None)
