"""What a finished job leaves in this process: the shared module, and what its clients kept."""

import copy
from collections.abc import Collection, Iterable, Mapping

import torch

from vfl._base.errors import InputError, listing
from vfl._horizontal.neural.learner import ModuleLearner
from vfl._horizontal.neural.local_state import (
    add_statistics_warning,
    put,
    without_statistics_warning,
)
from vfl._horizontal.neural.trainer import Trainer
from vfl._horizontal.neural.unlearning.harm import KeptClasses
from vfl._horizontal.neural.unlearning.head import no_head
from vfl._horizontal.neural.unlearning.protocol import MeanHeads


class Outcome:
    """It holds none of the clients' examples."""

    def __init__(
        self,
        trainer: Trainer,
        members: Mapping[str, ModuleLearner],
        disclosures: dict[str, list[str]],
        kept: KeptClasses | None = None,
    ) -> None:
        add_statistics_warning(trainer.module, trainer.weights.batch_norm)
        self.module, self.disclosures, self.kept = trainer.module.eval(), disclosures, kept
        self._own = {name: member.own for name, member in members.items()}
        self._heads = {name: m.head for name, m in members.items() if m.is_forgettable}
        self._forgotten: frozenset[str] = frozenset()

    def for_client(self, shared: torch.nn.Module, name: object) -> torch.nn.Module:
        own, module = self._own[_local(name, self._own)], copy.deepcopy(shared)
        put(module, own)
        return without_statistics_warning(module)

    def heads(self, requesters: object) -> MeanHeads:
        """Those clients' heads, with the heads of all who asked before."""
        names, heads = self._forgotten | asking(requesters, self._own, self._heads), []
        for name in sorted(names):
            if not (head := self._heads.get(name)):
                raise no_head(name)
            heads.append(head)
        self._forgotten = names
        return MeanHeads.of(heads)


def asking(requesters: object, local: Collection[str], forgettable: Iterable[str]) -> set[str]:
    """The names that `requesters` stands for: one, several, or with None all that can ask."""
    if requesters is None:
        return set(forgettable)
    if isinstance(requesters, str) or not isinstance(requesters, Iterable):
        return {_local(requesters, local)}
    return {_local(name, local) for name in requesters}


def _local(name: object, names: Collection[str]) -> str:
    if str(name) not in names:
        raise InputError(
            f"{name!r} is not a client in this process. Those are: {listing(names) or 'none'}."
        )
    return str(name)
