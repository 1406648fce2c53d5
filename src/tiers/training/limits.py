"""Whether a run fits in this machine."""

import jax
import numpy as np

from tiers._system.machine import usable_cores, usable_memory
from tiers.core.agent import Agent
from tiers.errors import OptionError
from tiers.training.sizes import Sizes, working_bytes

# Reading a checkpoint takes up to this many copies of one seed's state.
_COPIES_TO_RESUME = 2
_MOST_ON_A_DEVICE = 4096


def check_memory(agent: Agent, seeds: int) -> None:
    mend = "Lower hidden, batch, replay, levels or seeds, or make the observation smaller."
    try:
        sizes = Sizes.of(agent)
    except MemoryError as error:
        raise OptionError(f"This run does not fit in memory ({error}). {mend}") from None
    at_once, room = min(seeds, usable_cores()), usable_memory()
    needed, working = (at_once + _COPIES_TO_RESUME) * sizes.state + seeds * sizes.policy, 0
    # Tracing takes time, so it is spared where no update could matter.
    if needed <= room < needed + at_once * sizes.most_for_an_update:
        working = working_bytes(agent, sizes)
    if (needed := needed + at_once * working) > room:
        update = f", and {working / 1e9:,.1f} GB for each one's update" * bool(working)
        raise OptionError(
            f"This run does not fit in memory: it needs {needed / 1e9:,.1f} GB of "
            f"{room / 1e9:,.1f}, at {sizes.state / 1e9:,.1f} GB for each of the {at_once} seeds "
            f"that run at once and for {_COPIES_TO_RESUME} copies to resume{update}. {mend}"
        )


def seeds_that_fit_a_device(agent: Agent, devices: int) -> int:
    room = (jax.local_devices()[0].memory_stats() or {}).get(
        "bytes_limit", usable_memory() / devices
    )
    # Half is left for what a step works on. Resuming gathers every member on the host, twice.
    each = min(room / 2, usable_memory() / devices / 3) // Sizes.of(agent).state
    return int(np.clip(each, 1, _MOST_ON_A_DEVICE))
