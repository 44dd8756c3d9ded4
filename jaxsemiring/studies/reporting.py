"""One HTML file, from a study's folder alone: it opens no machine, and imports no learner."""

import base64
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from jaxsemiring.atomic import write_atomically
from jaxsemiring.formats.lines import PathLike
from jaxsemiring.studies import analysis, figures
from jaxsemiring.studies.folder import Folder, load
from jaxsemiring.studies.rows import METRICS


def report(folder: PathLike) -> Path:
    """Draw `report.html` from the results so far, and return its path. The study may still be running."""
    place, results = Folder(folder), load(folder)
    record = place.read_record()
    spec, done = record["spec"], results[results.status == "ok"]
    learners = [name for name in spec["learners"] if name in set(done.learner)]
    curves, fits = analysis.curves(results), analysis.regressions(results)
    machines = sum(table.get("random", 1) for table in spec["machines"])
    cells = len(spec["counts"]) * (1 + ("lengths" in spec["controls"])) + ("ancestral" in spec["controls"])
    drawings: dict[str, tuple] = {
        "arms": (figures.arms, curves, learners),
        "baselines": (figures.baselines, curves, learners),
        "sizes": (figures.sizes, curves),
        "trends": (figures.trends, results, learners),
    }
    page = _template().render(
        spec=spec,
        source=place.spec.read_text("utf-8-sig", "replace") if place.spec.is_file() else "",
        versions=record["versions"],
        machines=machines,
        expected=machines * cells * len(spec["learners"]),
        rows=len(results),
        learners=learners,
        metrics=METRICS,
        most_lines=figures.MOST_LINES,
        images={name: _image(*drawing) for name, drawing in drawings.items() if len(curves)},
        failures=_failures(results),
        not_finite={metric: int(np.sum(~np.isfinite(done[metric]))) for metric in METRICS},
        correlation=_correlation(done),
        means=_nested(curves[curves.arm != "ancestral"], "arm", "count", "learner", "metric"),
        fits=_nested(fits, "arm", "learner", "metric", "response", "predictor"),
        responses=analysis.RESPONSES,
        predictors=("constant", *analysis.PREDICTORS[spec["target"]["kind"]]),
    )
    write_atomically(place.report, page)
    return place.report


def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"number": _number, "whole": "{:,.0f}".format}
    return environment.get_template("report.html")


def _number(value: float, digits: int = 3) -> str:
    """
    >>> [_number(value) for value in (0.012345, 12345.6, 2.0, 1.5e-7, math.nan)]
    ['0.0123', '12,346', '2.00', '1.50e-07', '']
    """
    if math.isnan(value):
        return ""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:#.{digits}g}".rstrip(".")


def _image(draw: Callable, *arguments: Any) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(figures.rendered(draw, *arguments)).decode()


def _nested(table: pd.DataFrame, *keys: str) -> dict:
    """The rows, as dictionaries within dictionaries by these columns."""
    root: dict = {}
    for row in table.to_dict("records"):
        node = root
        for key in keys[:-1]:
            node = node.setdefault(row[key], {})
        node[row[keys[-1]]] = row
    return root


def _failures(results: pd.DataFrame) -> list[dict]:
    failed = results[results.status != "ok"].copy()
    failed["count"] = failed["count"].where(failed.arm != "ancestral").astype("string").fillna("")
    summary = {"rows": ("machine", "size"), "machine": ("machine", "first"), "reason": ("reason", "first")}
    return failed.groupby(["status", "arm", "count"], sort=False).agg(**summary).reset_index().to_dict("records")


def _correlation(done: pd.DataFrame) -> float:
    """How far the ancestral count just identifies the machine."""
    pairs = done[done.arm == "ancestral"].drop_duplicates("machine")[["count", "frequency"]].astype(float)
    return pairs.corr(min_periods=3).iloc[0, 1]
