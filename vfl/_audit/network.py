"""Jobs against a real server on loopback, with all that they print, raise and write."""

import contextlib
import io
import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import pandas as pd

import vfl
from vfl._audit import tables
from vfl._audit.runs import Sample
from vfl._audit.sites import serving_in
from vfl._audit.tables import GUEST, LEAD, ROWS
from vfl._vertical.job import parties

TEMPORARY = "temporary"


@dataclass(repr=False)
class Traces:
    printed: io.StringIO = field(default_factory=io.StringIO)
    """Both parties' output, warnings and logging."""
    errors: list[str] = field(default_factory=list)
    """What the guest was told when a job failed at the host."""
    files: list[tuple[Path, bytes]] = field(default_factory=list)
    """Every file, also if it was replaced or removed. A path begins with its party or TEMPORARY."""
    tls_keys: list[str] = field(default_factory=list)


def _play() -> Traces:
    traces = Traces()
    with (
        tempfile.TemporaryDirectory(prefix="vfl-audit-") as name,
        _keeping_files(Path(name), traces),
        _keeping_output(traces.printed),
    ):
        _run_jobs(Path(name), traces)
    return traces


def _run_jobs(folder: Path, traces: Traces) -> None:
    guest, host = tables.by_columns(tables.people())
    *clients, served = tables.by_rows(tables.people(3 * ROWS), ROWS, ROWS, ROWS)
    lists = host.table.assign(**{tables.NAME_MARK: pd.Series([[tables.WORD_MARK]] * ROWS)})
    offered = {"columns": host, "rows": served, "unusable": vfl.Party(LEAD, lists, "id")}

    # The host has so few columns that its scores would be withheld.
    with serving_in(folder, offered, "limits.unsafe_without_approval = true") as sites:
        remote = sites.remote
        traces.tls_keys += [home.identity().key for home in (sites.guest, sites.host)]
        model = vfl.HeteroLogisticRegression(max_iter=1, n_jobs=1, verbose=True)
        model.fit([guest, remote("columns")]).save(folder / GUEST / "model")
        model.predict([guest, remote("columns")])
        vfl.prepare(remote("columns"), unsafe_linkable_days=1, n_jobs=1)
        with model.scorer([remote("columns")]) as scorer:
            scorer.predict(guest.table[:1])
        vfl.HomoLogisticRegression(max_iter=2, n_jobs=1).fit([*clients, remote("rows")])

        def fail(table: str) -> None:
            try:
                model.fit([guest, remote(table)])
            except vfl.Error as error:
                traces.errors.append(str(error))

        fail("unusable")
        fail("absent")
        # A fault in a library, whose text quotes the data.
        with mock.patch.object(parties, "read_features", side_effect=ValueError(host.table)):
            fail("columns")


@contextlib.contextmanager
def _keeping_output(output: io.StringIO) -> Iterator[None]:
    root, handler = logging.getLogger(), logging.StreamHandler(output)
    level = root.level
    with (
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        root.addHandler(handler)
        root.setLevel(logging.DEBUG)
        try:
            yield
        finally:
            root.removeHandler(handler)
            root.setLevel(level)
    output.writelines(f"{warning.message}\n" for warning in caught or ())


@contextlib.contextmanager
def _keeping_files(folder: Path, traces: Traces) -> Iterator[None]:
    def keep(name: Any) -> None:
        path = Path(os.fsdecode(name))
        if path.is_relative_to(folder) and path.is_file():
            traces.files.append((path.relative_to(folder), path.read_bytes()))

    def keeping(act: Callable[..., None]) -> Callable[..., None]:
        def kept(*paths: Any, **options: Any) -> None:
            keep(paths[-1])
            act(*paths, **options)

        return kept

    (folder / TEMPORARY).mkdir()
    with (
        mock.patch.object(tempfile, "tempdir", str(folder / TEMPORARY)),
        mock.patch.object(os, "unlink", keeping(os.unlink)),
        mock.patch.object(os, "remove", keeping(os.remove)),
        mock.patch.object(os, "replace", keeping(os.replace)),
    ):
        yield
    for path in folder.rglob("*"):
        keep(path)


OVER_THE_NETWORK = Sample("over the network", _play)
