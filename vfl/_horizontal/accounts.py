"""What a party's ledger holds on its horizontal jobs: the releases and exact sums of each table.

A table or a module's examples, as they stand at some time, are a version. Two versions are linked
if they share an id, a row or the name that they are served under. A version answers for what was
released from every version that it is linked to.
"""

import hashlib
import json
import math
import secrets
import sqlite3
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfl._horizontal.privacy import Budget, Ledger, Release, charged, share_of
from vfl._horizontal.rules import HorizontalRules

WINDOW_DAYS = 365
"""Over which exact sums count."""
FURTHER_READINGS = 3
"""In that window. With many, their ditherings could be averaged away."""
ROUND = "round "
"""Begins the name of a question for a regression's gradient."""
Marks = NDArray[np.uint64]
_LINKED = "version IN (SELECT other FROM table_links WHERE version = :version)"


@dataclass(frozen=True, repr=False)
class Contents:
    """What the ledger knows a version by."""

    digest: str
    marks: Marks
    """A short digest of each id and each row."""


class Cost(NamedTuple):
    """Of a question that has no budget. Its names recur only where the sums do."""

    question: str
    sums: int
    readings: Mapping[str, str] = {}
    """How it takes each column: as text, or as numbers with some bounds and codes."""
    products: tuple[str, int] | None = None
    """Of the features, if it is a round of a regression."""
    exact_rounds: float = math.inf
    """After so many in the window, such a round is answered from groups of rows."""


def marks_of(values: Iterable[bytes]) -> Marks:
    return np.frombuffer(b"".join(hashlib.sha256(value).digest()[:8] for value in values), "<u8")


