"""The clients that a user passes, as the members of a job."""

from collections.abc import Mapping, Sequence
from typing import Any

from vfl._base.errors import InputError
from vfl._horizontal.codec import unpack
from vfl._horizontal.jobs import Member, check_names
from vfl._horizontal.neural.learner import ModuleLearner, check_module
from vfl._horizontal.neural.trainer import Data, Trainer
from vfl._horizontal.neural.unlearning.request import Forgettable, check_no_budget, unwrapped
from vfl._horizontal.neural.weights import Shape
from vfl._horizontal.privacy import Budget
from vfl._horizontal.protocol import Coordinator
from vfl._session.remote import RemoteParty

Client = Data | Forgettable | RemoteParty
Clients = Sequence[Client] | Mapping[Any, Client]


def as_members(clients: Clients, trainer: Trainer, budget: Budget | None) -> dict[str, Member]:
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
            check_module(trainer, dataset := trainer.dataset(name, examples), budget)
            members[name] = ModuleLearner(name, trainer, dataset, request=request)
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
