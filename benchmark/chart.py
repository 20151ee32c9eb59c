"""Draws one section of the benchmark's `--json` file. Needs matplotlib."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Row = dict[str, float]

OURS = "ours"
COLOURS = {
    OURS: "#0b5394",
    "pass": "#b7b7b7",
    "Burn": "#e69138",
    "PyTorch": "#c27ba0",
    "JAX": "#8e7cc3",
    "NumPy": "#6aa84f",
    "CuPy": "#6aa84f",
}


def best_forms(figures: list[tuple[str, float]]) -> Row:
    """Each side's fastest form. A form's name follows a comma, as in "PyTorch, sparse"."""
    row: Row = {}
    for name, ms in figures:
        side = name.split(",")[0]
        row[side] = min(ms, row.get(side, ms))
    return row


def draw_speeds(axes: Axes, rows: dict[str, Row], unit: str, labelled: bool) -> None:
    """Draws each side's speed as a multiple of the speed of the side `unit`."""
    sides = [side for side in COLOURS if any(side in row for row in rows.values())]
    width = 0.8 / len(sides)
    for number, side in enumerate(sides):
        places = [place - 0.4 + (number + 0.5) * width for place in range(len(rows))]
        speeds = [row[unit] / row[side] if side in row else 0 for row in rows.values()]
        bars = axes.bar(places, speeds, width, label=side, color=COLOURS[side])
        if labelled:
            axes.bar_label(bars, fmt="%.1f×")
    axes.set_xticks(range(len(rows)), [name.replace(" in ", "\nin ") for name in rows])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def steps(rows: dict[str, Row], device: str) -> Figure:
    figure, axes = plt.subplots(figsize=(9, 3.2), layout="constrained")
    draw_speeds(axes, rows, "Burn", labelled=True)
    axes.set_ylabel("multiple of Burn's speed")
    axes.set_title(f"A whole training step on {device} (higher is faster)")
    return figure


def scans(rows: dict[str, Row], device: str) -> Figure:
    figure, panels = plt.subplots(2, figsize=(11.5, 5.4), layout="constrained", sharex=True)
    for axes, (title, ending, unit) in zip(panels, [("In place", ", in place", "pass"), ("Into a new tensor", "", OURS)]):
        draw_speeds(axes, {name: rows[name + ending] for name in rows if "," not in name}, unit, labelled=False)
        axes.set_ylabel("share of " + ("our speed" if unit == OURS else "a pass's speed"))
        axes.set_title(f"{title}: cumsum on {device} (higher is faster)")
    return figure


CHARTS: dict[str, Callable[[dict[str, Row], str], Figure]] = {"steps": steps, "scans": scans}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("section", choices=CHARTS)
parser.add_argument("figures", type=Path)
parser.add_argument("chart", type=Path)
parser.add_argument("--device", default="flex")
arguments = parser.parse_args()

found: dict[str, Row] = {
    row["workload"]: best_forms(row["figures"])
    for table in json.loads(arguments.figures.read_text())
    if (table["section"].lower(), table["device"]) == (arguments.section, arguments.device)
    for row in table["rows"]
}
if not found:
    parser.error(f"{arguments.figures} has no {arguments.section} on {arguments.device}")
plt.rcParams["svg.fonttype"] = "none"
CHARTS[arguments.section](found, arguments.device).savefig(arguments.chart, metadata={"Date": None})
