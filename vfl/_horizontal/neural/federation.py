"""`Federation`, as its user calls it."""

import contextlib
import copy
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from vfl._base.arguments import real, seed, whole
from vfl._base.checkpoints import fingerprint
from vfl._base.disclosures import Disclosures
from vfl._base.errors import DataWarning, InputError
from vfl._base.progress import Progress
from vfl._horizontal.codec import pack
from vfl._horizontal.jobs import COORDINATOR, Plan, Protection, coordinating
from vfl._horizontal.membership import Aggregation
from vfl._horizontal.neural.agreement import announcement
from vfl._horizontal.neural.config import MAX_COUNT, BatchNorm, Optimizer, Strategy, check_sound
from vfl._horizontal.neural.disclosures import module_disclosures
from vfl._horizontal.neural.learner import Final, ModuleLearner
from vfl._horizontal.neural.loss_probes import loss_facts
from vfl._horizontal.neural.members import Clients, as_members, check_shapes
from vfl._horizontal.neural.outcome import Outcome, asking
from vfl._horizontal.neural.rounds import Kind, RoundRunner, State, as_table, warn_if_clipped
from vfl._horizontal.neural.settings import config_of, rates_of, server_of, trainer_of, unused_copy
from vfl._horizontal.neural.trainer import Data, Device, Loss
from vfl._horizontal.neural.unlearning.harm import kept_classes, warn_if_harmed
from vfl._horizontal.neural.unlearning.protocol import MeanHeads, gather_heads
from vfl._horizontal.neural.unlearning.request import check_no_budget
from vfl._horizontal.privacy import DP, Budget, warn_if_delta_is_large
from vfl._net.cluster.address import cluster_at


