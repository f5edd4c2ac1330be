"""The guest's side of the jobs that use a scorecard's or a screening's bins on new rows."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from vfl._session.remote import AnyParty
from vfl._vertical.job.parts import BaseHostPart
from vfl._vertical.job.scoring import Scored, by_id, scoring_job
from vfl._vertical.scorecard.parts import CardGuestPart, ScreenGuestPart, drifts
from vfl._vertical.scorecard.points import guest_points, guest_stability
from vfl._vertical.scorecard.reasons import Reasons, ranked


def joint_points(
    parties: list[AnyParty],
    part: CardGuestPart,
    host_parts: Mapping[str, BaseHostPart],
    reasons: int,
    n_jobs: int | None,
    *,
    verbose: bool,
) -> Scored:
    """A row for each of the guest's ids, with its points and that many reasons."""
    with scoring_job(parties, part, host_parts, n_jobs, verbose=verbose) as scoring:
        rows = scoring.aligned.rows
        theirs, given = guest_points(scoring.aligned.channels, scoring.out_of_range, reasons)
    own = part.card.points_of(scoring.columns, rows)
    texts = [f"{part.party}: {binning.name}" for binning in part.binnings]
    candidates = [Reasons.worst(texts, own, reasons), *filter(None, given)]
    if not all(given):
        names = " and ".join(host.name for host in part.hosts)
        rest = theirs - sum(each.points.sum(axis=1) for each in given if each)
        text = f"{names}: other columns" if any(given) else names
        candidates.append(Reasons.worst([text], rest[:, None], 1))
    table = ranked(candidates, reasons)
    table.insert(0, "points", part.base_points + own.sum(axis=1) + theirs)
    return by_id(scoring, table)


def joint_stability(
    parties: list[AnyParty],
    part: CardGuestPart | ScreenGuestPart,
    host_parts: Mapping[str, BaseHostPart],
    n_jobs: int | None,
    *,
    verbose: bool,
) -> pd.Series:
    with scoring_job(
        parties, part, host_parts, n_jobs, verbose=verbose, action="stability"
    ) as scoring:
        scoring.aligned.require_rows(scoring.guest)
        theirs = guest_stability(scoring.aligned.channels)
    rows, floors = scoring.aligned.rows, scoring.guest._floors
    own = drifts(part.binnings, part.profile, scoring.columns, rows, floors)
    found = [([binning.name for binning in part.binnings], own), *theirs]
    names = [part.party, *(host.name for host in part.hosts)]
    pairs = [
        (name, label) for name, (labels, _) in zip(names, found, strict=True) for label in labels
    ]
    index = pd.MultiIndex.from_tuples(pairs, names=["party", "column"])
    return pd.Series(np.concatenate([values for _, values in found]), index, name="psi")
