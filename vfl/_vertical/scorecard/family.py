"""Screenings and scorecards, as shared code knows them."""

from vfl._vertical.job.baseline import Baseline
from vfl._vertical.job.family import Family
from vfl._vertical.job.parties import read_table
from vfl._vertical.linear.inference.summarising import host_summarise
from vfl._vertical.scorecard.baseline import guest_alone
from vfl._vertical.scorecard.leakage import leakage
from vfl._vertical.scorecard.parts import (
    CardGuestPart,
    CardHostPart,
    ScreenGuestPart,
    ScreenHostPart,
)
from vfl._vertical.scorecard.scoring import host_points, host_stability
from vfl._vertical.scorecard.screen_job import host_screen
from vfl._vertical.scorecard.training import host_train

SCREENING = Family(
    read=read_table,
    host_roles={"train": host_screen, "stability": host_stability},
    leakage=leakage,
    extras=("correlations",),
    guest_part=ScreenGuestPart,
    host_part=ScreenHostPart,
    per_id_limit=None,  # It gives no scores.
    baseline=None,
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
    per_id_limit=None,  # A host's points are the same in every score of one id.
    baseline=Baseline(guest_alone, "a scorecard with the same bins and unrounded points"),
)
