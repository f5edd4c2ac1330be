"""`vfl audit` and `vfl transcript`."""

import sys
import textwrap
import time
from pathlib import Path
from typing import Annotated

import typer

from vfl._base.errors import InputError
from vfl._base.storage import check_writable, write_files
from vfl._cli.arguments import Jobs
from vfl._cli.printing import printable
from vfl._net.handshake import PROTOCOL
from vfl._session.session import process_count
from vfl._transcripts.files import opened
from vfl._transcripts.reading import UNDECLARED, Read, read_view, summarise_transcript

_LONGEST_VALUE = 300


def audit(
    json: Annotated[
        Path | None,
        typer.Option("--json", metavar="FILE", help="Also write every finding there, as JSON."),
    ] = None,
    only: Annotated[
        str,
        typer.Option(metavar="TEXT", help="Check only the claims or samples whose name has this."),
    ] = "",
    jobs: Jobs = None,
) -> None:
    """Check the privacy claims against real messages.

    It runs each protocol on synthetic data, and exits with 1 if a claim fails.
    """
    from vfl._audit import auditing, report  # Other commands need not load the audit.

    plan, processes = auditing.plan_for(only), process_count(jobs)
    if not plan:
        samples = "; ".join(auditing.SAMPLES)
        raise InputError(
            f"No claim or sample has {only!r} in its name. The samples are: {samples}."
        )
    if json:
        check_writable(json)
    start, findings = time.monotonic(), []
    for done, found in enumerate(auditing.audit(plan, processes), 1):
        # Not a live display: one sample takes over the output, to search it.
        print(f"Checked {done} of {len(plan)}: {found[0].sample}", file=sys.stderr)
        findings += found
    outcome = report.Report.of(findings, time.monotonic() - start, complete=not only)
    outcome.show()
    if json:
        write_files({json: outcome.to_json()})
    if not outcome.passed:
        raise typer.Exit(1)


def transcript(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file that --transcript wrote.")],
    messages: Annotated[
        bool,
        typer.Option("--messages", help="First list every message, with its plaintext fields."),
    ] = False,
) -> None:
    """Summarise the messages of one party in one job.

    It lists their sizes, and what they opened to whom.
    """
    if file.is_dir():
        kept = sorted(file.glob("*.transcript"))
        latest = f"It has {len(kept):,}, and the latest is {kept[-1]}." if kept else "It has none."
        raise InputError(f"{file} is a folder. Name one transcript in it. {latest}")
    with opened(file) as (header, crossings):
        party = printable(header.party)
        print(
            f"{party}'s view of a job of {header.started:%Y-%m-%d %H:%M} UTC, under vfl "
            f"{printable(header.release)}\n"
        )
        for read in read_view(crossings, header.protocol) if messages else ():
            print(_line(read))
    table = summarise_transcript(file).map(lambda c: printable(c) if isinstance(c, str) else c)
    if table.empty:
        print("No message crossed.")
        return
    sizes = table.drop(columns="opens").sort_values("direction", kind="stable")
    print("\n" * messages + sizes.to_string(index=False, formatters={"bytes": "{:,}".format}))
    for (direction, peer), rows in table.groupby(["direction", "peer"]):
        who = f"{party} from {peer}" if direction == "received" else f"{peer} from {party}"
        print(f"\nOpened to {who}, in {rows['bytes'].sum():,} bytes:")
        for text in filter(None, rows["opens"]):
            print(textwrap.fill(text, 96, initial_indent="  - ", subsequent_indent="    "))
    if (table["form"] == UNDECLARED).any():
        later = " A later release wrote it: upgrade vfl." * (header.protocol > PROTOCOL)
        print(f"\nThis job has a message that is not declared.{later}", file=sys.stderr)
        raise typer.Exit(1)


def _line(read: Read) -> str:
    crossing = read.crossing
    fields = (
        f"{name}=" + (f"({len(value):,} bytes)" if isinstance(value, bytes) else ascii(value))
        for name, value in read.fields.items()
    )
    direction = f"{'from' if crossing.received else 'to'} {crossing.peer}:"
    return printable(" ".join([direction, read.tag, *(text[:_LONGEST_VALUE] for text in fields)]))
