"""The guest's side of a whole scoring job."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd

from vfl._encoding import read_columns
from vfl._errors import DataWarning, InputError, listing
from vfl._job import running
from vfl._party import Party
from vfl._remote import AnyParty
from vfl._vertical.alignment import NO_OVERLAP_CAUSES, Host, open_job
from vfl._vertical.boost.parts import BoostGuestPart
from vfl._vertical.fm.parts import FmGuestPart
from vfl._vertical.hosting import LocalHosting
from vfl._vertical.parts import BaseHostPart, GuestPart
from vfl._vertical.protocols.boost_scores import guest_tree_scores
from vfl._vertical.protocols.fm_scores import guest_predict
from vfl._vertical.protocols.scoring import guest_score


def joint_scores(
    parties: list[AnyParty],
    model: GuestPart | FmGuestPart | BoostGuestPart,
    host_parts: Mapping[str, BaseHostPart],
    n_jobs: int | None,
    *,
    verbose: bool,
) -> pd.DataFrame:
    """A row for each of the guest's ids, in its order, with NaN where a host lacks the id."""
    by_name = {party.name: party for party in parties}
    names = [model.party, *(host.name for host in model.hosts)]
    if set(by_name) != set(names):
        raise InputError(
            f"The model was trained by {listing(names)}, and needs parties of those names, not "
            f"{listing(by_name)}."
        )
    guest = by_name[model.party]
    if not isinstance(guest, Party):
        raise InputError(f"{guest.name} is the model's guest, and must be a local vfl.Party.")
    columns = read_columns(guest, model.encoders)
    hosts = [_host(by_name[entry.name], host_parts.get(entry.name)) for entry in model.hosts]
    with running(guest.name, n_jobs, verbose=verbose) as job:
        aligned = open_job(job, guest, hosts, "score", model.algorithm, model.run)
        channels, rows = aligned.channels, aligned.rows
        if isinstance(model, FmGuestPart):
            own = model.factors.terms(guest.name, columns, rows)
            found = guest_predict(channels, own, job.workers)
        elif isinstance(model, BoostGuestPart):
            values, tick = model.forest.own_rows(columns, rows), job.progress.stage("Scoring")
            found = guest_tree_scores(channels, model.forest, values, job.workers, tick)
            found += model.base
        else:
            terms = np.column_stack(guest_score(channels, len(rows), len(model.intercept)))
            found = model.intercept + model.linear.scores(columns, rows) + model.unit * terms

    scores = np.full((len(guest.table), found.shape[1]), np.nan)
    scores[rows] = found
    if unscored := len(scores) - len(aligned.rows):
        causes = "" if len(aligned.rows) else f" {NO_OVERLAP_CAUSES}"
        warnings.warn(
            f"{unscored:,} of {guest.name}'s {len(scores):,} ids get no score, because "
            f"{' or '.join(names[1:])} lacks them.{causes}",
            DataWarning,
            stacklevel=4,
        )
    ids = guest._frame()[guest._id_columns]
    return pd.DataFrame(scores, index=ids.set_index(guest._id_columns).index)


def _host(party: AnyParty, part: BaseHostPart | None) -> Host:
    """A host scores where it trained, because its part of the model is there."""
    if isinstance(party, Party) != (part is not None):
        needed = "a local vfl.Party" if part else f"vfl.connect({party.name!r}, table=...)"
        raise InputError(f"The model needs {party.name} as it was in training: {needed}.")
    return LocalHosting(party, part) if isinstance(party, Party) else party
