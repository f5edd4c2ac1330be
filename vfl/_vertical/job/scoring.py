"""The guest's side of a job under a fitted model, and its scores by id."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vfl._base.errors import DataWarning, InputError
from vfl._data.party import Party
from vfl._session.remote import AnyParty
from vfl._vertical.job.guest import GuestJob, Host
from vfl._vertical.job.handshake import NO_OVERLAP_CAUSES
from vfl._vertical.job.host import LocalHosting
from vfl._vertical.job.parts import BaseHostPart


@dataclass(frozen=True, repr=False)
class Scored:
    """A row for each of the guest's ids, in its order."""

    values: pd.DataFrame
    """NaN wherever the status is not `ok`."""
    status: pd.Series
    """`ok`, `missing_at_host` or `out_of_range`."""


def by_id(job: GuestJob, found: pd.DataFrame, stacklevel: int) -> Scored:
    """From a row for each shared id, in the agreed order, to one for each of the guest's."""
    guest, rows = job.party, job.rows
    if unscored := len(guest.table) - len(rows):
        hosts = " or ".join(host.name for host in job.hosts)
        causes = "" if len(rows) else f" {NO_OVERLAP_CAUSES}"
        warnings.warn(
            f"{unscored:,} of {guest.name}'s {len(guest.table):,} ids get no score, because "
            f"{hosts} lacks them.{causes}",
            DataWarning,
            stacklevel=stacklevel,
        )
    if wild := int(job.out_of_range.sum()):
        warnings.warn(
            f"{wild:,} of {guest.name}'s {len(guest.table):,} ids get no score, because a party "
            "has a value for them that is far outside its range in training (out_of_range).",
            DataWarning,
            stacklevel=stacklevel,
        )
    ids = guest._frame()[guest._id_columns].set_index(guest._id_columns).index
    status = np.full(len(ids), "missing_at_host", object)
    status[rows] = np.where(job.out_of_range, "out_of_range", "ok")
    values = found.set_axis(pd.Index(rows))[~job.out_of_range].reindex(range(len(ids)))
    return Scored(values.set_axis(ids), pd.Series(status, ids, name="status"))


def model_hosts(parties: list[AnyParty], parts: Mapping[str, BaseHostPart]) -> list[Host]:
    """A host scores where it trained, because its part of the model is there."""
    for party in parties:
        if isinstance(party, Party) != (local := party.name in parts):
            needed = "a local vfl.Party" if local else f"vfl.connect({party.name!r}, table=...)"
            raise InputError(f"The model needs {party.name} as it was in training: {needed}.")
    return [LocalHosting(p, parts[p.name]) if isinstance(p, Party) else p for p in parties]