@dataclass(frozen=True)
class Account:
    """One job's use of one version. Every method needs a transaction."""

    version: int
    job: str
    """Chosen by this party. A coordinator's own tables share one, and its cost counts once."""

    @classmethod
    def open(cls, db: sqlite3.Connection, contents: Contents, name: str, job: str) -> "Account":
        known = db.execute("SELECT number FROM table_versions WHERE digest = ?", [contents.digest])
        if row := known.fetchone():
            [version] = row
        else:
            version = _add_version(db, contents.digest, contents.marks)
            for other, marks in db.execute("SELECT number, marks FROM table_versions"):
                if other == version or np.isin(np.frombuffer(marks, "<u8"), contents.marks).any():
                    _link(db, version, other)
        if name:
            db.execute("INSERT OR IGNORE INTO table_names VALUES (?, ?)", [name, version])
            named = db.execute("SELECT version FROM table_names WHERE name = ?", [name])
            for [other] in named.fetchall():
                _link(db, version, other)
                # A log names only the table, so its first rows stand for those of the logged jobs.
                db.execute(
                    "UPDATE table_versions SET marks = ? WHERE number = ? AND marks = x''",
                    [contents.marks.astype("<u8").tobytes(), other],
                )
        return cls(version, job)

    def releases(self, db: sqlite3.Connection, level: str) -> Ledger:
        """Those that a guarantee at that level must cover."""
        found = db.execute(
            f"SELECT level, multiplier, rate, max(count) FROM dp_releases WHERE {_LINKED} "
            "GROUP BY job, level, multiplier, rate ORDER BY min(rowid)",
            {"version": self.version},
        )
        ledger: Ledger = ()
        for own_level, *release in found:
            if counted := at_level(Release(*release), own_level, level):
                ledger = charged(ledger, counted)
        return ledger

    def add_release(self, db: sqlite3.Connection, release: Release, level: str) -> None:
        db.execute(
            "INSERT INTO dp_releases VALUES (?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (version, job, level, multiplier, rate) "
            "DO UPDATE SET count = count + excluded.count",
            [self.version, self.job, level, release.multiplier, release.rate, release.count],
        )

    def add_sums(self, db: sqlite3.Connection, question: str, count: int) -> None:
        """A question that this version has answered before is free."""
        row = [self.version, question, self.job, time.time(), count]
        db.execute("INSERT OR IGNORE INTO exact_sums VALUES (?, ?, ?, ?, ?)", row)

    def has_answered(self, db: sqlite3.Connection, question: str) -> bool:
        found = "SELECT 1 FROM exact_sums WHERE version = ? AND question = ?"
        return bool(db.execute(found, [self.version, question]).fetchone())

    def sums(self, db: sqlite3.Connection) -> int:
        return self._in_window(db, "count")

    def rounds(self, db: sqlite3.Connection) -> int:
        return self._in_window(db, f"question LIKE '{ROUND}%'")

    def dither_key(self, db: sqlite3.Connection, readings: Mapping[str, str]) -> bytes | None:
        """One key never covers two readings of a column, since they could differ in a single row.

        The first key of all the linked versions is empty. Return None if no more may be made.
        """
        own = {"version": self.version, "job": self.job, "since": _window_start()}
        known = db.execute(
            "SELECT dither_key, columns FROM table_readings WHERE version = :version "
            "ORDER BY number",
            own,
        ).fetchall()
        further = f"SELECT DISTINCT job, number FROM table_readings WHERE {_LINKED} AND number > 0"
        earlier = f"SELECT 1 FROM exact_sums WHERE {_LINKED} AND job != :job"
        for number, (key, spelled) in enumerate(known):
            columns = json.loads(spelled)
            if all(columns.get(name, way) == way for name, way in readings.items()):
                db.execute(
                    "UPDATE table_readings SET columns = ? WHERE version = ? AND number = ?",
                    [json.dumps({**columns, **readings}), self.version, number],
                )
                return bytes(key)
        made = db.execute(f"{further} AND time > :since", own).fetchall()
        if known and len({*made, (self.job, len(known))}) > FURTHER_READINGS:
            return None
        key = secrets.token_bytes(32) if known or db.execute(earlier, own).fetchone() else b""
        row = [self.version, len(known), self.job, time.time(), key, json.dumps(readings)]
        db.execute("INSERT INTO table_readings VALUES (?, ?, ?, ?, ?, ?)", row)
        self.add_sums(db, "", 0)  # So that a version in a job that runs beside it is the second.
        return key

    def _in_window(self, db: sqlite3.Connection, term: str) -> int:
        [count] = db.execute(
            "SELECT total(most) FROM (SELECT max(count) AS most FROM ("
            f"SELECT job, sum({term}) AS count FROM exact_sums WHERE {_LINKED} AND time > :since "
            "GROUP BY job, version) GROUP BY job)",
            {"version": self.version, "since": _window_start()},
        ).fetchone()
        return int(count)


def _window_start() -> float:
    return time.time() - WINDOW_DAYS * 86_400


def at_level(release: Release, own: str, level: str) -> Release | None:
    """One row can reverse a client's contribution. No noise for a row hides a whole client."""
    if own == level:
        return release
    return Release(release.multiplier / 2, release.rate, release.count) if own == "client" else None


def add_logged_job(db: sqlite3.Connection, name: str, job: str, rules: HorizontalRules) -> None:
    """Enter a job that only a log recorded, which does not say what its budget was.

    Under `max_epsilon` it may have spent that much. Otherwise its sums may have been exact.
    """
    account = Account.open(db, Contents(f"logged {name}", np.zeros(0, np.uint64)), name, job)
    if rules.max_epsilon is None:
        account.add_sums(db, "", 0)
        return
    total = rules.total
    most = Budget(min(100, total.epsilon), total.delta, total.level, None, 0)
    account.add_release(db, share_of(most, 1), total.level)


def _add_version(db: sqlite3.Connection, digest: str, marks: Marks) -> int:
    row = [digest, marks.astype("<u8").tobytes()]
    added = db.execute("INSERT INTO table_versions (digest, marks) VALUES (?, ?)", row)
    return int(added.lastrowid or 0)


def _link(db: sqlite3.Connection, one: int, other: int) -> None:
    db.executemany("INSERT OR IGNORE INTO table_links VALUES (?, ?)", [(one, other), (other, one)])
