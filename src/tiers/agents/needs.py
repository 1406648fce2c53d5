"""A hierarchy of needs (Moyo, arXiv 2412.00044): signals, nested by priority, shape a reward."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, final

import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers import chance
from tiers.agents.base import Agent, Means
from tiers.agents.options import Names, inherited, option, options_of
from tiers.agents.ppo import PPO
from tiers.envs.actions import Actions, Choices
from tiers.envs.protocol import Step
from tiers.envs.spaces import Observations, Part, Spec
from tiers.envs.task import Task
from tiers.errors import OptionError

LEARNED = "learned"
_SHARED = "envs", "rollout", "report_every"


def shaped(reward: Array, signals: Array, multiply_costs: bool = False) -> Array:
    """R·(1 + r₁·(1 + r₂·(…))). A cost is divided instead, so that a met need never hurts."""
    factor: Any = np.float32(1)
    for signal in reversed(signals):
        factor = 1 + signal * factor
    return jnp.where((reward >= 0) | multiply_costs, reward * factor, reward / factor)


def _as_the_actor_has(name: str) -> Any:
    return inherited(Agent, name, getattr(PPO, name), "; the acting agent's, if unset")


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
    figures: Means


@final
@dataclass(frozen=True, kw_only=True)
class Needs(Agent):
    """An acting agent whose reward is shaped by signals: the task's, or a rewarding agent's."""

    name = "needs"
    action_kinds = (Actions, Choices)

    acting_agent: Agent = option(PPO(), "a name, or a table of `agent` and its options")
    rewarding_agent: Agent | None = option(
        None, "likewise; if unset, the acting agent with half its updates"
    )
    needs: Names = option((), f"signals to read from info, first priority first, or {LEARNED!r}")
    levels: int | None = option(None, "signals, with learned ones last; 3 if none is named", 1, 16)
    signals: Literal["learned", "untrained", "constant"] = option(
        "learned", "where those come from that are not read from info"
    )
    constant: float = option(0.5, "the value of a constant signal")
    multiply_costs: bool = option(False, "apply the paper's equation to negative rewards too")

    envs: int = _as_the_actor_has("envs")
    rollout: int = _as_the_actor_has("rollout")
    report_every: int = _as_the_actor_has("report_every")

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
        # One loop steps both agents. What is set here holds for them; the rest follows the actor.
        own = {name: self.given[name] for name in _SHARED if name in self.given}
        actor = type(self.acting_agent)(**self.acting_agent.given | own)
        vars(self)["_given"] |= actor.given.keys() & _SHARED
        vars(self).update({name: getattr(actor, name) for name in _SHARED}, acting_agent=actor)

    @property
    def default_steps(self) -> int:  # type: ignore[override]
        return self.acting_agent.default_steps

    @property
    def signal_names(self) -> tuple[str, ...]:
        return tuple(name for name in self.needs if name != LEARNED)

    @property
    def depth(self) -> int:
        return self.acting_agent.depth

    @property
    def has_own_target(self) -> bool:
        return self.actor.has_own_target

    def at_target(self, observations: Any) -> Any:
        return self.actor.at_target(observations)

    @property
    def layout(self) -> Observations:
        return self.actor.layout

    def resolved(self, task: Task) -> dict[str, Any]:
        actor = self.acting_agent.fitted(task)
        levels = self.levels or len(self.needs) or 3
        rewarder = None
        if (count := levels - len(self.signal_names)) and self.signals != "constant":
            rewarder = self.rewarding_agent or _like(self.acting_agent)
            if Actions not in rewarder.action_kinds:
                raise OptionError(f"Signals are continuous, so {rewarder.name} cannot give them.")
            rewarder = replace(rewarder, **{name: getattr(self, name) for name in _SHARED})
            rewarder = _bare(rewarder.fitted(replace(task, spec=_signal_spec(actor, count))))
        return {"acting_agent": _bare(actor), "rewarding_agent": rewarder, "levels": levels}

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
        learners, memory = self.actor.init(generator)
        others, their_memory = self.rewarder.init(generator) if self.rewarder else (None, None)
        return Pair(learners, others), Pair(memory, their_memory if self._trains_rewarder else None)

    def acting(self, learners: Pair, *, training: bool) -> Pair:
        """Signals control nothing, so a policy to keep has no rewarding agent."""
        needed = training and self.rewarder
        others = self.rewarder.acting(learners.rewarding, training=True) if needed else None
        return Pair(self.actor.acting(learners.acting, training=training), others)

    def start(self) -> Carry:
        agents = Pair(self.actor.start(), self.rewarder and self.rewarder.start())
        signals = np.full(len(self._names), self.constant, np.float32)
        return Carry._make((agents, signals, np.zeros((), np.float32), np.ones(len(signals), bool)))

    def act(self, acting: Pair, carry: Carry, observation: Array, key: Any) -> tuple[Carry, Array]:
        (own, other), signals = carry.agents, carry.signals
        if acting.rewarding is not None:
            # The actor keeps the key that it would have had alone, which pairs it with plain runs.
            other_key = chance.fold_in(key, 2**31)
            other, choice = self.rewarder.act(acting.rewarding, other, observation, other_key)
            signals = _filled(signals, ~self._supplied, (choice + 1) / 2)
        own, action = self.actor.act(acting.acting, own, observation, key)
        return carry._replace(agents=Pair(own, other), signals=signals), action

    def observe(self, carry: Carry, step: Step) -> tuple[Carry, Records]:
        signals = _filled(carry.signals, self._supplied, step.signals)
        reward = shaped(step.reward, signals, self.multiply_costs)
        own, records = self.actor.observe(carry.agents.acting, step._replace(reward=reward))
        other, other_records = None, None
        if self.rewarder:
            other, other_records = self.rewarder.observe(carry.agents.rewarding, step)

        total, met = carry.shaped_return + reward, carry.met & (signals == 1)
        ended = (step.terminated | step.truncated).astype(jnp.float32)
        by_episode = jnp.hstack([total, met[self._supplied]])
        counts = jnp.hstack([jnp.ones_like(signals), jnp.full_like(by_episode, ended)])
        figures = Means(jnp.hstack([signals, by_episode * ended]), counts)
        carry = Carry(Pair(own, other), signals, total, met)
        return carry, Records(Pair(records, other_records), figures)

    def store(self, memory: Pair, records: Records) -> Pair:
        own, other = records.agents
        other = self.rewarder.store(memory.rewarding, other) if self._trains_rewarder else None
        return Pair(self.actor.store(memory.acting, own), other)

    def learn(self, learners: Pair, memory: Pair, steps: Array, key: Array) -> tuple[Pair, Means]:
        own, means = self.actor.learn(learners.acting, memory.acting, steps, key)
        if not self._trains_rewarder:
            return Pair(own, learners.rewarding), means
        other_key = chance.fold_in(key, 2**31)
        other, more = self.rewarder.learn(learners.rewarding, memory.rewarding, steps, other_key)
        return Pair(own, other), _joined(means, more)

    @property
    def learning_metrics(self) -> tuple[str, ...]:
        others = self.rewarder.learning_metrics if self._trains_rewarder else ()
        return (*self.actor.learning_metrics, *(f"rewarding_{name}" for name in others))

    @property
    def record_metrics(self) -> tuple[str, ...]:
        signals = [f"signal_{name}" for name in self._names]
        met = [f"met_{name}" for name in self.signal_names]
        return (*signals, "shaped_return", *met, *self.actor.record_metrics)

    def measure(self, records: Records) -> Means:
        own = Means._make(part.sum(0) for part in records.figures)
        return _joined(own, self.actor.measure(records.agents.acting))

    def pursuits(self, carry: Carry) -> tuple[Any, ...]:
        return self.actor.pursuits(carry.agents.acting)

    def steered(self, level: int, pursuit: Any) -> Any:
        return self.actor.steered(level, pursuit)

    def episode_figures(self, carry: Carry) -> dict[str, float]:
        return self.actor.episode_figures(carry.agents.acting)

    def close_episodes(self, memory: Pair) -> Pair:
        other = self.rewarder.close_episodes(memory.rewarding) if self._trains_rewarder else None
        return Pair(self.actor.close_episodes(memory.acting), other)

    def counts(self, learners: Pair, memory: Pair) -> dict[str, Any]:
        return self.actor.counts(learners.acting, memory.acting)

    def experience(self, counts: dict[str, np.ndarray]) -> dict[str, Any]:
        return self.actor.experience(counts)


def _filled(signals: Array, places: np.ndarray, values: Array) -> Array:
    """With `values`, in order, at the flagged places."""
    sources = np.where(places, len(signals) + places.cumsum() - 1, np.arange(len(signals)))
    return jnp.concatenate([signals, values])[sources]


def _like(actor: Agent) -> Agent:
    """The acting agent's settings, as far as they suit signals, with half of its updates.

    Its choices never change its own reward, so more updates would cost time and teach it nothing.
    """
    agent = actor if Actions in actor.action_kinds else PPO()
    if not isinstance(agent, PPO):
        rates = [item.name for item in options_of(agent) if item.name.endswith("updates_per_step")]
        return replace(agent, **{name: getattr(agent, name) / 2 for name in rates})
    distribution = None if agent.distribution == "categorical" else agent.distribution
    return replace(agent, epochs=(agent.epochs + 1) // 2, distribution=distribution)


def _bare(agent: Agent) -> Agent:
    """Only the options are saved. The spaces follow from those of the whole."""
    return replace(agent, spec=None)  # type: ignore[arg-type]


def _signal_spec(actor: Agent, count: int) -> Spec:
    observations = Observations((Part((), (actor.layout.size,)),))
    return Spec(observations, Actions((count,), "float32", (0.0,) * count, (1.0,) * count))


def _joined(first: Means, second: Means) -> Means:
    return Means._make(map(jnp.concatenate, zip(first, second, strict=True)))
