"""The part of the report that rests on test rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vfl._ml import metrics
from vfl._report import curves
from vfl._report.bands import FEWEST_ROWS, Bands
from vfl._report.comparison import Comparison, Metric, compare, of_class
from vfl._report.curves import DECILES, MOST_LINES, Scored
from vfl._report.evaluation import Evaluation
from vfl._report.page import Block, Charts, Table, Text, figure

_MODEL = "This model"
_MOST_CONFUSED = 12


def quality_blocks(model: Any, found: Evaluation, compared: Sequence[Comparison]) -> list[Block]:
    alone = f"{model._part.party} alone" if found.alone else ""
    note = "Intervals cover the sampling error of the test rows, and not of the training rows."
    if found.alone:
        note = (
            f"“{alone}” is {found.alone.method}, fitted in plaintext to the guest's own columns "
            f"on the same training rows. Each difference is paired by row. {note}"
        )
    names = [[each.metric.name] for each in compared]
    overview = _comparison_table("Metrics", ["Metric"], names, compared, alone, note)
    if found.actual.ndim == 1:
        charts, tables = _regression(found, alone)
    elif len(model.classes_) == 2:
        charts, tables = _two_classes(model, found, alone)
    else:
        charts, tables = _several_classes(found, [*map(str, model.classes_)], alone)
    return [*charts, overview, *tables]


def _comparison_table(
    title: str,
    header: list[str],
    names: list[list[str]],
    compared: Sequence[Comparison],
    alone: str,
    note: str,
) -> Table:
    rows = []
    for name, each in zip(names, compared, strict=True):
        rows.append([*name, *each.level(each.joint)])
        if each.alone:
            rows[-1] += [each.level(each.alone)[0], *each.difference(), each.verdict]
    against = [alone, "Difference", "95% interval", "Verdict"] if alone else []
    return Table(title, [*header, _MODEL, "95% interval", *against], rows, note=note)


def _models(found: Evaluation, alone: str) -> list[Scored]:
    predictions = {_MODEL: found.predicted}
    if found.alone:
        predictions[alone] = found.alone.predicted
    if found.actual.ndim == 1:
        return [Scored(name, found.actual, values) for name, values in predictions.items()]
    return [Scored(name, found.actual[:, 1], values[:, 1]) for name, values in predictions.items()]


def _two_classes(model: Any, found: Evaluation, alone: str) -> tuple[list[Block], list[Block]]:
    models = _models(found, alone)
    charts = [
        *(curves.roc(models), curves.ks(models[0])),
        *(curves.calibration(models, rates=True, whiskers=True), curves.lift(models, rates=True)),
    ]
    bands = models[0].bands(DECILES)
    columns = {
        "Rows": (bands.rows, ",.0f"),
        "Events": (bands.actual, ",.0f"),
        "Predicted rate": (bands.mean_predicted, ".2%"),
        "Observed rate": (bands.mean_actual, ".2%"),
        "Lift": (bands.lift, ".2f"),
        "Cumulative events": (bands.captured, ".1%"),
        "Cumulative non-events": (bands.others_captured, ".1%"),
    }
    if hasattr(model, "points_"):
        others, events = np.maximum(found.predicted, 1e-300).T
        points = model._points_at(np.log(events / others))
        means = Bands.of(points, models[0].predicted, DECILES).mean_actual
        columns = {"Mean points": (means, ",.0f"), **columns}
    return [Charts(charts)], [_band_table(columns)]


def _regression(found: Evaluation, alone: str) -> tuple[list[Block], list[Block]]:
    models = _models(found, alone)
    charts = [curves.calibration(models, rates=False), curves.residuals(models)]
    bands = models[0].bands(DECILES)
    columns = {
        "Rows": (bands.rows, ",.0f"),
        "Mean predicted": (bands.mean_predicted, ".4g"),
        "Mean observed": (bands.mean_actual, ".4g"),
    }
    if found.actual.min() >= 0:  # Shares of a total mean nothing if values can cancel.
        charts.append(curves.lift(models, rates=False))
        columns |= {"Lift": (bands.lift, ".2f"), "Cumulative total": (bands.captured, ".1%")}
    return [Charts(charts)], [_band_table(columns)]


def _band_table(columns: dict[str, tuple[Any, str]]) -> Table:
    cells = [[figure(value, form) for value in values] for values, form in columns.values()]
    rows = [[str(band), *row] for band, row in enumerate(zip(*cells, strict=True), 1)]
    note = (
        f"Band 1 has the highest predictions. A band has {FEWEST_ROWS} rows or more, and rows with "
        "the same prediction share one."
    )
    return Table("Bands of prediction", ["Band", *columns], rows, note=note)


def _several_classes(
    found: Evaluation, classes: list[str], alone: str
) -> tuple[list[Block], list[Block]]:
    members, predicted = found.actual, found.predicted
    counts, ranked = members.sum(axis=0), metrics.rankable(members)
    drawn = sorted(sorted(ranked, key=lambda at: -counts[at])[:MOST_LINES])
    every = [Scored(classes[at], members[:, at], predicted[:, at]) for at in drawn]
    charts = [
        *(curves.roc(every), curves.ks_by_class(every)),
        *(curves.calibration(every, rates=True), curves.lift(every, rates=True)),
    ]
    which = "each class" if len(drawn) == len(classes) else f"the {len(drawn)} commonest classes"
    tables: list[Block] = []
    for name, compute in (("AUC", metrics.auc), ("KS", metrics.ks)):
        by_class = [Metric(name, of_class(compute, at), True, (0, 1)) for at in ranked]
        compared = [compare(metric, found) for metric in by_class]
        names = [[classes[at], f"{counts[at]:,}"] for at in ranked]
        note = "A class with fewer than 2 test rows is left out." * (len(ranked) < len(classes))
        title = f"{name} of each class against the rest"
        tables.append(_comparison_table(title, ["Class", "Rows"], names, compared, alone, note))
    if len(classes) <= _MOST_CONFUSED:
        confusion = np.zeros((len(classes), len(classes)), int)
        np.add.at(confusion, (members.argmax(axis=1), predicted.argmax(axis=1)), 1)
        rows = [[name, *map("{:,}".format, confusion[at])] for at, name in enumerate(classes)]
        tables.append(Table("Confusion matrix", ["True class", *classes], rows))
    return [Text(f"The charts show {which} against the rest."), Charts(charts)], tables
