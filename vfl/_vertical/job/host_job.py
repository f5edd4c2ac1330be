"""A host's side of any job. The same code serves a local party and a network server."""

import functools
from dataclasses import dataclass, field

import msgspec
import numpy as np

from vfl._base.errors import InputError, SharedError
from vfl._data.columns import Cells, read_features
from vfl._data.party import Party
from vfl._data.profiles import Scorable
from vfl._net.handshake import greet
from vfl._vertical.boost.parts import BoostHostPart
from vfl._vertical.boost.scoring import host_tree_scores
from vfl._vertical.boost.training import host_fit_boost
from vfl._vertical.fm.parts import FmHostPart
from vfl._vertical.fm.score_shares import host_predict
from vfl._vertical.fm.training import host_fit_fm
from vfl._vertical.job.calls import host_calls
from vfl._vertical.job.handshake import Request, host_open
from vfl._vertical.job.hosting import Hosting
from vfl._vertical.job.parts import HostPart
from vfl._vertical.job.shared_rows import SharedRows
from vfl._vertical.linear.inference.jobs import host_summarise
from vfl._vertical.linear.inference.summary_terms import LOSSES
from vfl._vertical.linear.linear_training import Table
from vfl._vertical.linear.scoring import MAX_TERM, host_out_of_range, host_score
from vfl._vertical.linear.training import host_fit_linear
from vfl._vertical.scorecard.parts import CardHostPart, ScreenHostPart
from vfl._vertical.scorecard.points import host_answer
from vfl._vertical.scorecard.screen_job import host_fit_screening
from vfl._vertical.scorecard.training import host_fit_scorecard
from vfl._vertical.svd.ratings import Ratings
from vfl._vertical.svd.training import host_fit_svd
from vfl._vertical.validation.host_side import host_validate
from vfl_crypto.channel import Channel, require
from vfl_crypto.workers import Workers
from vfl_psi.intersection import host_intersect
from vfl_psi.known_ids import host_recall
from vfl_psi.prepared import HostHalf, Keeper, host_prepare

_Scorable = HostPart | FmHostPart | BoostHostPart | CardHostPart | ScreenHostPart


@dataclass(repr=False)
class _Inputs:
    party: Party
    keys: list[bytes] = field(default_factory=list)
    columns: dict[str, Cells] = field(default_factory=dict)
    scorable: Scorable | None = None
    ratings: Ratings | None = None
    part: _Scorable | None = None
    keeper: Keeper[HostHalf] | None = None


def local_host_job(guest: Channel, hosting: Hosting, workers: Workers) -> None:
    greet(guest)
    host_job(guest, guest.receive(Request), hosting, workers)


def host_job(guest: Channel, request: Request, hosting: Hosting, workers: Workers) -> None:
    inputs = host_open(guest, request, lambda request: _admit(hosting, request))
    party, keys, columns, part = inputs.party, inputs.keys, inputs.columns, inputs.part
    run_job = functools.partial(host_job, guest, workers=workers)
    if request.action == "connect":
        host_calls(guest, request, hosting.call, run_job)
        return
    if request.action == "prepare":
        assert inputs.keeper
        host_prepare(guest, keys, inputs.keeper, workers)
        return
    intersect = functools.partial(host_intersect, workers=workers, keeper=inputs.keeper)
    match = host_recall if request.known else intersect
    rows = match(
        guest,
        request.ids,
        keys,
        approve_matches=functools.partial(hosting.approve_matches, request),
        approve_rows=functools.partial(hosting.approve_rows, request, keys),
    )
    out_of_range = inputs.scorable.out_of_range(rows) if inputs.scorable else np.zeros(0, bool)
    if request.action == "validate":
        host_validate(guest, hosting, request, party, columns, rows, run_job)
    elif request.action == "summary":
        assert isinstance(part, HostPart | CardHostPart)
        host_summarise(guest, hosting, request, party, part, columns, rows, workers)
    elif isinstance(part, CardHostPart | ScreenHostPart):
        approve = functools.partial(hosting.approve_stability, request, keys, rows)
        host_answer(guest, request, party, part, columns, rows, out_of_range, approve)
    elif isinstance(part, HostPart):
        terms = part.terms(columns, rows)
        out_of_range |= ~np.all(np.abs(terms) <= MAX_TERM, axis=1)
        host_out_of_range(guest, out_of_range)
        host_score(guest, request, terms, out_of_range)
    elif isinstance(part, FmHostPart):
        host_out_of_range(guest, out_of_range)
        host_predict(guest, request, part.factors.terms(party.name, columns, rows), workers)
    elif isinstance(part, BoostHostPart):
        host_out_of_range(guest, out_of_range)
        host_tree_scores(guest, request, part.forest, part.forest.own_rows(columns, rows), workers)
    elif inputs.ratings is not None:
        host_fit_svd(guest, hosting, request, party, inputs.ratings, rows)
    elif request.algorithm == "fm":
        host_fit_fm(guest, hosting, request, party, keys, columns, rows, workers)
    elif request.algorithm == "boost":
        host_fit_boost(guest, hosting, request, party, keys, columns, rows, workers)
    elif request.algorithm == "screen":
        host_fit_screening(guest, hosting, request, party, columns, rows, workers)
    elif request.algorithm == "scorecard":
        host_fit_scorecard(guest, hosting, request, party, keys, columns, rows, workers)
    elif request.action == "train":
        table = Table(party.name, columns, SharedRows(keys, rows))
        host_fit_linear(guest, hosting, request, party, table, workers)


