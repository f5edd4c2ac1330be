"""The guest's own scorecard. Its bins never depended on a host, so only the weights are new."""

from vfl._base.arrays import Matrix
from vfl._data.encoding import Encoder, Numbers
from vfl._vertical.job.baseline import GuestRows, predictions
from vfl._vertical.linear.baseline import linear_scores, standardised
from vfl._vertical.scorecard.parts import CardGuestPart, evidence_columns


def guest_alone(part: CardGuestPart, training: GuestRows, test: GuestRows) -> Matrix:
    own, new = (
        evidence_columns(part.binnings, part.card.woe, rows.columns(part.encoders))
        for rows in (training, test)
    )
    encoders: list[Encoder] = [Numbers(name, fill=0.0, has_indicator=False) for name in own]
    features = standardised(encoders, own, len(training), new, len(test))
    outputs, strength = training.outputs(classes=True), part.settings.C
    return predictions(outputs, linear_scores(*features, outputs, 1 / strength if strength else 0))
