"""A host's side of a cross-validation, once the ids are matched."""

import functools
from collections.abc import Callable

from vfl._base.arrays import Rows
from vfl._data.columns import Cells
from vfl._data.party import Party
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.hosting import Hosting
from vfl._vertical.job.refits import host_agree, host_refit
from vfl._vertical.validation.folds import width
from vfl_crypto.channel import Channel


def host_validate(
    guest: Channel,
    hosting: Hosting,
    request: Request,
    party: Party,
    columns: dict[str, Cells],
    rows: Rows,
    run_job: Callable[[Request, Hosting], None],
) -> None:
    own_width = width(columns.values(), rows, party._floors)
    approve = functools.partial(hosting.approve_refits, request)
    refits = host_agree(guest, len(rows), party._floors, own_width, approve)
    host_refit(guest, refits, rows, hosting.refit, run_job)
