"""`vfl train`."""

import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
import typer

import vfl
from vfl._cli.arguments import Guest, HostIds, Hosts, Ids, Jobs, OutFolder, party_names, source
from vfl._cli.csv_files import read_sheet
from vfl._cli.file_parties import for_a_model
from vfl._cli.reports import weights_table
from vfl._errors import DataWarning, InputError
from vfl._remote import AnyParty
from vfl._storage import check_writable
from vfl._vertical.labels import MAX_CLASSES
from vfl._vertical.model_folder import GUEST_FILE

_MODELS: dict[str, Any] = {
    "lr": vfl.HeteroLogisticRegression,
    "linear": vfl.HeteroLinearRegression,
    "poisson": vfl.HeteroPoissonRegression,
    "fm": vfl.HeteroFMClassifier,
    "fm-regressor": vfl.HeteroFMRegressor,
}
_MOST_PRINTED = 200


def _setting(name: str, text: str, *flags: str) -> Any:
    """An option that is one of the estimators' arguments, with their defaults in its help."""
    defaults = {
        model: estimator().get_params()[name]
        for model, estimator in _MODELS.items()
        if name in estimator().get_params() and model != "fm-regressor"
    }
    values = {str(value) for value in defaults.values()}
    each = ", ".join(f"{value} for {model}" for model, value in defaults.items())
    default = (
        ""
        if values <= {"None", "False"}
        else f" Default: {each if len(values) > 1 else min(values)}."
    )
    return typer.Option(*flags, help=f"{', '.join(defaults)}: {text}{default}")


def train(
    context: typer.Context,
    guest: Guest,
    hosts: Hosts,
    ids: Ids,
    label: Annotated[str, typer.Option(metavar="COL", help="The guest's column to predict.")],
    out: OutFolder,
    model: Annotated[
        Literal["lr", "linear", "poisson", "fm", "fm-regressor"],
        typer.Option(
            help="Logistic, linear or Poisson regression, or a factorization machine for classes "
            "or for amounts. Both machines take the options marked fm."
        ),
    ] = "lr",
    c: Annotated[float | None, _setting("C", "inverse strength of the L2 penalty.", "--C")] = None,
    class_weight: Annotated[
        Literal["balanced"] | None, _setting("class_weight", "give each class the same weight.")
    ] = None,
    sigmoid: Annotated[
        Literal["exact", "taylor"] | None, _setting("sigmoid", "taylor is faster and approximate.")
    ] = None,
    max_iter: Annotated[int | None, _setting("max_iter", "the most encrypted passes.")] = None,
    alpha: Annotated[float | None, _setting("alpha", "strength of the L2 penalty.")] = None,
    exposure: Annotated[
        str | None, _setting("exposure", "the guest's column of time or size at risk.")
    ] = None,
    n_factors: Annotated[int | None, _setting("n_factors", "factors for each feature.")] = None,
    epochs: Annotated[int | None, _setting("epochs", "passes over the batches.")] = None,
    batch_size: Annotated[int | None, _setting("batch_size", "rows in a batch, from 2000.")] = None,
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
    random_state: Annotated[int | None, _setting("random_state", "seeds starting factors.")] = None,
    key_bits: Annotated[int | None, _setting("key_bits", "size of the Paillier keys.")] = None,
    host_ids: HostIds = None,
    jobs: Jobs = None,
) -> None:
    """Train a model on the shared rows. An interrupted networked job resumes when run again."""
    settings = _settings(model, context.params | {"C": c})
    sources = [guest, *map(source, hosts)]
    names, key = party_names(sources), host_ids or ids
    sheet = read_sheet(guest, ids, [label, *([exposure] if exposure else [])])
    parties: list[AnyParty] = [for_a_model(names[0], sheet, ids, label)]
    if model == "fm" and sheet.cells.get(label, pd.Series()).nunique() > MAX_CLASSES:
        model = "fm-regressor"
        text = f"{label!r} has too many values to be classes, so the model is fm-regressor."
        warnings.warn(text, DataWarning, stacklevel=1)
    for name, place in zip(names[1:], sources[1:], strict=True):
        parties.append(
            for_a_model(name, read_sheet(place, key), key) if isinstance(place, Path) else place
        )
    check_writable(out / GUEST_FILE)
    fitted = _MODELS[model](**settings, n_jobs=jobs, verbose=True).fit(parties)
    fitted.save(out)
    weights = pd.DataFrame(fitted.coef_)
    if len(weights) > _MOST_PRINTED:
        print(f"The first {_MOST_PRINTED} of {len(weights):,} weights:")
    weights = weights.head(_MOST_PRINTED).copy()
    weights.loc[("", "(intercept)"), :] = fitted.intercept_
    print(weights_table(weights), fitted.disclosures_, sep="\n\n")
    print(f"\nModel {fitted._part.run} is saved in {out}")


def _settings(model: str, options: dict[str, Any]) -> dict[str, Any]:
    arguments = {name for estimator in _MODELS.values() for name in estimator().get_params()}
    given = {name: v for name, v in options.items() if name in arguments and v is not None}
    if strays := sorted(given.keys() - _MODELS[model]().get_params().keys()):
        raise InputError(f"--{strays[0].replace('_', '-')} is not an option of --model {model}.")
    return given
