"""`Federation`: training a torch module with one coordinator, and unlearning from it."""

import contextlib
import copy
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from sklearn.exceptions import ConvergenceWarning

from vfl._base.arguments import real, seed, whole
from vfl._base.checkpoints import fingerprint
from vfl._base.disclosures import Disclosures
from vfl._base.errors import DataWarning, InputError
from vfl._base.progress import Progress
from vfl._horizontal.jobs import COORDINATOR, Plan, Protection, coordinating
from vfl._horizontal.leakage import disclosures
from vfl._horizontal.neural.agreement import announcement, check_shapes
from vfl._horizontal.neural.config import MAX_COUNT, check_strategy
from vfl._horizontal.neural.estimator import (
    Clients,
    CoordinatedEstimator,
    checked_rate,
    local_learners,
    local_name,
)
from vfl._horizontal.neural.leakage import after_unlearning, module_figures
from vfl._horizontal.neural.learner import ModuleLearner
from vfl._horizontal.neural.loss_probes import loss_facts
from vfl._horizontal.neural.rounds import RoundRunner, State, as_table, cohort_size
from vfl._horizontal.neural.trainer import Data
from vfl._horizontal.neural.unlearning.head import no_head
from vfl._horizontal.neural.unlearning.protocol import MeanHeads, gather_heads
from vfl._horizontal.neural.unlearning.request import check_no_budget
from vfl._horizontal.neural.unlearning_harm import kept_classes, warn_if_harmed
from vfl._horizontal.privacy import Budget, warn_if_delta_is_large
from vfl._net.cluster.address import cluster_at


