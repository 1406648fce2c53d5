"""A hierarchy of needs (Moyo, arXiv 2412.00044): signals, nested by priority, shape a reward."""

from collections import OrderedDict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.agents.ppo import PPO
from tiers.core import random
from tiers.core.agent import Agent, Mean, Metrics
from tiers.core.charts import Chart, Curves
from tiers.core.env import Step
from tiers.core.options import option, options_of
from tiers.core.protocols import Diagnosed, Filmed, Guide, Reported, Resumed, optional
from tiers.core.shared_options import shared
from tiers.envs.task import Task
from tiers.errors import OptionError
from tiers.spaces.actions import BoxActions, DiscreteActions
from tiers.spaces.observations import Observations, Part
from tiers.spaces.spec import Spec

LEARNED = "learned"
_SHARED = "envs", "rollout", "report_every"


def shaped(reward: Array, signals: Array, multiply_costs: bool = False) -> Array:
    """R·(1 + r₁·(1 + r₂·(…))). A cost is divided instead, so that a met need never hurts."""
    factor: Any = np.float32(1)
    for signal in reversed(signals):
        factor = 1 + signal * factor
    return jnp.where((reward >= 0) | multiply_costs, reward * factor, reward / factor)


class Pair(NamedTuple):
    """Something of each agent. The rewarding agent's is None where it has no part to play."""

    acting: Any
    rewarding: Any


class Carry(NamedTuple):
    agents: Pair
    signals: Array  # with the supplied ones still to fill in
    shaped_return: Array
    met: Array  # each signal has been 1 throughout the episode


class Records(NamedTuple):
    agents: Pair
    figures: dict[str, Mean]


