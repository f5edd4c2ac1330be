"""A host's side of a whole job. The same code serves a local party and a network server."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from vfl._columns import Cells, read_features
from vfl._errors import InputError, SharedError
from vfl._party import Party
from vfl._vertical.checkpoints import HostCheckpoint, Resumption, Slot
from vfl._vertical.parts import HostPart
from vfl._vertical.preparation import Choices
from vfl._vertical.protocols.exact_training import host_train_exact
from vfl._vertical.protocols.final_weights import host_finish
from vfl._vertical.protocols.handshake import Request, host_open
from vfl._vertical.protocols.planning import host_plan, host_terms
from vfl._vertical.protocols.scoring import MAX_TERM, host_score
from vfl._vertical.protocols.taylor_training import host_train_taylor
from vfl._vertical.shared_rows import SharedRows, fingerprint
from vfl_crypto.channel import Channel
from vfl_crypto.workers import Workers
from vfl_psi.diffie_hellman import Rows, host_intersect


class Hosting(Protocol):
    """A host's tables, rules and storage, as one guest meets them. Any method may refuse."""

    def admit(self, request: Request) -> Party: ...
    def approve_start(self, request: Request) -> None: ...
    def approve_matches(self, request: Request, count: int) -> None: ...
    def approve_rows(self, request: Request, rows: Rows) -> None: ...
    def checkpoint(self, run: str) -> Slot[HostCheckpoint]: ...
    def find_part(self, run: str) -> HostPart: ...
    def keep_part(self, part: HostPart) -> None: ...


@dataclass(repr=False)
class LocalHosting:
    """A party in the guest's own process, whose results stay in memory."""

    party: Party
    part: HostPart | None = None
    checkpoint_path: Path | None = None
    rows: Rows | None = None

    @property
    def name(self) -> str:
        return self.party.name

    def admit(self, request: Request) -> Party:
        return self.party

    def approve_start(self, request: Request) -> None:
        """A local host has no policy."""

    def approve_matches(self, request: Request, count: int) -> None:
        """A local host has no policy."""

    def approve_rows(self, request: Request, rows: Rows) -> None:
        self.rows = rows

    def checkpoint(self, run: str) -> Slot[HostCheckpoint]:
        return Slot(HostCheckpoint, self.checkpoint_path)

    def find_part(self, run: str) -> HostPart:
        assert self.part is not None
        return self.part

    def keep_part(self, part: HostPart) -> None:
        self.part = part


@dataclass(frozen=True, repr=False)
class _Inputs:
    party: Party
    keys: list[bytes]
    columns: dict[str, Cells]
    part: HostPart | None


def host_job(guest: Channel, hosting: Hosting, workers: Workers) -> None:
    request, inputs = host_open(guest, lambda request: _admit(hosting, request))
    rows = host_intersect(
        guest,
        request.ids,
        inputs.keys,
        workers,
        approve_matches=functools.partial(hosting.approve_matches, request),
        approve_rows=functools.partial(hosting.approve_rows, request),
    )
    if request.action == "train":
        _train(guest, hosting, request, inputs, rows, workers)
    elif inputs.part is not None:
        scores = inputs.part.linear.scores(inputs.columns, rows)
        if len(wild := rows[~(np.abs(scores) <= MAX_TERM).all(axis=1)]):
            advice = f"a score passes {MAX_TERM:g}. Check that the units are as in training."
            raise InputError(
                f"{inputs.party.name}: in data row {wild.min() + 1:,}, {advice}",
                for_peers=f"In one of its rows, {advice}",
            )
        host_score(guest, request, scores)


def _admit(hosting: Hosting, request: Request) -> tuple[int, _Inputs]:
    """Find whatever is wrong with the host's table before any id is sent."""
    party = hosting.admit(request)
    if request.id_columns != len(party._id_columns):
        message = (
            f"The guest's id has {request.id_columns} column(s) and {party.name}'s has "
            f"{len(party._id_columns)}. Both need the same id columns, in the same order."
        )
        raise InputError(message, for_peers=message)
    part, columns = None, {}
    if request.action == "train":
        columns = read_features(party)
    elif request.action == "score":
        part = hosting.find_part(request.model)
        columns = part.linear.read(party)
    keys = party._keys()
    hosting.approve_start(request)
    return len(keys), _Inputs(party, keys, columns, part)


def _train(
    guest: Channel,
    hosting: Hosting,
    request: Request,
    inputs: _Inputs,
    rows: Rows,
    workers: Workers,
) -> None:
    name = inputs.party.name
    terms = host_terms(guest, inputs.party._floors)
    terms.floors.check_rows(len(rows))
    shared = SharedRows(inputs.keys, rows)
    choices = Choices(name, inputs.columns, shared, np.ones((len(rows), 1)), terms.floors)

    data = shared.fingerprint(inputs.columns.values()), choices.fingerprint()
    state = fingerprint(data, terms.floors, terms.penalty, terms.problems)
    earlier = hosting.checkpoint(terms.resume)
    saved = Resumption.of(earlier, state, earlier.read() if terms.resume else None).saved
    can_resume = saved is not None and saved.run == terms.resume
    plan = host_plan(guest, request, terms, name, choices, can_resume=can_resume)
    if terms.resume and not plan.resumed:
        earlier.clear()
    resumption = Resumption(hosting.checkpoint(plan.run), state, saved)

    if terms.sigmoid == "exact":
        linear = host_train_exact(guest, request, plan, resumption, workers)
    else:
        linear = host_train_taylor(guest, request, plan, workers)
    try:
        hosting.keep_part(HostPart(plan.run, name, guest.peer, inputs.party._id_columns, linear))
    except SharedError:
        resumption.slot.clear()  # The run's id is taken, so resuming it could never succeed.
        raise
    host_finish(guest, linear)
    resumption.slot.clear()
