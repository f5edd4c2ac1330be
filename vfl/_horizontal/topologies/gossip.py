"""`Gossip`: decentralised training, with its nodes run and measured in this process."""

import contextlib
import math
import secrets
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from vfl._base.arguments import choice, real, seed, whole
from vfl._base.arrays import Matrix
from vfl._base.errors import InputError
from vfl._base.progress import Progress
from vfl._horizontal.codec import unpack
from vfl._horizontal.neural.config import MAX_COUNT
from vfl._horizontal.neural.estimator import ModuleEstimator, local_learners
from vfl._horizontal.neural.learner import ModuleLearner
from vfl._horizontal.neural.local_state import Changes, Saved
from vfl._horizontal.neural.loss_probes import has_class_weights
from vfl._horizontal.neural.rounds import validate
from vfl._horizontal.neural.trainer import Data, Trainer
from vfl._horizontal.privacy import Budget, warn_if_delta_is_large
from vfl._horizontal.topologies.graphs import Adjacency, Graph, adjacency
from vfl._horizontal.topologies.leakage import GOSSIP, OBSERVER, gossip_disclosures
from vfl._horizontal.topologies.mixing import Neighbours
from vfl._horizontal.topologies.node import Introduction, Node, Schedule, Snapshot
from vfl._net.memory import Mailbox, linked_pair
from vfl._session.recording import current_starters
from vfl_crypto.alarm import Alarm
from vfl_crypto.channel import Channel

Nodes = Sequence[Data] | Mapping[Any, Data]
_SCORES = "validation_loss", "validation_accuracy"


