"""Training on Gymnasium environments: one small compiled call a step, and a large one a rollout.

A call costs by the arrays that cross it. So the small call sees neither the learners nor replay,
and all that changes from step to step goes in as one vector and comes out as one.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.compiling import Recipe, compile_all, home, is_debugging
from tiers._system.packing import Packer
from tiers._system.processes import Died
from tiers._system.stopping import Stop
from tiers._system.threads import Errand
from tiers.core.agent import Agent, signals_read
from tiers.core.env import Step
from tiers.core.protocols import Resumed, optional
from tiers.envs.opening import registration_of
from tiers.envs.stepping import SEEDS
from tiers.envs.task import Task
from tiers.runs.folder import Checkpoint
from tiers.training.drivers.base import Driver, Halted, is_wide
from tiers.training.drivers.vector_env import SCALARS, Wiring, step_buffer_width
from tiers.training.drivers.workers import open_envs
from tiers.training.loop import Advance, Loop, State


class GymnasiumDriver(Driver):
    """A seed's environments are shared among `workers` processes and, if `also_here`, this one."""

    def __init__(
        self,
        agent: Agent,
        task: Task,
        workers: int = 0,
        also_here: bool = True,
        spare_core: bool = False,
    ) -> None:
        self._spare_core = spare_core
        self.agent, self._workers, self._also_here = agent, workers, also_here
        registered = registration_of(task.name)
        self._wiring = Wiring(
            task.open, agent.layout, agent.spec.actions, signals_read(agent), registered
        )
        self.loop = Loop(agent)
        self._programs = _Programs(self.loop)

    def world(self, generator: np.random.Generator) -> np.ndarray:
        """A number for each environment, from which its seeds come."""
        return np.array([generator.integers(2**31, 2**32) for _ in range(self.agent.envs)])

    def gather(self, starts: Sequence[Checkpoint]) -> tuple[State, Any]:
        """A simulator's state cannot be saved, so the episodes that were open are over."""
        [start], fresh = starts, self.loop.initial_state(np.random.default_rng(0))
        replay = optional(self.agent, Resumed).close_episodes(start.state.replay)
        state = start.state._replace(replay=replay, carry=fresh.carry, episodes=fresh.episodes)
        return super().gather([start._replace(state=state)])

    @contextmanager
    def open(self, world: np.ndarray, steps: int, stop: Stop) -> Iterator[Advance]:
        """Asked to stop, the function drops the open rollout."""
        agent, programs = self.agent, self._programs
        inbox = programs.inbox()
        position, small, step_buffer = programs.open_inbox(inbox)
        tally = programs.small.unpack(small).tally  # A view.
        records = np.zeros((agent.rollout, programs.records.size), np.int32)
        no_choice = agent.spec.actions.no_choice()
        sizes = len(small), programs.records.size, agent.envs, agent.envs * no_choice.size
        outbox = np.zeros(sum(sizes), np.int32)
        new_small, record, cuts, choices = np.split(outbox, np.cumsum(sizes[:-1]))
        choices = choices.view(no_choice.dtype).reshape(agent.envs, *no_choice.shape)

        # The lag is the same whether or not there is a core to spare, and so are the results.
        overlaps = getattr(agent, "overlap", False)
        behind: Any = None

        def collect(parameters: Any) -> bool:
            for index in range(agent.rollout + 1):
                position[0] = index
                # Fetching the result waits for the call, so the inbox is then free to change.
                outbox[:] = programs.tick(parameters, inbox)
                small[:] = new_small
                records[index - 1] = record  # The first is void, and the last overwrites it.
                if index < agent.rollout:
                    if stop.asked:
                        return False
                    step(choices, cuts)
            return True

        def advance(state: State, world: Any, rollouts: int) -> tuple[State, Any]:
            nonlocal behind
            small[:] = programs.small.pack(_small_part(state))
            settled, large, halt = small.copy(), (state.learners, state.replay), None

            def current() -> Any:
                return agent.policy_parameters(large[0], training=True)

            def catch_up() -> None:
                nonlocal large
                if learned := learning.wait():
                    large, sums = learned
                    for own in (tally, programs.small.unpack(settled).tally):
                        own += np.asarray(sums)

            try:
                for _ in range(rollouts):
                    if not collect(current() if behind is None else behind):
                        break
                    catch_up()
                    settled = small.copy()
                    if overlaps:  # A copy, since learning reuses the memory.
                        behind = jax.device_put(jax.tree.map(np.array, current()), programs.device)
                    learning.start(partial(programs.settle, large, small.copy(), records.copy()))
                    if not overlaps:
                        catch_up()
            except Died as error:
                halt = f"the environment's {error}."
            catch_up()
            state = programs.with_small_part(*large, settled)
            if halt:
                raise Halted(halt, state)
            return state, world

        with ExitStack() as stack:
            aside = overlaps and self._spare_core and not is_debugging()
            learning = stack.enter_context(closing(Errand(aside)))
            # A resumed run must not meet its first episodes again.
            seeds = [SEEDS[(number + steps) % len(SEEDS)] for number in world.tolist()]
            step = open_envs(
                self._wiring,
                seeds,
                step_buffer,
                stack,
                workers=self._workers,
                also_here=self._also_here,
                stop=stop,
            )
            yield advance


