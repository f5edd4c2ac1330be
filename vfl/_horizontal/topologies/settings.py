"""What gossip and a hierarchy take over from `Federation`."""

import warnings
from typing import Any

import pandas as pd

from vfl._errors import DataWarning, InputError
from vfl._horizontal.jobs import Member
from vfl._horizontal.neural.federation import Clients, Federation, as_members
from vfl._horizontal.neural.learner import ModuleLearner
from vfl._horizontal.neural.recipe import Recipe, check_sound
from vfl._horizontal.neural.workbench import Workbench, workbench_for
from vfl._horizontal.privacy import Budget

_NEEDING_ONE_AVERAGE = {"scaffold": "control variates", "fednova": "normalisers"}


def as_federation(model: Any) -> Federation:
    """One with the arguments that the two have in common, which checks and reads them."""
    flat, own = Federation(model.module), model.get_params(deep=False)
    flat.set_params(**{name: own[name] for name in flat.get_params(deep=False) if name in own})
    return flat


def local_recipe(model: Any) -> Recipe:
    recipe = as_federation(model)._recipe()
    if part := _NEEDING_ONE_AVERAGE.get(recipe.strategy):
        raise InputError(
            f"strategy={recipe.strategy!r} is refused: its {part} hold only if one server averages "
            "all clients after each round. Use 'fedavg', 'fedprox' or 'fedrs', or a Federation."
        )
    check_sound(recipe, Budget.of(model.privacy))
    return recipe


def workbench(model: Any) -> Workbench:
    private = model.privacy is not None
    return workbench_for(
        model.module, model.loss, model.device, private=private, batch_norm=model.batch_norm
    )


def members_of(clients: Clients, bench: Workbench, budget: Budget | None) -> dict[str, Member]:
    members = as_members(clients, bench, budget)
    for name, member in members.items():
        if isinstance(member, ModuleLearner) and member.is_forgettable:
            raise InputError(f"{name} is Forgettable, and only a Federation can unlearn.")
    return members


def warn_if_clipped(history: pd.DataFrame, recipe: Recipe) -> None:
    if (clipped := history["clipped"].max()) > 0:
        warnings.warn(
            f"Up to {100 * clipped:.3g}% of a round's values were clipped at "
            f"{recipe.clip_range:g}. Lower learning_rate if it diverges, or raise clip_range.",
            DataWarning,
            stacklevel=3,
        )