@dataclass(frozen=True, kw_only=True)
class Needs(Agent):
    """An acting agent whose reward is shaped by signals: the task's, or a rewarding agent's."""

    name = "needs"
    action_kinds = (BoxActions, DiscreteActions)

    acting_agent: Agent = option(
        PPO(), "a name, module:Class, or a table of `agent` and its options"
    )
    rewarding_agent: Agent | None = option(
        None, "likewise; if unset, the acting agent with half its updates"
    )
    needs: tuple[str, ...] = option(
        (), f"signals to read from info, first priority first, or {LEARNED!r}"
    )
    levels: int | None = option(None, "signals, with learned ones last; 3 if none is named", 1, 16)
    signals: Literal["learned", "untrained", "constant"] = option(
        "learned", "where those come from that are not read from info"
    )
    constant: float = option(0.5, "the value of a constant signal", 0, 1)
    multiply_costs: bool = option(False, "apply the paper's equation to negative rewards too")

    # One loop steps both agents. What is set here holds for them; the rest follows the actor.
    envs: int = shared("envs", None)
    rollout: int = shared("rollout", None)
    report_every: int = shared("report_every", None)

    def __post_init__(self) -> None:
        super().__post_init__()
        for agent in (self.acting_agent, self.rewarding_agent):
            if agent is not None and (not agent.uses_reward or isinstance(agent, Needs)):
                cause = "shapes" if agent.uses_reward else "ignores"
                raise OptionError(
                    f"needs cannot wrap {agent.name}, which {cause} the environment's reward. "
                    "Wrap ppo, td3 or tla."
                )
        if len(self.needs) > (self.levels or 16) or len({*self.signal_names}) < len(
            self.signal_names
        ):
            raise OptionError(
                f"needs must be different names, and no more than levels, not {self.needs}."
            )
        if self.multiply_costs and self.signal_names:
            raise OptionError(
                "With multiply_costs, meeting a named need would make a cost worse. Leave it off."
            )

    @property
    def default_steps(self) -> int:  # type: ignore[override]
        return self.acting_agent.default_steps

    @property
    def signal_names(self) -> tuple[str, ...]:
        return tuple(name for name in self.needs if name != LEARNED)

    @property
    def layout(self) -> Observations:
        return self.actor.layout

    def resolved(self, task: Task) -> dict[str, Any]:
        own = {name: value for name in _SHARED if (value := getattr(self, name)) is not None}
        actor = replace(self.acting_agent, **own).fitted(task)
        pace = {name: getattr(actor, name) for name in _SHARED}
        levels = self.levels or len(self.needs) or 3
        rewarder = None
        if (count := levels - len(self.signal_names)) and self.signals != "constant":
            rewarder = self.rewarding_agent or _like(self.acting_agent)
            if BoxActions not in rewarder.action_kinds:
                raise OptionError(f"Signals are continuous, so {rewarder.name} cannot give them.")
            rewarder = replace(rewarder, **pace)
            rewarder = _bare(rewarder.fitted(replace(task, spec=_signal_spec(actor, count))))
        return {"acting_agent": _bare(actor), "rewarding_agent": rewarder, "levels": levels, **pace}

    @cached_property
    def actor(self) -> Agent:
        return replace(self.acting_agent, spec=self.spec)

    @cached_property
    def rewarder(self) -> Any:
        agent, count = self.rewarding_agent, int((~self._supplied).sum())
        return agent and replace(agent, spec=_signal_spec(self.actor, count))

    @cached_property
    def _names(self) -> list[str]:
        """Of each level's signal. A learned one goes by its rank."""
        padded = [*self.needs, *[LEARNED] * ((self.levels or 0) - len(self.needs))]
        return [
            f"{name}_{rank}" if name == LEARNED else name for rank, name in enumerate(padded, 1)
        ]

    @cached_property
    def _supplied(self) -> np.ndarray:
        return np.isin(self._names, self.signal_names)

    @property
    def _trains_rewarder(self) -> bool:
        return self.rewarder is not None and self.signals == "learned"

    def init(self, generator: np.random.Generator) -> tuple[Pair, Pair]:
        learners, replay = self.actor.init(generator)
        others, their_replay = self.rewarder.init(generator) if self.rewarder else (None, None)
        return Pair(learners, others), Pair(replay, their_replay if self._trains_rewarder else None)

    def policy_parameters(self, learners: Pair, *, training: bool) -> Pair:
        """Signals control nothing, so a policy to keep has no rewarding agent."""
        needed = training and self.rewarder
        others = (
            self.rewarder.policy_parameters(learners.rewarding, training=True) if needed else None
        )
        return Pair(self.actor.policy_parameters(learners.acting, training=training), others)

    def start(self) -> Carry:
        agents = Pair(self.actor.start(), self.rewarder and self.rewarder.start())
        signals = np.full(len(self._names), self.constant, np.float32)
        return Carry._make((agents, signals, np.zeros((), np.float32), np.ones(len(signals), bool)))

    def act(
        self, parameters: Pair, carry: Carry, observation: Array, key: Any
    ) -> tuple[Carry, Array]:
        (own, other), signals = carry.agents, carry.signals
        if parameters.rewarding is not None:
            # The actor keeps the key that it would have had alone, which pairs it with plain runs.
            other_key = random.fold_in(key, 2**31)
            other, choice = self.rewarder.act(parameters.rewarding, other, observation, other_key)
            signals = _filled(signals, ~self._supplied, (choice + 1) / 2)
        own, action = self.actor.act(parameters.acting, own, observation, key)
        return carry._replace(agents=Pair(own, other), signals=signals), action

    def observe(self, carry: Carry, step: Step) -> tuple[Carry, Records]:
        signals = _filled(carry.signals, self._supplied, step.signals)
        reward = shaped(step.reward, signals, self.multiply_costs)
        own, records = self.actor.observe(carry.agents.acting, step._replace(reward=reward))
        other, other_records = None, None
        if self.rewarder:
            other, other_records = self.rewarder.observe(carry.agents.rewarding, step)

        total, met = carry.shaped_return + reward, carry.met & (signals == 1)
        ended = step.terminated | step.truncated
        figures = {f"signal_{name}": Mean(signals[i], 1) for i, name in enumerate(self._names)}
        figures["shaped_return"] = Mean(total * ended, ended)
        for index in np.flatnonzero(self._supplied):
            figures[f"met_{self._names[index]}"] = Mean(met[index] & ended, ended)
        carry = Carry(Pair(own, other), signals, total, met)
        return carry, Records(Pair(records, other_records), OrderedDict(figures))

    def store(self, replay: Pair, records: Records) -> Pair:
        own, other = records.agents
        other = self.rewarder.store(replay.rewarding, other) if self._trains_rewarder else None
        return Pair(self.actor.store(replay.acting, own), other)

    def learn(self, learners: Pair, replay: Pair, steps: Array, key: Array) -> tuple[Pair, Metrics]:
        own, means = self.actor.learn(learners.acting, replay.acting, steps, key)
        if not self._trains_rewarder:
            return Pair(own, learners.rewarding), means
        other_key = random.fold_in(key, 2**31)
        other, more = self.rewarder.learn(learners.rewarding, replay.rewarding, steps, other_key)
        return Pair(own, other), {**means, **{f"rewarding_{name}": x for name, x in more.items()}}

    def measure(self, records: Records) -> Metrics:
        return {**records.figures, **self.actor.measure(records.agents.acting)}

    # The rest is the acting agent's.

    def close_episodes(self, replay: Pair) -> Pair:
        pairs = zip((self.actor, self.rewarder), replay, strict=True)
        return Pair._make(
            None if own is None else optional(agent, Resumed).close_episodes(own)
            for agent, own in pairs
        )

    def current_subgoals(self, carry: Carry) -> tuple[Any, ...]:
        return optional(self.actor, Filmed).current_subgoals(carry.agents.acting)

    def goal_indices(self, level: int, subgoal: Any) -> Any:
        return optional(self.actor, Filmed).goal_indices(level, subgoal)

    def episode_figures(self, carry: Carry) -> dict[str, float]:
        return optional(self.actor, Filmed).episode_figures(carry.agents.acting)

    def counts(self, learners: Pair, replay: Pair) -> dict[str, Any]:
        return optional(self.actor, Reported).counts(learners.acting, replay.acting)

    def experience(self, counts: dict[str, np.ndarray]) -> dict[str, Any]:
        return optional(self.actor, Reported).experience(counts)

    def charts(self, experience: dict[str, Any]) -> list[Chart]:
        met = {f"met_{name}": name for name in self.signal_names}
        return [
            Curves("Signals", {f"signal_{name}": name for name in self._names}, shares=True),
            Curves("Episodes in which a need is met", met, shares=True),
            Curves("Shaped and true return", {"shaped_return": "shaped", "return": "true"}),
            *(optional(self.actor, Reported).charts(experience) or ()),
        ]

    @property
    def at_target(self) -> Any:
        return optional(self.actor, Diagnosed).at_target

    @property
    def guide(self) -> Guide:
        return optional(self.actor, Diagnosed).guide


