"""`vfl align` and `vfl predict`."""

import warnings
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer
from scipy.special import expit

import vfl
from vfl._base.errors import DataWarning, InputError
from vfl._base.output_folders import check_aligned_files, replace_alignment
from vfl._base.storage import check_writable, write_files
from vfl._cli.arguments import (
    Guest,
    HostIds,
    Hosts,
    Ids,
    Jobs,
    OptionalHosts,
    OutFolder,
    OwnCluster,
    Transcript,
    file_names,
    party_names,
    protect_inputs,
    reads_files,
    source,
)
from vfl._cli.csv_files import is_formula, to_bytes, without_formula
from vfl._cli.file_options import File, FileOptions, read_files
from vfl._cli.file_parties import as_written, for_a_model
from vfl._cli.job_parties import to_score, with_guest_on
from vfl._cli.reports import amounts_file, points_file, scores_file
from vfl._horizontal.tabular.estimators import HomoEstimator
from vfl._session.remote import AnyParty, RemoteParty
from vfl._vertical.job.estimators import TabularEstimator
from vfl._vertical.scorecard.reasons import MAX_REASONS


@reads_files
def align(
    guest: Guest,
    hosts: Hosts,
    ids: Ids,
    out: OutFolder,
    host_ids: HostIds = None,
    escape_formulas: Annotated[
        bool,
        typer.Option(
            "--escape-formulas",
            help="For a spreadsheet: put ' before text that it would run as a formula.",
        ),
    ] = False,
    jobs: Jobs = None,
    cluster: OwnCluster = None,
    transcript: Transcript = None,
    *,
    file_options: FileOptions,
) -> None:
    """Find the rows that the parties share, and write each local party's in one agreed order."""
    sources = [guest, *map(source, hosts)]
    named = list(zip(party_names(sources), sources, strict=True))
    files = [
        File(name, place, host_ids if at and host_ids else ids)
        for at, (name, place) in enumerate(named)
        if isinstance(place, Path)
    ]
    read = list(zip(files, read_files(files, file_options), strict=True))
    stems = (n for n, s in zip(file_names(sources), sources, strict=True) if isinstance(s, Path))
    sheets = {out / f"{name}.csv": sheet for name, (_, sheet) in zip(stems, read, strict=True)}
    local = (as_written(file.name, sheet, file.ids) for file, sheet in read)
    parties = [place if isinstance(place, RemoteParty) else next(local) for _, place in named]
    protect_inputs(sheets, sources)

    def written(parties: list[AnyParty], rows: slice) -> list[pd.DataFrame]:
        tables = [party.table[rows] for party in parties if isinstance(party, vfl.Party)]
        if not escape_formulas:
            return tables
        return [table.map(without_formula).rename(columns=without_formula) for table in tables]

    def contents(tables: list[pd.DataFrame]) -> dict[str, bytes]:
        return {
            path.name: to_bytes(table.columns, table.to_numpy(), sheet.separator or ",")
            for (path, sheet), table in zip(sheets.items(), tables, strict=True)
        }

    earlier = check_aligned_files(out, contents(written(parties, slice(0))))
    inputs = {place.resolve() for place in sources if isinstance(place, Path)}
    earlier = [name for name in earlier if (out / name).resolve() not in inputs]
    aligned = vfl.align(with_guest_on(cluster, parties), n_jobs=jobs, verbose=True)
    tables = written(aligned, slice(None))
    replace_alignment(out, contents(tables), earlier)
    for path, table in zip(sheets, tables, strict=True):
        if any(map(is_formula, {*table.columns, *table.to_numpy().ravel()})):
            text = (
                f"{path} keeps cells that start with =, +, - or @, which a spreadsheet may run as "
                "formulas. Import it there as text, or give --escape-formulas."
            )
            warnings.warn(text, DataWarning, stacklevel=1)
    print(f"{len(tables[0]):,} shared rows, written to {', '.join(map(str, sheets))}")


@reads_files
def predict(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that train wrote.")],
    guest: Annotated[
        Path, typer.Option("--guest", "--party", metavar="FILE", help="The file to score.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file of scores to write.")],
    hosts: OptionalHosts = None,
    reasons: Annotated[
        int, typer.Option(min=0, max=MAX_REASONS, help="A scorecard's reason codes for each row.")
    ] = 0,
    jobs: Jobs = None,
    cluster: OwnCluster = None,
    transcript: Transcript = None,
    *,
    file_options: FileOptions,
) -> None:
    """Score rows. For a vertical model, give hosts' files in their order in training."""
    model = vfl.load(folder).set_params(n_jobs=jobs, verbose=True)
    if reasons and not isinstance(model, vfl.HeteroScorecard):
        raise InputError(f"--reasons needs a scorecard, and {folder} holds another model.")
    if isinstance(model, vfl.HeteroScreening):
        raise InputError(f"{folder} holds a screening. Train on it with `vfl train --select`.")
    if isinstance(model, HomoEstimator):
        if hosts:
            raise InputError(f"{folder} holds a horizontal model, which needs no --host.")
        ids, encoders = model._model.id_columns, model._model.schema.encoders
        file = File(guest.stem, guest, ids, [encoder.name for encoder in encoders])
        [sheet] = read_files([file], file_options)
        rows = for_a_model(file.name, sheet, ids, encoders=encoders)
        protect_inputs([out], [guest, folder, *folder.glob("*.json")])
        probabilities = model.predict_proba(rows)
        status = probabilities.isna().any(axis=1).map({False: "ok", True: "out_of_range"})
        _write_scores(out, scores_file(probabilities, status), status)
        return
    if not isinstance(model, TabularEstimator):
        raise InputError(f"{folder} holds a rating model. Use it from Python, with vfl.load.")
    sources = [*map(source, hosts or [])]
    parties = to_score(model, guest, sources, file_options, cluster)
    protect_inputs([out], [guest, *sources, *folder.glob("*.json")])
    check_writable(out)
    if isinstance(model, vfl.HeteroScorecard):
        scored = model._points(parties, reasons=reasons)
        scored.values.insert(0, "score", expit(model._log_odds(scored.values["points"])))
        contents = points_file(scored.values, scored.status)
    else:
        scored = model._predict(parties)
        as_file = scores_file if hasattr(model, "classes_") else amounts_file
        contents = as_file(scored.values, scored.status)
    _write_scores(out, contents, scored.status)


def _write_scores(out: Path, contents: bytes, status: pd.Series) -> None:
    write_files({out: contents})
    print(f"{(status == 'ok').sum():,} of {len(status):,} rows scored, written to {out}")
