"""Results as the commands print and write them."""

import math
from collections.abc import Callable
from typing import Any

import pandas as pd

import vfl
from vfl._cli.csv_files import as_plain_text, to_bytes

_MOST_PRINTED = 200


def points_table(card: vfl.HeteroScorecard) -> pd.DataFrame:
    index = pd.MultiIndex.from_tuples([("", "(base)", "")], names=card.points_.index.names)
    table = pd.concat([pd.DataFrame({"points": card.base_points_}, index), card.points_])
    return table.reindex(columns=card.points_.columns)


def variables_table(model: Any, *, horizontal: bool) -> str:
    if isinstance(model, vfl.HeteroScorecard):
        return f"Every row has {model.base_points_} points, plus:\n{weights_table(model.points_)}"
    if hasattr(model, "feature_importances_"):
        ranked = model.feature_importances_.sort_values(ascending=False, kind="stable")
        return weights_table(ranked.head(_MOST_PRINTED).to_frame())
    weights = pd.DataFrame(model.coef_)
    cut = f"The first {_MOST_PRINTED} of {len(weights):,} weights:\n"
    shown = weights.head(_MOST_PRINTED).copy()
    shown.loc["(intercept)" if horizontal else ("", "(intercept)"), :] = model.intercept_
    return cut * (len(weights) > _MOST_PRINTED) + weights_table(shown)


def weights_table(weights: pd.DataFrame) -> str:
    # Names come from users' files, and must not drive the terminal.
    shown = weights.rename(index=printable, columns=printable)
    shown = shown.map(lambda cell: printable(cell) if isinstance(cell, str) else cell)
    return shown.to_string(float_format="{:.6g}".format)


def summary_table(summary: pd.DataFrame) -> str:
    """At 95% confidence."""
    shown = summary.rename(index=printable, columns={"ci_low": "2.5%", "ci_high": "97.5%"})
    if not summary["note"].any():
        shown = shown.drop(columns="note")
    formats: Any = {"p_value": "{:.2g}".format, "z": "{:.2f}".format, "t": "{:.2f}".format}
    return shown.to_string(float_format="{:.5g}".format, na_rep="", formatters=formats)


def printable(name: object) -> str:
    return str(name) if str(name).isprintable() else repr(name)


def scores_file(probabilities: pd.DataFrame, status: pd.Series) -> bytes:
    if probabilities.shape[1] == 2:
        return amounts_file(probabilities.iloc[:, 1:], status)
    classes = [as_plain_text(str(label)) for label in probabilities.columns]
    header = ["class", *(f"score_{label}" for label in probabilities.columns)]
    return _file(
        probabilities, status, header, lambda row: [row.max(), classes[row.argmax()], *row]
    )


def points_file(scores: pd.DataFrame, status: pd.Series) -> bytes:
    """`scores` has the probability, then whole points and reasons."""
    return _file(
        scores, status, list(scores.columns[1:]), lambda row: [row[0], *map(_cell, row[1:])]
    )


def table_file(table: pd.DataFrame) -> bytes:
    names = (": ".join(name) if isinstance(name, tuple) else name for name in table.columns)
    rows = ([*key, *row] for key, row in zip(table.index, table.to_numpy(object), strict=True))
    cells = (map(_cell, row) for row in rows)
    return to_bytes(map(_cell, [*table.index.names, *names]), cells, ",")


def _cell(value: object) -> object:
    if isinstance(value, float):
        return "" if math.isnan(value) else int(value) if value.is_integer() else value
    return as_plain_text(value) if isinstance(value, str) else value


def amounts_file(scores: pd.DataFrame, status: pd.Series) -> bytes:
    return _file(scores, status, [], lambda row: [row[0]])


def _file(
    scores: pd.DataFrame, status: pd.Series, extra: list[str], cells: Callable[[Any], list[object]]
) -> bytes:
    """`cells` makes a row's score and extra cells."""

    def line(key: Any, row: Any, state: str) -> list[object]:
        score, *rest = cells(row) if state == "ok" else [""] * (1 + len(extra))
        return [*map(as_plain_text, key), score, state, *rest]

    ids = scores.index.to_frame(index=False)
    rows = map(line, ids.to_numpy(), scores.to_numpy(), status)
    return to_bytes([*map(as_plain_text, ids.columns), "score", "status", *extra], rows, ",")