def _filled(signals: Array, places: np.ndarray, values: Array) -> Array:
    """With `values`, in order, at the flagged places."""
    sources = np.where(places, len(signals) + places.cumsum() - 1, np.arange(len(signals)))
    return jnp.concatenate([signals, values])[sources]


def _like(actor: Agent) -> Agent:
    """The acting agent's settings, as far as they suit signals, with half of its updates.

    Its choices never change its own reward, so more updates would cost time and teach it nothing.
    """
    agent = actor if BoxActions in actor.action_kinds else PPO()
    if not isinstance(agent, PPO):
        rates = [name for name in options_of(agent) if name.endswith("updates_per_step")]
        return replace(agent, **{name: getattr(agent, name) / 2 for name in rates})
    distribution = None if agent.distribution == "categorical" else agent.distribution
    return replace(agent, epochs=(agent.epochs + 1) // 2, distribution=distribution)


def _bare(agent: Agent) -> Agent:
    """Only the options are saved. The spaces follow from those of the whole."""
    return replace(agent, spec=None)  # type: ignore[arg-type]


def _signal_spec(actor: Agent, count: int) -> Spec:
    observations = Observations((Part((), (actor.layout.size,)),))
    return Spec(observations, BoxActions((count,), "float32", (0.0,) * count, (1.0,) * count))
