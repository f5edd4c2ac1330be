"""`Gossip`, as its user calls it."""

import copy
import math
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator

from vfl._base.arguments import choice, flag, real, seed, whole
from vfl._base.arrays import Matrix
from vfl._base.disclosures import Disclosures
from vfl._base.errors import InputError, listing
from vfl._base.progress import Progress
from vfl._horizontal.codec import unpack
from vfl._horizontal.neural import batch_norm
from vfl._horizontal.neural.config import MAX_COUNT, Optimizer
from vfl._horizontal.neural.learner import ModuleLearner
from vfl._horizontal.neural.local_state import (
    Changes,
    add_statistics_warning,
    without_statistics_warning,
)
from vfl._horizontal.neural.loss_probes import has_class_weights
from vfl._horizontal.neural.rounds import warn_if_clipped
from vfl._horizontal.neural.settings import trainer_of
from vfl._horizontal.neural.trainer import Data, Device, Loss, Trainer
from vfl._horizontal.privacy import DP, Budget, warn_if_delta_is_large
from vfl._horizontal.topologies.disclosures import OBSERVER, gossip_disclosures
from vfl._horizontal.topologies.graphs import Graph, adjacency
from vfl._horizontal.topologies.node import Introduction, Node, Schedule, Snapshot
from vfl._horizontal.topologies.peers import running_peers
from vfl._horizontal.topologies.settings import local_config, members_of

Nodes = Sequence[Data] | Mapping[Any, Data]
_SCORES = "validation_loss", "validation_accuracy"


class Gossip(BaseEstimator):
    """Trains a torch module with no server: each node averages its model with its neighbours'.

    A neighbour sees a node's whole model in every round. So give a record-level budget in
    `privacy`, or accept that with `unsafe_share_models=True`. All nodes run in this process.

    Parameters
    ----------
    module
        The model at the starting weights of every node. It is copied, and never changed.
    graph
        "ring", "line", "star", "grid" or "complete"; pairs of nodes, by their keys in a dict or
        their places in a list; or an adjacency matrix. It must be connected.
    privacy, unsafe_share_models
        A record-level `vfl.DP`, for which each node adds all of the noise. Or True, for none.
    aggregation
        Only "plain". The others are refused with the reason.
    weighting
        "examples" weighs each node by its data, and "equal" gives plain Metropolis weights.
    rounds, mixing_steps
        How many rounds, and how many exchanges follow the training in each.
    link_failure_rate
        Emulates a poor network: the chance that a link is down for a round.
    loss, strategy, batch_norm, and the rest
        As for `Federation`, but for what needs a server: "scaffold", "fednova" and "pooled".

    Attributes
    ----------
    module_
        The weighted mean of the nodes' models, which no node holds. See `client_module`.
    history_, node_history_
        DataFrames with a row for each round, and for each round and node.
    mixing_matrix_
        A DataFrame. A row has the share of each node's model in that node's mean.
    epsilon_, disclosures_
        The most that a node spent of the budget, or infinity with none; and what each one saw.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        graph: Graph = "ring",
        *,
        privacy: DP | None = None,
        unsafe_share_models: bool = False,
        aggregation: Literal["plain"] = "plain",
        weighting: Literal["examples", "equal"] = "examples",
        rounds: int = 10,
        mixing_steps: int = 1,
        link_failure_rate: float = 0.0,
        loss: Loss | None = None,
        strategy: Literal["fedavg", "fedprox", "fedrs"] = "fedavg",
        proximal_mu: float = 0.01,
        restriction: float = 0.9,
        batch_norm: Literal["averaged", "local"] = "averaged",
        local_epochs: int = 1,
        local_steps: int | None = None,
        batch_size: int = 32,
        optimizer: Optimizer = "sgd",
        learning_rate: float = 0.05,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        gradient_clip: float | None = None,
        clip_range: float = 1e4,
        device: Device = "cpu",
        random_state: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.module = module
        self.graph = graph
        self.privacy = privacy
        self.unsafe_share_models = unsafe_share_models
        self.aggregation = aggregation
        self.weighting = weighting
        self.rounds = rounds
        self.mixing_steps = mixing_steps
        self.link_failure_rate = link_failure_rate
        self.loss = loss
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
        self.clip_range = clip_range
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, nodes: Nodes, validation: Data | None = None) -> Self:
        """Train on a list, or a dict by name, of datasets.

        Every node's model is scored on `validation` after each round. No node sees that data.
        """
        budget, trainer = self._budget(), trainer_of(self)
        schedule = self._schedule(trainer, budget, scored=validation is not None)
        learners = _learners(nodes, trainer_of(self), budget)
        names, batch_size = list(learners), schedule.config.batch_size
        keys = nodes if isinstance(nodes, Mapping) else range(len(nodes))
        linked = adjacency(self.graph, list(keys))
        held_out = None if validation is None else trainer.dataset("validation", validation)
        roles = {name: Node(learner, schedule).run for name, learner in learners.items()}

        rows, node_rows = [], []
        with running_peers(roles, linked) as outboxes, Progress(shown=self.verbose) as progress:
            introductions: list[Introduction] = [unpack(o.get(), Introduction) for o in outboxes]
            warn_if_delta_is_large(budget, max(each.examples for each in introductions))
            weights, tick = [each.weight for each in introductions], progress.stage("Training")
            for round in range(1, schedule.rounds + 1):
                snapshots: list[Snapshot] = [unpack(o.get(), Snapshot) for o in outboxes]
                mean = np.average([each.weights for each in snapshots], 0, weights)
                measured = [
                    _measure(trainer, each, mean, held_out, batch_size) for each in snapshots
                ]
                scores = _scores(trainer, mean, None, held_out, batch_size)
                rows.append(_summary(pd.DataFrame(measured), weights) | scores)
                node_rows += measured
                tick(round / schedule.rounds)

        rounds = pd.RangeIndex(1, schedule.rounds + 1, name="round")
        both = pd.MultiIndex.from_product([rounds, names], names=["round", "node"])
        self.history_, self.node_history_ = (
            pd.DataFrame(rows, rounds),
            pd.DataFrame(node_rows, both),
        )
        self.mixing_matrix_ = pd.DataFrame(_mixing_matrix(introductions), names, names)
        trainer = trainer_of(self)  # A layer of the one that scored could have kept its inputs.
        trainer.weights.write(mean)
        add_statistics_warning(trainer.module, trainer.weights.batch_norm)
        self._trainer, self._last = trainer, dict(zip(names, snapshots, strict=True))
        self.module_, self.epsilon_ = (
            trainer.module.eval(),
            float(self.history_["epsilon"].iloc[-1]),
        )
        unit = "examples" if budget else trainer.weighed_by
        counted = unit if schedule.by_examples else None
        self.disclosures_ = Disclosures(
            gossip_disclosures(names, linked, counted, budget, self.epsilon_)
        )
        warn_if_clipped(self.history_, schedule.config)
        return self

    def client_module(self, name: object) -> torch.nn.Module:
        """A copy of the model that this node ended with. A list's are "client 1" and so on."""
        if not hasattr(self, "module_"):
            raise InputError("Call fit before client_module.")
        if str(name) not in self._last:
            raise InputError(f"{name!r} is not a node. Those are: {listing(self._last)}.")
        trainer, last = copy.deepcopy(self._trainer), self._last[str(name)]
        trainer.weights.write(last.weights)
        trainer.local_state.write(last.own)
        return without_statistics_warning(trainer.module).eval()

    def _budget(self) -> Budget | None:
        if self.aggregation != "plain":
            raise InputError(
                f"aggregation={self.aggregation!r} is refused: a protected sum would not hide a "
                "model in gossip. A node knows its own term, may have one neighbour, and can solve "
                "overlapping sums for the others. Use privacy=vfl.DP(...), or a Federation."
            )
        budget, accepted = (
            Budget.of(self.privacy),
            flag("unsafe_share_models", self.unsafe_share_models),
        )
        if budget and budget.level == "client":
            raise InputError(
                "Client-level privacy is refused: a neighbour sees a node's model by itself, and "
                "noise that hid all of that node's data would leave nothing of its training. Use "
                "level='record', or a Federation."
            )
        if not (budget or accepted):
            raise InputError(
                "In gossip, neighbours see each other's models, from which examples can be "
                "rebuilt. Pass privacy=vfl.DP(...), or unsafe_share_models=True to accept that."
            )
        return budget

    def _schedule(self, trainer: Trainer, budget: Budget | None, *, scored: bool) -> Schedule:
        if trainer.weights.batch_norm == "pooled":
            raise InputError(
                "batch_norm='pooled' is refused: it needs sums over all nodes, and a node hears "
                "only from its neighbours. Use 'averaged' or 'local'."
            )
        repeated = seed(self.random_state)
        return Schedule(
            trainer.weights.for_sending(trainer.weights.read()),
            local_config(self),
            budget,
            whole("rounds", self.rounds, 1, MAX_COUNT),
            whole("mixing_steps", self.mixing_steps, 1, MAX_COUNT),
            choice("weighting", self.weighting, "examples", "equal") == "examples",
            real("link_failure_rate", self.link_failure_rate, 0, 1),
            repeated,
            secrets.randbits(63) if repeated is None else repeated,
            scored,
            budget is not None and has_class_weights(trainer),
        )


