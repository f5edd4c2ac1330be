"""The model's measures beside those of the guest alone, in figures and in words."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from vfl._base.arrays import Matrix
from vfl._ml import metrics
from vfl._ml.metrics import Estimate
from vfl._report.evaluation import Evaluation, predicts_counts
from vfl._report.page import figure


@dataclass(frozen=True)
class Measure:
    name: str
    compute: Callable[[NDArray[Any], Matrix], Estimate]
    higher_is_better: bool
    limits: tuple[float, float] = 0, math.inf
    form: str = ".4f"


@dataclass(frozen=True, repr=False)
class Comparison:
    measure: Measure
    joint: Estimate
    alone: Estimate | None

    @property
    def change(self) -> Estimate:
        assert self.alone is not None
        return self.joint - self.alone

    @property
    def verdict(self) -> str:
        low, high = self.change.interval
        if not (low > 0 or high < 0):
            return "unclear"
        return "better" if (low > 0) == self.measure.higher_is_better else "worse"

    def level(self, estimate: Estimate) -> tuple[str, str]:
        """Its value and its interval, as text."""
        (least, most), form = self.measure.limits, self.measure.form
        ends = (figure(min(max(end, least), most), form) for end in estimate.interval)
        return figure(estimate.value, form), " to ".join(ends)

    def difference(self) -> tuple[str, str]:
        change, form = self.change, f"+{self.measure.form}"
        return figure(change.value, form), " to ".join(figure(end, form) for end in change.interval)


def of_class(compute: Callable[[metrics.Events, Matrix], Estimate], at: int = 1) -> Any:
    """A measure of how one class is ranked against the rest."""
    return lambda members, chances: compute(members[:, at], chances[:, at])


_LOSSES = Measure("Log-loss", metrics.log_loss, False), Measure("Brier score", metrics.brier, False)
TWO_CLASSES = (
    Measure("AUC", of_class(metrics.auc), True, (0, 1)),
    Measure("KS", of_class(metrics.ks), True, (0, 1)),
    Measure("Gini", of_class(metrics.gini), True, (-1, 1)),
    *_LOSSES,
)
_SEVERAL_CLASSES = (
    Measure("Mean AUC", metrics.mean_auc, True, (0, 1)),
    Measure("Accuracy", metrics.accuracy, True, (0, 1)),
    *_LOSSES,
)
_REGRESSION = (
    Measure("RMSE", metrics.rmse, False, form=".4g"),
    Measure("R²", metrics.r_squared, True, (-math.inf, 1)),
    Measure("MAE", metrics.mae, False, form=".4g"),
)
_COUNTS = Measure("Poisson deviance", metrics.poisson_deviance, False, form=".4g"), *_REGRESSION


def comparisons(model: Any, found: Evaluation) -> list[Comparison]:
    """The first is the headline."""
    measures: tuple[Measure, ...]
    if hasattr(model, "classes_"):
        measures = TWO_CLASSES if len(model.classes_) == 2 else _SEVERAL_CLASSES
    else:
        measures = _COUNTS if predicts_counts(model) else _REGRESSION
    return [compare(measure, found) for measure in measures]


def compare(measure: Measure, found: Evaluation) -> Comparison:
    alone = measure.compute(found.actual, found.alone.predicted) if found.alone else None
    return Comparison(measure, measure.compute(found.actual, found.predicted), alone)
