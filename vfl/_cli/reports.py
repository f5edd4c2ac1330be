"""Results as the commands print and write them."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from vfl._cli.csv_files import as_plain_text, to_bytes


def weights_table(weights: pd.DataFrame) -> str:
    # Names come from users' files, and must not drive the terminal.
    return weights.rename(index=printable, columns=printable).to_string(
        float_format="{:.6g}".format
    )


def summary_table(summary: pd.DataFrame) -> str:
    """At 95% confidence."""
    shown = summary.rename(index=printable, columns={"ci_low": "2.5%", "ci_high": "97.5%"})
    if not summary["note"].any():
        shown = shown.drop(columns="note")
    formats: Any = {"p_value": "{:.2g}".format, "z": "{:.2f}".format, "t": "{:.2f}".format}
    return shown.to_string(float_format="{:.5g}".format, na_rep="", formatters=formats)


def printable(name: object) -> str:
    return str(name) if str(name).isprintable() else repr(name)


def scores_file(probabilities: pd.DataFrame) -> bytes:
    if probabilities.shape[1] == 2:
        return amounts_file(probabilities.iloc[:, 1:])
    classes = [as_plain_text(str(label)) for label in probabilities.columns]
    header = ["class", *(f"score_{label}" for label in probabilities.columns)]
    return _file(probabilities, header, lambda row: [row.max(), "ok", classes[row.argmax()], *row])


def amounts_file(scores: pd.DataFrame) -> bytes:
    return _file(scores, [], lambda row: [row[0], "ok"])


def _file(scores: pd.DataFrame, extra: list[str], cells: Callable[[Any], list[object]]) -> bytes:
    ids = scores.index.to_frame(index=False)
    missing: list[object] = ["", "missing_at_host", *[""] * len(extra)]
    rows = (
        [*map(as_plain_text, key), *(missing if pd.isna(row[0]) else cells(row))]
        for key, row in zip(ids.to_numpy(), scores.to_numpy(), strict=True)
    )
    return to_bytes([*map(as_plain_text, ids.columns), "score", "status", *extra], rows, ",")
