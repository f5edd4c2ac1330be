"""`vfl prepare`."""

from typing import Annotated

import typer

import vfl
from vfl._base.errors import InputError
from vfl._cli.arguments import Jobs, Transcript, source
from vfl._session.remote import RemoteParty


def prepare(
    host: Annotated[str, typer.Argument(metavar="PEER:TABLE", help="A table that a peer serves.")],
    unsafe_linkable_days: Annotated[
        int,
        typer.Option(
            metavar="N",
            help="For how long the host can tell that an id has come before. 0 deletes the key.",
        ),
    ],
    jobs: Jobs = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Your own Dask scheduler.")
    ] = None,
    transcript: Transcript = None,
) -> None:
    """Blind a host's ids once, so that later jobs cost in proportion to your own."""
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
