"""`vfl align`, `vfl train` and `vfl predict`."""

from pathlib import Path
from typing import Annotated, Literal

import pandas as pd
import typer

import vfl
from vfl._cli.arguments import (
    Guest,
    HostIds,
    Hosts,
    Ids,
    Jobs,
    OutFolder,
    party_names,
    protect_inputs,
    source,
)
from vfl._cli.csv_files import read_sheet, to_bytes
from vfl._cli.file_parties import as_written, for_a_model
from vfl._cli.reports import scores_file, weights_table
from vfl._errors import InputError, listing
from vfl._remote import AnyParty, RemoteParty
from vfl._storage import check_writable, write_files
from vfl._vertical.parts import GUEST_FILE, GuestPart, HostPart


def align(
    guest: Guest,
    hosts: Hosts,
    ids: Ids,
    out: OutFolder,
    host_ids: HostIds = None,
    jobs: Jobs = None,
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


def train(
    guest: Guest,
    hosts: Hosts,
    ids: Ids,
    label: Annotated[str, typer.Option(metavar="COL", help="The guest's column to predict.")],
    out: OutFolder,
    model: Annotated[Literal["lr"], typer.Option(help="lr is logistic regression.")] = "lr",
    c: Annotated[float, typer.Option("--C", help="Inverse strength of the L2 penalty.")] = 1.0,
    class_weight: Annotated[
        Literal["balanced"] | None, typer.Option(help="Give every class the same total weight.")
    ] = None,
    sigmoid: Annotated[
        Literal["exact", "taylor"], typer.Option(help="taylor is faster and approximate.")
    ] = "exact",
    key_bits: Annotated[int, typer.Option(help="Size of the Paillier keys.")] = 2048,
    max_iter: Annotated[int, typer.Option(help="The most encrypted passes for a class.")] = 200,
    host_ids: HostIds = None,
    jobs: Jobs = None,
) -> None:
    """Train a model on the shared rows. An interrupted networked job resumes when run again."""
    sources = [guest, *map(source, hosts)]
    names, key = party_names(sources), host_ids or ids
    parties: list[AnyParty] = [for_a_model(names[0], read_sheet(guest, ids, [label]), ids, label)]
    for name, place in zip(names[1:], sources[1:], strict=True):
        parties.append(
            for_a_model(name, read_sheet(place, key), key) if isinstance(place, Path) else place
        )
    check_writable(out / GUEST_FILE)
    fitted = vfl.HeteroLogisticRegression(
        C=c,
        class_weight=class_weight,
        sigmoid=sigmoid,
        key_bits=key_bits,
        max_iter=max_iter,
        n_jobs=jobs,
        verbose=True,
    ).fit(parties)
    fitted.save(out)
    weights = pd.DataFrame(fitted.coef_)
    weights.loc[("", "(intercept)"), :] = fitted.intercept_
    print(weights_table(weights), fitted.disclosures_, sep="\n\n")
    print(f"\nModel {fitted._part.run} is saved in {out}")


def predict(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that train wrote.")],
    guest: Guest,
    hosts: Hosts,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file of scores to write.")],
    jobs: Jobs = None,
) -> None:
    """Score the guest's rows. Give hosts' files in the order that they had in training."""
    model = vfl.load(folder).set_params(n_jobs=jobs, verbose=True)
    sources = list(map(source, hosts))
    files = [guest, *(place for place in sources if isinstance(place, Path))]
    parts = [model._part, *model._host_parts.values()]
    if len(files) != len(parts) or len(hosts) != len(model._part.hosts):
        needed = (f"{h.name}:TABLE" if h.remote else f"{h.name}'s file" for h in model._part.hosts)
        raise InputError(f"The model needs a --host for each of {listing(needed)}.")
    remote = [place for place in sources if isinstance(place, RemoteParty)]
    parties = [*map(_scoring_party, files, parts), *remote]
    protect_inputs([out], [*files, *folder.glob("*.json")])
    check_writable(out)
    probabilities = model.predict_proba(parties)
    write_files({out: scores_file(probabilities)})
    scored = probabilities.notna().all(axis=1).sum()
    print(f"{scored:,} of {len(probabilities):,} rows scored, written to {out}")


def _scoring_party(file: Path, part: GuestPart | HostPart) -> vfl.Party:
    sheet = read_sheet(file, part.id_columns, [encoder.name for encoder in part.linear.encoders])
    return for_a_model(part.party, sheet, part.id_columns)
