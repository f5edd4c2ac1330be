"""`vfl train`."""

import dataclasses
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
import typer

import vfl
from vfl._cli.arguments import (
    HostIds,
    Ids,
    Jobs,
    OptionalHosts,
    OutFolder,
    Source,
    Transcript,
    party_names,
    reads_files,
    source,
)
from vfl._cli.file_options import File, FileOptions, read_files
from vfl._cli.file_parties import for_a_model
from vfl._cli.held_out import HeldOut, TestFile, TestHosts, TestSize
from vfl._cli.reporting import REPORT_FILE, report_on
from vfl._cli.reports import weights_table
from vfl._cli.summaries import check_summary, try_summary
from vfl._errors import DataWarning, InputError
from vfl._estimators import GUEST_FILE
from vfl._horizontal.tabular.rows import label_of_text
from vfl._labels import MAX_CLASSES
from vfl._names import respelled
from vfl._remote import AnyParty
from vfl._storage import check_writable

_MODELS: dict[str, Any] = {
    "lr": vfl.HeteroLogisticRegression,
    "linear": vfl.HeteroLinearRegression,
    "poisson": vfl.HeteroPoissonRegression,
    "fm": vfl.HeteroFMClassifier,
    "fm-regressor": vfl.HeteroFMRegressor,
    "boost": vfl.HeteroBoostClassifier,
    "boost-regressor": vfl.HeteroBoostRegressor,
}
_HORIZONTAL: dict[str, Any] = {"lr": vfl.HomoLogisticRegression, "fm": vfl.HomoFMClassifier}
_MOST_PRINTED = 200


def _setting(name: str, text: str, *flags: str) -> Any:
    """An option that is one of the estimators' arguments, with their defaults in its help."""
    defaults = {
        model: estimator().get_params()[name]
        for model, estimator in _MODELS.items()
        if name in estimator().get_params() and not model.endswith("-regressor")
    }
    values = {str(value) for value in defaults.values()}
    each = ", ".join(f"{value} for {model}" for model, value in defaults.items())
    default = (
        ""
        if values <= {"None", "False"}
        else f" Default: {each if len(values) > 1 else min(values)}."
    )
    return typer.Option(*flags, help=f"{', '.join(defaults)}: {text}{default}")


