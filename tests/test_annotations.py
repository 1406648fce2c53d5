"""Users' annotations are evaluated lazily, so they may name what is never imported."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import gymnasium
from tiny import SMALL

import tiers

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Marked(tiers.TD3):
    mark: NDArray | None = tiers.option(None, "unused")


def is_gentle(action: NDArray) -> bool:
    return abs(action[0]) <= 2


def pendulum(unused: NDArray = None) -> NDArray:
    return tiers.AddSignals(gymnasium.make("Pendulum-v1"), gentle=is_gentle)


def test_an_agent_a_task_and_a_signal_with_such_annotations_train():
    run = tiers.train(Marked(**SMALL), pendulum, steps=100)
    assert run.evaluate(1)["seeds"][0]["met_gentle"] == 1
