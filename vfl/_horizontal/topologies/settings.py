"""What gossip and a hierarchy refuse, of all that `Federation` takes."""

from typing import Any

from vfl._base.errors import InputError
from vfl._horizontal.jobs import Member
from vfl._horizontal.neural.config import TrainingConfig, check_sound
from vfl._horizontal.neural.learner import ModuleLearner
from vfl._horizontal.neural.members import Clients, as_members
from vfl._horizontal.neural.settings import checked_rate, config_of
from vfl._horizontal.neural.trainer import Trainer
from vfl._horizontal.privacy import Budget

_NEEDING_ONE_AVERAGE = {"scaffold": "control variates", "fednova": "normalisers"}


def local_config(model: Any) -> TrainingConfig:
    config = config_of(model, checked_rate(model.learning_rate))
    if part := _NEEDING_ONE_AVERAGE.get(config.strategy):
        raise InputError(
            f"strategy={config.strategy!r} is refused: its {part} hold only if one server averages "
            "all clients after each round. Use 'fedavg', 'fedprox' or 'fedrs', or a Federation."
        )
    check_sound(config, Budget.of(model.privacy))
    return config


def members_of(clients: Clients, trainer: Trainer, budget: Budget | None) -> dict[str, Member]:
    members = as_members(clients, trainer, budget)
    for name, member in members.items():
        if isinstance(member, ModuleLearner) and member.is_forgettable:
            raise InputError(f"{name} is Forgettable, and only a Federation can unlearn.")
    return members
