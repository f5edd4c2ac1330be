"""The arguments and results that `Federation`, `Hierarchy` and `Gossip` have in common."""

import copy
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, get_args

import pandas as pd
import torch
from sklearn.base import BaseEstimator

from vfl._base.arguments import boolean, choice, real, whole
from vfl._base.arrays import Matrix
from vfl._base.errors import DataWarning, InputError, listing
from vfl._horizontal.jobs import Member, check_names
from vfl._horizontal.membership import Aggregation
from vfl._horizontal.neural.config import (
    MAX_COUNT,
    Optimizer,
    Strategy,
    TrainingConfig,
    check_strategy,
)
from vfl._horizontal.neural.learner import ModuleLearner
from vfl._horizontal.neural.local_state import (
    Changes,
    add_statistics_warning,
    put,
    without_statistics_warning,
)
from vfl._horizontal.neural.privacy_checks import prepare_for_budget
from vfl._horizontal.neural.rounds import ServerOptimizer, ServerRule
from vfl._horizontal.neural.trainer import Data, Device, Loss, Trainer, trainer_for
from vfl._horizontal.neural.unlearning.request import Forgettable, check_no_budget, unwrapped
from vfl._horizontal.neural.weights import BatchNorm
from vfl._horizontal.privacy import DP, Budget
from vfl._session.remote import RemoteParty

Client = Data | Forgettable | RemoteParty
Clients = Sequence[Client] | Mapping[Any, Client]
_NEEDS_ONE_SERVER = {"scaffold": "control variates", "fednova": "normalised updates"}