@reads_files
def train(
    context: typer.Context,
    ids: Ids,
    label: Annotated[str, typer.Option(metavar="COL", help="The column to predict.")],
    out: OutFolder,
    guest: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Vertical: the file with the labels.")
    ] = None,
    hosts: OptionalHosts = None,
    peers: Annotated[
        list[str] | None,
        typer.Option(
            "--party",
            metavar="FILE|PEER:TABLE",
            help="Horizontal, in place of --guest and --host: repeat for each party's rows.",
        ),
    ] = None,
    model: Annotated[
        Literal["lr", "linear", "poisson", "fm", "fm-regressor", "boost", "boost-regressor"],
        typer.Option(
            help="Logistic, linear or Poisson regression, or a factorization machine or boosted "
            "trees for classes or for amounts. A regressor takes the options marked fm or boost."
        ),
    ] = "lr",
    test_size: TestSize = None,
    test: TestFile = None,
    test_hosts: TestHosts = None,
    c: Annotated[float | None, _setting("C", "inverse strength of the penalty.", "--C")] = None,
    l1_ratio: Annotated[
        float | None,
        _setting("l1_ratio", "the penalty's L1 share. For linear, alpha is then ElasticNet's."),
    ] = None,
    class_weight: Annotated[
        Literal["balanced"] | None, _setting("class_weight", "give each class the same weight.")
    ] = None,
    sigmoid: Annotated[
        Literal["exact", "taylor"] | None, _setting("sigmoid", "taylor is faster and approximate.")
    ] = None,
    max_iter: Annotated[int | None, _setting("max_iter", "the most encrypted passes.")] = None,
    alpha: Annotated[float | None, _setting("alpha", "strength of the penalty.")] = None,
    exposure: Annotated[
        str | None, _setting("exposure", "the guest's column of time or size at risk.")
    ] = None,
    n_factors: Annotated[int | None, _setting("n_factors", "factors for each feature.")] = None,
    epochs: Annotated[int | None, _setting("epochs", "passes over the batches.")] = None,
    batch_size: Annotated[int | None, _setting("batch_size", "rows in a batch, from 2000.")] = None,
    n_estimators: Annotated[int | None, _setting("n_estimators", "rounds of trees.")] = None,
    max_depth: Annotated[int | None, _setting("max_depth", "the depth of a tree.")] = None,
    min_samples_leaf: Annotated[
        int | None, _setting("min_samples_leaf", "the fewest rows in a leaf.")
    ] = None,
    max_bins: Annotated[int | None, _setting("max_bins", "the most bins of a column.")] = None,
    l2_regularization: Annotated[
        float | None, _setting("l2_regularization", "the penalty on leaf values.")
    ] = None,
    subsample: Annotated[float | None, _setting("subsample", "the share of rows a round.")] = None,
    guest_trees: Annotated[
        int | None, _setting("guest_trees", "first rounds on the guest's columns alone.")
    ] = None,
    mixed_trees: Annotated[
        bool | None, _setting("mixed_trees", "let one tree use several parties' columns.")
    ] = None,
    learning_rate: Annotated[float | None, _setting("learning_rate", "the step.")] = None,
    optimizer: Annotated[
        Literal["adam", "sgd"] | None, _setting("optimizer", "how to step.")
    ] = None,
    start: Annotated[
        Literal["linear", "zero"] | None, _setting("start", "where the linear weights begin.")
    ] = None,
    early_stopping: Annotated[
        bool | None,
        _setting("early_stopping", "stop by the loss on held-out rows.", "--early-stopping"),
    ] = None,
    random_state: Annotated[
        int | None, _setting("random_state", "seeds factors, samples and --test-size.")
    ] = None,
    key_bits: Annotated[int | None, _setting("key_bits", "size of the Paillier keys.")] = None,
    aggregation: Annotated[
        Literal["secure", "paillier", "ckks", "plain"] | None,
        typer.Option(help="Horizontal: how the sums are protected. Default: secure."),
    ] = None,
    epsilon: Annotated[
        float | None, typer.Option(help="Horizontal: train under this privacy budget.")
    ] = None,
    delta: Annotated[float | None, typer.Option(help="With --epsilon. Default: 1e-6.")] = None,
    level: Annotated[
        Literal["record", "client"] | None,
        typer.Option(help="With --epsilon: the unit that is hidden. Default: record."),
    ] = None,
    threshold: Annotated[
        int | None, typer.Option(help="Horizontal: the fewest parties in a sum.")
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option(
            "--class", metavar="LABEL", help="Horizontal: a known class. Repeat for each."
        ),
    ] = None,
    bounds: Annotated[
        list[str] | None,
        typer.Option(
            "--bounds", metavar="COL=LOW:HIGH", help="Horizontal: a number's known range."
        ),
    ] = None,
    categories: Annotated[
        list[str] | None,
        typer.Option("--category", metavar="COL=VALUE", help="Horizontal: a known text value."),
    ] = None,
    rounds: Annotated[int | None, typer.Option(help="Horizontal fm: steps. Default: 150.")] = None,
    summary: Annotated[
        bool,
        typer.Option(
            "--summary",
            help="lr, linear, poisson, scorecard: print standard errors and tests.",
        ),
    ] = False,
    host_ids: HostIds = None,
    jobs: Jobs = None,
    transcript: Transcript = None,
    *,
    file_options: FileOptions,
) -> None:
    """Train a model and report on it. An interrupted networked job resumes when run again."""
    if not (peers or (guest and hosts)) or (peers and (guest or hosts or host_ids)):
        raise InputError("Give --guest and --host for a vertical job, or --party for each party.")
    options = context.params | {"C": c, "privacy": _privacy(epsilon, delta, level)}
    options |= _known(classes, bounds, categories)
    sources = [guest, *map(source, hosts or [])] if guest else [*map(source, peers or [])]
    settings = _settings(_HORIZONTAL if peers else _MODELS, model, options)
    held_out = HeldOut(test_size, test, test_hosts)
    file_options = held_out.read(
        sources, ids, host_ids or ids, label, file_options, horizontal=not guest
    )
    parties: list[AnyParty]
    chosen: str = model
    if guest and hosts:
        parties = _vertical(sources, ids, host_ids or ids, label, exposure, file_options)
        own = parties[0]
        assert isinstance(own, vfl.Party)
        if model in ("fm", "boost") and own.table.get(label, pd.Series()).nunique() > MAX_CLASSES:
            chosen += "-regressor"
            text = f"{label!r} has too many values to be classes, so the model is {chosen}."
            warnings.warn(text, DataWarning, stacklevel=1)
    else:
        parties = _horizontal(sources, ids, label, file_options)
    check_writable(out / GUEST_FILE)
    check_writable(out / REPORT_FILE)
    estimator = (_HORIZONTAL if peers else _MODELS)[chosen](**settings, n_jobs=jobs, verbose=True)
    if summary:
        check_summary(estimator)
    fitted = estimator.fit(held_out.take_from(parties, estimator))
    fitted.save(out)
    table, refusal = try_summary(fitted, out) if summary else (None, None)
    print(table or _variables(fitted, horizontal=bool(peers)), fitted.disclosures_, sep="\n\n")
    print(f"\nModel {(fitted._model if peers else fitted._part).run} is saved in {out}")
    report_on(fitted, held_out, out)
    if refusal:
        raise refusal


