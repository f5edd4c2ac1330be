"""The table of `summary()`, if the user has already asked for it. A report never runs that job."""

from typing import Any

import pandas as pd

from vfl._report.page import Block, Table, figure

_HEADER = ["Party", "Feature", "Weight", "Standard error", "p-value", "95% interval", "Note"]


def error_blocks(model: Any) -> list[Block]:
    kept = getattr(model, "_summary", None)
    if kept is None or kept[0] != model._part.run:
        return []
    summary = model.summary()
    if "class" not in summary.index.names:
        return [_table("Standard errors", summary)]
    by_class = summary.groupby(level="class", sort=False)
    return [_table(f"Standard errors: class {name}", own.droplevel(0)) for name, own in by_class]


def _table(title: str, summary: pd.DataFrame) -> Table:
    rows, notes = [], list(dict.fromkeys(filter(None, summary["note"])))
    columns = ["coef", "std_error", "p_value", "ci_low", "ci_high", "note"]
    for (party, feature), weight, error, p, low, high, note in summary[columns].itertuples():
        interval = "n/a" if pd.isna(low) else f"{figure(low)} to {figure(high)}"
        mark = str(notes.index(note) + 1) if note else ""
        p_value = "< 0.0001" if p < 1e-4 else figure(p, ".4f")
        rows.append([party, feature, figure(weight), figure(error), p_value, interval, mark])
    numbered = "".join(f" Note {number}: {note}." for number, note in enumerate(notes, 1))
    footnote = f"A categorical column's reference level is its most frequent value.{numbered}"
    return Table(title, _HEADER, rows, names=2, note=footnote)
