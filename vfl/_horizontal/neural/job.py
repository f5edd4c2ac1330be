"""Opens a `Federation`'s job, to train or to unlearn."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vfl._base.arguments import real, seed
from vfl._base.checkpoints import fingerprint
from vfl._base.progress import Progress
from vfl._horizontal.codec import pack
from vfl._horizontal.jobs import Plan, Protection, coordinating
from vfl._horizontal.neural.agreement import announcement
from vfl._horizontal.neural.learner import Final, ModuleLearner
from vfl._horizontal.neural.loss_probes import loss_facts
from vfl._horizontal.neural.members import Clients, as_members, check_shapes
from vfl._horizontal.neural.recipe import check_sound
from vfl._horizontal.neural.rounds import Rounds
from vfl._horizontal.neural.settings import rates_of, recipe_of, server_of, workbench
from vfl._horizontal.neural.workbench import Data
from vfl._net.cluster.address import cluster_at


@dataclass(frozen=True, repr=False)
class Job:
    work: Rounds
    local: dict[str, ModuleLearner]
    """The members that are in this process."""
    progress: Progress

    def finish(self) -> None:
        """Give every member the coordinator's module as it now is."""
        weights = self.work.bench.weights
        self.work.coordinator.finish(pack(Final(weights.for_sending(weights.read()))))


@contextlib.contextmanager
def opened_job(model: Any, clients: Clients, validation: Data | None) -> Iterator[Job]:
    recipe, server = recipe_of(model, *rates_of(model, 1)), server_of(model)
    protection = Protection.of(model)
    check_sound(recipe, protection.budget)
    own, members = workbench(model), as_members(clients, workbench(model), protection.budget)
    cohort = max(2, round(real("client_fraction", model.client_fraction, 1e-9, 1) * len(members)))
    held_out = None if validation is None else own.dataset("validation", validation)
    shape, folder = own.shape(), Path(model.checkpoint) if model.checkpoint else None
    digest = fingerprint(recipe, server, cohort, shape)
    local = {name: m for name, m in members.items() if isinstance(m, ModuleLearner)}
    clusters = dict.fromkeys(local, cluster_at(model.cluster))
    announced = announcement(own, members.values())
    provenance = {"loss": loss_facts(own), "module": own.module_facts} if folder else {}
    plan = Plan(
        "federation",
        protection,
        cohort,
        digest,
        folder,
        clusters=clusters,
        announced=announced,
        provenance=provenance,
    )

    with coordinating(members, plan, model.n_jobs, verbose=model.verbose, stacklevel=6) as (
        coordinator,
        progress,
    ):
        check_shapes(coordinator, shape)
        work = Rounds(coordinator, own, recipe, server, cohort, seed(model.random_state), held_out)
        yield Job(work, local, progress)
