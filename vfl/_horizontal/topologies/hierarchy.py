"""`Hierarchy`, as its user calls it."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import msgspec
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from vfl._base.arguments import real, seed, whole
from vfl._base.disclosures import Disclosures
from vfl._base.errors import Error, InputError
from vfl._horizontal.codec import pack, unpack
from vfl._horizontal.jobs import Member, Plan, Protection, check_names, coordinating
from vfl._horizontal.membership import Aggregation
from vfl._horizontal.neural.agreement import announcement
from vfl._horizontal.neural.config import MAX_COUNT, BatchNorm, Optimizer
from vfl._horizontal.neural.learner import Final, ModuleLearner
from vfl._horizontal.neural.members import Clients
from vfl._horizontal.neural.outcome import Outcome
from vfl._horizontal.neural.rounds import Kind, RoundRunner, as_table, warn_if_clipped
from vfl._horizontal.neural.settings import server_of, trainer_of, unused_copy
from vfl._horizontal.neural.trainer import Data, Device, Loss, Trainer
from vfl._horizontal.neural.weights import Shape
from vfl._horizontal.privacy import DP, warn_if_delta_is_large
from vfl._horizontal.protocol import Coordinator
from vfl._horizontal.topologies.disclosures import CLOUD, cloud_disclosures, edge_disclosures
from vfl._horizontal.topologies.edge import Edge, EdgeDescription, Terms, opened_edge
from vfl._horizontal.topologies.settings import local_config, members_of
from vfl._session.remote import RemoteParty

Edges = Sequence[Clients | RemoteParty] | Mapping[Any, Clients | RemoteParty]
_Group = dict[str, Member]


class Hierarchy(BaseEstimator):
    """Trains a torch module on two levels: edges average their clients, and a cloud the edges.

    Both levels use protected sums. An edge sees sums over its own clients, and the cloud sees sums
    over the edges.

    Parameters
    ----------
    module
        The model at its starting weights. It is copied, and never changed.
    rounds, edge_rounds
        The cloud's rounds, and each edge's rounds within one of those. With 1, this is FedAvg.
    client_fraction, threshold
        The share of an edge's clients in each of its rounds, and the fewest in each of its sums.
    aggregation, key_bits
        The kind of sum, at both levels.
    privacy
        A budget. It is spent within each edge, so that it holds against the edge too.
    server_optimizer, server_learning_rate, server_momentum
        How the cloud applies the edges' averaged update. An edge takes the plain average.
    loss, strategy, batch_norm, and the rest
        As for `Federation`, but for "scaffold" and "fednova", which need one level.

    Attributes
    ----------
    module_
        The trained copy, in evaluation mode.
    history_, edge_history_
        DataFrames with a row for each cloud round, and for each round of each edge in this process.
    epsilon_, disclosures_
        The most that a client spent of the budget, or infinity with none; and what each side saw.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        *,
        loss: Loss | None = None,
        rounds: int = 10,
        edge_rounds: int = 2,
        client_fraction: float = 1.0,
        strategy: Literal["fedavg", "fedprox", "fedrs"] = "fedavg",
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
        device: Device = "cpu",
        random_state: int | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.module = module
        self.loss = loss
        self.rounds = rounds
        self.edge_rounds = edge_rounds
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
        self.device = device
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, edges: Edges, validation: Data | None = None) -> Self:
        """Be the cloud of a list, or a dict by name, of edges.

        An edge is its clients, as `Federation.fit` takes them, or the `vfl.connect(...)` of a
        machine that runs `serve_edge`. `validation` is scored after each cloud round.
        """
        terms, server, trainer = self._terms(), server_of(self), trainer_of(self)
        groups, budget = _groups(edges, trainer_of(self), terms), terms.protection.budget
        held_out = None if validation is None else trainer.dataset("validation", validation)
        repeated = seed(self.random_state)
        above = msgspec.structs.replace(terms.protection, budget=None, threshold=None)
        announced = announcement(trainer, groups.values())
        plan = Plan(
            "federation", above, len(groups), "", name=CLOUD, resumable=False, announced=announced
        )

        with (
            _opened_edges(self, groups, terms) as members,
            coordinating(members, plan, self.n_jobs, verbose=self.verbose) as (cloud, progress),
            contextlib.ExitStack() as endings,
        ):
            local = {name: edge for name, edge in members.items() if isinstance(edge, Edge)}
            for edge in local.values():
                endings.callback(edge.stopped.trip, Error("The cloud has stopped."))
            _check_edges(cloud, trainer.shape(), terms)
            runner = RoundRunner(
                cloud, trainer, terms.config, server, len(groups), repeated, held_out
            )
            state, tick = runner.start(terms.rounds), progress.stage("Training")
            warn_if_delta_is_large(budget, state.examples)
            while len(state.history) < terms.rounds and runner.run_one(state):
                if budget:
                    # An edge elsewhere keeps its own ledgers, and stays within the budget.
                    spent = [
                        local[n].coordinator.epsilon if n in local else budget.epsilon
                        for n in groups
                    ]
                    state.history[-1].epsilon = max(spent)
                tick(len(state.history) / terms.rounds)
            cloud.finish(pack(Final(trainer.weights.for_sending(runner.final_weights(state)))))

        self.history_ = as_table(state.history).rename(columns={"clients": "edges"})
        self.epsilon_ = float(self.history_["epsilon"].iloc[-1])
        self.disclosures_ = Disclosures(cloud_disclosures(runner, local, budget))
        self._keep(trainer, local, [g for g in groups.values() if isinstance(g, dict)], terms)
        warn_if_clipped(self.history_, terms.config)
        return self

    def client_module(self, name: object) -> torch.nn.Module:
        """A copy of `module_` with the layers and counters that this client kept to itself.

        Clients in lists are named "client 1", "client 2" and so on, through all the edges.
        """
        if not hasattr(self, "module_"):
            raise InputError("Call fit before client_module.")
        return self._outcome.for_client(self.module_, name)

    @contextlib.contextmanager
    def _as_edge(self, name: str, clients: Clients) -> Iterator[Edge]:
        """Be one edge, and then take the fitted attributes from it."""
        terms, trainer = self._terms(), trainer_of(self)
        group = members_of(clients, trainer_of(self), terms.protection.budget)
        check_names([name, *group])
        with opened_edge(name, group, trainer, terms, self.n_jobs) as edge:
            yield edge
        self.epsilon_ = edge.coordinator.epsilon
        self.disclosures_ = Disclosures(edge_disclosures(name, edge))
        self._keep(trainer, {name: edge}, [group], terms)

    def _terms(self) -> Terms:
        return Terms(
            local_config(self),
            Protection.of(self),
            whole("rounds", self.rounds, 1, MAX_COUNT),
            whole("edge_rounds", self.edge_rounds, 1, MAX_COUNT),
            real("client_fraction", self.client_fraction, 1e-9, 1),
        )

    def _keep(
        self, trainer: Trainer, edges: dict[str, Edge], groups: list[_Group], terms: Terms
    ) -> None:
        clients = {
            name: client
            for group in groups
            for name, client in group.items()
            if isinstance(client, ModuleLearner)
        }
        self._outcome = Outcome(unused_copy(self, trainer), clients, self.disclosures_)
        self.module_ = self._outcome.module
        tables = {name: as_table(edge.state.history) for name, edge in edges.items()}
        history = pd.concat(tables or {"": as_table([])}, names=["edge"])
        self.edge_history_ = history.drop(columns=["validation_loss", "validation_accuracy"])
        for name, edge in edges.items():
            if edge.spent_early:
                planned = terms.rounds * terms.edge_rounds
                done = len(edge.state.history)
                text = (
                    f"The privacy budget of {name} ran out after {done} of {planned} edge rounds."
                )
                warnings.warn(text, ConvergenceWarning, stacklevel=3)


