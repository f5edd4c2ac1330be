"""`vfl train --summary`."""

from pathlib import Path

from vfl._base.errors import Error, InputError
from vfl._cli.reports import summary_table
from vfl._vertical.linear.inference.estimator import WithSummary


def check_summary(estimator: object) -> None:
    """Refuse before a long fit what would be refused after it."""
    if not isinstance(estimator, WithSummary):
        raise InputError("--summary takes --guest, and --model lr, linear, poisson or scorecard.")
    if reason := estimator._why_no_summary():
        raise InputError(f"This model can have no --summary: {reason}")


def try_summary(model: WithSummary, out: Path) -> tuple[str | None, Error | None]:
    """The table or else the failure, which must not cost the user the model and its report."""
    try:
        table = summary_table(model.summary())
    except Error as error:
        return None, InputError(f"The model is saved, but its summary failed. {error}")
    model.save(out)  # Its disclosures have grown.
    return table, None
