"""What cross-validation sends around its fits, and what that reveals."""

import itertools
from collections.abc import Mapping

from vfl._base.disclosures import Disclosures
from vfl._base.leakage import PROGRESS, Content, Form, Leakage, When, clear
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.job.handshake import Request
from vfl._vertical.validation import refits

_OVERLAP = (
    "What each fit opens[: {fits} fits, of {models} model(s) on each of {folds} fold(s)]. Their "
    "rows overlap, which is weaker than one job: the difference of two fits tells of [as few as "
    "{fewest} rows|the rows that are in only one], and of fewer for a rare value of a column."
    "[ The counts given for each fit are those of fold {quoted_fold}.]"
)
REFITS = Leakage(
    to_host={
        refits.RefitPlan: clear("The numbers of folds and models, and whether scores are opened."),
        refits.RefitModel: clear("Each model's algorithm and number of classes."),
        refits.FoldRows: Content(
            Form.POSITIONS,
            "Which shared ids each fold trains and tests on, but no metric.",
            When(
                "follows",
                "[The folds follow {guest}'s {follows}, and so|Folds that follow the guest's "
                "labels, groups or order] tell of that for each row.",
            ),
        ),
        refits.NextFit: clear(_OVERLAP),
        refits.RefitsOver: PROGRESS,
    },
    to_guest={
        refits.RefitFloors: clear("Each host's privacy floors and number of columns."),
        refits.RefitsAllowed: clear(
            _OVERLAP,
            When(
                "predictions",
                "In a rehearsal or with `return_predictions`, it gets[ {predictions}] predictions, "
                "and so what the hosts added to each. A row is scored under [up to {most_scores} "
                "model(s)|one or more models], each of which tells more of its values.",
            ),
        ),
    },
    not_covered=(
        "The floors hold for the rows by which two fits differ, but not for each rare value among "
        "them.",
    ),
)


def leakage(request: Request) -> list[Leakage]:
    return [REFITS]


def disclosures(
    job: GuestJob, plan: refits.Refits, follows: str | None, first_fits: Mapping[str, Disclosures]
) -> Disclosures:
    """`first_fits` has each model's own, from its first fold."""
    folds, models = plan.folds, len(plan.models)
    seen = job.disclosures(
        {
            "fits": plan.fits,
            "models": models,
            "folds": len(folds),
            "fewest": int(folds.fewest()),
            "quoted_fold": 1,
            "follows": follows,
            "predictions": int(plan.scores_of_each.sum()),
            "most_scores": int(plan.scores_of_each.max()),
        }
    )
    for party, sentences in seen.items():
        by_model = {name: told[party] for name, told in first_fits.items()}
        for sentence in dict.fromkeys(itertools.chain(*by_model.values())):
            names = [name for name, own in by_model.items() if sentence in own]
            which = "" if len(names) == len(by_model) else f" of {' or '.join(names)}"
            sentences.append(f"Each fit{which}: {sentence}")
    return seen
