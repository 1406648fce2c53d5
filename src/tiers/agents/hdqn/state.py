"""What h-DQN keeps. A field that is None belongs to a part which the agent does without."""

from typing import Any, NamedTuple

from jax import Array

from tiers.agents.hdqn.subgoal_book import Evidence, Standing
from tiers.networks.normaliser import Normaliser, Scales
from tiers.replay.buffer import ReplayState

# The earner is the controller of the subgoal that is the task's own reward.
CONTROLLER, META, EARNER = 0, 1, 2


class Record(NamedTuple):
    """A step for the controller, or a whole attempt for the meta-controller."""

    observation: Array
    subgoal: Array
    action: Array
    reward: Array  # the environment's
    discount: Array
    next_observation: Array
    first: Any = None  # of its episode
    terminated: Any = None
    random: Any = None  # The action was.


class Learners(NamedTuple):
    levels: tuple[Any, ...]
    owed: Array
    scales: Scales
    meta_epsilon: Array
    standing: Standing
    discovered: Array
    visits: dict[str, Array]
    findings: Any = None
    paid: Any = None  # the share of steps that had a reward


class Parameters(NamedTuple):
    controller: Any
    meta: Any
    normaliser: Normaliser
    meta_epsilon: Array
    success_rate: Array
    discovered: Array
    changes: Any = None
    earner: Any = None
    practice: Any = None  # by subgoal


class Replay(NamedTuple):
    buffer: ReplayState
    standing: Standing
    evidence: Evidence | None
    order: Any = None
    highlights: Any = None


class Carry(NamedTuple):
    observation: Array
    action: Array
    subgoal: Array
    origin: Array  # the observation in which the subgoal was picked
    gathered: Array  # reward since then, discounted
    tries: Array  # steps since then; at 0 the meta-controller decides
    intrinsic: Array  # subgoals reached in this episode
    first: Any = None
    random: Any = None
    changes: Any = None  # the candidates, which `observe` needs
    retries: Any = None
    misses: Any = None  # by subgoal, in this episode


class Records(NamedTuple):
    levels: Record
    closes: Array  # the attempt
    reached: Array
    intrinsic: Array
    won: Array  # this and the next two are of the episode
    terminated: Array
    ended: Array
    arrivals: Any = None  # a flag for each subgoal
