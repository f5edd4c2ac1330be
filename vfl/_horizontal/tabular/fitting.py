"""The coordinator's side of a whole job on tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from vfl._base.checkpoints import fingerprint
from vfl._base.errors import InputError
from vfl._data.party import Party
from vfl._horizontal.codec import unpack
from vfl._horizontal.jobs import COORDINATOR, Member, Plan, Protection, check_names, coordinating
from vfl._horizontal.leakage import disclosures
from vfl._horizontal.privacy import warn_if_delta_is_large
from vfl._horizontal.protocol import Coordinator
from vfl._horizontal.tabular.learner import TableLearner
from vfl._horizontal.tabular.rows import Description
from vfl._horizontal.tabular.schema import Given, agree_schema
from vfl._horizontal.tabular.stored import FmSettings, HomoModel, LogisticSettings
from vfl._horizontal.tabular.training import State, descend, newton, noisy_newton
from vfl._session.remote import AnyParty
from vfl_crypto.workers import Tick

_FM_CLIP = 4.0


@dataclass(frozen=True, repr=False)
class Fitted:
    model: HomoModel
    shortfall: str | None
    bytes_crossed: int


def fit_tables(
    parties: Sequence[AnyParty],
    settings: LogisticSettings | FmSettings,
    protection: Protection,
    given: Given,
    n_jobs: int | None,
    *,
    verbose: bool,
) -> Fitted:
    if not isinstance(parties, list | tuple) or not all(isinstance(p, AnyParty) for p in parties):
        raise InputError("Pass a list of vfl.Party objects, each with a label.")
    check_names([party.name for party in parties])
    members: dict[str, Member] = {
        party.name: TableLearner(party) if isinstance(party, Party) else party for party in parties
    }
    factors = settings.n_factors if isinstance(settings, FmSettings) else 0
    plan = Plan(
        "homo-fm" if factors else "homo-lr",
        protection,
        len(members),
        fingerprint(settings, given),
        clusters={party.name: party._cluster for party in parties if isinstance(party, Party)},
    )

    with coordinating(members, plan, n_jobs, verbose=verbose) as (coordinator, progress):
        descriptions: list[Description] = [unpack(d, Description) for d in coordinator.descriptions]
        state: State | None = coordinator.restore(State)
        if state is None:
            progress.stage("Agreeing on columns")
            agreed = agree_schema(coordinator, descriptions, given, _FM_CLIP if factors else None)
            state = State.start(*agreed, factors, settings.random_state)
            coordinator.save(state)
        warn_if_delta_is_large(protection.budget, state.units)
        shortfall = _train(coordinator, state, settings, progress.stage("Training"))
        own = descriptions[next((i for i, p in enumerate(parties) if isinstance(p, Party)), 0)]
        model = HomoModel(
            *(coordinator.run, own.id_columns, own.label, settings, protection, given),
            *(state.schema, state.weights, state.rounds),
            coordinator.epsilon if protection.budget else None,
            disclosures(coordinator, COORDINATOR, {"rounds": state.rounds, "fm": factors}),
            state.profile,
        )
        coordinator.finish(msgspec.json.format(model.to_json(), indent=-1))
    return Fitted(model, shortfall, coordinator.bytes_crossed)


def _train(
    coordinator: Coordinator, state: State, settings: LogisticSettings | FmSettings, tick: Tick
) -> str | None:
    budget = coordinator.join.budget
    if isinstance(settings, FmSettings):
        rounds = settings.rounds
        lasted = descend(coordinator, state, settings.alpha, settings.learning_rate, rounds, tick)
    else:
        penalty, rounds = 1 / (settings.C or math.inf), settings.max_iter
        if budget is None:
            if newton(coordinator, state, penalty, rounds, tick):
                return None
            return f"{state.rounds} rounds were not enough to converge. Lower C or raise max_iter."
        # C is on the loss summed over rows, which client-level privacy does not count.
        penalty *= budget.level == "record"
        lasted = noisy_newton(coordinator, state, penalty, rounds, tick)
    return (
        None if lasted else f"the privacy budget ran out after {state.rounds} of {rounds} rounds."
    )
