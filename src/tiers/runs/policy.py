"""A trained policy, for the environment's own observations and actions."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.compiling import Program, Recipe, compile_all, home
from tiers._system.packing import Packer
from tiers._system.trees import on_host, typed_like
from tiers.core.agent import Agent
from tiers.core.charts import Lines
from tiers.core.env import Step
from tiers.core.protocols import Filmed, optional
from tiers.envs.masks import checked_mask
from tiers.errors import OptionError, TaskError
from tiers.runs.aiming import Aim, fixed_target, read_goal

NOT_FINITE = "An observation holds NaN or infinity, so the policy has no action for it."


class Policy:
    """Acts without exploration. Call `reset` at the start of each episode."""

    def __init__(self, agent: Agent, weights: Any, program: PolicyProgram | None = None) -> None:
        self.agent, self.weights, self._program = agent, weights, program or PolicyProgram(agent)
        self._call: _Call | None = None
        self._aim: Aim | None = None

    def reset(self, *, goal: Any = None) -> None:
        """A `goal` takes the place of the task's, for this episode."""
        self._aim = None if goal is None else read_goal(self.agent, self.weights, goal)
        if self._call:
            self._call.reset()

    def __call__(self, observation: Any, mask: Any = None) -> Any:
        """`mask` flags the actions that are allowed, for a run whose task has such a mask."""
        # Made on first use, since training hands out a policy with every report.
        self._call = call = self._call or _Call(self.agent, self.weights, self._program)
        if self.agent.spec.goal_in_info and not isinstance(observation, Mapping):
            if self._aim is None:
                raise OptionError("Give this task's goal first: policy.reset(goal=info['goal']).")
            observation = {"achieved_goal": observation, "desired_goal": observation}
        call.show(observation)
        if mask is not None:
            call.allow(*read_mask(self.agent, mask))
        if self._aim:
            call.aim(self._aim)
        return call.act()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts afresh, as it would share views of one buffer otherwise."""
        return Policy, (self.agent, self.weights)

    @property
    def subgoals(self) -> tuple[Any, ...]:
        """What each level is pursuing, lowest first. Empty until an episode's first action."""
        carry = self._call and self._call.carry()
        return () if carry is None else optional(self.agent, Filmed).current_subgoals(carry)

    @property
    def figures(self) -> dict[str, float]:
        """Of the episode so far: for TLA, its `decisions` and its share of `repeated` actions."""
        carry = self._call and self._call.carry()
        return {} if carry is None else optional(self.agent, Filmed).episode_figures(carry)

    @property
    def sketch(self) -> Lines | None:
        """For the planner, its map and its route."""
        carry = self._call and self._call.carry()
        return None if carry is None else optional(self.agent, Filmed).sketch(self.weights, carry)


class _Call:
    """The compiled call, with all that changes in one vector, since each array costs time."""

    def __init__(self, agent: Agent, weights: Any, program: PolicyProgram) -> None:
        self._program, self._packer = program.compiled(weights)
        self._weights = jax.device_put(weights, home())
        self._start = self._packer.pack(_Box.of(agent))
        self._vector = self._start.copy()
        self._box = self._packer.unpack(self._vector)  # Views, but for the carry's flags.
        self.show = agent.layout.writer(self._box.observation)
        self._decode = agent.spec.actions.decoder()

    def reset(self) -> None:
        self._vector[:] = self._start

    def allow(self, columns: slice, flags: np.ndarray) -> None:
        self._box.observation[columns] = flags

    def aim(self, aim: Aim) -> None:
        if aim.columns is None:
            self._box.target[:] = aim.values
        else:
            self._box.observation[aim.columns] = aim.values

    def act(self) -> Any:
        self._vector[:] = self._program(self._weights, self._vector)
        if self._box.refused:
            raise TaskError(NOT_FINITE)
        return self._decode(self._box.choice)

    def carry(self) -> Any:
        return self._packer.unpack(self._vector.copy()).carry if self._box.started else None


class _Box(NamedTuple):
    carry: Any
    observation: Any
    choice: Any
    started: Any
    target: Any
    refused: Any  # The observation was not finite, so nothing else has changed.

    @classmethod
    def of(cls, agent: Agent) -> _Box:
        observation = np.zeros(agent.layout.size, np.float32)
        rest = agent.spec.actions.no_choice(), np.int32(0), fixed_target(agent), np.int32(0)
        return cls(on_host(agent.start()), observation, *rest)


class PolicyProgram:
    """Compiled when first used. The policies that come of one call to the library share it."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._compiled: tuple[Program, Packer] | None = None

    def compiled(self, weights: Any) -> tuple[Program, Packer]:
        self._compiled = self._compiled or self._compile(weights)
        return self._compiled

    def _compile(self, weights: Any) -> tuple[Program, Packer]:
        agent, packer = self._agent, Packer(_Box.of(self._agent))

        def act(weights: Any, vector: Array) -> tuple[Array, _Box]:
            box = packer.unpack(vector)
            aimed = with_target(agent, box.target)
            carry, choice = next_choice(
                aimed, weights, box.carry, box.observation, box.started == 0
            )
            new = _Box(carry, box.observation, choice, np.int32(1), box.target, np.int32(0))
            is_finite = (abs(box.observation) < np.inf).all()
            box = jax.tree.map(partial(jnp.where, is_finite), new, box._replace(refused=1))
            return packer.pack(box, jnp), box

        example = weights, np.zeros(packer.size, np.int32)
        return compile_all(Recipe(act, example, packed=True, small=True))[0], packer


def read_mask(agent: Agent, mask: Any, *rows: int) -> tuple[slice, np.ndarray]:
    """Where it goes in the flat observation, and its flags."""
    if (columns := agent.layout.mask) is None:
        raise OptionError("This policy was trained without an action mask, so it can obey none.")
    return columns, checked_mask(mask, (*rows, agent.spec.actions.size))


def with_target(agent: Agent, target: Array) -> Agent:
    return cast(Any, agent).with_target(target) if target.size else agent


def next_choice(agent: Agent, weights: Any, carry: Any, observation: Array, first: Array) -> Any:
    """The new carry and the choice. The observation is all that it hears of its last step."""
    no = jnp.asarray(False)
    signals = jnp.zeros(len(agent.signal_names), jnp.float32)
    observed, _ = agent.observe(carry, Step(observation, jnp.float32(0), no, no, no, no, signals))
    carry = jax.tree.map(partial(jnp.where, first), carry, observed)
    chosen = agent.act(weights, carry, observation, None)
    return typed_like(chosen, (on_host(agent.start()), agent.spec.actions.no_choice()))
