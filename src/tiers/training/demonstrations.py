"""Starting replay from a scripted policy, or from recorded episodes."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tiers._system.compiling import Recipe, compile_all
from tiers._system.trees import on_host, take, typed_like
from tiers.core.agent import Agent
from tiers.core.env import Step
from tiers.core.protocols import Taught, optional
from tiers.envs import stepping
from tiers.envs.task import Task
from tiers.errors import OptionError, TiersError
from tiers.spaces.parts import row_of

Demonstrations = Callable[[Any], Any] | Iterable[Any]

SCRIPTED_EPISODES, _LONGEST_EPISODE = 20, 1000


class _Steps(NamedTuple):
    observation: Any
    choice: Any
    next_observation: Any
    reward: Any
    terminated: Any
    left: Any  # steps of its episode after this one


def replay_of(agent: Agent, task: Task, demonstrations: Demonstrations) -> tuple[Any, int]:
    """Replay in which each environment has had every episode; and how many there are."""
    if optional(agent, Taught).imitate is None:
        raise OptionError(f"{agent.name} cannot start from demonstrations. Train hac or td3.")
    if callable(demonstrations):
        demonstrations = _recorded(demonstrations, task)
    elif isinstance(demonstrations, str | Mapping) or not isinstance(demonstrations, Iterable):
        raise OptionError(
            "demonstrations must be a function from an observation to an action, or a list of "
            f"episodes, not {type(demonstrations).__name__}."
        )
    episodes, room = [], getattr(agent, "replay", 10**9) // agent.envs
    for number, episode in enumerate(demonstrations):
        try:
            episodes.append(_flat(agent, episode))
        except (TiersError, ValueError, TypeError, LookupError) as error:
            raise OptionError(f"Demonstration {number} does not fit {task.name}: {error}") from None
        if (room := room - len(episodes[-1].left)) < 0:
            raise OptionError(
                "Each environment's share of replay must hold all the demonstrations' steps. "
                "Give fewer, or raise replay."
            )
    if not episodes:
        raise OptionError("demonstrations has no episodes.")
    steps = jax.tree.map(lambda *columns: np.concatenate(columns), *episodes)
    arguments = on_host(agent.init(np.random.default_rng(0))[1]), steps
    [store] = compile_all(Recipe(lambda replay, steps: _stored(agent, replay, steps), arguments))
    return jax.tree.map(np.asarray, store(*arguments)), len(episodes)


def _recorded(policy: Callable[[Any], Any], task: Task) -> Iterable[dict[str, Any]]:
    with task.open() as env:
        for seed in stepping.SEEDS[-SCRIPTED_EPISODES:]:
            getattr(policy, "reset", lambda: None)()
            seen, actions, rewards = [deepcopy(stepping.reset(env, seed))], [], []
            for _ in range(task.time_limit or _LONGEST_EPISODE):
                actions.append(np.array(policy(deepcopy(seen[-1]))))
                if actions[-1].shape != env.action_space.shape:
                    raise OptionError(
                        f"The scripted policy gave an action of shape {actions[-1].shape}, and "
                        f"those of {task.name} have {env.action_space.shape}."
                    )
                observation, reward, terminated, truncated, _ = stepping.step(env, actions[-1])
                seen.append(deepcopy(observation))
                rewards.append(reward)
                if terminated or truncated:
                    break
            ends = {"rewards": rewards, "terminations": [terminated]}
            yield {"observations": seen, "actions": actions, **ends}


def _flat(agent: Any, episode: Any) -> _Steps:
    fields = episode if isinstance(episode, Mapping) else vars(episode)
    needed = ["observations", "actions", *["rewards"] * agent.uses_reward]
    if missing := [name for name in needed if name not in fields]:
        raise ValueError(f"it has no {missing[0]}.")
    count, seen, actions = len(fields["actions"]), fields["observations"], agent.spec.actions
    if isinstance(seen, Mapping):  # Each part is stacked over time.
        seen = [row_of(seen, i) for i in range(len(jax.tree.leaves(seen, _is_list)[0]))]
    if not count or len(seen) != count + 1:
        raise ValueError(f"its {count} actions need {count + 1} observations, not {len(seen)}.")
    seen = np.array([agent.layout.flatten(one) for one in seen])
    low, high = np.array([actions.low, actions.high])
    given = np.array(fields["actions"], float).reshape(count, actions.size)
    choices = np.clip((2 * given - high - low) / np.where(high > low, high - low, 1), -1, 1)
    rewards = np.array(fields.get("rewards", [0] * count), np.float32).reshape(count)
    if not all(np.isfinite(values).all() for values in (seen, given, rewards)):
        raise ValueError("it has a number that is NaN or infinite.")
    left = np.arange(count, dtype=np.int32)[::-1]
    terminated = (left == 0) & bool(fields.get("terminations", [False])[-1])
    return _Steps(seen[:-1], choices.astype(np.float32), seen[1:], rewards, terminated, left)


def _is_list(value: Any) -> bool:
    return isinstance(value, list)


def _stored(agent: Any, replay: Any, steps: _Steps) -> Any:
    fresh = on_host(agent.start())

    def store(index: Array, both: tuple[Any, Any]) -> tuple[Any, Any]:
        now = take(steps, index)

        def later(count: int) -> tuple[Array, Array]:
            then = take(steps, index + jnp.minimum(count - 1, now.left))
            return then.next_observation, then.choice

        unknown, ended = jnp.asarray(False), now.left == 0
        flags = now.terminated, ended & ~now.terminated, unknown, unknown
        carry = agent.imitate(both[0], now.observation, now.choice, later)
        step = Step(now.next_observation, now.reward, *flags, jnp.zeros(0))
        carry, records = agent.observe(carry, step)
        records = jax.tree.map(lambda x: jnp.stack([x] * agent.envs), records)
        carry = jax.tree.map(lambda new, old: jnp.where(ended, new, old), fresh, carry)
        return typed_like((carry, agent.store(both[1], records)), both)

    return jax.lax.fori_loop(0, len(steps.left), store, (fresh, replay))[1]
