"""`Federation`, as its user calls it."""

import contextlib
import copy
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, get_args

import msgspec
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from vfl._arguments import choice, real, seed, whole
from vfl._checkpoints import fingerprint
from vfl._disclosures import Disclosures
from vfl._errors import DataWarning, InputError
from vfl._horizontal.codec import pack, unpack
from vfl._horizontal.disclosures import horizontal_disclosures
from vfl._horizontal.jobs import COORDINATOR, Member, Plan, Protection, check_names, coordinating
from vfl._horizontal.membership import Aggregation
from vfl._horizontal.neural.learner import Final, ModuleLearner, check_module
from vfl._horizontal.neural.outcome import Outcome, asking
from vfl._horizontal.neural.recipe import (
    MAX_COUNT,
    BatchNorm,
    Optimizer,
    Recipe,
    Strategy,
    check_sound,
)
from vfl._horizontal.neural.rounds import Record, Rounds, State
from vfl._horizontal.neural.server_optimizers import Kind, ServerOptimizer
from vfl._horizontal.neural.unlearning.protocol import MeanHeads, gather_heads
from vfl._horizontal.neural.unlearning.request import Forgettable, check_no_budget, unwrapped
from vfl._horizontal.neural.weights import Shape
from vfl._horizontal.neural.workbench import Data, Device, Loss, Workbench, workbench_for
from vfl._horizontal.privacy import DP, Budget, warn_if_delta_is_large
from vfl._horizontal.protocol import Coordinator
from vfl._progress import Progress
from vfl._remote import RemoteParty

Client = Data | Forgettable | RemoteParty
Clients = Sequence[Client] | Mapping[Any, Client]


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
        The clients' optimiser, "sgd" or "adamw", which starts afresh in each round.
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
    random_state
        Repeats the choice of clients, and with no `privacy` the batches and dropout.
    n_jobs, verbose
        Worker processes for "paillier", and a progress bar on standard error.

    Attributes
    ----------
    module_
        The trained copy, in evaluation mode. Local layers are as they were at the start.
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
        learning_rate: float = 0.05,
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
        with self._job(clients, validation) as (work, members, progress):
            coordinator = work.coordinator
            state: State = coordinator.restore(State) or work.start(rounds)
            if state.unlearned:
                raise InputError(
                    "fit would bring back what was unlearned from this checkpoint. Start from the "
                    "unlearned module, without the forgotten data, in another folder."
                )
            coordinator.save(state)
            if len(state.history) >= rounds:
                text = (
                    f"Nothing is trained: the checkpoint has {len(state.history)} rounds already."
                )
                warnings.warn(text, DataWarning, stacklevel=2)
            warn_if_delta_is_large(coordinator.join.budget, state.examples)
            tick = progress.stage("Training")
            while len(state.history) < rounds and work.run_one(state):
                coordinator.save(state)
                tick(len(state.history) / rounds)
                if on_round:
                    on_round(len(state.history), work.bench.module.eval())
            weights = work.final_weights(state)
            coordinator.finish(pack(Final(work.bench.weights.for_sending(weights))))

        self._keep_results(work, state, members)
        if len(state.history) < rounds:
            text = f"The privacy budget ran out after {len(state.history)} of {rounds} rounds."
            warnings.warn(text, ConvergenceWarning, stacklevel=2)
        if (clipped := self.history_["clipped"].max()) > 0:
            warnings.warn(
                f"Up to {100 * clipped:.3g}% of a round's values were clipped at "
                f"{self.clip_range:g}. Lower learning_rate if it diverges, or raise clip_range.",
                DataWarning,
                stacklevel=2,
            )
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
            heads.apply(self.module_, alpha, beta)
        else:
            heads = self._unlearn_together(clients, requesters, alpha, beta)
        self.disclosures_ = Disclosures(
            {name: [*seen, heads.disclosure()] for name, seen in self._outcome.disclosures.items()}
        )
        return self

    def _unlearn_together(
        self, clients: Clients, requesters: object, alpha: float | None, beta: float
    ) -> MeanHeads:
        nothing = InputError(f"{self.checkpoint} has no checkpoint of a fit to unlearn from.")
        if not Path(self.checkpoint or "", f"{COORDINATOR}.json").exists():
            raise nothing
        with self._job(clients, None) as (work, members, _):
            coordinator, weights = work.coordinator, work.bench.weights
            able = [name for name, member in members.items() if member.is_forgettable]
            for name in asking(requesters, members, able):
                members[name].asks = True
            if not (state := coordinator.restore(State)):
                raise nothing
            work.final_weights(state)
            means = gather_heads(coordinator, weights)
            means.apply(weights.module, alpha, beta)
            state.unlearned = True
            coordinator.save(state)
            coordinator.finish(pack(Final(weights.for_sending(weights.read()))))
        self._keep_results(work, state, members)
        return means

    @contextlib.contextmanager
    def _job(
        self, clients: Clients, validation: Data | None
    ) -> Iterator[tuple[Rounds, dict[str, ModuleLearner], Progress]]:
        """A job under way, with the members that are in this process."""
        recipe, server, protection = self._recipe(), self._server(), Protection.of(self)
        budget = protection.budget
        check_sound(recipe, budget)
        own, shared = (
            workbench_for(
                self.module,
                self.loss,
                self.device,
                private=bool(budget),
                batch_norm=self.batch_norm,
            )
            for _ in range(2)
        )
        members = as_members(clients, shared, budget)
        cohort = max(
            2, round(real("client_fraction", self.client_fraction, 1e-9, 1) * len(members))
        )
        held_out = None if validation is None else own.dataset("validation", validation)
        shape, folder = own.shape(), Path(self.checkpoint) if self.checkpoint else None
        plan = Plan(
            "federation", protection, cohort, fingerprint(recipe, server, cohort, shape), folder
        )

        with coordinating(members, plan, self.n_jobs, verbose=self.verbose, stacklevel=6) as (
            coordinator,
            progress,
        ):
            check_shapes(coordinator, shape)
            work = Rounds(
                coordinator, own, recipe, server, cohort, seed(self.random_state), held_out
            )
            yield work, {n: m for n, m in members.items() if isinstance(m, ModuleLearner)}, progress

    def _keep_results(self, work: Rounds, state: State, members: dict[str, ModuleLearner]) -> None:
        coordinator, budget = work.coordinator, work.coordinator.join.budget
        sums = "gradients in each step" if work.in_step else "updates in each round"
        unit = "examples" if budget else work.bench.weighed_by
        counted = f"the number of {unit}, and " * (not budget or budget.level == "record")
        sums = f"{counted}the {sums}" + ", with their losses" * (not budget)
        if self.batch_norm == "pooled":
            sums += ", and the count, mean and variance of each normalised layer's inputs"
        seen = horizontal_disclosures(coordinator, "its module's shape", sums)
        self._outcome = Outcome(work.bench.module.eval(), members, seen)
        self.module_, self.disclosures_ = self._outcome.module, Disclosures(seen)
        self.history_, self.epsilon_ = _history(state), coordinator.epsilon

    def _fitted(self, method: str) -> Outcome:
        if not hasattr(self, "_outcome"):
            raise InputError(f"Call fit before {method}.")
        return self._outcome

    def _recipe(self) -> Recipe:
        steps, clip = self.local_steps, self.gradient_clip
        return Recipe(
            choice("strategy", self.strategy, *get_args(Strategy)),
            choice("optimizer", self.optimizer, *get_args(Optimizer)),
            real("learning_rate", self.learning_rate, 1e-12, 1e6),
            real("momentum", self.momentum, 0, 0.999),
            real("weight_decay", self.weight_decay, 0, 1e6),
            None if clip is None else real("gradient_clip", clip, 1e-12, 1e6),
            whole("batch_size", self.batch_size, 1, MAX_COUNT),
            whole("local_epochs", self.local_epochs, 1, MAX_COUNT),
            None if steps is None else whole("local_steps", steps, 1, MAX_COUNT),
            real("proximal_mu", self.proximal_mu, 0, 1e6),
            real("restriction", self.restriction, 0, 1),
            real("clip_range", self.clip_range, 1e-9, 1e6),
        )

    def _server(self) -> ServerOptimizer:
        rate = self.server_learning_rate
        return ServerOptimizer(
            choice("server_optimizer", self.server_optimizer, *get_args(Kind)),
            None if rate is None else real("server_learning_rate", rate, 1e-12, 1e6),
            real("server_momentum", self.server_momentum, 0, 0.999),
        )


