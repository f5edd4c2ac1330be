"""Offers a torch module and its examples to trusted coordinators. No code crosses the network."""

import functools
import sys

import torch

from vfl._base.arguments import boolean
from vfl._base.arrays import Matrix
from vfl._base.errors import InputError
from vfl._horizontal.membership import Join
from vfl._horizontal.neural.agreement import Agreement
from vfl._horizontal.neural.learner import ModuleLearner
from vfl._horizontal.neural.privacy_checks import prepare_for_budget
from vfl._horizontal.neural.trainer import Data, Device, Loss, Trainer, trainer_for
from vfl._horizontal.neural.unlearning.head import HeadTrainer
from vfl._horizontal.neural.unlearning.request import Forgettable, check_no_budget, unwrapped
from vfl._horizontal.neural.weights import BatchNorm
from vfl._net.home import Home, check_address, check_name
from vfl_crypto.alarm import POLL_SECONDS


def serve(
    module: torch.nn.Module,
    data: Data | Forgettable,
    *,
    table: str,
    listen: str,
    loss: Loss | None = None,
    device: Device = "cpu",
    batch_norm: BatchNorm = "averaged",
    unlearn: bool = False,
    unsafe_share_models: bool = False,
) -> torch.nn.Module:
    """Be a remote client of a `Federation` for one job, and return the trained copy of `module`.

    The coordinator chooses the weights and the training settings, within this party's policy.

    Parameters
    ----------
    module
        A module with the same layers and frozen parameters as the coordinator's.
    data
        This client's examples, which may be `Forgettable`.
    table, listen
        The name that the coordinator passes to `vfl.connect`, and the HOST:PORT to listen on.
    loss, batch_norm
        They must match the coordinator's. A different loss stops the server with an error.
    device
        The torch device.
    unlearn
        True asks to be forgotten: the client gives its auxiliary head to this and every later
        `Federation.unlearn`, and trains no more. Until then, the head stays here.
    unsafe_share_models
        True accepts a job with no privacy budget, or a weak one, from which the other parties can
        reconstruct these examples. `Forgettable` data needs it, as it takes no budget.
    """
    from vfl._serving.server import Server  # Local jobs need not load gRPC.

    check_name(table, "table")
    check_address(listen)
    data, request = unwrapped(data)
    if boolean("unlearn", unlearn) and not request:
        raise InputError("unlearn=True needs the Forgettable data that this client trained on.")
    shares = boolean("unsafe_share_models", unsafe_share_models)
    if request and not shares:
        raise InputError(
            "Forgettable data trains with no privacy budget, so the other parties could "
            "reconstruct its examples. Pass unsafe_share_models=True to accept that."
        )
    new_trainer = functools.partial(trainer_for, module, loss, device, batch_norm=batch_norm)
    home, first = Home.locate(), new_trainer(private=False)
    dataset, trained = first.dataset(table, data), [first.module]
    first.check_loss(dataset)
    name, agreement = home.identity().name, Agreement()
    if request:
        HeadTrainer(name, first, dataset, request)  # Refuses an unsuitable module before any job.

    def learner(join: Join) -> ModuleLearner:
        if request:
            check_no_budget(join.budget)
        if request and not join.keep:
            raise InputError(
                "The coordinator keeps no checkpoint, so the head would be lost with this job.",
                for_peers="It takes part only in a job with checkpoint=.",
            )
        trainer = new_trainer(private=bool(join.budget))
        agreement.require(trainer, join.announced)
        prepare_for_budget(trainer, dataset, join.budget)
        member = ModuleLearner(name, trainer, dataset, functools.partial(keep, trainer), request)
        member.asks, member.unsafe_share_models = unlearn, shares
        return member

    def keep(trainer: Trainer, weights: Matrix) -> None:
        # A layer of the module that trained could have kept its inputs in an attribute.
        unused = new_trainer(private=trainer.private)
        unused.weights.write(weights)
        unused.local_state.write(trainer.local_state.read())
        trained.append(unused.module)

    with Server(home, {table: learner}, listen, max_jobs=2, n_jobs=None) as server:
        offered = f"{table} ({len(dataset):,} examples)"
        print(f"{name} serves {offered} on {server.address}", file=sys.stderr)
        while not server.has_finished_a_job.wait(POLL_SECONDS):
            if agreement.refusal and server.is_idle:
                break
    if agreement.refusal and not server.has_finished_a_job.is_set():
        raise agreement.refusal
    return trained[-1].eval()
