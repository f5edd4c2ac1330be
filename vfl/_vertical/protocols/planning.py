"""Agree on a training job's settings and shape, within every party's privacy floors.

Guest learns: each host's floors, and its number of independent columns with and without flags.
Host learns:  the settings, every party's number of columns, and whether its own flags fit.
"""

import warnings
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import numpy as np

from vfl._errors import InputError, PrivacyWarning
from vfl._floors import COMFORTABLE_RARER_PER_COLUMN, COMFORTABLE_ROWS_PER_COLUMN, Floors
from vfl._vertical.labels import MAX_CLASSES, Problems
from vfl._vertical.preparation import MAX_FEATURES, Choices, Standardised
from vfl._vertical.protocols.handshake import Request, RunId
from vfl_crypto.channel import Channel, Message, pack_array, require, unpack_array

MAX_PASSES = 1000
_Width = Annotated[int, msgspec.Meta(ge=1, le=MAX_FEATURES)]


class Terms(Message, tag="train/terms/1"):
    """Guest to host."""

    sigmoid: Literal["exact", "taylor"]
    key_bits: int
    penalty: Annotated[float, msgspec.Meta(ge=0, le=1e100)]
    problems: Annotated[int, msgspec.Meta(ge=1, le=MAX_CLASSES)]
    weighted: bool
    max_passes: Annotated[int, msgspec.Meta(ge=1, le=MAX_PASSES)]
    resume: RunId
    """The run that the guest would like to continue, or empty."""


class Offer(Message, tag="train/offer/1"):
    """Host to guest."""

    plain_width: Annotated[int, msgspec.Meta(ge=0, le=MAX_FEATURES)]
    flagged_width: _Width
    floors: Floors
    can_resume: bool


class Plan(Message, tag="train/plan/1"):
    """Guest to host. The run continues if its id is the one in the terms."""

    run: RunId
    flags: bool
    widths: bytes
    """The guest's, without its intercept, and then each host's."""


@dataclass(frozen=True, repr=False)
class Agreement:
    run: str
    resumed: bool
    features: Standardised
    guest_width: int
    host_widths: list[int]


def guest_plan(
    hosts: list[Channel],
    terms: Terms,
    new_run: str,
    name: str,
    floors: Floors,
    choices: Choices,
    problems: Problems,
) -> Agreement:
    for host in hosts:
        host.send(terms)
    offers = [host.receive(Offer) for host in hosts]
    rows = len(problems.targets)
    all_floors = {name: floors} | {h.peer: o.floors for h, o in zip(hosts, offers, strict=True)}
    allowed = min(each.widest_allowed(rows, problems.rarer) for each in all_floors.values())
    options = [(choices.plain.features.width, choices.flagged.features.width)]
    options += [(offer.plain_width, offer.flagged_width) for offer in offers]
    # A host with nothing but flags keeps them, and the floors then refuse the job.
    flags = [
        flagged <= allowed or (index > 0 and plain == 0)
        for index, (plain, flagged) in enumerate(options)
    ]
    widths = [option[flag] for option, flag in zip(options, flags, strict=True)]
    widest = max(widths)
    for party, each in all_floors.items():
        each.check_columns(party, rows, widest)
        each.check_rarer_class(party, problems.label, problems.rarer, widest)

    resumed = bool(terms.resume) and all(offer.can_resume for offer in offers)
    run = terms.resume if resumed else new_run
    features = choices.take(flags=flags[0])
    _warn_if_close(rows, problems.rarer, widest)
    for host, flag in zip(hosts, flags[1:], strict=True):
        host.send(Plan(run, flag, pack_array(np.array(widths), "<u2")))
    return Agreement(run, resumed, features, widths[0], widths[1:])


def host_plan(
    guest: Channel,
    request: Request,
    terms: Terms,
    name: str,
    floors: Floors,
    choices: Choices,
    *,
    can_resume: bool,
) -> Agreement:
    """Answer `terms`, which the caller has received."""
    plain, flagged = choices.plain.features, choices.flagged.features
    if not flagged.width:
        choices.flagged.warn()
        message = f"{name} has no column that varies enough over the shared rows to train on."
        raise InputError(message, for_peers=message)
    guest.send(Offer(plain.width, flagged.width, floors, can_resume))
    plan = guest.receive(Plan)
    features = choices.take(flags=plan.flags)
    guest_width, *widths = unpack_array(plan.widths, "<u2", 1 + request.hosts).tolist()
    resumed = plan.run == terms.resume
    require(
        plan.run
        and (can_resume or not resumed)
        and widths[request.position] == features.width
        and min(widths) > 0
        and max(guest_width, *widths) <= MAX_FEATURES,
        "a plan that does not fit the offer",
    )
    floors.check_columns(name, len(features.matrix), max(guest_width, *widths))
    return Agreement(plan.run, resumed, features, guest_width, widths)


def _warn_if_close(rows: int, rarer: int, widest: int) -> None:
    if rows < COMFORTABLE_ROWS_PER_COLUMN * widest or rarer < COMFORTABLE_RARER_PER_COLUMN * widest:
        warnings.warn(
            f"For each of the widest party's {widest} columns there are {rows // widest:,} shared "
            f"rows and {rarer // widest:,} of the rarest class. Below "
            f"{COMFORTABLE_ROWS_PER_COLUMN} and {COMFORTABLE_RARER_PER_COLUMN}, the opened sums "
            "help to guess single rows. More rows or fewer columns are safer.",
            PrivacyWarning,
            stacklevel=2,
        )
