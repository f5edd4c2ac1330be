"""`vfl train`."""

import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
import typer

import vfl
from vfl._base.errors import DataWarning, Error, InputError
from vfl._base.output_folders import MODEL_FILE, REPORT_FILE, check_model_files, replace_model
from vfl._cli import file_parties
from vfl._cli.arguments import (
    HostIds,
    Ids,
    Jobs,
    OptionalHosts,
    OutFolder,
    OwnCluster,
    Transcript,
    protect_inputs,
    reads_files,
    source,
)
from vfl._cli.csv_files import table_file
from vfl._cli.file_options import FileOptions
from vfl._cli.held_out import HeldOut, TestFile, TestHosts, TestSize
from vfl._cli.model_options import (
    HORIZONTAL,
    VERTICAL,
    budget_of,
    known_values,
    setting,
    settings_of,
)
from vfl._cli.printing import summary_table, weights_table
from vfl._data.labels import MAX_CLASSES
from vfl._report.comparison import comparisons
from vfl._report.evaluation import Evaluation, evaluate
from vfl._report.writing import write_page
from vfl._session.remote import AnyParty
from vfl._vertical.job.parts import part_names

_POINTS_FILE = "points.csv"
_MOST_PRINTED = 200
_UNTESTED = "To evaluate the model, run vfl train with --test-size FRACTION or --test FILE."
_UNSCORED = "The test rows could not be scored, for the reason that vfl train printed."


