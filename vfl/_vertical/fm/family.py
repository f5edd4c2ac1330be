"""The family of factorization machines (FMs)."""

from vfl._vertical.fm.baseline import guest_alone
from vfl._vertical.fm.leakage import leakage
from vfl._vertical.fm.parts import FmGuestPart, FmHostPart
from vfl._vertical.fm.scoring import scores
from vfl._vertical.fm.training import host_train
from vfl._vertical.job.baseline import Baseline
from vfl._vertical.job.family import Family
from vfl._vertical.job.parties import read_table
from vfl._vertical.job.scoring import host_score

FM = Family(
    read=read_table,
    host_roles={"train": host_train, "score": host_score(scores)},
    leakage=leakage,
    extras=(),
    guest_part=FmGuestPart,
    host_part=FmHostPart,
    scores=scores,
    baseline=Baseline(guest_alone, "a factorization machine with the same settings"),
    unsafe_training=None,
)