def as_members(clients: Clients, bench: Workbench, budget: Budget | None) -> dict[str, Member]:
    if isinstance(clients, Mapping):
        named = [(str(name), data) for name, data in clients.items()]
    elif isinstance(clients, list | tuple):
        named = [(f"client {number}", data) for number, data in enumerate(clients, 1)]
    else:
        raise InputError("Pass a list of clients' datasets, or a dict of them by name.")
    named = [(data.name if isinstance(data, RemoteParty) else name, data) for name, data in named]
    check_names([name for name, _ in named])
    members: dict[str, Member] = {}
    for name, data in named:
        if isinstance(data, RemoteParty):
            members[name] = data
        else:
            examples, request = unwrapped(data)
            if request:
                check_no_budget(budget)
            check_module(bench, dataset := bench.dataset(name, examples), budget)
            members[name] = ModuleLearner(name, bench, dataset, request=request)
    return members


def check_shapes(coordinator: Coordinator, own: Shape) -> None:
    for name, description in zip(coordinator.names, coordinator.descriptions, strict=True):
        theirs: Shape = unpack(description, Shape)
        if theirs.batch_norm != own.batch_norm:
            message = (
                f"{name} serves with batch_norm={theirs.batch_norm!r}, and the coordinator has "
                f"{own.batch_norm!r}. They must agree."
            )
            raise InputError(message, for_peers=message)
        if theirs != own:
            fault = "frozen parameters" if theirs.layout == own.layout else "layers or shapes"
            if theirs.settings != own.settings:
                fault = "tuning settings, labels, task or vocabulary"
            message = f"{name}'s module has other {fault} than the coordinator's."
            raise InputError(message, for_peers=message)


def _history(state: State) -> pd.DataFrame:
    rows = map(msgspec.structs.astuple, state.history)
    return pd.DataFrame(rows, columns=list(Record.__struct_fields__)).set_index("round")