class _Programs:
    def __init__(self, loop: Loop) -> None:
        self._loop, self._agent, agent = loop, loop.agent, loop.agent
        state = loop.initial_state(np.random.default_rng(0))
        self._buffer_shape = agent.envs, step_buffer_width(agent.layout, signals_read(agent))
        self.small = Packer(_small_part(state))
        self.records = Packer(loop.example_records)
        small, parameters = np.zeros(self.small.size, np.int32), loop.parameters(state)
        records = np.zeros((agent.rollout, self.records.size), np.int32)
        large, wide = (state.learners, state.replay), is_wide(agent, state)
        self.device = home(wide)
        self.settle, self.tick = compile_all(
            Recipe(
                self._store_and_learn,
                (large, small, records),
                0,
                tabular=agent.tabular,
                threaded=wide,
            ),
            Recipe(
                self._digest_and_decide,
                (parameters, self.inbox()),
                packed=True,
                small=agent.envs == 1,
                threaded=wide,
            ),
        )

    def inbox(self) -> np.ndarray:
        return np.zeros(1 + self.small.size + np.prod(self._buffer_shape), np.int32)

    def open_inbox(self, inbox: Any) -> tuple[Any, Any, Any]:
        """Views of the place in the rollout, the state's small part, and the step buffer."""
        step_buffer = inbox[1 + self.small.size :].view(np.float32).reshape(self._buffer_shape)
        return inbox[:1], inbox[1 : 1 + self.small.size], step_buffer

    def with_small_part(self, learners: Any, replay: Any, small: Any) -> State:
        return self.small.unpack(small)._replace(learners=learners, replay=replay)

    def _digest_and_decide(self, parameters: Any, inbox: Array) -> tuple[Any, ...]:
        """A rollout's first call has no step to digest; its last leaves deciding to new weights."""
        agent = self._agent
        position, small, step_buffer = self.open_inbox(inbox)
        step, observations = _read_step_buffer(agent, step_buffer)
        state = self.small.unpack(small)
        digested, records = self._loop.digest(state, step)
        state = jax.tree.map(partial(jnp.where, position[0] > 0), digested, state)
        decided, choices = self._loop.decide(parameters, state, observations)
        state = jax.tree.map(partial(jnp.where, position[0] < agent.rollout), decided, state)
        packed = self.small.pack(state, jnp), self.records.pack(records, jnp)
        cuts = self._loop.giving_up(state).astype(np.int32)
        return jnp.concatenate([*packed, cuts, choices.ravel().view(np.int32)]), state, records

    def _store_and_learn(self, large: tuple[Any, Any], small: Array, records: Array) -> Any:
        def store(replay: Any, packed: Array) -> tuple[Any, None]:
            return self._loop.store(replay, self.records.unpack(packed)), None

        learners, replay = large
        replay, _ = jax.lax.scan(store, replay, records)
        state = self.with_small_part(learners, replay, small)
        state = self._loop.learn(state._replace(tally=jnp.zeros_like(state.tally)))
        return (state.learners, state.replay), state.tally


def _read_step_buffer(agent: Agent, step_buffer: Any) -> tuple[Step, Any]:
    """The last step, and the observations to act on next."""
    size = agent.layout.size
    flags = step_buffer[:, 1 - SCALARS :].T > 0
    step = Step._make(
        (
            step_buffer[:, :size],
            step_buffer[:, -SCALARS],
            *flags,
            step_buffer[:, 2 * size : -SCALARS],
        )
    )
    return step, step_buffer[:, size : 2 * size]


def _small_part(state: State) -> State:
    return state._replace(learners=None, replay=None)
