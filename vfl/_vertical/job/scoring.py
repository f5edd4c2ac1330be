"""The guest's side of a whole scoring job."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from vfl._base.arrays import Mask
from vfl._base.errors import DataWarning, InputError, listing
from vfl._data.columns import Cells
from vfl._data.party import Party
from vfl._data.profiles import Scorable
from vfl._session.remote import AnyParty, own_name
from vfl._session.session import Job, running
from vfl._vertical.boost.parts import BoostGuestPart
from vfl._vertical.boost.scoring import guest_tree_scores
from vfl._vertical.fm.parts import FmGuestPart
from vfl._vertical.fm.score_shares import guest_predict
from vfl._vertical.job.alignment import NO_OVERLAP_CAUSES, Aligned, Host, open_job
from vfl._vertical.job.handshake import Action
from vfl._vertical.job.hosting import LocalHosting
from vfl._vertical.job.parts import BaseHostPart, GuestPart
from vfl._vertical.linear.scoring import guest_out_of_range, guest_score
from vfl._vertical.scorecard.parts import CardGuestPart, ScreenGuestPart

_Model = GuestPart | FmGuestPart | BoostGuestPart | CardGuestPart | ScreenGuestPart
_LARGEST_LOG_COUNT = 100.0


@dataclass(frozen=True, repr=False)
class Scoring:
    guest: Party
    columns: dict[str, Cells]
    aligned: Aligned
    job: Job
    hosts: list[Host]
    out_of_range: Mask
    """For each shared row, at any party."""


@dataclass(frozen=True, repr=False)
class Scored:
    """A row for each of the guest's ids, in its order."""

    values: pd.DataFrame
    """NaN wherever the status is not `ok`."""
    status: pd.Series
    """`ok`, `missing_at_host` or `out_of_range`."""


def joint_scores(
    parties: list[AnyParty],
    model: GuestPart | FmGuestPart | BoostGuestPart,
    host_parts: Mapping[str, BaseHostPart],
    n_jobs: int | None,
    *,
    verbose: bool,
) -> Scored:
    with scoring_job(parties, model, host_parts, n_jobs, verbose=verbose) as scoring:
        channels, rows, columns = scoring.aligned.channels, scoring.aligned.rows, scoring.columns
        if isinstance(model, FmGuestPart):
            own = model.factors.terms(model.party, columns, rows)
            found = guest_predict(channels, own, scoring.job.workers)
            found = model.unit * found + model.shift
        elif isinstance(model, BoostGuestPart):
            values, tick = (
                model.forest.own_rows(columns, rows),
                scoring.job.progress.stage("Scoring"),
            )
            found = guest_tree_scores(channels, model.forest, values, scoring.job.workers, tick)
            found = model.unit * (found + model.base) + model.shift
        else:
            terms = np.column_stack(
                guest_score(channels, scoring.out_of_range, len(model.intercept))
            )
            found = model.intercept + model.linear.scores(columns, rows) + model.unit * terms
    if model.algorithm == "poisson":
        overflows = (found > _LARGEST_LOG_COUNT).any(axis=1)
        scoring = replace(scoring, out_of_range=scoring.out_of_range | overflows)
    return by_id(scoring, pd.DataFrame(found))


@contextlib.contextmanager
def scoring_job(
    parties: list[AnyParty],
    model: _Model,
    host_parts: Mapping[str, BaseHostPart],
    n_jobs: int | None,
    *,
    verbose: bool,
    action: Literal["score", "stability", "summary"] = "score",
) -> Iterator[Scoring]:
    named = by_name(parties, model)
    guest = named[model.party]
    if not isinstance(guest, Party):
        raise InputError(f"{guest.name} is the model's guest, and must be a local vfl.Party.")
    if action == "score":
        own = model.profile.read_to_score(guest, model.encoders)
    else:  # These jobs are about the table as it is.
        own = Scorable(guest, model.profile.read(guest, model.encoders), {})
    hosts = model_hosts(named, model, host_parts)
    with running(guest.name, n_jobs, verbose=verbose) as job:
        asked: Action = "summary" if action == "summary" else "score"
        aligned = open_job(
            job, guest, hosts, asked, model.algorithm, model.run, stability=action == "stability"
        )
        out_of_range = own.out_of_range(aligned.rows)
        if action == "score":
            out_of_range |= guest_out_of_range(aligned.channels, len(aligned.rows))
        yield Scoring(guest, own.columns, aligned, job, hosts, out_of_range)


def guest_of(parties: list[AnyParty], model: _Model) -> AnyParty | None:
    """The name by which remote hosts know the guest serves too, whatever name the model stores."""
    hosts = {host.name for host in model.hosts}
    named = {party.name: party for party in parties if party.name not in hosts}
    return named.get(model.party) or named.get(own_name(parties) or "")


def by_name(parties: list[AnyParty], model: _Model) -> dict[str, AnyParty]:
    """Under the model's names for them."""
    guest = guest_of(parties, model)
    named = {model.party if party is guest else party.name: party for party in parties}
    names = [model.party, *(host.name for host in model.hosts)]
    if set(named) != set(names):
        raise InputError(
            f"The model was trained by {listing(names)}, and needs parties of those names, not "
            f"{listing(named)}."
        )
    return named


def model_hosts(
    named: Mapping[str, AnyParty], model: _Model, host_parts: Mapping[str, BaseHostPart]
) -> list[Host]:
    return [_host(named[entry.name], host_parts.get(entry.name)) for entry in model.hosts]


def by_id(scoring: Scoring, found: pd.DataFrame) -> Scored:
    """From a row for each shared id, in the agreed order, to one for each of the guest's."""
    guest, rows = scoring.guest, scoring.aligned.rows
    if unscored := len(guest.table) - len(rows):
        hosts = " or ".join(channel.peer for channel in scoring.aligned.channels)
        causes = "" if len(rows) else f" {NO_OVERLAP_CAUSES}"
        warnings.warn(
            f"{unscored:,} of {guest.name}'s {len(guest.table):,} ids get no score, because "
            f"{hosts} lacks them.{causes}",
            DataWarning,
            stacklevel=5,
        )
    if wild := int(scoring.out_of_range.sum()):
        warnings.warn(
            f"{wild:,} of {guest.name}'s {len(guest.table):,} ids get no score, because a party "
            "has a value for them that is far outside its range in training (out_of_range).",
            DataWarning,
            stacklevel=5,
        )
    ids = guest._frame()[guest._id_columns].set_index(guest._id_columns).index
    status = np.full(len(ids), "missing_at_host", object)
    status[rows] = np.where(scoring.out_of_range, "out_of_range", "ok")
    values = found.set_axis(pd.Index(rows))[~scoring.out_of_range].reindex(range(len(ids)))
    return Scored(values.set_axis(ids), pd.Series(status, ids, name="status"))


def _host(party: AnyParty, part: BaseHostPart | None) -> Host:
    """A host scores where it trained, because its part of the model is there."""
    if isinstance(party, Party) != (part is not None):
        needed = "a local vfl.Party" if part else f"vfl.connect({party.name!r}, table=...)"
        raise InputError(f"The model needs {party.name} as it was in training: {needed}.")
    return LocalHosting(party, part) if isinstance(party, Party) else party
