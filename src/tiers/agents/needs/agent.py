"""A hierarchy of needs (Moyo, arXiv 2412.00044): signals, nested by priority, lead an agent.

Named needs are kept in order by the weights of ranking.py. Learned signals shape the reward by
the paper's equation, and novelty.py adds to it.
"""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers.agents.needs.novelty import Novelty
from tiers.agents.needs.ranking import Check, Evidence, Ranking
from tiers.agents.ppo import PPO
from tiers.checks import known_names, number, signature_of
from tiers.core import random
from tiers.core.agent import Agent, Mean, Metrics
from tiers.core.charts import Chart, Curves
from tiers.core.env import Step
from tiers.core.options import configured, given, option, options_of
from tiers.core.protocols import Diagnosed, Filmed, Guide, Reported, Resumed, optional
from tiers.core.shared_options import shared
from tiers.envs.task import Task
from tiers.errors import OptionError
from tiers.replay.steps import LastAction
from tiers.spaces.actions import BoxActions, DiscreteActions
from tiers.spaces.observations import Observations
from tiers.spaces.parts import Part
from tiers.spaces.spec import Spec

LEARNED = "learned"
_SHARED = "envs", "rollout", "report_every"
# With novelty, whose bonus keeps changing, PPO must follow faster.
_EXPLORING_PPO: dict[str, Any] = {"envs": 16, "rollout": 64, "batch": 256, "epochs": 6}
_EXPLORING_PPO |= {"learning_rate": 1e-3, "averaging": 0.01, "discount": 0.98}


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
    ranking: Any = None  # and likewise of the ranking


class Carry(NamedTuple):
    agents: Pair
    signals: Array  # with the supplied ones still to fill in
    shaped_return: Array
    met: Array  # each signal has been 1 throughout the episode
    check: Any


class Records(NamedTuple):
    agents: Pair
    figures: dict[str, Mean]


def _slack(name: str, value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping):
        raise OptionError(f"""{name} must be a table, as in {{"calm": 0.1}}, not {value!r}.""")
    return {need: number(f"The slack of {need!r}", x, 0, 1) for need, x in value.items()}