def _groups(edges: Edges, trainer: Trainer, terms: Terms) -> dict[str, _Group | RemoteParty]:
    if isinstance(edges, Mapping):
        named = [(str(name), clients) for name, clients in edges.items()]
    elif isinstance(edges, list | tuple):
        named = [(f"edge {number}", clients) for number, clients in enumerate(edges, 1)]
    else:
        raise InputError("Pass a list of edges, or a dict of them by name.")
    if len(named) < 2:
        raise InputError("A hierarchy needs at least 2 edges. With one, use a Federation.")
    groups: list[tuple[str, _Group | RemoteParty]] = []
    client_names: list[str] = []
    for name, clients in named:
        if isinstance(clients, RemoteParty):
            groups.append((clients.name, clients))
            continue
        if not isinstance(clients, Mapping | list | tuple) or any(map(torch.is_tensor, clients)):
            raise InputError(f"{name} must be a list of clients' datasets, or a dict of them.")
        if len(clients) < 2:
            raise InputError(f"{name} needs at least 2 clients: a sum of one is that one's update.")
        if not isinstance(clients, Mapping):
            clients = {f"client {n}": data for n, data in enumerate(clients, len(client_names) + 1)}
        groups.append((name, group := members_of(clients, trainer, terms.protection.budget)))
        client_names += group
    # A client under two edges would also spend its budget twice.
    check_names([CLOUD, *(name for name, _ in groups), *client_names])
    return dict(groups)


@contextlib.contextmanager
def _opened_edges(
    model: Hierarchy, groups: dict[str, _Group | RemoteParty], terms: Terms
) -> Iterator[_Group]:
    with contextlib.ExitStack() as stack:
        yield {
            name: group
            if isinstance(group, RemoteParty)
            else stack.enter_context(
                opened_edge(name, group, trainer_of(model), terms, model.n_jobs)
            )
            for name, group in groups.items()
        }


def _check_edges(cloud: Coordinator, shape: Shape, terms: Terms) -> None:
    for name, description in zip(cloud.names, cloud.descriptions, strict=True):
        theirs: EdgeDescription | Shape = unpack(description, EdgeDescription | Shape)
        if isinstance(theirs, Shape):
            fault = "serves a client, not an edge. Put it in a list, among an edge's clients"
        elif theirs.shape != shape:
            fault = "has another module, or another batch_norm, than the cloud"
        elif theirs.terms != terms.digest():
            fault = "has other rounds, training settings or protection than the cloud"
        else:
            continue
        raise InputError(f"{name} {fault}.", for_peers=f"{name} {fault}.")