@dataclass(eq=False, repr=False)
class ModuleEstimator(BaseEstimator):
    """Trains a torch module over clients. `Federation` documents the arguments."""

    module: torch.nn.Module
    _: KW_ONLY
    loss: Loss | None = None
    rounds: int = 10
    strategy: Strategy = "fedavg"
    proximal_mu: float = 0.01
    restriction: float = 0.9
    batch_norm: BatchNorm = "averaged"
    local_epochs: int = 1
    local_steps: int | None = None
    batch_size: int = 32
    optimizer: Optimizer = "sgd"
    learning_rate: float | Callable[[int], float] = 0.05
    momentum: float = 0.0
    weight_decay: float = 0.0
    gradient_clip: float | None = None
    clip_range: float = 1e4
    privacy: DP | None = None
    unsafe_share_models: bool = False
    device: Device = "cpu"
    random_state: int | None = None
    verbose: bool = False

    def client_module(self, name: object) -> torch.nn.Module:
        """Return the module that one local client ended with, as a copy.

        It is `module_` with the client's own FedBN layers and integer buffers, which no privacy
        budget protects. In gossip it has the node's own weights too.

        Parameters
        ----------
        name
            The client's key in the dict given to `fit`, or "client 1", "client 2" and so on for
            lists. A remote client gets its module from `serve` instead.
        """
        self._require_fitted("client_module")
        state, module = self._clients[local_name(name, self._clients)], copy.deepcopy(self.module_)
        put(module, state)
        return without_statistics_warning(module)

    def _require_fitted(self, method: str) -> None:
        if not hasattr(self, "module_"):
            raise InputError(f"Call fit before {method}.")

    @property
    def _shares_models(self) -> bool:
        return boolean("unsafe_share_models", self.unsafe_share_models)

    def _new_trainer(self) -> Trainer:
        private = self.privacy is not None
        return trainer_for(
            self.module, self.loss, self.device, private=private, batch_norm=self.batch_norm
        )

    def _config(self, learning_rate: float) -> TrainingConfig:
        steps, clip = self.local_steps, self.gradient_clip
        return TrainingConfig(
            choice("strategy", self.strategy, *get_args(Strategy)),
            choice("optimizer", self.optimizer, *get_args(Optimizer)),
            learning_rate,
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

    def _decentralised_config(self) -> TrainingConfig:
        """For gossip and hierarchies, where no one server averages all of the clients."""
        config = self._config(checked_rate(self.learning_rate))
        if part := _NEEDS_ONE_SERVER.get(config.strategy):
            raise InputError(
                f"strategy={config.strategy!r} is refused: its {part} hold only if one server "
                "averages all clients after each round. Use 'fedavg', 'fedprox' or 'fedrs', or a "
                "Federation."
            )
        check_strategy(config, Budget.of(self.privacy))
        return config

    def _members(
        self, clients: Clients, trainer: Trainer, *, can_unlearn: bool = False
    ) -> dict[str, Member]:
        """Check the clients' data. The local clients take turns with `trainer`."""
        named = [
            (data.name if isinstance(data, RemoteParty) else str(key), data)
            for key, data in by_name(clients).items()
        ]
        check_names([name for name, _ in named])
        budget, members = Budget.of(self.privacy), dict[str, Member]()
        for name, data in named:
            if isinstance(data, RemoteParty):
                members[name] = data
                continue
            examples, request = unwrapped(data)
            if request and not can_unlearn:
                raise InputError(f"{name} is Forgettable, and only a Federation can unlearn.")
            if request:
                check_no_budget(budget)
            # Before any peer connects, since this check reads the examples' targets.
            trainer.check_loss(dataset := trainer.dataset(name, examples))
            prepare_for_budget(trainer, dataset, budget)
            members[name] = learner = ModuleLearner(name, trainer, dataset, request=request)
            learner.unsafe_share_models = self._shares_models
        return members

    def _set_module(self, weights: Matrix, clients: dict[str, Changes]) -> None:
        """Use a new copy: a layer that has run could have kept its inputs in an attribute."""
        trainer = self._new_trainer()
        trainer.weights.write(weights)
        add_statistics_warning(trainer.module, self.batch_norm)
        self.module_, self._clients = trainer.module.eval(), clients

    def _warn_if_clipped(self, history: pd.DataFrame) -> None:
        if (clipped := history["clipped"].max()) > 0:
            warnings.warn(
                f"Up to {100 * clipped:.3g}% of a round's values were clipped at "
                f"{float(self.clip_range):g}, which biases the averaged update. Lower "
                "learning_rate if training diverges, and otherwise raise clip_range.",
                DataWarning,
                stacklevel=3,
            )


@dataclass(eq=False, repr=False, kw_only=True)
class CoordinatedEstimator(ModuleEstimator):
    """Adds the arguments of a server that samples clients and aggregates their updates."""

    client_fraction: float = 1.0
    server_optimizer: ServerRule = "sgd"
    server_learning_rate: float | None = None
    server_momentum: float = 0.9
    aggregation: Aggregation = "secure"
    threshold: int | None = None
    key_bits: int = 2048
    n_jobs: int | None = None

    def _server_optimizer(self) -> ServerOptimizer:
        rate = self.server_learning_rate
        return ServerOptimizer(
            choice("server_optimizer", self.server_optimizer, *get_args(ServerRule)),
            None if rate is None else checked_rate(rate, "server_learning_rate"),
            real("server_momentum", self.server_momentum, 0, 0.999),
        )


def checked_rate(rate: object, name: str = "learning_rate") -> float:
    return real(name, rate, 1e-12, 1e6)


def by_name(parties: object, kind: str = "client", first: int = 1) -> Mapping[Any, Any]:
    """Return a dict as it is, and name the entries of a list "client 1", "client 2" and so on."""
    if isinstance(parties, list | tuple):
        return {f"{kind} {number}": party for number, party in enumerate(parties, first)}
    if not isinstance(parties, Mapping):
        raise InputError(f"Pass a list of {kind}s, or a dict of them by name.")
    return parties


def local_learners(members: Mapping[str, Member]) -> dict[str, ModuleLearner]:
    return {name: member for name, member in members.items() if isinstance(member, ModuleLearner)}


def local_name(name: object, names: Collection[str]) -> str:
    if str(name) not in names:
        raise InputError(
            f"{name!r} is not a client in this process. Those are: {listing(names) or 'none'}."
        )
    return str(name)
