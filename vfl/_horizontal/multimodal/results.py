"""A grid's runs as a table and as a plot."""

import os
from dataclasses import dataclass
from typing import Any

import pandas as pd

from vfl._base.arguments import choice
from vfl._base.errors import InputError
from vfl._horizontal.multimodal.metrics import METRICS

NO_NOISE = "none"
_CELL = ["strategy", "fusion", "noise", "rate"]
_TITLES = {"accuracy": "Accuracy", "uar": "UAR", "macro_f1": "Macro-F1", "auc": "AUC"}


@dataclass(frozen=True, eq=False)
class GridResults:
    """The results of `run_grid`.

    Parameters
    ----------
    runs
        A DataFrame with a row for each run. Those of several grids can be concatenated.
    metric
        The metric that `plot` shows by default.

    Attributes
    ----------
    table
        Each metric's mean and sample standard deviation over the seeds.
    """

    runs: pd.DataFrame
    metric: str = "macro_f1"

    def __post_init__(self) -> None:
        choice("metric", self.metric, *METRICS)
        needed = [*_CELL, *METRICS]
        if not (
            isinstance(self.runs, pd.DataFrame) and {*needed} <= {*self.runs} and len(self.runs)
        ):
            raise InputError(f"runs must be a DataFrame with rows, and the columns {needed}.")

    def __repr__(self) -> str:
        return self.table.to_string(float_format="{:.3f}".format)

    @property
    def table(self) -> pd.DataFrame:
        return self.runs.groupby(_CELL, sort=False)[list(METRICS)].agg(["mean", "std"])

    def plot(self, path: str | os.PathLike[str] | None = None, *, metric: str | None = None) -> Any:
        """Return a matplotlib Figure of a metric, with a panel for each kind of noise.

        Parameters
        ----------
        path, metric
            A file to save the figure in, and the metric to show in place of the default one.
        """
        metric = choice("metric", metric or self.metric, *METRICS)
        try:
            from matplotlib.figure import Figure
        except ModuleNotFoundError:
            raise InputError("A plot needs matplotlib: pip install 'vfl[multimodal]'") from None

        cells = self.runs.groupby(_CELL, sort=False)[metric].agg(["mean", "std"]).reset_index()
        kinds = [kind for kind in cells["noise"].unique() if kind != NO_NOISE]
        figure = Figure(figsize=(max(6.4, 3.2 * len(kinds)), 3.8), layout="constrained")
        panels = figure.subplots(1, max(1, len(kinds)), sharey=True, squeeze=False)[0]
        lines = cells.groupby(["strategy", "fusion"], sort=False)
        for at, ((strategy, fusion), line) in enumerate(lines):
            style = {"label": f"{strategy}, {fusion}", "marker": "o", "capsize": 3}
            for panel, kind in zip(panels, kinds or [NO_NOISE], strict=True):
                points = line[line["noise"].isin([NO_NOISE, kind])].sort_values("rate")
                across = points["rate"] if kinds else [at]
                panel.errorbar(across, points["mean"], points["std"].fillna(0), **style)
        for panel, kind in zip(panels, kinds, strict=False):
            panel.set_xlabel(f"Rate of {kind.replace('_', ' ')}")
        if not kinds:
            panels[0].set(xticks=[], xlim=(-0.5, len(lines) - 0.5))
        panels[0].set_ylabel(f"{_TITLES[metric]} (mean ± deviation over seeds)")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
        if path is not None:
            try:
                figure.savefig(path, dpi=120)
            except (OSError, ValueError) as error:
                raise InputError(f"The plot cannot be saved as {path}: {error}") from None
        return figure