@dataclass(eq=False, repr=False, kw_only=True)
class Federation(CoordinatedEstimator):
    """Federated training of any torch module, over clients that keep their own examples.

    In each round the sampled clients train the global model locally, and the coordinator, which is
    this process, applies the average of their updates. By default it sees only their sum.

    Parameters
    ----------
    module
        The model, with its initial weights. It is copied, and never changed.
    loss
        `loss(outputs, targets)` returns the mean loss of a batch. None is cross-entropy.
    rounds, client_fraction
        The number of rounds, and the fraction of the clients, at least two, sampled in each.
    strategy
        "fedavg", "fedprox", "scaffold", "fednova" or "fedrs".
    proximal_mu
        The coefficient of FedProx's proximal term.
    restriction
        The factor by which FedRS scales the logits of the classes that a client lacks.
    batch_norm
        "averaged" treats batch normalisation like any other tensor. "pooled" computes its
        statistics over all clients' data. "local" is FedBN: each client keeps those layers.
    local_epochs, local_steps, batch_size
        How much a client trains in a round. `local_steps`, if given, replaces the epochs.
    optimizer, momentum, weight_decay
        The clients' optimiser, "sgd" or "adamw", which restarts in each round. Only "sgd" uses
        `momentum`.
    learning_rate
        The clients' learning rate, or a function that returns it for a round, counted from 1.
    gradient_clip
        The largest L2 norm of a batch's gradient. It stabilises training, and gives no privacy.
    clip_range
        The largest magnitude of any value in an update, so that the sum cannot overflow.
    server_optimizer, server_learning_rate, server_momentum
        How the coordinator applies the averaged update (FedOpt): "sgd", "momentum", "adam", "yogi"
        or "adagrad". The rate defaults to 1 for the first two, and to 0.01 for the others.
    aggregation, key_bits
        How updates are summed: "secure" (secure aggregation by pairwise masks), "paillier" with a
        key of `key_bits`, "ckks", or "plain", which shows the coordinator every update.
    threshold
        The fewest clients in any sum. It must exceed half of a round's clients, and defaults to
        just over two thirds.
    privacy
        A `vfl.DP` budget for the whole fit. At record level, the clients train by DP-SGD.
    unsafe_share_models
        With remote clients, True accepts that without `privacy` they can reconstruct the local
        clients' examples. A remote client says the same for its own, in `serve`.
    checkpoint
        A folder in which `fit` saves each round, and from which it resumes.
    device, cluster
        The torch device of this process, and the address of a Dask scheduler on whose workers the
        local clients train instead.
    random_state
        Seeds the sampling of clients and, without `privacy`, the batches and dropout.
    n_jobs, verbose
        The worker processes for "paillier", and whether to show progress on standard error.

    Attributes
    ----------
    module_
        The trained copy, in evaluation mode. Under FedBN its normalisation is untrained, and it
        warns if it is run: use `client_module` or `adapt_batch_norm`.
    history_
        A DataFrame of each round's clients, loss, clipped fraction, validation scores and cost.
    epsilon_
        The most that any client has spent of the privacy budget, or infinity without one.
    disclosures_
        What the coordinator and each client learned, as sentences by party.
    """

    checkpoint: str | os.PathLike[str] | None = None
    cluster: str | None = None

    def fit(
        self,
        clients: Clients,
        validation: Data | None = None,
        *,
        on_round: Callable[[int, torch.nn.Module], object] | None = None,
    ) -> Self:
        """Train the module, and return this estimator.

        Parameters
        ----------
        clients
            A list, or a dict by name, of datasets, tuples of tensors and remote parties from
            `vfl.connect`. An example is `(inputs, ..., target)`, or a dict for a `Transformer`.
        validation
            The coordinator's own data, scored after each round. No privacy budget protects it.
        on_round
            Called as `on_round(round, module)` after each round. The module is in evaluation mode,
            and the next round overwrites it.
        """
        if not (on_round is None or callable(on_round)):
            raise InputError("on_round must be a function of the round and the module.")
        rounds = whole("rounds", self.rounds, 1, MAX_COUNT)
        rates = self._learning_rates(rounds)
        with self._job(clients, validation) as (runner, local, progress):
            coordinator = runner.coordinator
            state: State = coordinator.restore(State) or runner.start(rounds)
            if state.unlearned:
                raise InputError(
                    "fit would bring back what was unlearned from this checkpoint. Start from the "
                    "unlearned module, without the forgotten data, in another folder."
                )
            runner.upgrade_checkpoint(state, rounds)
            coordinator.save(state)
            if len(state.history) >= rounds:
                text = (
                    f"Nothing is trained: the checkpoint has {len(state.history)} rounds already."
                )
                warnings.warn(text, DataWarning, stacklevel=2)
            warn_if_delta_is_large(coordinator.join.budget, state.examples)
            tick = progress.stage("Training")
            for rate in rates[len(state.history) :]:
                runner.config = self._config(rate)
                if not runner.run_one(state):
                    break
                coordinator.save(state)
                tick(len(state.history) / rounds)
                if on_round:
                    on_round(len(state.history), runner.trainer.module.eval())
            runner.final_weights(state)
            runner.finish()

        layer = next((learner.head.layer for learner in local.values() if learner.head), None)
        self._keep_results(runner, local, state, layer)
        if len(state.history) < rounds:
            text = f"The privacy budget ran out after {len(state.history)} of {rounds} rounds."
            warnings.warn(text, ConvergenceWarning, stacklevel=2)
        self._warn_if_clipped(self.history_)
        return self

    def unlearn(
        self,
        requesters: Iterable[object] | str | None = None,
        *,
        clients: Clients | None = None,
        alpha: float | None = None,
        beta: float = 1.0,
    ) -> Self:
        """Replace `module_` by a copy that hides what `Forgettable` clients ask to forget (FedAU).

        Only the last layer changes, so this hides predictions and erases nothing. Requests add up:
        a later call applies the earlier ones too, with its own `alpha` and `beta`. It warns if the
        copy no longer predicts a class that the local clients keep.

        Parameters
        ----------
        requesters
            The names of local clients, by default all that are `Forgettable`. A remote client
            asks for itself, with `serve(..., unlearn=True)`.
        clients
            The clients as given to `fit`, required if and only if there is a `checkpoint`. Their
            stored heads are then aggregated like updates, so `fit` may have run in another
            process, and every remote client must be serving.
        alpha
            The weight of the trained layer in its mix with the heads that forget samples or a
            client. For samples it defaults to 0.1. For a client it defaults to the largest
            value, from 0.1 up, at which 99% of that client's examples lose their label.
        beta
            The factor by which a head that forgets a class is multiplied before it is subtracted.
        """
        alpha = None if alpha is None else real("alpha", alpha, 0, 1)
        beta = real("beta", beta, 0, 1e6)
        check_no_budget(Budget.of(self.privacy))
        if bool(self.checkpoint) != (clients is not None):
            raise InputError("Pass clients= to unlearn if, and only if, there is a checkpoint.")
        if clients is None:
            self._require_fitted("unlearn")
            heads = self._local_heads(requesters)
            self.module_ = copy.deepcopy(self._trained)
            trained = heads.apply(self.module_, alpha, beta)
        else:
            # Checked first, since opening a job would create the folder.
            if not Path(self.checkpoint or "", f"{COORDINATOR}.json").exists():
                raise InputError(f"{self.checkpoint} has no checkpoint of a fit to unlearn from.")
            with self._job(clients, None) as (runner, local, _):
                forgettable = [name for name, learner in local.items() if learner.is_forgettable]
                for name in _requesters(requesters, local, forgettable):
                    local[name].asks = True
                if not (state := runner.coordinator.restore(State)):
                    raise InputError("The checkpoint is of a fit that stopped before training.")
                runner.final_weights(state)
                heads = gather_heads(runner.coordinator, runner.trainer.weights)
                trained = heads.apply(runner.trainer.module, alpha, beta)
                state.unlearned = True
                runner.coordinator.save(state)
                runner.finish()
            self._keep_results(runner, local, state, heads.layer)
        self.disclosures_ = after_unlearning(self._disclosed, heads)
        warn_if_harmed(self._kept, heads, trained, self.module_)
        return self

    def _learning_rates(self, rounds: int) -> list[float]:
        """Evaluate the whole schedule first, so that a bad last rate wastes no training."""
        if not callable(rate := self.learning_rate):
            return [checked_rate(rate)] * rounds
        return [checked_rate(rate(n), f"learning_rate({n})") for n in range(1, rounds + 1)]

    @contextlib.contextmanager
    def _job(
        self, clients: Clients, validation: Data | None
    ) -> Iterator[tuple[RoundRunner, dict[str, ModuleLearner], Progress]]:
        config, server = self._config(*self._learning_rates(1)), self._server_optimizer()
        protection = Protection.of(self)
        check_strategy(config, protection.budget)
        trainer = self._new_trainer()
        members = self._members(clients, self._new_trainer(), can_unlearn=True)
        cohort = cohort_size(real("client_fraction", self.client_fraction, 1e-9, 1), len(members))
        held_out = None if validation is None else trainer.dataset("validation", validation)
        shape, folder = trainer.shape(), Path(self.checkpoint) if self.checkpoint else None
        local = local_learners(members)
        facts = {"loss": loss_facts(trainer), "module": trainer.module_facts} if folder else {}
        plan = Plan(
            "federation",
            protection,
            cohort,
            fingerprint(config, server, cohort, shape),
            folder,
            clusters=dict.fromkeys(local, cluster_at(self.cluster)),
            announced=announcement(trainer, members.values()),
            provenance=facts,
        )
        job = coordinating(members, plan, self.n_jobs, verbose=self.verbose, stacklevel=6)
        with job as (coordinator, progress):
            check_shapes(coordinator, shape)
            run_seed = seed(self.random_state)
            runner = RoundRunner(coordinator, trainer, config, server, cohort, run_seed, held_out)
            yield runner, local, progress

    def _keep_results(
        self, runner: RoundRunner, local: dict[str, ModuleLearner], state: State, layer: int | None
    ) -> None:
        """Keep none of the clients' examples. `layer` is the one that unlearning would change."""
        self._kept = None if layer is None else kept_classes(runner.trainer, local.values(), layer)
        self._set_module(runner.trainer.weights.read(), {n: m.own for n, m in local.items()})
        self._trained, self._forgotten = self.module_, set[str]()
        self._heads = {name: m.head for name, m in local.items() if m.is_forgettable}
        figures = module_figures(runner, "round", runner.coordinator.join.budget)
        self._disclosed = disclosures(runner.coordinator, COORDINATOR, figures)
        self.disclosures_ = Disclosures(self._disclosed)
        self.history_, self.epsilon_ = as_table(state.history), runner.coordinator.epsilon

    def _local_heads(self, requesters: object) -> MeanHeads:
        """The heads of those clients, and of all that asked in earlier calls."""
        names, heads = self._forgotten | _requesters(requesters, self._clients, self._heads), []
        for name in sorted(names):
            if not (head := self._heads.get(name)):
                raise no_head(name)
            heads.append(head)
        self._forgotten = names
        return MeanHeads.of(heads)


def _requesters(given: object, local: Collection[str], forgettable: Iterable[str]) -> set[str]:
    """The names that `given` stands for: one, several, or for None every `Forgettable` client."""
    if given is None:
        return set(forgettable)
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    return {local_name(name, local) for name in names}
