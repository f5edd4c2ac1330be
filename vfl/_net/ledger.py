"""A party's record of what it has released, to whom and about which rows.

It is one SQLite file in the home folder. A release is recorded before it is made, so a crash or a
full disk can waste an allowance, but cannot hide a release.
"""

import contextlib
import hashlib
import sqlite3
import threading
from collections.abc import Iterator
from typing import Self

from vfl._base.errors import InputError
from vfl._base.storage import explained, make_folder
from vfl._net.home import Home

LEDGER_FILE = "ledger.sqlite"
VERSION = 1
_WAIT_SECONDS = 600
_FOR_PEERS = "It cannot use its ledger. Its operator has the details."

_TABLES = [
    # One row, once a server has read in what a home folder without a ledger had recorded.
    "CREATE TABLE takeover (time REAL NOT NULL)",
    # What each peer's jobs have used, summed by the day and by the model that they scored with.
    """CREATE TABLE usage (
        peer TEXT, day INTEGER, model TEXT, scores_per_row INTEGER NOT NULL,
        ids_probed INTEGER NOT NULL, matched INTEGER NOT NULL, unmatched INTEGER NOT NULL,
        rows_scored INTEGER NOT NULL, trainings INTEGER NOT NULL,
        PRIMARY KEY (peer, day, model)) WITHOUT ROWID""",
    # When each peer last matched a person, within the window.
    """CREATE TABLE matched (
        peer TEXT, person BLOB, day INTEGER NOT NULL, PRIMARY KEY (peer, person)) WITHOUT ROWID""",
    "CREATE INDEX matched_by_day ON matched (peer, day)",
    # The host's columns that a peer has been found to hold too.
    "CREATE TABLE held (peer TEXT, name TEXT, PRIMARY KEY (peer, name)) WITHOUT ROWID",
    # Each model that a host has been asked about: its rounding, exposure and approval.
    """CREATE TABLE models (
        number INTEGER PRIMARY KEY, peer TEXT NOT NULL, run TEXT NOT NULL,
        deviations TEXT, assessment TEXT, approval TEXT,
        has_scored INTEGER NOT NULL DEFAULT 0, UNIQUE (peer, run))""",
    # When each model was evaluated, within the window.
    "CREATE TABLE evaluations (model INTEGER NOT NULL REFERENCES models, time REAL NOT NULL)",
    "CREATE INDEX evaluations_by_model ON evaluations (model)",
    # Who has been scored under each model. An empty person stands for anyone.
    """CREATE TABLE scored (
        person BLOB, model INTEGER REFERENCES models, PRIMARY KEY (person, model)) WITHOUT ROWID""",
    # When a person was used under a model, while a policy limits how often.
    "CREATE TABLE uses (model INTEGER NOT NULL, person BLOB NOT NULL, time REAL NOT NULL)",
    "CREATE INDEX uses_by_person ON uses (model, person)",
    # Each version of a table, or of a module's examples, that a horizontal job has used.
    """CREATE TABLE table_versions (
        number INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE, marks BLOB NOT NULL)""",
    # Each way in which a version's columns have been read for exact sums, and its dithering.
    """CREATE TABLE table_readings (
        version INTEGER, number INTEGER, job TEXT NOT NULL, time REAL NOT NULL,
        dither_key BLOB NOT NULL, columns TEXT NOT NULL, PRIMARY KEY (version, number))""",
    "CREATE TABLE table_names (name TEXT, version INTEGER, PRIMARY KEY (name, version))",
    # Versions that share an id, a row or a name, both ways round and each with itself.
    "CREATE TABLE table_links (version INTEGER, other INTEGER, PRIMARY KEY (version, other))",
    # The Gaussian mechanisms that each job has run on a version.
    """CREATE TABLE dp_releases (
        version INTEGER, job TEXT, level TEXT, multiplier REAL, rate REAL, count INTEGER NOT NULL,
        PRIMARY KEY (version, job, level, multiplier, rate))""",
    # The number of sums in each question that a version has answered with no budget.
    """CREATE TABLE exact_sums (
        version INTEGER, question TEXT, job TEXT NOT NULL, time REAL NOT NULL,
        count INTEGER NOT NULL, PRIMARY KEY (version, question))""",
    # Digests of the rows, labels and cells that a party has used with each peer, as arrays.
    """CREATE TABLE digests (
        peer TEXT, role TEXT, name TEXT, data BLOB NOT NULL, PRIMARY KEY (peer, role, name))""",
    # Each different set of those rows, with the seed of its dithering.
    """CREATE TABLE data_sets (
        peer TEXT, role TEXT, series INTEGER, number INTEGER, record BLOB NOT NULL,
        PRIMARY KEY (peer, role, series, number))""",
    # The sums that jobs have opened, as a share of the party's cells.
    """CREATE TABLE opened_sums (
        peer TEXT, role TEXT, digest BLOB, kind TEXT NOT NULL, time REAL NOT NULL,
        share REAL NOT NULL, PRIMARY KEY (peer, role, digest)) WITHOUT ROWID""",
]


def person(key: bytes) -> bytes:
    """How the ledger names an id. Ids can be guessed, so the file is as private as a table."""
    return hashlib.sha256(key).digest()[:16]


class Ledger:
    """Threads take turns on one connection, and other processes may have their own."""

    def __init__(self, home: Home) -> None:
        self.path, self._lock = home.path / LEDGER_FILE, threading.RLock()
        make_folder(home.path)
        with explained("open", self.path, _FOR_PEERS):
            # SQLite gives its other files this mode too. Closing a file that this process
            # already has open would drop SQLite's locks on it.
            if not self.path.exists():
                self.path.touch(mode=0o600)
        with self._explained(), contextlib.ExitStack() as unless_ready:
            self._db = sqlite3.connect(
                self.path, _WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            unless_ready.callback(self._db.close)
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute("PRAGMA secure_delete = ON")
            self._create()
            unless_ready.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._db.close()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All of its changes are on disk when it ends, or none if it raises.

        No other one runs meanwhile, so no allowance is spent twice. One inside another is part of
        the outer one.
        """
        with self._lock, self._explained():
            if self._db.in_transaction:
                yield self._db
                return
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                yield self._db

    def _create(self) -> None:
        with self.transaction() as db:
            [version] = db.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise InputError(
                    f"{self.path} has format version {version}, and this release of vfl reads up "
                    f"to version {VERSION}. Upgrade vfl.",
                    for_peers=_FOR_PEERS,
                )
            if not version:
                for statement in [*_TABLES, f"PRAGMA user_version = {VERSION}"]:
                    db.execute(statement)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise InputError(
                f"Cannot use {self.path}: {error}. No job runs without it, and without its "
                "contents vfl would release too much. Make room on the disk, or restore the file "
                "from a backup.",
                for_peers=_FOR_PEERS,
            ) from None
