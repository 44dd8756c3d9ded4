"""The report's figures. They are drawn without pyplot, so they touch no window and none of a user's figures."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import StrMethodFormatter

from jaxsemiring.studies.analysis import by_machine
from jaxsemiring.studies.rows import METRICS, curve_of

LABELS = {"kl": "KL, nats per string", "divergence": "divergence on the target", "log_ratio": "log-ratio on the target"}
MOST_LINES = 20
_PANEL = 4.4, 3.0  # Inches. At a phone's width its text can still be read.
_ARMS = {"causal": "#0072B2", "lengths": "#009E73", "ancestral": "#D55E00"}
_ARM_LABELS = {"causal": "count set", "lengths": "count set, lengths held"}
_STYLE = {
    "text.parse_math": False,  # A name may hold dollar signs.
    "svg.fonttype": "none",  # The browser has fonts for more scripts than Matplotlib does.
    "svg.hashsalt": "jaxsemiring",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}


def rendered(draw: Callable[..., Figure], *arguments: Any, format: str = "svg") -> bytes:
    file = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        draw(*arguments).savefig(file, format=format, metadata={"Date": None} if format == "svg" else None)
    return file.getvalue()


def paired(effects: pd.DataFrame, metric: str) -> Figure:
    """One learner's paired effects."""
    figure = Figure(_PANEL, layout="constrained")
    draw_paired(figure.subplots(), effects, metric)
    return figure


def draw_paired(axes: Axes, effects: pd.DataFrame, metric: str) -> None:
    """A line for each arm, on a logarithmic axis with a tick at each count."""
    axes.axhline(0, color="0.4", linewidth=0.8)
    for arm, curve in effects.groupby("arm"):
        _band(axes, curve.rename(columns={"effect": "mean"}), _ARMS[arm], _ARM_LABELS[arm])
    axes.set_xscale("function", functions=(lambda x: np.log1p(np.maximum(x, -0.99)), np.expm1))
    counts = np.unique(effects["count"])
    ticks = counts[:: len(counts) // 9 + 1]
    axes.set_xticks(ticks, [f"{count:,}" for count in ticks])
    axes.autoscale_view()
    axes.set(xlabel="count of the target", ylabel=f"change in {LABELS[metric]}")
    axes.legend(frameon=False)


def learning(runs: pd.DataFrame, loss: str) -> Figure:
    """The "train" or "validation" loss of some runs, with a dot at the epoch that each kept."""
    figure = Figure(_PANEL, layout="constrained")
    axes = figure.subplots()
    for index, (text, kept) in enumerate(zip(runs[f"{loss}_curve"], runs.epoch, strict=True)):
        curve = curve_of(text)
        marked = [epoch == kept for epoch in curve]
        axes.plot(list(curve), list(curve.values()), "o-", markevery=marked, **_thin(index, markersize=4))
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.set(xlabel="epoch", ylabel=f"{'training' if loss == 'train' else loss} loss, nats per token")
    return figure


def arms(curves: pd.DataFrame, learners: Sequence[str]) -> Figure:
    """Causal against ancestral: a row for each learner, a line for each arm."""
    figure, grid = _grid(learners)
    for (arm, learner, metric), curve in curves.groupby(["arm", "learner", "metric"]):
        _band(grid[learner, metric], curve, _ARMS[arm])
    _legend(figure, {arm: colour for arm, colour in _ARMS.items() if arm in set(curves.arm)})
    return figure


def baselines(curves: pd.DataFrame, learners: Sequence[str]) -> Figure:
    """All learners on the same axes, in the causal arm."""
    figure, grid = _grid([""])
    colours = {learner: f"C{index}" for index, learner in enumerate(learners)}
    for (learner, metric), curve in curves[curves.arm == "causal"].groupby(["learner", "metric"]):
        _band(grid["", metric], curve, colours[learner])
    for axes in grid.values():
        _logarithmic(axes, curves[curves.arm == "causal"]["count"])
    _legend(figure, colours)
    return figure


def sizes(curves: pd.DataFrame) -> Figure:
    """How the corpus grows with the count."""
    figure = Figure((5, 2.8), layout="constrained")
    axes = figure.subplots()
    for arm, curve in curves[curves.metric == "kl"].groupby("arm"):
        curve = curve[curve.learner == curve.groupby("learner").machines.sum().idxmax()]
        axes.plot(curve["count"], curve.tokens, "o-", color=_ARMS[arm], markersize=3, label=arm)
    axes.set(xlabel="count of the target", ylabel="mean tokens in a corpus", ylim=(0, None))
    _legend(figure, {arm: colour for arm, colour in _ARMS.items() if arm in set(curves.arm)})
    return figure


def trends(results: pd.DataFrame, learners: Sequence[str]) -> Figure:
    """A line for each of the first machines, in the causal arm."""
    figure, grid = _grid(learners)
    causal = by_machine(results[results.arm == "causal"], METRICS)
    for index, machine in enumerate(causal.machine.unique()[:MOST_LINES]):
        for learner, line in causal[causal.machine == machine].sort_values("count").groupby("learner"):
            for metric in METRICS:
                grid[learner, metric].plot(line["count"], line[metric], "o-", **_thin(index, markersize=2))
    for axes in grid.values():
        _logarithmic(axes, causal["count"])
    return figure


def _grid(titles: Sequence[str]) -> tuple[Figure, dict[tuple[str, str], Axes]]:
    figure = Figure((10, 0.8 + 2.1 * len(titles)), layout="constrained")
    rows, grid = figure.subplots(len(titles), len(METRICS), squeeze=False), {}
    for title, row in zip(titles, rows, strict=True):
        row[0].set_title(_short(title), loc="left", fontweight="bold")
        for metric, axes in zip(METRICS, row, strict=True):
            axes.set_ylabel(LABELS[metric])
            axes.locator_params(nbins=5)
            grid[title, metric] = axes
    for axes in rows[-1]:
        axes.set_xlabel("count of the target")
    return figure, grid


def _thin(index: int, markersize: float) -> dict[str, Any]:
    """The style of one machine's line among many."""
    return {"color": matplotlib.colormaps["tab20"](index), "linewidth": 1, "markersize": markersize}


def _band(axes: Axes, curve: pd.DataFrame, colour: str, label: str | None = None) -> None:
    axes.plot(curve["count"], curve["mean"], "o-", color=colour, markersize=3, linewidth=1.4, label=label)
    axes.fill_between(curve["count"], curve.low, curve.high, color=colour, alpha=0.18, linewidth=0)


def _logarithmic(axes: Axes, counts: pd.Series) -> None:
    """A logarithmic axis with room for 0, if the counts span enough for it."""
    positive = counts[counts > 0]
    if len(positive) and positive.max() >= 20 * positive.min():
        axes.set_xscale("symlog", linthresh=10 ** (len(str(int(positive.min()))) - 1), linscale=0.5)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.autoscale_view()


def _legend(figure: Figure, colours: dict[str, str]) -> None:
    handles = [Line2D([], [], color=colour, marker="o", markersize=3) for colour in colours.values()]
    # The space keeps a name that begins with an underscore, which Matplotlib would take as one to hide.
    labels = [f" {_short(name)}" for name in colours]
    figure.legend(handles, labels, loc="outside upper center", ncols=min(max(len(labels), 1), 4), frameon=False)


def _short(name: str) -> str:
    return name if len(name) <= 32 else name[:31] + "…"