@reads_files
def train(
    context: typer.Context,
    ids: Ids,
    label: Annotated[str, typer.Option(metavar="COL", help="The column to predict.")],
    out: OutFolder,
    guest: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Vertical: the guest's file, with the labels."),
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
        Literal[
            "lr", "linear", "poisson", "fm", "fm-regressor", "boost", "boost-regressor", "scorecard"
        ],
        typer.Option(
            help="Logistic (lr), linear or Poisson regression, a factorization machine (fm), "
            "boosted trees (boost) or a scorecard. The options below name the models that take "
            "them, and fm-regressor and boost-regressor take those of fm and boost."
        ),
    ] = "lr",
    select: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Use the columns that `vfl screen` selected.")
    ] = None,
    test_size: TestSize = None,
    test: TestFile = None,
    test_hosts: TestHosts = None,
    c: Annotated[float | None, setting("C", "the inverse strength of the penalty.", "--C")] = None,
    l1_ratio: Annotated[
        float | None,
        setting(
            "l1_ratio", "the penalty's L1 share. With it, linear scales alpha as ElasticNet does."
        ),
    ] = None,
    class_weight: Annotated[
        Literal["balanced"] | None, setting("class_weight", "give each class the same weight.")
    ] = None,
    sigmoid: Annotated[
        Literal["exact", "taylor"] | None, setting("sigmoid", "taylor is faster and approximate.")
    ] = None,
    max_iter: Annotated[
        int | None, setting("max_iter", "the most encrypted passes over the rows.")
    ] = None,
    alpha: Annotated[float | None, setting("alpha", "the strength of the penalty.")] = None,
    exposure: Annotated[
        str | None, setting("exposure", "the guest's exposure column, such as time at risk.")
    ] = None,
    n_factors: Annotated[
        int | None, setting("n_factors", "the number of factors for each feature.")
    ] = None,
    epochs: Annotated[int | None, setting("epochs", "the number of passes over the rows.")] = None,
    batch_size: Annotated[
        int | None, setting("batch_size", "the fewest rows in a batch, 2000 or more.")
    ] = None,
    n_estimators: Annotated[
        int | None, setting("n_estimators", "the number of boosting rounds.")
    ] = None,
    max_depth: Annotated[int | None, setting("max_depth", "the greatest depth of a tree.")] = None,
    min_samples_leaf: Annotated[
        int | None, setting("min_samples_leaf", "the fewest rows in a leaf.")
    ] = None,
    max_bins: Annotated[int | None, setting("max_bins", "the most bins for each column.")] = None,
    l2_regularization: Annotated[
        float | None, setting("l2_regularization", "the L2 penalty on leaf values.")
    ] = None,
    subsample: Annotated[
        float | None, setting("subsample", "the fraction of the rows that each round samples.")
    ] = None,
    guest_trees: Annotated[
        int | None, setting("guest_trees", "how many first rounds use the guest's columns alone.")
    ] = None,
    mixed_trees: Annotated[
        bool | None, setting("mixed_trees", "let one tree use several parties' columns.")
    ] = None,
    base_score: Annotated[
        float | None, setting("base_score", "the score at which the odds are --odds.")
    ] = None,
    odds: Annotated[
        float | None, setting("odds", "the non-events for each event at --base-score.")
    ] = None,
    pdo: Annotated[float | None, setting("pdo", "the points that double the odds.")] = None,
    bins: Annotated[int | None, setting("bins", "the most bins for each column.")] = None,
    binning: Annotated[
        Literal["quantile", "monotone"] | None,
        setting("binning", "monotone merges bins until the event rate moves one way."),
    ] = None,
    min_bin_fraction: Annotated[
        float | None, setting("min_bin_fraction", "the smallest fraction of the rows in a bin.")
    ] = None,
    min_iv: Annotated[
        float | None, setting("min_iv", "drop columns of lower information value.")
    ] = None,
    learning_rate: Annotated[float | None, setting("learning_rate", "the step size.")] = None,
    optimizer: Annotated[
        Literal["adam", "sgd"] | None, setting("optimizer", "the optimiser.")
    ] = None,
    start: Annotated[
        Literal["linear", "zero"] | None,
        setting("start", "linear warm-starts from a fitted linear model."),
    ] = None,
    early_stopping: Annotated[
        bool | None,
        setting(
            "early_stopping", "stop when the validation loss stops falling.", "--early-stopping"
        ),
    ] = None,
    random_state: Annotated[
        int | None, setting("random_state", "the seed of factors, sampling and --test-size.")
    ] = None,
    gradients: Annotated[
        Literal["paillier", "bfv"] | None,
        setting("gradients", "the encryption. bfv is usually faster, and opens the same."),
    ] = None,
    key_bits: Annotated[int | None, setting("key_bits", "the size of the Paillier keys.")] = None,
    aggregation: Annotated[
        Literal["secure", "paillier", "ckks", "plain"] | None,
        typer.Option(help="Horizontal: how the sums are protected. Default: secure."),
    ] = None,
    epsilon: Annotated[
        float | None, typer.Option(help="Horizontal: train under this differential-privacy budget.")
    ] = None,
    delta: Annotated[
        float | None, typer.Option(help="With --epsilon: the budget's delta. Default: 1e-6.")
    ] = None,
    level: Annotated[
        Literal["record", "client"] | None,
        typer.Option(help="With --epsilon: the unit of privacy. Default: record."),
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
            "--bounds", metavar="COL=LOW:HIGH", help="Horizontal: a numeric column's known range."
        ),
    ] = None,
    categories: Annotated[
        list[str] | None,
        typer.Option("--category", metavar="COL=VALUE", help="Horizontal: a known category."),
    ] = None,
    rounds: Annotated[
        int | None, typer.Option(help="Horizontal fm: the number of steps. Default: 150.")
    ] = None,
    summary: Annotated[
        bool,
        typer.Option(
            "--summary",
            help="lr, linear, poisson, scorecard: print standard errors and p-values.",
        ),
    ] = False,
    host_ids: HostIds = None,
    jobs: Jobs = None,
    cluster: OwnCluster = None,
    transcript: Transcript = None,
    *,
    file_options: FileOptions,
) -> None:
    """Train a model and write a report on it.

    For a vertical model, whose parties hold different columns, give --guest and --host. For a
    horizontal one, whose parties hold different rows, give --party for each. An interrupted
    networked job resumes when you run it again.
    """
    if not (peers or (guest and hosts)) or (peers and (guest or hosts or host_ids or select)):
        raise InputError("Give --guest and --host for a vertical job, or --party for each party.")
    options = context.params | {"C": c, "privacy": budget_of(epsilon, delta, level)}
    options |= known_values(classes, bounds, categories)
    if test_size and model == "scorecard":  # Only the split takes it.
        del options["random_state"]
    sources = [guest, *map(source, hosts or [])] if guest else [*map(source, peers or [])]
    settings = settings_of(HORIZONTAL if peers else VERTICAL, model, options)
    screening = file_parties.read_screening(select, out) if select else None
    held_out = HeldOut(test_size, test, test_hosts, random_state)
    file_options = held_out.read(
        sources, ids, host_ids or ids, label, file_options, horizontal=not guest
    )
    parties: list[AnyParty]
    chosen: str = model
    if guest and hosts:
        parties = file_parties.vertical(
            sources, ids, host_ids or ids, label, exposure, file_options, cluster
        )
        if screening:
            parties = file_parties.selected(screening, parties)
        own = parties[0]
        assert isinstance(own, vfl.Party)
        if model in ("fm", "boost") and own.table.get(label, pd.Series()).nunique() > MAX_CLASSES:
            chosen += "-regressor"
            text = (
                f"{label!r} has too many distinct values to be classes, so the model is {chosen}."
            )
            warnings.warn(text, DataWarning, stacklevel=1)
    else:
        parties = file_parties.horizontal(sources, ids, label, file_options, cluster)
    names = [MODEL_FILE] if peers else part_names(parties[1:])
    outputs = [out / n for n in [*names, REPORT_FILE, *[_POINTS_FILE] * (model == "scorecard")]]
    protect_inputs(outputs, sources)
    check_model_files(outputs)
    estimator = (HORIZONTAL if peers else VERTICAL)[chosen](**settings, n_jobs=jobs, verbose=True)
    if summary:
        _check_summary(estimator)
    fitted = estimator.fit(held_out.take_from(parties, estimator))
    if model == "scorecard":
        replace_model(out, {_POINTS_FILE: table_file(points_table(fitted))} | fitted._files())
    else:
        fitted.save(out)
    table, refusal = _try_summary(fitted, out) if summary else (None, None)
    print(
        table or _variables_table(fitted, horizontal=bool(peers)), fitted.disclosures_, sep="\n\n"
    )
    print(f"\nModel {(fitted._model if peers else fitted._part).run} is saved in {out}")
    _report_on(fitted, held_out, out, screening)
    if refusal:
        raise refusal


