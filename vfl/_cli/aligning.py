"""`vfl align` and `vfl prepare`."""

import warnings
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

import vfl
from vfl._base.errors import DataWarning, InputError
from vfl._base.output_folders import check_aligned_files, replace_alignment
from vfl._cli.arguments import (
    Guest,
    HostIds,
    Hosts,
    Ids,
    Jobs,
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
from vfl._cli.file_parties import as_written, with_guest_on
from vfl._session.remote import AnyParty, RemoteParty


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
            help="Put ' before text that a spreadsheet would run as a formula.",
        ),
    ] = False,
    jobs: Jobs = None,
    cluster: OwnCluster = None,
    transcript: Transcript = None,
    *,
    file_options: FileOptions,
) -> None:
    """Find the rows that the parties share.

    It runs private set intersection (PSI) on the ids, and writes each local party's shared rows in
    one agreed order.
    """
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

    def local_tables(parties: list[AnyParty], rows: slice) -> list[pd.DataFrame]:
        tables = [party.table[rows] for party in parties if isinstance(party, vfl.Party)]
        if not escape_formulas:
            return tables
        return [table.map(without_formula).rename(columns=without_formula) for table in tables]

    def contents(tables: list[pd.DataFrame]) -> dict[str, bytes]:
        return {
            path.name: to_bytes(table.columns, table.to_numpy(), sheet.separator or ",")
            for (path, sheet), table in zip(sheets.items(), tables, strict=True)
        }

    earlier = check_aligned_files(out, contents(local_tables(parties, slice(0))))
    inputs = {place.resolve() for place in sources if isinstance(place, Path)}
    earlier = [name for name in earlier if (out / name).resolve() not in inputs]
    aligned = vfl.align(with_guest_on(cluster, parties), n_jobs=jobs, verbose=True)
    tables = local_tables(aligned, slice(None))
    replace_alignment(out, contents(tables), earlier)
    for path, table in zip(sheets, tables, strict=True):
        if any(map(is_formula, {*table.columns, *table.to_numpy().ravel()})):
            text = (
                f"{path} keeps cells that start with =, +, - or @, which a spreadsheet may run as "
                "formulas. Import it there as text, or give --escape-formulas."
            )
            warnings.warn(text, DataWarning, stacklevel=1)
    print(f"{len(tables[0]):,} shared rows, written to {', '.join(map(str, sheets))}")


def prepare(
    host: Annotated[str, typer.Argument(metavar="PEER:TABLE", help="A table that a peer serves.")],
    unsafe_linkable_days: Annotated[
        int,
        typer.Option(
            metavar="N",
            help="Days for which one key is reused, so that the host can tell when an id comes "
            "again. 0 deletes the key.",
        ),
    ],
    jobs: Jobs = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler for your heavy work.")
    ] = None,
    transcript: Transcript = None,
) -> None:
    """Prepare a host's table for many small jobs.

    The host's ids are blinded once, so that later jobs cost in proportion to your own ids alone.
    """
    remote = source(host)
    if not isinstance(remote, RemoteParty):
        raise InputError(f"{host!r} is not PEER:TABLE. Only a served table can be prepared.")
    seen = vfl.prepare(
        remote,
        unsafe_linkable_days=unsafe_linkable_days,
        cluster=cluster,
        n_jobs=jobs,
        verbose=True,
    )
    print(f"{host} is prepared.\n{seen}" if seen else f"No key for {host} is kept.")
