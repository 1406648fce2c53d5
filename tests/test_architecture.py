import re
from pathlib import Path

import pytest

import tiers
from tiers.agents import AGENTS

MAY_IMPORT = {
    "learners": set(),
    "memory": set(),
    "envs": set(),
    "agents": {"learners", "memory", "envs"},
    "running": {"agents", "envs"},
    "studies": {"running", "agents", "envs"},
    "viewing": {"studies", "running", "agents", "envs"},
}


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_go_one_way(layer):
    source = "".join(
        p.read_text("utf-8") for p in Path(tiers.__file__).parent.glob(f"{layer}/**/*.py")
    )
    imported = set(re.findall(r"(?:from|import) tiers\.(\w+)", source)) & set(MAY_IMPORT)
    assert source and imported - {layer} <= MAY_IMPORT[layer]
    if layer in ("running", "studies", "viewing"):
        assert not re.search(rf"tiers\.agents\.({'|'.join(AGENTS)})\b", source)
