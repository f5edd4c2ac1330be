"""`vfl audit`."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from vfl._base.errors import InputError
from vfl._base.storage import check_writable, write_files
from vfl._cli.arguments import Jobs
from vfl._session.session import process_count


def audit(
    json: Annotated[
        Path | None,
        typer.Option("--json", metavar="FILE", help="Also write every finding to this file."),
    ] = None,
    only: Annotated[
        str,
        typer.Option(metavar="TEXT", help="Only the claims or samples with this in their name."),
    ] = "",
    jobs: Jobs = None,
) -> None:
    """Run each protocol on made data, and check the privacy claims against what crossed."""
    from vfl._audit import auditing, report  # Other commands need not load the audit.

    plan, processes = auditing.plan_for(only), process_count(jobs)
    if not plan:
        samples = "; ".join(auditing.SAMPLES)
        raise InputError(f"No claim or sample has {only!r} in its name. The samples: {samples}.")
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
