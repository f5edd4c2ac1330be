"""All the parties of one job, from a command's files and peers."""

import dataclasses
from pathlib import Path
from typing import Any

import vfl
from vfl._base.errors import InputError, listing
from vfl._cli.arguments import Source, party_names
from vfl._cli.file_options import File, FileOptions, read_files
from vfl._cli.file_parties import for_a_model
from vfl._data.names import respelled
from vfl._net.cluster.address import Cluster
from vfl._session.remote import AnyParty, RemoteParty


def vertical(
    sources: list[Source],
    ids: list[str],
    host_ids: list[str],
    label: str,
    exposure: str | None,
    options: FileOptions,
    cluster: Cluster | None,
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
    return with_guest_on(cluster, [next(local) if isinstance(p, Path) else p for p in sources])


def horizontal(
    sources: list[Source], ids: list[str], label: str, options: FileOptions, cluster: Cluster | None
) -> list[AnyParty]:
    """A name that differs from the first file's only in case or padding is the same column."""
    named = zip(party_names(sources, horizontal=True), sources, strict=True)
    files = [File(name, place, ids, [label]) for name, place in named if isinstance(place, Path)]
    sheets, parties = read_files(files, options), []
    for file, sheet in zip(files, sheets, strict=True):
        names = respelled(list(sheet.cells.columns), sheets[0].cells.columns)
        alike = dataclasses.replace(sheet, cells=sheet.cells.set_axis(names, axis=1))
        parties.append(for_a_model(file.name, alike, ids, label))
        parties[-1]._cluster = cluster
    local = iter(parties)
    return [next(local) if isinstance(place, Path) else place for place in sources]


def to_score(
    model: Any, guest: Path, hosts: list[Source], options: FileOptions, cluster: Cluster | None
) -> list[AnyParty]:
    """A vertical model names its parties, and says how each of their columns is to be read."""
    files = [guest, *(place for place in hosts if isinstance(place, Path))]
    parts = [model._part, *model._host_parts.values()]
    if len(files) != len(parts) or len(hosts) != len(model._part.hosts):
        needed = (f"{h.name}:TABLE" if h.remote else f"{h.name}'s file" for h in model._part.hosts)
        raise InputError(f"The model needs a --host for each of {listing(needed)}.")
    parties: list[AnyParty] = [place for place in hosts if isinstance(place, RemoteParty)]
    exposure = getattr(model, "exposure", None)
    wanted = [
        File(part.party, path, part.id_columns, [*(e.name for e in part.encoders), exposure])
        for path, part in zip(files, parts, strict=True)
    ]
    for sheet, part in zip(read_files(wanted, options), parts, strict=True):
        parties.append(for_a_model(part.party, sheet, part.id_columns, encoders=part.encoders))
    return with_guest_on(cluster, parties)


def with_guest_on(cluster: Cluster | None, parties: list[AnyParty]) -> list[AnyParty]:
    """The guest is the first local party. A host's file is another party's, and stays here."""
    next(party for party in parties if isinstance(party, vfl.Party))._cluster = cluster
    return parties


def read_screening(folder: Path, out: Path) -> vfl.HeteroScreening:
    screening = vfl.load(folder)
    if not isinstance(screening, vfl.HeteroScreening):
        raise InputError(f"--select takes a folder that `vfl screen` wrote, and {folder} is none.")
    if out.exists() and out.samefile(folder):
        raise InputError(f"The model would replace the screening in {out}. Choose another --out.")
    return screening


def selected(screening: vfl.HeteroScreening, parties: list[AnyParty]) -> list[AnyParty]:
    chosen = screening.transform(parties)
    if idle := {party.name for party in parties} - {party.name for party in chosen}:
        raise InputError(f"No column of {listing(sorted(idle))} is selected. Leave out its --host.")
    return chosen
