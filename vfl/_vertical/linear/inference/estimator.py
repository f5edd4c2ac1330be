"""`summary`, for any estimator whose score is a regression on each party's own columns."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from vfl._base.arguments import real
from vfl._base.disclosures import Disclosures
from vfl._base.errors import InputError
from vfl._data.party import Party
from vfl._session.remote import AnyParty
from vfl._vertical.job.estimators import Estimator
from vfl._vertical.job.parties import in_model_order
from vfl._vertical.linear.inference.jobs import Regression, Summary, guest_summarise


class WithSummary(Estimator[Any, Any]):
    _summary: tuple[str, Summary] | None = None
    """The latest, with its model's id."""

    def summary(
        self, parties: Sequence[AnyParty] | None = None, *, confidence: float = 0.95
    ) -> pd.DataFrame:
        """Each weight's standard error, test and interval, from the joint Hessian.

        This runs a job, which a host's policy can refuse, and adds to `disclosures_`. A later
        call with no parties shows the same result again.

        Parameters
        ----------
        parties
            With the training tables. Needed only by a loaded, unpickled or copied model.
        confidence
            The level of the intervals.

        Returns
        -------
        By (party, feature), for the intercept and the parties in this process: coef, std_error,
        z or t, p_value, ci_low, ci_high and note. The note says why any figure is NaN. A text
        column's values are measured from its commonest. Several classes add a first level.
        """
        self._require_fitted()
        confidence = real("confidence", confidence, 1e-6, 1 - 1e-12)
        if reason := self._why_no_summary() or self._why_not_at_optimum():
            raise InputError(f"This model has no summary: {reason}")
        if parties is not None or not self._summary or self._summary[0] != self._part.run:
            self._summary = self._part.run, self._summarise(parties)
        found = self._summary[1]
        blocks = {"": found.intercept} | {n: e for n, e in found.parties.items() if e.features}
        tables = [
            pd.concat(
                {name: each.table(at, confidence) for name, each in blocks.items()},
                names=["party"],
            )
            for at in range(len(found.intercept.notes))
        ]
        if len(tables) == 1:
            return tables[0]
        return pd.concat(tables, keys=self._part.classes, names=["class"])

    def _why_no_summary(self) -> str | None:
        """What in the fitted settings rules one out."""
        return None

    def _regression(self, guest: Party) -> Regression:
        raise NotImplementedError

    def _why_not_at_optimum(self) -> str | None:
        if self._part.converged:
            return None
        return "it has not converged, and standard errors hold only at the optimum."

    def _summarise(self, parties: Sequence[AnyParty] | None) -> Summary:
        if parties is None and not hasattr(self, "_training"):
            raise InputError(
                "A loaded model does not have its training tables, nor does a pickled or copied "
                "one. Call summary([guest, host])."
            )
        part, given = self._part, self._training.parties if parties is None else parties
        guest = in_model_order(given, part)[0]
        if not isinstance(guest, Party) or guest.label is None:
            raise InputError(f"A summary needs {part.party} as a local vfl.Party with its label.")
        regression = self._regression(guest)
        with self._job("summary", given) as job:
            found = guest_summarise(job, regression)
        for name, sentences in found.disclosures.items():
            seen = part.disclosures[name]
            seen += [sentence for sentence in sentences if sentence not in seen]
        self.disclosures_ = Disclosures(part.disclosures)
        return found
