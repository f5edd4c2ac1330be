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
)
from vfl._cli.csv_files import as_plain_text, read_sheet, to_bytes
from vfl._cli.file_parties import as_written, for_a_model
from vfl._errors import InputError, listing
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
    """Find the rows that the parties share, and write each party's in one agreed order."""
    files = [guest, *map(Path, hosts)]
    names = party_names(files)
    keys = [ids, *[host_ids or ids] * len(hosts)]
    sheets = [read_sheet(file, key) for file, key in zip(files, keys, strict=True)]
    parties = list(map(as_written, names, sheets, keys))
    outputs = [out / f"{name}.csv" for name in names]
    protect_inputs(outputs, files)
    check_writable(outputs[0])
    tables = [party.table for party in vfl.align(parties, n_jobs=jobs, verbose=True)]
    write_files(
        {
            output: to_bytes(table.columns, table.to_numpy(), sheet.delimiter)
            for output, table, sheet in zip(outputs, tables, sheets, strict=True)
        }
    )
    print(f"{len(tables[0]):,} shared rows, written to {', '.join(map(str, outputs))}")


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
    """Train a model on the rows that the parties share, and save one part for each party."""
    names = party_names([guest, *map(Path, hosts)])
    parties = [for_a_model(names[0], read_sheet(guest, ids, [label]), ids, label)]
    for name, host in zip(names[1:], hosts, strict=True):
        parties.append(for_a_model(name, read_sheet(Path(host), host_ids or ids), host_ids or ids))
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
    print(_weights_report(fitted), fitted.disclosures_, sep="\n\n")
    print(f"\nModel {fitted._part.run} is saved in {out}")


def predict(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that train wrote.")],
    guest: Guest,
    hosts: Hosts,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file of scores to write.")],
    jobs: Jobs = None,
) -> None:
    """Score the guest's rows. Give the hosts in the order that they had in training."""
    model = vfl.load(folder).set_params(n_jobs=jobs, verbose=True)
    entries = model._part.hosts
    if len(hosts) != len(entries):
        raise InputError(
            f"The model needs a --host for each of {listing(h.name for h in entries)}."
        )
    parties = [_scoring_party(guest, model._part)]
    for entry, host in zip(entries, hosts, strict=True):
        parties.append(_scoring_party(Path(host), model._host_parts[entry.name]))
    protect_inputs([out], [guest, *map(Path, hosts), *folder.glob("*.json")])
    check_writable(out)
    probabilities = model.predict_proba(parties)
    write_files({out: _scores_file(probabilities)})
    scored = probabilities.notna().all(axis=1).sum()
    print(f"{scored:,} of {len(probabilities):,} rows scored, written to {out}")


def _scoring_party(file: Path, part: GuestPart | HostPart) -> vfl.Party:
    sheet = read_sheet(file, part.id_columns, [encoder.name for encoder in part.linear.encoders])
    return for_a_model(part.party, sheet, part.id_columns)


def _weights_report(model: vfl.HeteroLogisticRegression) -> str:
    table = pd.DataFrame(model.coef_)
    table.loc[("", "(intercept)"), :] = model.intercept_
    # Names come from users' files, and must not drive the terminal.
    table = table.rename(index=_printable, columns=_printable)
    return table.to_string(float_format="{:.6g}".format)


def _printable(name: object) -> str:
    return str(name) if str(name).isprintable() else repr(name)


def _scores_file(probabilities: pd.DataFrame) -> bytes:
    ids = probabilities.index.to_frame(index=False)
    classes = [as_plain_text(str(label)) for label in probabilities.columns]
    several = len(classes) > 2
    header = [*map(as_plain_text, ids.columns), "score", "status"]
    if several:
        header += ["class", *(f"score_{label}" for label in probabilities.columns)]
    rows = []
    for key, scores in zip(ids.to_numpy(), probabilities.to_numpy(), strict=True):
        row: list[object] = list(map(as_plain_text, key))
        if pd.isna(scores[0]):
            row += ["", "missing_at_host"]
        elif several:
            row += [scores.max(), "ok", classes[scores.argmax()], *scores]
        else:
            row += [scores[1], "ok"]
        rows.append(row + [""] * (len(header) - len(row)))
    return to_bytes(header, rows, ",")
