"""Draws the forward scans of one device from the benchmark's `--json` file. Needs matplotlib."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

# Below this many milliseconds a workload is in cache, and would vanish beside the others.
IN_CACHE_MS = 0.2
COLOURS = {"ours, owned": "#0b5394", "ours": "#6fa8dc", "copy": "#b7b7b7", "Burn": "#e69138"}
PEER_COLOURS = ["#8e7cc3", "#6aa84f", "#c27ba0"]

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
    if "backward" not in row["workload"] and dict(row["figures"])["copy"] > IN_CACHE_MS
}
if not rows:
    parser.error(f"{arguments.figures} has no large scans on {arguments.device}")
peers = [side for side in next(iter(rows.values())) if side not in COLOURS]
colours = COLOURS | dict(zip(peers, PEER_COLOURS))

plt.rcParams["svg.fonttype"] = "none"
figure, axes = plt.subplots(figsize=(9, 3.2), layout="constrained")
width = 0.8 / len(colours)
for number, (side, colour) in enumerate(colours.items()):
    places = [place - 0.4 + (number + 0.5) * width for place in range(len(rows))]
    speeds = [row["copy"] / row[side] if side in row else 0 for row in rows.values()]
    axes.bar(places, speeds, width, label=side, color=colour)
axes.set_xticks(range(len(rows)), rows)
axes.set_ylabel("speed, as a multiple of a copy's")
axes.set_title(f"cumsum on {arguments.device} (higher is faster)")
axes.spines[["top", "right"]].set_visible(False)
figure.legend(loc="outside right center", frameon=False)
figure.savefig(arguments.chart, metadata={"Date": None})
