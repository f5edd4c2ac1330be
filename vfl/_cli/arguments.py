"""Options that several commands share, and the parties that they name."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from vfl._errors import InputError

Guest = Annotated[Path, typer.Option(metavar="FILE", help="The CSV file of the party with labels.")]
Hosts = Annotated[
    list[str],
    typer.Option("--host", metavar="FILE", help="A host's CSV file. Repeat for several hosts."),
]
Ids = Annotated[
    list[str], typer.Option("--id", metavar="COL", help="The id column. Repeat for a composite id.")
]
HostIds = Annotated[
    list[str] | None,
    typer.Option("--host-id", metavar="COL", help="The id column in hosts' files, if it differs."),
]
OutFolder = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")]
Jobs = Annotated[
    int | None,
    typer.Option(metavar="N", help="Worker processes. The default is one for each core."),
]


def party_names(files: list[Path]) -> list[str]:
    """Parties are named after their files, or by role if that would not tell them apart."""
    names = [Path(file.name.removesuffix(".gz")).stem for file in files]
    distinct = len({name.casefold() for name in names}) == len(names)
    if distinct and all(name.strip() and name.isprintable() for name in names):
        return names
    if len(files) == 2:
        return ["guest", "host"]
    return ["guest", *(f"host-{number}" for number in range(1, len(files)))]


def protect_inputs(outputs: Iterable[Path], inputs: list[Path]) -> None:
    for output in outputs:
        if output.exists() and any(file.exists() and output.samefile(file) for file in inputs):
            raise InputError(f"{output} is one of the inputs. Choose another --out.")
