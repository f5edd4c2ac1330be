"""Puts the commands together, and turns errors and warnings into plain lines."""

import io
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

import vfl
from vfl._cli import (
    audit,
    demo,
    hosting,
    jobs,
    preparing,
    screening,
    training,
    transcripts,
    trust,
    validating,
)

# Typer's own tracebacks can print local variables, which here include keys and data.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: list[Callable[..., None]] = [
    *(demo.demo, jobs.align, screening.screen, training.train, jobs.predict, screening.stability),
    *(validating.cross_validate, preparing.prepare),
    *(trust.init, trust.trust, trust.untrust, trust.peers, hosting.serve),
    *(audit.audit, transcripts.transcript),
]
for command in _COMMANDS:
    app.command()(command)

parts = typer.Typer(no_args_is_help=True, help="Manage a host's parts of its guests' models.")
parts.command("list")(hosting.list_parts)
parts.command("show")(hosting.show_part)
parts.command("delete")(hosting.delete_part)
app.add_typer(parts, name="parts")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"vfl {vfl.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Train on other organisations' columns without anyone sharing a table."""


def _show_warning(message: Warning | str, *details: object, **more: object) -> None:
    sys.stderr.write(f"Warning: {message}\n")


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Users' names may not fit the locale.
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        warnings.simplefilter("always", UserWarning)
        try:
            app(arguments, prog_name="vfl")
        except vfl.Error as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(1)