@dataclass(eq=False, repr=False)
class Gossip(ModuleEstimator):
    """Decentralised training: each node trains, then averages its model with its neighbours'.

    There is no server, and a neighbour sees a node's whole model in every round. So either
    `privacy` or `unsafe_share_models=True` is required. All nodes run in this process.

    Parameters
    ----------
    module
        The model, with every node's initial weights. It is copied, and never changed.
    graph
        A connected graph: "ring", "line", "star", "grid" or "complete"; pairs of nodes, by dict key
        or list position; or a symmetric adjacency matrix.
    privacy
        A record-level `vfl.DP` budget. Each node runs DP-SGD and adds all of the noise itself.
    unsafe_share_models
        True accepts that, without `privacy`, a node can reconstruct its neighbours' examples.
    aggregation
        Only "plain", since secure aggregation would not hide a model from a neighbour.
    weighting
        "examples" weights each node by its number of examples. "equal" uses Metropolis weights.
    rounds, mixing_steps
        The number of rounds, and of averaging steps after each round's local training.
    link_failure_rate
        The probability that a link is down for a round, to emulate an unreliable network.
    strategy, batch_norm
        As for `Federation`, except for "scaffold", "fednova" and "pooled", which need a server.
    optimizer, learning_rate, momentum, weight_decay, gradient_clip
        The nodes' optimiser, as for `Federation`, except that the rate must be a number.
    loss, proximal_mu, restriction, local_epochs, local_steps, batch_size, clip_range
        As for `Federation`.
    device, random_state, verbose
        As for `Federation`. The seed also fixes which links fail.

    Attributes
    ----------
    module_
        The weighted mean of the nodes' models, which no node holds. See `client_module`.
    history_, node_history_
        DataFrames with a row for each round, and for each round and node.
    mixing_matrix_
        A DataFrame whose row i has the weight of each node's model in node i's average.
    epsilon_
        The most that any node has spent of the privacy budget, or infinity without one.
    disclosures_
        What each node learned, as sentences by node.
    """

    graph: Graph = "ring"
    _: KW_ONLY
    strategy: Literal["fedavg", "fedprox", "fedrs"] = "fedavg"
    batch_norm: Literal["averaged", "local"] = "averaged"
    learning_rate: float = 0.05
    aggregation: Literal["plain"] = "plain"
    weighting: Literal["examples", "equal"] = "examples"
    mixing_steps: int = 1
    link_failure_rate: float = 0.0

    def fit(self, nodes: Nodes, validation: Data | None = None) -> Self:
        """Train the nodes' models, and return this estimator.

        Parameters
        ----------
        nodes
            A list, or a dict by name, of local datasets, as for `Federation.fit`.
        validation
            Data on which every node's model is scored after each round. No node sees it.
        """
        budget, trainer = self._budget(), self._new_trainer()
        schedule = self._schedule(trainer, budget, scored=validation is not None)
        learners = self._learners(nodes)
        names, batch_size = list(learners), schedule.config.batch_size
        keys = nodes if isinstance(nodes, Mapping) else range(len(nodes))
        linked = adjacency(self.graph, list(keys))
        held_out = None if validation is None else trainer.dataset("validation", validation)
        roles = {name: Node(learner, schedule) for name, learner in learners.items()}

        def scores(weights: Matrix, local: Changes | None = None) -> dict[str, float]:
            if held_out is None:
                return dict.fromkeys(_SCORES, math.nan)
            found = validate(trainer, weights, held_out, batch_size, local)
            return dict(zip(_SCORES, found, strict=True))

        rows, node_rows = [], []
        with _running_nodes(roles, linked) as outboxes, Progress(shown=self.verbose) as progress:
            introductions: list[Introduction] = [unpack(o.get(), Introduction) for o in outboxes]
            warn_if_delta_is_large(budget, max(each.examples for each in introductions))
            weights, tick = [each.weight for each in introductions], progress.stage("Training")
            for round in range(1, schedule.rounds + 1):
                snapshots: list[Snapshot] = [unpack(o.get(), Snapshot) for o in outboxes]
                mean = np.average([each.weights for each in snapshots], 0, weights)
                measured = [
                    _measure(node, mean, trainer.weights.trainable) | scores(node.weights, node.own)
                    for node in snapshots
                ]
                rows.append(_summary(pd.DataFrame(measured), weights) | scores(mean))
                node_rows += measured
                tick(round / schedule.rounds)

        rounds = pd.RangeIndex(1, schedule.rounds + 1, name="round")
        both = pd.MultiIndex.from_product([rounds, names], names=["round", "node"])
        self.history_ = pd.DataFrame(rows, rounds)
        self.node_history_ = pd.DataFrame(node_rows, both)
        self.mixing_matrix_ = pd.DataFrame(_mixing_matrix(introductions), names, names)
        states = [_whole_state(trainer, node) for node in snapshots]
        self._set_module(mean, dict(zip(names, states, strict=True)))
        self.epsilon_ = float(self.history_["epsilon"].iloc[-1])
        unit = "examples" if budget else trainer.weighed_by
        counted = unit if schedule.by_examples else None
        self.disclosures_ = gossip_disclosures(names, linked, counted, budget, self.epsilon_)
        self._warn_if_clipped(self.history_)
        return self

    def _learners(self, nodes: Nodes) -> dict[str, ModuleLearner]:
        members = self._members(nodes, self._new_trainer())
        for name, member in members.items():
            if not isinstance(member, ModuleLearner):
                raise InputError(
                    f"{name} is on another machine, but gossip runs in one process: a served "
                    "client talks only to a coordinator. Use a Federation or a Hierarchy."
                )
            if name == OBSERVER:
                raise InputError(f"Each party needs a name of its own, and {name!r} is taken.")
        return local_learners(members)

    def _budget(self) -> Budget | None:
        if self.aggregation != "plain":
            raise InputError(
                f"aggregation={self.aggregation!r} is refused: a protected sum would not hide a "
                "model in gossip. A node knows its own term, may have one neighbour, and can solve "
                "overlapping sums for the others. Use privacy=vfl.DP(...), or a Federation."
            )
        budget = Budget.of(self.privacy)
        accepted = self._shares_models
        if budget and budget.level == "client":
            raise InputError(
                "Client-level privacy is refused: a neighbour sees a node's model by itself, and "
                "noise that hid all of that node's data would leave nothing of its training. Use "
                "level='record', or a Federation."
            )
        if not (budget or accepted):
            raise InputError(
                "In gossip, neighbours see each other's models, from which examples can be "
                "recovered. Pass privacy=vfl.DP(...), or unsafe_share_models=True to accept that."
            )
        return budget

    def _schedule(self, trainer: Trainer, budget: Budget | None, *, scored: bool) -> Schedule:
        if trainer.weights.batch_norm == "pooled":
            raise InputError(
                "batch_norm='pooled' is refused: it needs sums over all nodes, and a node hears "
                "only from its neighbours. Use 'averaged' or 'local'."
            )
        run_seed = seed(self.random_state)
        return Schedule(
            trainer.weights.for_sending(trainer.weights.read()),
            self._decentralised_config(),
            budget,
            whole("rounds", self.rounds, 1, MAX_COUNT),
            whole("mixing_steps", self.mixing_steps, 1, MAX_COUNT),
            choice("weighting", self.weighting, "examples", "equal") == "examples",
            real("link_failure_rate", self.link_failure_rate, 0, 1),
            run_seed,
            secrets.randbits(63) if run_seed is None else run_seed,
            scored,
            budget is not None and has_class_weights(trainer),
        )


