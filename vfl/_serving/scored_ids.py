"""When each id was scored under one model, in an SQLite file beside its part.

For a model with a limit for each id, it counts scores. For one with bins it counts stability
checks, each of which is an equation in the id's bins.
"""

import contextlib
import hashlib
import sqlite3
import time
from dataclasses import dataclass
from pathlib import Path

from vfl._base.errors import InputError
from vfl._base.storage import explained

_VERSION = 1
_WAIT_SECONDS = 600


@dataclass(frozen=True)
class ScoredIds:
    path: Path

    def admit(self, keys: list[bytes], most: int, days: int) -> bool:
        """Count one more score of each id, unless that would take any past `most` in `days`."""
        digests = [(hashlib.sha256(key).digest()[:16],) for key in keys]
        now = time.time()
        with explained("write", self.path):
            self.path.touch(mode=0o600)
        try:
            connection = sqlite3.connect(self.path, _WAIT_SECONDS, isolation_level=None)
            with contextlib.closing(connection) as db:
                db.execute("BEGIN IMMEDIATE")  # So that two jobs cannot spend one allowance.
                self._prepare(db)
                db.execute("DELETE FROM scores WHERE time < ?", [now - days * 86400])
                count = "SELECT count(*) FROM scores WHERE id = ?"
                if any(db.execute(count, digest).fetchone()[0] >= most for digest in digests):
                    return False
                db.executemany("INSERT INTO scores VALUES (?, ?)", ((*d, now) for d in digests))
                db.execute("COMMIT")
        except sqlite3.Error as error:
            raise InputError(f"Cannot use {self.path}: {error}.") from None
        return True

    def _prepare(self, db: sqlite3.Connection) -> None:
        [version] = db.execute("PRAGMA user_version").fetchone()
        if version > _VERSION:
            raise InputError(f"{self.path} has format version {version}. Upgrade vfl.")
        if not version:
            db.execute("CREATE TABLE scores (id BLOB NOT NULL, time REAL NOT NULL)")
            db.execute("CREATE INDEX by_id ON scores (id)")
            db.execute("CREATE INDEX by_time ON scores (time)")
            db.execute(f"PRAGMA user_version = {_VERSION}")
