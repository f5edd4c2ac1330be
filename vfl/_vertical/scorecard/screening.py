"""Screening, as its user calls it."""

import dataclasses
import functools
import math
import os
from collections.abc import Collection, Sequence
from typing import Literal

import msgspec
import pandas as pd

from vfl._base.arguments import boolean, real
from vfl._base.errors import InputError, listing
from vfl._session.remote import AnyParty, RemoteParty
from vfl._vertical.job.estimators import Estimator
from vfl._vertical.job.guest import Task
from vfl._vertical.job.parties import checked_parties, guest_of, labelled, read_table
from vfl._vertical.scorecard.counting import two_classes
from vfl._vertical.scorecard.family import SCREENING
from vfl._vertical.scorecard.parts import Screened, ScreenGuestPart, ScreenHostPart, ScreenSettings
from vfl._vertical.scorecard.screen_job import guest_screen
from vfl._vertical.scorecard.selection import rejections, variance_inflation
from vfl._vertical.scorecard.with_bins import WithBins, finite_or_none

_LIMITS = ("min_iv", "max_correlation", "max_vif")


class HeteroScreening(WithBins, Estimator[ScreenGuestPart, ScreenHostPart]):
    """Finds out which of the parties' columns tell about a label of two classes, and selects them.

    No host sees a label. The guest sees counts for bins of each host column, under an alias
    unless the host publishes its names.

    Parameters
    ----------
    bins
        The most bins that a column's values are cut into. Gaps get one more.
    binning
        "quantile", or "monotone" to merge neighbours until the event rate moves one way.
    min_bin_fraction
        The least share of the rows in a bin.
    correlations
        Also open the correlations of all columns of numbers. A host's policy may refuse that.
    min_iv, max_correlation, max_vif
        What a selected column must meet. `set_params` changes them with no new job.
    gradients, key_bits, n_jobs, random_state, verbose
        As for `HeteroLogisticRegression`. `gradients` applies to the correlations.

    Attributes
    ----------
    columns_
        By (party, column): iv, bins, vif, selected, and the reason if it is not.
    bins_
        By (party, column, bin): rows, events, event_rate, woe and iv.
    correlations_
        A square DataFrame of the columns of numbers.
    disclosures_
        What each party saw.
    """

    _TYPE = "transformer"
    _FAMILY, _ALGORITHM = SCREENING, "screen"

    def __init__(
        self,
        *,
        bins: int = 10,
        binning: Literal["quantile", "monotone"] = "quantile",
        min_bin_fraction: float = 0.02,
        correlations: bool = True,
        min_iv: float = 0.02,
        max_correlation: float = 0.9,
        max_vif: float = 10.0,
        gradients: Literal["paillier", "bfv"] = "paillier",
        key_bits: int = 2048,
        n_jobs: int | None = None,
        random_state: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.bins = bins
        self.binning = binning
        self.min_bin_fraction = min_bin_fraction
        self.correlations = correlations
        self.min_iv = min_iv
        self.max_correlation = max_correlation
        self.max_vif = max_vif
        self.gradients = gradients
        self.key_bits = key_bits
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def transform(
        self, parties: Sequence[AnyParty], *, drop: Collection[tuple[str, str]] = ()
    ) -> list[AnyParty]:
        """The parties with the selected columns alone, less the (party, column) pairs in `drop`.

        A host with none is left out.
        """
        table = self.columns_
        if not isinstance(drop, Collection):
            raise InputError(f"drop takes a list of (party, column) pairs, not {drop!r}.")
        if strays := [pair for pair in drop if pair not in list(table.index)]:
            raise InputError(
                f"drop takes (party, column) pairs of columns_, not {listing(strays)}."
            )
        wanted = table["selected"] & ~table.index.isin(list(drop))
        columns = [c for c, keep in zip(self._part.columns, wanted, strict=True) if keep]
        screened, chosen = [self._part.party, *(host.name for host in self._part.hosts)], []
        guest = guest_of(given := checked_parties(parties), self._part)
        for party in given:
            name = self._part.party if party is guest else party.name
            if name not in screened:
                raise InputError(f"The screening is of {listing(screened)}, not {party.name!r}.")
            own = [column for column in columns if column.party == name]
            if own or party is guest:
                chosen.append(self._restricted(party, name, own))
        if len(chosen) < 2:
            raise InputError(
                "No host's column is selected, so the guest's own would do. See columns_ for the "
                "reasons, and set_params to change the limits."
            )
        return chosen

    def fit_transform(self, parties: Sequence[AnyParty]) -> list[AnyParty]:
        return self.fit(parties).transform(parties)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a folder with one JSON part for each party in this process."""
        self._require_fitted()
        limits = {name: getattr(self._settings(), name) for name in _LIMITS}
        self._part.settings = msgspec.structs.replace(self._part.settings, **limits)
        super().save(path)

    @property
    def columns_(self) -> pd.DataFrame:
        self._require_fitted()
        columns, settings, matrix = self._part.columns, self._settings(), self.correlations_
        table = pd.DataFrame(index=_index(columns))
        table["iv"] = [column.tally.information.sum() for column in columns]
        table["bins"] = [len(column.bins) for column in columns]
        table["vif"] = pd.Series(variance_inflation(matrix.to_numpy()), matrix.index)
        limits = settings.min_iv, settings.max_correlation, settings.max_vif or math.inf
        reasons = rejections(table["iv"], matrix, *limits)
        return table.assign(selected=[not reason for reason in reasons], reason=reasons)

    def _settings(self) -> ScreenSettings:
        return ScreenSettings(
            **self._bin_settings(),
            correlations=boolean("correlations", self.correlations),
            max_correlation=real("max_correlation", self.max_correlation, 0, 1),
            max_vif=finite_or_none(real("max_vif", self.max_vif, 1, math.inf)),
        )

    def _task(self, settings: ScreenSettings, parties: list[AnyParty]) -> Task[ScreenGuestPart]:
        labels = two_classes(guest := labelled(parties))
        train = functools.partial(guest_screen, settings=settings, labels=labels)
        return Task(read_table(guest), train, None)

    def _expose(self) -> None:
        part = self._part
        lines = [
            (column.party, column.label, *line)
            for column, tally in ((column, column.tally) for column in part.columns)
            for line in zip(
                *(column.bins, tally.rows, tally.events, tally.rates, tally.woe, tally.information),
                strict=True,
            )
        ]
        names = ["party", "column", "bin", "rows", "events", "event_rate", "woe", "iv"]
        self.bins_ = pd.DataFrame(lines, columns=names).set_index(names[:3])
        index = _index([part.columns[place] for place in part.correlated])
        self.correlations_ = pd.DataFrame(part.correlations, index, index)

    def _restricted(self, party: AnyParty, screened_as: str, columns: list[Screened]) -> AnyParty:
        aliases = tuple(column.alias for column in columns)
        part: ScreenHostPart | None = self._host_parts.get(party.name)
        is_guest = screened_as == self._part.party
        if isinstance(party, RemoteParty) == bool(part or is_guest):
            where = "as a local party" if part or is_guest else "on its own machine"
            raise InputError(
                f"{party.name} was screened {where}. Pass it as it was, or screen it again."
            )
        if isinstance(party, RemoteParty):
            return dataclasses.replace(party, _columns=aliases, _screening=self._part.run)
        if part and (selected := part.selection(party, aliases)):
            return selected
        return party._with_features([column.label for column in columns])


def _index(columns: list[Screened]) -> pd.MultiIndex:
    levels = [column.party for column in columns], [column.label for column in columns]
    return pd.MultiIndex.from_arrays(levels, names=["party", "column"])
