"""What a party's ledger holds on its horizontal jobs: the releases and exact sums of each table.

A table or a module's examples, as they stand at some time, are a version. Two versions are linked
if they share an id, a row or the name that they are served under. A version answers for what was
released from every version that it is linked to.
"""

import hashlib
import secrets
import sqlite3
import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vfl._horizontal.privacy import Budget, Ledger, Release, charged, share_of
from vfl._horizontal.rules import HorizontalRules

WINDOW_DAYS = 365
"""Over which exact sums count."""
Marks = NDArray[np.uint64]
_LINKED = "version IN (SELECT other FROM table_links WHERE version = :version)"


@dataclass(frozen=True, repr=False)
class Contents:
    """What the ledger knows a version by."""

    digest: str
    marks: Marks
    """A short digest of each id and each row."""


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

    def sums(self, db: sqlite3.Connection) -> int:
        [count] = db.execute(
            "SELECT total(most) FROM (SELECT max(count) AS most FROM ("
            f"SELECT job, sum(count) AS count FROM exact_sums WHERE {_LINKED} AND time > :since "
            "GROUP BY job, version) GROUP BY job)",
            {"version": self.version, "since": time.time() - WINDOW_DAYS * 86_400},
        ).fetchone()
        return int(count)

    def dither_key(self, db: sqlite3.Connection) -> bytes:
        """Empty for the first of linked versions to give exact sums. It never changes."""
        own = {"version": self.version, "job": self.job}
        earlier = f"SELECT 1 FROM exact_sums WHERE {_LINKED} AND job != :job"
        db.execute(
            "UPDATE table_versions SET dither_key = :key "
            "WHERE number = :version AND dither_key IS NULL",
            own | {"key": secrets.token_bytes(32) if db.execute(earlier, own).fetchone() else b""},
        )
        self.add_sums(db, "", 0)  # So that a version in a job that runs beside it is the second.
        found = db.execute("SELECT dither_key FROM table_versions WHERE number = :version", own)
        return bytes(found.fetchone()[0])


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