def _check_summary(estimator: Any) -> None:
    """Refuse before a long fit what would be refused after it."""
    if not hasattr(estimator, "summary"):
        raise InputError("--summary needs --guest, and --model lr, linear, poisson or scorecard.")
    if reason := estimator._why_no_summary():
        raise InputError(f"--summary is not available for this model: {reason}")


def _try_summary(model: Any, out: Path) -> tuple[str | None, Error | None]:
    """The table, or else the error, which must not cost the user the model and its report."""
    try:
        table = summary_table(model.summary())
    except Error as error:
        return None, InputError(f"The model is saved, but its summary failed. {error}")
    model.save(out)  # Its disclosures have grown.
    return table, None


def _variables_table(model: Any, *, horizontal: bool) -> str:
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


def points_table(card: vfl.HeteroScorecard) -> pd.DataFrame:
    index = pd.MultiIndex.from_tuples([("", "(base)", "")], names=card.points_.index.names)
    table = pd.concat([pd.DataFrame({"points": card.base_points_}, index), card.points_])
    return table.reindex(columns=card.points_.columns)


def _report_on(model: Any, held_out: HeldOut, folder: Path, screening: Any = None) -> None:
    """For a model that is already saved in that folder, and stays there whatever happens."""
    path = folder / REPORT_FILE
    # The model has a report even if scoring is cut short.
    write_page(model, path, _UNSCORED if held_out.wanted else _UNTESTED, screening)
    if not held_out.wanted:
        print(f"Its report is {path}. With --test-size 0.2 it would show the model's quality too.")
        return
    try:
        found = evaluate(model, held_out.parties(model))
    except Error as error:
        text = f"The model is saved, but its report lacks the test rows. {error}"
        warnings.warn(text, DataWarning, stacklevel=1)
    else:
        write_page(model, path, found, screening)
        print(f"\n{_measures(model, found)}\n")
    print(f"Its report is {path}")


def _measures(model: Any, found: Evaluation) -> str:
    against = f"{'Guest alone':>13}{'Difference':>12}  95% interval" if found.alone else ""
    lines = [f"{f'On {len(found.rows):,} test rows':24}{'Model':>10}{against}"]
    for each in comparisons(model, found):
        # Not every terminal's encoding has a raised 2.
        lines.append(f"{each.metric.name.replace('²', '2'):24}{each.level(each.joint)[0]:>10}")
        if each.alone:
            change, interval = each.difference()
            lines[-1] += f"{each.level(each.alone)[0]:>13}{change:>12}  {interval}"
    return "\n".join(lines)
