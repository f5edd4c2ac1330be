"""Start a ledger from what a home folder without one has recorded: its log and per-id counts."""

import contextlib
import sqlite3
import time
from pathlib import Path
from typing import get_args

from vfl._base.errors import InputError
from vfl._base.storage import explained
from vfl._horizontal.accounts import add_logged_job
from vfl._horizontal.membership import Algorithm
from vfl._horizontal.rules import HorizontalRules
from vfl._net.home import Home
from vfl._net.ledger import Ledger
from vfl._serving.job_log import JobLog
from vfl._serving.releases import ANYONE, ModelRecord
from vfl._serving.usage import SCORING, Account


def take_over(ledger: Ledger, home: Home, log: JobLog) -> None:
    counts = sorted((home.path / "parts").glob("*/*.scored"))
    with ledger.transaction() as db:
        if not db.execute("SELECT 1 FROM takeover").fetchone():
            _count_log(ledger, log, HorizontalRules.of(home))
            for path in counts:
                ModelRecord.of(ledger, path.parent.name, path.stem).add_uses(_uses(path))
            db.execute("INSERT INTO takeover VALUES (?)", [time.time()])
    for path in counts:
        with explained("remove", path):
            path.unlink()


def _count_log(ledger: Ledger, log: JobLog, rules: HorizontalRules) -> None:
    scored = set()
    for entry in log.entries():
        account = Account(ledger, entry.peer, days=0)
        account.count(entry)
        if entry.event == "started" and entry.algorithm in get_args(Algorithm):
            with ledger.transaction() as db:
                add_logged_job(db, entry.table, entry.job, rules)
        if entry.event == "matched":
            account.credit(entry, entry.rows)
            if entry.rows and entry.action in SCORING and entry.scores_per_row:
                scored.add((entry.peer, entry.model))
    for peer, run in sorted(scored):  # A log names nobody.
        ModelRecord.of(ledger, peer, run).record([ANYONE])


def _uses(path: Path) -> list[tuple[bytes, float]]:
    try:
        with contextlib.closing(sqlite3.connect(path)) as db:
            [version] = db.execute("PRAGMA user_version").fetchone()
            return db.execute("SELECT id, time FROM scores").fetchall() if version else []
    except sqlite3.Error as error:
        raise InputError(f"Cannot read {path}: {error}. Restore it, or remove it.") from None
