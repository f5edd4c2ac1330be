"""The model's metrics beside those of the guest alone, in figures and in words."""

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
class Metric:
    name: str
    compute: Callable[[NDArray[Any], Matrix], Estimate]
    higher_is_better: bool
    limits: tuple[float, float] = 0, math.inf
    form: str = ".4f"


@dataclass(frozen=True, repr=False)
class Comparison:
    metric: Metric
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
        return "better" if (low > 0) == self.metric.higher_is_better else "worse"

    def level(self, estimate: Estimate) -> tuple[str, str]:
        """Its value and its interval, as text."""
        (least, most), form = self.metric.limits, self.metric.form
        ends = (figure(min(max(end, least), most), form) for end in estimate.interval)
        return figure(estimate.value, form), " to ".join(ends)

    def difference(self) -> tuple[str, str]:
        change, form = self.change, f"+{self.metric.form}"
        return figure(change.value, form), " to ".join(figure(end, form) for end in change.interval)


def of_class(compute: Callable[[metrics.Events, Matrix], Estimate], at: int = 1) -> Any:
    """A metric of how one class is ranked against the rest."""
    return lambda members, predicted: compute(members[:, at], predicted[:, at])


_LOSSES = Metric("Log-loss", metrics.log_loss, False), Metric("Brier score", metrics.brier, False)
TWO_CLASSES = (
    Metric("AUC", of_class(metrics.auc), True, (0, 1)),
    Metric("KS", of_class(metrics.ks), True, (0, 1)),
    Metric("Gini", of_class(metrics.gini), True, (-1, 1)),
    *_LOSSES,
)
_SEVERAL_CLASSES = (
    Metric("Mean AUC", metrics.mean_auc, True, (0, 1)),
    Metric("Accuracy", metrics.accuracy, True, (0, 1)),
    *_LOSSES,
)
_REGRESSION = (
    Metric("RMSE", metrics.rmse, False, form=".4g"),
    Metric("R²", metrics.r_squared, True, (-math.inf, 1)),
    Metric("MAE", metrics.mae, False, form=".4g"),
)
_COUNTS = Metric("Poisson deviance", metrics.poisson_deviance, False, form=".4g"), *_REGRESSION


def comparisons(model: Any, found: Evaluation) -> list[Comparison]:
    """The first is the headline."""
    chosen: tuple[Metric, ...]
    if hasattr(model, "classes_"):
        chosen = TWO_CLASSES if len(model.classes_) == 2 else _SEVERAL_CLASSES
    else:
        chosen = _COUNTS if predicts_counts(model) else _REGRESSION
    return [compare(metric, found) for metric in chosen]


def compare(metric: Metric, found: Evaluation) -> Comparison:
    alone = metric.compute(found.actual, found.alone.predicted) if found.alone else None
    return Comparison(metric, metric.compute(found.actual, found.predicted), alone)