@dataclass(frozen=True, kw_only=True)
class Needs(Agent):
    """An acting agent that meets needs in their order, or whose reward another agent shapes."""

    name = "needs"
    action_kinds = (BoxActions, DiscreteActions)
    sees_images = True  # if its agents do

    acting_agent: Agent = option(
        PPO(), "a name, module:Class, or a table of `agent` and its options"
    )
    rewarding_agent: Agent | None = option(
        None, "likewise; if unset, the acting agent with half its updates"
    )
    needs: tuple[str, ...] = option(
        (), f"signals to read from info, first priority first, or {LEARNED!r}"
    )
    slack: Mapping[str, float] | None = option(
        None, """by need, the share of episodes that may break it: {"calm": 0.1}""", read=_slack
    )
    ranked: bool = option(True, "keep named needs in order; without, they only shape the reward")
    levels: int | None = option(None, "signals, with learned ones last; 3 if none is named", 1, 16)
    signals: Literal["learned", "novelty", "untrained", "constant"] = option(
        "learned", "the rewarding agent's kind; novelty pays for what is new"
    )
    constant: float = option(0.5, "the value of a constant signal", 0, 1)
    multiply_costs: bool = option(False, "apply the paper's equation to negative rewards too")
    paper: bool = shared("paper")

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
        known_names("slack cannot be for", self.slack or (), self.signal_names)
        if self.slack and not self.ranked:
            raise OptionError("Only ranked needs can have a slack. Drop it, or leave ranked on.")
        if self._ranks and not _can_rank(self.acting_agent):
            raise OptionError(
                f"This {self.acting_agent.name} cannot keep needs in order. Act with ppo, or td3 "
                "with its own learner; or set ranked=False, for needs that only shape the reward."
            )
        is_more = (self.levels or 0) > len(self.signal_names) or LEARNED in self.needs
        if self.signals == "novelty" and (is_more or self.rewarding_agent):
            raise OptionError("Novelty is the rewarding agent, so there can be no learned signals.")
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
        actor = self.acting_agent
        if self.signals == "novelty" and isinstance(actor, PPO):
            actor = configured(actor, _EXPLORING_PPO | given(actor))
        if self.paper and isinstance(actor, PPO) and isinstance(task.spec.actions, BoxActions):
            actor = replace(actor, distribution=actor.distribution or "beta")
        actor = replace(actor, **own).fitted(task)
        if self.signals == "novelty" and not isinstance(actor.start(), LastAction):
            raise OptionError(f"Novelty cannot pay {actor.name}. Act with ppo, td3, dqn or q.")
        pace = {name: getattr(actor, name) for name in _SHARED}
        levels = self.levels or len(self.needs) or (None if self.signals == "novelty" else 3)
        rewarder = None
        if (count := (levels or 0) - len(self.signal_names)) and self.signals != "constant":
            like = _as_authors if self.paper else _like
            rewarder = self.rewarding_agent or like(self.acting_agent)
            if BoxActions not in rewarder.action_kinds:
                raise OptionError(f"Signals are continuous, so {rewarder.name} cannot give them.")
            rewarder = replace(rewarder, **pace)
            rewarder = _bare(rewarder.fitted(replace(task, spec=_signal_spec(actor, count))))
        return {"acting_agent": _bare(actor), "rewarding_agent": rewarder, "levels": levels, **pace}

    @cached_property
    def actor(self) -> Agent:
        needs = len(self.signal_names) * self._ranks
        return replace(self.acting_agent, spec=replace(self.spec, needs=needs))

    @cached_property
    def novelty(self) -> Any:
        if self.signals != "novelty":
            return None
        actions = self.spec.actions
        return Novelty(self.layout, self.envs, actions.size * isinstance(actions, DiscreteActions))

    @property
    def _ranks(self) -> bool:
        return bool(self.ranked and self.signal_names)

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
        return np.array([name in self.signal_names for name in self._names], bool)

    @property
    def _trains_rewarder(self) -> bool:
        return self.rewarder is not None and self.signals == "learned"

    def init(self, generator: np.random.Generator) -> tuple[Pair, Pair]:
        learners, replay = self.actor.init(generator)
        others, theirs = self.rewarder.init(generator) if self.rewarder else (None, None)
        theirs = theirs if self._trains_rewarder else self.novelty and self.novelty.init()
        ranking = evidence = None
        if count := self.actor.spec.needs:
            actions = self.spec.actions.size * isinstance(self.spec.actions, BoxActions)
            ranking, evidence = Ranking.start(count, actions), Evidence.start(count, actions)
        return Pair(learners, others, ranking), Pair(replay, theirs, evidence)

    def policy_parameters(self, learners: Pair, *, training: bool) -> Pair:
        """Signals control nothing, so a policy to keep has no rewarding agent."""
        needed = training and self.rewarder
        others = (
            self.rewarder.policy_parameters(learners.rewarding, training=True) if needed else None
        )
        own = self.actor.policy_parameters(learners.acting, training=training)
        return Pair(own, others, learners.ranking and learners.ranking.limits)

    def start(self) -> Carry:
        agents = Pair(self.actor.start(), self.rewarder and self.rewarder.start())
        signals = np.full(len(self._names), self.constant, np.float32)
        check = (
            Check.start(len(self.signal_names), self.spec.actions.no_choice())
            if self._ranks
            else None
        )
        return Carry._make((agents, signals, np.float32(0), np.ones(len(signals), bool), check))

    def act(
        self, parameters: Pair, carry: Carry, observation: Array, key: Any
    ) -> tuple[Carry, Array]:
        (own, other, _), signals, check = carry.agents, carry.signals, carry.check
        if parameters.rewarding is not None:
            # The actor keeps the key that it would have had alone, which pairs it with plain runs.
            other_key = random.fold_in(key, 2**31)
            other, choice = self.rewarder.act(parameters.rewarding, other, observation, other_key)
            signals = _filled(signals, ~self._supplied, (choice + 1) / 2)
        acted, probes = self.actor.act(parameters.acting, own, observation, key), False
        if check and key is not None:
            check, probes = check.drawn(random.fold_in(key, 2**31 + 1))
            plainly = self.actor.act(parameters.acting, own, observation, None)
            acted = jax.tree.map(partial(jnp.where, check.is_on), plainly, acted)
        own, action = acted
        if parameters.ranking is not None:
            limited = jnp.clip(action, *parameters.ranking)
            check = check._replace(probed=probes & (limited != action).any())
            action = jnp.where(probes, action, limited)
        check = check and check._replace(action=action)
        return carry._replace(agents=Pair(own, other), signals=signals, check=check), action

    def observe(self, carry: Carry, step: Step) -> tuple[Carry, Records]:
        signals, check = _filled(carry.signals, self._supplied, step.signals), carry.check
        shaping = signals[np.flatnonzero(~self._supplied)] if check else signals
        reward = shaped(step.reward, shaping, self.multiply_costs)
        own, records = self.actor.observe(carry.agents.acting, step._replace(reward=reward))
        other, other_records, notes = None, None, None
        if self.rewarder:
            other, other_records = self.rewarder.observe(carry.agents.rewarding, step)

        total, met = carry.shaped_return + reward, carry.met & (signals == 1)
        ended = judged = step.terminated | step.truncated
        if check:
            records = records._replace(
                costs=(step.signals - 1) * ~check.probed, explored=~check.is_on
            )
            judged, (check, notes) = ended & check.is_on, check.observe(step.signals, ended)
        figures = {f"signal_{name}": Mean(signals[i], 1) for i, name in enumerate(self._names)}
        if len(shaping):
            figures["shaped_return"] = Mean(total * ended, ended)
        for index in np.flatnonzero(self._supplied):
            figures[f"met_{self._names[index]}"] = Mean(met[index] & judged, judged)
        carry = Carry(Pair(own, other), signals, total, met, check)
        return carry, Records(Pair(records, other_records, notes), OrderedDict(figures))

    def store(self, replay: Pair, records: Records) -> Pair:
        (own, other, notes), evidence = records.agents, replay.ranking
        if self.novelty:
            other, bonus = self.novelty.pay(replay.rewarding, own)
            own = own._replace(reward=own.reward + bonus)
        else:
            other = self.rewarder.store(replay.rewarding, other) if self._trains_rewarder else None
        evidence = evidence and evidence.update(notes, self.rollout)
        return Pair(self.actor.store(replay.acting, own), other, evidence)

    def learn(self, learners: Pair, replay: Pair, steps: Array, key: Array) -> tuple[Pair, Metrics]:
        (own, other, ranking), more, figures = learners, {}, {}
        if ranking:
            is_early = steps < self.default_steps // 2
            ranking = ranking.update(replay.ranking, self._slacks, is_early)
            more = {"mix": ranking.mix(replay.ranking)}
            figures = {f"weight_{x}": ranking.weights[i] for i, x in enumerate(self.signal_names)}
        if self.novelty and "barrier" in signature_of(self.actor.learn).parameters:
            more["barrier"] = self.novelty.barrier(replay.rewarding)
        own, means = self.actor.learn(own, replay.acting, steps, key, **more)
        if self.novelty:
            figures["cells_seen"] = (replay.rewarding.visits > 0).sum()
        if self._trains_rewarder:
            other_key = random.fold_in(key, 2**31)
            other, theirs = self.rewarder.learn(other, replay.rewarding, steps, other_key)
            figures |= {f"rewarding_{name}": x for name, x in theirs.items()}
        return Pair(own, other, ranking), {**means, **figures}

    @property
    def _slacks(self) -> np.ndarray:
        return np.array([(self.slack or {}).get(name, 0) for name in self.signal_names], "f4")

    def measure(self, records: Records) -> Metrics:
        return {**records.figures, **self.actor.measure(records.agents.acting)}

    # The rest is the acting agent's.

    def close_episodes(self, replay: Pair) -> Pair:
        own, other, evidence = replay
        if other is not None:
            other = optional(self.novelty or self.rewarder, Resumed).close_episodes(other)
        return Pair(optional(self.actor, Resumed).close_episodes(own), other, evidence)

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
        returns = {"shaped_return": "shaped", "return": "true"}
        is_shaped = len(self._names) > self.actor.spec.needs
        met = {f"met_{name}": name for name in self.signal_names}
        weights = {f"weight_{name}": name for name in self.signal_names}
        return [
            Curves("Signals", {f"signal_{name}": name for name in self._names}, shares=True),
            Curves("Episodes in which a need is met", met, shares=True),
            Curves("Each need's weight against those below", weights, shares=True),
            Curves("What it has seen", {"cells_seen": "cells"}),
            Curves("Shaped and true return", returns if is_shaped else {}),
            *(optional(self.actor, Reported).charts(experience) or ()),
        ]

    @property
    def at_target(self) -> Any:
        return optional(self.actor, Diagnosed).at_target

    @property
    def guide(self) -> Guide:
        guide = optional(self.actor, Diagnosed).guide
        hints = {**guide.hints, **({"unrewarded": ""} if self.novelty else {})}
        needs = [*zip(self.signal_names, self._slacks.tolist(), strict=True)]
        return guide._replace(hints=hints, needs=needs)


def _can_rank(actor: Agent) -> bool:
    return "mix" in signature_of(actor.learn).parameters and not given(actor).get("learner")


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


def _as_authors(actor: Agent) -> Agent:
    """The author's rewarding agent is the acting one, with an actor of twice the layers."""
    if not isinstance(actor, PPO):
        return _like(actor)
    return replace(actor, hidden=(*actor.hidden, *actor.hidden), distribution="beta")


def _bare(agent: Agent) -> Agent:
    """Only the options are saved. The spaces follow from those of the whole."""
    return replace(agent, spec=None)  # type: ignore[arg-type]


def _signal_spec(actor: Agent, count: int) -> Spec:
    parts = actor.layout.parts if actor.layout.images else (Part((), (actor.layout.size,)),)
    observations = Observations(
        tuple(Part(x.path, x.shape if x.image else (x.size,), image=x.image) for x in parts)
    )
    return Spec(observations, _box(count))


def _box(size: int) -> BoxActions:
    return BoxActions((size,), "float32", (0.0,) * size, (1.0,) * size)
