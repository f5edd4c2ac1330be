"""The models that the commands offer, and how options become their arguments."""

from collections import defaultdict
from typing import Any

import typer

import vfl
from vfl._base.errors import InputError
from vfl._horizontal.tabular.rows import label_of_text

VERTICAL: dict[str, Any] = {
    "lr": vfl.HeteroLogisticRegression,
    "linear": vfl.HeteroLinearRegression,
    "poisson": vfl.HeteroPoissonRegression,
    "fm": vfl.HeteroFMClassifier,
    "fm-regressor": vfl.HeteroFMRegressor,
    "boost": vfl.HeteroBoostClassifier,
    "boost-regressor": vfl.HeteroBoostRegressor,
    "scorecard": vfl.HeteroScorecard,
}
HORIZONTAL: dict[str, Any] = {"lr": vfl.HomoLogisticRegression, "fm": vfl.HomoFMClassifier}


def setting(name: str, text: str, *flags: str) -> Any:
    """An option that is one of the estimators' arguments, with their defaults in its help."""
    defaults = {
        model: estimator().get_params()[name]
        for model, estimator in VERTICAL.items()
        if name in estimator().get_params() and not model.endswith("-regressor")
    }
    by_value = defaultdict(list)
    for model, value in defaults.items():
        if value is not None and value is not False:
            by_value[value].append(model)
    stated = "; ".join(
        str(value) if len(models) == len(defaults) else f"{value} for {', '.join(models)}"
        for value, models in by_value.items()
    )
    default = f" Default: {stated}." if stated else ""
    return typer.Option(*flags, help=f"{', '.join(defaults)}: {text}{default}")


def known_values(
    classes: list[str] | None, bounds: list[str] | None, categories: list[str] | None
) -> dict[str, Any]:
    ranges, values = {}, defaultdict(list)
    try:
        for column, span in (text.rsplit("=", 1) for text in bounds or []):
            low, high = span.split(":")
            ranges[column] = float(low), float(high)
        for column, value in (text.split("=", 1) for text in categories or []):
            values[column].append(value)
    except ValueError:
        raise InputError("Write --bounds COL=LOW:HIGH, and --category COL=VALUE.") from None
    labels = [label_of_text(text) for text in classes or []]
    return {"classes": labels or None, "bounds": ranges or None, "categories": values or None}


def budget_of(epsilon: float | None, delta: float | None, level: Any) -> vfl.DP | None:
    if epsilon is None:
        if delta is not None or level:
            raise InputError("--delta and --level need --epsilon.")
        return None
    return vfl.DP(epsilon, vfl.DP.delta if delta is None else delta, level=level or "record")


def settings_of(models: dict[str, Any], model: str, options: dict[str, Any]) -> dict[str, Any]:
    job = f"--model {model} with {'--party' if models is HORIZONTAL else '--guest'}"
    if model not in models:
        raise InputError(f"There is no {job}. The choices are {' and '.join(models)}.")
    every = [*VERTICAL.values(), *HORIZONTAL.values()]
    arguments = {name for estimator in every for name in estimator().get_params()}
    given = {name: v for name, v in options.items() if name in arguments and v is not None}
    if foreign := sorted(given.keys() - models[model]().get_params().keys()):
        spelled = {"privacy": "epsilon", "classes": "class", "categories": "category"}
        flag = spelled.get(foreign[0], foreign[0].replace("_", "-"))
        raise InputError(f"--{flag} is not an option of {job}.")
    return given
