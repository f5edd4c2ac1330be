"""Unlearning from the checkpoints of an earlier `fit`, with every client taking part."""

from pathlib import Path
from typing import Any

from vfl._base.errors import InputError
from vfl._horizontal.jobs import COORDINATOR
from vfl._horizontal.neural.job import Job
from vfl._horizontal.neural.outcome import asking
from vfl._horizontal.neural.rounds import State
from vfl._horizontal.neural.unlearning.protocol import MeanHeads, gather_heads


def require_checkpoint(folder: Any) -> None:
    """Before a job is opened, which would make the folder."""
    if not Path(folder, f"{COORDINATOR}.json").exists():
        raise InputError(f"{folder} has no checkpoint of a fit to unlearn from.")


def stored_heads(job: Job, requesters: object) -> tuple[State, MeanHeads]:
    """It leaves the coordinator's module as it was trained."""
    work, able = job.work, [name for name, member in job.local.items() if member.is_forgettable]
    for name in asking(requesters, job.local, able):
        job.local[name].asks = True
    if not (state := work.coordinator.restore(State)):
        raise InputError("The checkpoint is of a fit that stopped before it had begun to train.")
    work.final_weights(state)
    return state, gather_heads(work.coordinator, work.bench.weights)
