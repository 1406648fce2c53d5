"""Training on Gymnasium environments: one small compiled call a step, and a large one a rollout.

A call costs by the arrays that cross it. So the small call sees neither the learners nor memory,
and all that changes from step to step goes in as one vector and comes out as one.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.agents.base import Agent
from tiers.compiling import Recipe, compile_all
from tiers.envs.opening import registration_of
from tiers.envs.protocol import Step
from tiers.envs.stepping import SEEDS
from tiers.envs.task import Task
from tiers.running import loop
from tiers.running.driver import Driver, Halted
from tiers.running.folder import Checkpoint
from tiers.running.lanes import SCALARS, Wiring, news_width
from tiers.running.packing import Packer
from tiers.running.processes import Died
from tiers.running.workers import open_lanes
from tiers.stopping import Stop


class GymnasiumDriver(Driver):
    """A seed's environments are shared among `workers` processes and, if `also_here`, this one."""

    def __init__(self, agent: Agent, task: Task, workers: int = 0, also_here: bool = True) -> None:
        self.agent, self._workers, self._also_here = agent, workers, also_here
        registered = registration_of(task.name)
        self._wiring = Wiring(
            task.open, agent.layout, agent.spec.actions, agent.signal_names, registered
        )
        self._programs = _Programs(agent)

    def world(self, generator: np.random.Generator) -> np.ndarray:
        """A number for each environment, from which its seeds come."""
        return np.array([generator.integers(2**31, 2**32) for _ in range(self.agent.envs)])

    def gather(self, starts: Sequence[Checkpoint]) -> tuple[loop.State, Any]:
        """A simulator's state cannot be saved, so the episodes that were open are over."""
        [start], fresh = starts, loop.initial_state(self.agent, np.random.default_rng(0))
        memory = self.agent.close_episodes(start.state.memory)
        state = start.state._replace(memory=memory, carry=fresh.carry, episodes=fresh.episodes)
        return super().gather([start._replace(state=state)])

    @contextmanager
    def open(self, world: np.ndarray, steps: int, stop: Stop) -> Iterator[loop.Advance]:
        """Asked to stop, the function drops the open rollout."""
        agent, programs = self.agent, self._programs
        inbox = programs.inbox()
        position, small, news = programs.open_inbox(inbox)
        tally = programs.small.unpack(small).tally  # A view.
        records = np.zeros((agent.rollout, programs.records.size), np.int32)
        no_choice = agent.spec.actions.no_choice()
        outbox = np.zeros(
            len(small) + programs.records.size + agent.envs * no_choice.size, np.int32
        )
        new_small, record, choices = np.split(
            outbox, np.cumsum([len(small), programs.records.size])
        )
        choices = choices.view(no_choice.dtype).reshape(agent.envs, *no_choice.shape)

        def collect(acting: Any) -> bool:
            for index in range(agent.rollout + 1):
                position[0] = index
                # Fetching the result waits for the call, so the inbox is then free to change.
                outbox[:] = programs.tick(acting, inbox)
                small[:] = new_small
                records[index - 1] = record  # The first is void, and the last overwrites it.
                if index < agent.rollout:
                    if stop.asked:
                        return False
                    step(choices)
            return True

        def advance(state: loop.State, world: Any, rollouts: int) -> tuple[loop.State, Any]:
            small[:] = settled = programs.small.pack(_small_part(state))
            for _ in range(rollouts):
                try:
                    if not collect(loop.acting(agent, state)):
                        break
                except Died as error:
                    whole = programs.with_small_part(state.learners, state.memory, settled)
                    raise Halted(f"the environment's {error}.", whole) from None
                large, tally[:] = programs.settle((state.learners, state.memory), small, records)
                state, settled = state._replace(learners=large[0], memory=large[1]), small.copy()
            return programs.with_small_part(state.learners, state.memory, settled), world

        with ExitStack() as stack:
            # A resumed run must not meet its first episodes again.
            seeds = [SEEDS[(number + steps) % len(SEEDS)] for number in world.tolist()]
            step = open_lanes(
                self._wiring,
                seeds,
                news,
                stack,
                workers=self._workers,
                also_here=self._also_here,
                stop=stop,
            )
            yield advance


class _Programs:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        state = loop.initial_state(agent, np.random.default_rng(0))
        self._news_shape = agent.envs, news_width(agent.layout, agent.signal_names)
        self.small = Packer(_small_part(state))
        self.records = Packer(
            jax.eval_shape(jax.vmap(agent.observe), state.carry, empty_step(agent))[1]
        )
        small, acting = np.zeros(self.small.size, np.int32), loop.acting(agent, state)
        records = np.zeros((agent.rollout, self.records.size), np.int32)
        large = state.learners, state.memory
        self.settle, self.tick = compile_all(
            Recipe(self._store_and_learn, (large, small, records), 0, tabular=agent.tabular),
            Recipe(
                self._digest_and_decide, (acting, self.inbox()), packed=True, small=agent.envs == 1
            ),
        )

    def inbox(self) -> np.ndarray:
        return np.zeros(1 + self.small.size + np.prod(self._news_shape), np.int32)

    def open_inbox(self, inbox: Any) -> tuple[Any, Any, Any]:
        """Views of the position in the rollout, the small part of the state, and the news."""
        news = inbox[1 + self.small.size :].view(np.float32).reshape(self._news_shape)
        return inbox[:1], inbox[1 : 1 + self.small.size], news

    def with_small_part(self, learners: Any, memory: Any, small: Any) -> loop.State:
        return self.small.unpack(small)._replace(learners=learners, memory=memory)

    def _digest_and_decide(self, acting: Any, inbox: Array) -> tuple[Any, ...]:
        """A rollout's first call has no step to digest; its last leaves deciding to new weights."""
        agent = self._agent
        position, small, news = self.open_inbox(inbox)
        step, observations = _read_news(agent, news)
        state = self.small.unpack(small)
        digested, records = loop.digest(agent, state, step)
        state = jax.tree.map(partial(jnp.where, position[0] > 0), digested, state)
        decided, choices = loop.decide(agent, acting, state, observations)
        state = jax.tree.map(partial(jnp.where, position[0] < agent.rollout), decided, state)
        packed = self.small.pack(state, jnp), self.records.pack(records, jnp)
        return jnp.concatenate([*packed, choices.ravel().view(np.int32)]), state, records

    def _store_and_learn(self, large: tuple[Any, Any], small: Array, records: Array) -> Any:
        def store(memory: Any, packed: Array) -> tuple[Any, None]:
            return loop.store(self._agent, memory, self.records.unpack(packed)), None

        learners, memory = large
        memory, _ = jax.lax.scan(store, memory, records)
        state = loop.learn(self._agent, self.with_small_part(learners, memory, small))
        return (state.learners, state.memory), state.tally


def empty_step(agent: Agent) -> Step:
    """Of every environment."""
    news = np.zeros((agent.envs, news_width(agent.layout, agent.signal_names)), np.float32)
    return _read_news(agent, news)[0]


def _read_news(agent: Agent, news: Any) -> tuple[Step, Any]:
    """The last step, and the observations to act on next."""
    size = agent.layout.size
    flags = news[:, 1 - SCALARS :].T > 0
    step = Step._make((news[:, :size], news[:, -SCALARS], *flags, news[:, 2 * size : -SCALARS]))
    return step, news[:, size : 2 * size]


def _small_part(state: loop.State) -> loop.State:
    return state._replace(learners=None, memory=None)