def _learners(nodes: Nodes, trainer: Trainer, budget: Budget | None) -> dict[str, ModuleLearner]:
    learners = {}
    for name, member in members_of(nodes, trainer, budget).items():
        if not isinstance(member, ModuleLearner):
            raise InputError(
                f"{name} is on another machine, and gossip runs in one process: a server answers "
                "a coordinator, and cannot talk to its neighbours. Use a Federation or a Hierarchy."
            )
        if name == OBSERVER:
            raise InputError(f"Each party needs a name of its own, and {name!r} is taken.")
        learners[name] = member
    return learners


def _scores(
    trainer: Trainer, weights: Matrix, own: Changes | None, held_out: Any, batch_size: int
) -> dict[str, float]:
    if held_out is None:
        return dict.fromkeys(_SCORES, math.nan)
    with trainer.training(weights, 0, own):
        if own is None and trainer.weights.batch_norm == "local":
            # The mean has no such layers, so the data is scored as a new client's.
            batch_norm.estimate(trainer, held_out, batch_size)
        return dict(zip(_SCORES, trainer.evaluate(held_out, batch_size), strict=True))


def _measure(
    trainer: Trainer, node: Snapshot, mean: Matrix, held_out: Any, batch_size: int
) -> dict[str, float]:
    return {
        "loss": node.loss,
        "clipped": node.clipped,
        "distance": float(np.linalg.norm((node.weights - mean)[: trainer.weights.trainable])),
        "epsilon": node.epsilon,
        "bytes": node.bytes,
    } | _scores(trainer, node.weights, node.own, held_out, batch_size)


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
