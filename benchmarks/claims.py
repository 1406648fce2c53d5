"""`claims.py DIR` finishes studies/hac.toml there, and makes what docs/claims.md shows."""

import io
import shutil
import sys
from itertools import groupby
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image
from tables import with_interval

import tiers
from tiers.reports import charts
from tiers.reports.groups import gather

ROOT, out = Path(__file__).parents[1], Path(sys.argv[1])
report = tiers.study(ROOT / "studies/hac.toml", out)
shutil.copy(out / "results.csv", ROOT / "benchmarks/results/hac.csv")

print("| Task | Agent | Final success | Worst seed | Steps to 80% | Area |\n" + "|---" * 6 + "|")
for names, rows in groupby(report.results, lambda row: (row["env"], row["agent"])):
    columns = [[row[name] for name in ("success", "steps_to_threshold", "area")] for row in rows]
    success, steps, area = np.array(columns, float).T
    cells = [with_interval(success, np.median, ".0%"), f"{success.min():.0%}"]
    cells += [with_interval(steps, np.median, ",.0f"), with_interval(area, np.mean, ".2f")]
    print("|", " | ".join([*names, *cells]), "|")

panels = []
with matplotlib.rc_context(charts.STYLE):
    for arena in gather([out])[1]:
        series = {g.label: [seed.curve("success") for seed in g.seeds] for g in arena.groups[:5]}
        figure = charts.curves(f"{arena.name}: success of the policy", series, shares=True)
        figure.savefig(png := io.BytesIO(), format="png", dpi=100)
        panels.append(Image.open(png))
width, height = panels[0].size
sheet = Image.new("RGB", (3 * width, 2 * height), "white")
for index, panel in enumerate(panels):
    sheet.paste(panel, (index % 3 * width, index // 3 * height))
sheet.quantize(256).save(ROOT / "docs/claims.png", optimize=True)
