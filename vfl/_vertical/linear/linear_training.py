"""Train any linear model on aligned rows: plan, then solve by cross-products or by passes.

This module sends nothing of its own. A factorization machine runs it too, for its start.
"""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import numpy as np

from vfl._base.arrays import Matrix
from vfl._base.checkpoints import Resumption, Slot, announce_checkpoint, fingerprint
from vfl._base.floors import Floors
from vfl._base.progress import Progress
from vfl._data.columns import Cells
from vfl._ml.problems import Problems
from vfl._vertical.job import forecast
from vfl._vertical.job.checkpoints import GuestCheckpoint, HostCheckpoint
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.leverage import check_exposure, check_label
from vfl._vertical.job.parts import LinearPart
from vfl._vertical.job.preparation import Choices
from vfl._vertical.job.shared_rows import SharedRows
from vfl._vertical.linear.collinearity import CollinearityError
from vfl._vertical.linear.final_weights import Solution
from vfl._vertical.linear.iterative_training import guest_iterate, host_iterate
from vfl._vertical.linear.planning import Agreement, Terms, guest_plan, host_plan
from vfl._vertical.linear.quadratic_training import guest_solve, host_solve
from vfl_crypto.channel import Channel
from vfl_crypto.workers import Workers


@dataclass(frozen=True, repr=False)
class Table:
    """A party's columns, and the rows of them to train on."""

    party: str
    columns: dict[str, Cells]
    rows: SharedRows
    derived: bool = False
    """Whether another model made these columns from the user's."""

    def choices(self, groups: Matrix, floors: Floors) -> Choices:
        return Choices(self.party, self.columns, self.rows, groups, floors, derived=self.derived)


def linear_terms(
    problems: Problems,
    penalty: float,
    floors: Floors,
    key_bits: int,
    max_passes: int,
    l1_ratio: float = 0.0,
) -> Terms:
    weighted = problems.loss == "taylor" and bool((problems.weights != 1).any())
    shape = problems.count, weighted, problems.unit
    # Weights are fitted in multiples of `unit`, and the squared loss shrinks by its square.
    l2, l1 = penalty * (1 - l1_ratio), penalty * l1_ratio / problems.unit
    return Terms(problems.loss, key_bits, l2, *shape, max_passes, floors, resume="", lasso=l1)


def guest_train_linear(
    hosts: list[Channel],
    table: Table,
    labels: list[Cells],
    problems: Problems,
    terms: Terms,
    slot: Slot[GuestCheckpoint],
    workers: Workers,
    progress: Progress,
) -> tuple[Agreement, Solution]:
    """`labels` has the columns that `problems` came from, for the checkpoint's fingerprint."""
    if not len(problems.classes):
        check_label(table.party, problems.label, [problems.groups[:, -1]], terms.floors)
    if problems.loss == "poisson":
        check_exposure(table.party, problems.weights[:, 0], terms.floors)
    choices = table.choices(problems.groups, terms.floors)
    data = table.rows.fingerprint([*labels, *table.columns.values()]), choices.fingerprint()
    found = slot.read()
    resumption = Resumption.of(slot, fingerprint(data, terms.floors.without_batches()), found)
    terms = msgspec.structs.replace(terms, guest_columns=choices.flagged.features.width)
    if resumption.saved:
        terms = msgspec.structs.replace(terms, resume=resumption.saved.run)
    plan = guest_plan(hosts, terms, table.party, choices, problems)
    if found:
        passes = sum(search.passes for search in found.searches)
        announce_checkpoint(f"{passes} finished pass(es)", resumed=plan.resumed)
    widest = max(plan.guest_width, *plan.host_widths)
    forecast.announce("Training", forecast.linear(plan), plan.rows, widest, workers, progress)
    job = table.party, hosts, plan, problems
    if not terms.iterative:
        return plan, guest_solve(*job, workers, progress)
    try:
        return plan, guest_iterate(*job, table.rows, resumption, workers, progress)
    except CollinearityError:
        slot.clear()  # Resuming would end in the same way.
        raise


def host_train_linear(
    guest: Channel,
    request: Request,
    table: Table,
    terms: Terms,
    slot_of: Callable[[str], Slot[HostCheckpoint]],
    workers: Workers,
) -> tuple[str, LinearPart]:
    """Return the run's id and the host's weights. The caller clears that run's checkpoint."""
    rows, floors = len(table.rows.sorted), terms.floors
    floors.check_rows(rows)
    own_floors = floors.against(terms.vectors(terms.guest_columns))
    choices = table.choices(np.ones((rows, 1)), own_floors)
    data = table.rows.fingerprint(table.columns.values()), choices.fingerprint()
    lasso = [terms.lasso] if terms.lasso else []
    state = fingerprint(data, floors.without_batches(), terms.penalty, terms.problems, *lasso)
    earlier = slot_of(terms.resume)
    saved = Resumption.of(earlier, state, earlier.read() if terms.resume else None).saved
    can_resume = saved is not None and saved.run == terms.resume
    plan = host_plan(guest, request, terms, table.party, choices, can_resume=can_resume)
    if terms.resume and not plan.resumed:
        earlier.clear()
    if terms.iterative:
        shape = plan.guest_width, plan.max_passes, terms.problems
        floors.check_sparse_host(table.party, plan.features.unusual_cells(), *shape)
        resumption = Resumption(slot_of(plan.run), state, saved)
        return plan.run, host_iterate(guest, request, plan, table.rows, resumption, workers)
    return plan.run, host_solve(guest, request, plan, workers)
