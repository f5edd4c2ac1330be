"""`vfl serve` and `vfl parts`."""

import signal
import time
import warnings
from pathlib import Path
from typing import Annotated

import typer

import vfl
from vfl._base.errors import DataWarning, InputError
from vfl._cli.arguments import (
    Ids,
    SetupOptions,
)
from vfl._cli.file_options import File, FileOptions, read_files
from vfl._cli.file_parties import for_a_model
from vfl._cli.printing import summary_table, weights_table
from vfl._data.columns import read_features
from vfl._data.party import Party
from vfl._net.home import Home, check_address, check_name
from vfl._serving.part_store import PartStore

ModelId = Annotated[
    str, typer.Argument(metavar="MODEL", help="The id that `vfl parts list` shows.")
]
GuestName = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The model's guest, if several guests have that id."),
]


def serve(
    tables: Annotated[
        list[str],
        typer.Option(
            "--table", metavar="NAME=FILE", help="A file to serve as NAME. Repeat for several."
        ),
    ],
    ids: Ids,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to listen. Port 0 picks a free one.")
    ],
    item: Annotated[
        str | None,
        typer.Option(metavar="COL", help="The item column, which marks a table of ratings."),
    ] = None,
    label: Annotated[
        str | None,
        typer.Option(
            metavar="COL", help="The label column for horizontal jobs, or with --item the rating."
        ),
    ] = None,
    max_jobs: Annotated[
        int, typer.Option(min=1, max=64, help="The most jobs that run at once.")
    ] = 4,
    *,
    setup: SetupOptions,
) -> None:
    """Serve tables to trusted peers until stopped.

    policy.toml in the home folder says who may run what, and log.jsonl records each job.
    """
    from vfl._serving.server import Server  # Local jobs need not load gRPC.

    home = Home.locate()
    name = home.identity().name
    check_address(listen)
    parties = _read_tables(name, tables, ids, item, label, setup.files)
    if not home.peers():
        warnings.warn(
            "No peer is trusted yet: run `vfl trust PEER.crt`.", DataWarning, stacklevel=1
        )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Server(home, parties, listen, max_jobs, setup.jobs, setup.cluster) as server:
            offered = ", ".join(f"{table} ({len(p.table):,} rows)" for table, p in parties.items())
            print(f"{name} serves {offered} on {server.address}", flush=True)
            while True:
                time.sleep(1)
    except KeyboardInterrupt:
        print("Stopped.")


def _read_tables(
    party: str,
    arguments: list[str],
    ids: list[str],
    item: str | None,
    label: str | None,
    options: FileOptions,
) -> dict[str, Party]:
    if item is not None and label is None:
        raise InputError("A table of ratings needs --label as well as --item.")
    files: dict[str, File] = {}
    for argument in arguments:
        name, _, file = argument.partition("=")
        if not file or name in files:
            raise InputError(f"--table {argument!r} must be NAME=FILE, with a NAME not yet used.")
        check_name(name, "table")
        files[name] = File(name, Path(file).expanduser(), ids, [item, label])
    tables: dict[str, Party] = {}
    for name, sheet in zip(files, read_files(list(files.values()), options), strict=True):
        if item in sheet.cells.columns:
            tables[name] = for_a_model(party, sheet, ids, label, item)
            vfl.HeteroSVD._FAMILY.read(tables[name])
            continue
        tables[name] = for_a_model(
            party, sheet, ids, label if label in sheet.cells.columns else None
        )
        try:
            read_features(tables[name])
        except InputError as error:
            warnings.warn(f"Table {name} cannot be trained on. {error}", DataWarning, stacklevel=1)
    if item is not None and all(table.item is None for table in tables.values()):
        raise InputError(f"No table has the --item column {item!r}.")
    if label is not None and all(table.label is None for table in tables.values()):
        raise InputError(f"No table has the --label column {label!r}.")
    return tables


def list_parts() -> None:
    """List the stored parts and unfinished checkpoints."""
    lines = [
        f"{part.run}  {part.written:%Y-%m-%d %H:%M} UTC  "
        f"{'finished  ' if part.finished else 'unfinished'}  {part.guest}"
        for part in PartStore(Home.locate()).all()
    ]
    print("\n".join(lines) or "No model part is stored.")


def show_part(model: ModelId, guest: GuestName = None) -> None:
    """Show this host's weights or splits in one model.

    If the guest has asked for a summary, this host's standard errors follow.
    """
    stored = PartStore(Home.locate()).find(model, guest)[0]
    weights = stored.part().table()
    print(f"Model {model}, trained by {stored.guest}, stored {stored.written:%Y-%m-%d %H:%M} UTC")
    print(f"File: {stored.path}", weights_table(weights), sep="\n")
    if (summary := stored.summary()) is not None:
        print("\nFrom the guest's latest summary:", summary_table(summary), sep="\n")


def delete_part(model: ModelId, guest: GuestName = None) -> None:
    """Delete this host's part of a model for good.

    Its guest can then no longer score with the model.
    """
    for stored in PartStore(Home.locate()).find(model, guest):
        stored.delete()
    print(f"Deleted {stored.guest}'s model {model}.")
