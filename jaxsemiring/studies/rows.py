"""Results as CSV. A row is kept as the text that was written, so rewriting the file never changes a finished one."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from jaxsemiring.errors import FormatError
from jaxsemiring.studies.study import Cell

Row = dict[str, str]

METRICS = ("kl", "divergence", "log_ratio")
COLUMNS = {
    **{"machine": str, "arm": str, "count": int, "learner": str, "status": str, "tokens": int},
    **dict.fromkeys(("log_evidence", "kl", "kl_stderr", "divergence", "log_ratio"), float),
    **{"kind": str, "target": str},
    **dict.fromkeys(("expected_length", "machine_entropy", "frequency", "weight"), float),
    **dict.fromkeys(("source_entropy", "source_entropy_pathsum", "target_entropy", "target_entropy_pathsum"), float),
    **dict.fromkeys(("sample_seconds", "train_seconds", "evaluate_seconds"), float),
    "reason": str,
}


def row_of(facts: Mapping[str, Any]) -> Row:
    """Numbers have the digits of their dtype, and what is unknown is empty."""

    def spelled(name: str, value: Any) -> str:
        return "" if value is None else f"{value:.3f}" if name.endswith("seconds") else str(value)

    return {name: spelled(name, facts.get(name)) for name in COLUMNS}


def cell_of(row: Row) -> Cell:
    return Cell(row["machine"], row["arm"], None if row["arm"] == "ancestral" else int(row["count"]))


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
            if next(reader, None) != list(COLUMNS):
                raise ValueError("these are not a study's columns")
            return [_checked(fields) for fields in reader if fields]
        except (ValueError, csv.Error) as error:
            advice = "undo the edit, or delete the line or the file and run the study again"
            raise FormatError(f"{path}, line {reader.line_num}: {error}; {advice}") from None


def _checked(fields: list[str]) -> Row:
    if len(fields) != len(COLUMNS):
        raise ValueError(f"there are {len(fields)} fields, not {len(COLUMNS)}")
    row = {name: field.removeprefix("'") for name, field in zip(COLUMNS, fields, strict=True)}
    for name, kind in COLUMNS.items():
        kind(row[name] or 0)
    if row["status"] not in ("ok", "infeasible", "failed"):
        raise ValueError(f"{row['status']!r:.40} is not a status")
    cell_of(row)
    return row


def to_frame(rows: list[Row]) -> pd.DataFrame:
    def column(name: str, kind: type) -> pd.Series:
        values = [kind(row[name]) if row[name] or kind is str else None for row in rows]
        return pd.Series(values, dtype="Int64" if kind is int else kind)

    return pd.DataFrame({name: column(name, kind) for name, kind in COLUMNS.items()})
