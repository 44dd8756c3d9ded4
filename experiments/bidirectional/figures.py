"""What the three experiments share: a table for the record, and a figure for the manual."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

HERE = Path(__file__).parent
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#666666"


def record(name: str, rows: list[dict[str, Any]]) -> None:
    with open(HERE / f"{name}.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows({key: f"{x:.4g}" if isinstance(x, float) else x for key, x in row.items()} for row in rows)


def recorded(name: str) -> list[dict[str, str]]:
    with open(HERE / f"{name}.csv", newline="") as file:
        return list(csv.DictReader(file))


@contextmanager
def figure(name: str, panels: int = 1) -> Iterator[Any]:
    canvas = Figure(figsize=(7.2, 3.4), layout="constrained")
    yield canvas.subplots(1, panels)
    for axes in canvas.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e8e8e8")
    canvas.savefig(HERE / f"{name}.png", dpi=100)