def _variables(model: Any, *, horizontal: bool) -> str:
    if hasattr(model, "feature_importances_"):
        ranked = model.feature_importances_.sort_values(ascending=False, kind="stable")
        return weights_table(ranked.head(_MOST_PRINTED).to_frame())
    weights = pd.DataFrame(model.coef_)
    cut = f"The first {_MOST_PRINTED} of {len(weights):,} weights:\n"
    shown = weights.head(_MOST_PRINTED).copy()
    shown.loc["(intercept)" if horizontal else ("", "(intercept)"), :] = model.intercept_
    return cut * (len(weights) > _MOST_PRINTED) + weights_table(shown)


def _vertical(
    sources: list[Source],
    ids: list[str],
    host_ids: list[str],
    label: str,
    exposure: str | None,
    options: FileOptions,
) -> list[AnyParty]:
    files = [
        File(name, place, host_ids) if at else File(name, place, ids, [label, exposure])
        for at, (name, place) in enumerate(zip(party_names(sources), sources, strict=True))
        if isinstance(place, Path)
    ]
    local = (
        for_a_model(file.name, sheet, file.ids, None if at else label)
        for at, (file, sheet) in enumerate(zip(files, read_files(files, options), strict=True))
    )
    return [next(local) if isinstance(place, Path) else place for place in sources]


def _horizontal(
    sources: list[Source], ids: list[str], label: str, options: FileOptions
) -> list[AnyParty]:
    """A name that differs from the first file's only in case or padding is the same column."""
    named = zip(party_names(sources, horizontal=True), sources, strict=True)
    files = [File(name, place, ids, [label]) for name, place in named if isinstance(place, Path)]
    sheets, parties = read_files(files, options), []
    for file, sheet in zip(files, sheets, strict=True):
        names = respelled(list(sheet.cells.columns), sheets[0].cells.columns)
        alike = dataclasses.replace(sheet, cells=sheet.cells.set_axis(names, axis=1))
        parties.append(for_a_model(file.name, alike, ids, label))
    local = iter(parties)
    return [next(local) if isinstance(place, Path) else place for place in sources]


def _known(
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


def _privacy(epsilon: float | None, delta: float | None, level: Any) -> vfl.DP | None:
    if epsilon is None:
        if delta is not None or level:
            raise InputError("--delta and --level need --epsilon.")
        return None
    return vfl.DP(epsilon, vfl.DP.delta if delta is None else delta, level=level or "record")


def _settings(models: dict[str, Any], model: str, options: dict[str, Any]) -> dict[str, Any]:
    job = f"--model {model} with {'--party' if models is _HORIZONTAL else '--guest'}"
    if model not in models:
        raise InputError(f"There is no {job}. The choices are {' and '.join(models)}.")
    every = [*_MODELS.values(), *_HORIZONTAL.values()]
    arguments = {name for estimator in every for name in estimator().get_params()}
    given = {name: v for name, v in options.items() if name in arguments and v is not None}
    if strays := sorted(given.keys() - models[model]().get_params().keys()):
        spelled = {"privacy": "epsilon", "classes": "class", "categories": "category"}
        flag = spelled.get(strays[0], strays[0].replace("_", "-"))
        raise InputError(f"--{flag} is not an option of {job}.")
    return given
