"""`Hierarchy`: the cloud's side of hierarchical federated averaging."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import msgspec
import pandas as pd
import torch
from sklearn.exceptions import ConvergenceWarning

from vfl._base.arguments import real, seed, whole
from vfl._base.disclosures import Disclosures, Exchange, learned
from vfl._base.errors import Error, InputError, listing
from vfl._horizontal.codec import unpack
from vfl._horizontal.jobs import Member, Plan, Protection, check_names, coordinating
from vfl._horizontal.leakage import disclosures
from vfl._horizontal.neural.agreement import announcement
from vfl._horizontal.neural.config import MAX_COUNT
from vfl._horizontal.neural.estimator import Clients, CoordinatedEstimator, by_name, local_learners
from vfl._horizontal.neural.leakage import module_figures
from vfl._horizontal.neural.rounds import RoundRunner, as_table
from vfl._horizontal.neural.trainer import Data, Trainer
from vfl._horizontal.neural.weights import Shape
from vfl._horizontal.privacy import Budget, warn_if_delta_is_large
from vfl._horizontal.protocol import Coordinator
from vfl._horizontal.topologies.edge import Edge, EdgeDescription, Terms, opened_edge
from vfl._horizontal.topologies.leakage import AT_AN_EDGE, AT_THE_CLOUD
from vfl._net.home import Home
from vfl._session.remote import RemoteParty

Edges = Sequence[Clients | RemoteParty] | Mapping[Any, Clients | RemoteParty]
CLOUD = "cloud"
_Group = dict[str, Member]


@dataclass(eq=False, repr=False, kw_only=True)
class Hierarchy(CoordinatedEstimator):
    """Hierarchical federated averaging: edge servers average their clients, and a cloud the edges.

    An edge sees sums over its own clients, and the cloud sees sums over the edges.

    Parameters
    ----------
    module
        The model, with its initial weights. It is copied, and never changed.
    rounds, edge_rounds
        The cloud's rounds, and each edge's rounds within one of them. With 1, this is FedAvg.
    strategy
        "fedavg", "fedprox" or "fedrs". SCAFFOLD and FedNova need a single server.
    client_fraction, threshold
        The fraction of an edge's clients sampled in a round, and the fewest in any of its sums.
    aggregation, key_bits
        How updates are summed at both levels, as for `Federation`.
    privacy
        A `vfl.DP` budget. It is spent within each edge, so it holds against the edge too.
    unsafe_share_models
        If any party is remote, True accepts that without `privacy` it can reconstruct the examples
        of the clients in this process.
    server_optimizer, server_learning_rate, server_momentum
        How the cloud applies the edges' averaged update. An edge always takes the plain average.
    loss, proximal_mu, restriction, batch_norm, local_epochs, local_steps, batch_size, clip_range
        As for `Federation`.
    optimizer, learning_rate, momentum, weight_decay, gradient_clip
        The clients' optimiser, as for `Federation`, except that the rate must be a number.
    device, random_state, n_jobs, verbose
        As for `Federation`.

    Attributes
    ----------
    module_
        The trained copy, in evaluation mode.
    history_, edge_history_
        DataFrames with a row for each cloud round, and for each round of each local edge.
    epsilon_
        The most that any client has spent of the privacy budget, or infinity without one.
    disclosures_
        What the cloud, each edge and each local edge's clients learned, as sentences by party.
    """

    strategy: Literal["fedavg", "fedprox", "fedrs"] = "fedavg"
    learning_rate: float = 0.05
    edge_rounds: int = 2

    def fit(self, edges: Edges, validation: Data | None = None) -> Self:
        """Train the module as the cloud, and return this estimator.

        Parameters
        ----------
        edges
            A list, or a dict by name. Each edge is its clients, as `Federation.fit` takes them, or
            `vfl.connect(...)` to a party that runs `serve_edge`. Clients in lists are numbered
            consecutively through all edges.
        validation
            The cloud's own data, scored after each cloud round.
        """
        terms, server, trainer = self._terms(), self._server_optimizer(), self._new_trainer()
        groups, budget = self._groups(edges), terms.protection.budget
        own = {name: group for name, group in groups.items() if isinstance(group, dict)}
        held_out = None if validation is None else trainer.dataset("validation", validation)
        run_seed, count = seed(self.random_state), len(groups)
        above = msgspec.structs.replace(terms.protection, budget=None, threshold=None)
        announced = announcement(trainer, groups.values())
        plan = Plan(
            "federation", above, count, "", name=CLOUD, resumable=False, announced=announced
        )

        parties = [*groups.values(), *(m for group in own.values() for m in group.values())]
        home = next((party._home for party in parties if isinstance(party, RemoteParty)), None)

        with contextlib.ExitStack() as stack:
            local = {
                name: stack.enter_context(
                    opened_edge(name, group, self._new_trainer(), terms, self.n_jobs, home)
                )
                for name, group in own.items()
            }
            members: _Group = {
                n: g if isinstance(g, RemoteParty) else local[n] for n, g in groups.items()
            }
            job = coordinating(members, plan, self.n_jobs, verbose=self.verbose, stacklevel=5)
            cloud, progress = stack.enter_context(job)
            for edge in local.values():
                stack.callback(edge.stopped.trip, Error("The cloud has stopped."))
            _check_edges(cloud, trainer.shape(), terms)
            runner = RoundRunner(cloud, trainer, terms.config, server, count, run_seed, held_out)
            state, tick = runner.start(terms.rounds), progress.stage("Training")
            warn_if_delta_is_large(budget, state.examples)
            while len(state.history) < terms.rounds and runner.run_one(state):
                if budget:
                    # A remote edge keeps its own ledgers, and stays within the budget.
                    state.history[-1].epsilon = max(
                        (local[n].coordinator if n in local else budget).epsilon for n in groups
                    )
                tick(len(state.history) / terms.rounds)
            runner.final_weights(state)
            runner.finish()

        self.history_ = as_table(state.history).rename(columns={"clients": "edges"})
        self.epsilon_ = float(self.history_["epsilon"].iloc[-1])
        self.disclosures_ = _cloud_disclosures(runner, local, budget)
        self._keep(trainer, local, [*own.values()], terms)
        self._warn_if_clipped(self.history_)
        return self

    @contextlib.contextmanager
    def _as_edge(self, name: str, clients: Clients, home: Home) -> Iterator[Edge]:
        """Act as one edge, and afterwards take the fitted attributes from it."""
        terms, trainer = self._terms(), self._new_trainer()
        group = self._members(clients, self._new_trainer())
        check_names([name, *group])
        with opened_edge(name, group, trainer, terms, self.n_jobs, home) as edge:
            yield edge
        self.epsilon_ = edge.coordinator.epsilon
        from_cloud = learned("host", Exchange([AT_THE_CLOUD], {"remote": False}))
        self.disclosures_ = _edge_disclosures(name, edge, from_cloud)
        self._keep(trainer, {name: edge}, [group], terms)

    def _terms(self) -> Terms:
        return Terms(
            self._decentralised_config(),
            Protection.of(self),
            whole("rounds", self.rounds, 1, MAX_COUNT),
            whole("edge_rounds", self.edge_rounds, 1, MAX_COUNT),
            real("client_fraction", self.client_fraction, 1e-9, 1),
        )

    def _groups(self, edges: Edges) -> dict[str, _Group | RemoteParty]:
        """Each local edge's checked clients, and each remote edge as it is."""
        trainer, named = self._new_trainer(), by_name(edges, "edge")
        if len(named) < 2:
            raise InputError("A hierarchy needs at least 2 edges. With one, use a Federation.")
        groups: list[tuple[str, _Group | RemoteParty]] = []
        names: list[str] = []
        for key, edge in named.items():
            if isinstance(edge, RemoteParty):
                groups.append((edge.name, edge))
                continue
            if not isinstance(edge, Mapping | list | tuple) or any(map(torch.is_tensor, edge)):
                raise InputError(f"{key} must be a list of clients' datasets, or a dict of them.")
            if len(edge) < 2:
                raise InputError(f"{key} needs at least 2 clients: a sum of one hides nothing.")
            group = self._members(by_name(edge, first=len(names) + 1), trainer)
            groups.append((str(key), group))
            names += group
        # A client under two edges would also spend its budget twice.
        check_names([CLOUD, *(name for name, _ in groups), *names])
        return dict(groups)

    def _keep(
        self, trainer: Trainer, edges: dict[str, Edge], groups: list[_Group], terms: Terms
    ) -> None:
        clients = {n: m.own for group in groups for n, m in local_learners(group).items()}
        self._set_module(trainer.weights.read(), clients)
        tables = {name: as_table(edge.state.history) for name, edge in edges.items()}
        history = pd.concat(tables or {"": as_table([])}, names=["edge"])
        self.edge_history_ = history.drop(columns=["validation_loss", "validation_accuracy"])
        for name, edge in edges.items():
            if edge.spent_early:
                done, planned = len(edge.state.history), terms.rounds * terms.edge_rounds
                text = (
                    f"The privacy budget of {name} ran out after {done} of {planned} edge rounds."
                )
                warnings.warn(text, ConvergenceWarning, stacklevel=3)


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


def _cloud_disclosures(
    runner: RoundRunner, local: dict[str, Edge], budget: Budget | None
) -> Disclosures:
    cloud = runner.coordinator
    figures = {
        **module_figures(runner, "cloud round", budget),
        "members": listing(cloud.names),
        "local": listing(local),
        "remote": [name not in local for name in cloud.names],
    }
    seen = disclosures(cloud, CLOUD, figures, [AT_THE_CLOUD])
    for name, edge in local.items():
        seen |= _edge_disclosures(name, edge, seen[name])
    return seen


def _edge_disclosures(name: str, edge: Edge, from_cloud: list[str]) -> Disclosures:
    figures = module_figures(edge.rounds, "edge round", edge.coordinator.join.budget)
    members = {"members": listing(edge.coordinator.names)}
    seen = disclosures(edge.coordinator, name, {**figures, **members}, [AT_AN_EDGE])
    seen[name] += from_cloud
    return seen