class Federation(BaseEstimator):
    """Trains any torch module over clients that each keep their own examples.

    Parameters
    ----------
    module
        The model at its starting weights. It is copied, and never changed.
    loss
        `loss(outputs, targets)`, the mean over a batch. None is cross-entropy.
    rounds, client_fraction
        How many rounds, and the share of the clients that each one takes.
    strategy
        "fedavg", "fedprox" (with `proximal_mu`), "scaffold", "fednova" or "fedrs" (with
        `restriction`, the factor on the logits of classes that a client lacks).
    batch_norm
        "averaged" like any other tensor; "pooled", for the statistics of the joined data; or
        "local", which is FedBN: each client keeps those layers, and `client_module` has them.
    local_epochs, local_steps, batch_size
        A client's work in a round. `local_steps`, if given, replaces the epochs.
    optimizer, learning_rate, momentum, weight_decay, gradient_clip
        The clients' optimiser, "sgd" or "adamw", which starts afresh in each round. The rate may
        be a function of the round's number, from 1.
    server_optimizer, server_learning_rate, server_momentum
        How the averaged update is applied: "sgd", "momentum", "adam", "yogi" or "adagrad". The
        rate is by default 1 for the first two, and 0.01 for the others.
    aggregation, privacy, threshold, key_bits
        The protection, as for `vfl.HomoLogisticRegression`.
    clip_range
        Each value of an update is clipped to this size, so that the sum cannot wrap.
    checkpoint
        A folder. `fit` writes each round there, and goes on from what it finds there.
    device
        Where this process computes.
    cluster
        A Dask scheduler's address, as for `vfl.Party`. This process's clients then train there.
    random_state
        Repeats the choice of clients, and with no `privacy` the batches and dropout.
    n_jobs, verbose
        Worker processes for "paillier", and a progress bar on standard error.

    Attributes
    ----------
    module_
        The trained copy, in evaluation mode. Local layers are as they were at the start, so it
        warns if it is run with them.
    history_
        A DataFrame with a row for each round.
    epsilon_, disclosures_
        What was spent of the budget, or infinity with none; and what each side saw.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        *,
        loss: Loss | None = None,
        rounds: int = 10,
        client_fraction: float = 1.0,
        strategy: Strategy = "fedavg",
        proximal_mu: float = 0.01,
        restriction: float = 0.9,
        batch_norm: BatchNorm = "averaged",
        local_epochs: int = 1,
        local_steps: int | None = None,
        batch_size: int = 32,
        optimizer: Optimizer = "sgd",
        learning_rate: float | Callable[[int], float] = 0.05,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        gradient_clip: float | None = None,
        server_optimizer: Kind = "sgd",
        server_learning_rate: float | None = None,
        server_momentum: float = 0.9,
        aggregation: Aggregation = "secure",
        privacy: DP | None = None,
        threshold: int | None = None,
        key_bits: int = 2048,
        clip_range: float = 1e4,
        checkpoint: str | os.PathLike[str] | None = None,
        device: Device = "cpu",
        cluster: str | None = None,
        random_state: int | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.module = module
        self.loss = loss
        self.rounds = rounds
        self.client_fraction = client_fraction
        self.strategy = strategy
        self.proximal_mu = proximal_mu
        self.restriction = restriction
        self.batch_norm = batch_norm
        self.local_epochs = local_epochs
        self.local_steps = local_steps
        self.batch_size = batch_size
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.gradient_clip = gradient_clip
        self.server_optimizer = server_optimizer
        self.server_learning_rate = server_learning_rate
        self.server_momentum = server_momentum
        self.aggregation = aggregation
        self.privacy = privacy
        self.threshold = threshold
        self.key_bits = key_bits
        self.clip_range = clip_range
        self.checkpoint = checkpoint
        self.device = device
        self.cluster = cluster
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        clients: Clients,
        validation: Data | None = None,
        *,
        on_round: Callable[[int, torch.nn.Module], object] | None = None,
    ) -> Self:
        """Train on a list, or a dict by name, of datasets and `vfl.connect(...)` parties.

        An example is `(inputs, ..., target)`, or a dict for a `Transformer`. `validation` is this
        process's own data, which is scored after each round and which no budget protects.
        `on_round(round, module)` is called after each round, with a module in evaluation mode that
        the next round overwrites.
        """
        if not (on_round is None or callable(on_round)):
            raise InputError("on_round must be a function of the round and the module.")
        rounds = whole("rounds", self.rounds, 1, MAX_COUNT)
        rates = rates_of(self, rounds)
        with opened_job(self, clients, validation) as job:
            runner, coordinator = job.runner, job.runner.coordinator
            state: State = coordinator.restore(State) or runner.start(rounds)
            if state.unlearned:
                raise InputError(
                    "fit would bring back what was unlearned from this checkpoint. Start from the "
                    "unlearned module, without the forgotten data, in another folder."
                )
            runner.complete(state, rounds)
            coordinator.save(state)
            if len(state.history) >= rounds:
                text = (
                    f"Nothing is trained: the checkpoint has {len(state.history)} rounds already."
                )
                warnings.warn(text, DataWarning, stacklevel=2)
            warn_if_delta_is_large(coordinator.join.budget, state.examples)
            tick = job.progress.stage("Training")
            for rate in rates[len(state.history) :]:
                runner.config = config_of(self, rate)
                if not runner.run_one(state):
                    break
                coordinator.save(state)
                tick(len(state.history) / rounds)
                if on_round:
                    on_round(len(state.history), runner.trainer.module.eval())
            runner.final_weights(state)
            job.finish()

        self._keep_results(
            job, state, next((m.head.layer for m in job.local.values() if m.head), None)
        )
        if len(state.history) < rounds:
            text = f"The privacy budget ran out after {len(state.history)} of {rounds} rounds."
            warnings.warn(text, ConvergenceWarning, stacklevel=2)
        warn_if_clipped(self.history_, runner.config)
        return self

    def client_module(self, name: object) -> torch.nn.Module:
        """A copy of `module_` with the layers and counters that this client kept to itself.

        Clients in a list are named "client 1", "client 2" and so on. A remote one gets its module
        from `serve`. No budget protects what a client keeps.
        """
        return self._fitted("client_module").for_client(self.module_, name)

    def unlearn(
        self,
        requesters: Iterable[object] | str | None = None,
        *,
        clients: Clients | None = None,
        alpha: float | None = None,
        beta: float = 1.0,
    ) -> Self:
        """Replace `module_` by a copy that hides what `Forgettable` clients ask to have forgotten.

        Only the last layer changes. The others still hold what they learned, so this is no erasure.
        Requests add up: a later call keeps the earlier ones, under its own `alpha` and `beta`.
        It warns if the copy has lost a class that the clients in this process keep.

        Parameters
        ----------
        requesters
            Names of clients in this process. None is all of them that are `Forgettable`. A remote
            client asks for itself, with `serve(..., unlearn=True)`.
        clients
            With `checkpoint`, and only then: the clients as they were given to `fit`. The heads are
            then read from their checkpoints and added in a protected sum, so `fit` may have run
            in another process, and every remote client must be serving.
        alpha
            The share of the trained layer in a mix with the heads for samples or a client. None is
            0.1 for samples. For a client it is the most, from 0.1 up, at which 99% of that
            client's examples lose their label.
        beta
            The factor with which a class's head is subtracted.
        """
        alpha = None if alpha is None else real("alpha", alpha, 0, 1)
        beta = real("beta", beta, 0, 1e6)
        check_no_budget(Budget.of(self.privacy))
        if bool(self.checkpoint) != (clients is not None):
            raise InputError("unlearn takes clients= if there is a checkpoint, and only then.")
        if clients is None:
            heads = self._fitted("unlearn").heads(requesters)
            self.module_ = copy.deepcopy(self._outcome.module)
            trained = heads.apply(self.module_, alpha, beta)
        else:
            require_checkpoint(self.checkpoint)
            with opened_job(self, clients, None) as job:
                state, heads = stored_heads(job, requesters)
                trained = heads.apply(job.runner.trainer.module, alpha, beta)
                state.unlearned = True
                job.runner.coordinator.save(state)
                job.finish()
            self._keep_results(job, state, heads.layer)
        self.disclosures_ = Disclosures(
            {name: [*seen, heads.disclosure()] for name, seen in self._outcome.disclosures.items()}
        )
        warn_if_harmed(self._outcome.kept, heads, trained, self.module_)
        return self

    def _keep_results(self, job: "Job", state: State, layer: int | None) -> None:
        """`layer` is the one that unlearning would change, if any."""
        kept = (
            None if layer is None else kept_classes(job.runner.trainer, job.local.values(), layer)
        )
        self._outcome = Outcome(
            unused_copy(self, job.runner.trainer),
            job.local,
            module_disclosures(job.runner, "round"),
            kept,
        )
        self.module_ = self._outcome.module
        self.disclosures_ = Disclosures(self._outcome.disclosures)
        self.history_, self.epsilon_ = as_table(state.history), job.runner.coordinator.epsilon

    def _fitted(self, method: str) -> Outcome:
        if not hasattr(self, "_outcome"):
            raise InputError(f"Call fit before {method}.")
        return self._outcome


@dataclass(frozen=True, repr=False)
class Job:
    runner: RoundRunner
    local: dict[str, ModuleLearner]
    """The members that are in this process."""
    progress: Progress

    def finish(self) -> None:
        """Give every member the coordinator's module as it now is."""
        weights = self.runner.trainer.weights
        self.runner.coordinator.finish(pack(Final(weights.for_sending(weights.read()))))


