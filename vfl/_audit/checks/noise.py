"""Every sum under a budget has the noise that the budget needs."""

import itertools
import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from vfl._audit import samples
from vfl._audit.claims import claim, counted, expect, expect_plausible
from vfl._audit.horizontal_sums import sums_of
from vfl._audit.runs import Evidence
from vfl._horizontal.mechanism import UNIT, Mechanism

_DRAWS = 100_000
"""Enough to show a variance that is 3% short."""


@claim(
    "Each opened sum, less its true value, has the variance that it was charged for, and the "
    "charges fit the budget by the Gaussian mechanism's exact formula",
    [samples.PRIVATE],
)
def the_noise_pays_for_the_privacy_budget(evidence: Evidence) -> str:
    run = evidence.run
    budget, true = run.result.privacy, iter(run.calls[Mechanism, "noised"])
    by_query: dict[str, list[float]] = {}
    precision = 0.0
    for summed in sums_of(run):
        release, parties = summed.task.release, len(summed.terms)
        expect(release, "a sum was opened without noise")
        assert release
        noise = summed.total / UNIT - sum(c.arguments[1] for c in itertools.islice(true, parties))
        # The fewest honest parties of any sum must bring all of the noise between them.
        needed = release.multiplier**2 * parties / (summed.task.threshold - budget.colluders)
        by_query.setdefault(type(summed.query).__name__, []).extend(noise / math.sqrt(needed))
        precision += release.multiplier**-2

    for query, values in by_query.items():
        _expect_unit_variance(values, f"the noise on {query}")
        expect(len(set(values)) == len(values), f"the noise on {query} repeats")
    # Balle and Wang, ICML 2018. Gaussian releases compose to one.
    mu, epsilon, normal = math.sqrt(precision), budget.epsilon, stats.norm.cdf
    delta = normal(mu / 2 - epsilon / mu) - math.exp(epsilon) * normal(-mu / 2 - epsilon / mu)
    expect(delta <= budget.delta, f"the releases need a delta of {delta:.2g}")
    every = np.concatenate(list(by_query.values()))
    return f"{counted(len(every), 'values')}, {np.square(every).mean():.2f} of the variance"


@claim(
    f"Each party's own noise has its share of the variance. So have {_DRAWS:,} further draws, "
    "which differ when they are made again",
    [samples.PRIVATE],
)
def every_party_adds_its_share_of_fresh_noise(evidence: Evidence) -> str:
    run = evidence.run
    budget, [summed, *_] = run.result.privacy, sums_of(run)
    honest = summed.task.threshold - budget.colluders
    by_party: dict[str, list[float]] = {}
    for call in run.calls[Mechanism, "noised"]:
        mechanism, true = call.arguments
        noise = (call.result / UNIT - true) / mechanism.release.multiplier
        by_party.setdefault(call.party or "the coordinator", []).extend(noise)
    first, second = (
        Mechanism(mechanism.budget, mechanism.release, honest).noised(np.zeros(_DRAWS))
        for _ in range(2)
    )
    expect((first == second).mean() < 0.01, "the same values get the same noise twice")
    by_party["the mechanism"] = list(first / UNIT / mechanism.release.multiplier)
    for party, values in by_party.items():
        _expect_unit_variance(math.sqrt(honest) * np.array(values), f"{party}'s noise")
    return counted(sum(map(len, by_party.values())), "values")


def _expect_unit_variance(values: ArrayLike, what: str) -> None:
    squares = np.square(values)
    p_value = stats.chi2.cdf(squares.sum(), squares.size)
    expect_plausible(p_value, f"{what} has {squares.mean():.2f} of its variance")
