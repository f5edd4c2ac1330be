"""`vfl align` and `vfl predict`."""

from pathlib import Path
from typing import Annotated

import typer

import vfl
from vfl._cli.arguments import (
    Guest,
    HostIds,
    Hosts,
    Ids,
    Jobs,
    OptionalHosts,
    OutFolder,
    Transcript,
    party_names,
    protect_inputs,
    source,
)
from vfl._cli.csv_files import read_sheet, to_bytes
from vfl._cli.file_parties import as_written, for_a_model
from vfl._cli.reports import amounts_file, scores_file
from vfl._errors import InputError, listing
from vfl._horizontal.tabular.estimators import HomoEstimator
from vfl._remote import AnyParty, RemoteParty
from vfl._storage import check_writable, write_files
from vfl._vertical.estimator import Classifier, TabularEstimator


def align(
    guest: Guest,
    hosts: Hosts,
    ids: Ids,
    out: OutFolder,
    host_ids: HostIds = None,
    jobs: Jobs = None,
    transcript: Transcript = None,
) -> None:
    """Find the rows that the parties share, and write each local party's in one agreed order."""
    sources = [guest, *map(source, hosts)]
    parties: list[AnyParty] = []
    sheets = {}
    for name, place in zip(party_names(sources), sources, strict=True):
        if isinstance(place, RemoteParty):
            parties.append(place)
        else:
            key = host_ids if parties and host_ids else ids
            sheets[out / f"{name}.csv"] = sheet = read_sheet(place, key)
            parties.append(as_written(name, sheet, key))
    protect_inputs(sheets, sources)
    for path in sheets:
        check_writable(path)
    aligned = vfl.align(parties, n_jobs=jobs, verbose=True)
    tables = [party.table for party in aligned if isinstance(party, vfl.Party)]
    write_files(
        {
            path: to_bytes(table.columns, table.to_numpy(), sheet.delimiter)
            for (path, sheet), table in zip(sheets.items(), tables, strict=True)
        }
    )
    print(f"{len(tables[0]):,} shared rows, written to {', '.join(map(str, sheets))}")


def predict(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that train wrote.")],
    guest: Annotated[
        Path, typer.Option("--guest", "--party", metavar="FILE", help="The CSV file to score.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file of scores to write.")],
    hosts: OptionalHosts = None,
    jobs: Jobs = None,
    transcript: Transcript = None,
) -> None:
    """Score rows. For a vertical model, give hosts' files in their order in training."""
    model = vfl.load(folder).set_params(n_jobs=jobs, verbose=True)
    if isinstance(model, HomoEstimator):
        if hosts:
            raise InputError(f"{folder} holds a horizontal model, which needs no --host.")
        ids, encoders = model._model.id_columns, model._model.schema.encoders
        rows = for_a_model(guest.stem, read_sheet(guest, ids, [e.name for e in encoders]), ids)
        protect_inputs([out], [guest, folder, *folder.glob("*.json")])
        write_files({out: scores_file(model.predict_proba(rows))})
        print(f"{len(rows.table):,} rows scored, written to {out}")
        return
    if not isinstance(model, TabularEstimator):
        raise InputError(f"{folder} holds a rating model. Use it from Python, with vfl.load.")
    hosts = hosts or []
    sources = list(map(source, hosts))
    files = [guest, *(place for place in sources if isinstance(place, Path))]
    parts = [model._part, *model._host_parts.values()]
    if len(files) != len(parts) or len(hosts) != len(model._part.hosts):
        needed = (f"{h.name}:TABLE" if h.remote else f"{h.name}'s file" for h in model._part.hosts)
        raise InputError(f"The model needs a --host for each of {listing(needed)}.")
    remote = [place for place in sources if isinstance(place, RemoteParty)]
    parties: list[AnyParty] = [*remote]
    exposure = getattr(model, "exposure", None)
    for file, part in zip(files, parts, strict=True):
        names = [*(encoder.name for encoder in part.encoders), *([exposure] if exposure else [])]
        sheet = read_sheet(file, part.id_columns, names)
        parties.append(for_a_model(part.party, sheet, part.id_columns))
    protect_inputs([out], [*files, *folder.glob("*.json")])
    check_writable(out)
    if isinstance(model, Classifier):
        scores = model.predict_proba(parties)
        write_files({out: scores_file(scores)})
    else:
        scores = model.predict(parties).to_frame()
        write_files({out: amounts_file(scores)})
    print(f"{scores.notna().all(axis=1).sum():,} of {len(scores):,} rows scored, written to {out}")
