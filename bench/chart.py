"""Draws docs/images/peers.svg from the table of ratios in docs/performance.md, so that the two agree.

python bench/chart.py
"""

import re
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
# The workload, and its first two ratios: for one client and for sixteen.
ROW = re.compile(r"^\| ([^|]+) \| ([\d.]+)× \| ([\d.]+)× \|", re.MULTILINE)  # noqa: RUF001
COLOURS = {"1": "#2a6fb0", "16": "#d9822b"}
# A fixed salt gives the same file for the same figures.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "mortise", "font.family": "sans-serif", "font.size": 10}


def draw(rows: list[tuple[str, str, str]]) -> Figure:
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    axes, (workloads, *columns) = figure.subplots(), zip(*rows, strict=True)
    for offset, (clients, colour), ratios in zip((-0.19, 0.19), COLOURS.items(), columns, strict=True):
        places = [place + offset for place in range(len(workloads))]
        bars = axes.barh(places, list(map(float, ratios)), 0.36, color=colour, label=f"Concurrency {clients}")
        axes.bar_label(bars, [f"{ratio}\N{MULTIPLICATION SIGN}" for ratio in ratios], padding=4)
    axes.axvline(1, color="#333333", linestyle="--", linewidth=1, label="The best peer")
    axes.set_yticks(range(len(workloads)), workloads)
    axes.set_xlabel("Mortise's rate over the best peer's")
    axes.invert_yaxis()
    axes.margins(x=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    return figure


if __name__ == "__main__":
    with rc_context(STYLE):
        page = (DOCS / "performance.md").read_text(encoding="utf-8")
        table = ROW.findall(page.partition("### Beside llama.cpp in 16 bits")[2].partition("###")[0])
        draw(table).savefig(DOCS / "images" / "peers.svg", metadata={"Date": None, "Creator": None})
