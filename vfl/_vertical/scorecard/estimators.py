"""The scorecard, as its user calls it."""

import functools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.utils import Tags

from vfl._base.arguments import real, whole
from vfl._base.arrays import Matrix
from vfl._data.party import Party
from vfl._ml.outputs import Outputs
from vfl._session.remote import AnyParty
from vfl._session.session import Session
from vfl._vertical.job.estimators import Classifier, feature_index
from vfl._vertical.job.guest import GuestJob, Task
from vfl._vertical.job.parties import labelled, read_table
from vfl._vertical.job.scorer import Applicants, Scorer
from vfl._vertical.job.scoring import Scored, by_id
from vfl._vertical.linear.estimators import WithSummary
from vfl._vertical.linear.inference.summarising import Regression
from vfl._vertical.linear.planning import MAX_PASSES
from vfl._vertical.scorecard.counting import two_classes
from vfl._vertical.scorecard.evidence_tables import MAX_PDO
from vfl._vertical.scorecard.family import SCORECARD
from vfl._vertical.scorecard.parts import (
    CardGuestPart,
    CardHostPart,
    CardSettings,
    points_per_logit,
)
from vfl._vertical.scorecard.reasons import MAX_REASONS
from vfl._vertical.scorecard.scoring import guest_points
from vfl._vertical.scorecard.training import guest_train
from vfl._vertical.scorecard.with_bins import WithBins, finite_or_none


class CardScorer(Scorer):
    """A scorecard's `Scorer`."""

    def predict_points(self, rows: Applicants) -> pd.Series:
        """Each row's points; NaN if it has no score."""
        return self._call(rows, self._model._points)["points"]

    def reason_codes(self, rows: Applicants, count: int = MAX_REASONS) -> pd.DataFrame:
        """Each row's points, and where it lost the most."""
        reasons = whole("count", count, 1, MAX_REASONS)
        return self._call(rows, functools.partial(self._model._points, reasons=reasons))


class HeteroScorecard(WithBins, WithSummary, Classifier[CardGuestPart, CardHostPart]):
    """A credit scorecard in which each party holds the points table of its own columns.

    It is a logistic regression on weights of evidence, scaled and rounded to whole points. The
    greater of the two labels is the event, such as a default. More points mean fewer events.

    Parameters
    ----------
    base_score, odds, pdo
        At `base_score` there are `odds` other rows to one event. `pdo` more points double them.
    bins, binning, min_bin_fraction
        As for `HeteroScreening`.
    min_iv
        Columns of a lower information value are left out.
    C, gradients, key_bits, max_iter, n_jobs, random_state, verbose
        As for `HeteroLogisticRegression`.

    Attributes
    ----------
    points_
        By (party, column, bin): rows, event_rate, woe and points, for the parties in this process.
    base_points_
        A row's score is this plus its bins' points.
    coef_, intercept_
        The regression on the weights of evidence.
    classes_, disclosures_, n_iter_
        As for `HeteroLogisticRegression`.
    """

    _FAMILY, _ALGORITHM, _SCORER = SCORECARD, "scorecard", CardScorer

    def __init__(
        self,
        *,
        base_score: float = 600,
        odds: float = 50,
        pdo: float = 20,
        bins: int = 10,
        binning: Literal["quantile", "monotone"] = "monotone",
        min_bin_fraction: float = 0.02,
        min_iv: float = 0.02,
        C: float = 1.0,
        gradients: Literal["paillier", "bfv"] = "paillier",
        key_bits: int = 2048,
        max_iter: int = 200,
        n_jobs: int | None = None,
        random_state: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.base_score = base_score
        self.odds = odds
        self.pdo = pdo
        self.bins = bins
        self.binning = binning
        self.min_bin_fraction = min_bin_fraction
        self.min_iv = min_iv
        self.C = C
        self.gradients = gradients
        self.key_bits = key_bits
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def predict_points(self, parties: Sequence[AnyParty]) -> pd.Series:
        """The score of each of the guest's ids, in whole points; NaN if a host lacks it."""
        return self._points(parties).values["points"]

    def reason_codes(self, parties: Sequence[AnyParty], count: int = MAX_REASONS) -> pd.DataFrame:
        """Each id's `points`, then `reason_1`, `points_1` and so on: where it lost the most.

        A host's columns count as one reason, unless it publishes reasons.
        """
        return self._points(parties, reasons=whole("count", count, 1, MAX_REASONS)).values

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _settings(self) -> CardSettings:
        return CardSettings(
            **self._bin_settings(),
            base_score=real("base_score", self.base_score, -1e6, 1e6),
            odds=real("odds", self.odds, 1e-6, 1e6),
            pdo=real("pdo", self.pdo, 1, MAX_PDO),
            C=finite_or_none(real("C", self.C, 1e-50, math.inf)),
            max_iter=whole("max_iter", self.max_iter, 1, MAX_PASSES),
        )

    def _task(self, settings: CardSettings, parties: list[AnyParty]) -> Task[CardGuestPart]:
        labels = two_classes(guest := labelled(parties))
        train = functools.partial(guest_train, settings=settings, labels=labels)
        return Task(read_table(guest), train, ("scorecard", settings))

    def _regression(self, guest: Party) -> Regression:
        part, labels = self._part, two_classes(guest)
        shares = sum(np.asarray(host.intercept_share) for host in part.hosts)
        return Regression(
            part.party,
            part,
            part.intercept - part.linear.intercept_share() - shares,
            part.passes,
            lambda rows: (
                Outputs.of_classes(labels.subset(rows)),
                part.settings.penalty,
            ),
        )

    def _points(
        self, parties: Sequence[AnyParty], outer: Session | None = None, reasons: int = 0
    ) -> Scored:
        with self._job("score", parties, outer) as job:
            table = guest_points(job, self._part, reasons)
        return by_id(job, table, stacklevel=4)

    def _score(self, job: GuestJob) -> Matrix:
        return self._log_odds(guest_points(job, self._part, 0)["points"]).to_numpy(np.float64)

    def _points_at(self, log_odds: Matrix) -> Matrix:
        settings = self._part.settings
        return settings.even_odds + points_per_logit(settings.pdo) * log_odds

    def _log_odds(self, points: pd.Series) -> pd.Series:
        settings = self._part.settings
        return points.sub(settings.even_odds).div(points_per_logit(settings.pdo))

    def _expose(self) -> None:
        part = self._part
        cards = {part.party: part.card} | {name: p.card for name, p in self._host_parts.items()}
        table = pd.concat({name: card.table() for name, card in cards.items()}, names=["party"])
        table.insert(1, "event_rate", expit(logit(part.event_rate) - table["woe"]))
        self.points_, self.base_points_ = table, part.base_points
        self.n_iter_ = np.array([part.passes])
        index = feature_index({name: card.linear.features() for name, card in cards.items()})
        weights = np.vstack([card.linear.coefficients for card in cards.values()])
        self._expose_weights(index, weights, [part.intercept])