def _measure(node: Snapshot, mean: Matrix, trainable: int) -> dict[str, float]:
    return {
        "loss": node.loss,
        "clipped": node.clipped,
        "distance": float(np.linalg.norm((node.weights - mean)[:trainable])),
        "epsilon": node.epsilon,
        "bytes": node.bytes,
    }


def _whole_state(trainer: Trainer, node: Snapshot) -> Changes:
    """The node's weights as well as its local state, since both differ from the mean model's."""
    trainer.weights.write(node.weights)
    return node.own | {name: Saved.of(tensor) for name, tensor in trainer.weights.named().items()}


def _summary(nodes: pd.DataFrame, weights: list[int]) -> dict[str, float]:
    return {
        "loss": np.average(nodes["loss"], weights=weights),
        "clipped": nodes["clipped"].mean(),
        "consensus_distance": math.sqrt(np.average(nodes["distance"] ** 2, weights=weights)),
        "epsilon": nodes["epsilon"].max(),
        "bytes": nodes["bytes"].sum(),
    }


def _mixing_matrix(introductions: list[Introduction]) -> Matrix:
    matrix = np.zeros((len(introductions), len(introductions)))
    for place, node in enumerate(introductions):
        matrix[place, list(node.shares)] = list(node.shares.values())
    return np.asarray(matrix + np.diag(1 - matrix.sum(1)))


@contextlib.contextmanager
def _running_nodes(roles: Mapping[str, Node], linked: Adjacency) -> Iterator[list[Mailbox]]:
    """Run each node in a thread, and give what each yields. The first failure stops them all."""
    alarm, names = Alarm(), list(roles)
    recorders = [[start(name) for start in current_starters()] for name in names]
    nodes = [Neighbours(place, {}) for place in range(len(names))]
    for one, other in np.argwhere(np.triu(linked)).tolist():
        near, far = linked_pair(alarm)
        nodes[one].channels[other] = Channel(near, names[other], recorders[one])
        nodes[other].channels[one] = Channel(far, names[one], recorders[other])
    for node in nodes:
        for channel in node.channels.values():
            channel.declare(GOSSIP.both_ways)
    # With room for one, no node runs far ahead of the measurements and fills the memory.
    outboxes = [Mailbox(alarm, 1) for _ in names]

    def run(place: int) -> None:
        try:
            for measured in roles[names[place]].run(nodes[place]):
                outboxes[place].put(measured)
        except BaseException as error:
            alarm.trip(error)

    with threadpool_limits(1, user_api="blas"), contextlib.ExitStack() as threads:
        try:
            for place, name in enumerate(names):
                thread = threading.Thread(target=run, args=[place], name=f"vfl-{name}", daemon=True)
                thread.start()
                threads.callback(thread.join)
            yield outboxes
        except BaseException as error:
            alarm.trip(error)
    alarm.check()
