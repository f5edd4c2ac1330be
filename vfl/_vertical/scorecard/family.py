"""Screenings and scorecards, as shared code knows them."""

from vfl._base.arrays import Matrix
from vfl._data.encoding import Encoder, Numbers
from vfl._vertical.job.baseline import Baseline, GuestRows, predictions
from vfl._vertical.job.family import Family
from vfl._vertical.job.parties import read_table
from vfl._vertical.linear.baseline import linear_scores, standardised
from vfl._vertical.linear.inference.summarising import host_summarise
from vfl._vertical.scorecard.leakage import leakage
from vfl._vertical.scorecard.parts import (
    CardGuestPart,
    CardHostPart,
    ScreenGuestPart,
    ScreenHostPart,
    woe_columns,
)
from vfl._vertical.scorecard.scoring import host_points, scores
from vfl._vertical.scorecard.screening import host_screen
from vfl._vertical.scorecard.stability import host_stability
from vfl._vertical.scorecard.training import host_train


def _guest_alone(part: CardGuestPart, training: GuestRows, test: GuestRows) -> Matrix:
    """The guest's own scorecard. Its bins never depended on a host, so only its weights differ."""
    own, new = (
        woe_columns(part.binnings, part.card.woe, rows.columns(part.encoders))
        for rows in (training, test)
    )
    encoders: list[Encoder] = [Numbers(name, fill=0.0, has_indicator=False) for name in own]
    features = standardised(encoders, own, len(training), new, len(test))
    outputs, strength = training.outputs(classes=True), part.settings.C
    return predictions(outputs, linear_scores(*features, outputs, 1 / strength if strength else 0))


SCREENING = Family(
    read=read_table,
    host_roles={"train": host_screen, "stability": host_stability},
    leakage=leakage,
    extras=("correlations",),
    guest_part=ScreenGuestPart,
    host_part=ScreenHostPart,
    scores=None,
    baseline=None,
    unsafe_training=None,
)
SCORECARD = Family(
    read=read_table,
    host_roles={
        "train": host_train,
        "score": host_points,
        "stability": host_stability,
        "summary": host_summarise,
    },
    leakage=leakage,
    extras=(),
    guest_part=CardGuestPart,
    host_part=CardHostPart,
    scores=scores,
    baseline=Baseline(_guest_alone, "a scorecard with the same bins and unrounded points"),
    unsafe_training=None,
)