def _admit(hosting: Hosting, request: Request) -> tuple[int, _Inputs]:
    """Find whatever is wrong with the host's table before any id is sent."""
    party = hosting.admit(request)
    if request.action != "prepare" and request.id_columns != len(party._id_columns):
        message = (
            f"The guest's id has {request.id_columns} column(s) and {party.name}'s has "
            f"{len(party._id_columns)}. Both need the same id columns, in the same order."
        )
        raise InputError(message, for_peers=message)
    if request.columns and request.action in ("train", "validate"):
        party = _selected(hosting, request, party)
    inputs = _Inputs(party)
    if request.prepared:
        hosting.approve_extra(request, "prepared")
    if request.action == "summary":
        require(request.algorithm in LOSSES, "a request for a summary of another kind of model")
        hosting.approve_extra(request, "summary")
    if request.action in ("score", "summary", "connect"):
        part = hosting.find_part(request.model)
        # The policy was asked about the request's algorithm, so the model must be of that one.
        if not isinstance(part, _Scorable) or part.algorithm != request.algorithm:
            raise SharedError(f"Model {request.model} cannot be scored as {request.algorithm!r}.")
        inputs.keys, inputs.part = party._keys(), part
        binned = isinstance(part, CardHostPart | ScreenHostPart)
        require(binned or not request.stability, "a check of stability under a model with no bins")
        profile, encoders = part.profile, part.encoders
        if request.stability or request.action == "summary":
            inputs.columns = profile.read(party, encoders)
        else:
            reading = msgspec.json.encode([profile, encoders])
            inputs.scorable = party._once(reading, lambda: profile.read_to_score(party, encoders))
            inputs.columns = inputs.scorable.columns
    elif request.algorithm == "svd" or (request.action == "prepare" and party.item is not None):
        inputs.ratings = party._once("ratings", lambda: Ratings.read(party))
        inputs.keys = inputs.ratings.users
    else:
        inputs.keys = party._keys()
        if request.action in ("train", "validate"):
            inputs.columns = read_features(party)
    if request.action == "validate":
        hosting.approve_extra(request, "refits")
    if request.prepared:
        inputs.keeper = hosting.preparation(request, party, inputs.keys)
    hosting.approve_start(request)
    return len(inputs.keys), inputs


def _selected(hosting: Hosting, request: Request, party: Party) -> Party:
    """An alias is a place in the table as it was screened, which may have changed since."""
    aliases, screened = set(request.columns.split()), hosting.find_screening(request.screening)
    if not isinstance(screened, ScreenHostPart) or not aliases <= set(screened.aliases.values()):
        raise SharedError(f"Model {request.screening} is not a screening of those columns.")
    chosen = screened.selection(party, aliases)
    if len(aliases) < len(party._feature_names()):
        hosting.approve_extra(request, "selection")
        hosting.approve_columns(len(aliases))
    return chosen
