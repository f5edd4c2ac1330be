"""The family of factorization machines (FMs)."""

from vfl._vertical.fm.baseline import guest_alone
from vfl._vertical.fm.leakage import leakage
from vfl._vertical.fm.parts import FmGuestPart, FmHostPart
from vfl._vertical.fm.scoring import host_score
from vfl._vertical.fm.training import host_train
from vfl._vertical.job.baseline import Baseline
from vfl._vertical.job.family import Family, PerIdLimit
from vfl._vertical.job.parties import read_table

_MOST_SCORES_PER_ID = 4


def _scores_per_id(part: FmHostPart) -> int:
    """Each score with other guest values is one more equation in the host's factor sum."""
    return min(_MOST_SCORES_PER_ID, int(part.factors.weights.shape[2]) - 1)


FM = Family(
    read=read_table,
    host_roles={"train": host_train, "score": host_score},
    leakage=leakage,
    extras=(),
    guest_part=FmGuestPart,
    host_part=FmHostPart,
    per_id_limit=PerIdLimit("max_fm_scores_per_id", _scores_per_id, "factorization machine"),
    baseline=Baseline(guest_alone, "a factorization machine with the same settings"),
)