@contextlib.contextmanager
def opened_job(model: Any, clients: Clients, validation: Data | None) -> Iterator[Job]:
    config, server = config_of(model, *rates_of(model, 1)), server_of(model)
    protection = Protection.of(model)
    check_sound(config, protection.budget)
    own, members = trainer_of(model), as_members(clients, trainer_of(model), protection.budget)
    cohort = max(2, round(real("client_fraction", model.client_fraction, 1e-9, 1) * len(members)))
    held_out = None if validation is None else own.dataset("validation", validation)
    shape, folder = own.shape(), Path(model.checkpoint) if model.checkpoint else None
    digest = fingerprint(config, server, cohort, shape)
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
        runner = RoundRunner(
            coordinator, own, config, server, cohort, seed(model.random_state), held_out
        )
        yield Job(runner, local, progress)


def require_checkpoint(folder: Any) -> None:
    """Before a job is opened, which would make the folder."""
    if not Path(folder, f"{COORDINATOR}.json").exists():
        raise InputError(f"{folder} has no checkpoint of a fit to unlearn from.")


def stored_heads(job: Job, requesters: object) -> tuple[State, MeanHeads]:
    """It leaves the coordinator's module as it was trained."""
    runner, able = job.runner, [name for name, member in job.local.items() if member.is_forgettable]
    for name in asking(requesters, job.local, able):
        job.local[name].asks = True
    if not (state := runner.coordinator.restore(State)):
        raise InputError("The checkpoint is of a fit that stopped before it had begun to train.")
    runner.final_weights(state)
    return state, gather_heads(runner.coordinator, runner.trainer.weights)
