"""Small environments whose right answers can be worked out by hand."""

import os
import time
from dataclasses import replace
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import tiers
from tiers._system.stopping import Stop
from tiers.core.env import Step
from tiers.core.random import as_key
from tiers.envs.task import describe
from tiers.replay.buffer import Place
from tiers.training.drivers.compiled import CompiledDriver
from tiers.training.drivers.gymnasium import GymnasiumDriver

# A network of one layer, whose weights are a matrix with its biases as the last row.
LINEAR = (
    lambda key, inputs, outputs: jnp.zeros((inputs + 1, outputs)),
    lambda weights, row: row @ weights[:-1] + weights[-1],
)


def key(seed):
    return as_key(np.array([seed, 7], np.uint32))


def step_to(observation, terminated=False, truncated=False, success=None, reward=0.0, signals=()):
    flags = terminated, truncated, success is not None, bool(success)
    return Step(
        np.asarray(observation, np.float32),
        np.float32(reward),
        *map(np.bool_, flags),
        np.array(signals, np.float32),
    )


def fit(agent, env):
    return agent.fitted(describe(env))


def untrained_policy(agent):
    return agent.policy_parameters(agent.init(np.random.default_rng(0))[0], training=False)


def drive(agent, env, steps, backend="compiled", seed=0):
    """The fitted agent and its whole state after training, replay included."""
    task = describe(env)
    agent = agent.fitted(task)
    if backend == "compiled":
        driver = CompiledDriver(agent, task.compiled)
    else:
        # So that the two can be compared step by step.
        agent = replace(agent, overlap=False) if hasattr(agent, "overlap") else agent
        driver = GymnasiumDriver(agent, task)
    state = driver.loop.initial_state(np.random.default_rng(seed))
    world = driver.world(np.random.default_rng(seed + 1))
    with driver.open(world, 0, Stop()) as advance:
        state, _ = advance(state, world, steps // (agent.envs * agent.rollout))
    return agent, jax.tree.map(np.array, state)


def stored(agent, rings, level=0, env=0):
    """Every row of a ring that has not lapped, oldest first."""
    rows = np.arange(rings.written[level, env])
    return jax.tree.map(np.array, agent.buffer.read(rings, Place(level, env, rows)))


class Constant(tiers.JaxEnv):
    """One state that pays 1. Every fifth step is cut off, or terminates."""

    observation_space = Box(-1, 1, (1,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, terminates):
        self.terminates = terminates
        self.time_limit = 5

    def reset(self, key):
        return jnp.zeros(1)

    def step(self, state, action, key):
        return state, tiers.Outcome(1.0, self.terminates)

    def observe(self, state):
        return state


class Line(tiers.JaxEnv):
    """A point that moves by its action, from 0. With `pit`, the episode ends below that."""

    observation_space = Box(-10, 10, (1,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, time_limit=30, pit=None):
        self.time_limit, self.pit = time_limit, pit

    def reset(self, key):
        return jnp.zeros(1, jnp.float32)

    def step(self, state, action, key):
        state = jnp.clip(state + action, -10, 10)
        return state, tiers.Outcome(
            -abs(state[0] - 3), self.pit is not None and state[0] < self.pit
        )

    def observe(self, state):
        return state


class Corridor(tiers.JaxEnv):
    """Cells in a row, from 0. The actions are left and right, and the last cell pays 1 and ends."""

    action_space = Discrete(2)

    def __init__(self, cells=5, time_limit=20):
        self.observation_space, self.time_limit = Discrete(cells), time_limit

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, action, key):
        state = jnp.maximum(state + 2 * action - 1, 0)
        arrived = state == self.observation_space.n - 1
        return state, tiers.Outcome(1.0 * arrived, arrived)

    def observe(self, state):
        return state


class Counter(gymnasium.Env):
    """Counts its steps in one array that it reuses, and keeps the actions that it was given."""

    observation_space = Box(0, 100, (1,))

    def __init__(self, length=5, action_space=None, info=None, nan_at=None):
        self.length, self.info, self.nan_at = length, info or {}, nan_at
        self.action_space = action_space or Box(-1, 1, (1,))
        self.count, self.actions, self.closed = np.zeros(1, np.float32), [], False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        self.actions.append(action)
        self.count += 1
        reward = np.nan if len(self.actions) == self.nan_at else 1.0
        return self.count, reward, False, bool(self.count[0] == self.length), self.info

    def close(self):
        self.closed = True


class Plane(gymnasium.Env):
    """A goal task far from the origin: walk to a random point of a square around (1000, 1000)."""

    action_space = Box(-1, 1, (2,))

    def __init__(self):
        box = Box(995, 1005, (2,), np.float64)
        self.observation_space = Dict(observation=box, achieved_goal=box, desired_goal=box)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.place, self.goal), self.steps = self.np_random.uniform(995, 1005, (2, 2)), 0
        return self.observe(), {}

    def step(self, action):
        self.place, self.steps = np.clip(self.place + 0.5 * action, 995, 1005), self.steps + 1
        arrived = bool(np.linalg.norm(self.place - self.goal) < 0.5)
        return self.observe(), arrived - 1.0, arrived, self.steps == 50, {"is_success": arrived}

    def observe(self):
        return {"observation": self.place, "desired_goal": self.goal, "achieved_goal": self.place}


gymnasium.register("probes/Counter-v0", entry_point=Counter)


class Fragile(Counter):
    """Raises on its `at`-th step, or with `dies`, takes its process with it."""

    def __init__(self, at=1, dies=False):
        super().__init__()
        self.at, self.dies = at, dies

    def step(self, action):
        if len(self.actions) + 1 == self.at:
            if self.dies:
                os._exit(7)
            raise ZeroDivisionError("the simulator broke")
        return super().step(action)


class Slow(Counter):
    """Its reward is the id of the process that steps it."""

    def __init__(self, seconds=0.002):
        super().__init__()
        self.seconds = seconds

    def step(self, action):
        time.sleep(self.seconds)
        observation, _, *rest = super().step(action)
        return observation, os.getpid(), *rest


gymnasium.register("probes/Fragile-v0", entry_point=Fragile)
gymnasium.register("probes/Slow-v0", entry_point=Slow)


class Hanging(Counter):
    """On its 300th step it makes the file `sign`, and never returns."""

    def __init__(self, sign):
        super().__init__()
        self.sign = Path(sign)

    def step(self, action):
        if len(self.actions) == 299:
            self.sign.touch()
            time.sleep(10**6)
        return super().step(action)


gymnasium.register("probes/Hanging-v0", entry_point=Hanging)
