"""Results as CSV. A row is kept as the text that was written, so rewriting the file never changes a finished one."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from jaxsemiring.errors import FormatError
from jaxsemiring.studies.migration import COLUMNS_OF_VERSION_1
from jaxsemiring.studies.study import Cell

Row = dict[str, str]

METRICS = ("kl", "divergence", "log_ratio")
COLUMNS: dict[str, type] = {
    **{"machine": str, "arm": str, "count": int, "learner": str, "status": str, "tokens": int},
    **dict.fromkeys(("log_evidence", "kl", "kl_stderr", "divergence", "log_ratio"), float),
    **{"kind": str, "target": str},
    **dict.fromkeys(("expected_length", "machine_entropy", "frequency", "weight"), float),
    **dict.fromkeys(("source_entropy", "source_entropy_pathsum", "target_entropy", "target_entropy_pathsum"), float),
    **dict.fromkeys(("sample_seconds", "train_seconds", "evaluate_seconds"), float),
    "reason": str,
    **{"repeat": int, "unigram_kl": float, "largest_share": float},
    **{"epoch": int, "train_loss": float, "validation_loss": float, "converged": bool},
    **{"train_curve": str, "validation_curve": str},
}
_DTYPES = {int: "Int64", bool: "boolean"}  # Unlike NumPy's, these have room for what is unknown.


def row_of(facts: Mapping[str, Any]) -> Row:
    """Numbers have the digits of their dtype, and what is unknown is empty."""

    def spelled(name: str, value: Any) -> str:
        if isinstance(value, dict):
            return " ".join(f"{epoch}:{loss:.5g}" for epoch, loss in value.items())
        return "" if value is None else f"{value:.3f}" if name.endswith("seconds") else str(value)

    return {name: spelled(name, facts.get(name)) for name in COLUMNS}


def curve_of(text: str) -> dict[int, float]:
    """The loss by epoch.

    >>> curve_of("1:2.5 4:1.25")
    {1: 2.5, 4: 1.25}
    """
    points = (point.partition(":") for point in text.split())
    return {int(epoch): float(loss) for epoch, _, loss in points}


def cell_of(row: Row) -> Cell:
    total = None if row["arm"] == "ancestral" else int(row["count"])
    return Cell(row["machine"], row["arm"], total, int(row["repeat"]))


def to_csv(rows: Iterable[Row]) -> str:
    """A spreadsheet might run text that begins with anything but a letter, so that gets an apostrophe."""
    text, texts = io.StringIO(), [name for name, kind in COLUMNS.items() if kind is str]
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(row | {n: f"'{row[n]}" for n in texts if row[n] and not row[n][0].isalpha()} for row in rows)
    return text.getvalue()


def read_csv(path: Path) -> list[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, strict=True)
        try:
            if (names := next(reader, None)) not in (list(COLUMNS), COLUMNS_OF_VERSION_1):
                raise ValueError("these are not a study's columns")
            return [_checked(names, fields) for fields in reader if fields]
        except (ValueError, csv.Error) as error:
            advice = "undo the edit, or delete the line or the file and run the study again"
            raise FormatError(f"{path}, line {reader.line_num}: {error}; {advice}") from None


def _checked(names: list[str], fields: list[str]) -> Row:
    if len(fields) != len(names):
        raise ValueError(f"there are {len(fields)} fields, not {len(names)}")
    row = dict.fromkeys(COLUMNS, "") | {
        name: field.removeprefix("'") for name, field in zip(names, fields, strict=True)
    }
    row["repeat"] = row["repeat"] or "0"
    for name, kind in COLUMNS.items():
        _value(row[name], kind)
    if row["status"] not in ("ok", "infeasible", "failed"):
        raise ValueError(f"{row['status']!r:.40} is not a status")
    cell_of(row), curve_of(row["train_curve"]), curve_of(row["validation_curve"])  # Each raises if it is malformed.
    return row


def _value(field: str, kind: type) -> Any:
    if not field and kind is not str:
        return None
    if kind is not bool:
        return kind(field)
    if field.lower() not in ("true", "false"):  # A spreadsheet saves them in capitals.
        raise ValueError(f"{field!r:.40} is neither True nor False")
    return field.lower() == "true"


def to_frame(rows: list[Row]) -> pd.DataFrame:
    def column(name: str, kind: type) -> pd.Series:
        return pd.Series([_value(row[name], kind) for row in rows], dtype=_DTYPES.get(kind, kind))

    return pd.DataFrame({name: column(name, kind) for name, kind in COLUMNS.items()})
