"""Draws the forward scans of one device from the benchmark's `--json` file. Needs matplotlib."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

OURS = "ours"
COLOURS = {
    OURS: "#0b5394",
    "pass": "#b7b7b7",
    "copy": "#b7b7b7",
    "Burn": "#e69138",
    "PyTorch": "#c27ba0",
    "JAX": "#8e7cc3",
    "NumPy": "#6aa84f",
    "CuPy": "#6aa84f",
}
# A title, the ending of a workload's name, and the side that the others are measured by.
PANELS = [("In place", ", in place", "pass"), ("Into a new tensor", "", OURS)]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("figures", type=Path)
parser.add_argument("chart", type=Path)
parser.add_argument("--device", default="flex")
arguments = parser.parse_args()

rows: dict[str, dict[str, float]] = {
    row["workload"]: dict(row["figures"])
    for table in json.loads(arguments.figures.read_text())
    if (table["section"], table["device"]) == ("Scans", arguments.device)
    for row in table["rows"]
}
workloads = [name for name in rows if "," not in name]
if not workloads:
    parser.error(f"{arguments.figures} has no scans on {arguments.device}")

plt.rcParams["svg.fonttype"] = "none"
figure, panels = plt.subplots(len(PANELS), figsize=(11.5, 5.4), layout="constrained", sharex=True)
for axes, (title, ending, unit) in zip(panels, PANELS):
    times = [rows[name + ending] for name in workloads]
    # A copy into new memory mostly times page faults, and is no limit.
    sides = [side for side in COLOURS if side != "copy" and any(side in row for row in times)]
    width = 0.8 / len(sides)
    for number, side in enumerate(sides):
        places = [place - 0.4 + (number + 0.5) * width for place in range(len(times))]
        speeds = [row[unit] / row[side] if side in row else 0 for row in times]
        axes.bar(places, speeds, width, label=side, color=COLOURS[side])
    axes.set_xticks(range(len(workloads)), [name.replace(" in ", "\nin ") for name in workloads])
    axes.set_ylabel("share of " + ("our speed" if unit == OURS else "a pass's speed"))
    axes.set_title(f"{title}: cumsum on {arguments.device} (higher is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
figure.savefig(arguments.chart, metadata={"Date": None})
