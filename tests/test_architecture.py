import re
from pathlib import Path

import pytest

import tiers
from tiers.core.catalogue import AGENTS, agent_class

SOURCE = Path(tiers.__file__).parent
# Each may import those before it.
LAYERS = [
    "_system",
    "spaces",
    "core",
    "tasks",
    "envs",
    "networks",
    "replay",
    "learners",
    "hierarchy",
    "agents",
    "runs",
    "training",
    "studies",
    "reports",
    "cli",
]
ALSO = {"core": {"envs", "networks", "learners"}}  # for a type, and to check two options


def imported(path):
    return set(re.findall(r"(?m)^ *(?:from|import) tiers\.(\w+)", path.read_text("utf-8")))


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_go_one_way_and_nothing_asks_which_algorithm_it_has(layer):
    allowed = {*LAYERS[: LAYERS.index(layer)], *ALSO.get(layer, ())} - {"agents"} | {layer}
    files = list(SOURCE.glob(f"{layer}/**/*.py"))
    assert files and set().union(*map(imported, files)) & set(LAYERS) <= allowed


def test_agents_holds_the_algorithms_alone_and_each_derives_from_agent_alone():
    assert {path.stem for path in SOURCE.glob("agents/[!_]*")} == set(AGENTS)
    for kind in map(agent_class, AGENTS):
        assert kind.__bases__ == (tiers.Agent,)
        assert {"init", "act", "observe", "learn"} <= vars(kind).keys()
