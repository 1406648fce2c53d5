"""Training on Gymnasium environments, with one compiled call for each step."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import gymnasium
import jax
import numpy as np
from jax import Array

from tiers.agents.base import Agent
from tiers.envs.protocol import Step
from tiers.envs.spaces import ActionDecoder, Spec
from tiers.envs.task import Opener
from tiers.envs.verdicts import judge_of
from tiers.running import loop
from tiers.running.compiling import compile_for

# After two observations: reward, terminated, truncated, judged, success, and whether it stepped.
_FLAGS = 6


class GymnasiumDriver:
    """Compiles once; any number of seeds and threads then share the program."""

    def __init__(self, agent: Agent, opener: Opener) -> None:
        self._agent, self._opener = agent, opener
        state = loop.initial_state(agent, np.random.default_rng(0))
        self._tick = compile_for(partial(_tick, agent), state, _blank_news(agent), donate=0)

    @contextmanager
    def open(self, generator: np.random.Generator) -> Iterator[loop.Advance]:
        """Lends a function that advances one seed by a number of rollouts."""
        agent, news = self._agent, _blank_news(self._agent)
        with ExitStack() as stack:
            lanes = [
                _Lane(stack.enter_context(self._opener()), agent.spec, row, generator)
                for row in news
            ]
            choices = None

            def advance(state: loop.State, rollouts: int) -> loop.State:
                nonlocal choices
                if choices is None:
                    state, choices = self._tick(state, news)
                for _ in range(rollouts * agent.rollout):
                    # Fetching the choices waits for the last call, so `news` is free to change.
                    for lane, choice in zip(lanes, np.asarray(choices), strict=True):
                        lane.step(choice)
                    state, choices = self._tick(state, news)
                return state

            yield advance


class _Lane:
    """One environment, which writes what happens to it into its row of the news."""

    def __init__(
        self, env: gymnasium.Env, spec: Spec, row: np.ndarray, generator: np.random.Generator
    ) -> None:
        self._env, self._judge = env, judge_of(env)
        self._flatten, self._decode = spec.observations.flatten, ActionDecoder(spec.actions)
        size = spec.observations.size
        self._arrival, self._departure, self._flags = np.split(row, [size, 2 * size])
        # Far above the small seeds that evaluation uses.
        seed = int(generator.integers(2**31, 2**32))
        self._departure[:] = self._flatten(env.reset(seed=seed)[0])

    def step(self, choice: np.ndarray) -> None:
        observation, reward, terminated, truncated, info = self._env.step(self._decode(choice))
        verdict = self._judge(terminated, info)
        self._arrival[:] = self._flatten(observation)
        self._flags[0:1] = reward
        self._flags[1:] = terminated, truncated, verdict is not None, bool(verdict), True
        ended = terminated or truncated
        self._departure[:] = self._flatten(self._env.reset()[0]) if ended else self._arrival


def _blank_news(agent: Agent) -> np.ndarray:
    """One array for all that the environments report, since each argument adds to a call's cost."""
    return np.zeros((agent.envs, 2 * agent.spec.observations.size + _FLAGS), np.float32)


def _tick(agent: Agent, state: loop.State, news: Array) -> tuple[loop.State, Array]:
    """Digests the last step, learns if that ended a rollout, and decides on the next."""
    size = agent.spec.observations.size
    arrival, departure, reward, flags = jax.lax.split(news, (size, size, 1, _FLAGS - 1), axis=1)
    terminated, truncated, judged, success, stepped = flags.T > 0
    step = Step(arrival, reward[:, 0], terminated, truncated, judged, success)
    state = _when(stepped[0], lambda state: loop.digest(agent, state, step), state)
    ends_rollout = stepped[0] & (state.steps % (agent.envs * agent.rollout) == 0)
    state = _when(ends_rollout, partial(loop.learn, agent), state)
    return loop.decide(agent, state, departure)


def _when(flag: Array, change: Callable[[loop.State], loop.State], state: loop.State) -> loop.State:
    # A loop of no or one turn works in place, where a branch would copy the whole of replay.
    return jax.lax.fori_loop(np.int32(0), flag.astype(np.int32), lambda _, old: change(old), state)
