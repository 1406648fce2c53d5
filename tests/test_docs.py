import re
from pathlib import Path

import pytest

import tiers
from tiers.core.catalogue import AGENTS, agent_class
from tiers.core.options import options_of

ROOT = Path(__file__).parent.parent
EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    exec("\n".join(EXAMPLES[page]), names)
    assert names["run"].metrics


def column(text, index):
    cells = [line.split("|")[index] for line in text.splitlines() if line.startswith("|")]
    return set(re.findall(r"`(\w+)", " ".join(cells)))


def test_the_reference_has_every_public_name_and_only_real_options():
    names, symbols = (ROOT / "docs/reference.md").read_text("utf-8").split("## Options and")
    assert column(names, 1) == set(tiers.__all__)
    options = {name for agent in AGENTS for name in options_of(agent_class(agent))}
    assert {"horizon", "test_rate"} <= column(symbols, 2) <= options
